#include <stdlib.h>

#include "base/array.h"
#include "base/random.h"
#include "base/sorting.h"
#include "sim/simulation_state.h"

static bool make_room(struct simulation *sim, uint32_t site)
{
    if (!array_reserve(&sim->flights, &sim->flight_capacity, site + 1, sizeof *sim->flights) ||
        !array_reserve(&sim->agenda, &sim->agenda_capacity, site + 1, sizeof *sim->agenda)) {
        return false;
    }
    while (sim->flight_count <= site) {
        sim->flights[sim->flight_count++] = (struct flight){0};
    }
    struct error ignored;
    return hub_reserve_slots(sim->hub, site + 1, &ignored) == STATUS_OK;
}

struct assignment *flight_end(struct simulation *sim, struct flight *flight)
{
    struct assignment *assignment = flight->assignment;
    if (flight->open) {
        int64_t now_ms = sim->driver.now_ms;
        sim->fetched_bytes += sim->population.fetch_bytes;
        tracing_add_engagement(sim->timeline, &flight->engagement,
                               population_workday(&sim->population, flight->engagement.client),
                               flight->fate == FATE_OFFLINE && flight->end_ms <= now_ms, now_ms);
    }
    flight->assignment = NULL;
    flight->open = false;
    return assignment;
}

void flights_close_all(struct simulation *sim)
{
    for (size_t site = 0; site < sim->flight_count; site++) {
        desk_withdraw(&sim->desk, flight_end(sim, &sim->flights[site]));
    }
}

void errands_close_all(struct simulation *sim)
{
    for (; sim->errand_first < sim->errand_count; sim->errand_first++) {
        desk_withdraw(&sim->desk, sim->errands[sim->errand_first].assignment);
    }
}

static void take_off(struct simulation *sim, struct flight *flight,
                     const struct coordinator_action *action)
{
    struct engagement engagement = coordinator_engagement(sim->hub->core, action->site);
    struct rng rng = rng_derive(sim->job->rules.seed, "arrival",
                                (uint64_t)engagement.base << 32 | engagement.client);
    *flight = (struct flight){.open = true,
                              .engagement = engagement,
                              .lot = rng_next(&rng),
                              .sync_steps = action->order.schedule.steps};
    flight->fate = population_fate(&sim->population, &engagement, &flight->end_ms);
    sim->must_plan = true;
}

static void add_errand(struct simulation *sim, struct errand errand)
{
    if (sim->errand_first == sim->errand_count) {
        sim->errand_first = sim->errand_count = 0;
    }
    if (array_reserve(&sim->errands, &sim->errand_capacity, sim->errand_count + 1, sizeof errand)) {
        sim->errands[sim->errand_count++] = errand;
    } else {
        sim->out_of_memory = true;
    }
    sim->must_plan = true;
}

static void on_order(struct simulation *sim, const struct coordinator_action *action)
{
    const struct order *order = &action->order;
    struct flight *flight = &sim->flights[action->site];
    if (order->kind == ORDER_TRAIN && !flight->open) {
        take_off(sim, flight, action);
    } else if (order->kind != ORDER_TRAIN && flight->open) {
        sim->drought.late += flight->fate == FATE_LATE && flight->end_ms <= sim->driver.now_ms;
        desk_withdraw(&sim->desk, flight_end(sim, flight));
    }
    if (order->kind == ORDER_DESCRIBE || order->kind == ORDER_FOUND) {
        add_errand(sim, (struct errand){.site = action->site, .last = true});
    } else if (order->evaluate) {
        bool sliced = !sim->workforce.scripted &&
                      coordinator_engagement(sim->hub->core, action->site).client == NO_CLIENT;
        size_t left = sliced ? site_pool_whole(sim->population.pool)->test->count : 1;
        for (; left > CENTRAL_SLICE; left -= CENTRAL_SLICE) {
            add_errand(sim, (struct errand){.site = action->site});
        }
        add_errand(sim, (struct errand){.site = action->site, .last = true});
    }
}

