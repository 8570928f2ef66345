/* During the storm the operator breaks things, and starts again whatever has ended. Then the world
 * heals, and the run must finish with the same commands and nothing else. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "federation.h"

enum {
    LOOK_EVERY_MS = 300,
    /* By then every timeout and pause that began in the storm has run out. */
    SETTLED_AFTER_MS = 60000,
    FINISHED_WITHIN_MS = 300000,
};

static struct federation *federation_of(struct actor *actor)
{
    return (struct federation *)actor->world;
}

static bool is_healed(const struct federation *federation)
{
    return federation->healed_ms != TIME_NEVER;
}

static bool has_settled(const struct federation *federation)
{
    return federation->plan.calm ||
           (is_healed(federation) &&
            federation->world.now_ms - federation->healed_ms >= SETTLED_AFTER_MS);
}

static int64_t draw_return_ms(struct federation *federation)
{
    int64_t most_ms = is_healed(federation) ? 500 : federation->plan.downtime_ms;
    return federation->world.now_ms + world_between(&federation->world, 0, most_ms);
}

static bool is_running(const struct place *place)
{
    return place->processes[0].actor.alive || place->processes[1].actor.alive;
}

static void start_site(struct federation *federation, struct place *place)
{
    struct process *process = &place->processes[place->processes[0].actor.alive];
    if (!process->actor.alive) {
        bool misfit = world_chance(&federation->world, federation->plan.habits.misfit);
        site_start(process, federation->cached.shape + misfit);
        place->finished = false;
        place->return_ms = TIME_NEVER;
    }
}

static void end_sites(struct federation *federation)
{
    for (uint32_t place = 0; place < federation->plan.places; place++) {
        actor_end(&federation->places[place].processes[0].actor, "killed");
    }
}

bool place_has_last_model(const struct federation *federation, uint32_t place)
{
    struct blob_ref held = content_ref(&federation->places[place].last_held);
    return blob_ref_equal(&held, &federation->synced.model.weights);
}

static bool awaits_ending(const struct process *process)
{
    return process->actor.alive && process->core.has_order &&
           process->core.farewell == FAREWELL_NONE;
}

/* A member that lacks the final model, or has a process that has missed the ending. */
static bool is_straggler(const struct federation *federation, uint32_t place)
{
    const struct process *processes = federation->places[place].processes;
    return federation->synced.members[place].name[0] != '\0' &&
           !federation->places[place].revoked &&
           (!place_has_last_model(federation, place) || awaits_ending(&processes[0]) ||
            awaits_ending(&processes[1]));
}

static int find_straggler(const struct federation *federation)
{
    for (uint32_t place = 0; place < federation->plan.places; place++) {
        if (is_straggler(federation, place)) {
            return (int)place;
        }
    }
    return -1;
}

void operator_on_hub_exit(struct federation *federation, const char *reason)
{
    struct hub *hub = &federation->hub;
    CHECK(&hub->actor, hub->exit_state == RUN_FINISHED || !has_settled(federation),
          "does not finish in a healed world: %s", reason);
    actor_end(&hub->actor, reason);
}

void operator_on_site_done(const struct process *process)
{
    const struct folder *folder = &process->federation->synced;
    const struct content *weights = &process->parts[PART_WEIGHTS];
    if (weights->round == folder->round && weights->value == folder->weights[folder->round]) {
        process->federation->places[process->place].last_held = *weights;
    }
}

void operator_on_site_exit(struct process *process, enum status status)
{
    struct federation *federation = process->federation;
    struct place *place = &federation->places[process->place];
    const struct content *weights = &process->parts[PART_WEIGHTS];
    const struct site_core *core = &process->core;
    if (status == STATUS_OK && core->has_order) {
        check_weights(process, weights, core->order.committed);
        CHECK(&process->actor,
              core->order.kind == ORDER_FINISHED || core->order.kind == ORDER_STOPPED,
              "exits 0 though the run goes on");
    }
    CHECK(&process->actor, status == STATUS_OK || core->failure[0] != '\0', "fails without a word");
    bool too_late = federation->synced.finished_with > 0 && !federation->plan.calm;
    CHECK(&process->actor,
          status == STATUS_OK || !has_settled(federation) || too_late || !core->has_order ||
              place->revoked,
          "fails in a healed world: %s", core->failure);
    place->finished = status == STATUS_OK && core->order.kind != ORDER_STOPPED;
    actor_end(&process->actor, status == STATUS_OK ? "exit 0" : core->failure);
}

static void revoke(struct federation *federation, struct place *place)
{
    place->revoked = true;
    place->revoked_up_to = federation->hub.next_instance - 1;
    place->return_ms = draw_return_ms(federation);
}

