/* Traffic grows with the square of a swarm, and three peers meet most of what twelve do. So small
 * swarms and short storms are the rule. */
#include <math.h>
#include <string.h>

#include "swarm.h"

static uint32_t up_to(struct world *world, uint32_t most)
{
    return (uint32_t)world_between(world, 1, most);
}

static uint32_t draw_places(struct world *world)
{
    static const unsigned chances[MOST_PLACES] = {70, 170, 470, 160, 85, 17, 8, 7, 4, 3, 3, 3};
    int64_t draw = world_between(world, 0, 999);
    uint32_t places = 0;
    while (draw >= 0) {
        draw -= chances[places++];
    }
    return places;
}

/* One founder can always be dialled, and the others by turns. */
static uint32_t draw_roles(struct scenario *scenario, struct world *world)
{
    uint32_t anchor = up_to(world, scenario->places) - 1;
    unsigned newcomers = world_sometimes(world, 700);
    unsigned walls = world_sometimes(world, 500);
    unsigned leavers = world_sometimes(world, 800);
    unsigned slow_links = world_sometimes(world, 500);
    bool observed = world_chance(world, 150);
    uint32_t founders = 0;
    for (uint32_t place = 0; place < scenario->places; place++) {
        struct role *role = &scenario->roles[place];
        role->observer = observed && place != anchor;
        observed &= !role->observer;
        role->founder = place == anchor || (!role->observer && !world_chance(world, newcomers));
        role->walled = role->observer || (place != anchor && world_chance(world, walls));
        role->addressless =
            role->observer || (role->walled && !role->founder && world_chance(world, 600));
        role->evaluates = world_chance(world, 900);
        if (world_chance(world, leavers)) {
            role->last_round = up_to(world, scenario->rules.rounds);
        }
        role->arrival_ms = world_between(world, 0, role->founder || role->observer ? 300 : 4000);
        role->bytes_per_ms = world_chance(world, slow_links) ? 2000 : 100000;
        founders += role->founder;
    }
    return founders;
}

static void draw_job(struct scenario *scenario, struct world *world)
{
    struct rules *rules = &scenario->rules;
    rules->seed = rng_next(&world->rng);
    rules->rounds = up_to(world, world_chance(world, 800) ? 3 : MOST_ROUNDS - 3);
    rules->sites = draw_roles(scenario, world);
    rules->per_round = world_chance(world, 250) ? up_to(world, rules->sites) : 0;
    if (world_chance(world, 300)) {
        rules->quorum = up_to(world, rules->per_round > 0 ? rules->per_round : rules->sites);
    }
    rules->evaluate_every = world_chance(world, 400) ? up_to(world, 2) : 0;
    if (rules->evaluate_every > 0 && world_chance(world, 700)) {
        rules->best = (struct best_rule){.metric = "loss", .maximize = world_chance(world, 500)};
        rules->best.patience = up_to(world, 3) - 1;
    }
    if (rules->evaluate_every > 0 && world_chance(world, 300)) {
        rules->sync = (struct sync_rule){.steps = 8, .adaptive = {"loss", .least = 1, .most = 99}};
    }
    rules->deadline_ms = world_chance(world, 600) ? 4000 + up_to(world, 8000) : 0;
    rules->give_up_ms = world_chance(world, 150) ? 30000 + up_to(world, 30000) : 3600000;
    rules->linger_ms = world_chance(world, 200) ? 0 : up_to(world, 8000);
}

static void draw_storm(struct scenario *scenario, struct world *world)
{
    world_draw_weather(world);
    struct habits *habits = &scenario->habits;
    habits->skip = world_sometimes(world, 300);
    habits->flaw = world_sometimes(world, 300);
    habits->raise = world_sometimes(world, 100);
    habits->slow = world_sometimes(world, 100);
    habits->stuck = world_sometimes(world, 40);
    habits->misfit = world_sometimes(world, 100);
    habits->other_job = world_sometimes(world, 100);
    habits->mid_save = world_sometimes(world, 100);
    habits->mid_vote = world_sometimes(world, 400);
    habits->strand = world_chance(world, 120) ? 500 : 0;
    habits->mid_plan = world_sometimes(world, 150);
    for (enum mishap mishap = 0; mishap < MISHAP_COUNT; mishap++) {
        scenario->mishaps |= (unsigned)world_chance(world, 300) << mishap;
    }
    scenario->storm_ms = 1000 + up_to(world, world_chance(world, 100) ? 90000 : 20000);
    scenario->mishap_every_ms = 100 + up_to(world, (uint32_t)scenario->storm_ms / 4);
    scenario->downtime_ms = world_chance(world, 700) ? 1500 : 20000;
}

void scenario_draw(struct scenario *scenario, struct world *world)
{
    scenario->places = draw_places(world);
    draw_job(scenario, world);
    scenario->calm = world_chance(world, 30);
    scenario->supervised = world_chance(world, 100);
    scenario->frozen = world_chance(world, 300);
    scenario->stateful = world_chance(world, 400);
    scenario->wired = world_chance(world, 5);
    scenario->repeatable = world_chance(world, 400);
    scenario->idle = world_chance(world, 100);
    scenario->extends = world_chance(world, 80);
    scenario->model_bytes = world_chance(world, 600) ? 64 * KIB : 8 * MIB;
    scenario->work_ms = world_chance(world, 600) ? 200 : 1500;
    world->latency_ms = up_to(world, 40);
    if (scenario->calm) {
        scenario->rules.deadline_ms = 0; /* A slow link might miss a fixed one. */
    } else {
        draw_storm(scenario, world);
    }
}

static uint64_t number_of(uint32_t place, const struct blob *weights)
{
    uint64_t number;
    memcpy(&number, weights->ref.digest.bytes, sizeof number);
    return world_mix(number, place);
}

uint64_t scenario_examples(uint32_t place, const struct blob *weights)
{
    return 1 + number_of(place, weights) % 1000;
}

double scenario_loss(uint32_t place, const struct blob *weights)
{
    uint64_t number = number_of(place, weights) >> 40;
    return number % 50 == 0 ? NAN : (double)number / 3e6;
}