bool flights_act(void *simulation, const struct coordinator_action *action)
{
    struct simulation *sim = simulation;
    if (action->kind == ACTION_ANSWER) {
        sim->out_of_memory |= !make_room(sim, action->site);
        if (!sim->out_of_memory) {
            on_order(sim, action);
        }
    } else if (action->kind == ACTION_RECEIVE) {
        sim->ticket = action->ticket;
    } else if (action->kind == ACTION_DISCARD && sim->flights[action->site].saved_round > 0) {
        struct flight *flight = &sim->flights[action->site];
        logbook_drop_state(sim->logbook, flight->engagement.client, flight->saved_round);
        flight->saved_round = 0;
    }
    return action->kind == ACTION_ANSWER || action->kind == ACTION_RECEIVE;
}

/* Every client reads them, so they are kept in memory. Only a restart asks for earlier ones. */
static enum status find_weights(struct simulation *sim, uint32_t round, struct blob **out,
                                struct error *err)
{
    const struct hub *hub = sim->hub;
    uint32_t age = coordinator_view(hub->core).committed - round;
    *out = age == 0 ? hub->model.weights : hub->earlier[age - 1];
    if (*out == NULL) {
        return FAIL(err, STATUS_DAMAGED,
                    "the model of round %u, on which clients are at work, is lost; start a new run "
                    "with --dir",
                    round);
    }
    const struct blob_ref *ref = blob_ref(*out);
    if (age > 0 || ref->size > LIMIT_SIMULATED_MEMORY_BYTES) {
        return STATUS_OK;
    }
    if (!blob_ref_equal(ref, blob_ref(sim->weights))) {
        struct blob_parts parts = {.ref = *ref, .name = blob_name(*out)};
        blob_release(sim->weights);
        sim->weights = NULL;
        TRY(arena_take(&sim->desk.arena, true, &parts, err));
        enum status status = blob_read(*out, 0, (void *)parts.memory, ref->size, err);
        if (status != STATUS_OK) {
            parts.release(parts.context);
            return status;
        }
        TRY(blob_create(&parts, &sim->weights, err));
    }
    *out = sim->weights;
    return STATUS_OK;
}

