#include <string.h>

#include "base/clock.h"
#include "federation.h"

static void on_timer(struct actor *actor, void *parcel);

/* One timer stands for the core's, the answer's, the transfer's and the program's. */
static void set_timer(struct process *process)
{
    int64_t now_ms = process->actor.world->now_ms;
    int64_t at_ms = process->wake_ms;
    if (process->program != PROGRAM_WAITING && process->busy_until_ms < at_ms) {
        at_ms = process->busy_until_ms;
    }
    at_ms = at_ms > now_ms ? at_ms : now_ms + 1;
    if (at_ms < process->timer_ms) {
        process->timer_ms = at_ms;
        actor_after(&process->actor, at_ms - now_ms, on_timer, NULL, 0);
    }
}

static void on_timer(struct actor *actor, void *parcel)
{
    struct process *process = (struct process *)actor;
    int64_t now_ms = actor->world->now_ms;
    (void)parcel;
    if (now_ms != process->timer_ms) {
        return;
    }
    process->timer_ms = TIME_NEVER;
    if (process->core.unanswered && now_ms - process->reported_ms >= ANSWER_TIMEOUT_MS) {
        site_on_no_answer(process, process->core.sequence, STATUS_UNREACHABLE);
    }
    if (process->transfer != TRANSFER_NONE && now_ms - process->range_sent_ms >= LIMIT_STALL_MS) {
        site_on_transferred(process, STATUS_UNREACHABLE);
    }
    /* A program that waits steps the core anyway. */
    if (now_ms >= process->wake_ms && process->program != PROGRAM_WAITING) {
        site_step(process, (struct site_event){.kind = SITE_EVENT_TICK});
    }
    program_run(process);
    set_timer(process);
}

void site_clear(struct process *process)
{
    intake_release(process->partial);
    process->partial = NULL;
}

void site_start(struct process *process, uint64_t shape)
{
    struct federation *federation = process->federation;
    const struct plan *plan = &federation->plan;
    struct world *world = &federation->world;
    site_clear(process);
    actor_start(&process->actor);
    *process = (struct process){.actor = process->actor,
                                .federation = federation,
                                .place = process->place,
                                .shape = shape,
                                .timer_ms = TIME_NEVER,
                                .program = PROGRAM_WAITING,
                                .contact_ms = world->now_ms,
                                .spoke_ms = world->now_ms};
    if (plan->frozen) {
        process->parts[PART_FROZEN] =
            (struct content){.kind = CONTENT_FROZEN, .value = world_chance(world, 500)};
    }
    site_core_init(&process->core,
                   &(struct site_setup){.give_up_ms = plan->rules.give_up_ms,
                                        .evaluates = plan->scripts[process->place].evaluates,
                                        .frozen = content_ref(&process->parts[PART_FROZEN])});
    federation->totals->site_starts++;
    site_step(process, (struct site_event){.kind = SITE_EVENT_TICK});
}

void site_abort(struct process *process, enum status status, const char *text)
{
    site_step(process,
              (struct site_event){.kind = SITE_EVENT_ABORT, .status = status, .text = text});
}

static void abort_if_final(struct process *process, enum status status)
{
    bool final =
        status == STATUS_REFUSED || status == STATUS_SUPERSEDED || status == STATUS_MISMATCH;
    if (final && process->core.farewell == FAREWELL_NONE) {
        site_abort(process, status,
                   status == STATUS_MISMATCH ? "has another model" : "turned away");
    }
}

void site_on_no_answer(struct process *process, uint64_t sequence, enum status status)
{
    abort_if_final(process, status);
    site_step(process, (struct site_event){.kind = SITE_EVENT_NO_ANSWER,
                                           .sequence = sequence,
                                           .text = "no answer"});
}

void site_on_transferred(struct process *process, enum status status)
{
    TRACE(&process->actor, "its transfer ends with status %d", status);
    abort_if_final(process, status);
    process->transfer = TRANSFER_NONE;
    process->errand++;
    site_step(process, (struct site_event){.kind = SITE_EVENT_TRANSFERRED,
                                           .status = status,
                                           .text = "the transfer failed"});
}

static void on_cancelled(struct actor *actor, void *parcel)
{
    struct process *process = (struct process *)actor;
    if (process->errand == *(const uint64_t *)parcel) {
        site_on_transferred(process, STATUS_CANCELLED);
        program_run(process);
    }
}

static void on_kept(struct actor *actor, void *parcel)
{
    struct process *process = (struct process *)actor;
    struct place *place = &process->federation->places[process->place];
    bool failed = world_chance(actor->world, actor->world->weather.failed_write);
    if (!failed) {
        place->kept_final = *(const bool *)parcel;
        place->final = process->parts[PART_WEIGHTS];
    }
    site_on_transferred(process, failed ? STATUS_NO_SPACE : STATUS_OK);
    program_run(process);
}

static void start_transfer(struct process *process, const struct site_actions *actions)
{
    struct actor *actor = &process->actor;
    CHECK(actor, process->transfer == TRANSFER_NONE, "started a second transfer");
    TRACE(actor, "starts transfer %d of part %d", actions->transfer, actions->part);
    process->transfer = actions->transfer;
    process->part = actions->part;
    process->blob = actions->blob;
    process->range_sent_ms = actor->world->now_ms;
    if (actions->transfer == TRANSFER_KEEP) {
        bool finished = process->core.order.kind == ORDER_FINISHED;
        check_weights(process, &process->parts[PART_WEIGHTS], process->core.order.committed);
        actor_after(actor, disk_delay_ms(&process->federation->disk), on_kept, &finished,
                    sizeof finished);
        return;
    }
    if (actions->transfer == TRANSFER_FETCH && actions->part == PART_WEIGHTS) {
        process->parts[PART_WEIGHTS] = (struct content){0};
    }
    CHECK(actor, actions->transfer != TRANSFER_SEND || process->result.kind != 0,
          "sends a result that it has dropped");
    transfer_start(process);
}

enum duty_task site_step(struct process *process, struct site_event event)
{
    struct actor *actor = &process->actor;
    struct site_actions actions;
    bool idle = event.kind == SITE_EVENT_TICK || event.kind == SITE_EVENT_READY;
    if (!actor->alive || (!idle && !actor_survives(actor))) {
        return TASK_NONE;
    }
    uint64_t fingerprint = process->core.order.fingerprint;
    event.now_ms = actor_now_ms(actor);
    site_core_step(&process->core, &event, &actions);
    process->federation->totals->events++;
    if (actions.notice[0] != '\0') {
        TRACE(actor, "\"%s\"", actions.notice);
    }
    check_site_step(process, &event, &actions, fingerprint);
    if (actions.drop_result) {
        process->result = (struct content){0};
    }
    if (actions.cancel_transfer) {
        actor_after(actor, world_between(actor->world, 0, 20), on_cancelled, &process->errand,
                    sizeof process->errand);
    }
    if (actions.transfer != TRANSFER_NONE) {
        start_transfer(process, &actions);
    }
    if (process->core.farewell == FAREWELL_DONE && process->core.outcome == STATUS_OK) {
        operator_on_site_done(process);
    }
    if (actions.send && actor_survives(actor)) {
        process->reported_ms = actor->world->now_ms;
        post_report(process, &actions.report);
    }
    process->wake_ms = actor->born_ms + actions.wake_ms;
    set_timer(process);
    return actor->alive ? actions.task : TASK_NONE;
}
