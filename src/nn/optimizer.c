#include "nn/optimizer.h"

#include <math.h>
#include <stdlib.h>

enum status optimizer_open(struct optimizer *optimizer, const struct train_spec *spec, size_t count,
                           struct error *err)
{
    bool needs_second = spec->optimizer == OPTIMIZER_ADAM;
    bool needs_first = needs_second || spec->momentum != 0;
    *optimizer = (struct optimizer){
        .spec = spec,
        .count = count,
        .first = needs_first ? floats_create(count) : NULL,
        .second = needs_second ? floats_create(count) : NULL,
    };
    if ((needs_first && optimizer->first == NULL) || (needs_second && optimizer->second == NULL)) {
        return FAIL_MEMORY(err);
    }
    return STATUS_OK;
}

void optimizer_close(struct optimizer *optimizer)
{
    free(optimizer->first);
    free(optimizer->second);
}

void optimizer_step(struct optimizer *optimizer, const struct kernels *kernels, double rate,
                    float *weights, const float *gradients)
{
    const struct train_spec *spec = optimizer->spec;
    struct descent descent = {
        .count = optimizer->count,
        .weights = weights,
        .gradients = gradients,
        .first = optimizer->first,
        .second = optimizer->second,
        .weight_decay = (float)spec->weight_decay,
    };
    double steps = (double)++optimizer->steps;
    if (spec->optimizer == OPTIMIZER_SGD) {
        descent.rate = (float)rate;
        descent.momentum = (float)spec->momentum;
        kernels->sgd(&descent);
        return;
    }
    descent.rate = (float)(rate / (1 - pow(spec->beta1, steps)));
    descent.first_gain = (float)(1 - spec->beta1);
    descent.second_keep = (float)spec->beta2;
    descent.second_gain = (float)(1 - spec->beta2);
    descent.root_scale = (float)(1 / sqrt(1 - pow(spec->beta2, steps)));
    descent.eps = (float)spec->eps;
    kernels->adam(&descent);
}
