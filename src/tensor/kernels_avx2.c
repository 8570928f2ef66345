#include "tensor/kernels.h"

#if defined(__x86_64__)

#include <immintrin.h>

#define LANES 4
#define TARGET __attribute__((target("avx2,f16c")))
#include "tensor/kernels_vector.h"

INLINE doubles widen(enum dtype dtype, const char *values)
{
    if (dtype == DTYPE_F32) {
        return _mm256_cvtps_pd(_mm_castsi128_ps(_mm_loadu_si128((const __m128i_u *)values)));
    }
    __m128i halves = _mm_loadu_si64(values);
    return _mm256_cvtps_pd(dtype == DTYPE_F16
                               ? _mm_cvtph_ps(halves)
                               : _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), halves)));
}

INLINE void store_f16(char *out, floats values)
{
    _mm_storeu_si64(out, _mm_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_low_halves(char *out, float_bits bits)
{
    _mm_storeu_si64(out, _mm_packus_epi32((__m128i)bits, (__m128i)bits));
}

INLINE doubles load_units(const int8_t *units)
{
    int32_t four;
    memcpy(&four, units, sizeof four);
    return _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(_mm_cvtsi32_si128(four)));
}

INLINE void store_units(int8_t *out, doubles values)
{
    __m128i whole = _mm256_cvtpd_epi32(values);
    __m128i halves = _mm_packs_epi32(whole, whole);
    int32_t four = _mm_cvtsi128_si32(_mm_packs_epi16(halves, halves));
    memcpy(out, &four, sizeof four);
}

/* Every processor with AVX2 has F16C, which not every compiler can ask about. */
static bool is_supported(void)
{
    return __builtin_cpu_supports("avx2");
}

const struct float_kernels float_kernels_avx2 = {"avx2", is_supported, all_finite, accumulate,
                                                 finish, subtract,     quantize,   add_units};

#endif
