/* torch.nn.MaxPool2d. As there, the first of equal values wins, and a ragged edge is left out. */
#include "nn/layer.h"

#include <string.h>

static enum status max_pool_fit(struct layer *layer, struct error *err)
{
    TRY(layer_fit_window(layer, 0, err));
    layer->scratch_size = shape_size(&layer->out);
    layer->term_count = size_product(layer->spec->kernel, layer->spec->kernel);
    return STATUS_OK;
}

static struct pooling pooling_of(struct layer *layer, size_t lanes)
{
    size_t kernel = layer->spec->kernel;
    for (size_t y = 0; y < kernel; y++) {
        for (size_t x = 0; x < kernel; x++) {
            layer->terms[y * kernel + x].b = (uint32_t)((y * layer->in.width + x) * lanes);
        }
    }
    return (struct pooling){
        .windows = layer->out.width,
        .lanes = lanes,
        .stride = layer->spec->stride * lanes,
        .taps = layer->terms,
        .tap_count = kernel * kernel,
    };
}

/* The first pixel under a row of the output, with the rows of all channels counted through. */
static size_t corner_of(const struct layer *layer, size_t row)
{
    size_t channel = row / layer->out.height;
    size_t y = row % layer->out.height * layer->spec->stride;
    return (channel * layer->in.height + y) * layer->in.width;
}

static void max_pool_forward(struct layer *layer, const struct pass *pass, const float *in,
                             float *out)
{
    struct pooling pooling = pooling_of(layer, pass->lanes);
    for (size_t row = 0; row < layer->out.channels * layer->out.height; row++) {
        size_t at = row * layer->out.width * pass->lanes;
        pooling.winners = layer->scratch + at;
        pass->kernels->pool(&pooling, in + corner_of(layer, row) * pass->lanes, out + at);
    }
}

static void max_pool_backward(struct layer *layer, const struct pass *pass, const float *in,
                              const float *out_gradient, float *in_gradient)
{
    (void)in;
    size_t kernel = layer->spec->kernel;
    size_t stride = layer->spec->stride;
    if (stride != kernel || layer->in.height % kernel != 0 || layer->in.width % kernel != 0) {
        memset(in_gradient, 0, shape_size(&layer->in) * pass->lanes * sizeof *in_gradient);
    }
    struct pooling pooling = pooling_of(layer, pass->lanes);
    for (size_t row = 0; row < layer->out.channels * layer->out.height; row++) {
        size_t at = row * layer->out.width * pass->lanes;
        pooling.winners = layer->scratch + at;
        pass->kernels->unpool(&pooling, out_gradient + at,
                              in_gradient + corner_of(layer, row) * pass->lanes, stride < kernel);
    }
}

const struct layer_type layer_max_pool = {"max_pool", max_pool_fit, max_pool_forward,
                                          max_pool_backward};
