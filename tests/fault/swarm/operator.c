/* During the storm the operator starts again whatever has ended. Then the world heals, and the run
 * must finish with the same commands and nothing else. */
#include <stdlib.h>
#include <string.h>

#include "swarm.h"

enum {
    LOOK_EVERY_MS = 300,
    /* By then every timeout and pause that began in the storm has run out. */
    SETTLED_AFTER_MS = 70000,
    FINISHED_WITHIN_MS = 300000,
    LOST_AFTER_MS = 20000, /* Then a peer is told where the others have moved to. */
    DOOMED_FOR_MS = 20000,
    WAITS_ALONE_MS = 3000, /* A straggler waits so long for the others to be started again. */
};

static int64_t healed_for_ms(const struct swarm *swarm)
{
    return swarm->healed_ms != TIME_NEVER ? swarm->world.now_ms - swarm->healed_ms : -1;
}

static bool is_banished(const struct node *node)
{
    return node->swarm->banished >> node->place & 1;
}

static uint32_t run_shape(const struct swarm *swarm)
{
    const struct blob *layout = blob_find(swarm, &swarm->models[0].layout.digest);
    return layout != NULL ? layout->content.shape : 0;
}

void operator_on_exit(struct node *node)
{
    const struct swarm *swarm = node->swarm;
    const struct life *life = &node->life;
    bool finished = life->state == RUN_FINISHED && !life->leaving;
    bool too_late = swarm->finished_with > 0 && !swarm->scenario.calm;
    CHECK(&node->actor,
          finished || too_late || is_banished(node) ||
              (!swarm->scenario.calm && healed_for_ms(swarm) < SETTLED_AFTER_MS),
          "does not finish in a healed world");
    check_exit(node);
    node->finished = finished;
    actor_end(&node->actor, finished ? "exit 0" : "exit");
}

static bool has_last_model(const struct node *node)
{
    const struct swarm *swarm = node->swarm;
    const struct decree *decided = node->folder.synced.decided;
    if (swarm->finished_with != swarm->scenario.rules.rounds || decided == NULL) {
        return false;
    }
    const struct blob_ref *weights = &swarm_decree(swarm)->run.model.weights;
    return decided->run.round + 1 == swarm->next_round &&
           blob_ref_equal(&decided->run.model.weights, weights) &&
           shelf_find(&node->folder.stored, weights) != NULL &&
           (node->role->observer ||
            (node->final != NULL && blob_ref_equal(&node->final->ref, weights)));
}

static bool is_done(const struct node *node)
{
    return is_banished(node) || (node->finished && has_last_model(node));
}

static void start(struct node *node)
{
    struct swarm *swarm = node->swarm;
    struct world *world = &swarm->world;
    struct digest job = swarm->job;
    if (world_chance(world, swarm->scenario.habits.other_job)) {
        uint64_t edit = rng_next(&world->rng);
        job = digest_of(&edit, sizeof edit);
    }
    if (node->revoked && !is_banished(node)) {
        node->revoked = false;
        node->serial++;
    }
    node->finished = false;
    node->return_ms = TIME_NEVER;
    node_start(node, job, run_shape(swarm) + world_chance(world, swarm->scenario.habits.misfit));
}

/* What was started with the wrong job, model or invite is started anew. */
static void correct(struct node *node)
{
    const struct swarm *swarm = node->swarm;
    const struct life *life = &node->life;
    if (!digest_equal(&life->job, &swarm->job) || life->trainer.shape != run_shape(swarm) ||
        (node->revoked && !is_banished(node))) {
        node_kill(node, false);
    }
}

static void heal(struct swarm *swarm)
{
    TRACE(&swarm->admin, "HEALS");
    swarm->healed_ms = swarm->world.now_ms;
    swarm->world.weather = (struct weather){0};
    swarm->scenario.habits = (struct habits){0};
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        struct node *node = &swarm->nodes[place];
        node->host = (struct host){0};
        memset(node->cut_until_ms, 0, sizeof node->cut_until_ms);
        node->actor.fuse = 0;
        node->disk.full_until_ms = node->choked_until_ms = 0;
        node->return_ms = node->actor.life > 0 ? TIME_NEVER : node->return_ms;
        if (node->actor.alive && node->life.trainer.program == PROGRAM_WORKING) {
            node->life.trainer.busy_until_ms = 0;
            node_settle(node);
        }
    }
}

static void extend(struct swarm *swarm)
{
    struct scenario *scenario = &swarm->scenario;
    scenario->extends = false;
    scenario->calm = false; /* Its peers do not all start at once. */
    scenario->rules.rounds += (uint32_t)world_between(&swarm->world, 1, 3);
    swarm->job = digest_of(&scenario->rules.rounds, sizeof scenario->rules.rounds);
    if (swarm->healed_ms != TIME_NEVER) {
        swarm->healed_ms = swarm->world.now_ms;
    }
    TRACE(&swarm->admin, "raises rounds to %u", scenario->rules.rounds);
}

