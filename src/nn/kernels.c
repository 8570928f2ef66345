#include "nn/kernels.h"

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

const struct kernels *kernels_at(size_t index)
{
    const struct kernels *usable[3];
    size_t count = 0;
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f")) {
        usable[count++] = &kernels_avx512;
    }
    if (avx2) {
        usable[count++] = &kernels_avx2;
    }
#endif
    usable[count++] = &kernels_portable;
    return index < count ? usable[index] : NULL;
}

float *floats_create(size_t count)
{
    size_t line_bytes = FLOATS_PER_LINE * sizeof(float);
    size_t bytes = (count / FLOATS_PER_LINE + 2) * line_bytes;
    float *floats = aligned_alloc(line_bytes, bytes);
    if (floats != NULL) {
        memset(floats, 0, bytes);
    }
    return floats;
}

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t quad_order __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_order){__VA_ARGS__})
#endif

struct block {
    quad rows[4];
};

static inline struct block transposed(const float *first, const float *second, const float *third,
                                      const float *fourth)
{
    quad a = *(const quad *)first;
    quad b = *(const quad *)second;
    quad c = *(const quad *)third;
    quad d = *(const quad *)fourth;
    quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5);
    quad ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
    quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5);
    quad cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
    return (struct block){{SHUFFLE(ab_low, cd_low, 0, 1, 4, 5), SHUFFLE(ab_low, cd_low, 2, 3, 6, 7),
                           SHUFFLE(ab_high, cd_high, 0, 1, 4, 5),
                           SHUFFLE(ab_high, cd_high, 2, 3, 6, 7)}};
}

static inline void put_block(struct block block, float *out, size_t stride)
{
    *(quad *)out = block.rows[0];
    *(quad *)(out + stride) = block.rows[1];
    *(quad *)(out + 2 * stride) = block.rows[2];
    *(quad *)(out + 3 * stride) = block.rows[3];
}

static inline struct block transposed_at(const float *in, size_t stride)
{
    return transposed(in, in + stride, in + 2 * stride, in + 3 * stride);
}

void floats_collect(const float *rows, const uint32_t *places, size_t count, size_t columns,
                    float *flat)
{
    for (size_t i = 0; i < count; i += 4) {
        const float *from[] = {rows + places[i], rows + places[i + 1], rows + places[i + 2],
                               rows + places[i + 3]};
        for (size_t j = 0; j < columns; j += 4) {
            put_block(transposed(from[0] + j, from[1] + j, from[2] + j, from[3] + j),
                      flat + j * count + i, count);
        }
    }
}

void floats_deal(const float *flat, const uint32_t *places, size_t count, size_t columns,
                 float *rows)
{
    for (size_t i = count; i > 0;) {
        i -= 4;
        float *to[] = {rows + places[i], rows + places[i + 1], rows + places[i + 2],
                       rows + places[i + 3]};
        size_t j = 0;
        for (; j + 4 <= columns; j += 4) {
            struct block block = transposed_at(flat + j * count + i, count);
            *(quad *)(to[3] + j) = block.rows[3];
            *(quad *)(to[2] + j) = block.rows[2];
            *(quad *)(to[1] + j) = block.rows[1];
            *(quad *)(to[0] + j) = block.rows[0];
        }
        for (; j < columns; j++) {
            for (size_t k = 4; k-- > 0;) {
                to[k][j] = flat[j * count + i + k];
            }
        }
    }
}

void floats_transpose(const float *in, size_t rows, size_t columns, float *out)
{
    size_t whole_rows = rows - rows % 4;
    size_t whole_columns = columns - columns % 4;
    for (size_t i = 0; i < whole_rows; i += 4) {
        for (size_t j = 0; j < whole_columns; j += 4) {
            put_block(transposed_at(in + i * columns + j, columns), out + j * rows + i, rows);
        }
    }
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = i < whole_rows ? whole_columns : 0; j < columns; j++) {
            out[j * rows + i] = in[i * columns + j];
        }
    }
}

void floats_lanes_to_quads(const float *in, size_t inputs, size_t lanes, float *out)
{
    for (size_t k = 0; k < inputs; k += 4) {
        for (size_t j = 0; j < lanes; j += 4, out += 16) {
            put_block(transposed_at(in + k * lanes + j, lanes), out, 4);
        }
    }
}

void floats_rows_to_quads(const float *in, size_t inputs, size_t lanes, float *out)
{
    for (size_t k = 0; k < inputs; k += 4) {
        for (const float *row = in + k; row < in + lanes * inputs; row += 4 * inputs, out += 16) {
#pragma GCC unroll 4
            for (size_t j = 0; j < 4; j++) {
                *(quad *)(out + 4 * j) = *(const quad *)(row + j * inputs);
            }
        }
    }
}

uint64_t denormals_flush(void)
{
    uint64_t saved = 0;
#if defined(__x86_64__)
    enum { FLUSH_TO_ZERO = 1 << 15, DENORMALS_ARE_ZERO = 1 << 6 };
    saved = _mm_getcsr();
    denormals_restore(saved | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
#elif defined(__aarch64__)
    enum { FLUSH_TO_ZERO = 1 << 24 };
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
    denormals_restore(saved | FLUSH_TO_ZERO);
#endif
    return saved;
}

void denormals_restore(uint64_t saved)
{
#if defined(__x86_64__)
    _mm_setcsr((unsigned)saved);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(saved) : "memory");
#else
    (void)saved;
#endif
}
