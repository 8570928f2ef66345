/* The loops that all vector kernels share. A file for one instruction set defines LANES, the
 * doubles in a register, and TARGET, the attribute that enables the set; includes this; and then
 * defines the five conversions declared below. Tails go to the plain kernels. */
#ifndef ROUNDEL_TENSOR_KERNELS_VECTOR_H
#define ROUNDEL_TENSOR_KERNELS_VECTOR_H

#include <math.h>
#include <string.h>

#include "tensor/kernels.h"

/* Inlined with a constant dtype, so that each dtype gets a loop of its own. */
#define INLINE static inline __attribute__((always_inline)) TARGET
#define FOR_DTYPE(loop, ...)                                                                       \
    (dtype == DTYPE_F64   ? loop(DTYPE_F64, __VA_ARGS__)                                           \
     : dtype == DTYPE_F32 ? loop(DTYPE_F32, __VA_ARGS__)                                           \
     : dtype == DTYPE_F16 ? loop(DTYPE_F16, __VA_ARGS__)                                           \
                          : loop(DTYPE_BF16, __VA_ARGS__))

typedef double doubles __attribute__((vector_size(LANES * 8)));
typedef uint64_t words __attribute__((vector_size(LANES * 8)));
typedef int64_t signed_words __attribute__((vector_size(LANES * 8)));
typedef float floats __attribute__((vector_size(LANES * 4)));
typedef uint32_t float_bits __attribute__((vector_size(LANES * 4)));

/* Reads LANES values of F32, F16 or BF16. */
INLINE doubles widen(enum dtype dtype, const char *values);
/* Rounds to nearest, ties to even, and writes LANES values. */
INLINE void store_f16(char *out, floats values);
/* Writes each lane, which is below 2^16, as 16 bits. */
INLINE void store_low_halves(char *out, float_bits bits);
/* Read and write LANES whole numbers. Writing rounds to nearest, ties to even. */
INLINE doubles load_units(const int8_t *units);
INLINE void store_units(int8_t *out, doubles values);

INLINE size_t width_of(enum dtype dtype)
{
    return dtype == DTYPE_F64 ? 8 : (dtype == DTYPE_F32 ? 4 : 2);
}

