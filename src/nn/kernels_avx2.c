#include "nn/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define KERNELS kernels_avx2
#define KERNELS_NAME "AVX2"
#define SPARSE sparse_avx2
#define TARGET __attribute__((target("avx2,fma")))

enum { WIDTH = 8, REGISTERS = 16 };
typedef float vector __attribute__((vector_size(32)));

static inline TARGET vector multiply_add(vector a, vector b, vector c)
{
    return _mm256_fmadd_ps(a, b, c);
}

static inline TARGET vector larger(vector a, vector b)
{
    return _mm256_max_ps(a, b);
}

static inline TARGET vector root(vector a)
{
    return _mm256_sqrt_ps(a);
}

static inline TARGET float total(vector a)
{
    __m128 four = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

static inline TARGET __m256i first_few(size_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline TARGET vector load_few(const float *from, size_t count)
{
    return _mm256_maskload_ps(from, first_few(count));
}

static inline TARGET void store_few(float *to, vector values, size_t count)
{
    _mm256_maskstore_ps(to, first_few(count), values);
}

#define HAS_HALVES

static inline TARGET vector halves(vector lower, vector upper)
{
    return _mm256_blend_ps(lower, upper, 0xF0);
}

static inline TARGET vector upper_half(vector a)
{
    return _mm256_permute2f128_ps(a, a, 0x11);
}

static inline TARGET vector load_half_twice(const float *from)
{
    return _mm256_broadcast_ps((const __m128 *)from);
}

#include "nn/kernels_body.h"

/* For each set of eight bits, the positions of those that are 1, a hexadecimal digit each. */
#define BIT(set, bit) (((set) >> (bit)) & 1)
#define PUSH(set, bit, rest) ((1 + 15 * BIT(set, bit)) * (rest) + BIT(set, bit) * (bit))
#define ONES(s)                                                                                    \
    PUSH(s, 0,                                                                                     \
         PUSH(s, 1, PUSH(s, 2, PUSH(s, 3, PUSH(s, 4, PUSH(s, 5, PUSH(s, 6, PUSH(s, 7, 0U))))))))
#define ONES_4(s) ONES(s), ONES((s) + 1), ONES((s) + 2), ONES((s) + 3)
#define ONES_16(s) ONES_4(s), ONES_4((s) + 4), ONES_4((s) + 8), ONES_4((s) + 12)
#define ONES_64(s) ONES_16(s), ONES_16((s) + 16), ONES_16((s) + 32), ONES_16((s) + 48)
static const uint32_t ones[256] = {ONES_64(0U), ONES_64(64U), ONES_64(128U), ONES_64(192U)};

INLINE size_t append_nonzero(vector factors, bits places, float *to_factors, uint32_t *to_places)
{
    unsigned set = (unsigned)_mm256_movemask_ps((vector)(factors != splat(0)));
    __m256i order = (__m256i)(((bits){0} + ones[set]) >> (bits){0, 4, 8, 12, 16, 20, 24, 28});
    _mm256_storeu_ps(to_factors, _mm256_permutevar8x32_ps(factors, order));
    _mm256_storeu_si256((__m256i *)to_places, _mm256_permutevar8x32_epi32((__m256i)places, order));
    return (size_t)__builtin_popcount(set);
}

#include "nn/kernels_sparse.h"
#endif
