/* DiLoCo (Douillard et al., 2023): Nesterov momentum on the round's mean change. */
#include "base/limits.h"
#include "policy/strategy.h"

enum { RATE, MOMENTUM };

static const struct setting settings[] = {
    [RATE] = {"lr", "0.7", .max = LIMIT_RATE, .above_min = true},
    [MOMENTUM] = {"momentum", "0.9", .max = 1, .below_max = true},
};

static void step_diloco(const struct step *step)
{
    double rate = step->settings[RATE];
    double momentum = step->settings[MOMENTUM];
    for (size_t i = 0; i < step->count; i++) {
        double change = step->reduced[i] - step->x[i];
        step->state[i] = momentum * step->state[i] + change;
        step->x[i] += rate * (change + momentum * step->state[i]);
    }
}

const struct strategy strategy_diloco = {"diloco", SETTINGS(settings), .reduce = reduce_mean,
                                         .step = step_diloco, .slots = 1};
