/* A site's update, checked against the model that it was trained from. Immutable; any thread. */
#ifndef ROUNDEL_TENSOR_UPDATE_H
#define ROUNDEL_TENSOR_UPDATE_H

#include "tensor/span.h"

struct update;

/* Reads the whole blob, and retains it. STATUS_MISMATCH, with a short reason that names the tensor
 * ("tensor fc.bias holds NaN"), for a bad header, a missing or unknown name, another dtype or
 * shape, or a non-finite value; an infinity that `weights` already holds there passes. Any other
 * status is this machine's own failure. `layout` must outlive the update. */
enum status update_open(struct blob *blob, const struct layout *layout, const struct blob *weights,
                        struct update **out, struct error *err);
void update_close(struct update *update); /* NULL is fine. */

/* The update's values for a block of layout_weights, wherever its own blob keeps them. `scratch`
 * holds `block->bytes`; `*out` points there or into the blob, and may be unaligned. */
enum status update_view(const struct update *update, const struct block *block, void *scratch,
                        const void **out, struct error *err);

/* Cuts out the blob of `span`. It shares the update's memory where the values lie there in one
 * piece, and is otherwise a copy in memory. Either way it may outlive the update. */
enum status update_slice(const struct update *update, struct span span, struct blob **out,
                         struct error *err);

/* Retains such a slice, as an update that can be viewed within `span` only and has no extras. Its
 * maker has checked the values. STATUS_MISMATCH for a blob of another size. */
enum status update_open_slice(struct blob *slice, const struct layout *layout, struct span span,
                              struct update **out, struct error *err);

/* The tensor that the site sent as EXTRA_PREFIX and `name`, or NULL, and the blob that holds it. */
const struct tensor *update_extra(const struct update *update, const char *name,
                                  const struct blob **out_blob);

/* If the update has extras, the manifest of the blob that holds them; else NULL. */
const struct manifest *update_contents(const struct update *update, const struct blob **out_blob);

/* Writes a whole update's values as the blob of layout_weights. */
enum status update_write(const struct update *update, const struct sink *sink, struct error *err);

#endif
