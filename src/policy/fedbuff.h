/* FedBuff (Nguyen et al., 2022): how a buffer of updates from different models makes the next one.
 * Work goes block by block, so memory does not grow with the model. Any thread. */
#ifndef ROUNDEL_POLICY_FEDBUFF_H
#define ROUNDEL_POLICY_FEDBUFF_H

#include "policy/strategy.h"

struct buffered_update {
    const struct update *update;
    uint64_t examples;       /* Positive. They weigh only what is not a parameter. */
    const struct blob *base; /* The weights that it started from, */
    uint32_t staleness;      /* and the commits since. */
};

struct full_buffer {
    const struct layout *layout;
    const struct blob *weights;            /* The last model's. */
    const struct buffered_update *updates; /* In name order; at least one. */
    size_t count;
    double rate;
};

/* Writes the next weights. A step that overflows fails, naming the tensor. */
enum status fedbuff_write(const struct full_buffer *buffer, const struct sink *sink,
                          struct error *err);

#endif
