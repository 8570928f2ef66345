/* FedYogi (Reddi et al., 2021): the second moment moves by steps that do not depend on its size. */
#include "policy/adaptive.h"

static const struct setting settings[] = {ADAPTIVE_SETTINGS, DECAY_SETTING("beta2", "0.99")};

static double follow(double moment, double square, double beta2)
{
    return moment - (1 - beta2) * square * ((moment > square) - (moment < square));
}

static void step_fedyogi(const struct step *step)
{
    adaptive_step(step, follow);
}

const struct strategy strategy_fedyogi = {"fedyogi", SETTINGS(settings), .reduce = reduce_mean,
                                          .step = step_fedyogi, .slots = ADAPTIVE_SLOTS};
