/* Repeatable random streams. Never for secrets. Stored runs depend on these exact sequences. */
#ifndef ROUNDEL_BASE_RANDOM_H
#define ROUNDEL_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* SplitMix64. Any value is a good state. */
struct rng {
    uint64_t state;
};

/* A stream fixed by a seed, what it is for, and a number such as the round. */
struct rng rng_derive(uint64_t seed, const char *purpose, uint64_t number);

uint64_t rng_next(struct rng *rng);

/* Uniform in [0, bound), without bias. `bound` is positive. */
uint64_t rng_below(struct rng *rng, uint64_t bound);

/* Uniform in [0, 1). */
double rng_uniform(struct rng *rng);

double rng_normal(struct rng *rng);

void rng_shuffle(struct rng *rng, uint32_t *items, size_t count);

#endif