static void repair(struct federation *federation)
{
    struct folder *folder = &federation->cached;
    if (folder->round == 0 || federation->undone_count + 2 > MOST_UNDONE) {
        return;
    }
    actor_end(&federation->hub.actor, "killed");
    federation->hub.exited = false;
    for (int64_t left = world_between(&federation->world, 1, 2); left > 0 && folder->round > 0;
         left--) {
        federation->undone[federation->undone_count++] =
            (struct content){.kind = CONTENT_WEIGHTS,
                             .round = folder->round,
                             .value = folder->weights[folder->round]};
        struct folder earlier = federation->snapshots[folder->round - 1];
        earlier.turn = folder->turn;
        earlier.privacy = folder->privacy;
        earlier.job_rounds = folder->job_rounds;
        *folder = earlier;
    }
    disk_sync(&federation->disk);
}

static void strike(struct federation *federation, enum mishap mishap, struct place *place)
{
    struct world *world = &federation->world;
    struct hub *hub = &federation->hub;
    struct process *process = &place->processes[!place->processes[0].actor.alive];
    bool by_hand = !federation->plan.supervised;
    switch (mishap) {
    case MISHAP_CRASH_HUB:
        hub->actor.fuse = (uint32_t)world_between(world, 1, 30);
        break;
    case MISHAP_CUT_POWER:
        actor_end(&hub->actor, "lost power");
        disk_lose_power(&federation->disk);
        break;
    case MISHAP_CRASH_SITE:
        process->actor.fuse = (uint32_t)world_between(world, 1, 15);
        break;
    case MISHAP_END_SITE:
        program_fail(process, STATUS_CANCELLED, "was shut down");
        break;
    case MISHAP_REPLACE_SITE:
        if (by_hand) {
            start_site(federation, place);
        }
        break;
    case MISHAP_PART_SITE:
        host_part(world, &place->host);
        break;
    case MISHAP_PART_HUB:
        host_part(world, &federation->host);
        break;
    case MISHAP_FILL_DISK:
        federation->disk.full_until_ms = world->now_ms + world_between(world, 100, 20000);
        break;
    case MISHAP_STOP:
        hub->stop_requested = true;
        break;
    case MISHAP_SUSPEND:
        hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_SUSPEND});
        break;
    case MISHAP_REPAIR:
        repair(federation);
        break;
    default:
        if (by_hand && hub->next_instance > 0) {
            revoke(federation, place);
        }
        break;
    }
}

static void on_mishap(struct actor *actor, void *parcel)
{
    static const char *const names[MISHAP_COUNT] = {[MISHAP_CRASH_HUB] = "crash the coordinator",
                                                    [MISHAP_CUT_POWER] = "cut the power",
                                                    [MISHAP_CRASH_SITE] = "crash the site",
                                                    [MISHAP_END_SITE] = "end the site",
                                                    [MISHAP_REPLACE_SITE] = "replace the site",
                                                    [MISHAP_PART_SITE] = "cut off the site",
                                                    [MISHAP_PART_HUB] = "cut off the coordinator",
                                                    [MISHAP_FILL_DISK] = "fill the disk",
                                                    [MISHAP_STOP] = "stop",
                                                    [MISHAP_SUSPEND] = "suspend",
                                                    [MISHAP_REPAIR] = "repair",
                                                    [MISHAP_REVOKE] = "revoke"};
    struct federation *federation = federation_of(actor);
    struct world *world = actor->world;
    const struct plan *plan = &federation->plan;
    (void)parcel;
    if (is_healed(federation) || plan->mishaps == 0) {
        return;
    }
    enum mishap mishap;
    do {
        mishap = (enum mishap)world_between(world, 0, MISHAP_COUNT - 1);
    } while ((plan->mishaps >> mishap & 1) == 0);
    struct place *place = &federation->places[world_between(world, 0, plan->places - 1)];
    TRACE(actor, "%s (%s)", names[mishap], place->name);
    strike(federation, mishap, place);
    actor_after(actor, world_between(world, 1, 2 * plan->mishap_every_ms), on_mishap, NULL, 0);
}

static void heal_process(struct process *process)
{
    struct federation *federation = process->federation;
    process->actor.fuse = 0;
    if (process->shape != federation->cached.shape) {
        actor_end(&process->actor, "killed, to be given the right model");
    }
    if (process->program != PROGRAM_FAILED) {
        process->busy_until_ms = 0;
    }
}

