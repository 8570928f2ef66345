/* FedDyn (Acar et al., 2021): FedProx's pull, offset by the sum of the site's earlier changes. */
#include "base/limits.h"
#include "policy/cohort.h"

static const struct setting settings[] = {{"alpha", "0.01", .max = LIMIT_RATE, .above_min = true}};

static void anchor(const struct site_values *values)
{
    for (size_t i = 0; i < values->count; i++) {
        values->correction[i] = values->start[i] - values->own[i];
    }
}

static void add_change(const struct site_values *values)
{
    for (size_t i = 0; i < values->count; i++) {
        values->own[i] += values->change[i];
    }
}

/* The state is the mean of what all sites remember. */
static void step_feddyn(const struct step *step)
{
    for (size_t i = 0; i < step->count; i++) {
        step->state[i] += step->turnout * (step->reduced[i] - step->x[i]);
        step->x[i] = step->reduced[i] + step->state[i];
    }
}

static const struct site_part part = {CHORE_PULL, .correct = anchor, .remember = add_change};

const struct strategy strategy_feddyn = {
    "feddyn",   SETTINGS(settings), .reduce = reduce_equally, .step = step_feddyn,
    .slots = 1, .part = &part,      .unweighted = true};
