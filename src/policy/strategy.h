/* What a strategy consists of; policy/method.h runs one. A new strategy is one file and one row of
 * the table in strategy.c. Any thread.
 *
 * There are two stages. *Reduce* makes one value of the updates' values for it, so a swarm can
 * share that work out. The optional *step* then moves the model, and runs at every peer alike. Both
 * see floating-point parameters only: all else is averaged plainly.
 *
 * A strategy that compares whole updates first *weighs* them, which only a coordinator can.
 *
 * Every processor must get the same bytes. So use + - * / and sqrt, but no pow or exp. */
#ifndef ROUNDEL_POLICY_STRATEGY_H
#define ROUNDEL_POLICY_STRATEGY_H

#include "policy/site_part.h"
#include "tensor/sum.h"
#include "tensor/update.h"

enum {
    STRATEGY_BLOCK_ELEMENTS = 16 * 1024, /* The most that either stage gets at a time. */
    STRATEGY_SETTINGS_MAX = 8,
    STRATEGY_SLOTS_MAX = 3,
};

/* A number that the job may give. */
struct setting {
    const char *key;
    const char *fallback;
    double min;
    double max;
    bool above_min;
    bool below_max;
    bool whole;
};

struct summand {
    const struct update *update;
    uint64_t weight;       /* Positive. */
    const struct sum *sum; /* A relay's, in place of the update; only if method_is_sum. */
};

struct reduction {
    const double *settings;      /* In the order of the strategy's. */
    const struct summand *terms; /* In name order; at least one. */
    size_t count;
    uint64_t total;        /* Of the weights. */
    void *scratch;         /* REDUCTION_SCRATCH_BYTES, aligned for any vector. */
    struct cohort *cohort; /* See policy/cohort.h; not for a weighted mean. */
};

#define REDUCTION_SCRATCH_BYTES ((size_t)STRATEGY_BLOCK_ELEMENTS * 24)

/* Neighbouring values of one parameter. */
struct step {
    const double *settings;
    uint64_t number; /* Of steps that this parameter has taken, with this one; optimizers only. */
    double turnout;  /* See method_turnout. */
    size_t count;
    const double *reduced;
    double *x;     /* The model that the round started from; becomes the next. */
    double *state; /* `slots` numbers for each value, side by side; at first zero. Likewise. */
};

struct strategy {
    const char *name;
    const struct setting *settings;
    size_t setting_count;
    /* Writes `block->bytes`, which may be unaligned. */
    enum status (*reduce)(const struct reduction *reduction, const struct block *block, void *out,
                          struct error *err);
    void (*step)(const struct step *step); /* Or NULL. */
    size_t slots;

    /* All optional. */
    enum status (*weigh)(const struct reduction *reduction, struct error *err);
    const struct site_part *part;
    /* For the slots under CONTROL_PREFIX, which exist only with this. */
    enum status (*reduce_control)(const struct reduction *reduction, const struct block *block,
                                  void *out, struct error *err);
    uint32_t (*fewest)(const double *settings); /* Updates that a round must have, */
    uint32_t most;                              /* and may have. */
    bool unweighted; /* No site's parameters weigh more than another's. */
};

#define SETTINGS(array) .settings = (array), .setting_count = sizeof(array) / sizeof(array)[0]

/* The weighted mean, of any dtype; docs/rounds.md has the exact rule. */
enum status reduce_mean(const struct reduction *reduction, const struct block *block, void *out,
                        struct error *err);

/* That mean before its division: writes sum_width bytes for each value. */
enum status reduce_sum(const struct reduction *reduction, const struct block *block, void *out,
                       struct error *err);

extern const struct strategy strategy_fedavg;
extern const struct strategy strategy_diloco;
extern const struct strategy strategy_fedavgm;
extern const struct strategy strategy_fedadam;
extern const struct strategy strategy_fedyogi;
extern const struct strategy strategy_fedadagrad;
extern const struct strategy strategy_fedprox;
extern const struct strategy strategy_scaffold;
extern const struct strategy strategy_feddyn;
extern const struct strategy strategy_fednova;
extern const struct strategy strategy_qfedavg;
extern const struct strategy strategy_median;
extern const struct strategy strategy_trimmed_mean;
extern const struct strategy strategy_geomedian;
extern const struct strategy strategy_krum;

/* The table of strategies; NULL past its end, or for an unknown name. */
const struct strategy *strategy_at(size_t index);
const struct strategy *strategy_find(const char *name);

#endif
