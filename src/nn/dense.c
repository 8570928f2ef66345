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
    layer->term_count = in->channels + layer->out.channels;
    layer->sparse_row_count = layer->out.channels;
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

/* A batch such as 20 would leave part of each wide vector empty. Quads add up in another order, so
 * they are only for training: a prediction must not depend on how many others are made with it. */
bool layer_takes_quads(const struct layer *layer, const struct pass *pass)
{
    return layer->type == &layer_dense && pass->kernels->multiply_quads != NULL &&
           pass->dropout != NULL && pass->lanes % pass->kernels->width != 0 &&
           pass->lanes % 4 == 0 && layer->in.channels % 4 == 0;
}

static void forward_in_quads(struct layer *layer, const struct pass *pass, const float *in,
                             float *out)
{
    size_t inputs = layer->in.channels;
    if (layer->in_rows != NULL) {
        floats_rows_to_quads(layer->in_rows, inputs, pass->lanes, layer->scratch);
    } else {
        floats_lanes_to_quads(in, inputs, pass->lanes, layer->scratch);
    }
    pass->kernels->multiply_quads(&(struct quad_product){
        .rows = layer->out.channels,
        .inputs = inputs,
        .lanes = pass->lanes,
        .weights = layer->weights,
        .bias = layer->biases,
        .quads = layer->scratch,
        .c = out,
    });
}

static void dense_forward(struct layer *layer, const struct pass *pass, const float *in, float *out)
{
    size_t inputs = layer->in.channels;
    if (layer_takes_quads(layer, pass)) {
        forward_in_quads(layer, pass, in, out);
        return;
    }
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

/* Each output's gradients that are not zero, from the outputs with the fewest to those with the
 * most. Below a ReLU, that leaves half of them or less. Returns how many have none. */
static size_t list_gradients(struct layer *layer, const struct pass *pass, const float *gradient)
{
    size_t outputs = layer->out.channels;
    struct sparse_row *unsorted = layer->sparse_rows + outputs;
    size_t starts[LIMIT_LANES + 2] = {0};
    for (size_t i = 0, used = 0; i < outputs; used += unsorted[i++].count) {
        unsorted[i] =
            (struct sparse_row){(uint32_t)i, 0, layer->factors + used, layer->places + used};
        pass->kernels->sparse->list_row(gradient + i * pass->lanes, pass->lanes,
                                        (uint32_t)layer->in.channels, &unsorted[i]);
        starts[unsorted[i].count + 1]++;
    }
    for (size_t count = 1; count <= pass->lanes; count++) {
        starts[count] += starts[count - 1];
    }
    for (size_t i = 0; i < outputs; i++) {
        layer->sparse_rows[starts[unsorted[i].count]++] = unsorted[i];
    }
    return starts[0];
}

static void dense_backward(struct layer *layer, const struct pass *pass, const float *in,
                           const float *out_gradient, float *in_gradient)
{
    size_t inputs = layer->in.channels;
    size_t outputs = layer->out.channels;
    if (in_gradient != NULL) {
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
    layer_bias_gradients(layer, pass, out_gradient);
    if (layer->in_rows == NULL) {
        floats_transpose(in, inputs, pass->lanes, layer->scratch);
    }
    bool descends = pass->rate != 0;
    bool adds = descends || pass->accumulate;
    size_t empty = list_gradients(layer, pass, out_gradient);
    size_t skipped = adds ? empty : 0;
    /* [outputs][inputs] = [outputs][lanes] x [lanes][inputs] */
    pass->kernels->multiply_sparse(&(struct sparse_product){
        .rows = layer->sparse_rows + skipped,
        .row_count = outputs - skipped,
        .columns = inputs,
        .b = layer->in_rows != NULL ? layer->in_rows : layer->scratch,
        .c = descends ? layer->weights : layer->weight_gradients,
        .add = adds,
        .scale = descends ? -pass->rate : 1,
    });
}

const struct layer_type layer_dense = {"dense", dense_fit, dense_forward, dense_backward};
