#include "core/site_core.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

enum {
    FIRST_RETRY_MS = 50,
    SLOWEST_RETRY_MS = 1000, /* Well within SILENCE_MS, so a restarted coordinator loses nobody. */
    FAREWELL_MS = 2000,
    HANDOVER_MS = 250,
    FAILURES_TO_STALL = 3,
};

void site_core_init(struct site_core *core, const struct site_setup *setup)
{
    *core = (struct site_core){.setup = *setup, .news = true};
    core->parts[PART_FROZEN] = setup->frozen;
}

PRINTF_LIKE(3, 4)
static void notify(struct site_actions *out, enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(out->notice, sizeof out->notice, format, arguments);
    va_end(arguments);
    out->level = level;
}

static const char *counterpart(const struct site_core *core)
{
    return core->setup.swarm ? "the swarm" : "the coordinator";
}

static bool has_ended(const struct order *order)
{
    return order->kind == ORDER_FINISHED || order->kind == ORDER_STOPPED;
}

static void take_leave(struct site_core *core, enum farewell farewell, enum status outcome,
                       const char *failure)
{
    if (core->farewell != FAREWELL_NONE) {
        return;
    }
    core->farewell = farewell;
    core->outcome = outcome;
    text_clean(core->failure, sizeof core->failure, failure);
    text_copy(core->farewell_reason, sizeof core->farewell_reason, core->failure);
    core->farewell_until_ms = core->now_ms + FAREWELL_MS;
    core->news = true;
}

/* What the order asks of the program, whether or not the blobs for it are here. */
static enum duty_task task_ordered(const struct site_core *core)
{
    const struct order *order = &core->order;
    if (!core->has_order) {
        return TASK_NONE;
    }
    if (has_ended(order)) {
        return TASK_TAKE_FINAL;
    }
    if (order->evaluate && core->setup.evaluates && core->evaluation.round != order->committed) {
        return TASK_EVALUATE;
    }
    if (core->result.kind != RESULT_NONE) {
        return TASK_NONE;
    }
    if (order->kind == ORDER_DESCRIBE || order->kind == ORDER_FOUND) {
        return order->kind == ORDER_FOUND ? TASK_FOUND : TASK_DESCRIBE;
    }
    return order->kind == ORDER_TRAIN && !core->retired ? TASK_TRAIN : TASK_NONE;
}

static const struct blob_ref *part_ordered(const struct site_core *core, enum model_part part)
{
    const struct model_refs *model = &core->order.model;
    return part == PART_LAYOUT ? &model->layout
                               : (part == PART_FROZEN ? &model->frozen : &model->weights);
}

/* The first part that must be fetched now, or PART_COUNT. The final model is fetched even while the
 * program is busy, because the coordinator will not wait for it. */
static enum model_part part_missing(const struct site_core *core)
{
    enum duty_task task = task_ordered(core);
    bool needs_values = task == TASK_TAKE_FINAL ||
                        (core->task == TASK_NONE && (task == TASK_EVALUATE || task == TASK_TRAIN));
    if (core->setup.relay && task != TASK_TAKE_FINAL) {
        /* A relay also takes the model that its own sum went into, and keeps each on its disk. */
        needs_values |=
            core->task == TASK_NONE && core->order.receipt.round == core->order.committed;
        needs_values &= !site_core_has_followed(core);
    }
    for (enum model_part part = PART_LAYOUT; part < PART_COUNT; part++) {
        const struct blob_ref *ref = part_ordered(core, part);
        if ((part == PART_LAYOUT || needs_values) && ref->size > 0 &&
            !blob_ref_equal(ref, &core->parts[part])) {
            return part;
        }
    }
    return PART_COUNT;
}

static bool holds_last_model(const struct site_core *core)
{
    return task_ordered(core) == TASK_TAKE_FINAL && part_missing(core) == PART_COUNT &&
           (!core->setup.relay || site_core_has_followed(core));
}

static bool must_send(const struct site_core *core)
{
    return core->result.blob.size > 0 && core->order.wanted == core->result.serial;
}

