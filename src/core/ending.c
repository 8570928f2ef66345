/* An ending is written before any site hears of it. Then the coordinator lingers for those that
 * lack the last model, and writes down who has it, so that the next process need not wait. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "core/coordinator_state.h"

/* Long enough for every live site to report once more. */
enum { LAST_CALL_MS = 3000 };

void ending_request(struct coordinator *core, enum run_state state, const char *format, ...)
{
    if (core->must_end) {
        if (core->phase == PHASE_LINGERING && core->end_state == RUN_FINISHED) {
            core->linger_until_ms = core->now_ms;
        }
        return;
    }
    char reason[WHY_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    text_clean(core->end_reason, sizeof core->end_reason, reason);
    core->must_end = true;
    core->tell_sites = true;
    core->end_state = state;
}

void ending_give_up(struct coordinator *core)
{
    char waited[DURATION_TEXT_SIZE];
    const char *timer = strstr(core->why, "; giving up in ");
    const char *rest = timer != NULL ? timer + 1 + strcspn(timer + 1, ";") : "";
    int before = (int)(timer != NULL ? (size_t)(timer - core->why) : strlen(core->why));
    ending_request(core, RUN_FAILED,
                   "gave up after %s without a round (the job's \"give_up\"): %.*s%s",
                   duration_format(core->rules.give_up_ms, waited), before, core->why, rest);
}

static void exit_now(struct coordinator *core)
{
    struct coordinator_action action = {.kind = ACTION_EXIT, .state = core->end_state};
    core_set_text(core, &action.text, core->end_reason);
    core_act(core, &action);
    core->phase = PHASE_EXITED;
}

/* After a write that failed. The sites are not told: they wait for the next process. */
void ending_abandon(struct coordinator *core, const char *reason)
{
    core->writing = false;
    core->rewrite_ms = TIME_NEVER;
    if (core->phase == PHASE_LEAVING) {
        exit_now(core); /* The ending itself is safe. */
        return;
    }
    if (!core->must_end || core->end_state != RUN_FAILED) {
        text_clean(core->end_reason, sizeof core->end_reason, reason);
    }
    core->must_end = true;
    core->tell_sites = false;
    core->end_state = RUN_FAILED;
    core->abandoned = true;
    if (core->phase == PHASE_ENDING) {
        exit_now(core);
    }
}

static void write_ending(struct coordinator *core, enum phase phase)
{
    struct ledger *ledger = &core->ledger;
    seats_clear(core);
    ledger_clear(ledger);
    ledger->ending = (struct ending_record){.state = core->end_state, .reason = core->end_reason};
    if (!core->abandoned) {
        ledger->ending.members = ledger_take_members(core);
    }
    core->phase = phase;
    if (phase == PHASE_LEAVING && ledger->member_count == 0) {
        exit_now(core);
        return;
    }
    core_write(core, &(struct coordinator_action){.kind = ACTION_RECORD_ENDING,
                                                  .ending = &ledger->ending});
}

static bool awaits_anyone(const struct coordinator *core)
{
    for (uint32_t site = 0; site < core->member_count; site++) {
        if (ending_awaits(core, &core->members[site])) {
            return true;
        }
    }
    return relaying_awaits_strangers(core);
}

void ending_on_written(struct coordinator *core)
{
    if (core->phase == PHASE_LEAVING) {
        /* A site that came during the write has been told to take the model. */
        core->phase = PHASE_LINGERING;
        if (!awaits_anyone(core)) {
            exit_now(core);
        }
        return;
    }
    int64_t linger_ms = core->end_state == RUN_FAILED ? 0 : core->rules.linger_ms;
    core->phase = PHASE_LINGERING;
    int64_t least_ms = LAST_CALL_MS + roster_pause_ms(core);
    core->linger_until_ms = core->now_ms + (linger_ms > least_ms ? linger_ms : least_ms);
    core_note_progress(core);
}

bool ending_awaits(const struct coordinator *core, const struct member *member)
{
    if (!core->tell_sites || member->record.dismissed) {
        return false;
    }
    if (member->presence == PRESENCE_ALIVE) {
        /* A download is not cut off. */
        return core->now_ms < core->linger_until_ms ||
               (member->activity == ACTIVITY_FETCHING &&
                core->now_ms - core->progress_ms < core->rules.give_up_ms);
    }
    if (member->presence == PRESENCE_REVOKED) {
        /* It learns of that only by its next report, and would otherwise wait out `give_up`. */
        return member->instance != 0 && core->now_ms < core->linger_until_ms &&
               core->now_ms - member->heard_ms < LAST_CALL_MS + roster_pause_ms(core);
    }
    /* A site that has died may be starting again, and a finished run will not be there later. */
    bool may_come = member->presence == PRESENCE_EXPECTED ||
                    (member->presence == PRESENCE_SILENT && member->admitted);
    return may_come && core->end_state == RUN_FINISHED && core->now_ms < core->linger_until_ms &&
           core->now_ms - core->progress_ms < core->rules.linger_ms;
}

void ending_advance(struct coordinator *core)
{
    if (core->phase < PHASE_ENDING) {
        write_ending(core, PHASE_ENDING);
        return;
    }
    if (core->phase != PHASE_LINGERING || awaits_anyone(core)) {
        return;
    }
    for (uint32_t site = 0; core->end_state == RUN_FINISHED && site < core->member_count; site++) {
        const struct member *member = &core->members[site];
        if (member->admitted && !member->record.dismissed && member->presence < PRESENCE_GONE) {
            core_log(core, LOG_WARNING, site,
                     "did not fetch the final model; start it, and the coordinator again");
        }
    }
    write_ending(core, PHASE_LEAVING);
}
