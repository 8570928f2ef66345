/* What becomes of infinities in a block of parameters. One that the model started with, such as a
 * mask's, stays, and counts as no change. Any other value must stay within its dtype. `start` is
 * always the block as the model had it, in float64. Private to this folder. */
#ifndef ROUNDEL_POLICY_MASKS_H
#define ROUNDEL_POLICY_MASKS_H

#include "policy/strategy.h"

/* Ends a message that begins with the culprit. Takes the names of the tensor and of its dtype. */
#define BEYOND_RANGE(rate_key)                                                                     \
    " takes tensor %.200s beyond the range of %s; the training has diverged, so start again with " \
    "a lower \"" rate_key "\""

/* Quick, so that most blocks can skip masks_zero. */
bool masks_among(const double *start, size_t count);

/* `values` has `each` values for each of `start`. Zeroes those of its infinities. */
void masks_zero(const double *start, size_t count, double *values, size_t each);

/* out = values / divisor, rounded once to the block's dtype. False if one is not finite. */
bool narrow_within_range(const struct block *block, const double *values, double divisor,
                         void *out);

/* Likewise, but the infinities of `start` stay, whatever `values` has there. Changes `values`. */
bool narrow_keeping_masks(const struct block *block, const double *start, double *values,
                          double divisor, void *out);

#endif