static void drop_result_if_spent(struct site_core *core, const struct order *order,
                                 struct site_actions *out)
{
    struct result *result = &core->result;
    if (result->kind == RESULT_NONE || order->answers <= core->result_after) {
        return;
    }
    bool passed = order->model.weights.size > 0 && order->committed >= result->round;
    if (!passed && order->spent < result->serial && !has_ended(order)) {
        return; /* Even once delivered: a coordinator that restarts will ask for it again. */
    }
    if (result->kind == RESULT_UPDATE && order->spent == result->serial &&
        order->rejection != NULL) {
        notify(out, LOG_WARNING, "round %u: this site's update was left out: %s", result->round,
               order->rejection);
    } else if (result->kind == RESULT_UPDATE && passed && order->receipt.round < result->round) {
        notify(out, LOG_WARNING, "round %u closed before this site's update arrived",
               result->round);
    }
    *result = (struct result){0};
    out->drop_result = true;
}

static void on_order(struct site_core *core, const struct order *order, struct site_actions *out)
{
    if (!core->unanswered || order->answers != core->sequence) {
        return; /* A repeat, or the answer to a report that has been replaced. */
    }
    /* A peer that has lost its swarm stops by itself. */
    bool from_afar = !core->setup.swarm || order->kind < ORDER_FINISHED;
    if (core->retry_pause_ms > 0 && core->has_order && from_afar) {
        notify(out, LOG_INFO, "%s answers again", counterpart(core));
    }
    if (order->fingerprint != core->order.fingerprint || core->retry_pause_ms > 0) {
        core->remind_ms = core->now_ms + FIRST_REMINDER_MS;
    }
    core->unanswered = false;
    core->contact_ms = core->now_ms;
    core->retry_pause_ms = 0;
    if (core->farewell != FAREWELL_NONE) {
        core->over = !core->news;
        return;
    }
    drop_result_if_spent(core, order, out);
    core->has_order = true;
    core->order = *order;
    core->order.rejection = core->order.why = NULL;
    text_clean(core->why, sizeof core->why, order->why);
    if (core->task == TASK_TRAIN && order->kind == ORDER_TRAIN) {
        pacing_on_order(&core->pacing, &order->schedule, core->now_ms);
    }

    char failure[sizeof core->failure] = "";
    if (order->kind == ORDER_UNFIT) {
        text_append(failure, sizeof failure, "this site's model cannot start the run: %s",
                    order->rejection != NULL ? order->rejection : "");
        take_leave(core, FAREWELL_GONE, STATUS_MISMATCH, failure);
    } else if (order->kind == ORDER_FAILED ||
               (has_ended(order) && order->model.weights.size == 0)) {
        text_append(failure, sizeof failure, "the run has %s: %s",
                    order->kind == ORDER_FAILED ? "failed" : "ended before its first round",
                    core->why);
        take_leave(core, FAREWELL_DONE, STATUS_FAILED, failure);
    }
}

static void on_no_answer(struct site_core *core, const struct site_event *event,
                         struct site_actions *out)
{
    if (!core->unanswered || event->sequence != core->sequence) {
        return;
    }
    if (core->retry_pause_ms == 0) {
        core->remind_ms = core->now_ms;
    }
    int64_t pause_ms = core->retry_pause_ms == 0 ? FIRST_RETRY_MS : 2 * core->retry_pause_ms;
    core->retry_pause_ms = pause_ms < SLOWEST_RETRY_MS ? pause_ms : SLOWEST_RETRY_MS;
    core->report_ms = core->now_ms + core->retry_pause_ms;
    core->unanswered = false;
    core->news = true;
    core->over |= core->farewell != FAREWELL_NONE && pause_ms > 2 * FIRST_RETRY_MS;
    text_clean(core->why, sizeof core->why, event->text);
    if (core->now_ms >= core->remind_ms && core->farewell == FAREWELL_NONE) {
        char left[DURATION_TEXT_SIZE];
        int64_t left_ms = core->contact_ms + core->setup.give_up_ms - core->now_ms;
        notify(out, LOG_WARNING, "waiting for %s: %s; giving up in %s", counterpart(core),
               core->why, duration_format((left_ms + 999) / 1000 * 1000, left));
        core->remind_ms = core->now_ms + REMINDER_EVERY_MS;
    }
}

