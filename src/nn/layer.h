/* One layer of a network, forward and backward. One thread at a time.
 *
 * Several examples go through together, side by side in "lanes": values lie as
 * [channel][row][column][lane]. Every weight then meets a long run of neighbouring floats, however
 * small the image and however few its channels, so a convolution reads its input in place. */
#ifndef ROUNDEL_NN_LAYER_H
#define ROUNDEL_NN_LAYER_H

#include "base/error.h"
#include "base/limits.h"
#include "base/random.h"
#include "nn/kernels.h"
#include "nn/spec.h"

/* Of one example. A flat one is `channels` values, with a height and width of 1. */
struct shape {
    bool image;
    size_t channels;
    size_t height;
    size_t width;
};

/* Sizes that would overflow come out as SIZE_MAX / 4, which every limit refuses. */
size_t size_product(size_t a, size_t b);
size_t shape_size(const struct shape *shape);

struct pass {
    const struct kernels *kernels;
    size_t lanes;
    struct rng *dropout; /* NULL unless training. */
    bool accumulate;     /* Add to the parameters' gradients instead of replacing them. */
    /* If not 0, a dense layer takes a step of plain SGD on its weights at this rate, and leaves
     * their gradients as they are. */
    float rate;
};

struct layer {
    const struct layer_spec *spec;
    const struct layer_type *type;
    size_t index; /* In the job's list, and so in tensors' names. */
    struct shape in;

    /* Set by `fit`. */
    struct shape out;
    size_t fan_in;       /* Weights for each of out.channels; 0 without parameters. */
    size_t scratch_size; /* Floats for each lane. */
    size_t term_count;
    size_t sparse_row_count; /* Each with room for every lane. */

    /* Lent by the owner. */
    float *weights;
    float *biases;
    float *weight_gradients;
    float *bias_gradients;
    const float *in_rows; /* Optional: the input as [lanes][inputs], from floats_create. */

    float *scratch;
    struct term *terms;
    struct sparse_row *sparse_rows; /* Twice their count, for sorting. They lie in the next two. */
    float *factors;
    uint32_t *places;
    struct thinning thinning; /* Dropout's latest draw. */
};

/* Buffers come from floats_create. `backward` follows `forward` with the same lanes and input;
 * `in_gradient` is NULL if no layer below has parameters, and then only those with some are asked.
 */
struct layer_type {
    const char *name;
    /* The error completes "the layer ...". */
    enum status (*fit)(struct layer *layer, struct error *err);
    /* Both NULL for a layer that moves no value. */
    void (*forward)(struct layer *layer, const struct pass *pass, const float *in, float *out);
    void (*backward)(struct layer *layer, const struct pass *pass, const float *in,
                     const float *out_gradient, float *in_gradient);
};

extern const struct layer_type layer_dense;
extern const struct layer_type layer_conv;
extern const struct layer_type layer_max_pool;

/* Works out the layer's sizes, and allocates nothing. The error names the layer. */
enum status layer_fit(struct layer *layer, const struct layer_spec *spec, size_t index,
                      const struct shape *in, struct error *err);

/* Allocates what the layer needs for up to `lanes` examples, apart from its parameters. */
enum status layer_open(struct layer *layer, size_t lanes, struct error *err);
void layer_close(struct layer *layer);

/* For layers that slide a window over an image: sets `out`, with the input's channels. */
enum status layer_fit_window(struct layer *layer, size_t padding, struct error *err);

/* Such a layer reads nothing of its input in lanes, if it has `in_rows`. */
bool layer_takes_quads(const struct layer *layer, const struct pass *pass);

void layer_bias_gradients(struct layer *layer, const struct pass *pass, const float *out_gradient);

#endif
