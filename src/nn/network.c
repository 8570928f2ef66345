#include "nn/network.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/limits.h"

static size_t whole_lines(size_t floats)
{
    return (floats + FLOATS_PER_LINE - 1) / FLOATS_PER_LINE * FLOATS_PER_LINE;
}

/* ReLU and max-pooling commute exactly, gradients included. Pooling first leaves ReLU a fraction of
 * the values. */
static void pool_before_relu(struct layer *relu, struct layer *pool)
{
    struct layer moved = *relu;
    moved.in = moved.out = pool->out;
    *relu = *pool;
    *pool = moved;
}

static void append_layer(struct network *network, const struct layer *layer)
{
    struct layer *last = &network->layers[network->layer_count++];
    *last = *layer;
    if (layer->fan_in > 0) {
        network->parameter_count += whole_lines(layer->fan_in * layer->out.channels);
        network->parameter_count += whole_lines(layer->out.channels);
    }
    if (network->layer_count > 1 && last->spec->kind == LAYER_MAX_POOL &&
        last[-1].spec->kind == LAYER_RELU) {
        pool_before_relu(last - 1, last);
    }
}

static enum status fit_layers(struct network *network, const struct network_spec *spec,
                              struct shape shape, size_t *out_activations, struct error *err)
{
    size_t activations = shape_size(&shape);
    size_t parameters = 0;
    for (size_t i = 0; i < spec->layer_count; i++) {
        struct layer layer;
        TRY(layer_fit(&layer, &spec->layers[i], i, &shape, err));
        shape = layer.out;
        if (layer.type->forward == NULL) {
            continue;
        }
        activations += shape_size(&shape) + layer.scratch_size;
        parameters += layer.fan_in > 0 ? size_product(layer.fan_in + 1, shape.channels) : 0;
        if (parameters > LIMIT_TRAINER_PARAMETERS || activations > LIMIT_ACTIVATIONS) {
            return FAIL(err, STATUS_INVALID,
                        "model.layers[%zu] (%s) takes the network past the built-in trainer's "
                        "%" PRIu64 " parameters or %" PRIu64 " values for each example; use "
                        "smaller layers",
                        i, layer.type->name, LIMIT_TRAINER_PARAMETERS, LIMIT_ACTIVATIONS);
        }
        append_layer(network, &layer);
        if (layer.spec->kind == LAYER_DENSE) {
            network->outputs = shape.channels;
        }
    }
    if (network->outputs == 0) {
        return FAIL(err, STATUS_INVALID,
                    "model.layers has no dense layer; end it with one that has a unit for each "
                    "class or predicted value");
    }
    *out_activations = activations;
    return STATUS_OK;
}

static void draw_uniform(struct rng *rng, double bound, float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)((2 * rng_uniform(rng) - 1) * bound);
    }
}

static void start_parameters(struct network *network, uint64_t seed)
{
    size_t at = 0;
    for (size_t i = 0; i < network->layer_count; i++) {
        struct layer *layer = &network->layers[i];
        if (layer->fan_in == 0) {
            continue;
        }
        if (at == 0) {
            network->lowest_trained = i;
        }
        size_t weight_count = layer->fan_in * layer->out.channels;
        layer->weights = network->parameters + at;
        layer->weight_gradients = network->gradients + at;
        at += whole_lines(weight_count);
        layer->biases = network->parameters + at;
        layer->bias_gradients = network->gradients + at;
        at += whole_lines(layer->out.channels);

        struct rng rng = rng_derive(seed, "weights", layer->index);
        double bound = 1 / sqrt((double)layer->fan_in);
        draw_uniform(&rng, bound, layer->weights, weight_count);
        draw_uniform(&rng, bound, layer->biases, layer->out.channels);
    }
}

