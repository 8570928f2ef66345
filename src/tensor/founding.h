/* How a run gets its first model. One site, the founder, sends a blob that holds its layout and,
 * unless the job names a model file, its values. One thread at a time. */
#ifndef ROUNDEL_TENSOR_FOUNDING_H
#define ROUNDEL_TENSOR_FOUNDING_H

#include "tensor/layout.h"

/* The manifest of the founder's blob: the layout as notes and, if `with_values`, the tensors of
 * layout_weights and layout_frozen under their own names. No model file holds slots, so those are
 * there in any case. */
enum status founding_manifest(const struct layout *mine, bool with_values, struct manifest **out,
                              struct error *err);

struct founding;

/* Checks the founder's blob, and takes the values from `file` instead if that is not NULL. Refuses
 * NaN, but not infinities. Retains both blobs. STATUS_MISMATCH blames the founder, and
 * STATUS_INVALID the file. */
enum status founding_open(struct blob *sent, struct blob *file, struct founding **out,
                          struct error *err);
void founding_close(struct founding *founding); /* NULL is fine. */

/* Lives as long as `founding`. */
const struct layout *founding_layout(const struct founding *founding);

/* Writes the blob for `part`, which is layout_weights or layout_frozen of that layout. */
enum status founding_write(const struct founding *founding, const struct manifest *part,
                           const struct sink *sink, struct error *err);

/* Checks a model file before any site has come: its header, and that it holds no NaN. */
enum status founding_check_file(const struct blob *file, struct error *err);

#endif
