/* A peer's own site. It shares the peer's process, so nothing between them is lost or late. Reports
 * and orders wait in `struct trainer` until the step that made them has ended. */
#include "base/array.h"
#include "swarm.h"

enum { SLOWEST_WORK_MS = 20000 };

static char loss_name[] = "loss";

static enum duty_task step(struct node *node, struct site_event event)
{
    struct trainer *trainer = &node->life.trainer;
    struct world *world = node->actor.world;
    struct site_actions actions;
    event.now_ms = actor_now_ms(&node->actor);
    site_core_step(&trainer->core, &event, &actions);
    trainer->wake_ms = node->actor.born_ms + actions.wake_ms;
    trainer->may_begin = event.kind != SITE_EVENT_READY;
    if (actions.notice[0] != '\0') {
        TRACE(&node->actor, "its site says \"%s\"", actions.notice);
        node->life.spoke_ms = world->now_ms;
    }
    node->swarm->ever_retired |= (uint32_t)trainer->core.retired << node->place;
    if (actions.drop_result) {
        trainer->result = NULL;
    }
    if (actions.cancel_transfer || actions.transfer != TRANSFER_NONE) {
        trainer->transfer_ms = world->now_ms + world_between(world, 0, 5);
    }
    if (actions.send) {
        trainer->report = actions.report;
        trainer->has_report = true;
    }
    return actions.task;
}

static void tell(struct node *node, enum site_event_kind kind)
{
    step(node, (struct site_event){.kind = kind});
}

void trainer_start(struct node *node, uint32_t shape)
{
    struct trainer *trainer = &node->life.trainer;
    trainer->shape = shape;
    trainer->wake_ms = trainer->transfer_ms = trainer->busy_until_ms = TIME_NEVER;
    if (node->role->observer) {
        trainer->program = PROGRAM_OVER;
        return;
    }
    site_core_init(&trainer->core,
                   &(struct site_setup){.give_up_ms = node->swarm->scenario.rules.give_up_ms,
                                        .evaluates = node->role->evaluates,
                                        .swarm = true});
    tell(node, SITE_EVENT_TICK);
}

void trainer_fail(struct node *node, enum status status, const char *text)
{
    struct trainer *trainer = &node->life.trainer;
    if (node->role->observer) {
        node_leave(node, status, text);
    } else if (node->actor.alive && trainer->program < PROGRAM_FAILED) {
        trainer->program = PROGRAM_FAILED;
        trainer->busy_until_ms = TIME_NEVER;
        step(node, (struct site_event){.kind = SITE_EVENT_ABORT, .status = status, .text = text});
    }
}

/* What the site may fetch, or NULL if it has to wait. */
static const struct blob *served(const struct node *node, const struct blob_ref *ref)
{
    const struct decree *decree = node->life.saved.decided;
    if (decree == NULL || !decree->run.started) {
        return shelf_find(&node->life.scratch, ref);
    }
    const struct model_refs *model = &decree->run.model;
    bool current = blob_ref_equal(ref, &model->layout) || blob_ref_equal(ref, &model->frozen) ||
                   blob_ref_equal(ref, &model->weights);
    return current ? shelf_find(&node->folder.stored, ref) : NULL;
}

static void offer(struct node *node)
{
    const struct trainer *trainer = &node->life.trainer;
    const struct result *result = &trainer->core.result;
    struct offer offer = {.round = result->round, .blob = result->blob.digest};
    if (result->round > 0 && trainer->result->content.flawed) {
        offer.unfit = true;
        text_copy(offer.reason, sizeof offer.reason, "its update holds NaN");
    }
    TRACE(&node->actor, "its site offers blob %02x for round %u%s", offer.blob.bytes[0],
          offer.round, offer.unfit ? ", unfit" : "");
    node->life.offered = trainer->result;
    node_step(node, (struct peer_event){.kind = PEER_OFFERED, .offer = &offer});
}

