/* torch.nn.Conv2d. Weights are [outputs][inputs][kernel][kernel].
 *
 * With lanes innermost, a row of output pixels is one run of floats, and what each weight
 * multiplies is a run of the input, just as long. So the layer is a matrix product whose second
 * operand has overlapping rows, and no patch is ever copied. With a stride, a run is one pixel. */
#include "nn/conv.h"

#include <string.h>

static struct shape padded_shape(const struct layer *layer)
{
    struct shape shape = layer->in;
    shape.height += 2 * (size_t)layer->spec->padding;
    shape.width += 2 * (size_t)layer->spec->padding;
    return shape;
}

struct geometry conv_geometry(const struct layer *layer, size_t lanes)
{
    struct shape padded = padded_shape(layer);
    return (struct geometry){
        .kernel = layer->spec->kernel,
        .stride = layer->spec->stride,
        .lanes = lanes,
        .in_height = padded.height,
        .in_row = padded.width * lanes,
        .in_plane = padded.height * padded.width * lanes,
        .out_row = layer->out.width * lanes,
        .out_plane = layer->out.height * layer->out.width * lanes,
        .run_pixels = layer->spec->stride == 1 ? layer->out.width : 1,
    };
}

static enum status conv_fit(struct layer *layer, struct error *err)
{
    const struct layer_spec *spec = layer->spec;
    TRY(layer_fit_window(layer, spec->padding, err));
    struct shape padded = padded_shape(layer);
    layer->out.channels = spec->outputs;
    layer->fan_in = size_product(layer->in.channels, size_product(spec->kernel, spec->kernel));
    layer->scratch_size = spec->padding > 0 ? shape_size(&padded) : 0;
    layer->term_count = layer->fan_in + size_product(layer->out.height, layer->out.width) +
                        size_product(spec->kernel, spec->outputs);
    return STATUS_OK;
}

/* Where row `y` of a channel lies within the padded copy. */
static float *padded_row(const struct layer *layer, const struct geometry *g, size_t channel,
                         size_t y)
{
    size_t padding = layer->spec->padding;
    return layer->scratch + channel * g->in_plane + (y + padding) * g->in_row + padding * g->lanes;
}

void conv_pad(struct layer *layer, const struct geometry *g, const float *in)
{
    size_t row = layer->in.width * g->lanes;
    float *done = layer->scratch;
    for (size_t channel = 0; channel < layer->in.channels; channel++) {
        for (size_t y = 0; y < layer->in.height; y++, in += row) {
            float *to = padded_row(layer, g, channel, y);
            memset(done, 0, (size_t)(to - done) * sizeof *done);
            memcpy(to, in, row * sizeof *in);
            done = to + row;
        }
    }
    float *end = layer->scratch + layer->in.channels * g->in_plane;
    memset(done, 0, (size_t)(end - done) * sizeof *done);
}

void conv_unpad(const struct layer *layer, const struct geometry *g, float *out)
{
    size_t row = layer->in.width * g->lanes;
    for (size_t channel = 0; channel < layer->in.channels; channel++) {
        for (size_t y = 0; y < layer->in.height; y++, out += row) {
            memcpy(out, padded_row(layer, g, channel, y), row * sizeof *out);
        }
    }
}

const struct term *conv_taps(struct layer *layer, const struct geometry *g)
{
    uint32_t count = 0;
    for (size_t channel = 0; channel < layer->in.channels; channel++) {
        for (size_t y = 0; y < g->kernel; y++) {
            for (size_t x = 0; x < g->kernel; x++, count++) {
                size_t offset = channel * g->in_plane + y * g->in_row + x * g->lanes;
                layer->terms[count] = (struct term){count, (uint32_t)offset};
            }
        }
    }
    return layer->terms;
}

/* Where each run starts in the output (a) and in the input (b). They follow the taps. */
static const struct term *list_runs(struct layer *layer, const struct geometry *g,
                                    size_t *out_count)
{
    struct term *runs = layer->terms + layer->fan_in;
    size_t count = 0;
    for (size_t y = 0; y < layer->out.height; y++) {
        for (size_t x = 0; x < layer->out.width; x += g->run_pixels) {
            runs[count++] = (struct term){(uint32_t)(y * g->out_row + x * g->lanes),
                                          (uint32_t)((y * g->in_row + x * g->lanes) * g->stride)};
        }
    }
    *out_count = count;
    return runs;
}

