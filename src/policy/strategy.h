/* How a round's updates become the next model. Any thread. */
#ifndef ROUNDEL_POLICY_STRATEGY_H
#define ROUNDEL_POLICY_STRATEGY_H

#include "tensor/update.h"

struct weighted_update {
    const char *site;
    uint64_t examples; /* From 1 to LIMIT_EXAMPLES. */
    const struct update *update;
};

struct aggregation {
    const struct layout *layout;
    const struct blob *weights;            /* The model that the round started from. */
    const struct weighted_update *updates; /* In name order; at least one. */
    size_t count;
};

struct strategy {
    const char *name;
    /* Writes the next weights blob, block by block: memory does not grow with the model. */
    enum status (*aggregate)(const struct aggregation *round, const struct sink *sink,
                             struct error *err);
};

/* The mean of the updates, weighted by examples; docs/arithmetic.md has the exact rule. */
extern const struct strategy strategy_fedavg;

/* The table of strategies; NULL past its end, or for an unknown name. */
const struct strategy *strategy_at(size_t index);
const struct strategy *strategy_find(const char *name);

#endif
