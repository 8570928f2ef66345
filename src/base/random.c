#include "base/random.h"

#include <assert.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

struct rng rng_derive(uint64_t seed, const char *purpose, uint64_t number)
{
    struct rng rng = {XXH64(purpose, strlen(purpose), seed)};
    rng.state = rng_next(&rng) ^ number;
    rng.state = rng_next(&rng);
    return rng;
}

uint64_t rng_next(struct rng *rng)
{
    uint64_t value = rng->state += UINT64_C(0x9E3779B97F4A7C15);
    value = (value ^ value >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ value >> 27) * UINT64_C(0x94D049BB133111EB);
    return value ^ value >> 31;
}

uint64_t rng_below(struct rng *rng, uint64_t bound)
{
    assert(bound > 0);
    uint64_t uneven = (0 - bound) % bound;
    uint64_t value;
    do {
        value = rng_next(rng);
    } while (value < uneven);
    return value % bound;
}

double rng_uniform(struct rng *rng)
{
    return (double)(rng_next(rng) >> 11) * 0x1p-53;
}

double rng_normal(struct rng *rng)
{
    double radius = sqrt(-2 * log(1 - rng_uniform(rng)));
    return radius * cos(2 * M_PI * rng_uniform(rng));
}

void rng_shuffle(struct rng *rng, uint32_t *items, size_t count)
{
    for (size_t left = count; left > 1; left--) {
        size_t chosen = rng_below(rng, left);
        uint32_t item = items[chosen];
        items[chosen] = items[left - 1];
        items[left - 1] = item;
    }
}