static void conv_forward(struct layer *layer, const struct pass *pass, const float *in, float *out)
{
    struct geometry g = conv_geometry(layer, pass->lanes);
    if (layer->spec->padding > 0) {
        conv_pad(layer, &g, in);
        in = layer->scratch;
    }
    struct product product = {
        .rows = layer->out.channels,
        .columns = g.run_pixels * g.lanes,
        .terms = conv_taps(layer, &g),
        .term_count = layer->fan_in,
        .a = layer->weights,
        .a_stride = layer->fan_in,
        .c_stride = g.out_plane,
        .start = START_BIAS,
        .bias = layer->biases,
    };
    size_t run_count;
    const struct term *runs = list_runs(layer, &g, &run_count);
    for (size_t r = 0; r < run_count; r++) {
        product.b = in + runs[r].b;
        product.c = out + runs[r].a;
        pass->kernels->multiply(&product);
    }
}

/* The pairs of a filter's row and an output row that read row `y` of the input. */
static size_t list_readers(struct layer *layer, const struct geometry *g, size_t y)
{
    size_t count = 0;
    for (size_t tap_y = y % g->stride; tap_y < g->kernel && tap_y <= y; tap_y += g->stride) {
        size_t out_y = (y - tap_y) / g->stride;
        if (out_y >= layer->out.height) {
            continue;
        }
        for (size_t filter = 0; filter < layer->out.channels; filter++) {
            layer->terms[count++] =
                (struct term){(uint32_t)(filter * layer->fan_in + tap_y * g->kernel),
                              (uint32_t)(filter * g->out_plane + out_y * g->out_row)};
        }
    }
    return count;
}

/* Gathers down the filters' rows and scatters along their columns, which multiplies no zeros. */
static void spread_gradient(struct layer *layer, const struct pass *pass, const struct geometry *g,
                            const float *out_gradient, float *padded_gradient)
{
    struct product product = {
        .rows = layer->in.channels,
        .columns = g->run_pixels * g->lanes,
        .terms = layer->terms,
        .a_stride = g->kernel * g->kernel,
        .c_stride = g->in_plane,
        .start = START_C,
    };
    memset(padded_gradient, 0, layer->in.channels * g->in_plane * sizeof *padded_gradient);
    for (size_t y = layer->spec->padding; y < g->in_height - layer->spec->padding; y++) {
        product.term_count = list_readers(layer, g, y);
        for (size_t x = 0; x < layer->out.width; x += g->run_pixels) {
            for (size_t tap_x = 0; tap_x < g->kernel; tap_x++) {
                product.a = layer->weights + tap_x;
                product.b = out_gradient + x * g->lanes;
                product.c = padded_gradient + y * g->in_row + (x * g->stride + tap_x) * g->lanes;
                pass->kernels->multiply(&product);
            }
        }
    }
}

static void conv_backward(struct layer *layer, const struct pass *pass, const float *in,
                          const float *out_gradient, float *in_gradient)
{
    struct geometry g = conv_geometry(layer, pass->lanes);
    bool padded = layer->spec->padding > 0;
    layer_bias_gradients(layer, pass, out_gradient);
    if (!pass->accumulate) {
        memset(layer->weight_gradients, 0, layer->out.channels * layer->fan_in * sizeof(float));
    }
    struct correlation correlation = {
        .rows = layer->out.channels,
        .columns = layer->fan_in,
        .taps = conv_taps(layer, &g),
        .run_length = g.run_pixels * g.lanes,
        .a = out_gradient,
        .a_stride = g.out_plane,
        .b = padded ? layer->scratch : in,
        .c = layer->weight_gradients,
    };
    correlation.runs = list_runs(layer, &g, &correlation.run_count);
    pass->kernels->correlate(&correlation);
    if (in_gradient == NULL) {
        return;
    }
    /* The padded input has served, so its gradient can take its place. */
    spread_gradient(layer, pass, &g, out_gradient, padded ? layer->scratch : in_gradient);
    if (padded) {
        conv_unpad(layer, &g, in_gradient);
    }
}

const struct layer_type layer_conv = {"conv", conv_fit, conv_forward, conv_backward};
