/* The proposer drives a coordinator's core, as the hub does. That core is made from the last
 * decree, and lives only while every later one is its own. To the sites, making another is a
 * coordinator's restart: they offer their results again, and nobody trains twice. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "core/peer_state.h"

enum { TICK_MS = 250 };

void chair_dissolve(struct peer *core)
{
    if (core->chair.coordinator == NULL) {
        return;
    }
    for (uint32_t i = 0; i < core->contact_count; i++) {
        counted_release(core->contacts[i]->attendance.order);
        core->contacts[i]->attendance = (struct attendance){0};
    }
    coordinator_destroy(core->chair.coordinator);
    decree_release(core->chair.written);
    core->chair = (struct chair){0};
    work_drop(core);
    core->moved = true;
}

static struct contact *contact_of(const struct peer *core, uint32_t site)
{
    for (uint32_t i = 0;; i++) {
        assert(i < core->contact_count);
        const struct attendance *attendance = &core->contacts[i]->attendance;
        if (attendance->enrolled && attendance->site == site) {
            return core->contacts[i];
        }
    }
}

static void on_answer(struct peer *core, struct contact *contact, struct order order)
{
    const struct outlook *outlook = core->self->said.outlook;
    order.why = outlook != NULL ? outlook->why : "waiting for the voters";
    counted_release(contact->attendance.order);
    contact->attendance.order = peer_check(core, order_create(&order));
    contact->news = true;
}

static void on_receive(struct contact *contact, const struct coordinator_action *action)
{
    struct attendance *attendance = &contact->attendance;
    attendance->ticket = action->ticket;
    attendance->serial = contact->report->result.serial;
    attendance->round = contact->report->result.round;
    attendance->blob = action->blob.digest;
}

/* A site's reports stop a little before its peer is taken for dead. */
static bool tells_of_silence(const struct peer *core, const struct coordinator_action *action)
{
    return action->site != NO_SITE && text_starts_with(action->text, "silent for ") &&
           core->now_ms - contact_of(core, action->site)->heard_ms >= SILENCE_MS / 2;
}

static void act(struct peer *core, const struct coordinator_action *action)
{
    struct chair *chair = &core->chair;
    switch (action->kind) {
    case ACTION_ANSWER:
        on_answer(core, contact_of(core, action->site), action->order);
        break;
    case ACTION_RECEIVE:
        on_receive(contact_of(core, action->site), action);
        break;
    case ACTION_DISCARD:
        contact_of(core, action->site)->attendance.ticket = 0;
        if (core->self->said.next_round == 0) {
            work_drop(core);
        }
        break;
    case ACTION_LOG:
        /* Each peer tells of comings, goings and waits itself. */
        if (action->level > LOG_INFO && !tells_of_silence(core, action)) {
            peer_log(core, action->level,
                     action->site != NO_SITE ? contact_of(core, action->site)->name : NULL, "%s",
                     action->text);
        }
        break;
    default:
        assert(action->kind != ACTION_EXIT); /* It is never told that its ending is written. */
        chair->writing = true;
        chair->write = *action;
        chair->write_ms = core->now_ms;
        core->moved = true;
        break;
    }
}

static void feed(struct peer *core, struct coordinator_event event)
{
    struct coordinator_actions actions;
    struct error ignored;
    event.now_ms = core->now_ms;
    if (core->out_of_memory ||
        coordinator_step(core->chair.coordinator, &event, &actions, &ignored) != STATUS_OK) {
        core->out_of_memory = true;
        return;
    }
    for (size_t i = 0; i < actions.count; i++) {
        act(core, &actions.items[i]);
    }
}

static void enrol(struct peer *core, struct contact *contact)
{
    struct error ignored;
    if (contact != NULL && !contact->attendance.enrolled) {
        contact->attendance.enrolled = true;
        core->out_of_memory |= coordinator_enrol(core->chair.coordinator, contact->name,
                                                 &contact->attendance.site, &ignored) != STATUS_OK;
    }
}

