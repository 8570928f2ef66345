/* torch.nn.Linear. Weights are [outputs][inputs], and are never packed or transposed: they change
 * with every step, and a small batch would not repay the copy. */
#include "nn/layer.h"

static enum status dense_fit(struct layer *layer, struct error *err)
{
    const struct shape *in = &layer->in;
    if (in->image) {
        return FAIL(err, STATUS_INVALID,
                    "needs rows, but gets images of %zux%zux%zu; add \"flatten\" before it",
                    in->channels, in->height, in->width);
    }
    layer->out = (struct shape){.channels = layer->spec->outputs, .height = 1, .width = 1};
    layer->fan_in = in->channels;
    layer->scratch_size = in->channels;
    layer->term_count = in->channels + layer->out.channels + LIMIT_LANES;
    return STATUS_OK;
}

static const struct term *even_terms(struct layer *layer, size_t count, size_t a_step,
                                     size_t b_step)
{
    for (size_t k = 0; k < count; k++) {
        layer->terms[k] = (struct term){(uint32_t)(k * a_step), (uint32_t)(k * b_step)};
    }
    return layer->terms;
}

static void dense_forward(struct layer *layer, const struct pass *pass, const float *in, float *out)
{
    size_t inputs = layer->in.channels;
    /* [outputs][lanes] = [outputs][inputs] x [inputs][lanes] */
    pass->kernels->multiply(&(struct product){
        .rows = layer->out.channels,
        .columns = pass->lanes,
        .terms = even_terms(layer, inputs, 1, pass->lanes),
        .term_count = inputs,
        .a = layer->weights,
        .a_stride = inputs,
        .b = in,
        .c = out,
        .c_stride = pass->lanes,
        .start = START_BIAS,
        .bias = layer->biases,
    });
}

static void dense_backward(struct layer *layer, const struct pass *pass, const float *in,
                           const float *out_gradient, float *in_gradient)
{
    size_t inputs = layer->in.channels;
    size_t outputs = layer->out.channels;
    layer_bias_gradients(layer, pass, out_gradient);
    floats_transpose(in, inputs, pass->lanes, layer->scratch);
    /* [outputs][inputs] = [outputs][lanes] x [lanes][inputs] */
    pass->kernels->multiply(&(struct product){
        .rows = outputs,
        .columns = inputs,
        .terms = even_terms(layer, pass->lanes, 1, inputs),
        .term_count = pass->lanes,
        .a = out_gradient,
        .a_stride = pass->lanes,
        .b = layer->scratch,
        .c = layer->weight_gradients,
        .c_stride = inputs,
        .start = pass->accumulate ? START_C : START_ZERO,
    });
    if (in_gradient == NULL) {
        return;
    }
    /* [inputs][lanes] = [outputs][inputs], read by columns, x [outputs][lanes] */
    pass->kernels->multiply(&(struct product){
        .rows = inputs,
        .columns = pass->lanes,
        .terms = even_terms(layer, outputs, inputs, pass->lanes),
        .term_count = outputs,
        .a = layer->weights,
        .a_stride = 1,
        .b = out_gradient,
        .c = in_gradient,
        .c_stride = pass->lanes,
        .start = START_ZERO,
    });
}

const struct layer_type layer_dense = {"dense", dense_fit, dense_forward, dense_backward};
