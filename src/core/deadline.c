/* `deadline: auto` must catch a site that is stuck in a loop, and yet keep one that has ten times
 * the data or a slow link. */
#include <stdlib.h>

#include "base/bounds.h"
#include "core/coordinator_state.h"

enum { SHORTEST_MS = 60000, TIMES_THE_OTHERS = 20, TIMES_ITS_OWN = 4 };

int64_t deadline_of(const struct coordinator *core, const struct seat *seat)
{
    int64_t last_ms = core->progress_ms + core->rules.give_up_ms;
    last_ms = relaying_deadline(core) < last_ms ? relaying_deadline(core) : last_ms;
    int64_t pace_ms = core->members[seat->site].record.pace_ms;
    int64_t allowed_ms = core->rules.deadline_ms;
    if (allowed_ms == 0 && (crowd_is_on(core) || (core->typical_ms < 0 && pace_ms == 0))) {
        return last_ms;
    }
    if (allowed_ms == 0) {
        allowed_ms = max_i64(SHORTEST_MS,
                             max_i64(TIMES_THE_OTHERS * core->typical_ms, TIMES_ITS_OWN * pace_ms));
        allowed_ms = max_i64(allowed_ms, TIMES_ITS_OWN * core->rules.sync.interval_ms);
    }
    return seat->clock_ms + allowed_ms < last_ms ? seat->clock_ms + allowed_ms : last_ms;
}

void deadline_on_report(struct coordinator *core, uint32_t site, const struct report *report,
                        int64_t since_heard_ms)
{
    struct member *member = &core->members[site];
    /* An update that comes too late for its round is evidence too. One slow round is remembered for
     * a while, since the next may be as slow. */
    if (report->result.kind == RESULT_UPDATE && member->timed_round != 0 &&
        report->result.round == member->timed_round) {
        int64_t took_ms = core->now_ms - member->timed_since_ms;
        member->record.pace_ms = max_i64(1, max_i64(took_ms, member->record.pace_ms * 3 / 4));
        member->dirty = true;
        member->timed_round = 0;
    }
    struct seat *seat = seat_of(core, site);
    if (seat == NULL || core->rules.deadline_ms > 0 || seat->overdue) {
        return;
    }
    /* A site whose bytes are moving is not stuck, so its clock stands still. */
    if (report->activity == ACTIVITY_FETCHING || report->activity == ACTIVITY_SENDING) {
        seat->clock_ms += since_heard_ms;
        seat->clock_ms = seat->clock_ms < core->now_ms ? seat->clock_ms : core->now_ms;
    }
}

static int compare_times(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a;
    int64_t right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

/* The median of this round's times; until there is one, the last round's stands. */
void deadline_update_typical(struct coordinator *core)
{
    int64_t *times = core_allocate(core, core->seat_count, sizeof *times);
    size_t count = 0;
    for (uint32_t i = 0; times != NULL && i < core->seat_count; i++) {
        if (core->seats[i].update.duty == DUTY_DONE) {
            times[count++] = core->seats[i].update.took_ms;
        }
    }
    if (count > 0) {
        qsort(times, count, sizeof *times, compare_times);
        core->typical_ms = times[count / 2];
    }
    free(times);
}

void deadline_tick(struct coordinator *core)
{
    if (!core->started || core_is_committing(core)) {
        return;
    }
    deadline_update_typical(core);
    for (uint32_t i = 0; i < core->seat_count; i++) {
        struct seat *seat = &core->seats[i];
        if (!seat_is_pending(core, seat) || core->now_ms < deadline_of(core, seat)) {
            continue;
        }
        char reason[REASON_SIZE];
        seat->overdue = true;
        if (crowd_is_on(core)) {
            seat_settle(core, seat, DUTY_EXCLUDED, "missed the deadline");
            continue;
        }
        waiting_explain_seat(core, seat, reason);
        core_log(core, LOG_WARNING, seat->site, "%s", reason);
    }
}
