#include "base/clock.h"
#include "core/coordinator_state.h"

enum { FIRST_RETRY_MS = 250, SLOWEST_RETRY_MS = 30000 };

static bool asks_everyone(const struct coordinator *core)
{
    return core->rules.per_round == 0 && !buffering_is_on(core) && !crowd_is_on(core);
}

void round_invite(struct coordinator *core, uint32_t site)
{
    struct seat *seat = seat_of(core, site);
    if (core->members[site].record.passed_over ||
        (seat == NULL && !sampling_includes(core, site))) {
        return;
    }
    if (seat == NULL) {
        seat = seat_add(core, site);
        if (seat == NULL) {
            return;
        }
        evaluation_ask(core, seat);
    }
    if (seat->update.duty == DUTY_NONE && !core->members[site].record.left) {
        seat_ask(core, seat);
    }
    if (crowd_is_on(core)) {
        crowd_on_invited(core, seat);
    }
}

struct headcount round_count(const struct coordinator *core)
{
    struct headcount count = {0};
    uint32_t withdrawn = 0; /* From the whole run. */
    uint32_t excused = 0;   /* From this round. */
    uint32_t eligible = 0;
    bool selective = false;
    for (uint32_t site = 0; site < core->member_count; site++) {
        const struct member *member = &core->members[site];
        const struct seat *seat = seat_of(core, site);
        enum duty duty = seat != NULL ? seat->update.duty : DUTY_NONE;
        if (!member->admitted) {
            continue;
        }
        if (member->record.passed_over && duty != DUTY_DONE) {
            selective = true;
            continue;
        }
        eligible++;
        bool revoked = member->presence == PRESENCE_REVOKED;
        bool left = member->record.left && duty != DUTY_RECEIVING && duty != DUTY_DONE;
        count.delivered += duty == DUTY_DONE;
        count.left += left;
        bool stays = duty == DUTY_DONE || (!left && !revoked);
        count.remaining += stays;
        count.possible += duty == DUTY_DONE || (stays && !member->exited);
        withdrawn += left || revoked;
        excused +=
            left || revoked ? seat != NULL && core->rules.per_round > 0 : duty == DUTY_SKIPPED;
    }
    int64_t base = (int64_t)core->rules.sites - withdrawn;
    if (selective && eligible < core->rules.sites) {
        base -= core->rules.sites - eligible;
    }
    if (core->rules.per_round > 0) {
        int64_t drawn = (int64_t)core->rules.per_round - core->unfilled - excused;
        base = drawn < base ? drawn : base;
    } else {
        base -= excused;
    }
    count.quorum =
        core->rules.quorum > 0 ? core->rules.quorum : (uint32_t)(base > 0 ? base / 2 + 1 : 1);
    count.quorum = count.quorum > core->rules.fewest ? count.quorum : core->rules.fewest;
    if (sampling_is_on(core)) {
        count.quorum = sampling_quorum(core);
    }
    return count;
}

static void finish(struct coordinator *core, const char *reason)
{
    if (!core->must_end) {
        text_copy(core->end_reason, sizeof core->end_reason, reason);
    }
    evaluation_begin_last(core);
}

static bool finish_if_deserted(struct coordinator *core, const struct headcount *count)
{
    uint32_t least = core->rules.quorum > 0 ? core->rules.quorum : 1;
    if (count->left == 0 || (count->remaining >= least && count->remaining >= core->rules.fewest)) {
        return false;
    }
    /* The next process hears of revocations only after it has decided whether to go on. */
    for (uint32_t site = 0; site < core->member_count; site++) {
        struct member *member = &core->members[site];
        if (member->presence == PRESENCE_REVOKED) {
            member->record.left = member->dirty = true;
        }
    }
    finish(core,
           count->remaining == 0 ? "every site has left" : "too few sites remain for the quorum");
    return true;
}

static bool finish_if_impatient(struct coordinator *core)
{
    if (!evaluation_lost_patience(core)) {
        return false;
    }
    char reason[WHY_SIZE] = "";
    text_append(reason, sizeof reason, "%s has not improved in %u evaluation%s",
                core->rules.best.metric, core->standing.misses,
                core->standing.misses == 1 ? "" : "s");
    finish(core, reason);
    return true;
}

void round_begin_next(struct coordinator *core)
{
    seats_end_round(core);
    if (core->committed >= core->rules.rounds) {
        finish(core, "");
        return;
    }
    struct headcount count = round_count(core);
    if (finish_if_impatient(core) || finish_if_deserted(core, &count)) {
        return;
    }
    char reason[WHY_SIZE];
    if (sampling_is_spent(core, reason)) {
        finish(core, reason);
        return;
    }
    core->evaluating = evaluation_is_due(core, core->committed);
    round_open(core);
}

