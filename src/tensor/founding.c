#include "tensor/founding.h"

#include <assert.h>
#include <stdlib.h>

#include "base/limits.h"
#include "tensor/finite.h"
#include "tensor/layout_private.h"

struct founding {
    struct blob *sent;
    struct blob *file;
    struct layout *layout;
    struct gather weights;
    struct gather frozen;
};

static enum status add_tensors(struct manifest *to, const struct layout *layout,
                               const struct manifest *from, bool all, struct error *err)
{
    for (size_t i = 0; from != NULL && i < manifest_count(from); i++) {
        const struct tensor *tensor = manifest_at(from, i);
        if (all || layout_find(layout, tensor->name)->role == ROLE_SLOT) {
            TRY(manifest_add_like(to, tensor, err));
        }
    }
    return STATUS_OK;
}

static enum status fill_manifest(struct manifest *manifest, const struct layout *mine,
                                 bool with_values, struct error *err)
{
    /* The coordinator needs the local names to know which of a file's tensors to drop. */
    TRY(layout_to_notes(mine, WITH_LOCALS, manifest, err));
    TRY(add_tensors(manifest, mine, layout_weights(mine), with_values, err));
    TRY(add_tensors(manifest, mine, layout_frozen(mine), with_values, err));
    return manifest_seal(manifest, err);
}

enum status founding_manifest(const struct layout *mine, bool with_values, struct manifest **out,
                              struct error *err)
{
    struct manifest *manifest;
    TRY(manifest_create(&manifest, err));
    enum status status = fill_manifest(manifest, mine, with_values, err);
    if (status != STATUS_OK) {
        manifest_destroy(manifest);
        return status;
    }
    *out = manifest;
    return STATUS_OK;
}

static enum status read_founder_layout(const struct manifest *sent, enum locals locals,
                                       struct layout **out, struct error *err)
{
    enum status status = layout_from_notes(sent, locals, out, err);
    if (status == STATUS_OK && (*out)->provisional) {
        return FAIL(err, STATUS_MISMATCH, "the model's layout does not give its tensors' roles");
    }
    return status == STATUS_INVALID ? STATUS_MISMATCH : status;
}

/* Where the values come from. */
struct supply {
    const struct blob *blob;
    const struct blob *slots;
    const struct tensor **tensors; /* By the index of each leader in the layout. */
};

static enum status gather_part(struct gather *part, const struct layout *layout,
                               const struct supply *supply, struct error *err)
{
    if (part->manifest == NULL) {
        return STATUS_OK;
    }
    for (size_t i = 0; i < manifest_count(part->manifest); i++) {
        const struct tensor *wanted = manifest_at(part->manifest, i);
        const struct layout_entry *entry = layout_find(layout, wanted->name);
        const struct tensor *found = supply->tensors[entry->leader];
        if (found == NULL || !tensor_is_like(found, wanted)) {
            return FAIL(err, STATUS_MISMATCH, "tensor %.200s is missing or misshapen",
                        wanted->name);
        }
        TRY(gather_add(part, found->bytes, entry->role == ROLE_SLOT ? supply->slots : supply->blob,
                       found->offset, err));
    }
    return finite_check_all(part, (struct infinities){.all = true}, err);
}

static enum status gather_values(struct founding *founding, const struct blob *blob,
                                 const struct manifest *manifest, const struct manifest *sent,
                                 struct error *err)
{
    const struct layout *layout = founding->layout;
    struct supply supply = {blob, founding->sent,
                            calloc(layout->count, sizeof(const struct tensor *))};
    if (supply.tensors == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < layout->count; i++) {
        const struct layout_entry *entry = &layout->entries[i];
        if (supply.tensors[entry->leader] == NULL) {
            supply.tensors[entry->leader] =
                manifest_find(entry->role == ROLE_SLOT ? sent : manifest, entry->tensor.name);
        }
    }
    founding->weights.manifest = layout_weights(layout);
    founding->frozen.manifest = layout_frozen(layout);
    enum status status = gather_part(&founding->weights, layout, &supply, err);
    if (status == STATUS_OK) {
        status = gather_part(&founding->frozen, layout, &supply, err);
    }
    free(supply.tensors);
    return status;
}