static void on_transferred(struct site_core *core, const struct site_event *event,
                           struct site_actions *out)
{
    assert(core->transfer != TRANSFER_NONE);
    if (core->transfer == TRANSFER_KEEP) {
        if (event->status != STATUS_OK) {
            notify(out, LOG_WARNING, "cannot keep a copy of the last model: %s", event->text);
        }
        core->kept = true;
        core->transfer = TRANSFER_NONE;
        return;
    }
    if (event->status == STATUS_OK && core->transfer == TRANSFER_FETCH) {
        core->parts[core->transfer_part] = core->transfer_blob;
        core->news |= core->transfer_part == PART_LAYOUT;
    } else {
        /* The order that asked for this is used up: it may no longer be true. */
        core->transfer_after = core->sequence;
        core->news = true;
    }
    if (event->status == STATUS_OK || core->transfer_cancelled) {
        core->transfer_failures = 0;
    } else {
        core->transfer_failures++;
        core->transfer_ms =
            core->now_ms + (core->transfer_failures == 1 ? FIRST_RETRY_MS : SLOWEST_RETRY_MS);
        if (core->transfer_failures % 30 == FAILURES_TO_STALL) {
            notify(out, LOG_WARNING, "cannot %s: %s; trying again",
                   core->transfer == TRANSFER_SEND ? "send the update" : "fetch the model",
                   event->text);
        }
    }
    core->transfer = TRANSFER_NONE;
    core->transfer_cancelled = false;
}

static void on_ready(struct site_core *core, struct site_actions *out)
{
    assert(core->task == TASK_NONE);
    if (core->farewell != FAREWELL_NONE) {
        if (core->over) {
            out->task = core->outcome == STATUS_OK ? TASK_TAKE_FINAL : TASK_GIVE_UP;
        }
        return;
    }
    enum duty_task task = task_ordered(core);
    if (task != TASK_TAKE_FINAL && part_missing(core) == PART_COUNT &&
        core->transfer != TRANSFER_FETCH) {
        out->task = core->task = task;
        core->task_base = core->order.committed;
        core->task_weights = core->order.model.weights.digest;
    }
    if (core->task == TASK_TRAIN) {
        pacing_begin(&core->pacing, &core->order.schedule, core->now_ms);
        /* The forecast has aged while the model was fetched and evaluated. */
        core->news |= core->order.schedule.examples > 0;
    }
}

static void on_stepped(struct site_core *core, const struct site_event *event)
{
    assert(core->task == TASK_TRAIN);
    pacing_on_steps(&core->pacing, event->steps, event->examples, core->now_ms);
    if (!site_core_is_wanted(core)) {
        core->pacing.steps_left = 0;
    }
    core->news |=
        !core->unanswered && pacing_has_news(&core->pacing, core->order.pause_ms, core->now_ms);
}

static void on_answer(struct site_core *core, const struct site_event *event)
{
    assert(core->task != TASK_NONE);
    core->task = TASK_NONE;
    core->news = true;
    if (event->kind == SITE_EVENT_EVALUATED) {
        core->evaluation = event->evaluation;
        core->handover_until_ms = core->now_ms + HANDOVER_MS;
        core->evaluation.round = core->task_base;
        core->evaluation.base = core->task_weights;
        core->trace = event->trace;
    } else if (event->kind == SITE_EVENT_RESULT) {
        core->result = event->result;
        core->result.serial = ++core->serials;
        core->result.round = event->result.kind == RESULT_FOUNDING ? 0 : core->task_base + 1;
        core->result_after = core->sequence;
        core->result.base = core->task_weights;
    }
}

