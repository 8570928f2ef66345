/* What the adaptive strategies of Reddi et al. (2021) share. Private to this folder. */
#ifndef ROUNDEL_POLICY_ADAPTIVE_H
#define ROUNDEL_POLICY_ADAPTIVE_H

#include <math.h>

#include "base/limits.h"
#include "policy/strategy.h"

enum { ADAPTIVE_RATE, ADAPTIVE_TAU, ADAPTIVE_BETA1, ADAPTIVE_BETA2, ADAPTIVE_SLOTS = 2 };

#define DECAY_SETTING(key, fallback) {key, fallback, .max = 1, .below_max = true}
#define ADAPTIVE_SETTINGS                                                                          \
    {"lr", "0.01", .max = LIMIT_RATE, .above_min = true},                                          \
        {"tau", "1e-3", .max = LIMIT_RATE, .above_min = true}, DECAY_SETTING("beta1", "0.9")

/* They differ in how the second moment follows the squared change. None corrects a bias. */
static inline void adaptive_step(const struct step *step,
                                 double (*follow)(double moment, double square, double beta2))
{
    const double *set = step->settings;
    for (size_t i = 0; i < step->count; i++) {
        double *state = step->state + i * ADAPTIVE_SLOTS;
        double change = step->reduced[i] - step->x[i];
        state[0] = set[ADAPTIVE_BETA1] * state[0] + (1 - set[ADAPTIVE_BETA1]) * change;
        state[1] = follow(state[1], change * change, set[ADAPTIVE_BETA2]);
        step->x[i] += set[ADAPTIVE_RATE] * state[0] / (sqrt(state[1]) + set[ADAPTIVE_TAU]);
    }
}

#endif
