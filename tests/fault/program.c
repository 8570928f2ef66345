/* A training script together with the calls that it makes, as in src/node/site_task.c. */
#include "base/clock.h"
#include "federation.h"

enum { SLOWEST_WORK_MS = 30000 };

static char loss_name[] = "loss";

static void stay_busy(struct process *process, enum program_state state, int64_t usual_ms)
{
    struct world *world = process->actor.world;
    const struct habits *habits = &process->federation->plan.habits;
    bool slow = world_chance(world, state == PROGRAM_WORKING ? habits->slow : habits->slow / 4);
    process->program = state;
    process->busy_until_ms =
        world->now_ms + world_between(world, 1, slow ? SLOWEST_WORK_MS : usual_ms);
    if (state == PROGRAM_WORKING && world_chance(world, habits->stuck)) {
        process->busy_until_ms = TIME_NEVER;
    }
    site_step(process, (struct site_event){.kind = SITE_EVENT_TICK}); /* Sets the timer. */
}

void program_fail(struct process *process, enum status status, const char *text)
{
    process->program = PROGRAM_FAILED;
    process->busy_until_ms = TIME_NEVER;
    site_abort(process, status, text);
}

static void hand_in(struct process *process, struct result result, uint64_t round, uint64_t value)
{
    struct world *world = process->actor.world;
    const struct plan *plan = &process->federation->plan;
    process->result = (struct content){.kind = CONTENT_RESULT,
                                       .flawed = world_chance(world, plan->habits.flaw),
                                       .place = process->place,
                                       .round = round,
                                       .value = value};
    process->result.salt = plan->repeatable ? 0 : rng_next(&world->rng);
    result.blob = content_ref(&process->result);
    process->result.value ^= world_chance(world, plan->habits.rot);
    site_step(process, (struct site_event){.kind = SITE_EVENT_RESULT, .result = result});
}

static struct metrics measure(struct process *process, size_t which)
{
    process->metrics[which] =
        (struct metric){loss_name, plan_loss(process->place, process->task_weights.value)};
    return (struct metrics){.items = &process->metrics[which], .count = 1};
}

static void end_evaluation(struct process *process)
{
    struct world *world = process->actor.world;
    const struct habits *habits = &process->federation->plan.habits;
    struct site_event event = {.kind = SITE_EVENT_EVALUATED};
    if (world_chance(world, habits->raise)) {
        event.evaluation.failure = "failed with KeyError";
        event.trace = "line 1\nline 2\n";
    } else if (!world_chance(world, habits->skip)) {
        event.evaluation.examples = plan_examples(process->place, process->task_weights.value);
        event.evaluation.metrics = measure(process, 1);
    }
    site_step(process, event);
}

static void end_training(struct process *process)
{
    struct world *world = process->actor.world;
    const struct plan *plan = &process->federation->plan;
    const struct content *weights = &process->task_weights;
    if (world_chance(world, plan->habits.raise)) {
        program_fail(process, STATUS_FAILED, "failed with ValueError");
        return;
    }
    if (site_core_has_ended(&process->core) || world_chance(world, plan->habits.skip)) {
        process->result = (struct content){0};
        site_step(process, (struct site_event){.kind = SITE_EVENT_RESULT,
                                               .result = {.kind = RESULT_SKIP, .reason = "idle"}});
    } else if (!plan->repeatable && !site_core_is_wanted(&process->core)) {
        site_step(process, (struct site_event){.kind = SITE_EVENT_RETURN});
    } else {
        process->parts[PART_WEIGHTS] = (struct content){0};
        site_step(process, (struct site_event){.kind = SITE_EVENT_RELEASE});
        hand_in(process,
                (struct result){.kind = RESULT_UPDATE,
                                .examples = plan_examples(process->place, weights->value),
                                .metrics = measure(process, 0)},
                weights->round + 1, plan_update(process->place, weights->value));
    }
    if (weights->round + 1 == plan->scripts[process->place].last_round) {
        site_step(process, (struct site_event){.kind = SITE_EVENT_RETIRE});
    }
    stay_busy(process, PROGRAM_AWAY, 20);
}

static void end_task(struct process *process)
{
    if (process->task == TASK_TRAIN) {
        end_training(process);
        return;
    }
    if (process->task == TASK_EVALUATE) {
        end_evaluation(process);
    } else {
        hand_in(process, (struct result){.kind = RESULT_FOUNDING}, 0, process->shape);
    }
    process->program = PROGRAM_WAITING;
}

static void begin_task(struct process *process, enum duty_task task)
{
    const struct plan *plan = &process->federation->plan;
    uint32_t committed = process->core.order.committed;
    uint32_t last_round = plan->scripts[process->place].last_round;
    TRACE(&process->actor, "begins task %d on model %u", task, committed);
    process->task = task;
    if (task == TASK_DESCRIBE || task == TASK_FOUND) {
        stay_busy(process, PROGRAM_WORKING, 20);
        return;
    }
    process->task_weights = process->parts[PART_WEIGHTS];
    check_weights(process, &process->task_weights, committed);
    if (task == TASK_TRAIN) {
        process->federation->places[process->place].kept_final = false;
    }
    /* A script that is started again may find more data. */
    if (task == TASK_TRAIN && last_round > 0 && committed >= last_round &&
        world_chance(process->actor.world, 700)) {
        site_step(process, (struct site_event){.kind = SITE_EVENT_RETIRE});
        site_step(process, (struct site_event){.kind = SITE_EVENT_RETURN});
        return;
    }
    stay_busy(process, PROGRAM_WORKING, task == TASK_TRAIN ? plan->work_ms : plan->work_ms / 4);
}

/* The site has seen the run finish, and the coordinator has rightly gone. */
static void finish_alone_if_due(struct process *process)
{
    const struct place *place = &process->federation->places[process->place];
    if (place->kept_final &&
        site_core_may_finish_alone(&process->core, process->federation->plan.rules.linger_ms)) {
        process->parts[PART_WEIGHTS] = place->final;
        site_abort(process, STATUS_OK, "");
    }
}

void program_run(struct process *process)
{
    struct actor *actor = &process->actor;
    if (actor->alive && process->program == PROGRAM_FAILED && process->core.over) {
        operator_on_site_exit(process, process->core.outcome);
    }
    if (!actor->alive ||
        (process->program != PROGRAM_WAITING && actor->world->now_ms < process->busy_until_ms)) {
        return;
    }
    if (process->program == PROGRAM_WORKING) {
        end_task(process);
    } else {
        process->program = PROGRAM_WAITING;
    }
    if (process->program != PROGRAM_WAITING) {
        return;
    }
    finish_alone_if_due(process);
    enum duty_task task = site_step(process, (struct site_event){.kind = SITE_EVENT_READY});
    if (task == TASK_TAKE_FINAL || task == TASK_GIVE_UP) {
        operator_on_site_exit(process, task == TASK_GIVE_UP ? process->core.outcome : STATUS_OK);
    } else if (task != TASK_NONE) {
        begin_task(process, task);
    }
}
