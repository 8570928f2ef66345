#include "policy/selector.h"

#include <string.h>

static const struct selector *const selectors[] = {&selector_all, &selector_random, &selector_tag,
                                                   &selector_oort};

const struct selector *selector_at(size_t index)
{
    return index < COUNT_OF(selectors) ? selectors[index] : NULL;
}

const struct selector *selector_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(selectors); i++) {
        if (strcmp(selectors[i]->name, name) == 0) {
            return selectors[i];
        }
    }
    return NULL;
}

const struct selector *selector_of(const struct rules *rules)
{
    if (rules->selector.chosen != NULL) {
        return rules->selector.chosen;
    }
    return rules->per_round > 0 || rules->async.buffer > 0 ? &selector_random : &selector_all;
}

bool selector_compares(const struct selector *selector)
{
    return selector != &selector_all && selector->choose != choose_at_random;
}
