#include "node/bundle.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static enum status open_in_memory(struct bundle *bundle, struct blob *blob, const char *prefix,
                                  struct error *err)
{
    struct bundle opened = {0};
    TRY(manifest_read(blob, &opened.manifest, err));
    size_t total = manifest_count(opened.manifest);
    opened.arrays = calloc(total + 1, sizeof *opened.arrays);
    if (opened.arrays == NULL) {
        bundle_clear(&opened);
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < total; i++) {
        const struct tensor *tensor = manifest_at(opened.manifest, i);
        if (text_starts_with(tensor->name, prefix)) {
            opened.arrays[opened.count++] = (struct named_array){
                tensor->name + strlen(prefix), tensor->dtype, tensor->shape, tensor->rank,
                (const char *)blob_memory(blob) + tensor->offset};
        }
    }
    opened.blob = blob_retain(blob);
    bundle_clear(bundle);
    *bundle = opened;
    return STATUS_OK;
}

enum status bundle_open(struct bundle *bundle, struct blob *blob, const char *prefix,
                        struct error *err)
{
    if (blob_memory(blob) != NULL) {
        return open_in_memory(bundle, blob, prefix, err);
    }
    struct buffer bytes = {0};
    struct sink sink = buffer_sink(&bytes);
    struct blob *copy;
    enum status status = blob_copy(blob, 0, blob_ref(blob)->size, &sink, err);
    if (status != STATUS_OK) {
        free(bytes.bytes);
        return status;
    }
    TRY(blob_adopt(bytes.bytes, bytes.size, blob_name(blob), &copy, err));
    status = open_in_memory(bundle, copy, prefix, err);
    blob_release(copy);
    return status;
}

/* More than a name may have, so that the manifest refuses a long one rather than us cutting it. */
enum { FULL_NAME_SIZE = LIMIT_TENSOR_NAME_BYTES + 8 };

static const char *full_name(const char *prefix, const char *name, char out[FULL_NAME_SIZE])
{
    out[0] = '\0';
    text_append(out, FULL_NAME_SIZE, "%s%s", prefix, name);
    return out;
}

static enum status pack(struct manifest *manifest, const struct named_array *arrays, size_t count,
                        const char *prefix, struct blob **out, struct error *err)
{
    char name[FULL_NAME_SIZE];
    for (size_t i = 0; i < count; i++) {
        TRY(manifest_add(manifest, full_name(prefix, arrays[i].name, name), arrays[i].dtype,
                         arrays[i].shape, arrays[i].rank, err));
    }
    TRY(manifest_seal(manifest, err));
    char *bytes = malloc(manifest_blob_bytes(manifest));
    if (bytes == NULL) {
        return FAIL_MEMORY(err);
    }
    size_t header_size;
    const void *header = manifest_header(manifest, &header_size);
    memcpy(bytes, header, header_size);
    for (size_t i = 0; i < count; i++) {
        const struct tensor *tensor =
            manifest_find(manifest, full_name(prefix, arrays[i].name, name));
        if (tensor->bytes > 0) {
            memcpy(bytes + tensor->offset, arrays[i].data, tensor->bytes);
        }
    }
    return blob_adopt(bytes, manifest_blob_bytes(manifest), "the site's tensors", out, err);
}

enum status bundle_fill(struct bundle *bundle, const struct named_array *arrays, size_t count,
                        const char *prefix, struct error *err)
{
    struct manifest *manifest;
    struct blob *blob = NULL;
    TRY(manifest_create(&manifest, err));
    enum status status = pack(manifest, arrays, count, prefix, &blob, err);
    if (status == STATUS_OK) {
        status = bundle_open(bundle, blob, prefix, err);
    }
    blob_release(blob);
    manifest_destroy(manifest);
    return status;
}

size_t bundle_copy_others(const struct bundle *from, const char *prefix, struct named_array *out)
{
    size_t count = 0;
    for (size_t i = 0; i < from->count; i++) {
        if (!text_starts_with(from->arrays[i].name, prefix)) {
            out[count++] = from->arrays[i];
        }
    }
    return count;
}

enum status bundle_put(struct bundle *bundle, const struct bundle *beside,
                       const struct named_array *array, const char *prefix, struct error *err)
{
    struct named_array *arrays = calloc(beside->count + 1, sizeof *arrays);
    if (arrays == NULL) {
        return FAIL_MEMORY(err);
    }
    arrays[0] = *array;
    size_t count = 1 + bundle_copy_others(beside, array->name, arrays + 1);
    enum status status = bundle_fill(bundle, arrays, count, prefix, err);
    free(arrays);
    return status;
}

void bundle_clear(struct bundle *bundle)
{
    free(bundle->arrays);
    manifest_destroy(bundle->manifest);
    blob_release(bundle->blob);
    *bundle = (struct bundle){0};
}
