/* Sites may read `why`, so it never holds another site's own words; only a relay's `why`. */
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "core/coordinator_state.h"

enum { NAMED_AT_MOST = 4 };

static const char *const doing[ACTIVITY_COUNT] = {
    [ACTIVITY_IDLE] = "asked",
    [ACTIVITY_FETCHING] = "fetching the model",
    [ACTIVITY_ELSEWHERE] = "its program has not asked for the round",
    [ACTIVITY_EVALUATING] = "evaluating",
    [ACTIVITY_TRAINING] = "training",
    [ACTIVITY_SENDING] = "sending",
    [ACTIVITY_STALLED] = "its transfers keep failing",
};

static void describe(const struct coordinator *core, const struct member *member,
                     char out[REASON_SIZE])
{
    const struct seat *seat = member->seat == NO_SEAT ? NULL : &core->seats[member->seat];
    char time[DURATION_TEXT_SIZE];
    duration_format(core->now_ms - member->heard_ms, time);
    if (member->presence == PRESENCE_UNKNOWN) {
        text_append(out, REASON_SIZE, "invited");
    } else if (member->presence == PRESENCE_EXPECTED) {
        text_append(out, REASON_SIZE, member->supervised ? "starting" : "not back yet");
    } else if (member->presence == PRESENCE_SILENT) {
        text_append(out, REASON_SIZE, "silent for %s", time);
    } else if (member->presence != PRESENCE_ALIVE) {
        text_append(out, REASON_SIZE, member->presence == PRESENCE_GONE ? "gone" : "revoked");
    } else if (member->note != NULL && (seat == NULL || seat->update.duty < DUTY_RECEIVING)) {
        char note[REASON_SIZE];
        text_clean(note, sizeof note, member->note);
        text_append(out, REASON_SIZE, "a relay; %s", note);
    } else if (seat == NULL) {
        text_append(out, REASON_SIZE, "alive");
    } else if (seat->update.duty == DUTY_SKIPPED || seat->update.duty == DUTY_EXCLUDED) {
        text_append(out, REASON_SIZE,
                    seat->update.duty == DUTY_SKIPPED ? "skipped" : "its update was left out");
    } else if (seat_is_behind(core, seat)) {
        text_append(out, REASON_SIZE, "alive, still at work on round %u", member->working_on);
    } else {
        text_append(out, REASON_SIZE, "alive, %s for %s", doing[member->activity],
                    duration_format(core->now_ms - seat->asked_ms, time));
    }
}

/* Why a seat that has not answered is left out. */
void waiting_explain_seat(const struct coordinator *core, const struct seat *seat,
                          char out[REASON_SIZE])
{
    const struct member *member = &core->members[seat->site];
    out[0] = '\0';
    if (member->presence == PRESENCE_GONE && member->absence != NULL) {
        text_clean(out, REASON_SIZE, member->absence);
        return;
    }
    text_append(out, REASON_SIZE, "%s", seat->overdue ? "missed the deadline: " : "");
    describe(core, member, out);
}

static void add_awaited(struct coordinator *core, const struct member *member)
{
    if (!array_reserve((void *)&core->waiting_for, &core->waiting_capacity, core->waiting_count + 1,
                       sizeof *core->waiting_for)) {
        core->out_of_memory = true;
        return;
    }
    if (core->waiting_count < NAMED_AT_MOST) {
        char state[REASON_SIZE] = "";
        describe(core, member, state);
        text_append(core->why, WHY_SIZE, "%s %s (%s)", core->waiting_count > 0 ? "," : " for",
                    member->record.name, state);
    }
    core->waiting_for[core->waiting_count++] = member->record.name;
}