static void on_event(struct site_core *core, const struct site_event *event,
                     struct site_actions *out)
{
    switch (event->kind) {
    case SITE_EVENT_TICK:
        break;
    case SITE_EVENT_ORDER:
        on_order(core, event->order, out);
        break;
    case SITE_EVENT_NO_ANSWER:
        on_no_answer(core, event, out);
        break;
    case SITE_EVENT_TRANSFERRED:
        on_transferred(core, event, out);
        break;
    case SITE_EVENT_READY:
        on_ready(core, out);
        break;
    case SITE_EVENT_STEPPED:
        on_stepped(core, event);
        break;
    case SITE_EVENT_RESULT:
    case SITE_EVENT_EVALUATED:
    case SITE_EVENT_RETURN:
        on_answer(core, event);
        break;
    case SITE_EVENT_RELEASE:
        core->parts[PART_WEIGHTS] = (struct blob_ref){0};
        break;
    case SITE_EVENT_RETIRE:
        core->retired = core->news = true;
        break;
    case SITE_EVENT_DELEGATE:
        core->news |= !delegation_is_like(&core->setup.delegation, event->delegation);
        core->setup.delegation = *event->delegation;
        core->setup.evaluates = event->delegation->evaluates;
        core->retired = event->delegation->retired;
        break;
    case SITE_EVENT_ABORT:
        if (core->farewell == FAREWELL_NONE) {
            core->trace = event->trace;
        }
        take_leave(core, FAREWELL_GONE, event->status, event->text);
        core->over |= !core->has_order || core->retry_pause_ms > 0 ||
                      event->status == STATUS_REFUSED || event->status == STATUS_SUPERSEDED;
        break;
    }
}

/* Whether `roundel repair` has taken the run back behind that model. */
static bool is_undone(const struct site_core *core, uint32_t round, const struct digest *weights)
{
    const struct order *order = &core->order;
    return order->committed < round ||
           (order->committed == round && !digest_equal(&order->model.weights.digest, weights));
}

/* Work on such a model would hold up the rounds before it, and then count for another model. */
static void forget_undone_work(struct site_core *core, struct site_actions *out)
{
    if (core->result.round > 0 && is_undone(core, core->result.round - 1, &core->result.base)) {
        notify(out, LOG_WARNING, "the run has been taken back, so the work on round %u is dropped",
               core->result.round);
        core->result = (struct result){0};
        out->drop_result = true;
    }
    if (core->evaluation.round > 0 &&
        is_undone(core, core->evaluation.round, &core->evaluation.base)) {
        core->evaluation = (struct evaluation){0};
    }
}

static void plan_transfer(struct site_core *core, struct site_actions *out)
{
    enum model_part part = part_missing(core);
    enum transfer wanted =
        part != PART_COUNT ? TRANSFER_FETCH : (must_send(core) ? TRANSFER_SEND : TRANSFER_NONE);
    const struct blob_ref *blob =
        part != PART_COUNT ? part_ordered(core, part) : &core->result.blob;
    if (core->farewell != FAREWELL_NONE) {
        wanted = TRANSFER_NONE;
    }
    if (core->transfer == TRANSFER_KEEP) {
        return;
    }
    if (core->transfer != TRANSFER_NONE) {
        /* An upload goes on while its result lives: the coordinator may want it again in a moment,
         * and cutting it off just as it ends would cost the connection. */
        bool useful = core->transfer == TRANSFER_SEND
                          ? core->result.blob.size > 0 && core->farewell == FAREWELL_NONE
                          : wanted == TRANSFER_FETCH && blob_ref_equal(blob, &core->transfer_blob);
        out->cancel_transfer = !useful && !core->transfer_cancelled;
        core->transfer_cancelled |= !useful;
        return;
    }
    if (holds_last_model(core) && core->farewell == FAREWELL_NONE) {
        out->transfer = core->transfer = TRANSFER_KEEP;
        return;
    }
    if (wanted == TRANSFER_NONE || core->order.answers <= core->transfer_after ||
        core->now_ms < core->transfer_ms) {
        return;
    }
    out->transfer = core->transfer = wanted;
    out->part = core->transfer_part = part;
    out->blob = core->transfer_blob = *blob;
    if (wanted == TRANSFER_FETCH && part == PART_WEIGHTS) {
        core->kept = false;
        core->parts[part] = (struct blob_ref){0}; /* The driver lets go of the old ones first. */
    }
}

