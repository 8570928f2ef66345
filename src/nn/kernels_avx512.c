#include "nn/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define KERNELS kernels_avx512
#define KERNELS_NAME "AVX-512"
#define SPARSE sparse_avx2
#define TARGET __attribute__((target("avx512f")))

enum { WIDTH = 16, REGISTERS = 32 };
typedef float vector __attribute__((vector_size(64)));

static inline TARGET vector multiply_add(vector a, vector b, vector c)
{
    return _mm512_fmadd_ps(a, b, c);
}

static inline TARGET vector larger(vector a, vector b)
{
    return _mm512_max_ps(a, b);
}

static inline TARGET vector root(vector a)
{
    return _mm512_sqrt_ps(a);
}

static inline TARGET float total(vector a)
{
    return _mm512_reduce_add_ps(a);
}

static inline TARGET vector load_few(const float *from, size_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

static inline TARGET void store_few(float *to, vector values, size_t count)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), values);
}

#define HAS_HALVES

static inline TARGET vector halves(vector lower, vector upper)
{
    return _mm512_mask_blend_ps(0xFF00, lower, upper);
}

static inline TARGET vector upper_half(vector a)
{
    return _mm512_shuffle_f32x4(a, a, 0xEE);
}

static inline TARGET vector load_half_twice(const float *from)
{
    return (vector)_mm512_broadcast_f64x4((__m256d)_mm256_loadu_ps(from));
}

#define HAS_QUADS

static inline TARGET vector load_quad_throughout(const float *from)
{
    return _mm512_broadcast_f32x4(_mm_loadu_ps(from));
}

static inline TARGET vector quad_totals(vector a)
{
    a += _mm512_permute_ps(a, 0xB1);
    a += _mm512_permute_ps(a, 0x4E);
    return _mm512_permutexvar_ps(_mm512_set4_epi32(12, 8, 4, 0), a);
}

#include "nn/kernels_body.h"
#endif
