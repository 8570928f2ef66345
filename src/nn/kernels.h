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

/* c[i * lanes + j] = bias[i] + the sum over k < inputs of weights[i * inputs + k] * input k of lane
 * j. Four inputs of a lane are neighbours, as [inputs / 4][lanes][4], so four lanes fill a
 * vector of 16. Both counts are multiples of 4. */
struct quad_product {
    size_t rows;
    size_t inputs;
    size_t lanes;
    const float *weights;
    const float *bias;
    const float *quads;
    float *c;
};

/* A product whose results are pooled 2x2 before they leave the registers. Window w, of `lanes`
 * floats, is the largest of four such products, with b moved on by 2 * w * lanes and then by 0,
 * `lanes`, `b_row`, or both. Term t multiplies weights[i * term_count + t]. */
struct pooled_product {
    size_t rows;
    size_t windows;
    size_t lanes;
    const struct term *terms;
    size_t term_count;
    const float *weights;
    const float *bias;
    const float *b; /* From floats_create. */
    size_t b_row;
    float *c;
    float *winners; /* As in struct pooling, and laid out like c. */
    size_t c_stride;
};

/* The gradients of one channel after 2x2 pooling, for a vector's worth of lanes at most. */
struct pooled_gradients {
    size_t windows;
    size_t lanes;
    size_t stride; /* Between windows, in both arrays. */
    const float *gradients;
    const float *winners;
    const uint32_t *corners; /* A place is its window's corner, plus these three as they apply. */
    uint32_t right;
    uint32_t down;
    uint32_t next_lane;
};

/* Factors that are not zero, each with the place in an array of the patch that it goes with. A
 * patch is `strip_count` vectors, which start strips[s] floats from its place. */
struct patches {
    size_t count;
    float *factors;
    uint32_t *places;
    const uint32_t *strips;
    size_t strip_count;
};

/* A row of a sparse matrix. */
struct sparse_row {
    uint32_t index;
    uint32_t count;
    float *factors;
    uint32_t *places;
};

/* For each row r, c[r.index * columns + j] becomes the sum over n of r.factors[n] *
 * b[r.places[n] + j], or with `add` grows by `scale` times that. Rows of equal counts should be
 * neighbours, so that the processor foresees where each sum ends. */
struct sparse_product {
    const struct sparse_row *rows;
    size_t row_count;
    size_t columns;
    const float *b; /* From floats_create. */
    float *c;
    bool add;
    float scale;
};

/* Loops that skip zeros. Their vectors are at most SPARSE_WIDTH_MAX wide, as patches are small. */
struct sparse_kernels {
    size_t width;
    /* Sets count, factors and places, and may write a vector past their ends. */
    void (*list)(const struct pooled_gradients *from, struct patches *to);
    /* Likewise for `count` values, of which the nth has the place n * step. */
    void (*list_row)(const float *values, size_t count, uint32_t step, struct sparse_row *to);
    /* packed += the sum of factor * patch, with the strips end to end. */
    void (*gather)(const struct patches *patches, const float *array, float *packed);
    /* Each patch += factor * packed. */
    void (*scatter)(const struct patches *patches, const float *packed, float *array);
};

enum { SPARSE_WIDTH_MAX = 8 };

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
    size_t width; /* Floats in a vector. */
    const struct sparse_kernels *sparse;
    void (*multiply)(const struct product *product);
    void (*multiply_quads)(const struct quad_product *product); /* NULL if vectors are narrow. */
    void (*multiply_pooled)(const struct pooled_product *product);
    void (*multiply_sparse)(const struct sparse_product *product);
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
extern const struct sparse_kernels sparse_avx2;
extern const struct sparse_kernels sparse_portable;

/* The floats in the widest vector, which is also a cache line. */
enum { FLOATS_PER_LINE = 16 };

/* Zeroed, aligned, and with a spare vector at the end. NULL if memory is short; free() it. */
float *floats_create(size_t count);

/* out[j * rows + i] = in[i * columns + j] */
void floats_transpose(const float *in, size_t rows, size_t columns, float *out);

/* For struct quad_product: from [inputs][lanes], and from [lanes][inputs]. */
void floats_lanes_to_quads(const float *in, size_t inputs, size_t lanes, float *out);
void floats_rows_to_quads(const float *in, size_t inputs, size_t lanes, float *out);

/* Rows that start at the given places, of which there are a multiple of 4, against their transpose:
 * flat[j * count + i] is rows[places[i] + j]. Collecting rounds `columns` up to 4. Dealing goes
 * backward, so the first of equal places wins. */
void floats_collect(const float *rows, const uint32_t *places, size_t count, size_t columns,
                    float *flat);
void floats_deal(const float *flat, const uint32_t *places, size_t count, size_t columns,
                 float *rows);

/* Momentum decays into denormal numbers, which many processors handle a hundred times slower.
 * Between these two calls, the calling thread takes them for zero. */
uint64_t denormals_flush(void);
void denormals_restore(uint64_t saved);

#endif
