/* The standardize layer. It keeps means and mean squares rather than deviations, because their
 * average over sites, weighted by examples, is exactly that of all the data. One thread at a time.
 */
#ifndef ROUNDEL_NN_STANDARDIZE_H
#define ROUNDEL_NN_STANDARDIZE_H

#include "data/dataset.h"

struct standardizer {
    size_t channels; /* A table's columns count as channels of one pixel. */
    size_t pixels;
    double *mean;
    double *mean_square;
    double *scale;
};

/* The moments start unset, which is all zero. */
enum status standardizer_open(struct standardizer *standardizer, size_t channels, size_t pixels,
                              struct error *err);
void standardizer_close(struct standardizer *standardizer); /* All zero is fine. */

bool standardizer_is_set(const struct standardizer *standardizer);

/* Replaces the moments with those of `data`. `row` has room for one example. */
void standardizer_measure(struct standardizer *standardizer, const struct dataset *data,
                          float *row);

/* Call it after the moments have changed, and before applying them. */
void standardizer_prepare(struct standardizer *standardizer);
void standardizer_apply(const struct standardizer *standardizer, float *rows, size_t count);

#endif
