#include "policy/masks.h"

#include <math.h>
#include <string.h>

#include "tensor/kernels.h"

bool masks_among(const double *start, size_t count)
{
    return !float_kernels_fastest()->all_finite(DTYPE_F64, start, count);
}

void masks_zero(const double *start, size_t count, double *values, size_t each)
{
    for (size_t i = 0; i < count; i++) {
        if (isinf(start[i])) {
            memset(values + i * each, 0, each * sizeof *values);
        }
    }
}

bool narrow_within_range(const struct block *block, const double *values, double divisor, void *out)
{
    const struct float_kernels *kernels = float_kernels_fastest();
    if (!kernels->all_finite(DTYPE_F64, values, block->elements)) {
        return false; /* A narrower dtype's `finish` takes no NaN. */
    }
    kernels->finish(block->dtype, out, values, divisor, block->elements);
    return kernels->all_finite(block->dtype, out, block->elements);
}

bool narrow_keeping_masks(const struct block *block, const double *start, double *values,
                          double divisor, void *out)
{
    if (!masks_among(start, block->elements)) {
        return narrow_within_range(block, values, divisor, out);
    }
    masks_zero(start, block->elements, values, 1);
    if (!narrow_within_range(block, values, divisor, out)) {
        return false;
    }
    const struct float_kernels *kernels = float_kernels_fastest();
    size_t width = dtype_width(block->dtype);
    for (size_t i = 0; i < block->elements; i++) {
        if (isinf(start[i])) {
            kernels->finish(block->dtype, (char *)out + i * width, &start[i], 1, 1);
        }
    }
    return true;
}
