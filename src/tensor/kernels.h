/* The inner loops of checking, averaging and packing. Every set gives the same bytes as the plain
 * one. Values may be unaligned. Any thread. */
#ifndef ROUNDEL_TENSOR_KERNELS_H
#define ROUNDEL_TENSOR_KERNELS_H

#include <stdint.h>

#include "tensor/dtype.h"

/* For the floating-point dtypes. */
struct float_kernels {
    const char *name;
    bool (*is_supported)(void);
    bool (*all_finite)(enum dtype dtype, const void *values, size_t count);
    /* sums += weight * values in float64, rounding the product and then the sum. */
    void (*accumulate)(enum dtype dtype, double *sums, const void *values, double weight,
                       size_t count);
    /* out = sums / total in float64, and then rounded once to `dtype`, ties to even. Only for
     * DTYPE_F64 may a sum be NaN. */
    void (*finish)(enum dtype dtype, void *out, const double *sums, double total, size_t count);

    /* changes = values - base in float64. Gives the largest magnitude among them, or infinity if
     * one is not finite. */
    double (*subtract)(enum dtype dtype, double *changes, const void *values, const void *base,
                       size_t count);
    /* units = changes / scale, rounded to whole numbers, ties to even. They must fit. */
    void (*quantize)(int8_t *units, const double *changes, double scale, size_t count);
    /* out = base + scale * units, with the roundings of `accumulate` and then of `finish`. */
    void (*add_units)(enum dtype dtype, void *out, const void *base, const int8_t *units,
                      double scale, size_t count);
};

extern const struct float_kernels float_kernels_plain;
#if defined(__x86_64__)
extern const struct float_kernels float_kernels_avx2;
extern const struct float_kernels float_kernels_avx512;
#elif defined(__aarch64__)
extern const struct float_kernels float_kernels_neon;
#endif

/* Every set that was built, from the plain one to the fastest; NULL past the end. */
const struct float_kernels *float_kernels_at(size_t index);

/* The fastest that this processor supports. */
const struct float_kernels *float_kernels_fastest(void);

/* One floating-point value, exactly. */
double float_load(enum dtype dtype, const void *value);

/* `accumulate` and `finish` for integers and bools, exactly. Any bool but 0 is true. The weights of
 * one sum add up to `total`; the sums start at zero and mean nothing to a caller. */
__extension__ typedef unsigned __int128 exact_sum;
void integers_accumulate(enum dtype dtype, exact_sum *sums, const void *values, uint64_t weight,
                         size_t count);
void integers_finish(enum dtype dtype, void *out, const exact_sum *sums, uint64_t total,
                     size_t count);

#endif
