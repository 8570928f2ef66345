/* The inside of a layout, for this folder only. */
#ifndef ROUNDEL_TENSOR_LAYOUT_PRIVATE_H
#define ROUNDEL_TENSOR_LAYOUT_PRIVATE_H

#include "tensor/layout.h"
#include "tensor/manifest_private.h"

struct layout_entry {
    struct tensor tensor;
    enum role role;
    char *tied_to; /* As it was given. */
    size_t leader; /* Once sealed, the index of the first of its tied group; its own if untied. */
};

struct layout {
    struct layout_entry *entries; /* In name order once sealed. */
    size_t count;
    size_t capacity;
    struct notes notes;
    bool provisional;
    size_t slot_count;
    struct manifest *weights;
    struct manifest *frozen;
    struct manifest *whole; /* NULL where it would equal `weights`. */
};

const char *role_name(enum role role);

const struct layout_entry *layout_find(const struct layout *layout, const char *name);

/* The provisional layout of a file with this manifest. */
enum status layout_from_manifest(const struct manifest *manifest, struct layout **out,
                                 struct error *err);

/* Spells the layout out as notes of an unsealed manifest, and reads such notes back. */
enum locals { WITHOUT_LOCALS, WITH_LOCALS };
enum status layout_to_notes(const struct layout *layout, enum locals locals,
                            struct manifest *manifest, struct error *err);
enum status layout_from_notes(const struct manifest *manifest, enum locals locals,
                              struct layout **out, struct error *err);

#endif
