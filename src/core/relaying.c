/* A relay's rounds are the ordinary ones, but the lead says when each opens, and it closes with
 * whoever has delivered: only the coordinator at the top has a quorum. */
#include <string.h>

#include "base/clock.h"
#include "core/coordinator_state.h"

void relaying_begin(struct coordinator *core)
{
    core->relay.on = true;
    core->relay.gathered = core->member_count > 0;
    core->relay.lead.state = RUN_RUNNING;
    core->relay.due_ms = TIME_NEVER;
    core->rules = (struct rules){.rounds = LIMIT_ROUNDS,
                                 .sites = core->rules.sites,
                                 .evaluate_every = 1,
                                 .deadline_ms = core->rules.deadline_ms,
                                 .give_up_ms = core->rules.give_up_ms,
                                 .linger_ms = core->rules.linger_ms,
                                 .has_slots = core->rules.has_slots};
}

void relaying_on_lead(struct coordinator *core, const struct lead *lead)
{
    struct relaying *relay = &core->relay;
    /* Until now no site could report, so none has been silent. */
    for (uint32_t site = 0; !relay->lead.heard && site < core->member_count; site++) {
        core->members[site].heard_ms = core->now_ms;
    }
    if (lead->heard && !relay->lead.heard) {
        core_note_progress(core);
    }
    if (lead->due_ms > 0 || lead->ticket != relay->lead.ticket) {
        relay->due_ms = lead->due_ms > 0 ? core->now_ms + lead->due_ms : TIME_NEVER;
    }
    relay->lead = *lead;
    relay->lead.why = NULL;
    text_clean(relay->why, sizeof relay->why, lead->why);
    core->rules.deadline_ms = lead->deadline_ms;
    core->rules.give_up_ms = lead->give_up_ms;
    core->rules.linger_ms = lead->linger_ms;
    core->rules.sync.steps = lead->schedule.steps;
    core->rules.sync.interval_ms = lead->schedule.interval_ms;
}

static void rest(struct coordinator *core)
{
    seats_clear(core);
    core->phase = core->started && core->relay.gathered ? PHASE_RESTING : PHASE_GATHERING;
}

static bool matches(const struct coordinator *core, const struct member *member)
{
    return member->presence == PRESENCE_ALIVE && core->model.layout.size > 0 &&
           digest_equal(&member->layout, &core->model.layout.digest);
}

/* Before round 0 the layout above may change, and then the sites have to match it anew. */
static void take_layout(struct coordinator *core, const struct blob_ref *layout)
{
    if (!blob_ref_equal(layout, &core->file_layout)) {
        core->relay.gathered = false;
        core->orders_changed = true;
        for (uint32_t site = 0; site < core->member_count; site++) {
            core->members[site].admitted = false;
        }
    }
    core->model.layout = core->file_layout = *layout;
}

static void gather(struct coordinator *core)
{
    uint32_t matching = 0;
    for (uint32_t site = 0; site < core->member_count; site++) {
        matching += matches(core, &core->members[site]);
    }
    core->relay.gathered |= matching >= core->rules.sites;
    for (uint32_t site = 0; core->relay.gathered && site < core->member_count; site++) {
        core->members[site].admitted |= matches(core, &core->members[site]);
    }
    if (core->relay.gathered && core->started) {
        rest(core);
    }
}

/* A relay's records hold every member, as each replaces the last as a whole. */
static void mark_all_members(struct coordinator *core)
{
    for (uint32_t site = 0; site < core->member_count; site++) {
        core->members[site].dirty = true;
    }
}

static void follow(struct coordinator *core)
{
    struct ledger *ledger = &core->ledger;
    rest(core);
    ledger_clear(ledger);
    mark_all_members(core);
    ledger->round = (struct round_record){.updates.means = &ledger->means,
                                          .members = ledger_take_members(core)};
    core->relay.handover = (struct handover){.task = RELAY_FOLLOW};
    core_write(core, &(struct coordinator_action){.kind = ACTION_COMMIT,
                                                  .round = &ledger->round,
                                                  .handover = &core->relay.handover});
}

