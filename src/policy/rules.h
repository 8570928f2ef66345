/* The part of a job that decides how rounds go. Plain data. */
#ifndef ROUNDEL_POLICY_RULES_H
#define ROUNDEL_POLICY_RULES_H

#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"

struct best_rule {
    char metric[LIMIT_METRIC_NAME_BYTES + 1]; /* Empty if the job has no `best`. */
    bool maximize;
    uint32_t patience; /* Evaluations without a new best that end the run; 0 for no end. */
};

struct adaptive_rule {
    char metric[LIMIT_METRIC_NAME_BYTES + 1]; /* Empty unless `steps` adapts. */
    bool maximize;
    uint32_t least;
    uint32_t most;
};

/* When steps make a round. At most one of the first three is not 0. */
struct sync_rule {
    uint32_t steps;
    uint32_t examples; /* Of all sites together. */
    int64_t interval_ms;
    struct adaptive_rule adaptive;
};

struct rules {
    uint64_t seed;
    uint32_t rounds;
    uint32_t sites;
    uint32_t per_round;      /* 0 for all. */
    uint32_t quorum;         /* 0 for the default. */
    uint32_t fewest;         /* That the strategy needs, and so the least default quorum; or 0. */
    uint32_t evaluate_every; /* 0 for never. */
    int64_t deadline_ms;     /* 0 for auto. */
    int64_t give_up_ms;
    int64_t linger_ms;
    struct best_rule best;
    struct sync_rule sync;
    bool has_slots; /* Optimizer state travels with the weights. */
};

#endif
