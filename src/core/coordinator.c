#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "core/coordinator_state.h"

enum { REWRITE_AFTER_MS = 2000 };

enum status coordinator_create(const struct coordinator_setup *setup, struct coordinator **out,
                               struct error *err)
{
    struct coordinator *core = calloc(1, sizeof *core);
    if (core == NULL) {
        return FAIL_MEMORY(err);
    }
    core->rules = setup->rules;
    if (core->rules.selector.chosen == &selector_python && core->rules.per_round == 0) {
        core->rules.per_round = LIMIT_SITES; /* It chooses among all. */
    }
    core->started = setup->checkpoint.started;
    core->committed = setup->checkpoint.round;
    core->model = setup->checkpoint.model;
    core->standing = setup->checkpoint.standing;
    core->memory = setup->checkpoint.memory;
    core->file_layout = setup->file_layout;
    core->typical_ms = -1;
    core->rewrite_ms = TIME_NEVER;
    if (!core->started) {
        core->model.layout = setup->file_layout;
    }
    if (setup->extended && evaluation_lost_patience(core)) {
        core->standing.misses = 0;
    }
    sampling_restore(core, setup);
    enum status status = roster_restore(core, setup, err);
    if (status == STATUS_OK) {
        status = buffering_restore(core, setup, err);
    }
    if (status == STATUS_OK && setup->crowd != NULL) {
        status = crowd_begin(core, setup->crowd, err);
    }
    if (status != STATUS_OK) {
        coordinator_destroy(core);
        return status;
    }
    if (setup->relay) {
        relaying_begin(core);
    }
    *out = core;
    return STATUS_OK;
}

static void forget_actions(struct coordinator *core)
{
    for (size_t i = 0; i < core->action_count; i++) {
        free(core->actions[i].text);
    }
    core->action_count = 0;
}

void coordinator_destroy(struct coordinator *core)
{
    if (core == NULL) {
        return;
    }
    seats_clear(core);
    forget_actions(core);
    ledger_clear(&core->ledger);
    for (uint32_t site = 0; site < core->member_count; site++) {
        free(core->members[site].absence);
        free(core->members[site].rejection);
        free(core->members[site].note);
    }
    free((void *)core->waiting_for);
    keystream_destroy(core->sampling.draw);
    free(core->draw.candidates);
    free(core->versions);
    free(core->seats);
    free(core->by_name);
    free(core->members);
    free(core->actions);
    free(core);
}

void core_act(struct coordinator *core, const struct coordinator_action *action)
{
    if (!array_reserve(&core->actions, &core->action_capacity, core->action_count + 1,
                       sizeof *core->actions)) {
        core->out_of_memory = true;
        free(action->text);
        return;
    }
    core->actions[core->action_count++] = *action;
}

