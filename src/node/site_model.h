/* The program's own tensors, and copying between them and blobs. One thread at a time, except that
 * any may read `layout` once it is sealed. A copy hook that says no gives STATUS_CANCELLED. */
#ifndef ROUNDEL_NODE_SITE_MODEL_H
#define ROUNDEL_NODE_SITE_MODEL_H

#include "node/arena.h"
#include "node/site.h"
#include "node/site_descent.h"

struct site_model {
    const struct site_hooks *hooks;
    struct layout *layout;
    struct declared *names;
    size_t name_count;
    size_t name_capacity;
    size_t tensor_count; /* Without second names. */
    size_t role_counts[ROLE_SLOT + 1];
    char *controls;          /* The values of the slots under CONTROL_PREFIX, or NULL. */
    size_t controlled_count; /* Of names, once those slots were all added. */
    struct site_descent descent;
    size_t *rows; /* With `descent`, by index: one more than a parameter's row, and 0 for others. */
};

enum status site_model_init(struct site_model *model, const struct site_hooks *hooks,
                            struct error *err);
void site_model_clear(struct site_model *model);

enum status site_model_add(struct site_model *model, const struct named_array *array,
                           enum role role, struct error *err);
enum status site_model_tie(struct site_model *model, const char *name, const char *original,
                           struct error *err);

/* Adds a slot of zeros for each floating-point parameter, unless it has: F64 for F64, else F32. */
enum status site_model_add_controls(struct site_model *model, struct error *err);

/* Refuses a model that lacks what the job averages, or has slots or an optimizer in vain. */
enum status site_model_seal(struct site_model *model, const struct job *job, struct error *err);

enum status site_model_give_gradient(struct site_model *model, size_t index, const void *data,
                                     const struct metrics *settings, struct error *err);

/* For a tensor of the sealed layout: where it is kept, or NULL; and a copy of its bytes. */
void *site_model_data(const struct site_model *model, const struct tensor *tensor);
enum status site_model_copy_out(const struct site_model *model, const struct tensor *tensor,
                                void *bytes, struct error *err);

/* The local tensors, one after another in name order: their size, and a copy to or from them. */
size_t site_model_local_bytes(const struct site_model *model);
enum status site_model_copy_locals(const struct site_model *model, bool load, void *bytes,
                                   struct error *err);

/* What the frozen tensors would be called as a blob, found without copying them all at once. */
enum status site_model_hash_frozen(const struct site_model *model, struct blob_ref *out,
                                   struct error *err);

/* Overwrites the tensors of `part`, which is layout_weights or layout_frozen. */
enum status site_model_load(const struct site_model *model, const struct manifest *part,
                            const struct blob *blob, struct error *err);

/* Whether site_model_load would take it. */
enum status site_model_check(const struct manifest *part, const struct blob *blob,
                             struct error *err);

/* `extra` holds tensors under EXTRA_PREFIX, or has not been opened. */
enum status site_model_pack_update(const struct site_model *model, const struct bundle *extra,
                                   struct arena *arena, struct blob **out, struct error *err);
enum status site_model_pack_founding(const struct site_model *model, bool with_values,
                                     struct arena *arena, struct blob **out, struct error *err);

#endif