/* False if it is a fetch that has to wait. */
static bool end_transfer(struct node *node)
{
    struct trainer *trainer = &node->life.trainer;
    const struct site_core *core = &trainer->core;
    enum status status = core->transfer_cancelled ? STATUS_CANCELLED : STATUS_OK;
    if (status == STATUS_OK && core->transfer == TRANSFER_FETCH) {
        const struct blob *blob = served(node, &core->transfer_blob);
        if (blob == NULL) {
            trainer->transfer_ms = TIME_NEVER;
            return false;
        }
        trainer->weights = core->transfer_part == PART_WEIGHTS ? blob : trainer->weights;
        if (core->transfer_part == PART_LAYOUT && blob->content.shape != trainer->shape) {
            status = STATUS_MISMATCH;
            trainer_fail(node, status, "has another model");
        }
    } else if (status == STATUS_OK && core->transfer == TRANSFER_SEND) {
        offer(node);
    }
    trainer->transfer_ms = TIME_NEVER;
    step(node, (struct site_event){.kind = SITE_EVENT_TRANSFERRED,
                                   .status = status,
                                   .text = "the transfer failed"});
    return true;
}

static struct metrics measure(struct node *node, size_t which)
{
    struct trainer *trainer = &node->life.trainer;
    trainer->metrics[which] =
        (struct metric){loss_name, scenario_loss(node->place, trainer->task_weights)};
    return (struct metrics){.items = &trainer->metrics[which], .count = 1};
}

static void hand_in(struct node *node, struct result result, struct content content, uint64_t salt)
{
    struct swarm *swarm = node->swarm;
    struct world *world = &swarm->world;
    struct rng rng = {swarm->scenario.repeatable ? salt : rng_next(&world->rng)};
    bool changes = result.kind == RESULT_FOUNDING || !swarm->scenario.idle || salt % 8 == 0;
    for (size_t i = 0; changes && i < WIDTH; i++) {
        content.values[i] = (uint32_t)rng_next(&rng);
    }
    content.kind = result.kind == RESULT_FOUNDING ? CONTENT_FOUNDING : CONTENT_UPDATE;
    content.flawed = world_chance(world, swarm->scenario.habits.flaw);
    node->life.trainer.result = blob_make(swarm, content);
    result.blob = node->life.trainer.result->ref;
    step(node, (struct site_event){.kind = SITE_EVENT_RESULT, .result = result});
}

static void train(struct node *node)
{
    struct swarm *swarm = node->swarm;
    struct trainer *trainer = &node->life.trainer;
    const struct blob *base = trainer->task_weights;
    uint32_t round = trainer->core.task_base + 1;
    if (site_core_has_ended(&trainer->core) ||
        world_chance(&swarm->world, swarm->scenario.habits.skip)) {
        step(node, (struct site_event){.kind = SITE_EVENT_RESULT,
                                       .result = {.kind = RESULT_SKIP, .reason = "idle"}});
    } else {
        struct result result = {.kind = RESULT_UPDATE,
                                .examples = scenario_examples(node->place, base),
                                .metrics = measure(node, 0)};
        hand_in(node, result, base->content, world_mix(result.examples, round));
        CHECK(&node->actor,
              array_reserve(&swarm->deeds, &swarm->deed_capacity, swarm->deed_count + 1,
                            sizeof *swarm->deeds),
              "out of memory");
        swarm->deeds[swarm->deed_count++] =
            (struct deed){node->place, round, node->life.job, base, trainer->result};
    }
    if (round == node->role->last_round) {
        tell(node, SITE_EVENT_RETIRE);
    }
}

static void end_task(struct node *node)
{
    struct trainer *trainer = &node->life.trainer;
    struct world *world = node->actor.world;
    bool raises = world_chance(world, node->swarm->scenario.habits.raise);
    trainer->program = PROGRAM_WAITING;
    trainer->busy_until_ms = TIME_NEVER;
    if (trainer->core.task == TASK_EVALUATE) {
        struct evaluation evaluation = {.failure = "failed with KeyError"};
        if (!raises) {
            evaluation = (struct evaluation){.metrics = measure(node, 1)};
            evaluation.examples = scenario_examples(node->place, trainer->task_weights);
        }
        step(node, (struct site_event){.kind = SITE_EVENT_EVALUATED, .evaluation = evaluation});
    } else if (raises) {
        trainer_fail(node, STATUS_FAILED, "failed with ValueError");
    } else if (trainer->core.task == TASK_TRAIN) {
        train(node);
    } else {
        hand_in(node, (struct result){.kind = RESULT_FOUNDING},
                (struct content){.shape = trainer->shape, .count = WIDTH}, node->place);
    }
}

