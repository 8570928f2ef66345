#include "node/site_model.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "tensor/founding.h"

/* One name. The second name of a tied tensor has the first one's `index` and `data`. */
struct declared {
    char *name;
    size_t index;
    void *data;
    enum dtype dtype;
    enum role role;
    uint64_t *shape;
    size_t rank;
};

enum status site_model_init(struct site_model *model, const struct site_hooks *hooks,
                            struct error *err)
{
    *model = (struct site_model){.hooks = hooks};
    return layout_create(&model->layout, err);
}

void site_model_clear(struct site_model *model)
{
    for (size_t i = 0; i < model->name_count; i++) {
        free(model->names[i].name);
        free(model->names[i].shape);
    }
    free(model->names);
    layout_destroy(model->layout);
    *model = (struct site_model){0};
}

/* `entry` borrows its shape, and has no name yet. */
static enum status declare(struct site_model *model, const char *name, struct declared entry,
                           const char *tied_to, struct error *err)
{
    const uint64_t *shape = entry.shape;
    entry.name = strdup(name);
    entry.shape = calloc(entry.rank + 1, sizeof *shape);
    bool room = array_reserve(&model->names, &model->name_capacity, model->name_count + 1,
                              sizeof *model->names);
    enum status status = room && entry.name != NULL && entry.shape != NULL
                             ? layout_add(model->layout, name, entry.dtype, shape, entry.rank,
                                          entry.role, tied_to, err)
                             : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        free(entry.name);
        free(entry.shape);
        return status;
    }
    for (size_t i = 0; i < entry.rank; i++) {
        entry.shape[i] = shape[i];
    }
    model->names[model->name_count++] = entry;
    return STATUS_OK;
}

enum status site_model_add(struct site_model *model, const struct named_array *array,
                           enum role role, struct error *err)
{
    struct declared entry = {.index = model->tensor_count,
                             .data = (void *)array->data,
                             .dtype = array->dtype,
                             .role = role,
                             .shape = (uint64_t *)array->shape,
                             .rank = array->rank};
    TRY(declare(model, array->name, entry, NULL, err));
    model->tensor_count++;
    return STATUS_OK;
}

enum status site_model_tie(struct site_model *model, const char *name, const char *original,
                           struct error *err)
{
    for (size_t i = model->name_count; i-- > 0;) {
        if (strcmp(model->names[i].name, original) == 0) {
            return declare(model, name, model->names[i], original, err);
        }
    }
    return FAIL(err, STATUS_INVALID, "cannot tie %s to %s, which is unknown; add that tensor first",
                name, original);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct declared *)a)->name, ((const struct declared *)b)->name);
}

enum status site_model_seal(struct site_model *model, struct error *err)
{
    TRY(layout_seal(model->layout, err));
    qsort(model->names, model->name_count, sizeof *model->names, compare_names);
    return STATUS_OK;
}

static enum status copy(const struct site_model *model, const struct tensor *tensor, bool load,
                        void *bytes, struct error *err)
{
    struct declared key = {.name = (char *)tensor->name};
    const struct declared *entry =
        bsearch(&key, model->names, model->name_count, sizeof key, compare_names);
    const struct site_hooks *hooks = model->hooks;
    if (entry->data != NULL) {
        memcpy(load ? entry->data : bytes, load ? bytes : entry->data, tensor->bytes);
    } else if (hooks->copy != NULL) {
        if (!hooks->copy(hooks->copy_context, entry->index, load, bytes, tensor->bytes)) {
            return FAIL(err, STATUS_CANCELLED, "the copy of tensor %s was broken off",
                        tensor->name);
        }
    } else if (tensor->bytes > 0) {
        return FAIL(err, STATUS_INVALID,
                    "tensor %s has no data; pass its address, or set a copy callback",
                    tensor->name);
    }
    return STATUS_OK;
}

enum status site_model_hash_frozen(const struct site_model *model, struct blob_ref *out,
                                   struct error *err)
{
    const struct manifest *frozen = layout_frozen(model->layout);
    *out = (struct blob_ref){0};
    if (frozen == NULL) {
        return STATUS_OK;
    }
    uint64_t largest = 1;
    for (size_t i = 0; i < manifest_count(frozen); i++) {
        uint64_t bytes = manifest_at(frozen, i)->bytes;
        largest = bytes > largest ? bytes : largest;
    }
    void *scratch = malloc(largest);
    struct hasher *hasher = hasher_create();
    enum status status = scratch != NULL && hasher != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        size_t header_size;
        const void *header = manifest_header(frozen, &header_size);
        hasher_add(hasher, header, header_size);
    }
    for (size_t i = 0; status == STATUS_OK && i < manifest_count(frozen); i++) {
        status = copy(model, manifest_at(frozen, i), false, scratch, err);
        if (status == STATUS_OK) {
            hasher_add(hasher, scratch, manifest_at(frozen, i)->bytes);
        }
    }
    if (status == STATUS_OK) {
        *out = (struct blob_ref){hasher_digest(hasher), manifest_blob_bytes(frozen)};
    }
    hasher_destroy(hasher);
    free(scratch);
    return status;
}

