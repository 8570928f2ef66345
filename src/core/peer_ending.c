/* Once an ending is decided, each peer tells its own site and stays for those that lack the last
 * model. That takes no proposer and no majority, since the others may already have gone. */
#include "core/peer_state.h"

enum {
    LAST_CALL_MS = 3000, /* Long enough for every live peer to be heard. */
    GOODBYE_MS = 1000,
    /* A peer that is started on a finished run may be wanted by one that it has never heard of. */
    LATECOMERS_MS = HEARTBEAT_MS + HEARTBEAT_MS / 2,
    STOP_ALONE_MS = 5000,     /* Without a majority; */
    STOP_AT_LAST_MS = 30000,  /* with one. */
    PROPOSER_FIRST_MS = 30000 /* Its coordinator's reason for giving up is the better one. */
};

static void end(struct peer *core, enum run_state state, const char *reason)
{
    struct bulletin *me = &core->self->said;
    text_clean(core->end_reason, sizeof core->end_reason, reason);
    core->end_state = state;
    core->ended_ms = core->now_ms;
    core->remind_ms = core->now_ms + FIRST_REMINDER_MS;
    election_resign(core);
    work_drop(core);
    me->ended = true;
    me->stop = false;
    contacts_tell_all(core);
    peer_act(core, &(struct peer_action){
                       .kind = PEER_ACTION_END, .state = state, .text = core->end_reason});
    core->moved = true;
}

/* A stop or a failure is for the processes that were there. Starting one again resumes the run. */
void farewell_on_saved(struct peer *core)
{
    const struct decree *last = core->saved.decided;
    if (last == NULL || last->kind != DECREE_ENDING || core->self->said.ended) {
        return;
    }
    const struct decree_peer *entry = decree_find(last, core->self->name);
    if (last->ending == RUN_FINISHED
            ? core->rules.rounds <= last->rounds
            : entry != NULL && process_equal(&entry->process, &core->self->said.from)) {
        end(core, last->ending, last->reason);
    }
}

void farewell_alone(struct peer *core, enum run_state state, const char *reason)
{
    struct bulletin *me = &core->self->said;
    if (!me->ended) {
        end(core, state, reason);
    }
    if (!me->leaving) {
        me->leaving = true;
        core->ended_ms = core->now_ms;
        contacts_tell_all(core);
    }
}

void farewell_on_event(struct peer *core, const struct peer_event *event)
{
    struct bulletin *me = &core->self->said;
    if (event->kind == PEER_LEAVE) {
        bool failed = event->status != STATUS_OK && event->status != STATUS_CANCELLED;
        farewell_alone(core, failed ? RUN_FAILED : RUN_STOPPED,
                       event->text != NULL ? event->text : "this peer was shut down");
    } else if (me->ended) {
        farewell_alone(core, core->end_state, core->end_reason);
    } else if (!me->stop) {
        me->stop = true;
        core->stop_ms = core->now_ms;
        contacts_tell_all(core);
    }
}

static void check_timers(struct peer *core)
{
    bool led = election_has_leader(core);
    if (core->self->said.stop &&
        peer_is_due(core, core->stop_ms + (led ? STOP_AT_LAST_MS : STOP_ALONE_MS))) {
        farewell_alone(
            core, RUN_STOPPED,
            "stopped on request, but only this peer: no majority of the voters answered");
    } else if (peer_is_due(core, core->progress_ms + core->rules.give_up_ms +
                                     (led ? PROPOSER_FIRST_MS : 0))) {
        char reason[PEER_WHY_SIZE] = "";
        char waited[DURATION_TEXT_SIZE];
        text_append(reason, sizeof reason,
                    "gave up after %s without a round (the job's \"give_up\"): %s",
                    duration_format(core->rules.give_up_ms, waited), peer_outlook(core)->why);
        farewell_alone(core, RUN_FAILED, reason);
    }
}

static bool lacks_ending(const struct peer *core, const struct contact *contact)
{
    /* A peer that nobody can dial has only the news to give, and only to those that answer. */
    bool walled = core->self->address[0] == '\0' ||
                  (core->was_answered && !core->was_called && contact->address[0] == '\0');
    if (walled && (!contact->alive || contact->failing)) {
        return false;
    }
    if (core->supervised && contact->dead && contact->generation > 0) {
        return false;
    }
    return contact->said.slot < core->self->said.slot && !contact->revoked &&
           !contact->said.leaving && contact->stranger == STRANGER_NO &&
           (contact->alive || contact->place != NO_INDEX || contact->generation == 0);
}

bool farewell_awaits(struct peer *core, const struct contact *contact)
{
    const struct bulletin *me = &core->self->said;
    if (me->leaving) {
        return contact->alive && contact->dialled && !contact->failing &&
               (contact->news || contact->calling) &&
               !peer_is_due(core, core->ended_ms + GOODBYE_MS);
    }
    if (!lacks_ending(core, contact)) {
        /* It would wait for us in turn. */
        int64_t since_ms =
            contact->caught_up_ms > core->ended_ms ? contact->caught_up_ms : core->ended_ms;
        return contact->alive && contact->said.your_slot < me->slot &&
               !peer_is_due(core, since_ms + GOODBYE_MS);
    }
    int64_t stay_ms = core->end_state == RUN_FAILED ? 0 : core->rules.linger_ms;
    if (contact->alive && contact->said.dials_you && contact->said.known >= me->slot &&
        !contact->said.ended) {
        /* A download is not cut off, however short `linger` is. */
        stay_ms = core->end_state == RUN_FAILED ? 0 : core->rules.give_up_ms;
    } else if (!contact->alive && core->end_state != RUN_FINISHED) {
        return false;
    } else if (!contact->alive && core->saved.concluded) {
        stay_ms = 0;
    }
    /* A peer that has died may be starting again, and a finished run will not be there later. */
    return !peer_is_due(core, core->ended_ms + (stay_ms > LAST_CALL_MS ? stay_ms : LAST_CALL_MS));
}

static void linger(struct peer *core)
{
    bool all_served = true;
    if (core->started_ended && !core->self->said.leaving &&
        !peer_is_due(core, core->started_ms + LATECOMERS_MS)) {
        return;
    }
    for (uint32_t i = 1; i < core->contact_count; i++) {
        if (farewell_awaits(core, core->contacts[i])) {
            return;
        }
        all_served &= !lacks_ending(core, core->contacts[i]);
    }
    bool finished = core->end_state == RUN_FINISHED && !core->self->said.leaving;
    if (finished && all_served && !core->wanted.concluded) {
        core->wanted.concluded = true;
        core->moved = true;
    }
    bool unsaved = core->save == STEP_DONE && core->wanted.concluded != core->saved.concluded;
    if (unsaved || core->save == STEP_RUNNING) {
        return;
    }
    for (uint32_t i = 1; finished && !core->saved.concluded && i < core->contact_count; i++) {
        if (lacks_ending(core, core->contacts[i])) {
            peer_log(
                core, LOG_WARNING, core->contacts[i]->name,
                "may lack the final model; to hand it over, start it and then this peer again");
        }
    }
    core->exited = true;
    peer_act(core, &(struct peer_action){.kind = PEER_ACTION_EXIT});
}

void farewell_advance(struct peer *core)
{
    if (!core->self->said.ended) {
        check_timers(core);
    } else if (!core->exited) {
        linger(core);
    }
}