static enum activity activity_of(const struct site_core *core)
{
    bool moving = core->transfer != TRANSFER_NONE || part_missing(core) != PART_COUNT;
    if (core->transfer_failures >= FAILURES_TO_STALL && (moving || must_send(core))) {
        return ACTIVITY_STALLED;
    }
    if (moving) {
        return core->transfer == TRANSFER_SEND ? ACTIVITY_SENDING : ACTIVITY_FETCHING;
    }
    if (core->task != TASK_NONE) {
        return core->task == TASK_EVALUATE ? ACTIVITY_EVALUATING : ACTIVITY_TRAINING;
    }
    if (must_send(core) && core->transfer_failures > 0) {
        return ACTIVITY_SENDING;
    }
    if (task_ordered(core) == TASK_NONE) {
        return ACTIVITY_IDLE;
    }
    /* An evaluation is reported just before the program comes for its training, and what that
     * report says stands until the next heartbeat. */
    return core->now_ms < core->handover_until_ms ? ACTIVITY_EVALUATING : ACTIVITY_ELSEWHERE;
}

static void speak_for_sites(const struct site_core *core, struct report *report)
{
    const struct delegation *delegation = &core->setup.delegation;
    if (!digest_equal(&report->layout, &delegation->layout)) {
        report->layout = (struct digest){0};
    }
    report->invites = delegation->invites;
    if (report->farewell == FAREWELL_NONE && delegation->note[0] != '\0') {
        report->reason = delegation->note;
    }
}

static void age_shifts(struct shifts *shifts, int64_t passed_ms)
{
    for (size_t i = 0; i < shifts->count; i++) {
        int64_t ago_ms = shifts->items[i].ago_ms + passed_ms;
        shifts->items[i].ago_ms = ago_ms < LIMIT_DURATION_MS ? ago_ms : LIMIT_DURATION_MS;
    }
}

static void note_activity(struct site_core *core, enum activity activity)
{
    struct shifts *shifts = &core->shifts;
    if (activity == core->activity) {
        return;
    }
    if (shifts->count > 0 && shifts->items[shifts->count - 1].ago_ms == 0) {
        shifts->count--;
    } else if (shifts->count == SHIFTS_MAX) {
        memmove(shifts->items, shifts->items + 1, --shifts->count * sizeof *shifts->items);
    }
    shifts->items[shifts->count++] = (struct shift){core->activity = activity, 0};
}

static void plan_report(struct site_core *core, struct site_actions *out)
{
    enum activity activity = activity_of(core);
    note_activity(core, activity);
    /* An idle site reports again at once, and the coordinator does the waiting. */
    bool urgent = (core->news || activity == ACTIVITY_IDLE) && core->retry_pause_ms == 0;
    bool due =
        core->unanswered ? core->held && core->news : urgent || core->now_ms >= core->report_ms;
    if (!due) {
        return;
    }
    bool working = core->task == TASK_TRAIN || core->task == TASK_EVALUATE;
    out->send = true;
    out->report =
        (struct report){.sequence = ++core->sequence,
                        .seen = core->order.fingerprint,
                        .activity = activity,
                        .working_on = working ? core->task_base + 1 : 0,
                        .layout = core->parts[PART_LAYOUT].digest,
                        .evaluates = core->setup.evaluates,
                        .retired = core->retired,
                        .result = core->result,
                        .farewell = core->farewell,
                        .reason = core->farewell == FAREWELL_GONE ? core->farewell_reason : NULL,
                        .trace = core->trace};
    if (core->pacing.schedule.examples > 0) {
        out->report.progress =
            pacing_progress(&core->pacing, core->task == TASK_TRAIN, core->now_ms);
    }
    if (core->order.evaluate) {
        out->report.evaluation = core->evaluation;
    }
    if (core->setup.relay) {
        speak_for_sites(core, &out->report);
    }
    /* A change at this very moment goes without saying. */
    out->report.shifts = core->shifts;
    out->report.shifts.count -=
        core->shifts.count > 0 && core->shifts.items[core->shifts.count - 1].ago_ms == 0;
    core->shifts.count = 0;
    core->trace = NULL;
    core->unanswered = true;
    core->held = activity == ACTIVITY_IDLE;
    core->news = false;
    core->report_ms = core->now_ms + HEARTBEAT_MS + core->order.pause_ms;
}