/* Peers that have finished are started again only for one that came too late. */
static void look_after(struct node *node, bool needed)
{
    struct swarm *swarm = node->swarm;
    struct world *world = &swarm->world;
    bool healed = swarm->healed_ms != TIME_NEVER;
    if (node->actor.alive && (healed || world_chance(world, 30))) {
        correct(node);
    }
    if (node->actor.alive && healed && swarm->moved &&
        world->now_ms - node->life.progress_ms >= LOST_AFTER_MS &&
        world->now_ms - node->life.introduced_ms >= LOST_AFTER_MS) {
        for (uint32_t place = 0; place < swarm->scenario.places; place++) {
            node_introduce(node, &swarm->nodes[place]);
        }
    }
    if (node->actor.alive || (is_done(node) && (!needed || (healed && is_banished(node))))) {
        return;
    }
    if (node->return_ms == TIME_NEVER) {
        node->return_ms =
            world->now_ms + world_between(world, 0, healed ? 500 : swarm->scenario.downtime_ms);
    }
    if (world->now_ms >= node->return_ms) {
        start(node);
    }
}

static void on_look(struct actor *actor, void *parcel)
{
    struct swarm *swarm = (struct swarm *)actor->world;
    const struct scenario *scenario = &swarm->scenario;
    int64_t now_ms = actor->world->now_ms;
    (void)parcel;
    if (swarm->healed_ms == TIME_NEVER && now_ms >= scenario->storm_ms) {
        heal(swarm);
    }
    bool all_done = true;
    bool straggler = false;
    for (uint32_t place = 0; place < scenario->places; place++) {
        const struct node *node = &swarm->nodes[place];
        all_done &= is_done(node) || (node->was_done && has_last_model(node));
        straggler |= !is_done(node) && !node->was_done && node->actor.alive && !node->life.ended &&
                     now_ms - node->life.progress_ms >= WAITS_ALONE_MS;
    }
    if (all_done && scenario->extends) {
        extend(swarm);
    } else if (all_done) {
        swarm->over = true;
    } else if (healed_for_ms(swarm) >= DOOMED_FOR_MS && swarm_is_doomed(swarm)) {
        swarm->totals->doomed++;
        swarm->over = true;
    }
    CHECK(actor, healed_for_ms(swarm) < FINISHED_WITHIN_MS,
          "the run does not finish in a healed world");
    for (uint32_t place = 0; place < scenario->places && !swarm->over; place++) {
        struct node *node = &swarm->nodes[place];
        node->was_done = is_done(node) || (node->was_done && has_last_model(node));
        look_after(node, straggler);
    }
    actor_after(actor, world_between(actor->world, 1, 2 * LOOK_EVERY_MS), on_look, NULL, 0);
}

static void set_up(struct swarm *swarm)
{
    struct world *world = &swarm->world;
    const struct scenario *scenario = &swarm->scenario;
    const struct rules *rules = &scenario->rules;
    swarm->admin = (struct actor){.world = world, .name = "operator"};
    swarm->healed_ms = TIME_NEVER;
    swarm->job = digest_of(&rules->rounds, sizeof rules->rounds);
    TRACE(&swarm->admin,
          "rounds %u, founders %u, per_round %u, quorum %u, evaluate_every %u, patience %u, "
          "deadline %d, give_up %d, linger %d",
          rules->rounds, rules->sites, rules->per_round, rules->quorum, rules->evaluate_every,
          rules->best.patience, (int)rules->deadline_ms, (int)rules->give_up_ms,
          (int)rules->linger_ms);
    for (uint32_t place = 0; place < scenario->places; place++) {
        struct node *node = &swarm->nodes[place];
        const struct role *role = &scenario->roles[place];
        char letter = (char)('a' + place);
        memset(node, 0, offsetof(struct node, life.chores));
        node->actor = (struct actor){.world = world, .host = &node->host, .name = {letter}};
        node->kernel = node->actor;
        node->kernel.alive = true;
        node->swarm = swarm;
        node->place = place;
        node->name[0] = letter;
        text_append(node->address, sizeof node->address, "%c:1", letter);
        node->role = role;
        node->return_ms = role->arrival_ms;
        node->disk = (struct disk){.world = world,
                                   .cached = &node->folder.cached,
                                   .synced = &node->folder.synced,
                                   .size = sizeof(struct votes)};
        folder_make(node);
        TRACE(&node->actor, "is %s%s%s; last round %u",
              role->founder ? "a founder" : (role->observer ? "an observer" : "a newcomer"),
              role->walled ? ", walled" : "", role->addressless ? ", without an address" : "",
              role->last_round);
    }
}

uint64_t swarm_run(uint64_t seed, bool tracing, struct totals *totals)
{
    static struct node nodes[MOST_PLACES];
    struct swarm swarm = {.world = {.rng = rng_derive(seed, "swarm fault", 0), .tracing = tracing},
                          .nodes = nodes,
                          .totals = totals};
    struct world *world = &swarm.world;
    scenario_draw(&swarm.scenario, world);
    set_up(&swarm);
    actor_start(&swarm.admin);
    actor_after(&swarm.admin, 0, on_look, NULL, 0);
    mishaps_start(&swarm);
    while (!swarm.over && world_step(world)) {
    }
    totals->virtual_ms += (uint64_t)world->now_ms;
    for (enum trap trap = 0; trap < TRAP_COUNT; trap++) {
        totals->traps[trap] += swarm.traps >> trap & 1;
    }
    for (uint32_t place = 0; place < swarm.scenario.places; place++) {
        node_clear(&nodes[place]);
    }
    for (size_t i = 0; i < swarm.saved_count; i++) {
        votes_release(&swarm.saved[i]);
    }
    calls_clear(&swarm);
    blobs_clear(&swarm);
    free(swarm.saved);
    free(swarm.deeds);
    free(swarm.polls);
    free(swarm.chosen);
    free(swarm.promises);
    world_clear(world);
    return world->rng.state ^ world->scheduled ^ swarm.slot;
}