static bool is_canonical(const struct manifest *part, const struct blob *blob)
{
    size_t header_size;
    const void *header = manifest_header(part, &header_size);
    return blob_ref(blob)->size == manifest_blob_bytes(part) &&
           memcmp(blob_memory(blob), header, header_size) == 0;
}

/* The blob's own manifest, which has every tensor of `part`, or NULL if `part` describes it. */
static enum status read_contents(const struct manifest *part, const struct blob *blob,
                                 struct manifest **out, struct error *err)
{
    *out = NULL;
    if (is_canonical(part, blob)) {
        return STATUS_OK;
    }
    TRY(manifest_read(blob, out, err));
    for (size_t i = 0; i < manifest_count(part); i++) {
        const struct tensor *mine = manifest_at(part, i);
        const struct tensor *theirs = manifest_find(*out, mine->name);
        if (theirs == NULL || theirs->dtype != mine->dtype || theirs->bytes != mine->bytes) {
            char text[TENSOR_TEXT_SIZE];
            manifest_destroy(*out);
            *out = NULL;
            return FAIL(err, STATUS_MISMATCH,
                        "%s lacks this site's tensor %s %s; use the run's model", blob_name(blob),
                        mine->name, tensor_describe(mine, text));
        }
    }
    return STATUS_OK;
}

enum status site_model_check(const struct manifest *part, const struct blob *blob,
                             struct error *err)
{
    struct manifest *contents;
    TRY(read_contents(part, blob, &contents, err));
    manifest_destroy(contents);
    return STATUS_OK;
}

enum status site_model_load(const struct site_model *model, const struct manifest *part,
                            const struct blob *blob, struct error *err)
{
    struct manifest *contents;
    TRY(read_contents(part, blob, &contents, err));
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < manifest_count(part); i++) {
        const struct tensor *tensor = manifest_at(part, i);
        uint64_t offset =
            contents != NULL ? manifest_find(contents, tensor->name)->offset : tensor->offset;
        status = copy(model, tensor, true, (char *)blob_memory(blob) + offset, err);
    }
    manifest_destroy(contents);
    return status;
}

static enum status pack(const struct site_model *model, const struct manifest *manifest,
                        const struct bundle *extra, struct arena *arena, struct blob **out,
                        struct error *err)
{
    struct blob_parts parts = {.ref.size = manifest_blob_bytes(manifest), .name = "the update"};
    TRY(arena_take(arena, extra != NULL, &parts, err));
    char *bytes = (char *)parts.memory;
    size_t header_size;
    const void *header = manifest_header(manifest, &header_size);
    memcpy(bytes, header, header_size);
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        const struct tensor *shelved =
            extra != NULL && extra->count > 0 ? manifest_find(extra->manifest, tensor->name) : NULL;
        enum status status = shelved != NULL
                                 ? blob_read(extra->blob, shelved->offset, bytes + tensor->offset,
                                             tensor->bytes, err)
                                 : copy(model, tensor, false, bytes + tensor->offset, err);
        if (status != STATUS_OK) {
            parts.release(parts.context);
            return status;
        }
    }
    parts.ref.digest = digest_of(bytes, parts.ref.size);
    return blob_create(&parts, out, err);
}

static enum status add_all(struct manifest *to, const struct manifest *from, struct error *err)
{
    for (size_t i = 0; i < manifest_count(from); i++) {
        const struct tensor *tensor = manifest_at(from, i);
        TRY(manifest_add(to, tensor->name, tensor->dtype, tensor->shape, tensor->rank, err));
    }
    return STATUS_OK;
}

static enum status join_manifests(struct manifest *joined, const struct manifest *first,
                                  const struct manifest *second, struct error *err)
{
    TRY(add_all(joined, first, err));
    TRY(add_all(joined, second, err));
    return manifest_seal(joined, err);
}

enum status site_model_pack_update(const struct site_model *model, const struct bundle *extra,
                                   struct arena *arena, struct blob **out, struct error *err)
{
    const struct manifest *weights = layout_weights(model->layout);
    if (extra->count == 0) {
        return pack(model, weights, extra, arena, out, err);
    }
    struct manifest *joined;
    TRY(manifest_create(&joined, err));
    enum status status = join_manifests(joined, weights, extra->manifest, err);
    if (status == STATUS_OK) {
        status = pack(model, joined, extra, arena, out, err);
    }
    manifest_destroy(joined);
    return status;
}

enum status site_model_pack_founding(const struct site_model *model, bool with_values,
                                     struct arena *arena, struct blob **out, struct error *err)
{
    struct manifest *manifest;
    TRY(founding_manifest(model->layout, with_values, &manifest, err));
    enum status status = pack(model, manifest, NULL, arena, out, err);
    manifest_destroy(manifest);
    return status;
}
