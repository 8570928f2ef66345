#include "sim/population.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "policy/selector.h"

/* Without speeds, so that the clock still moves. */
enum { USUAL_WORK_MS = 1000 };

_Static_assert(DEVICE_NEVER == TIME_NEVER, "the traces' times are the clock's");

uint32_t population_places(const struct rules *rules)
{
    if (rules->privacy.clip > 0) {
        return (uint32_t)ceil(rules->privacy.sampling * rules->sites);
    }
    uint32_t places = rules->per_round + rules->async.concurrency;
    return places > 0 ? places : rules->sites;
}

/* The pool knows only the first of several files. */
static enum status measure_files(struct population *population, struct error *err)
{
    population->file_sizes = calloc(population->job->rules.sites, sizeof *population->file_sizes);
    if (population->file_sizes == NULL) {
        return FAIL_MEMORY(err);
    }
    for (uint32_t client = 0; client < population->job->rules.sites; client++) {
        struct site_data data;
        TRY(site_pool_load(population->pool, client, &data, err));
        population->file_sizes[client] = data.train->count;
        site_data_clear(&data);
    }
    return STATUS_OK;
}

static size_t size_of(const struct population *population, uint32_t client)
{
    return population->file_sizes != NULL ? population->file_sizes[client]
                                          : site_pool_size(population->pool, client);
}

/* A share is met exactly: each client is taken with the chance that the places left give it. */
static enum status find_eligible(struct population *population, struct error *err)
{
    const struct simulation_spec *spec = &population->job->simulation;
    uint32_t size = population->job->rules.sites;
    population->eligible_count = size;
    if (spec->tagged_count == 0 && spec->tagged_share == 0) {
        return STATUS_OK;
    }
    uint32_t count = spec->tagged_count > 0 ? (uint32_t)spec->tagged_count
                                            : (uint32_t)fmax(1, round(spec->tagged_share * size));
    population->eligible_count = count;
    population->eligible = calloc(count, sizeof *population->eligible);
    if (population->eligible == NULL) {
        return FAIL_MEMORY(err);
    }
    if (spec->tagged_count > 0) {
        memcpy(population->eligible, spec->tagged, count * sizeof *spec->tagged);
        return STATUS_OK;
    }
    struct rng rng = rng_derive(population->job->rules.seed, "tagged", 0);
    for (uint32_t client = 0, taken = 0; taken < count; client++) {
        if (rng_below(&rng, size - client) < count - taken) {
            population->eligible[taken++] = client;
        }
    }
    return STATUS_OK;
}

static uint32_t device_of(const struct population *population, uint32_t client)
{
    return site_pool_origin(population->pool, client);
}

/* Examples a millisecond. Devices without speeds are all equally fast. */
static double rate_of(const struct population *population, uint32_t client)
{
    const double fastest_ms = 1e-6;
    return 1 /
           fmax(devices_example_ms(population->devices, device_of(population, client)), fastest_ms);
}

/* Clients take turns, so they cannot count together. Each trains for as long as a round's worth of
 * average devices would take over the examples. */
static double find_stint_ms(const struct population *population)
{
    const struct rules *rules = &population->job->rules;
    if (rules->sync.examples == 0) {
        return (double)rules->sync.interval_ms;
    }
    uint32_t count = population->eligible_count;
    double rate = 0;
    for (uint32_t i = 0; i < count; i++) {
        rate += rate_of(population, population->eligible != NULL ? population->eligible[i] : i);
    }
    return (double)rules->sync.examples /
           (rate * fmin((double)population_places(rules) / count, 1));
}

