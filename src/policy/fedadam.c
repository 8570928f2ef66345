/* FedAdam (Reddi et al., 2021): the second moment is a moving mean. */
#include "policy/adaptive.h"

static const struct setting settings[] = {ADAPTIVE_SETTINGS, DECAY_SETTING("beta2", "0.99")};

static double follow(double moment, double square, double beta2)
{
    return beta2 * moment + (1 - beta2) * square;
}

static void step_fedadam(const struct step *step)
{
    adaptive_step(step, follow);
}

const struct strategy strategy_fedadam = {"fedadam", SETTINGS(settings), .reduce = reduce_mean,
                                          .step = step_fedadam, .slots = ADAPTIVE_SLOTS};
