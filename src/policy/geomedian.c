/* The geometric median, by Weiszfeld's smoothed iteration (Pillutla et al., 2022). Each estimate is
 * a weighted mean of the updates, so only its weights are kept. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "policy/cohort.h"
#include "tensor/kernels.h"

enum { ITERATIONS, TOLERANCE };

static const struct setting settings[] = {
    [ITERATIONS] = {"iterations", "100", .min = 1, .max = LIMIT_MEDIAN_ITERATIONS, .whole = true},
    [TOLERANCE] = {"tolerance", "1e-6", .max = LIMIT_RATE},
};

static const double least_distance = 1e-6;

struct estimate {
    double *shares;
    double *earlier;   /* The shares of the estimate before. */
    double *distances; /* Squared, to each update; */
    double moved;      /* and to the estimate before. */
};

static void measure(void *context, const struct changes *changes)
{
    const struct float_kernels *kernels = float_kernels_fastest();
    struct estimate *estimate = context;
    size_t length = changes->length;
    double *point = changes->spare;
    memset(point, 0, length * sizeof *point);
    for (size_t i = 0; i < changes->count; i++) {
        kernels->accumulate(DTYPE_F64, point, changes->rows + i * length, estimate->shares[i],
                            length);
    }
    for (size_t i = 0; i < changes->count; i++) {
        estimate->distances[i] += squared_distance(point, changes->rows + i * length, length);
    }
    for (size_t i = 0; i < changes->count; i++) {
        kernels->accumulate(DTYPE_F64, point, changes->rows + i * length, -estimate->earlier[i],
                            length);
    }
    for (size_t i = 0; i < length; i++) {
        estimate->moved += point[i] * point[i];
    }
}

/* Without distances, this gives the weighted mean. */
static void reweigh(const struct reduction *reduction, struct estimate *estimate)
{
    double total = 0;
    for (size_t i = 0; i < reduction->count; i++) {
        double distance = fmax(least_distance, sqrt(fmin(estimate->distances[i], DBL_MAX)));
        estimate->earlier[i] = estimate->shares[i];
        estimate->shares[i] = (double)reduction->terms[i].weight / distance;
        estimate->distances[i] = 0;
        total += estimate->shares[i];
    }
    for (size_t i = 0; i < reduction->count; i++) {
        estimate->shares[i] /= total;
    }
    estimate->moved = 0;
}

static enum status iterate(const struct reduction *reduction, struct estimate *estimate,
                           struct error *err)
{
    reweigh(reduction, estimate);
    for (size_t done = 0; done < (size_t)reduction->settings[ITERATIONS]; done++) {
        TRY(cohort_scan(reduction, measure, estimate, err));
        if (done > 0 && sqrt(estimate->moved) <= reduction->settings[TOLERANCE]) {
            break;
        }
        reweigh(reduction, estimate);
    }
    return STATUS_OK;
}

static enum status weigh_geomedian(const struct reduction *reduction, struct error *err)
{
    double *numbers = calloc(2 * reduction->count, sizeof *numbers);
    if (numbers == NULL) {
        return FAIL_MEMORY(err);
    }
    struct estimate estimate = {reduction->cohort->shares, numbers, numbers + reduction->count, 0};
    enum status status = iterate(reduction, &estimate, err);
    free(numbers);
    return status;
}

const struct strategy strategy_geomedian = {"geomedian", SETTINGS(settings),
                                            .weigh = weigh_geomedian, .reduce = reduce_shares};