static void heal(struct federation *federation)
{
    struct world *world = &federation->world;
    TRACE(&federation->admin, "HEALS");
    federation->healed_ms = world->now_ms;
    world->weather = (struct weather){0};
    federation->plan.habits = (struct habits){0};
    federation->host = (struct host){0};
    federation->disk.full_until_ms = 0;
    federation->hub.actor.fuse = 0;
    federation->hub_return_ms = TIME_NEVER;
    for (uint32_t i = 0; i < federation->plan.places; i++) {
        struct place *place = &federation->places[i];
        place->host = (struct host){0};
        place->return_ms = TIME_NEVER;
    }
}

/* One site may stay revoked, where the default quorum lets the others go on without it. */
static bool stays_revoked(const struct federation *federation, uint32_t place)
{
    const struct rules *rules = &federation->plan.rules;
    return place == 1 && federation->synced.started && rules->quorum == 0 && rules->seed % 2 == 0 &&
           federation->synced.members[place].name[0] != '\0' && rules->sites > 1;
}

static void look_after_site(struct federation *federation, uint32_t i)
{
    struct place *place = &federation->places[i];
    int64_t now_ms = federation->world.now_ms;
    if (is_healed(federation)) {
        heal_process(&place->processes[0]);
        heal_process(&place->processes[1]);
    }
    if (is_running(place)) {
        return;
    }
    if (federation->plan.supervised) {
        if (federation->hub.actor.alive) {
            hub_on_site_exit(&federation->hub, i);
        }
        return;
    }
    bool content = place->finished && place_has_last_model(federation, i) &&
                   federation->synced.finished_with == federation->plan.rules.rounds;
    if (content || (place->revoked && stays_revoked(federation, i))) {
        return;
    }
    if (place->return_ms == TIME_NEVER) {
        place->return_ms = draw_return_ms(federation);
    }
    if (now_ms >= place->return_ms) {
        place->revoked = false;
        start_site(federation, place);
    }
}

/* False if nothing is left to do for a coordinator. */
static bool prepare_next_turn(struct federation *federation)
{
    struct world *world = &federation->world;
    struct plan *plan = &federation->plan;
    struct rules *rules = &plan->rules;
    if (!federation->hub.exited || federation->hub.exit_state != RUN_FINISHED) {
        if (!is_healed(federation) && federation->hub.actor.life > 0 && world_chance(world, 300)) {
            disk_lose_power(&federation->disk);
        }
        if (rules->quorum > 1 && rules->async.buffer == 0 && federation->hub.actor.life > 0 &&
            federation->cached.finished_with == 0 && world_chance(world, 100)) {
            rules->quorum--;
        }
        return true;
    }
    if (plan->extends) {
        plan->extends = false;
        plan->calm = false; /* Its sites are not all there when it starts. */
        rules->rounds += (uint32_t)world_between(world, 1, MOST_ROUNDS - rules->rounds);
        TRACE(&federation->admin, "raises rounds to %u", rules->rounds);
        return true;
    }
    int straggler = find_straggler(federation);
    if (straggler < 0) {
        return false;
    }
    CHECK(&federation->hub.actor, !plan->calm, "left %c without the final model", 'a' + straggler);
    rules->linger_ms = rules->linger_ms > 5000 ? rules->linger_ms : 5000;
    return true;
}

/* Nobody needs the coordinator any more. Whoever has the final model must also exit 0. */
static void await_exits(struct federation *federation)
{
    federation->over = true;
    for (uint32_t i = 0; i < federation->plan.places; i++) {
        struct place *place = &federation->places[i];
        bool can_finish = place->kept_final && place_has_last_model(federation, i) &&
                          !federation->plan.supervised;
        for (size_t p = 0; p < COUNT_OF(place->processes); p++) {
            const struct process *process = &place->processes[p];
            can_finish |= process->actor.alive && process->core.farewell == FAREWELL_DONE;
        }
        /* A process that has heard a coordinator no longer looks at its folder. */
        can_finish &= !awaits_ending(&place->processes[0]) && !awaits_ending(&place->processes[1]);
        federation->over &= place->finished || place->revoked || !can_finish;
    }
}

/* A process that was replaced and never heard of it waits until `give_up`. No coordinator stays up
 * for it, since its name has taken the final model. */
static bool only_the_replaced_wait(const struct federation *federation)
{
    bool only = federation->hub.exited && federation->hub.exit_state == RUN_FINISHED &&
                find_straggler(federation) >= 0;
    for (uint32_t place = 0; place < federation->plan.places; place++) {
        only &= !is_straggler(federation, place) || (federation->synced.members[place].dismissed &&
                                                     place_has_last_model(federation, place));
    }
    return only;
}

