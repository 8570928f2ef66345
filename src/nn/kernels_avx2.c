#include "nn/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define KERNELS kernels_avx2
#define KERNELS_NAME "AVX2"
#define TARGET __attribute__((target("avx2,fma")))

enum { WIDTH = 8, REGISTERS = 16 };
typedef float vector __attribute__((vector_size(32)));

static inline TARGET vector multiply_add(vector a, vector b, vector c)
{
    return _mm256_fmadd_ps(a, b, c);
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

#include "nn/kernels_body.h"
#endif
