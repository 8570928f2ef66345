/* FedAvgM (Hsu et al., 2019): momentum on the round's mean change. */
#include "base/limits.h"
#include "policy/strategy.h"

enum { RATE, MOMENTUM };

static const struct setting settings[] = {
    [RATE] = {"lr", "1", .max = LIMIT_RATE, .above_min = true},
    [MOMENTUM] = {"momentum", "0.9", .max = 1, .below_max = true},
};

static void step_fedavgm(const struct step *step)
{
    for (size_t i = 0; i < step->count; i++) {
        step->state[i] =
            step->settings[MOMENTUM] * step->state[i] + (step->reduced[i] - step->x[i]);
        step->x[i] += step->settings[RATE] * step->state[i];
    }
}

const struct strategy strategy_fedavgm = {"fedavgm", SETTINGS(settings), .reduce = reduce_mean,
                                          .step = step_fedavgm, .slots = 1};
