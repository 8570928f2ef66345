/* The plain kernels, which define the arithmetic, and the choice of faster ones. */
#include "tensor/kernels.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

/* The two 16-bit formats differ only in how they split the 15 bits after the sign. */
enum { F16_FRACTION_BITS = 10, BF16_FRACTION_BITS = 7, SIGN_16 = 0x8000 };

static double power_of_two(int exponent)
{
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double widen_16(unsigned bits, int fraction_bits)
{
    int top_exponent = (SIGN_16 - 1) >> fraction_bits;
    int exponent = (int)(bits & (SIGN_16 - 1)) >> fraction_bits;
    unsigned fraction = bits & ((1U << fraction_bits) - 1);
    double magnitude;
    if (exponent == top_exponent) {
        magnitude = fraction == 0 ? INFINITY : NAN;
    } else {
        unsigned units = exponent == 0 ? fraction : fraction + (1U << fraction_bits);
        int scale = (exponent == 0 ? 1 : exponent) - top_exponent / 2;
        magnitude = units * power_of_two(scale - fraction_bits);
    }
    return (bits & SIGN_16) != 0 ? -magnitude : magnitude;
}

/* Counts the value in units of the format's last place, and rounds that count. A carry out of the
 * fraction lands in the exponent, which is just right. */
static uint16_t narrow_16(double value, int fraction_bits)
{
    int top_exponent = (SIGN_16 - 1) >> fraction_bits;
    int bias = top_exponent / 2;
    unsigned sign = signbit(value) ? SIGN_16 : 0;
    double magnitude = fabs(value);
    if (!(magnitude < power_of_two(bias + 1))) {
        return (uint16_t)(sign | (unsigned)top_exponent << fraction_bits);
    }
    int scale = magnitude < power_of_two(1 - bias) ? 1 - bias : ilogb(magnitude);
    unsigned units = (unsigned)rint(magnitude * power_of_two(fraction_bits - scale));
    return (uint16_t)(sign | (((unsigned)(scale + bias - 1) << fraction_bits) + units));
}

double float_load(enum dtype dtype, const void *value)
{
    if (dtype == DTYPE_F64) {
        double wide;
        memcpy(&wide, value, sizeof wide);
        return wide;
    }
    if (dtype == DTYPE_F32) {
        float single;
        memcpy(&single, value, sizeof single);
        return single;
    }
    uint16_t bits;
    memcpy(&bits, value, sizeof bits);
    return widen_16(bits, dtype == DTYPE_F16 ? F16_FRACTION_BITS : BF16_FRACTION_BITS);
}

static void float_store(enum dtype dtype, void *out, double value)
{
    if (dtype == DTYPE_F64) {
        memcpy(out, &value, sizeof value);
    } else if (dtype == DTYPE_F32) {
        float single = (float)value;
        memcpy(out, &single, sizeof single);
    } else {
        uint16_t bits =
            narrow_16(value, dtype == DTYPE_F16 ? F16_FRACTION_BITS : BF16_FRACTION_BITS);
        memcpy(out, &bits, sizeof bits);
    }
}

static bool all_finite(enum dtype dtype, const void *values, size_t count)
{
    size_t width = dtype_width(dtype);
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(float_load(dtype, (const char *)values + i * width))) {
            return false;
        }
    }
    return true;
}

static void accumulate(enum dtype dtype, double *sums, const void *values, double weight,
                       size_t count)
{
    size_t width = dtype_width(dtype);
    for (size_t i = 0; i < count; i++) {
        sums[i] += weight * float_load(dtype, (const char *)values + i * width);
    }
}

static void finish(enum dtype dtype, void *out, const double *sums, double total, size_t count)
{
    size_t width = dtype_width(dtype);
    for (size_t i = 0; i < count; i++) {
        float_store(dtype, (char *)out + i * width, sums[i] / total);
    }
}

static double subtract(enum dtype dtype, double *changes, const void *values, const void *base,
                       size_t count)
{
    size_t width = dtype_width(dtype);
    double largest = 0;
    for (size_t i = 0; i < count; i++) {
        changes[i] = float_load(dtype, (const char *)values + i * width) -
                     float_load(dtype, (const char *)base + i * width);
        largest = isfinite(changes[i]) ? fmax(largest, fabs(changes[i])) : INFINITY;
    }
    return largest;
}

static void quantize(int8_t *units, const double *changes, double scale, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        units[i] = (int8_t)rint(changes[i] / scale);
    }
}

static void add_units(enum dtype dtype, void *out, const void *base, const int8_t *units,
                      double scale, size_t count)
{
    size_t width = dtype_width(dtype);
    for (size_t i = 0; i < count; i++) {
        float_store(dtype, (char *)out + i * width,
                    float_load(dtype, (const char *)base + i * width) + scale * units[i]);
    }
}

static bool is_supported(void)
{
    return true;
}

const struct float_kernels float_kernels_plain = {"plain", is_supported, all_finite, accumulate,
                                                  finish,  subtract,     quantize,   add_units};

static const struct float_kernels *const sets[] = {
    &float_kernels_plain,
#if defined(__x86_64__)
    &float_kernels_avx2,
    &float_kernels_avx512,
#elif defined(__aarch64__)
    &float_kernels_neon,
#endif
};

const struct float_kernels *float_kernels_at(size_t index)
{
    return index < COUNT_OF(sets) ? sets[index] : NULL;
}

const struct float_kernels *float_kernels_fastest(void)
{
    const struct float_kernels *fastest = &float_kernels_plain;
    for (size_t i = 1; float_kernels_at(i) != NULL; i++) {
        fastest = float_kernels_at(i)->is_supported() ? float_kernels_at(i) : fastest;
    }
    return fastest;
}
