/* Each seed switches on a few kinds of fault and leaves the rest off. */
#include <math.h>

#include "federation.h"
#include "policy/selector.h"

static uint32_t between(struct world *world, uint32_t least, uint32_t most)
{
    return (uint32_t)world_between(world, least, most);
}

static void draw_rules(struct rules *rules, struct world *world)
{
    rules->seed = rng_next(&world->rng);
    rules->rounds = between(world, 1, MOST_ROUNDS - 4);
    rules->sites = between(world, 1, world_chance(world, 700) ? 3 : MOST_PLACES - 1);
    rules->per_round = world_chance(world, 400) ? between(world, 1, rules->sites) : 0;
    uint32_t asked = rules->per_round > 0 ? rules->per_round : rules->sites;
    rules->quorum = world_chance(world, 400) ? between(world, 1, asked) : 0;
    rules->evaluate_every = between(world, 0, 2);
    rules->deadline_ms = world_chance(world, 500) ? world_between(world, 5000, 20000) : 0;
    rules->give_up_ms = world_chance(world, 300) ? world_between(world, 15000, 60000) : 3600000;
    rules->linger_ms = world_chance(world, 200) ? 0 : world_between(world, 1000, 30000);
    if (rules->evaluate_every > 0 && world_chance(world, 500)) {
        text_copy(rules->best.metric, sizeof rules->best.metric,
                  world_chance(world, 900) ? "loss" : "unheard-of");
        rules->best.maximize = world_chance(world, 500);
        rules->best.patience = between(world, 0, 2);
    }
}

static void draw_way_of_asking(struct rules *rules, struct world *world)
{
    if (rules->seed % 5 == 0) {
        rules->per_round = 0;
        rules->async.buffer = between(world, 1, rules->sites);
        rules->async.concurrency = between(world, 0, rules->sites);
        rules->async.staleness = between(world, 0, 3);
        rules->quorum = rules->async.buffer; /* For the checks, to which it is just that. */
    } else if (rules->seed % 5 == 1 && rules->per_round > 0) {
        rules->selector = (struct selector_rule){.chosen = &selector_oort,
                                                 .settings = {0.9, 0.8, 0.3, 30, 2, 2, 0.05, 2}};
    } else if (rules->seed % 5 == 2) {
        rules->per_round = rules->quorum = 0;
        rules->best = (struct best_rule){0};
        rules->privacy =
            (struct privacy_rule){.clip = 1,
                                  .noise = 2,
                                  .sampling = between(world, 1, 4) / 4.0,
                                  .delta = 1e-5,
                                  .budget = world_chance(world, 400) ? between(world, 3, 6) : 0,
                                  .adaptive.rate = between(world, 0, 1)};
    }
}

static void draw_faults(struct plan *plan, struct world *world)
{
    world_draw_weather(world);
    struct habits *habits = &plan->habits;
    habits->skip = world_sometimes(world, 400);
    habits->flaw = world_sometimes(world, 300);
    habits->rot = world_sometimes(world, 200);
    habits->raise = world_sometimes(world, 150);
    habits->slow = world_sometimes(world, 200);
    habits->stuck = world_sometimes(world, 60);
    habits->misfit = world_sometimes(world, 200);
    habits->mid_write = world_sometimes(world, 200);
    for (enum mishap mishap = 0; mishap < MISHAP_COUNT; mishap++) {
        plan->mishaps |= (unsigned)world_chance(world, 350) << mishap;
    }
    plan->storm_ms = world_between(world, 2000, world_chance(world, 150) ? 150000 : 45000);
    plan->mishap_every_ms = world_between(world, 300, plan->storm_ms / 2);
    plan->downtime_ms = world_chance(world, 600) ? 1500 : 25000;
}

void plan_draw(struct plan *plan, struct world *world)
{
    draw_rules(&plan->rules, world);
    draw_way_of_asking(&plan->rules, world);
    plan->calm = world_chance(world, 30);
    plan->supervised = world_chance(world, 150);
    plan->places = plan->rules.sites + (!plan->supervised && world_chance(world, 250));
    plan->from_file = world_chance(world, 300);
    plan->frozen = world_chance(world, 300);
    plan->wired = world_chance(world, 30);
    plan->repeatable = world_chance(world, 500);
    plan->extends = world_chance(world, 200);
    plan->range_bytes = sizeof(struct content) / between(world, 1, 3);
    plan->work_ms = world_chance(world, 500) ? 200 : 1500;
    world->latency_ms = world_between(world, 1, 40);
    bool leaving = world_chance(world, 300);
    bool evaluating = world_chance(world, 850);
    for (uint32_t place = 0; place < plan->places; place++) {
        plan->scripts[place].evaluates = evaluating && world_chance(world, 850);
        if (leaving && world_chance(world, 600)) {
            plan->scripts[place].last_round = between(world, 1, plan->rules.rounds);
        }
    }
    if (!plan->calm) {
        draw_faults(plan, world);
    }
}

uint64_t plan_update(uint32_t place, uint64_t weights)
{
    return world_mix(weights, place);
}

uint64_t plan_examples(uint32_t place, uint64_t weights)
{
    return 1 + plan_update(place, weights) % 1000;
}

double plan_loss(uint32_t place, uint64_t weights)
{
    uint64_t number = plan_update(place, weights) >> 32;
    return number % 50 == 0 ? NAN : (double)number / 7e8;
}

/* Like a sum of floats, it depends on the order. */
uint64_t plan_fold(uint64_t sum, uint64_t update, uint64_t examples)
{
    return world_mix(world_mix(sum, update), examples);
}