static void end_program(struct node *node)
{
    struct trainer *trainer = &node->life.trainer;
    const struct site_core *core = &trainer->core;
    trainer->program = PROGRAM_OVER;
    trainer->wake_ms = trainer->transfer_ms = TIME_NEVER;
    if (core->outcome != STATUS_OK) {
        node_leave(node, core->outcome, core->failure);
        return;
    }
    TRACE(&node->actor, "its site takes model %u", core->order.committed);
    check_weights(node, trainer->weights, core->order.committed);
    node->final = core->order.kind == ORDER_FINISHED ? trainer->weights : NULL;
}

static void begin_task(struct node *node)
{
    struct trainer *trainer = &node->life.trainer;
    struct world *world = node->actor.world;
    const struct scenario *scenario = &node->swarm->scenario;
    enum duty_task task = step(node, (struct site_event){.kind = SITE_EVENT_READY});
    uint32_t committed = trainer->core.order.committed;
    if (task == TASK_NONE) {
        return;
    }
    if (task == TASK_TAKE_FINAL || task == TASK_GIVE_UP) {
        end_program(node);
        return;
    }
    TRACE(&node->actor, "its site begins task %d on model %u", task, committed);
    int64_t most_ms = 20;
    if (task == TASK_TRAIN || task == TASK_EVALUATE) {
        check_weights(node, trainer->weights, committed);
        trainer->task_weights = trainer->weights;
        most_ms = task == TASK_TRAIN ? scenario->work_ms : scenario->work_ms / 4;
    }
    if (task == TASK_TRAIN && node->role->last_round > 0 && committed >= node->role->last_round &&
        world_chance(world, 700)) {
        tell(node, SITE_EVENT_RETIRE);
        tell(node, SITE_EVENT_RETURN);
        return;
    }
    most_ms = world_chance(world, scenario->habits.slow) ? SLOWEST_WORK_MS : most_ms;
    trainer->program = PROGRAM_WORKING;
    trainer->busy_until_ms = world->now_ms + world_between(world, 1, most_ms);
    if (world_chance(world, scenario->habits.stuck)) {
        trainer->busy_until_ms = TIME_NEVER;
    }
}

bool trainer_run(struct node *node)
{
    struct trainer *trainer = &node->life.trainer;
    int64_t now_ms = node->actor.world->now_ms;
    bool waits = trainer->core.transfer == TRANSFER_FETCH && trainer->transfer_ms == TIME_NEVER;
    if (trainer->program == PROGRAM_OVER) {
        return false;
    }
    if (trainer->has_order) {
        trainer->has_order = false;
        step(node, (struct site_event){.kind = SITE_EVENT_ORDER, .order = &trainer->order});
    } else if (trainer->turned_down) {
        trainer->turned_down = false;
        step(node, (struct site_event){.kind = SITE_EVENT_NO_ANSWER,
                                       .sequence = trainer->report.sequence,
                                       .text = "its peer has no order for it"});
    } else if (trainer->has_report) {
        trainer->has_report = false;
        trainer->unanswered = true;
        trainer->reported_ms = now_ms;
        node_step(node, (struct peer_event){.kind = PEER_REPORT, .report = &trainer->report});
    } else if ((waits || now_ms >= trainer->transfer_ms) && end_transfer(node)) {
        return true;
    } else if (now_ms >= trainer->busy_until_ms) {
        end_task(node);
    } else if (trainer->program == PROGRAM_FAILED && trainer->core.over) {
        end_program(node);
    } else if (trainer->program == PROGRAM_WAITING && trainer->may_begin) {
        begin_task(node);
    } else if (now_ms >= trainer->wake_ms) {
        tell(node, SITE_EVENT_TICK);
    } else {
        return false;
    }
    return true;
}

int64_t trainer_wake_ms(const struct node *node)
{
    const struct trainer *trainer = &node->life.trainer;
    int64_t at_ms =
        trainer->wake_ms < trainer->transfer_ms ? trainer->wake_ms : trainer->transfer_ms;
    return trainer->busy_until_ms < at_ms ? trainer->busy_until_ms : at_ms;
}
