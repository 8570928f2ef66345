/* The weighted mean. */
#include <assert.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "policy/strategy.h"
#include "tensor/kernels.h"

struct scratch {
    union {
        double floats[STRATEGY_BLOCK_ELEMENTS];
        exact_sum integers[STRATEGY_BLOCK_ELEMENTS];
    } sums;
    char values[STRATEGY_BLOCK_ELEMENTS * sizeof(double)];
};

static_assert(sizeof(struct scratch) <= REDUCTION_SCRATCH_BYTES, "the sums must fit");

static enum status sum_floats(const struct reduction *mean, const struct float_kernels *kernels,
                              const struct block *block, double scale, struct error *err)
{
    struct scratch *scratch = mean->scratch;
    memset(scratch->sums.floats, 0, block->elements * sizeof(double));
    for (size_t i = 0; i < mean->count; i++) {
        const void *values;
        if (mean->terms[i].sum != NULL) {
            TRY(sum_add(mean->terms[i].sum, block, scale, &scratch->sums, err));
            continue;
        }
        TRY(update_view(mean->terms[i].update, block, scratch->values, &values, err));
        kernels->accumulate(block->dtype, scratch->sums.floats, values,
                            (double)mean->terms[i].weight * scale, block->elements);
    }
    return STATUS_OK;
}

/* A weighted sum of finite F64 values can overflow, although their mean cannot. Scaling by a power
 * of two changes no digit, and this one is small enough for any round's examples. What is still
 * infinite then is an infinity that passes through. */
static enum status redo_overflows(const struct reduction *mean, const struct float_kernels *kernels,
                                  const struct block *block, char *out, struct error *err)
{
    const double scale = 0x1p-66;
    const struct scratch *scratch = mean->scratch;
    TRY(sum_floats(mean, kernels, block, scale, err));
    for (size_t i = 0; i < block->elements; i++, out += sizeof(double)) {
        if (!isfinite(float_load(DTYPE_F64, out))) {
            double value = scratch->sums.floats[i] / (double)mean->total;
            if (isfinite(value)) {
                value = copysign(fmin(fabs(value) / scale, DBL_MAX), value);
            }
            memcpy(out, &value, sizeof value);
        }
    }
    return STATUS_OK;
}

static enum status average_floats(const struct reduction *mean, const struct block *block,
                                  char *out, struct error *err)
{
    const struct float_kernels *kernels = float_kernels_fastest();
    const struct scratch *scratch = mean->scratch;
    TRY(sum_floats(mean, kernels, block, 1, err));
    kernels->finish(block->dtype, out, scratch->sums.floats, (double)mean->total, block->elements);
    if (block->dtype == DTYPE_F64 && !kernels->all_finite(DTYPE_F64, out, block->elements)) {
        return redo_overflows(mean, kernels, block, out, err);
    }
    return STATUS_OK;
}

static enum status sum_integers(const struct reduction *mean, const struct block *block,
                                struct error *err)
{
    struct scratch *scratch = mean->scratch;
    memset(scratch->sums.integers, 0, block->elements * sizeof(exact_sum));
    for (size_t i = 0; i < mean->count; i++) {
        const void *values;
        if (mean->terms[i].sum != NULL) {
            TRY(sum_add(mean->terms[i].sum, block, 1, &scratch->sums, err));
            continue;
        }
        TRY(update_view(mean->terms[i].update, block, scratch->values, &values, err));
        integers_accumulate(block->dtype, scratch->sums.integers, values, mean->terms[i].weight,
                            block->elements);
    }
    return STATUS_OK;
}

static enum status average_integers(const struct reduction *mean, const struct block *block,
                                    char *out, struct error *err)
{
    const struct scratch *scratch = mean->scratch;
    TRY(sum_integers(mean, block, err));
    integers_finish(block->dtype, out, scratch->sums.integers, mean->total, block->elements);
    return STATUS_OK;
}

enum status reduce_mean(const struct reduction *reduction, const struct block *block, void *out,
                        struct error *err)
{
    return dtype_is_float(block->dtype) ? average_floats(reduction, block, out, err)
                                        : average_integers(reduction, block, out, err);
}

enum status reduce_sum(const struct reduction *reduction, const struct block *block, void *out,
                       struct error *err)
{
    const struct scratch *scratch = reduction->scratch;
    TRY(dtype_is_float(block->dtype) ? sum_floats(reduction, float_kernels_fastest(), block, 1, err)
                                     : sum_integers(reduction, block, err));
    memcpy(out, &scratch->sums, block->elements * sum_width(block->dtype));
    return STATUS_OK;
}

const struct strategy strategy_fedavg = {.name = "fedavg", .reduce = reduce_mean};