/* The arrays by client are never written as a whole, so their pages cost nothing until used. */
enum status population_open(struct population *population, const struct job *job,
                            const struct logger *logger, struct error *err)
{
    size_t size = job->rules.sites;
    bool learns = selector_of(&job->rules)->learn != NULL;
    *population = (struct population){
        .job = job,
        .next_online_ms = TIME_NEVER,
        .state_rounds = calloc(size, sizeof *population->state_rounds),
        .known = learns ? calloc(size, sizeof *population->known) : NULL,
        .tried = calloc(size, sizeof *population->tried),
        .included = calloc(size, sizeof *population->included),
        .marks = calloc(size, sizeof *population->marks),
        .drawn = calloc(size, sizeof *population->drawn),
    };
    if (population->state_rounds == NULL || (learns && population->known == NULL) ||
        population->tried == NULL || population->included == NULL || population->marks == NULL ||
        population->drawn == NULL) {
        return FAIL_MEMORY(err);
    }
    TRY(find_eligible(population, err));
    TRY(site_pool_create(job, logger, &population->pool, err));
    if (job->network.layer_count > 0 && job->data_path_count > 1) {
        TRY(measure_files(population, err));
    }
    TRY(devices_create(&job->simulation.devices, job->rules.seed, logger, &population->devices,
                       err));
    population->stint_ms = find_stint_ms(population);
    if (trace_is_given(&job->simulation.devices.speeds) &&
        job->data.partition.kind == PARTITION_NONE && population_work(population, 0) == 0) {
        log_write(logger, LOG_WARNING, NULL,
                  "the job does not say how much the script trains, so that takes no simulated "
                  "time; set \"simulation.work\" to its examples in a round");
    }
    return STATUS_OK;
}

void population_close(struct population *population)
{
    site_pool_destroy(population->pool);
    devices_destroy(population->devices);
    free(population->eligible);
    free(population->file_sizes);
    free(population->state_rounds);
    free(population->old_states);
    free(population->known);
    free(population->tried);
    free(population->included);
    free(population->marks);
    free(population->drawn);
}

bool population_is_empty(const struct population *population, uint32_t client)
{
    return population->job->data.partition.kind != PARTITION_NONE &&
           size_of(population, client) == 0;
}

uint64_t population_quota(const struct population *population, uint32_t client)
{
    if (population->stint_ms == 0) {
        return 0;
    }
    double examples = round(population->stint_ms * rate_of(population, client));
    return (uint64_t)fmin(fmax(examples, 1), (double)LIMIT_EXAMPLES);
}

uint64_t population_work(const struct population *population, uint32_t client)
{
    const struct train_spec *train = &population->job->train;
    uint64_t size = size_of(population, client);
    if (population->job->network.layer_count == 0) {
        uint64_t work = population->job->simulation.work;
        work = work > 0 ? work : population_quota(population, client);
        return work > 0 ? work : size;
    }
    return train->steps > 0 ? train->steps * (size < train->batch ? size : train->batch)
                            : train->epochs * size;
}

static int64_t work_ms(const struct population *population, uint32_t client)
{
    if (!trace_is_given(&population->job->simulation.devices.speeds)) {
        return USUAL_WORK_MS;
    }
    int64_t took_ms = devices_work_ms(population->devices, device_of(population, client),
                                      population_work(population, client),
                                      population->fetch_bytes + population->send_bytes);
    return took_ms > 0 ? took_ms : 1;
}

struct workday population_workday(const struct population *population, uint32_t client)
{
    uint32_t device = device_of(population, client);
    struct workday day = {devices_work_ms(population->devices, device, 0, population->fetch_bytes),
                          devices_work_ms(population->devices, device, 0, population->send_bytes),
                          work_ms(population, client)};
    if (day.send_ms > day.total_ms - day.fetch_ms) {
        day.send_ms = day.total_ms - day.fetch_ms; /* Each was rounded up. */
    }
    return day;
}

/* As in FedScale, a client counts if it is online at the moment that it finishes. */
enum fate population_fate(const struct population *population, const struct engagement *engagement,
                          int64_t *out_ms)
{
    int64_t allowed_ms = population->job->rules.deadline_ms;
    uint32_t device = device_of(population, engagement->client);
    enum fate fate = FATE_DELIVERS;
    *out_ms = engagement->asked_ms + work_ms(population, engagement->client);
    if (!devices_online(population->devices, device, *out_ms)) {
        fate = FATE_OFFLINE;
        *out_ms = devices_next_offline(population->devices, device, engagement->asked_ms);
    }
    if (allowed_ms > 0 && *out_ms >= engagement->asked_ms + allowed_ms) {
        fate = FATE_LATE;
        *out_ms = engagement->asked_ms + allowed_ms;
    }
    return fate;
}