static bool is_awaited_to_start(const struct coordinator *core, const struct member *member,
                                bool enough)
{
    if (!enough || core->seat_count == 0) {
        return member->presence != PRESENCE_ALIVE && member->presence != PRESENCE_REVOKED;
    }
    if (core->seats[0].update.duty != DUTY_DONE) {
        return member->seat == 0;
    }
    return member->presence == PRESENCE_ALIVE &&
           !digest_equal(&member->layout, &core->model.layout.digest);
}

static bool may_yet_deliver(const struct coordinator *core, uint32_t site)
{
    const struct member *member = &core->members[site];
    const struct seat *seat = seat_of(core, site);
    enum duty duty = seat != NULL ? seat->update.duty : DUTY_NONE;
    return duty == DUTY_RECEIVING ||
           (duty != DUTY_DONE && !member->record.left && member->presence != PRESENCE_REVOKED &&
            !member->record.passed_over);
}

static bool is_awaited_in_round(const struct coordinator *core, uint32_t site, bool any_pending)
{
    const struct member *member = &core->members[site];
    const struct seat *seat = seat_of(core, site);
    if (any_pending) {
        return seat != NULL && seat_is_pending(core, seat);
    }
    return member->admitted && may_yet_deliver(core, site) &&
           (seat != NULL || !member_is_reachable(member));
}

/* Below quorum and with nobody at fault, a round waits for those that it has not asked yet. */
static void list_substitutes(struct coordinator *core)
{
    for (uint32_t i = 0; i < core->member_count; i++) {
        if (may_yet_deliver(core, core->by_name[i])) {
            add_awaited(core, &core->members[core->by_name[i]]);
        }
    }
    if (core->waiting_count == 0) {
        text_append(core->why, WHY_SIZE, " for more sites to be invited%s",
                    core->rules.selector.tags.count > 0 ? " with the tags of \"selector\"" : "");
    }
}

static void list_awaited(struct coordinator *core, bool condition)
{
    for (uint32_t i = 0; i < core->member_count; i++) {
        uint32_t site = core->by_name[i];
        const struct member *member = &core->members[site];
        bool awaited;
        if (core->phase == PHASE_GATHERING) {
            awaited = is_awaited_to_start(core, member, condition);
        } else if (core->phase == PHASE_LINGERING) {
            awaited = ending_awaits(core, member);
        } else {
            awaited = is_awaited_in_round(core, site, condition);
        }
        if (awaited) {
            add_awaited(core, member);
        }
    }
    if (core->waiting_count == 0 && core->phase == PHASE_ROUND) {
        list_substitutes(core);
    }
    if (core->waiting_count > NAMED_AT_MOST) {
        text_append(core->why, WHY_SIZE, " and %zu more", core->waiting_count - NAMED_AT_MOST);
    }
}

static void append_timer(struct coordinator *core, const char *what, int64_t at_ms)
{
    char left[DURATION_TEXT_SIZE];
    int64_t left_ms = (at_ms - core->now_ms + 999) / 1000 * 1000;
    if (left_ms > 0) {
        text_append(core->why, WHY_SIZE, "; %s in %s", what, duration_format(left_ms, left));
    }
}

static void explain_gathering(struct coordinator *core)
{
    uint32_t present = gathering_count_present(core);
    bool enough = present >= core->rules.sites;
    if (enough) {
        text_append(core->why, WHY_SIZE, "agreeing on the first model: waiting");
    } else {
        text_append(core->why, WHY_SIZE, "%u of %u sites have joined; waiting", present,
                    core->rules.sites);
    }
    list_awaited(core, enough);
    if (core->waiting_count == 0 && !enough) {
        text_append(core->why, WHY_SIZE, " for more to be invited");
    }
    for (uint32_t site = 0; !enough && site < core->member_count; site++) {
        if (core->members[site].relay) {
            text_append(core->why, WHY_SIZE, "; a relay counts as one site");
            break;
        }
    }
    append_timer(core, "giving up", core->progress_ms + core->rules.give_up_ms);
}

