/* Exact means of integers. Flipping a signed value's top bit adds a power of two that makes it
 * unsigned. That offset is even, so ties round the same way, and flipping back removes it. A value
 * and the total weight are each below 2^64, so no sum overflows. */
#include <string.h>

#include "tensor/kernels.h"

static uint64_t sign_bit(enum dtype dtype)
{
    bool is_signed = dtype >= DTYPE_I64 && dtype <= DTYPE_I8;
    return is_signed ? UINT64_C(1) << (8 * dtype_width(dtype) - 1) : 0;
}

/* Inlined, so that each width gets a loop of its own. */
static inline __attribute__((always_inline)) void add_values(size_t width, uint64_t flip,
                                                             exact_sum *sums, const char *values,
                                                             uint64_t weight, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t value = 0;
        memcpy(&value, values + i * width, width);
        sums[i] += (exact_sum)(value ^ flip) * weight;
    }
}

void integers_accumulate(enum dtype dtype, exact_sum *sums, const void *values, uint64_t weight,
                         size_t count)
{
    size_t width = dtype_width(dtype);
    uint64_t flip = sign_bit(dtype);
    if (dtype == DTYPE_BOOL) {
        for (size_t i = 0; i < count; i++) {
            sums[i] += (exact_sum)(((const unsigned char *)values)[i] != 0) * weight;
        }
    } else if (width == 8) {
        add_values(8, flip, sums, values, weight, count);
    } else if (width == 4) {
        add_values(4, flip, sums, values, weight, count);
    } else if (width == 2) {
        add_values(2, flip, sums, values, weight, count);
    } else {
        add_values(1, flip, sums, values, weight, count);
    }
}

void integers_finish(enum dtype dtype, void *out, const exact_sum *sums, uint64_t total,
                     size_t count)
{
    size_t width = dtype_width(dtype);
    uint64_t flip = sign_bit(dtype);
    for (size_t i = 0; i < count; i++) {
        uint64_t mean = (uint64_t)(sums[i] / total);
        uint64_t below = (uint64_t)sums[i] - mean * total;
        uint64_t above = total - below;
        mean += (below > above) | ((below == above) & mean);
        mean ^= flip;
        memcpy((char *)out + i * width, &mean, width);
    }
}