static void convene(struct peer *core)
{
    const struct decree *last = core->saved.decided;
    struct coordinator_setup setup = {.rules = core->rules,
                                      .checkpoint = last->run,
                                      .extended = core->rules.rounds > last->rounds};
    struct error ignored;
    if (coordinator_create(&setup, &core->chair.coordinator, &ignored) != STATUS_OK) {
        core->out_of_memory = true;
        return;
    }
    work_drop(core);
    for (size_t i = 0; i < last->run.members.count; i++) {
        enrol(core, contact_find_or_add(core, last->run.members.items[i].name));
    }
    for (uint32_t i = 0; i < core->contact_count; i++) {
        if (core->contacts[i]->founder != NO_INDEX) {
            enrol(core, core->contacts[i]); /* So that a wait can name it. */
        }
    }
    feed(core, (struct coordinator_event){.kind = COORDINATOR_TICK});
}

static void relay_report(struct peer *core, struct contact *contact)
{
    struct attendance *attendance = &contact->attendance;
    const struct report *report = contact->report;
    if (report == NULL || contact->place == NO_INDEX || contact->revoked ||
        (attendance->generation == contact->generation &&
         attendance->sequence >= report->sequence)) {
        return;
    }
    if (report->farewell != FAREWELL_GONE &&
        !(contact_follows_us(contact) && contact->said.in_step)) {
        return;
    }
    enrol(core, contact);
    counted_release(attendance->order);
    attendance->order = NULL;
    attendance->generation = contact->generation;
    attendance->sequence = report->sequence;
    attendance->told_silent = attendance->told_revoked = false;
    feed(core, (struct coordinator_event){.kind = COORDINATOR_REPORT,
                                          .site = attendance->site,
                                          .instance = contact->generation,
                                          .report = report});
}

/* A new coordinator would otherwise wait for the dead all over again. */
static void relay_absence(struct peer *core, struct contact *contact)
{
    struct attendance *attendance = &contact->attendance;
    if (attendance->enrolled && contact->revoked && !attendance->told_revoked) {
        attendance->told_revoked = true;
        feed(core,
             (struct coordinator_event){.kind = COORDINATOR_REVOKED, .site = attendance->site});
    } else if (attendance->enrolled && contact->dead && !attendance->told_silent) {
        attendance->told_silent = true;
        feed(core, (struct coordinator_event){.kind = COORDINATOR_SITE_SILENT,
                                              .site = attendance->site,
                                              .since_ms = contact->heard_ms});
    }
}

/* False while the founding blob is on its way here, or being examined. */
static bool examine_founding(struct peer *core, const struct contact *founder,
                             struct coordinator_event *verdict)
{
    const struct work *work = &core->work;
    if (work->plan == NULL) {
        struct plan_contributor contributor = {.examples = 1, .update = founder->attendance.blob};
        text_copy(contributor.name, sizeof contributor.name, founder->name);
        plan_begin(core, 0, &contributor, 1);
        return false;
    }
    verdict->text = work->unfit[0] != '\0' ? work->unfit : NULL;
    verdict->layout = work->shards[0].blob;
    return work->reduce.state == STEP_DONE;
}

/* An update stays with its peer, which has checked it. */
static void relay_verdict(struct peer *core, struct contact *contact)
{
    struct attendance *attendance = &contact->attendance;
    const struct offer *offer = &contact->said.offer;
    struct coordinator_event verdict = {
        .kind = COORDINATOR_CHECKED, .site = attendance->site, .ticket = attendance->ticket};
    if (attendance->ticket == 0 || attendance->generation != contact->generation) {
        return;
    }
    if (contact->report->result.serial != attendance->serial) {
        verdict.text = "its update was withdrawn";
    } else if (offer->round != attendance->round ||
               !digest_equal(&offer->blob, &attendance->blob) || !contact_follows_us(contact)) {
        return;
    } else if (attendance->round == 0) {
        if (!examine_founding(core, contact, &verdict)) {
            return;
        }
    } else if (offer->unfit || contact->bounced) {
        verdict.text = offer->unfit ? offer->reason : "its update could not be sent to the others";
    }
    char reason[REASON_SIZE];
    if (verdict.text != NULL) {
        text_copy(reason, sizeof reason, verdict.text);
        verdict.text = reason;
        verdict.status = STATUS_MISMATCH;
    }
    contact->bounced = false;
    attendance->ticket = 0;
    feed(core, verdict);
}

