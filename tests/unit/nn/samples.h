/* Random inputs and comparisons for the trainer's tests. */
#ifndef ROUNDEL_TESTS_NN_SAMPLES_H
#define ROUNDEL_TESTS_NN_SAMPLES_H

#include <math.h>

#include "base/random.h"
#include "nn/kernels.h"
#include "support.h"

#define ASSERT_NEAR(actual, expected, tolerance)                                                   \
    REQUIRE(fabs((double)(actual) - (double)(expected)) <= (tolerance), "%s is %.9g, not %.9g",    \
            #actual, (double)(actual), (double)(expected))

/* Uniform in [-1, 1). NaN follows them, and spoils any result that strays past the end. */
static inline float *random_floats(struct rng *rng, size_t count)
{
    float *values = floats_create(count);
    REQUIRE(values != NULL, "out of memory");
    for (size_t i = 0; i < count + FLOATS_PER_LINE; i++) {
        values[i] = i < count ? (float)(2 * rng_uniform(rng) - 1) : NAN;
    }
    return values;
}

static inline float *copy_floats(const float *values, size_t count)
{
    float *copy = floats_create(count);
    REQUIRE(copy != NULL, "out of memory");
    return memcpy(copy, values, count * sizeof *copy);
}

#endif
