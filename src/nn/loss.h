/* How wrong a network's outputs are. Any thread. */
#ifndef ROUNDEL_NN_LOSS_H
#define ROUNDEL_NN_LOSS_H

#include "data/dataset.h"

/* Sums over examples. */
struct score {
    uint64_t examples;
    double loss;
    double squared_loss; /* Of each example's own. */
    double merit;        /* Classes: right answers. Regression: absolute errors. */
};

struct guesses {
    const float *values; /* [outputs][lanes] */
    size_t outputs;
    size_t lanes;
    const uint32_t *indices; /* Which example is in each lane. */
};

/* Adds the cross-entropy if `data` has labels, else the mean squared error. Unless `gradient` is
 * NULL, fills it like `values` with the gradient of `weight` times the added loss. */
void loss_add(const struct guesses *guesses, const struct dataset *data, double weight,
              float *gradient, struct score *score);

/* Turns one example's outputs into probabilities, in place. */
void loss_softmax(float *values, size_t count);

#endif