/* Adds the file's name to a failure that is the file's fault. */
static enum status blame_file(const struct blob *file, enum status status, struct error *err)
{
    if (status != STATUS_MISMATCH && status != STATUS_INVALID) {
        return status;
    }
    return FAIL(err, STATUS_INVALID, "%s: %s%s", blob_name(file), err->message,
                status == STATUS_MISMATCH ? "; start from a model that has not diverged" : "");
}

static enum status take_from_file(struct founding *founding, const struct manifest *sent,
                                  struct error *err)
{
    const struct blob *file = founding->file;
    struct manifest *manifest;
    struct layout *provisional = NULL;
    struct layout *founder = NULL;
    TRY(manifest_read(file, &manifest, err));
    enum status status = blame_file(file, layout_from_manifest(manifest, &provisional, err), err);
    if (status == STATUS_OK) {
        status = read_founder_layout(sent, WITH_LOCALS, &founder, err);
    }
    if (status == STATUS_OK) {
        status = layout_check(provisional, founder, err);
    }
    if (status == STATUS_OK) {
        status = blame_file(file, gather_values(founding, file, manifest, sent, err), err);
    }
    layout_destroy(founder);
    layout_destroy(provisional);
    manifest_destroy(manifest);
    return status;
}

static enum status found(struct founding *founding, struct error *err)
{
    struct manifest *sent;
    TRY(header_read(founding->sent, LIMIT_HEADER_BYTES, &sent, err));
    enum status status = read_founder_layout(sent, WITHOUT_LOCALS, &founding->layout, err);
    if (status == STATUS_OK) {
        status = founding->file != NULL ? take_from_file(founding, sent, err)
                                        : gather_values(founding, founding->sent, sent, sent, err);
    }
    manifest_destroy(sent);
    return status;
}

enum status founding_open(struct blob *sent, struct blob *file, struct founding **out,
                          struct error *err)
{
    struct founding *founding = calloc(1, sizeof *founding);
    if (founding == NULL) {
        return FAIL_MEMORY(err);
    }
    founding->sent = blob_retain(sent);
    founding->file = blob_retain(file);
    enum status status = found(founding, err);
    if (status != STATUS_OK) {
        founding_close(founding);
        return status;
    }
    *out = founding;
    return STATUS_OK;
}

void founding_close(struct founding *founding)
{
    if (founding == NULL) {
        return;
    }
    gather_clear(&founding->weights);
    gather_clear(&founding->frozen);
    layout_destroy(founding->layout);
    blob_release(founding->sent);
    blob_release(founding->file);
    free(founding);
}

const struct layout *founding_layout(const struct founding *founding)
{
    return founding->layout;
}

enum status founding_write(const struct founding *founding, const struct manifest *part,
                           const struct sink *sink, struct error *err)
{
    const struct gather *gather =
        part == founding->weights.manifest ? &founding->weights : &founding->frozen;
    assert(part != NULL && part == gather->manifest);
    return gather_write(gather, sink, err);
}

enum status founding_check_file(const struct blob *file, struct error *err)
{
    struct manifest *manifest;
    TRY(manifest_read(file, &manifest, err));
    struct layout *layout = NULL;
    struct gather values = {.manifest = manifest};
    enum status status = layout_from_manifest(manifest, &layout, err);
    if (status == STATUS_OK) {
        status = gather_add_all(&values, file, err);
    }
    if (status == STATUS_OK) {
        status = finite_check_all(&values, (struct infinities){.all = true}, err);
    }
    gather_clear(&values);
    layout_destroy(layout);
    manifest_destroy(manifest);
    return blame_file(file, status, err);
}