static void explain_round(struct coordinator *core)
{
    int64_t deadline_ms = 0;
    core->answered = 0;
    for (uint32_t i = 0; i < core->seat_count; i++) {
        const struct seat *seat = &core->seats[i];
        if (!seat_is_pending(core, seat)) {
            core->answered++;
        } else if (deadline_of(core, seat) > deadline_ms) {
            deadline_ms = deadline_of(core, seat);
        }
    }
    bool any_pending = core->answered < core->seat_count;
    struct headcount count = round_count(core);
    if (core->phase == PHASE_LAST_EVALUATION) {
        text_append(core->why, WHY_SIZE, "evaluating round %u: waiting", core->committed);
    } else if (any_pending) {
        text_append(core->why, WHY_SIZE, "round %u%s: waiting", core->committed + 1,
                    core->attempt > 0 ? ", tried again after too few good updates" : "");
    } else if (sampling_is_on(core)) {
        text_append(core->why, WHY_SIZE, "round %u has no site at all: waiting",
                    core->committed + 1);
    } else {
        text_append(core->why, WHY_SIZE, "round %u has %u of the %u updates that it needs: waiting",
                    core->committed + 1, count.delivered, count.quorum);
    }
    list_awaited(core, any_pending);
    if (any_pending && count.delivered > 0) {
        char typical[DURATION_TEXT_SIZE];
        text_append(core->why, WHY_SIZE, "; the others took %s",
                    duration_format(core->typical_ms, typical));
    }
    int64_t give_up_ms = core->progress_ms + core->rules.give_up_ms;
    bool has_deadline = any_pending && deadline_ms < give_up_ms;
    append_timer(core, has_deadline ? "deadline" : "giving up",
                 has_deadline ? deadline_ms : give_up_ms);
}

/* Which of the job's own classes the write waits for, or NULL. The driver reminds people of it. */
static const char *awaited_class(const struct coordinator *core)
{
    if (!core->writing || core->rewrite_ms != TIME_NEVER) {
        return NULL;
    }
    if (core->write.kind == ACTION_SELECT) {
        return "selector";
    }
    return core_is_committing(core) && core->started && core->rules.own_strategy ? "strategy"
                                                                                 : NULL;
}

void waiting_update(struct coordinator *core)
{
    core->waiting_count = 0;
    core->why[0] = '\0';
    if (core->phase == PHASE_EXITED) {
        return;
    }
    if (awaited_class(core) != NULL) {
        text_append(core->why, WHY_SIZE, "round %u: waiting for the job's %s in Python",
                    core->committed + 1, awaited_class(core));
        return;
    }
    core->relay.why_is_quoted = !core->writing && relaying_waits_above(core);
    if (core->writing &&
        (core->write.kind != ACTION_RECORD_EVALUATION || !seats_any_pending(core))) {
        text_append(core->why, WHY_SIZE, "waiting for the %s's disk",
                    core->relay.on ? "relay" : "coordinator");
    } else if (core->relay.why_is_quoted) {
        text_copy(core->why, WHY_SIZE, core->relay.why);
    } else if (core->phase == PHASE_GATHERING) {
        explain_gathering(core);
    } else if (core->phase == PHASE_LINGERING) {
        text_append(core->why, WHY_SIZE, "handing out the last model: waiting");
        list_awaited(core, false);
        bool downloads_only = core->now_ms >= core->linger_until_ms;
        append_timer(core, downloads_only ? "giving up" : "leaving",
                     downloads_only ? core->progress_ms + core->rules.give_up_ms
                                    : core->linger_until_ms);
    } else {
        explain_round(core);
    }
    if (core->trouble[0] != '\0') {
        text_append(core->why, WHY_SIZE, "; %s", core->trouble);
    }
    if (core->now_ms >= core->remind_ms) {
        core->remind_ms = core->now_ms + REMINDER_EVERY_MS;
        core_log(core, LOG_INFO, NO_SITE, "%s", core->why);
    }
}
