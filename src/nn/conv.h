/* What a convolution shares with its fused form. */
#ifndef ROUNDEL_NN_CONV_H
#define ROUNDEL_NN_CONV_H

#include "nn/layer.h"

/* Distances are in floats. The input's are those of its padded form. */
struct geometry {
    size_t kernel;
    size_t stride;
    size_t lanes;
    size_t in_height;
    size_t in_row;
    size_t in_plane;
    size_t out_row;
    size_t out_plane;
    size_t run_pixels;
};

struct geometry conv_geometry(const struct layer *layer, size_t lanes);

/* Copy an input to its padded form, which is the layer's scratch, and a gradient back. */
void conv_pad(struct layer *layer, const struct geometry *g, const float *in);
void conv_unpad(const struct layer *layer, const struct geometry *g, float *out);

/* For each weight of a filter, how far its input is from the window's corner. */
const struct term *conv_taps(struct layer *layer, const struct geometry *g);

#endif
