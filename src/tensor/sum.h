/* What a relay sends in place of an update: the weighted sum of its sites' values, not yet divided
 * and so not yet rounded. Immutable; any thread.
 *
 * Its blob holds one tensor of 64-bit words, in the order of layout_weights: a float64 for each
 * floating-point value, and an exact_sum for each other one. A note gives the sum of the weights.
 */
#ifndef ROUNDEL_TENSOR_SUM_H
#define ROUNDEL_TENSOR_SUM_H

#include "tensor/layout.h"

/* The bytes of one value's sum. */
size_t sum_width(enum dtype dtype);

/* The sealed manifest of such a blob. `label` tells apart equal sums of different updates. */
enum status sum_manifest(const struct layout *layout, uint64_t weight, const char *label,
                         struct manifest **out, struct error *err);

/* Just those notes, for an unsealed manifest; and the weight, if it is from 1 to LIMIT_EXAMPLES. */
enum status sum_add_notes(struct manifest *manifest, uint64_t weight, const char *label,
                          struct error *err);
bool sum_read_weight(const struct manifest *manifest, uint64_t *out);

struct sum;

/* Like update_open: STATUS_MISMATCH, with a short reason, unless the blob is a sum for `layout`
 * whose mean would pass as an update. */
enum status sum_open(struct blob *blob, const struct layout *layout, const struct blob *weights,
                     struct sum **out, struct error *err);
void sum_close(struct sum *sum); /* NULL is fine. */

/* From 1 to LIMIT_EXAMPLES. */
uint64_t sum_weight(const struct sum *sum);

/* Adds the sums of a block of layout_weights to `sums`, which are doubles or exact_sums. Only
 * doubles are scaled. */
enum status sum_add(const struct sum *sum, const struct block *block, double scale, void *sums,
                    struct error *err);

#endif
