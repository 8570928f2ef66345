/* Choosing the largest changes of an update, over all lossy tensors together, with error feedback.
 * For this folder only. One thread at a time. */
#ifndef ROUNDEL_TENSOR_TOPK_H
#define ROUNDEL_TENSOR_TOPK_H

#include "tensor/chunk.h"

/* Sizes are the bits of an f32's magnitude, which order as the numbers do. */
struct topk {
    uint32_t least_size; /* Larger changes are sent, */
    uint64_t ties;       /* and the next so many of just this size. */
    float *residual;     /* Of the next lossy chunk. */
};

/* Reads the update twice, and changes nothing. */
enum status topk_choose(struct chunk *chunk, const struct gather *update, float *residual,
                        struct topk *out, struct error *err);

/* For each chunk in turn, once its base has been read: writes what is to be sent of `values`, which
 * is the base's but for the chosen ones, and keeps the rest in the residual. */
void topk_thin(struct topk *topk, struct chunk *chunk, const void *values, void *out);

#endif
