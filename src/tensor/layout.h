/* What a model consists of, without its values. Once sealed, any thread may read it.
 *
 * A run keeps a model as three blobs: the layout, the frozen tensors, which a site fetches at most
 * once, and the weights, which travel every round. Of tied tensors only one is in those blobs: the
 * first by name. */
#ifndef ROUNDEL_TENSOR_LAYOUT_H
#define ROUNDEL_TENSOR_LAYOUT_H

#include "tensor/manifest.h"

/* The numbers equal those of roundel.h. */
enum role {
    ROLE_PARAMETER,
    ROLE_BUFFER,
    ROLE_FROZEN,
    ROLE_LOCAL, /* Known to its site only: never sent, never overwritten, in no run's layout. */
    ROLE_SLOT, /* An optimizer's: among the weights and averaged plainly, but not in the model file.
                */
};

/* In a weights or update blob, tensors whose names start with this are not part of the model. A
 * layout refuses such names. */
#define EXTRA_PREFIX "roundel.extra/"

struct layout;

/* Building: create, add, seal. `tied_to` is NULL, or the name of another tensor of the same dtype,
 * shape and role that shares its memory. Notes must be equal at every site, and end up in the model
 * file's `__metadata__`. Arguments are copied. */
enum status layout_create(struct layout **out, struct error *err);
enum status layout_add(struct layout *layout, const char *name, enum dtype dtype,
                       const uint64_t *shape, size_t rank, enum role role, const char *tied_to,
                       struct error *err);
enum status layout_add_note(struct layout *layout, const char *key, const char *value,
                            struct error *err);
enum status layout_seal(struct layout *layout, struct error *err);

/* The names, dtypes and shapes of a model file. Such a layout is provisional: it knows no roles,
 * ties or notes until a site founds the run. */
enum status layout_from_file(const struct blob *file, struct layout **out, struct error *err);

/* As a blob in memory, and back; local tensors are left out. Equal layouts give equal blobs. */
enum status layout_encode(const struct layout *layout, struct blob **out, struct error *err);
enum status layout_decode(const struct blob *blob, struct layout **out, struct error *err);

void layout_destroy(struct layout *layout); /* NULL is fine. */

/* STATUS_MISMATCH, naming the first few differing tensors with both shapes, unless a site with the
 * model `mine` can take part in a run of `run`. Parameters and buffers match each other, unless
 * there are slots. A provisional layout may hold tensors that are local in `mine`, and needs just
 * one name of each tied group, and no slots. */
enum status layout_check(const struct layout *run, const struct layout *mine, struct error *err);

/* The canonical manifests of the weights blob, of the frozen blob (NULL if nothing is frozen), and
 * of the model file, which holds every name of a tied group and the notes. */
const struct manifest *layout_weights(const struct layout *layout);
const struct manifest *layout_frozen(const struct layout *layout);
const struct manifest *layout_whole(const struct layout *layout);

/* Whether the weights blob is, byte for byte, the model file. The weights manifest carries the
 * notes too, so this holds unless something is frozen, tied or a slot. */
bool layout_weights_are_whole(const struct layout *layout);

/* Whether a tensor of layout_weights is a floating-point parameter, which a strategy may move. */
bool layout_is_parameter(const struct layout *layout, const struct tensor *tensor);

/* Writes the model file. `frozen` may be NULL if nothing is. */
enum status layout_assemble(const struct layout *layout, const struct blob *frozen,
                            const struct blob *weights, const struct sink *sink, struct error *err);

#endif
