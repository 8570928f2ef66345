#include "tensor/kernels.h"

#if defined(__x86_64__)

#include <immintrin.h>

#define LANES 8
#define TARGET __attribute__((target("avx512f,f16c")))
#include "tensor/kernels_vector.h"

INLINE doubles widen(enum dtype dtype, const char *values)
{
    if (dtype == DTYPE_F32) {
        return _mm512_cvtps_pd(_mm256_castsi256_ps(_mm256_loadu_si256((const __m256i_u *)values)));
    }
    __m128i halves = _mm_loadu_si128((const __m128i_u *)values);
    if (dtype == DTYPE_F16) {
        return _mm512_cvtps_pd(_mm256_cvtph_ps(halves));
    }
    return _mm512_cvtps_pd((floats)((float_bits)_mm256_cvtepu16_epi32(halves) << 16));
}

INLINE void store_f16(char *out, floats values)
{
    _mm_storeu_si128((__m128i_u *)out, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_low_halves(char *out, float_bits bits)
{
    _mm_storeu_si128((__m128i_u *)out,
                     _mm_packus_epi32(_mm256_castsi256_si128((__m256i)bits),
                                      _mm256_extracti128_si256((__m256i)bits, 1)));
}

INLINE doubles load_units(const int8_t *units)
{
    return _mm512_cvtepi32_pd(_mm256_cvtepi8_epi32(_mm_loadu_si64(units)));
}

INLINE void store_units(int8_t *out, doubles values)
{
    __m256i whole = _mm512_cvtpd_epi32(values);
    __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storeu_si64(out, _mm_packs_epi16(halves, halves));
}

static bool is_supported(void)
{
    return __builtin_cpu_supports("avx512f");
}

const struct float_kernels float_kernels_avx512 = {"avx512", is_supported, all_finite, accumulate,
                                                   finish,   subtract,     quantize,   add_units};

#endif
