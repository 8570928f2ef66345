/* Tensors that a site keeps or sends beside its model, held as one blob in memory. One thread at a
 * time. */
#ifndef ROUNDEL_NODE_BUNDLE_H
#define ROUNDEL_NODE_BUNDLE_H

#include "tensor/manifest.h"

enum shelf_kind { SHELF_STATE, SHELF_EXTRA, SHELF_CORRECTION, SHELF_COUNT };

struct named_array {
    const char *name;
    enum dtype dtype;
    const uint64_t *shape;
    size_t rank;
    const void *data;
};

/* All zero is a bundle that has not been opened. */
struct bundle {
    struct blob *blob;
    struct manifest *manifest;
    struct named_array *arrays; /* These point into the two above. */
    size_t count;
};

/* Shows the tensors of `blob` whose names start with `prefix`, without it. Retains `blob`, or a
 * copy if it is in a file. */
enum status bundle_open(struct bundle *bundle, struct blob *blob, const char *prefix,
                        struct error *err);

/* Makes the bundle a copy of `arrays`, which may point into it. In the blob each name gets
 * `prefix`. A failure changes nothing. */
enum status bundle_fill(struct bundle *bundle, const struct named_array *arrays, size_t count,
                        const char *prefix, struct error *err);

/* Like bundle_fill, with `array` and the arrays of `beside` whose names start otherwise. `beside`
 * may be the bundle. */
enum status bundle_put(struct bundle *bundle, const struct bundle *beside,
                       const struct named_array *array, const char *prefix, struct error *err);

/* Copies the arrays whose names do not start with `prefix`, and counts them. `out` may be the
 * bundle's own. */
size_t bundle_copy_others(const struct bundle *from, const char *prefix, struct named_array *out);

void bundle_clear(struct bundle *bundle);

#endif
