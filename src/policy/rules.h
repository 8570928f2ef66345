/* The part of a job that decides how rounds go. Plain data. */
#ifndef ROUNDEL_POLICY_RULES_H
#define ROUNDEL_POLICY_RULES_H

#include <stdbool.h>
#include <stdint.h>

#include "base/tags.h"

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

enum { SELECTOR_SETTINGS_MAX = 8 };

struct selector_rule {
    const struct selector *chosen; /* Or NULL; see selector_of. */
    double settings[SELECTOR_SETTINGS_MAX];
    struct tags tags;
};

/* The metric that records, with each buffered update, the commits since the model it began with. */
#define STALENESS_METRIC "staleness"

struct async_rule {
    uint32_t buffer;      /* 0 unless the run is asynchronous. */
    uint32_t concurrency; /* 0 for all. */
    uint32_t staleness;
    double rate;
};

/* In both kinds, noise has a deviation of `noise` times `clip`, and a clip of 0 means none. */
struct local_privacy {
    double clip;
    double noise;
};

struct privacy_rule {
    double clip; /* Of the first round, if it adapts. */
    double noise;
    double sampling;
    double delta;
    double budget; /* 0 for none. */
    struct {
        double rate; /* 0 unless the clip adapts. */
        double quantile;
        double deviation; /* 0 for the default; see privacy_count_deviation. */
    } adaptive;
    struct local_privacy local;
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
    struct selector_rule selector;
    struct async_rule async;
    struct privacy_rule privacy;
    bool own_strategy; /* A commit waits for the job's code in Python. */
    bool has_slots;    /* Optimizer state travels with the weights. */
};

#endif