/* Answers by itself where it needs no worker. */
static enum status assign(struct simulation *sim, struct client_task task, struct assignment **out,
                          struct error *err)
{
    bool is_client = task.client != NO_CLIENT;
    bool unable = task.duty == CLIENT_EVALUATE && sim->nobody_evaluates;
    if (unable || (is_client && population_is_empty(&sim->population, task.client))) {
        *out = calloc(1, sizeof **out);
        if (*out != NULL) {
            (*out)->task = task;
            (*out)->done = true;
            (*out)->answer = unable ? ANSWER_UNABLE : ANSWER_SKIPPED;
        }
    } else {
        if (task.duty == CLIENT_TRAIN || task.duty == CLIENT_EVALUATE) {
            task.frozen = sim->hub->model.frozen;
            TRY(find_weights(sim, task.committed, &task.weights, err));
        }
        *out = desk_assign(&sim->desk, &task,
                           is_client ? sim->population.state_rounds[task.client] : 0);
    }
    return *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status assign_errands(struct simulation *sim, struct error *err)
{
    const struct hub *hub = sim->hub;
    struct client_task task = {.duty = CLIENT_EVALUATE,
                               .committed = coordinator_view(hub->core).committed};
    if (hub->model.weights == NULL) {
        task.duty = hub->file != NULL ? CLIENT_DESCRIBE : CLIENT_FOUND;
    }
    for (size_t i = sim->errand_first; i < sim->errand_count; i++) {
        struct errand *errand = &sim->errands[i];
        task.client = coordinator_engagement(hub->core, errand->site).client;
        if (errand->assignment == NULL) {
            TRY(assign(sim, task, &errand->assignment, err));
        }
        task.slice = errand->last ? 0 : task.slice + 1;
    }
    return STATUS_OK;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Deadlines come first, because a restart meets all that are due before anything else. */
static int compare_ends(const void *a, const void *b, void *flights)
{
    const struct flight *left = (const struct flight *)flights + *(const uint32_t *)a;
    const struct flight *right = (const struct flight *)flights + *(const uint32_t *)b;
    int order = COMPARE(left->end_ms, right->end_ms);
    order = order != 0 ? order : COMPARE(left->fate, right->fate);
    order = order != 0 ? order : COMPARE(left->lot, right->lot);
    return order != 0 ? order : COMPARE(left->engagement.client, right->engagement.client);
}

static void update_agenda(struct simulation *sim)
{
    size_t kept = 0;
    for (size_t i = sim->agenda_first; i < sim->agenda_count; i++) {
        const struct flight *flight = &sim->flights[sim->agenda[i]];
        if (flight->open && flight->listed) {
            sim->agenda[kept++] = sim->agenda[i];
        }
    }
    sim->agenda_first = 0;
    sim->agenda_count = kept;
    for (uint32_t site = 0; site < sim->flight_count; site++) {
        if (sim->flights[site].open && !sim->flights[site].listed) {
            sim->flights[site].listed = true;
            sim->agenda[sim->agenda_count++] = site;
        }
    }
    sort_in(sim->agenda, kept, sim->agenda_count, compare_ends, sim->flights);
}

struct load {
    uint64_t work;
    uint32_t place; /* In the agenda. */
};

static int compare_loads(const void *a, const void *b)
{
    const struct load *left = a;
    const struct load *right = b;
    return left->work != right->work ? COMPARE(right->work, left->work)
                                     : COMPARE(left->place, right->place);
}

/* The longest start first, so that no worker is left alone with one at the end of the round. */
static enum status assign_flights(struct simulation *sim, struct error *err)
{
    size_t places =
        sim->crowd.overcommit > 1 ? sim->job->rules.per_round - sim->delivered : SIZE_MAX;
    struct load *loads = calloc(sim->agenda_count + 1, sizeof *loads);
    size_t count = 0;
    if (loads == NULL) {
        return FAIL_MEMORY(err);
    }
    for (uint32_t i = 0; i < sim->agenda_count && places > 0; i++) {
        const struct flight *flight = &sim->flights[sim->agenda[i]];
        uint32_t client = flight->engagement.client;
        places -= flight->fate == FATE_DELIVERS && !population_is_empty(&sim->population, client);
        if (flight->fate == FATE_DELIVERS && flight->assignment == NULL) {
            loads[count++] = (struct load){population_work(&sim->population, client), i};
        }
    }
    qsort(loads, count, sizeof *loads, compare_loads);
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        struct flight *flight = &sim->flights[sim->agenda[loads[i].place]];
        struct client_task task = {.duty = CLIENT_TRAIN,
                                   .client = flight->engagement.client,
                                   .committed = flight->engagement.base,
                                   .sync_steps = flight->sync_steps};
        task.sync_examples = population_quota(&sim->population, task.client);
        status = assign(sim, task, &flight->assignment, err);
    }
    free(loads);
    return status;
}

enum status flights_plan(struct simulation *sim, struct error *err)
{
    if (!sim->must_plan) {
        return STATUS_OK;
    }
    if (coordinator_view(sim->hub->core).open_round == 0) {
        flights_close_all(sim); /* An asynchronous run ends with clients at work. */
    }
    sim->must_plan = false;
    update_agenda(sim);
    TRY(assign_errands(sim, err));
    return assign_flights(sim, err);
}

struct flight *flights_next(struct simulation *sim)
{
    for (; sim->agenda_first < sim->agenda_count; sim->agenda_first++) {
        if (sim->flights[sim->agenda[sim->agenda_first]].open) {
            return &sim->flights[sim->agenda[sim->agenda_first]];
        }
    }
    return NULL;
}