void round_open(struct coordinator *core)
{
    core->phase = PHASE_ROUND;
    core->opened_ms = core->now_ms;
    core->attempt = core->unfilled = 0;
    core->retry_ms = TIME_NEVER;
    sampling_open(core);
    for (uint32_t site = 0; site < core->member_count; site++) {
        struct member *member = &core->members[site];
        member->dirty |= member->record.dismissed;
        member->record.dismissed = false;
        /* The dead get a seat too: they are named, and can come back into the round. */
        bool wanted = member->record.left ? member_is_reachable(member) && core->evaluating
                                          : member->presence != PRESENCE_REVOKED;
        if (asks_everyone(core) && member->admitted && wanted) {
            round_invite(core, site);
        }
    }
    if (core->rules.per_round > 0) {
        selecting_draw(core, crowd_asks(core, core->rules.per_round), 0);
    } else if (buffering_is_on(core)) {
        buffering_fill(core);
    } else if (crowd_is_on(core) && sampling_is_on(core)) {
        crowd_draw_sample(core);
    } else if (crowd_is_on(core)) {
        selecting_draw(core, core->rules.sites, 0);
    }
    core->retried = false;
    crowd_seat_evaluators(core);
}

static void on_skip(struct coordinator *core, struct seat *seat, const struct result *result)
{
    struct member *member = &core->members[seat->site];
    char reason[REASON_SIZE] = "";
    text_append(reason, sizeof reason, "skipped: %s",
                result->reason != NULL ? result->reason : "no examples");
    member->spent = result->serial;
    core_set_text(core, &member->rejection, NULL);
    core_log(core, LOG_INFO, seat->site, "round %u %s", core->committed + 1, reason);
    seat_settle(core, seat, DUTY_SKIPPED, reason);
}

static void on_failure(struct coordinator *core, struct seat *seat, const struct result *result)
{
    char reason[REASON_SIZE] = "";
    text_append(reason, sizeof reason, "no update from its sites (%s)",
                result->reason != NULL ? result->reason : "");
    seat->serial = result->serial;
    seat_reject(core, seat, reason);
}

void round_on_report(struct coordinator *core, uint32_t site, const struct report *report)
{
    const struct member *member = &core->members[site];
    const struct result *result = &report->result;
    if (!member->admitted || member->presence != PRESENCE_ALIVE) {
        return;
    }
    sampling_on_report(core, site);
    if (asks_everyone(core) && !report->retired) {
        round_invite(core, site);
    }
    struct seat *seat = seat_of(core, site);
    if (seat == NULL || seat->update.duty != DUTY_ASKED) {
        return; /* A name counts once, and only if it was asked. */
    }
    uint32_t base = seat_base(core, seat);
    bool fresh = result->round == base + 1 && result->serial > member->spent &&
                 digest_equal(&result->base, &buffering_weights(core, base)->digest);
    if (member->record.passed_over) {
        seat_settle(core, seat, DUTY_EXCLUDED, "its new invite lacks the selector's tags");
    } else if (fresh && result->kind == RESULT_UPDATE && result->examples > 0) {
        seat_receive(core, seat, result);
    } else if (fresh && result->kind == RESULT_FAILURE) {
        on_failure(core, seat, result);
    } else if (fresh && result->kind != RESULT_FOUNDING) {
        on_skip(core, seat, result);
    } else if (report->retired) {
        seat_settle(core, seat, DUTY_NONE, NULL);
    }
}

void round_commit(struct coordinator *core)
{
    struct ledger *ledger = &core->ledger;
    bool anyone_evaluates = core->crowd.central;
    for (uint32_t i = 0; i < core->seat_count; i++) {
        const struct seat *seat = &core->seats[i];
        anyone_evaluates |= core->members[seat->site].evaluates;
    }
    deadline_update_typical(core);
    selecting_learn(core);
    struct tally updates = ledger_take_tally(core, false);
    ledger->round = (struct round_record){.number = core->committed + 1,
                                          .took_ms = core->now_ms - core->opened_ms,
                                          .updates = updates,
                                          .members = ledger_take_members(core),
                                          .memory = core->memory};
    sampling_charge(core);
    core_write(core, &(struct coordinator_action){
                         .kind = ACTION_COMMIT,
                         .round = &ledger->round,
                         .sites = ledger->included,
                         .site_count = ledger->included_count,
                         .handover = core->relay.on ? &core->relay.handover : NULL,
                         .evaluation_follows =
                             anyone_evaluates && evaluation_is_due(core, core->committed + 1)});
}

/* The only place where a model, and with it a receipt, becomes something to tell the sites. */
void round_on_committed(struct coordinator *core, const struct model_refs *model)
{
    for (size_t i = 0; core->started && i < core->ledger.included_count; i++) {
        uint32_t site = core->ledger.included[i];
        const struct seat *seat = seat_of(core, site);
        core->members[site].record.receipt =
            (struct receipt){seat_base(core, seat) + 1, seat->blob.digest};
    }
    core->started = true;
    core->committed = core->ledger.round.number;
    core->model = *model;
    core_note_progress(core);
    round_begin_next(core);
}

