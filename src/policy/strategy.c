#include "policy/strategy.h"

#include <string.h>

#include "base/text.h"

static const struct strategy *const strategies[] = {
    &strategy_fedavg,       &strategy_diloco,     &strategy_fedavgm, &strategy_fedadam,
    &strategy_fedyogi,      &strategy_fedadagrad, &strategy_fedprox, &strategy_scaffold,
    &strategy_feddyn,       &strategy_fednova,    &strategy_qfedavg, &strategy_median,
    &strategy_trimmed_mean, &strategy_geomedian,  &strategy_krum,
};

const struct strategy *strategy_at(size_t index)
{
    return index < COUNT_OF(strategies) ? strategies[index] : NULL;
}

const struct strategy *strategy_find(const char *name)
{
    for (size_t i = 0; strategy_at(i) != NULL; i++) {
        if (strcmp(strategy_at(i)->name, name) == 0) {
            return strategy_at(i);
        }
    }
    return NULL;
}
