/* The mean of each element without its lowest and highest values (Yin et al., 2018). */
#include "policy/ranking.h"

enum { BETA };

static const struct setting settings[] = {[BETA] = {"beta", "0.2", .max = 0.5, .below_max = true}};

static enum status reduce_trimmed(const struct reduction *reduction, const struct block *block,
                                  void *out, struct error *err)
{
    size_t dropped = (size_t)(reduction->settings[BETA] * (double)reduction->count);
    size_t most = (reduction->count - 1) / 2;
    return reduce_middle(reduction, dropped < most ? dropped : most, block, out, err);
}

const struct strategy strategy_trimmed_mean = {"trimmed_mean", SETTINGS(settings),
                                               .reduce = reduce_trimmed, .unweighted = true};
