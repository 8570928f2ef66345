/* FedProx (Li et al., 2020): each site is pulled towards the model that the round started from. */
#include <string.h>

#include "base/limits.h"
#include "policy/strategy.h"

static const struct setting settings[] = {{"mu", "0.01", .max = LIMIT_RATE}};

static void anchor(const struct site_values *values)
{
    memcpy(values->correction, values->start, values->count * sizeof *values->start);
}

static const struct site_part part = {CHORE_PULL, .correct = anchor};

const struct strategy strategy_fedprox = {"fedprox", SETTINGS(settings), .reduce = reduce_mean,
                                          .part = &part};
