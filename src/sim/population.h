/* All clients of a simulation: how long each takes, when it is online, and what earlier rounds have
 * left of it. A client that has never been asked costs eight bytes, and a draw takes time in
 * proportion to those it gives, unless too few are online. One thread at a time. */
#ifndef ROUNDEL_SIM_POPULATION_H
#define ROUNDEL_SIM_POPULATION_H

#include "data/devices.h"
#include "node/site_pool.h"
#include "sim/logbook.h"

/* A client's state that a later one has replaced, but to which a repair may return. */
struct old_state {
    uint32_t client;
    uint32_t round;
    uint32_t replaced_in;
};

struct population {
    const struct job *job;
    struct site_pool *pool;
    struct devices *devices;
    uint32_t *eligible; /* Those with the selector's tags; NULL for everyone. */
    uint32_t eligible_count;
    double stint_ms;      /* How long each trains under sync.examples or sync.interval; else 0. */
    size_t *file_sizes;   /* By client, if each has a file of its own; else NULL. */
    uint64_t fetch_bytes; /* Of one client in one round. Both are the caller's to set. */
    uint64_t send_bytes;

    /* If the last draw came short: when the next of the others is online. Else TIME_NEVER. */
    int64_t next_online_ms;

    uint32_t *state_rounds; /* By client; see logbook_save_state. */
    struct old_state *old_states;
    size_t old_count;
    size_t old_capacity;

    struct experience *known; /* By client; NULL unless the selector learns. */
    uint32_t *tried;
    size_t tried_count;
    uint32_t *included; /* In the last round. */
    size_t included_count;

    uint32_t *marks; /* By client: `mark` if it is seated or drawn already. */
    uint32_t mark;
    struct client *drawn;
    size_t drawn_count;
};

/* How many clients are asked at a time, before overcommitment; under central privacy, on average.
 */
uint32_t population_places(const struct rules *rules);

/* Reads the job's data and traces. Close it also on failure. */
enum status population_open(struct population *population, const struct job *job,
                            const struct logger *logger, struct error *err);
void population_close(struct population *population);

/* For struct crowd; `context` is the population. */
size_t population_summon(void *context, const struct summons *summons, const struct client **out);

/* Takes in a round's page, old or new. */
enum status population_learn(struct population *population, const struct logbook_page *page,
                             struct error *err);

/* Drops the states that no kept round has, now that `committed` is the last; and with `sweep` also
 * any that no round ever had. */
enum status population_tidy(struct population *population, const struct logbook *logbook,
                            uint32_t committed, bool sweep, struct error *err);

/* Whether the job says that the client has no examples. */
bool population_is_empty(const struct population *population, uint32_t client);

/* After how many examples the client submits, under sync.examples or sync.interval; else 0. */
uint64_t population_quota(const struct population *population, uint32_t client);

/* How many examples the client goes through in a round, each as often as it is used. */
uint64_t population_work(const struct population *population, uint32_t client);

/* How long a round takes the client, if nothing intervenes. */
struct workday {
    int64_t fetch_ms;
    int64_t send_ms;
    int64_t total_ms;
};

struct workday population_workday(const struct population *population, uint32_t client);

enum fate { FATE_LATE, FATE_OFFLINE, FATE_DELIVERS };

/* What becomes of an engagement, and when. */
enum fate population_fate(const struct population *population, const struct engagement *engagement,
                          int64_t *out_ms);

#endif