/* An order's `why` may be empty, and once the run has ended it does not explain this wait. */
static void remind(const struct site_core *core, struct site_actions *out)
{
    if (has_ended(&core->order) && part_missing(core) != PART_COUNT) {
        notify(out, LOG_INFO, "the run has ended; fetching its last model");
    } else if (core->has_order && core->why[0] != '\0') {
        notify(out, LOG_INFO, "%s", core->why);
    } else {
        notify(out, LOG_INFO, "waiting for %s", counterpart(core));
    }
}

static void check_timers(struct site_core *core, struct site_actions *out)
{
    if (core->farewell != FAREWELL_NONE) {
        core->over |= core->now_ms >= core->farewell_until_ms;
        return;
    }
    if (core->retry_pause_ms > 0) {
        if (core->now_ms - core->contact_ms >= core->setup.give_up_ms) {
            char failure[sizeof core->failure] = "";
            char waited[DURATION_TEXT_SIZE];
            text_append(failure, sizeof failure,
                        "gave up after %s without %s: %s; start the site again once it is back",
                        duration_format(core->setup.give_up_ms, waited), counterpart(core),
                        core->why);
            take_leave(core, FAREWELL_GONE, STATUS_FAILED, failure);
            core->over = true;
        }
    } else if (core->task != TASK_NONE) {
        core->remind_ms = core->now_ms + FIRST_REMINDER_MS;
    } else if (core->now_ms >= core->remind_ms && out->notice[0] == '\0') {
        remind(core, out);
        core->remind_ms = core->now_ms + REMINDER_EVERY_MS;
    }
}

void site_core_step(struct site_core *core, const struct site_event *event,
                    struct site_actions *out)
{
    assert(event->now_ms >= core->now_ms);
    memset(out, 0, offsetof(struct site_actions, notice) + 1);
    age_shifts(&core->shifts, event->now_ms - core->now_ms);
    core->now_ms = event->now_ms;
    if (!core->ticked) {
        core->ticked = true;
        core->contact_ms = core->now_ms;
        core->remind_ms = core->now_ms + FIRST_REMINDER_MS;
    }
    on_event(core, event, out);
    forget_undone_work(core, out);
    /* Kept before the farewell, which lets the coordinator go: a site that is killed in between can
     * then finish without it. */
    if (holds_last_model(core) && core->kept) {
        take_leave(core, FAREWELL_DONE, STATUS_OK, "");
    }
    check_timers(core, out);
    plan_transfer(core, out);
    if (!core->over) {
        plan_report(core, out);
    }
    out->wake_ms = core->now_ms + HEARTBEAT_MS;
    if (!core->unanswered && !core->over && core->report_ms < out->wake_ms) {
        out->wake_ms = core->report_ms;
    }
    if (core->transfer_ms > core->now_ms && core->transfer_ms < out->wake_ms) {
        out->wake_ms = core->transfer_ms;
    }
}

bool site_core_is_admitted(const struct site_core *core)
{
    bool failed = core->farewell != FAREWELL_NONE && core->outcome != STATUS_OK;
    return core->has_order && !failed && part_missing(core) != PART_LAYOUT;
}

bool site_core_may_finish_alone(const struct site_core *core, int64_t linger_ms)
{
    return !core->has_order && core->retry_pause_ms > 0 && core->farewell == FAREWELL_NONE &&
           (core->now_ms >= linger_ms || core->now_ms >= core->setup.give_up_ms / 2);
}

bool site_core_has_ended(const struct site_core *core)
{
    return core->farewell != FAREWELL_NONE || has_ended(&core->order);
}

bool site_core_has_followed(const struct site_core *core)
{
    const struct delegation *delegation = &core->setup.delegation;
    const struct blob_ref *weights = &core->order.model.weights;
    return weights->size == 0 || (delegation->followed == core->order.committed &&
                                  digest_equal(&delegation->weights, &weights->digest));
}

bool site_core_is_wanted(const struct site_core *core)
{
    return !site_core_has_ended(core) && core->order.committed == core->task_base &&
           !is_undone(core, core->task_base, &core->task_weights);
}
