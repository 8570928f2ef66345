/* FedAdagrad (Reddi et al., 2021): the second moment is a sum. */
#include "policy/adaptive.h"

static const struct setting settings[] = {ADAPTIVE_SETTINGS};

static double follow(double moment, double square, double beta2)
{
    (void)beta2;
    return moment + square;
}

static void step_fedadagrad(const struct step *step)
{
    adaptive_step(step, follow);
}

const struct strategy strategy_fedadagrad = {"fedadagrad", SETTINGS(settings),
                                             .reduce = reduce_mean, .step = step_fedadagrad,
                                             .slots = ADAPTIVE_SLOTS};
