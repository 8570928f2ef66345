/* A chain of layers, with its parameters and the values in between. One thread at a time. */
#ifndef ROUNDEL_NN_NETWORK_H
#define ROUNDEL_NN_NETWORK_H

#include "nn/conv_pool.h"
#include "nn/layer.h"

struct network {
    struct layer *layers; /* Those that move values, in the order in which they run. */
    size_t layer_count;
    struct conv_pool **pairs; /* For each layer: NULL, or it and the next as one. */
    size_t inputs;
    size_t outputs;
    size_t lanes; /* The most examples in one pass. */

    /* All tensors end to end, each starting on a cache line; the gaps stay zero. */
    size_t parameter_count;
    float *parameters;
    float *gradients;

    float **values;        /* values[i] enters layer i; the last is the output. */
    float *flows[2];       /* Gradients on their way down, in turns. */
    size_t lowest_trained; /* The first layer with parameters. */
};

/* Parameters start as PyTorch's do. `spec` must outlive the network. Close it also on failure. */
enum status network_open(struct network *network, const struct network_spec *spec,
                         const struct shape *in, uint64_t seed, struct error *err);
void network_close(struct network *network);

/* Takes [lanes][inputs] and returns [outputs][lanes], valid until the next call. `rows` come from
 * floats_create, and stay as they are until after going backward. */
const float *network_forward(struct network *network, const struct pass *pass, const float *rows);

/* Where the caller puts the gradient of that output, in the same order, before going backward. */
float *network_output_gradient(struct network *network);
void network_backward(struct network *network, const struct pass *pass);

/* After going backward with a rate: moves the parameters that have not moved yet. */
void network_finish_step(struct network *network, const struct pass *pass);

#endif
