#include "tensor/kernels.h"

#if defined(__aarch64__)

#include <arm_neon.h>

#define LANES 2
#define TARGET
#include "tensor/kernels_vector.h"

INLINE doubles widen(enum dtype dtype, const char *values)
{
    if (dtype == DTYPE_F32) {
        float32x2_t singles;
        memcpy(&singles, values, sizeof singles);
        return (doubles)vcvt_f64_f32(singles);
    }
    uint32_t pair;
    memcpy(&pair, values, sizeof pair);
    uint16x4_t halves = vreinterpret_u16_u32(vdup_n_u32(pair));
    float32x4_t singles = dtype == DTYPE_F16 ? vcvt_f32_f16(vreinterpret_f16_u16(halves))
                                             : vreinterpretq_f32_u32(vshll_n_u16(halves, 16));
    return (doubles)vcvt_f64_f32(vget_low_f32(singles));
}

INLINE void store_pair(char *out, uint16x4_t halves)
{
    uint32_t pair = vget_lane_u32(vreinterpret_u32_u16(halves), 0);
    memcpy(out, &pair, sizeof pair);
}

INLINE void store_f16(char *out, floats values)
{
    float32x2_t singles = (float32x2_t)values;
    store_pair(out, vreinterpret_u16_f16(vcvt_f16_f32(vcombine_f32(singles, singles))));
}

INLINE void store_low_halves(char *out, float_bits bits)
{
    store_pair(out, vmovn_u32(vcombine_u32((uint32x2_t)bits, (uint32x2_t)bits)));
}

INLINE doubles load_units(const int8_t *units)
{
    return (doubles){units[0], units[1]};
}

INLINE void store_units(int8_t *out, doubles values)
{
    out[0] = (int8_t)rint(values[0]);
    out[1] = (int8_t)rint(values[1]);
}

/* NEON is part of every 64-bit Arm processor. */
static bool is_supported(void)
{
    return true;
}

const struct float_kernels float_kernels_neon = {"neon", is_supported, all_finite, accumulate,
                                                 finish, subtract,     quantize,   add_units};

#endif
