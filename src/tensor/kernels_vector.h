/* The loops that all vector kernels share. A file for one instruction set defines LANES, the
 * doubles in a register, and TARGET, the attribute that enables the set; includes this; and then
 * defines the three conversions declared below. Tails go to the plain kernels. */
#ifndef ROUNDEL_TENSOR_KERNELS_VECTOR_H
#define ROUNDEL_TENSOR_KERNELS_VECTOR_H

#include <string.h>

#include "tensor/kernels.h"

/* Inlined with a constant dtype, so that each dtype gets a loop of its own. */
#define INLINE static inline __attribute__((always_inline)) TARGET

typedef double doubles __attribute__((vector_size(LANES * 8)));
typedef uint64_t words __attribute__((vector_size(LANES * 8)));
typedef float floats __attribute__((vector_size(LANES * 4)));
typedef uint32_t float_bits __attribute__((vector_size(LANES * 4)));

/* Reads LANES values of F32, F16 or BF16. */
INLINE doubles widen(enum dtype dtype, const char *values);
/* Rounds to nearest, ties to even, and writes LANES values. */
INLINE void store_f16(char *out, floats values);
/* Writes each lane, which is below 2^16, as 16 bits. */
INLINE void store_low_halves(char *out, float_bits bits);

INLINE size_t width_of(enum dtype dtype)
{
    return dtype == DTYPE_F64 ? 8 : (dtype == DTYPE_F32 ? 4 : 2);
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
        doubles value;
        if (dtype == DTYPE_F64) {
            memcpy(&value, values + done * width, sizeof value);
        } else {
            value = widen(dtype, values + done * width);
        }
        memcpy(&sum, sums + done, sizeof sum);
        sum += weight * value;
        memcpy(sums + done, &sum, sizeof sum);
    }
    float_kernels_plain.accumulate(dtype, sums + done, values + done * width, weight, count - done);
}

static TARGET void accumulate(enum dtype dtype, double *sums, const void *values, double weight,
                              size_t count)
{
    if (dtype == DTYPE_F64) {
        accumulate_as(DTYPE_F64, sums, values, weight, count);
    } else if (dtype == DTYPE_F32) {
        accumulate_as(DTYPE_F32, sums, values, weight, count);
    } else if (dtype == DTYPE_F16) {
        accumulate_as(DTYPE_F16, sums, values, weight, count);
    } else {
        accumulate_as(DTYPE_BF16, sums, values, weight, count);
    }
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
    if (dtype == DTYPE_F64) {
        finish_as(DTYPE_F64, out, sums, total, count);
    } else if (dtype == DTYPE_F32) {
        finish_as(DTYPE_F32, out, sums, total, count);
    } else if (dtype == DTYPE_F16) {
        finish_as(DTYPE_F16, out, sums, total, count);
    } else {
        finish_as(DTYPE_BF16, out, sums, total, count);
    }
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