static void look_after_hub(struct federation *federation)
{
    struct hub *hub = &federation->hub;
    const struct plan *plan = &federation->plan;
    if (hub->actor.alive) {
        return;
    }
    if (has_settled(federation) && only_the_replaced_wait(federation)) {
        federation->over = true;
        return;
    }
    if (plan->supervised && !hub->exited) {
        end_sites(federation);
    }
    if (federation->hub_return_ms == TIME_NEVER) {
        federation->hub_return_ms = draw_return_ms(federation);
    }
    if (federation->world.now_ms < federation->hub_return_ms) {
        return;
    }
    if (!prepare_next_turn(federation)) {
        await_exits(federation);
        return;
    }
    federation->hub_return_ms = TIME_NEVER;
    if (plan->supervised) {
        end_sites(federation);
    }
    hub_start(hub);
    for (uint32_t place = 0; plan->supervised && place < plan->places; place++) {
        start_site(federation, &federation->places[place]);
    }
}

static void on_look(struct actor *actor, void *parcel)
{
    struct federation *federation = federation_of(actor);
    int64_t now_ms = actor->world->now_ms;
    (void)parcel;
    if (!is_healed(federation) && now_ms >= federation->plan.storm_ms) {
        heal(federation);
    }
    CHECK(actor, !is_healed(federation) || now_ms - federation->healed_ms < FINISHED_WITHIN_MS,
          "the run does not finish in a healed world");
    look_after_hub(federation);
    for (uint32_t place = 0; place < federation->plan.places; place++) {
        look_after_site(federation, place);
    }
    actor_after(actor, world_between(actor->world, 1, 2 * LOOK_EVERY_MS), on_look, NULL, 0);
}

static void set_up(struct federation *federation)
{
    struct world *world = &federation->world;
    federation->disk = (struct disk){.world = world,
                                     .cached = &federation->cached,
                                     .synced = &federation->synced,
                                     .size = sizeof federation->cached};
    federation->admin = (struct actor){.world = world, .name = "operator"};
    federation->hub.actor =
        (struct actor){.world = world, .host = &federation->host, .name = "coordinator"};
    federation->hub.federation = federation;
    federation->healed_ms = TIME_NEVER;
    for (uint32_t i = 0; i < MOST_PLACES; i++) {
        struct place *place = &federation->places[i];
        place->name[0] = (char)('a' + i);
        place->return_ms = TIME_NEVER;
        for (size_t p = 0; p < COUNT_OF(place->processes); p++) {
            struct process *process = &place->processes[p];
            process->actor = (struct actor){
                .world = world, .host = &place->host, .name = {place->name[0], p > 0 ? '\'' : 0}};
            process->federation = federation;
            process->place = i;
        }
    }
}

static void trace_plan(const struct federation *federation)
{
    const struct plan *plan = &federation->plan;
    const struct rules *rules = &plan->rules;
    TRACE(&federation->admin,
          "rounds %u, sites %u (%u invited), per_round %u, quorum %u, evaluate_every %u, patience "
          "%u, deadline %d, give_up %d, linger %d%s",
          rules->rounds, rules->sites, plan->places, rules->per_round, rules->quorum,
          rules->evaluate_every, rules->best.patience, (int)rules->deadline_ms,
          (int)rules->give_up_ms, (int)rules->linger_ms, plan->supervised ? ", supervised" : "");
    TRACE(&federation->admin, "buffer %u, concurrency %u, staleness %u%s", rules->async.buffer,
          rules->async.concurrency, rules->async.staleness,
          rules->selector.chosen != NULL ? ", oort" : "");
}

uint64_t federation_run(uint64_t seed, bool tracing, struct totals *totals)
{
    struct federation federation = {
        .world = {.rng = rng_derive(seed, "fault", 0), .tracing = tracing}, .totals = totals};
    struct world *world = &federation.world;
    plan_draw(&federation.plan, world);
    set_up(&federation);
    trace_plan(&federation);
    actor_start(&federation.admin);
    actor_after(&federation.admin, 0, on_look, NULL, 0);
    actor_after(&federation.admin, world_between(world, 0, federation.plan.mishap_every_ms),
                on_mishap, NULL, 0);
    while (!federation.over && world_step(world)) {
    }
    totals->virtual_ms += (uint64_t)world->now_ms;
    hub_clear(&federation.hub);
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        site_clear(&federation.places[place].processes[0]);
        site_clear(&federation.places[place].processes[1]);
    }
    world_clear(world);
    return world->rng.state ^ world->scheduled ^ federation.synced.weights[federation.synced.round];
}
