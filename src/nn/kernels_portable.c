/* Four floats at a time, which the compiler turns into NEON, SSE2 or whatever there is. */
#include "nn/kernels.h"

#include <math.h>

#if defined(__aarch64__)
#include <arm_neon.h>
#define KERNELS_NAME "NEON" /* Every such processor has it. */
enum { WIDTH = 4, REGISTERS = 32 };
#else
#define KERNELS_NAME "portable"
enum { WIDTH = 4, REGISTERS = 16 };
#endif

#define KERNELS kernels_portable
#define SPARSE sparse_portable
#define TARGET

typedef float vector __attribute__((vector_size(16)));

static inline vector multiply_add(vector a, vector b, vector c)
{
#if defined(__aarch64__)
    return (vector)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + c;
#endif
}

static inline vector larger(vector a, vector b)
{
#if defined(__aarch64__)
    return (vector)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
#else
    __typeof__(a > b) wins = a > b;
    return (vector)((wins & (__typeof__(wins))a) | (~wins & (__typeof__(wins))b));
#endif
}

static inline vector root(vector a)
{
#if defined(__aarch64__)
    return (vector)vsqrtq_f32((float32x4_t)a);
#else
    return (vector){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])};
#endif
}

static inline float total(vector a)
{
    return (a[0] + a[2]) + (a[1] + a[3]);
}

static inline vector load_few(const float *from, size_t count)
{
    return (vector){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

static inline void store_few(float *to, vector values, size_t count)
{
    to[0] = values[0];
    if (count > 1) {
        to[1] = values[1];
    }
    if (count > 2) {
        to[2] = values[2];
    }
}

#include "nn/kernels_body.h"

INLINE size_t append_nonzero(vector factors, bits places, float *to_factors, uint32_t *to_places)
{
    size_t count = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < WIDTH; i++) {
        to_factors[count] = factors[i];
        to_places[count] = places[i];
        count += factors[i] != 0;
    }
    return count;
}

#include "nn/kernels_sparse.h"