void relaying_on_followed(struct coordinator *core, const struct checkpoint *run)
{
    core->started = true;
    core->committed = run->round;
    core->model = run->model;
    for (size_t i = 0; i < run->members.count; i++) {
        const struct member_record *record = &run->members.items[i];
        struct error ignored;
        uint32_t site;
        if (coordinator_enrol(core, record->name, &site, &ignored) != STATUS_OK) {
            core->out_of_memory = true;
            return;
        }
        struct member *member = &core->members[site];
        member->record.receipt = record->receipt;
        member->admitted = core->relay.gathered = true;
    }
    core_note_progress(core);
    rest(core);
}

/* Names those who are missing from what is passed on, here or below a further relay. */
static void prepare_handover(struct coordinator *core, enum relay_task task)
{
    struct handover *handover = &core->relay.handover;
    bool delivered = false;
    bool excused = round_count(core).left > 0 || task == RELAY_EVALUATE;
    *handover = (struct handover){.task = task, .ticket = core->relay.ticket};
    for (uint32_t i = 0; i < core->member_count; i++) {
        const struct seat *seat = seat_of(core, core->by_name[i]);
        if (seat == NULL) {
            continue;
        }
        const struct share *share = task == RELAY_EVALUATE ? &seat->evaluation : &seat->update;
        char reason[REASON_SIZE] = "";
        bool missing = share->duty != DUTY_NONE && share->duty != DUTY_DONE;
        delivered |= share->duty == DUTY_DONE;
        excused |= share->duty == DUTY_SKIPPED;
        handover->failed |= missing && share->duty != DUTY_SKIPPED;
        if (missing && share->reason == NULL) {
            waiting_explain_seat(core, seat, reason);
        } else if (share->reason != NULL) {
            text_clean(reason, sizeof reason, share->reason);
        }
        if (reason[0] != '\0') {
            text_append(handover->reason, REASON_SIZE, "%s%s%s: %s",
                        handover->reason[0] != '\0' ? "; " : "", missing ? "" : "below ",
                        core->members[seat->site].record.name, reason);
        }
    }
    handover->failed = !delivered && (handover->failed || !excused);
    core->relay.answered = true;
}

static void hand_over_evaluation(struct coordinator *core)
{
    struct ledger *ledger = &core->ledger;
    prepare_handover(core, RELAY_EVALUATE);
    struct tally tally = ledger_take_tally(core, true);
    ledger->evaluation = (struct evaluation_record){tally, {.evaluated_round = core->committed}};
    core->evaluating = false;
    core_write(core, &(struct coordinator_action){.kind = ACTION_RECORD_EVALUATION,
                                                  .evaluation = &ledger->evaluation,
                                                  .handover = &core->relay.handover});
}

static void find_founding(struct coordinator *core)
{
    gathering_seat_founder(core);
    if (core->seat_count > 0 && core->seats[0].update.duty == DUTY_DONE) {
        prepare_handover(core, RELAY_FOUND);
        ledger_clear(&core->ledger);
        core_write(core, &(struct coordinator_action){.kind = ACTION_COMMIT,
                                                      .round = &core->ledger.round,
                                                      .sites = &core->seats[0].site,
                                                      .site_count = 1,
                                                      .handover = &core->relay.handover});
    }
}

static void work(struct coordinator *core)
{
    enum relay_task task = core->relay.lead.task;
    if (task == RELAY_FOUND && !core->started) {
        find_founding(core);
        return;
    }
    if (core->phase == PHASE_RESTING && task == RELAY_EVALUATE) {
        core->standing.evaluated_round = 0;
        core->opened_ms = core->now_ms;
        evaluation_begin_last(core);
    } else if (core->phase == PHASE_RESTING && task == RELAY_TRAIN) {
        core_note_progress(core);
        round_open(core);
    }
    if (core->phase == PHASE_LAST_EVALUATION && !seats_any_pending(core)) {
        hand_over_evaluation(core);
    } else if (core->phase == PHASE_ROUND && !seats_any_pending(core)) {
        prepare_handover(core, RELAY_TRAIN);
        mark_all_members(core);
        round_commit(core);
    }
}