/* Gives a seat that has failed another chance. False if nobody is there to take it. */
static bool ask_again(struct coordinator *core, struct seat *seat)
{
    const struct member *member = &core->members[seat->site];
    enum duty duty = seat->update.duty;
    /* A simulated client would only fail in the same way. */
    if (duty == DUTY_DONE || crowd_is_on(core) || !member_is_reachable(member) ||
        seat_is_behind(core, seat) || (member->record.left && duty != DUTY_RECEIVING) ||
        member->record.passed_over) {
        return false;
    }
    /* DUTY_NONE: it had left, and a new process has come in its place. */
    if (duty == DUTY_NONE || duty == DUTY_SKIPPED || duty == DUTY_EXCLUDED) {
        seat_ask(core, seat);
        seat->asked_ms = core->now_ms;
    }
    seat->overdue = false;
    seat->clock_ms = core->now_ms;
    return true;
}

/* Fresh sites are asked before those that have failed once, who have the first `seated` seats. */
static void finish_retry(struct coordinator *core, const struct headcount *count, uint32_t seated,
                         uint32_t asked)
{
    uint32_t per_round = core->rules.per_round;
    uint32_t wanted = per_round == 0 ? seated : per_round - count->delivered;
    uint32_t first = 0;
    if (core->rules.async.concurrency > 0) {
        wanted = core->rules.async.concurrency;
        first = core->attempt - 1; /* They take turns. */
    }
    for (uint32_t i = 0; i < seated && asked < wanted; i++) {
        asked += ask_again(core, &core->seats[(first + i) % seated]);
    }
    core->retry_ms = TIME_NEVER;
    if (asked == 0) {
        core->attempt--;
        return;
    }
    core->orders_changed = true;
    core_log(core, LOG_WARNING, NO_SITE,
             "round %u has %u of the %u updates that it needs; trying it again",
             core->committed + 1, count->delivered, count->quorum);
}

/* The round keeps its number and what has been delivered. */
static void retry(struct coordinator *core, const struct headcount *count)
{
    uint32_t per_round = core->rules.per_round;
    uint32_t seated = core->seat_count;
    core->attempt++;
    uint32_t wanted = per_round > 0 ? crowd_asks(core, per_round - count->delivered)
                                    : (crowd_is_on(core) ? core->rules.sites : 0);
    uint32_t asked = wanted == 0 ? 0 : selecting_draw(core, wanted, core->attempt);
    if (!core->writing) {
        finish_retry(core, count, seated, asked);
    }
}

void round_on_drawn(struct coordinator *core)
{
    uint32_t seated = core->seat_count;
    uint32_t asked = selecting_take_answer(core);
    if (core->attempt > 0) {
        struct headcount count = round_count(core);
        finish_retry(core, &count, seated, asked);
    }
}

/* There is no pause: the driver knows when the next client comes online, and ticks then. */
static void retry_with_crowd(struct coordinator *core, const struct headcount *count)
{
    if (core->retried || buffering_is_on(core)) {
        return;
    }
    core->retried = true;
    if (sampling_is_on(core)) {
        crowd_draw_sample(core);
        round_advance(core); /* An empty draw commits at once. */
    } else {
        retry(core, count);
    }
}

static void on_below_quorum(struct coordinator *core, const struct headcount *count)
{
    if (count->possible < count->quorum && count->possible < count->remaining) {
        const struct member *first = roster_first_exited(core);
        ending_request(
            core, RUN_FAILED,
            "round %u needs %u update%s, and too many of the sites' processes have ended; %s: %s",
            core->committed + 1, count->quorum, count->quorum == 1 ? "" : "s", first->record.name,
            member_exit_reason(first));
    } else if (core->now_ms - core->progress_ms >= core->rules.give_up_ms) {
        ending_give_up(core);
    } else if (crowd_is_on(core)) {
        retry_with_crowd(core, count);
    } else if (sampling_is_on(core)) {
        return; /* No site has been there yet, and its accounting forbids a second try. */
    } else if (core->retry_ms == TIME_NEVER) {
        int64_t pause_ms = (int64_t)FIRST_RETRY_MS << (core->attempt < 10 ? core->attempt : 10);
        core->retry_ms = core->now_ms + (pause_ms < SLOWEST_RETRY_MS ? pause_ms : SLOWEST_RETRY_MS);
    } else if (core->now_ms >= core->retry_ms) {
        retry(core, count);
    }
}

void round_advance(struct coordinator *core)
{
    if (finish_if_impatient(core)) {
        return;
    }
    if (core->evaluating && evaluation_is_complete(core)) {
        evaluation_close(core);
    }
    if (crowd_is_on(core)) {
        crowd_drop_stragglers(core);
    }
    if (core->writing ||
        (buffering_is_on(core) ? buffering_advance(core) : seats_any_pending(core))) {
        return;
    }
    struct headcount count = round_count(core);
    if (count.delivered >= count.quorum) {
        if (core->evaluating) {
            evaluation_close(core);
        }
        if (!core->writing) {
            round_commit(core);
        }
    } else if (!finish_if_deserted(core, &count)) {
        on_below_quorum(core, &count);
    }
}
