/* A convolution and the 2x2 max-pooling after it, as one pass each way. One thread at a time. */
#ifndef ROUNDEL_NN_CONV_POOL_H
#define ROUNDEL_NN_CONV_POOL_H

#include "nn/layer.h"

struct conv_pool;

bool conv_pool_suits(const struct layer *conv, const struct layer *pool);

/* The layers must be open, and outlive it. NULL if memory is short. */
struct conv_pool *conv_pool_create(struct layer *conv, struct layer *pool);
void conv_pool_destroy(struct conv_pool *pair); /* NULL is fine. */

/* As the two layers in turn. `between` has room for the convolution's output, and may be used. */
void conv_pool_forward(struct conv_pool *pair, const struct pass *pass, const float *in,
                       float *between, float *out);
void conv_pool_backward(struct conv_pool *pair, const struct pass *pass, const float *in,
                        const float *out_gradient, float *in_gradient);

#endif