/* Some clients to draw from: those of `list`, or with NULL the first `count`. */
struct urn {
    const uint32_t *list;
    size_t count;
    int64_t now_ms;
    struct rng *rng;
};

static uint32_t urn_at(const struct urn *urn, size_t index)
{
    return urn->list != NULL ? urn->list[index] : (uint32_t)index;
}

/* Looks at everyone, and keeps a uniform sample as it goes. */
static void draw_by_scanning(struct population *population, const struct urn *urn, size_t wanted)
{
    struct client *places = population->drawn + population->drawn_count;
    size_t online = 0;
    int64_t next_ms = TIME_NEVER;
    for (size_t i = 0; i < urn->count; i++) {
        uint32_t client = urn_at(urn, i);
        if (population->marks[client] == population->mark) {
            continue;
        }
        int64_t at_ms =
            devices_next_online(population->devices, device_of(population, client), urn->now_ms);
        if (at_ms > urn->now_ms) {
            next_ms = at_ms < next_ms ? at_ms : next_ms;
            continue;
        }
        size_t place = online < wanted ? online : rng_below(urn->rng, online + 1);
        online++;
        if (place < wanted) {
            places[place].number = client;
        }
    }
    population->next_online_ms = online < wanted ? next_ms : TIME_NEVER;
    for (size_t i = 0; i < online && i < wanted; i++) {
        population->marks[places[i].number] = population->mark;
        population->drawn_count++;
    }
}

/* Until `total` are drawn. It guesses for as long as that is cheaper than looking at everyone. */
static void draw(struct population *population, const struct urn *urn, size_t total)
{
    size_t guesses = total - population->drawn_count < urn->count / 2 ? urn->count : 0;
    population->next_online_ms = TIME_NEVER;
    for (; guesses > 0 && population->drawn_count < total; guesses--) {
        uint32_t client = urn_at(urn, rng_below(urn->rng, urn->count));
        /* In this order, as the marks of a million clients are not in the cache. */
        if (devices_online(population->devices, device_of(population, client), urn->now_ms) &&
            population->marks[client] != population->mark) {
            population->marks[client] = population->mark;
            population->drawn[population->drawn_count++].number = client;
        }
    }
    if (population->drawn_count < total) {
        draw_by_scanning(population, urn, total - population->drawn_count);
    }
}

/* It jumps from one who is drawn to the next, as the gaps between them are geometric. */
static void draw_sample(struct population *population, const struct urn *urn)
{
    double chance = population->job->rules.privacy.sampling;
    for (size_t client = 0;; client++) {
        double gap = chance < 1 ? floor(log(1 - rng_uniform(urn->rng)) / log1p(-chance)) : 0;
        if (gap >= (double)(urn->count - client)) {
            return;
        }
        client += (size_t)gap;
        if (devices_online(population->devices, device_of(population, (uint32_t)client),
                           urn->now_ms)) {
            population->drawn[population->drawn_count++].number = (uint32_t)client;
        }
    }
}

/* Of a client that it has not tried, a selector learns its size and its device, as in FedScale. */
static struct experience experience_of(const struct population *population, uint32_t client)
{
    if (population->known != NULL && population->known[client].last_round > 0) {
        return population->known[client];
    }
    return (struct experience){.utility = fmin((double)size_of(population, client),
                                               (double)population_work(population, client)),
                               .took_ms = work_ms(population, client)};
}

static void draw_for(struct population *population, const struct summons *summons)
{
    size_t size = population->job->rules.sites;
    struct rng rng = rng_derive(population->job->rules.seed, "clients",
                                (uint64_t)summons->seated_count << 32 | summons->round);
    rng = rng_derive(rng_next(&rng), "clock", (uint64_t)summons->now_ms);
    if (summons->kind == SUMMON_SAMPLE) {
        rng = rng_derive(population->job->rules.seed, "sample", summons->round);
        draw_sample(population, &(struct urn){NULL, size, summons->now_ms, &rng});
        return;
    }
    if (++population->mark == 0) {
        memset(population->marks, 0, size * sizeof *population->marks);
        population->mark++;
    }
    for (size_t i = 0; i < summons->seated_count; i++) {
        population->marks[summons->seated[i]] = population->mark;
    }
    size_t total = summons->wanted;
    if (summons->kind == SUMMON_POOL) {
        size_t most = population->job->simulation.candidates > 0
                          ? population->job->simulation.candidates
                          : LIMIT_CANDIDATES;
        total = 2 * total > most ? 2 * total : most;
        draw(population,
             &(struct urn){population->tried, population->tried_count, summons->now_ms, &rng},
             total / 2);
    }
    draw(population,
         &(struct urn){population->eligible, population->eligible_count, summons->now_ms, &rng},
         total);
}