INLINE doubles load(enum dtype dtype, const char *values)
{
    if (dtype != DTYPE_F64) {
        return widen(dtype, values);
    }
    doubles loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

/* Processors reach 16 bits only by way of F32, and rounding twice can break a tie that was none. So
 * first keep 13 bits, two more than F16 has, and set the last of them if any further one was set.
 * F32 holds that exactly, down to where BF16 has long rounded to zero, and the one rounding that
 * follows still sees on which side of a tie the value lay. */
INLINE floats round_to_odd(doubles values)
{
    const uint64_t dropped = (UINT64_C(1) << 40) - 1;
    words bits = (words)values;
    bits = (bits | ((bits & dropped) + dropped)) & ~dropped;
    return __builtin_convertvector((doubles)bits, floats);
}

INLINE void narrow(enum dtype dtype, char *out, doubles values)
{
    if (dtype == DTYPE_F64) {
        memcpy(out, &values, sizeof values);
    } else if (dtype == DTYPE_F32) {
        floats singles = __builtin_convertvector(values, floats);
        memcpy(out, &singles, sizeof singles);
    } else if (dtype == DTYPE_F16) {
        store_f16(out, round_to_odd(values));
    } else {
        float_bits bits = (float_bits)round_to_odd(values);
        store_low_halves(out, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    }
}

INLINE void accumulate_as(enum dtype dtype, double *sums, const char *values, double weight,
                          size_t count)
{
    size_t width = width_of(dtype);
    size_t done = 0;
    for (; done + LANES <= count; done += LANES) {
        doubles sum;
        memcpy(&sum, sums + done, sizeof sum);
        sum += weight * load(dtype, values + done * width);
        memcpy(sums + done, &sum, sizeof sum);
    }
    float_kernels_plain.accumulate(dtype, sums + done, values + done * width, weight, count - done);
}

static TARGET void accumulate(enum dtype dtype, double *sums, const void *values, double weight,
                              size_t count)
{
    FOR_DTYPE(accumulate_as, sums, values, weight, count);
}

INLINE void finish_as(enum dtype dtype, char *out, const double *sums, double total, size_t count)
{
    size_t width = width_of(dtype);
    size_t done = 0;
    for (; done + LANES <= count; done += LANES) {
        doubles sum;
        memcpy(&sum, sums + done, sizeof sum);
        narrow(dtype, out + done * width, sum / total);
    }
    float_kernels_plain.finish(dtype, out + done * width, sums + done, total, count - done);
}

static TARGET void finish(enum dtype dtype, void *out, const double *sums, double total,
                          size_t count)
{
    FOR_DTYPE(finish_as, out, sums, total, count);
}

/* Without their signs, numbers are in the order of their bits, and NaN comes after infinity. */
INLINE double subtract_as(enum dtype dtype, double *changes, const char *values, const char *base,
                          size_t count)
{
    size_t width = width_of(dtype);
    size_t done = 0;
    signed_words most = {0};
    for (; done + LANES <= count; done += LANES) {
        doubles change = load(dtype, values + done * width) - load(dtype, base + done * width);
        memcpy(changes + done, &change, sizeof change);
        signed_words size = (signed_words)change & INT64_MAX;
        signed_words larger = size > most;
        most = (size & larger) | (most & ~larger);
    }
    double largest = float_kernels_plain.subtract(dtype, changes + done, values + done * width,
                                                  base + done * width, count - done);
    for (int lane = 0; lane < LANES; lane++) {
        double size = ((doubles)most)[lane];
        largest = isfinite(size) ? fmax(largest, size) : INFINITY;
    }
    return largest;
}

static TARGET double subtract(enum dtype dtype, double *changes, const void *values,
                              const void *base, size_t count)
{
    return FOR_DTYPE(subtract_as, changes, values, base, count);
}

static TARGET void quantize(int8_t *units, const double *changes, double scale, size_t count)
{
    size_t done = 0;
    for (; done + LANES <= count; done += LANES) {
        store_units(units + done, load(DTYPE_F64, (const char *)(changes + done)) / scale);
    }
    float_kernels_plain.quantize(units + done, changes + done, scale, count - done);
}

INLINE void add_units_as(enum dtype dtype, char *out, const char *base, const int8_t *units,
                         double scale, size_t count)
{
    size_t width = width_of(dtype);
    size_t done = 0;
    for (; done + LANES <= count; done += LANES) {
        narrow(dtype, out + done * width,
               load(dtype, base + done * width) + scale * load_units(units + done));
    }
    float_kernels_plain.add_units(dtype, out + done * width, base + done * width, units + done,
                                  scale, count - done);
}

static TARGET void add_units(enum dtype dtype, void *out, const void *base, const int8_t *units,
                             double scale, size_t count)
{
    FOR_DTYPE(add_units_as, out, base, units, scale, count);
}

/* Adding one to an exponent carries into the sign's place only if the exponent is all ones. That
 * works on every value in a 64-bit word at once, so one loop serves all dtypes. */
static TARGET bool all_finite(enum dtype dtype, const void *values, size_t count)
{
    static const struct {
        uint64_t exponents;
        uint64_t ones;
    } masks[] = {[DTYPE_F64] = {0x7FF0000000000000, 0x0010000000000000},
                 [DTYPE_F32] = {0x7F8000007F800000, 0x0080000000800000},
                 [DTYPE_F16] = {0x7C007C007C007C00, 0x0400040004000400},
                 [DTYPE_BF16] = {0x7F807F807F807F80, 0x0080008000800080}};
    uint64_t exponents = masks[dtype].exponents;
    uint64_t ones = masks[dtype].ones;
    size_t size = count * width_of(dtype);
    size_t done = 0;
    words carries = {0};
    for (; done + sizeof carries <= size; done += sizeof carries) {
        words bits;
        memcpy(&bits, (const char *)values + done, sizeof bits);
        carries |= (bits & exponents) + ones;
    }
    uint64_t any = 0;
    for (int lane = 0; lane < LANES; lane++) {
        any |= carries[lane];
    }
    return (any & (exponents + ones)) == 0 &&
           float_kernels_plain.all_finite(dtype, (const char *)values + done,
                                          (size - done) / width_of(dtype));
}

#endif
