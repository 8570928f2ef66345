/* A site's update, checked against the model that it was trained from. Immutable; any thread. */
#ifndef ROUNDEL_TENSOR_UPDATE_H
#define ROUNDEL_TENSOR_UPDATE_H

#include "tensor/layout.h"

struct update;

/* Reads the whole blob, and retains it. STATUS_MISMATCH, with a short reason that names the tensor
 * ("tensor fc.bias holds NaN"), for a bad header, a missing or unknown name, another dtype or
 * shape, or a non-finite value; an infinity that `weights` already holds there passes. Any other
 * status is this machine's own failure. */
enum status update_open(struct blob *blob, const struct layout *layout, const struct blob *weights,
                        struct update **out, struct error *err);
void update_close(struct update *update); /* NULL is fine. */

#endif