size_t population_summon(void *context, const struct summons *summons, const struct client **out)
{
    struct population *population = context;
    population->drawn_count = 0;
    if (summons->kind != SUMMON_LAST) {
        draw_for(population, summons);
    }
    for (size_t i = 0; summons->kind == SUMMON_LAST && i < population->included_count; i++) {
        population->drawn[population->drawn_count++].number = population->included[i];
    }
    for (size_t i = 0; summons->kind == SUMMON_POOL && i < population->drawn_count; i++) {
        population->drawn[i].experience = experience_of(population, population->drawn[i].number);
    }
    *out = population->drawn;
    return population->drawn_count;
}

static bool is_out_of_reach(const struct population *population, const struct old_state *old,
                            uint32_t committed)
{
    return (uint64_t)old->replaced_in + population->job->keep <= (uint64_t)committed + 1;
}

static enum status learn_inclusion(struct population *population, const struct client_note *note,
                                   uint32_t round, struct error *err)
{
    uint32_t *state_round = &population->state_rounds[note->client];
    population->included[population->included_count++] = note->client;
    if (*state_round > 0) {
        if (!array_reserve(&population->old_states, &population->old_capacity,
                           population->old_count + 1, sizeof *population->old_states)) {
            return FAIL_MEMORY(err);
        }
        population->old_states[population->old_count++] =
            (struct old_state){note->client, *state_round, round};
    }
    if (*state_round != note->state_round) {
        *state_round = (uint32_t)note->state_round;
    }
    return STATUS_OK;
}

enum status population_learn(struct population *population, const struct logbook_page *page,
                             struct error *err)
{
    population->included_count = 0;
    for (size_t i = 0; i < page->note_count; i++) {
        const struct client_note *note = &page->notes[i];
        if (note->client >= population->job->rules.sites ||
            population->included_count == population->job->rules.sites) {
            return FAIL(err, STATUS_DAMAGED,
                        "round %u had clients that the job lacks; restore the run's folder from a "
                        "copy, or start a new run with --dir",
                        page->round);
        }
        if (note->included) {
            TRY(learn_inclusion(population, note, page->round, err));
        }
        if (note->learnt && population->known != NULL && note->experience.last_round > 0) {
            if (population->known[note->client].last_round == 0) {
                population->tried[population->tried_count++] = note->client;
            }
            population->known[note->client] = note->experience;
        }
    }
    return STATUS_OK;
}

static int compare_old_states(const void *a, const void *b)
{
    const struct old_state *left = a;
    const struct old_state *right = b;
    return left->client != right->client
               ? (left->client > right->client ? 1 : -1)
               : (left->round > right->round) - (left->round < right->round);
}

static bool is_kept(void *context, uint32_t client, uint32_t round)
{
    const struct population *population = context;
    return (client < population->job->rules.sites && population->state_rounds[client] == round) ||
           (population->old_count > 0 &&
            bsearch(&(struct old_state){client, round, 0}, population->old_states,
                    population->old_count, sizeof(struct old_state), compare_old_states) != NULL);
}

enum status population_tidy(struct population *population, const struct logbook *logbook,
                            uint32_t committed, bool sweep, struct error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < population->old_count; i++) {
        const struct old_state *old = &population->old_states[i];
        if (!is_out_of_reach(population, old, committed)) {
            population->old_states[kept++] = *old;
        } else if (!sweep) {
            logbook_drop_state(logbook, old->client, old->round);
        }
    }
    population->old_count = kept;
    if (sweep && kept > 0) {
        qsort(population->old_states, kept, sizeof(struct old_state), compare_old_states);
    }
    return sweep ? logbook_sweep(logbook, is_kept, population, err) : STATUS_OK;
}