static bool is_asked_to_stop(const struct peer *core)
{
    for (uint32_t i = 0; i < core->contact_count; i++) {
        const struct contact *contact = core->contacts[i];
        if (contact->said.stop && contact_is_active(contact) &&
            process_equal(&contact->said.to, &core->self->said.from)) {
            return true;
        }
    }
    return false;
}

static void begin_reducing(struct peer *core)
{
    const struct coordinator_action *write = &core->chair.write;
    const struct tally *updates = &write->round->updates;
    struct plan_contributor *all = peer_allocate(core, write->site_count, sizeof *all);
    size_t count = 0;
    for (size_t i = 0; all != NULL && i < updates->count; i++) {
        if (updates->items[i].excluded == NULL) {
            const struct contact *contact = contact_of(core, write->sites[count]);
            text_copy(all[count].name, NAME_SIZE, contact->name);
            all[count].examples = updates->items[i].examples;
            all[count++].update = contact->attendance.blob;
        }
    }
    if (all != NULL) {
        plan_begin(core, write->round->number, all, count);
    }
    free(all);
}

static bool is_reducing(const struct peer *core)
{
    const struct chair *chair = &core->chair;
    return chair->writing && chair->write.kind == ACTION_COMMIT && chair->written == NULL &&
           core->work.assemble.state != STEP_DONE;
}

static void preside(struct peer *core)
{
    struct chair *chair = &core->chair;
    if (!chair->stopping && is_asked_to_stop(core)) {
        if (is_reducing(core)) {
            chair_dissolve(core);
            return;
        }
        chair->stopping = true;
        feed(core, (struct coordinator_event){.kind = COORDINATOR_STOP});
    }
    for (uint32_t i = 0; i < core->contact_count && !core->out_of_memory; i++) {
        relay_report(core, core->contacts[i]);
        relay_absence(core, core->contacts[i]);
        relay_verdict(core, core->contacts[i]);
    }
    if (peer_is_due(core, chair->tick_ms)) {
        chair->tick_ms = core->now_ms + TICK_MS;
        (void)peer_is_due(core, chair->tick_ms);
        feed(core, (struct coordinator_event){.kind = COORDINATOR_TICK});
        if (election_has_leader(core)) {
            outlook_publish(core);
        }
    }
    if (is_reducing(core) && core->work.plan == NULL && !core->out_of_memory) {
        begin_reducing(core);
    }
    if (core->work.plan != NULL && chair->written == NULL) {
        plan_watch(core);
    }
}

static void propose_if_due(struct peer *core)
{
    struct chair *chair = &core->chair;
    const struct decree *decree = NULL;
    if (chair->writing && !is_reducing(core)) {
        if (chair->written == NULL) {
            chair->written = draft_decree(core, &chair->write);
        }
        decree = decree_retain(chair->written);
    } else if (draft_is_needed(core)) {
        decree = draft_decree(core, NULL);
    }
    if (decree != NULL) {
        paxos_propose(core, decree);
    }
    decree_release(decree);
}

void chair_advance(struct peer *core)
{
    if (core->leader != core->self) {
        return;
    }
    /* Only an open ballot shows that nothing has been decided since the last decree. */
    if (core->chair.coordinator == NULL && core->phase == BALLOT_OPEN &&
        core->saved.decided != NULL) {
        convene(core);
    }
    if (core->chair.coordinator != NULL) {
        preside(core);
    } else if (election_has_leader(core)) {
        outlook_publish(core);
    }
    if (core->phase == BALLOT_OPEN && !core->out_of_memory) {
        propose_if_due(core);
    }
}

void chair_on_saved(struct peer *core)
{
    struct chair *chair = &core->chair;
    const struct decree *decree = core->saved.decided;
    if (chair->coordinator == NULL || (chair->written == NULL && decree->kind == DECREE_PEERS)) {
        return;
    }
    if (chair->written == NULL || !digest_equal(&chair->written->id, &decree->id) ||
        decree->kind == DECREE_ENDING) {
        chair_dissolve(core);
        return;
    }
    decree_replace(&chair->written, NULL);
    chair->writing = false;
    if (decree->kind == DECREE_ROUND) {
        work_drop(core);
    }
    feed(core, (struct coordinator_event){.kind = COORDINATOR_WRITTEN, .model = decree->run.model});
    chair->tick_ms = core->now_ms;
}