static enum status allocate(struct network *network, struct error *err)
{
    size_t widest = 0;
    for (size_t i = 0; i <= network->layer_count; i++) {
        size_t size = i == 0 ? network->inputs : shape_size(&network->layers[i - 1].out);
        widest = size > widest ? size : widest;
        network->values[i] = floats_create(size * network->lanes);
        if (network->values[i] == NULL) {
            return FAIL_MEMORY(err);
        }
    }
    for (size_t i = 0; i < network->layer_count; i++) {
        TRY(layer_open(&network->layers[i], network->lanes, err));
    }
    for (size_t i = 0; i + 1 < network->layer_count; i++) {
        struct layer *layer = &network->layers[i];
        if (conv_pool_suits(layer, layer + 1)) {
            network->pairs[i] = conv_pool_create(layer, layer + 1);
            if (network->pairs[i] == NULL) {
                return FAIL_MEMORY(err);
            }
        }
    }
    network->flows[0] = floats_create(widest * network->lanes);
    network->flows[1] = floats_create(widest * network->lanes);
    network->parameters = floats_create(network->parameter_count);
    network->gradients = floats_create(network->parameter_count);
    if (network->flows[0] == NULL || network->flows[1] == NULL || network->parameters == NULL ||
        network->gradients == NULL) {
        return FAIL_MEMORY(err);
    }
    return STATUS_OK;
}

enum status network_open(struct network *network, const struct network_spec *spec,
                         const struct shape *in, uint64_t seed, struct error *err)
{
    *network = (struct network){.inputs = shape_size(in)};
    network->layers = calloc(spec->layer_count + 1, sizeof *network->layers);
    network->values = calloc(spec->layer_count + 1, sizeof *network->values);
    network->pairs = calloc(spec->layer_count + 1, sizeof(struct conv_pool *));
    if (network->layers == NULL || network->values == NULL || network->pairs == NULL) {
        return FAIL_MEMORY(err);
    }
    size_t activations;
    TRY(fit_layers(network, spec, *in, &activations, err));
    /* More lanes spread the cost of reading the weights; fewer keep the values in the cache. */
    bool weights_dominate = activations * LIMIT_LANES <= network->parameter_count * 2;
    network->lanes = weights_dominate ? LIMIT_LANES : LIMIT_LANES / 2;
    TRY(allocate(network, err));
    start_parameters(network, seed);
    return STATUS_OK;
}

void network_close(struct network *network)
{
    for (size_t i = 0; i < network->layer_count; i++) {
        conv_pool_destroy(network->pairs[i]);
        layer_close(&network->layers[i]);
    }
    for (size_t i = 0; network->values != NULL && i <= network->layer_count; i++) {
        free(network->values[i]);
    }
    free(network->layers);
    free(network->pairs);
    free(network->values);
    free(network->flows[0]);
    free(network->flows[1]);
    free(network->parameters);
    free(network->gradients);
}

const float *network_forward(struct network *network, const struct pass *pass, const float *rows)
{
    if (!layer_takes_quads(&network->layers[0], pass)) {
        floats_transpose(rows, pass->lanes, network->inputs, network->values[0]);
    }
    network->layers[0].in_rows = rows;
    for (size_t i = 0; i < network->layer_count; i++) {
        struct layer *layer = &network->layers[i];
        float **values = &network->values[i];
        if (network->pairs[i] != NULL) {
            conv_pool_forward(network->pairs[i++], pass, values[0], values[1], values[2]);
        } else {
            layer->type->forward(layer, pass, values[0], values[1]);
        }
    }
    return network->values[network->layer_count];
}

float *network_output_gradient(struct network *network)
{
    return network->flows[0];
}

void network_backward(struct network *network, const struct pass *pass)
{
    for (size_t i = network->layer_count, turn = 0; i-- > network->lowest_trained; turn ^= 1) {
        i -= i > 0 && network->pairs[i - 1] != NULL;
        struct layer *layer = &network->layers[i];
        const float *out_gradient = network->flows[turn];
        float *in_gradient = i > network->lowest_trained ? network->flows[turn ^ 1] : NULL;
        if (network->pairs[i] != NULL) {
            conv_pool_backward(network->pairs[i], pass, network->values[i], out_gradient,
                               in_gradient);
        } else {
            layer->type->backward(layer, pass, network->values[i], out_gradient, in_gradient);
        }
    }
}

static void descend(const struct pass *pass, float *values, const float *gradients, size_t count)
{
    pass->kernels->sgd(&(struct descent){
        .count = count, .weights = values, .gradients = gradients, .rate = pass->rate});
}

void network_finish_step(struct network *network, const struct pass *pass)
{
    for (size_t i = network->lowest_trained; i < network->layer_count; i++) {
        struct layer *layer = &network->layers[i];
        if (layer->fan_in > 0) {
            descend(pass, layer->biases, layer->bias_gradients, layer->out.channels);
        }
        if (layer->spec->kind == LAYER_CONV) {
            descend(pass, layer->weights, layer->weight_gradients,
                    layer->out.channels * layer->fan_in);
        }
    }
}