void relaying_advance(struct coordinator *core)
{
    struct relaying *relay = &core->relay;
    const struct lead *lead = &relay->lead;
    if (!core->started) {
        take_layout(core, &lead->model.layout);
    }
    if (core->phase == PHASE_GATHERING) {
        gather(core);
    }
    if (lead->ticket != relay->ticket || (relay->answered && core->phase != PHASE_RESTING)) {
        relay->answered &= lead->ticket == relay->ticket;
        relay->ticket = lead->ticket;
        if (core->seat_count > 0 || core->phase != PHASE_GATHERING) {
            rest(core);
        }
    }
    if (lead->model.weights.size > 0 &&
        (lead->committed != core->committed ||
         !blob_ref_equal(&lead->model.weights, &core->model.weights))) {
        follow(core);
    } else if (lead->state != RUN_RUNNING) {
        ending_request(core, lead->state, "%s", relay->why);
    } else if (lead->heard && !relay->gathered &&
               core->now_ms - core->progress_ms >= core->rules.give_up_ms) {
        ending_give_up(core);
    } else if (!relay->answered) {
        work(core);
    }
}

/* One straggler must not cost the others their round, so the relay leaves a fifth of its time above
 * for passing their sum on. While there is nothing to pass on, there is nothing to gain. */
int64_t relaying_deadline(const struct coordinator *core)
{
    if (!core->relay.on || core->relay.due_ms == TIME_NEVER || !core->relay.has_delivery) {
        return TIME_NEVER;
    }
    return core->relay.due_ms - (core->relay.due_ms - core->opened_ms) / 5;
}

void relaying_tick(struct coordinator *core)
{
    core->relay.has_delivery = false;
    for (uint32_t i = 0; i < core->seat_count; i++) {
        const struct seat *seat = &core->seats[i];
        core->relay.has_delivery |=
            seat->update.duty == DUTY_DONE || seat->evaluation.duty == DUTY_DONE;
    }
}

/* A relay that comes to a finished run has not even seen its sites yet. */
bool relaying_awaits_strangers(const struct coordinator *core)
{
    if (!core->relay.on || core->relay.gathered || core->end_state != RUN_FINISHED ||
        core->now_ms >= core->linger_until_ms) {
        return false;
    }
    uint32_t seen = 0;
    for (uint32_t site = 0; site < core->member_count; site++) {
        seen += core->members[site].instance != 0;
    }
    return seen < core->rules.sites;
}

bool relaying_waits_above(const struct coordinator *core)
{
    const struct relaying *relay = &core->relay;
    if (!relay->on || core->phase > PHASE_RESTING) {
        return false;
    }
    bool has_all = core->model.layout.size == 0 && core->seat_count == 0 &&
                   gathering_count_present(core) >= core->rules.sites;
    return !relay->lead.heard || has_all || (relay->gathered && core->seat_count == 0);
}

bool delegation_is_like(const struct delegation *a, const struct delegation *b)
{
    return digest_equal(&a->layout, &b->layout) && a->evaluates == b->evaluates &&
           a->retired == b->retired && a->followed == b->followed &&
           digest_equal(&a->weights, &b->weights) && a->invites == b->invites;
}

void coordinator_delegation(const struct coordinator *core, struct delegation *out)
{
    struct headcount count = round_count(core);
    *out = (struct delegation){.evaluates = !core->relay.gathered,
                               .retired = count.left > 0 && count.remaining == 0,
                               .followed = core->committed,
                               .weights = core->model.weights.digest};
    if (core->relay.gathered) {
        out->layout = core->model.layout.digest;
    }
    for (uint32_t site = 0; site < core->member_count; site++) {
        const struct member *member = &core->members[site];
        out->evaluates |=
            member->admitted && member->evaluates && member->presence != PRESENCE_REVOKED;
    }
    if (!core->relay.why_is_quoted) {
        text_clean(out->note, sizeof out->note, core->why);
    }
}