void core_log(struct coordinator *core, enum log_level level, uint32_t site, const char *format,
              ...)
{
    char line[2 * WHY_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    struct coordinator_action action = {.kind = ACTION_LOG, .level = level, .site = site};
    core_set_text(core, &action.text, line);
    core_act(core, &action);
}

void core_set_text(struct coordinator *core, char **slot, const char *text)
{
    char *copy = text != NULL ? strdup(text) : NULL;
    core->out_of_memory |= text != NULL && copy == NULL;
    free(*slot);
    *slot = copy;
}

void *core_allocate(struct coordinator *core, size_t count, size_t item_bytes)
{
    void *memory = calloc(count + 1, item_bytes);
    core->out_of_memory |= memory == NULL;
    return memory;
}

void core_write(struct coordinator *core, const struct coordinator_action *action)
{
    assert(!core->writing);
    core->writing = true;
    core->write = *action;
    core->orders_changed |= crowd_is_on(core); /* A commit calls its stragglers off. */
    core_act(core, action);
}

void core_note_progress(struct coordinator *core)
{
    /* A short round that takes its usual time is no news. */
    int64_t quiet_ms = 2 * core->typical_ms;
    quiet_ms = quiet_ms > FIRST_REMINDER_MS ? quiet_ms : FIRST_REMINDER_MS;
    core->progress_ms = core->now_ms;
    core->remind_ms = core->now_ms + (quiet_ms < REMINDER_EVERY_MS ? quiet_ms : REMINDER_EVERY_MS);
}

/* A write that failed may have reached the disk all the same. So it is either repeated exactly, or
 * the process ends without announcing anything, and the next one reads what is true. */
static void on_write_failed(struct coordinator *core, const struct coordinator_event *event)
{
    if (event->status == STATUS_CANCELLED && core->must_end) {
        core->writing = false;
        core->abandoned = true; /* The members' records are those of a round that is dropped. */
        return;
    }
    if (event->status == STATUS_NO_SPACE && core->write.kind != ACTION_RECORD_ENDING &&
        !crowd_is_on(core)) {
        if (core->trouble[0] == '\0') {
            core_log(core, LOG_ERROR, NO_SITE, "%s; trying again until then", event->text);
        }
        text_copy(core->trouble, sizeof core->trouble, event->text);
        core->rewrite_ms = core->now_ms + REWRITE_AFTER_MS;
        return;
    }
    ending_abandon(core, event->text);
}

static void on_written(struct coordinator *core, const struct coordinator_event *event)
{
    assert(core->writing && core->rewrite_ms == TIME_NEVER);
    if (event->status != STATUS_OK) {
        on_write_failed(core, event);
        return;
    }
    core->writing = false;
    core->trouble[0] = '\0';
    core->orders_changed = true;
    if (core->write.handover != NULL) {
        if (event->followed != NULL) {
            relaying_on_followed(core, event->followed);
        }
    } else if (core->write.kind == ACTION_COMMIT) {
        sampling_on_committed(core, event->clip);
        round_on_committed(core, &event->model);
    } else if (core->write.kind == ACTION_SELECT) {
        round_on_drawn(core);
    } else if (core->write.kind == ACTION_RECORD_EVALUATION) {
        core->standing = core->ledger.evaluation.standing;
    } else {
        ending_on_written(core);
    }
}

static void retry_write(struct coordinator *core)
{
    if (core->must_end || core->now_ms - core->progress_ms >= core->rules.give_up_ms) {
        ending_abandon(core, core->trouble);
    } else if (core->now_ms >= core->rewrite_ms) {
        core->rewrite_ms = TIME_NEVER;
        core_act(core, &core->write);
    }
}

bool coordinator_is_writing(const struct coordinator *core)
{
    return core->writing;
}

bool core_is_committing(const struct coordinator *core)
{
    return core->writing && core->write.kind == ACTION_COMMIT;
}

static void on_report(struct coordinator *core, const struct coordinator_event *event)
{
    int64_t since_heard_ms = core->now_ms - core->members[event->site].heard_ms;
    if (!roster_hear(core, event)) {
        return;
    }
    selecting_on_tags(core, event->site, event->tags);
    if (buffering_is_on(core)) {
        buffering_adopt(core, event->site, event->report);
    }
    if (seat_is_frozen(core, seat_of(core, event->site))) {
        return; /* The site will say it all again. */
    }
    deadline_on_report(core, event->site, event->report, since_heard_ms);
    if (core->phase == PHASE_GATHERING) {
        gathering_on_report(core, event->site, event->report);
    } else if (core->phase == PHASE_ROUND) {
        round_on_report(core, event->site, event->report);
    }
    evaluation_on_report(core, event->site, event->report);
}

static void on_tick(struct coordinator *core)
{
    if (!core->ticked) {
        core->ticked = true;
        core_note_progress(core);
        for (uint32_t site = 0; site < core->member_count; site++) {
            core->members[site].heard_ms = core->now_ms;
        }
        if (core->started && !core->relay.on) {
            round_begin_next(core);
        }
    }
    if (core->relay.on) {
        relaying_tick(core);
    }
    roster_tick(core);
    deadline_tick(core);
    core->orders_changed = true; /* Held reports run out, too. */
}

static void on_event(struct coordinator *core, const struct coordinator_event *event)
{
    switch (event->kind) {
    case COORDINATOR_TICK:
        on_tick(core);
        break;
    case COORDINATOR_REPORT:
        on_report(core, event);
        break;
    case COORDINATOR_CHECKED:
        if (!seat_is_frozen(core, seat_of(core, event->site))) {
            seat_on_checked(core, event);
        }
        break;
    case COORDINATOR_WRITTEN:
        on_written(core, event);
        break;
    case COORDINATOR_STOP:
        ending_request(core, RUN_STOPPED, "stopped on request");
        break;
    case COORDINATOR_SUSPEND:
        ending_request(core, RUN_STOPPED, "the %s was shut down",
                       core->relay.on ? "relay" : "coordinator");
        core->tell_sites = false;
        break;
    case COORDINATOR_LED:
        relaying_on_lead(core, event->lead);
        break;
    case COORDINATOR_CLIENT_OFFLINE:
    case COORDINATOR_CLIENT_FAILED:
        crowd_on_lost(core, event);
        break;
    case COORDINATOR_FAIL:
        ending_request(core, RUN_FAILED, "%s", event->text);
        break;
    default:
        roster_on_event(core, event);
        break;
    }
}

/* Takes every step that the state allows, up to the next write or wait. */
static void advance(struct coordinator *core)
{
    if (core->rewrite_ms != TIME_NEVER) {
        retry_write(core);
    }
    for (bool moved = true; moved && !core->writing && !core->out_of_memory;) {
        enum phase phase = core->phase;
        bool had_to_end = core->must_end;
        if (core->must_end) {
            ending_advance(core);
        } else if (core->relay.on) {
            relaying_advance(core);
        } else if (phase == PHASE_GATHERING) {
            gathering_advance(core);
        } else if (phase == PHASE_ROUND) {
            round_advance(core);
        } else if (core->evaluating && !seats_any_pending(core)) {
            evaluation_close(core);
        }
        if (core->phase == PHASE_LAST_EVALUATION && !core->evaluating && !core->writing &&
            !core->relay.on) {
            ending_request(core, RUN_FINISHED, "%s", core->end_reason);
        }
        moved = core->phase != phase || core->must_end != had_to_end;
    }
}

static enum order_kind order_kind_for(const struct coordinator *core, const struct seat *seat)
{
    if (core->phase >= PHASE_LINGERING && core->tell_sites) {
        return core->end_state == RUN_FINISHED
                   ? ORDER_FINISHED
                   : (core->end_state == RUN_STOPPED ? ORDER_STOPPED : ORDER_FAILED);
    }
    if (seat == NULL || seat_is_frozen(core, seat)) {
        return ORDER_WAIT;
    }
    if (core->phase == PHASE_GATHERING && seat->update.duty == DUTY_EXCLUDED) {
        return ORDER_UNFIT;
    }
    if (seat->update.duty != DUTY_ASKED) {
        return ORDER_WAIT;
    }
    if (core->phase == PHASE_GATHERING) {
        return core->file_layout.size > 0 ? ORDER_DESCRIBE : ORDER_FOUND;
    }
    return ORDER_TRAIN;
}

static uint64_t order_fingerprint(const struct order *order)
{
    struct {
        uint64_t numbers[6];
        struct digest digests[3];
    } content = {{order->kind, order->committed, order->evaluate, order->wanted, order->spent,
                  order->receipt.round},
                 {order->model.layout.digest, order->model.weights.digest, order->receipt.update}};
    struct digest digest = digest_of(&content, sizeof content);
    uint64_t fingerprint;
    memcpy(&fingerprint, digest.bytes, sizeof fingerprint);
    return fingerprint >> 12 | 1; /* Not 0, and exact in any JSON reader. */
}

/* That its update has arrived is no news to a site that has finished sending it. */
static bool is_news(const struct order *order, const struct member *member, const struct seat *seat)
{
    if (order->fingerprint == member->seen) {
        return false;
    }
    if (seat == NULL || seat->update.duty != DUTY_DONE) {
        return true;
    }
    struct order while_sending = *order;
    while_sending.wanted = seat->serial;
    return order_fingerprint(&while_sending) != member->seen;
}

static void answer_if_due(struct coordinator *core, uint32_t site)
{
    struct member *member = &core->members[site];
    if (crowd_is_on(core) ? member->seat == NO_SEAT : !member->owed_answer) {
        return;
    }
    const struct seat *seat = seat_of(core, site);
    struct order order = {.answers = member->sequence,
                          .kind = order_kind_for(core, seat),
                          .committed = seat_base(core, seat),
                          .model = core->model,
                          .spent = member->spent,
                          .receipt = member->record.receipt,
                          .pause_ms = roster_pause_ms(core),
                          .rejection = member->rejection,
                          .why = core->phase >= PHASE_LINGERING ? core->end_reason
                                                                : sampling_why(core)};
    order.model.weights = *buffering_weights(core, order.committed);
    if (seat != NULL && !seat_is_frozen(core, seat)) {
        order.evaluate = core->evaluating && seat->evaluation.duty == DUTY_ASKED;
        order.wanted = seat->update.duty == DUTY_RECEIVING ? seat->serial : 0;
    }
    order.fingerprint = order_fingerprint(&order);
    bool may_hold = member->activity == ACTIVITY_IDLE && member->presence == PRESENCE_ALIVE &&
                    !order.evaluate && core->now_ms - member->heard_ms < HOLD_MS + order.pause_ms &&
                    !is_news(&order, member, seat);
    if (crowd_is_on(core)) {
        may_hold = order.fingerprint == member->told;
        member->told = order.fingerprint;
    }
    if (!may_hold) {
        if (order.kind == ORDER_TRAIN) {
            order.schedule = syncing_schedule(core, seat);
        }
        if (member->relay && seat != NULL && core->started) {
            int64_t left_ms = deadline_of(core, seat) - core->now_ms;
            order.due_ms = left_ms > 0 ? left_ms : 1;
        }
        member->owed_answer = false;
        member->told_ending = core->phase >= PHASE_LINGERING && core->tell_sites;
        core_act(core,
                 &(struct coordinator_action){.kind = ACTION_ANSWER, .site = site, .order = order});
    }
}

enum status coordinator_step(struct coordinator *core, const struct coordinator_event *event,
                             struct coordinator_actions *out, struct error *err)
{
    assert(event->now_ms >= core->now_ms && (core->ticked || event->kind == COORDINATOR_TICK));
    forget_actions(core);
    core->now_ms = event->now_ms;
    core->retried &= event->kind == COORDINATOR_WRITTEN;
    if (core->phase != PHASE_EXITED) {
        on_event(core, event);
        advance(core);
    }
    if (event->kind == COORDINATOR_TICK && !crowd_is_on(core)) {
        waiting_update(core);
    }
    if (core->orders_changed) {
        for (uint32_t site = 0; site < core->member_count; site++) {
            answer_if_due(core, site);
        }
    } else if (event->kind == COORDINATOR_REPORT || event->kind == COORDINATOR_CHECKED) {
        answer_if_due(core, event->site);
    }
    core->orders_changed = false;
    *out = (struct coordinator_actions){core->actions, core->action_count};
    return core->out_of_memory ? FAIL_MEMORY(err) : STATUS_OK;
}

struct coordinator_view coordinator_view(const struct coordinator *core)
{
    return (struct coordinator_view){
        .committed = core->committed,
        .open_round = core->phase == PHASE_ROUND ? core->committed + 1 : 0,
        .asked = core->seat_count,
        .answered = core->answered < core->seat_count ? core->answered : core->seat_count,
        .waiting_for = core->waiting_for,
        .waiting_count = core->waiting_count,
        .why = core->why};
}
