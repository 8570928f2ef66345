/* The trainer's inner loops, compiled once for each kind of processor. Any thread.
 *
 * A set always gives the same bytes for the same input; two sets may differ in the last bits. */
#ifndef ROUNDEL_NN_KERNELS_H
#define ROUNDEL_NN_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Where one term of a sum finds its two factors, in floats from the start of each operand. Tables
 * of these let one product serve plain, transposed and convolved operands, none of them copied. */
struct term {
    uint32_t a;
    uint32_t b;
};

enum product_start { START_ZERO, START_BIAS, START_C };

/* c[i * c_stride + j] = start + the sum over terms t of a[i * a_stride + t.a] * b[t.b + j] */
struct product {
    size_t rows;    /* i */
    size_t columns; /* j */
    const struct term *terms;
    size_t term_count;
    const float *a;
    size_t a_stride;
    const float *b; /* From floats_create, for it is read in whole vectors. */
    float *c;
    size_t c_stride;
    enum product_start start;
    const float *bias; /* One for each row. */
};

/* c[i * columns + j] += the sum over runs r, and over n < run_length, of
 *                       a[i * a_stride + r.a + n] * b[taps[j].b + r.b + n] */
struct correlation {
    size_t rows;
    size_t columns;
    const struct term *taps; /* One for each column. */
    const struct term *runs;
    size_t run_count;
    size_t run_length;
    const float *a;
    size_t a_stride;
    const float *b;
    float *c;
};

/* One row of max-pooling, where a pixel is `lanes` floats. Window w has its pixels at
 * w * stride + taps[t].b in the input. `winners` remembers each first largest t. */
struct pooling {
    size_t windows;
    size_t lanes;
    size_t stride;
    const struct term *taps;
    size_t tap_count;
    float *winners;
};

/* Zeroes a value if a hash of `key` and its position is below `threshold`, else scales it. */
struct thinning {
    uint64_t key;
    uint32_t threshold;
    float scale;
};

/* One optimizer step over `count` parameters. */
struct descent {
    size_t count;
    float *weights;
    const float *gradients;
    float *first;  /* Momentum, or Adam's mean; NULL for plain SGD. */
    float *second; /* Adam's mean square. */
    float rate;    /* For Adam, divided by the mean's bias correction. */
    float weight_decay;
    float momentum;
    float first_gain;  /* 1 - beta1 */
    float second_keep; /* beta2 */
    float second_gain; /* 1 - beta2 */
    float root_scale;  /* One over the root of the mean square's bias correction. */
    float eps;
};

struct kernels {
    const char *name;
    void (*multiply)(const struct product *product);
    void (*correlate)(const struct correlation *correlation);
    float (*sum)(const float *values, size_t count);
    /* out = 0 where gate <= 0, else in. That is ReLU, and its gradient too. */
    void (*gate)(const float *gate, const float *in, float *out, size_t count);
    void (*thin)(const struct thinning *thinning, const float *in, float *out, size_t count);
    void (*pool)(const struct pooling *pooling, const float *in, float *out);
    /* Hands each window's gradient to its winner; the other pixels get zero. */
    void (*unpool)(const struct pooling *pooling, const float *out_gradient, float *in_gradient,
                   bool add);
    void (*sgd)(const struct descent *descent);
    void (*adam)(const struct descent *descent);
};

/* The sets that this processor can run, fastest first; NULL past the last. */
const struct kernels *kernels_at(size_t index);

extern const struct kernels kernels_avx512;
extern const struct kernels kernels_avx2;
extern const struct kernels kernels_portable;

/* The floats in the widest vector, which is also a cache line. */
enum { FLOATS_PER_LINE = 16 };

/* Zeroed, aligned, and with a spare vector at the end. NULL if memory is short; free() it. */
float *floats_create(size_t count);

/* out[j * rows + i] = in[i * columns + j] */
void floats_transpose(const float *in, size_t rows, size_t columns, float *out);

/* Momentum decays into denormal numbers, which many processors handle a hundred times slower.
 * Between these two calls, the calling thread takes them for zero. */
uint64_t denormals_flush(void);
void denormals_restore(uint64_t saved);

#endif
