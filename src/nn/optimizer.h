/* torch.optim.SGD and torch.optim.Adam over one flat run of parameters. One thread at a time. */
#ifndef ROUNDEL_NN_OPTIMIZER_H
#define ROUNDEL_NN_OPTIMIZER_H

#include "base/error.h"
#include "nn/kernels.h"
#include "nn/spec.h"

struct optimizer {
    const struct train_spec *spec;
    size_t count;
    int64_t steps;
    float *first;  /* NULL for SGD without momentum. */
    float *second; /* NULL for SGD. */
};

/* Close it also on failure. */
enum status optimizer_open(struct optimizer *optimizer, const struct train_spec *spec, size_t count,
                           struct error *err);
void optimizer_close(struct optimizer *optimizer); /* All zero is fine. */

void optimizer_step(struct optimizer *optimizer, const struct kernels *kernels, double rate,
                    float *weights, const float *gradients);

#endif
