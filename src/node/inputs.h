/* What a model takes in: a table's named columns, or examples of one shape. Both are stated by a
 * dataset, whose examples play no part here. Any thread. */
#ifndef ROUNDEL_NODE_INPUTS_H
#define ROUNDEL_NODE_INPUTS_H

#include "data/dataset.h"
#include "tensor/manifest.h"

/* STATUS_INVALID, naming a column or both shapes, unless `data` has the inputs of `like`. */
enum status inputs_match(const struct dataset *like, const char *like_name,
                         const struct dataset *data, const char *data_name, struct error *err);

/* The note that goes with the model: "columns", a JSON array of names, or else "input", one of
 * sizes. The caller frees `*out_value`. */
enum status inputs_to_note(const struct dataset *data, const char **out_key, char **out_value,
                           struct error *err);

/* Reads that note back from the model file `name`, as a dataset without examples. */
enum status inputs_from_note(const struct manifest *model, const char *name, struct dataset **out,
                             struct error *err);

#endif
