/* What all layers share, and the layers that treat each value alone. */
#include "nn/layer.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

size_t size_product(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) || product > SIZE_MAX / 4 ? SIZE_MAX / 4
                                                                            : product;
}

size_t shape_size(const struct shape *shape)
{
    return size_product(shape->channels, size_product(shape->height, shape->width));
}

static enum status same_fit(struct layer *layer, struct error *err)
{
    (void)err;
    layer->out = layer->in;
    return STATUS_OK;
}

static void relu_forward(struct layer *layer, const struct pass *pass, const float *in, float *out)
{
    pass->kernels->gate(in, in, out, shape_size(&layer->in) * pass->lanes);
}

static void relu_backward(struct layer *layer, const struct pass *pass, const float *in,
                          const float *out_gradient, float *in_gradient)
{
    pass->kernels->gate(in, out_gradient, in_gradient, shape_size(&layer->in) * pass->lanes);
}

static void dropout_forward(struct layer *layer, const struct pass *pass, const float *in,
                            float *out)
{
    size_t count = shape_size(&layer->in) * pass->lanes;
    if (pass->dropout == NULL) {
        memcpy(out, in, count * sizeof *out);
        return;
    }
    double rate = layer->spec->rate;
    assert(rate >= 0 && rate < 1);
    layer->thinning = (struct thinning){
        .key = rng_next(pass->dropout),
        .threshold = (uint32_t)(rate * 0x1p32),
        .scale = (float)(1 / (1 - rate)),
    };
    pass->kernels->thin(&layer->thinning, in, out, count);
}

static void dropout_backward(struct layer *layer, const struct pass *pass, const float *in,
                             const float *out_gradient, float *in_gradient)
{
    (void)in;
    size_t count = shape_size(&layer->in) * pass->lanes;
    pass->kernels->thin(&layer->thinning, out_gradient, in_gradient, count);
}

static enum status flatten_fit(struct layer *layer, struct error *err)
{
    (void)err;
    layer->out = (struct shape){.channels = shape_size(&layer->in), .height = 1, .width = 1};
    return STATUS_OK;
}

static enum status standardize_fit(struct layer *layer, struct error *err)
{
    if (layer->index != 0) {
        return FAIL(err, STATUS_INVALID, "works on the data itself; make it the first layer");
    }
    return same_fit(layer, err);
}

static const struct layer_type layer_relu = {"relu", same_fit, relu_forward, relu_backward};
static const struct layer_type layer_dropout = {"dropout", same_fit, dropout_forward,
                                                dropout_backward};
static const struct layer_type layer_flatten = {"flatten", flatten_fit, NULL, NULL};
/* The trainer standardizes examples as it gathers them; see standardize.h. */
static const struct layer_type layer_standardize = {"standardize", standardize_fit, NULL, NULL};

static const struct layer_type *const layer_types[] = {
    [LAYER_DENSE] = &layer_dense,
    [LAYER_CONV] = &layer_conv,
    [LAYER_RELU] = &layer_relu,
    [LAYER_MAX_POOL] = &layer_max_pool,
    [LAYER_DROPOUT] = &layer_dropout,
    [LAYER_FLATTEN] = &layer_flatten,
    [LAYER_STANDARDIZE] = &layer_standardize,
};

enum status layer_fit(struct layer *layer, const struct layer_spec *spec, size_t index,
                      const struct shape *in, struct error *err)
{
    *layer = (struct layer){.spec = spec, .type = layer_types[spec->kind], .index = index};
    layer->in = *in;
    enum status status = layer->type->fit(layer, err);
    if (status != STATUS_OK) {
        error_format(err, "model.layers[%zu] (%s) %s", index, layer->type->name, err->message);
    }
    return status;
}

enum status layer_open(struct layer *layer, size_t lanes, struct error *err)
{
    assert(lanes <= LIMIT_LANES);
    layer->scratch = floats_create(layer->scratch_size * lanes);
    layer->terms = calloc(layer->term_count + 1, sizeof *layer->terms);
    size_t entries = layer->sparse_row_count * lanes + SPARSE_WIDTH_MAX;
    layer->sparse_rows = calloc(2 * layer->sparse_row_count + 1, sizeof *layer->sparse_rows);
    layer->factors = floats_create(entries);
    layer->places = calloc(entries, sizeof *layer->places);
    bool allocated = layer->scratch != NULL && layer->terms != NULL && layer->sparse_rows != NULL &&
                     layer->factors != NULL && layer->places != NULL;
    return allocated ? STATUS_OK : FAIL_MEMORY(err);
}

void layer_close(struct layer *layer)
{
    free(layer->scratch);
    free(layer->terms);
    free(layer->sparse_rows);
    free(layer->factors);
    free(layer->places);
}

enum status layer_fit_window(struct layer *layer, size_t padding, struct error *err)
{
    const struct shape *in = &layer->in;
    size_t kernel = layer->spec->kernel;
    size_t stride = layer->spec->stride;
    assert(kernel > 0 && stride > 0);
    if (!in->image) {
        return FAIL(err, STATUS_INVALID,
                    "needs images, but gets rows of %zu values; use it on image data, before "
                    "any flatten",
                    in->channels);
    }
    size_t height = in->height + 2 * padding;
    size_t width = in->width + 2 * padding;
    if (kernel > height || kernel > width) {
        return FAIL(err, STATUS_INVALID,
                    "has a kernel of %zu, but gets images of only %zux%zu; use a smaller kernel "
                    "or fewer layers",
                    kernel, in->height, in->width);
    }
    layer->out = *in;
    layer->out.height = (height - kernel) / stride + 1;
    layer->out.width = (width - kernel) / stride + 1;
    return STATUS_OK;
}

void layer_bias_gradients(struct layer *layer, const struct pass *pass, const float *out_gradient)
{
    size_t plane = layer->out.height * layer->out.width * pass->lanes;
    for (size_t channel = 0; channel < layer->out.channels; channel++) {
        float before = pass->accumulate ? layer->bias_gradients[channel] : 0;
        layer->bias_gradients[channel] =
            before + pass->kernels->sum(out_gradient + channel * plane, plane);
    }
}
