#include "tensor/manifest.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "tensor/manifest_private.h"

/* False past the limit. An empty tensor's other dimensions must still fit NumPy's sizes. */
static bool count_elements(const uint64_t *shape, size_t rank, size_t width, uint64_t *out)
{
    int64_t bytes = (int64_t)width;
    bool empty = false;
    for (size_t i = 0; i < rank; i++) {
        if (shape[i] == 0) {
            empty = true;
        } else if (__builtin_mul_overflow(bytes, shape[i], &bytes)) {
            return false;
        }
    }
    *out = empty ? 0 : (uint64_t)bytes / width;
    return *out * width <= LIMIT_MODEL_BYTES;
}

enum status tensor_init(struct tensor *tensor, const char *name, enum dtype dtype,
                        const uint64_t *shape, size_t rank, struct error *err)
{
    size_t length = strlen(name);
    uint64_t elements;
    char limit[BYTES_TEXT_SIZE];
    if (length == 0 || length > LIMIT_TENSOR_NAME_BYTES || !text_is_utf8(name, length) ||
        strcmp(name, METADATA_KEY) == 0) {
        return FAIL(err, STATUS_INVALID,
                    "tensor \"%.80s\" has an unusable name; use 1 to %d bytes of UTF-8, and not "
                    "\"" METADATA_KEY "\"",
                    name, LIMIT_TENSOR_NAME_BYTES);
    }
    if ((unsigned)dtype >= DTYPE_COUNT) {
        return FAIL(err, STATUS_INVALID,
                    "tensor %.200s has the unknown dtype %d; use one that roundel.h lists", name,
                    (int)dtype);
    }
    if (rank > LIMIT_TENSOR_RANK) {
        return FAIL(err, STATUS_INVALID, "tensor %.200s has more than %d dimensions; reshape it",
                    name, LIMIT_TENSOR_RANK);
    }
    if (!count_elements(shape, rank, dtype_width(dtype), &elements)) {
        return FAIL(err, STATUS_INVALID,
                    "tensor %.200s is larger than the limit of %s; check its shape", name,
                    text_from_bytes(LIMIT_MODEL_BYTES, limit));
    }
    /* One allocation holds the shape and then the name. */
    uint64_t *copy = malloc(rank * sizeof *copy + length + 1);
    if (copy == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < rank; i++) {
        copy[i] = shape[i];
    }
    *tensor = (struct tensor){.name = memcpy(copy + rank, name, length + 1),
                              .dtype = dtype,
                              .rank = rank,
                              .shape = copy,
                              .elements = elements,
                              .bytes = elements * dtype_width(dtype)};
    return STATUS_OK;
}

void tensor_clear(struct tensor *tensor)
{
    free((void *)tensor->shape);
}

bool tensor_is_like(const struct tensor *a, const struct tensor *b)
{
    return a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

const char *tensor_describe(const struct tensor *tensor, char out[TENSOR_TEXT_SIZE])
{
    enum { ROOM_FOR_ONE_MORE = 32 };
    out[0] = '\0';
    text_append(out, TENSOR_TEXT_SIZE, "%s[", dtype_name(tensor->dtype));
    for (size_t i = 0; i < tensor->rank; i++) {
        if (strlen(out) + ROOM_FOR_ONE_MORE > TENSOR_TEXT_SIZE) {
            text_append(out, TENSOR_TEXT_SIZE, ", ...");
            break;
        }
        text_append(out, TENSOR_TEXT_SIZE, "%s%" PRIu64, i > 0 ? ", " : "", tensor->shape[i]);
    }
    text_append(out, TENSOR_TEXT_SIZE, "]");
    return out;
}

enum status manifest_create(struct manifest **out, struct error *err)
{
    *out = calloc(1, sizeof **out);
    return *out == NULL ? FAIL_MEMORY(err) : STATUS_OK;
}

enum status manifest_add(struct manifest *manifest, const char *name, enum dtype dtype,
                         const uint64_t *shape, size_t rank, struct error *err)
{
    assert(manifest->blob_bytes == 0);
    if (manifest->count == LIMIT_TENSORS) {
        return FAIL(err, STATUS_INVALID, "there are more than %d tensors; join small ones",
                    LIMIT_TENSORS);
    }
    if (!array_reserve(&manifest->tensors, &manifest->capacity, manifest->count + 1,
                       sizeof *manifest->tensors)) {
        return FAIL_MEMORY(err);
    }
    TRY(tensor_init(&manifest->tensors[manifest->count], name, dtype, shape, rank, err));
    manifest->count++;
    return STATUS_OK;
}

enum status manifest_add_like(struct manifest *manifest, const struct tensor *tensor,
                              struct error *err)
{
    return manifest_add(manifest, tensor->name, tensor->dtype, tensor->shape, tensor->rank, err);
}

enum status manifest_add_note(struct manifest *manifest, const char *key, const char *value,
                              struct error *err)
{
    assert(manifest->blob_bytes == 0);
    return notes_add(&manifest->notes, key, value, err);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const struct tensor *const *)a)->name,
                  (*(const struct tensor *const *)b)->name);
}

enum status manifest_index(struct manifest *manifest, struct error *err)
{
    TRY(notes_seal(&manifest->notes, err));
    const struct tensor **by_name = calloc(manifest->count + 1, sizeof(const struct tensor *));
    if (by_name == NULL) {
        return FAIL_MEMORY(err);
    }
    free(manifest->by_name);
    manifest->by_name = by_name;
    for (size_t i = 0; i < manifest->count; i++) {
        by_name[i] = &manifest->tensors[i];
    }
    qsort(by_name, manifest->count, sizeof(const struct tensor *), compare_names);
    for (size_t i = 1; i < manifest->count; i++) {
        if (compare_names(&by_name[i - 1], &by_name[i]) == 0) {
            return FAIL(err, STATUS_INVALID,
                        "tensor %.200s is given twice; give each tensor a name of its own",
                        by_name[i]->name);
        }
    }
    return STATUS_OK;
}

static int compare_canonically(const void *a, const void *b)
{
    const struct tensor *first = a;
    const struct tensor *second = b;
    int order = dtype_file_order(first->dtype) - dtype_file_order(second->dtype);
    return order != 0 ? order : strcmp(first->name, second->name);
}

enum status manifest_seal(struct manifest *manifest, struct error *err)
{
    assert(manifest->blob_bytes == 0);
    if (manifest->count > 1) {
        qsort(manifest->tensors, manifest->count, sizeof *manifest->tensors, compare_canonically);
    }
    TRY(manifest_index(manifest, err));
    uint64_t data_bytes = 0;
    for (size_t i = 0; i < manifest->count; i++) {
        manifest->tensors[i].offset = data_bytes;
        data_bytes += manifest->tensors[i].bytes;
    }
    if (data_bytes > LIMIT_MODEL_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID,
                    "the tensors are larger than the limit of %s; check their shapes",
                    text_from_bytes(LIMIT_MODEL_BYTES, limit));
    }
    size_t header_bytes;
    TRY(header_write(manifest, &manifest->header, &header_bytes, err));
    for (size_t i = 0; i < manifest->count; i++) {
        manifest->tensors[i].offset += header_bytes;
    }
    manifest->data_offset = header_bytes;
    manifest->blob_bytes = header_bytes + data_bytes;
    return STATUS_OK;
}

void manifest_destroy(struct manifest *manifest)
{
    if (manifest == NULL) {
        return;
    }
    for (size_t i = 0; i < manifest->count; i++) {
        tensor_clear(&manifest->tensors[i]);
    }
    notes_clear(&manifest->notes);
    free(manifest->tensors);
    free(manifest->by_name);
    free(manifest->header);
    free(manifest);
}

size_t manifest_count(const struct manifest *manifest)
{
    return manifest->count;
}

const struct tensor *manifest_at(const struct manifest *manifest, size_t index)
{
    assert(index < manifest->count);
    return &manifest->tensors[index];
}

const struct tensor *manifest_find(const struct manifest *manifest, const char *name)
{
    const struct tensor *wanted = &(struct tensor){.name = name};
    const struct tensor **found = bsearch(&wanted, manifest->by_name, manifest->count,
                                          sizeof(const struct tensor *), compare_names);
    return found != NULL ? *found : NULL;
}

const char *manifest_note(const struct manifest *manifest, const char *key)
{
    return notes_find(&manifest->notes, key);
}

const void *manifest_header(const struct manifest *manifest, size_t *out_size)
{
    assert(manifest->header != NULL);
    *out_size = manifest->data_offset;
    return manifest->header;
}

enum status manifest_write_header(const struct manifest *manifest, const struct sink *sink,
                                  struct error *err)
{
    size_t size;
    const void *header = manifest_header(manifest, &size);
    return sink->write(sink->context, header, size, err);
}

enum status manifest_describes(const struct manifest *manifest, const struct blob *blob, bool *out,
                               struct error *err)
{
    size_t size;
    const char *header = manifest_header(manifest, &size);
    *out = blob_ref(blob)->size == manifest_blob_bytes(manifest);
    for (size_t done = 0; *out && done < size;) {
        char scratch[32 * KIB];
        size_t piece = size - done < sizeof scratch ? size - done : sizeof scratch;
        const void *bytes;
        TRY(blob_view(blob, done, piece, scratch, &bytes, err));
        *out = memcmp(bytes, header + done, piece) == 0;
        done += piece;
    }
    return STATUS_OK;
}

uint64_t manifest_blob_bytes(const struct manifest *manifest)
{
    return manifest->blob_bytes;
}

uint64_t manifest_data_offset(const struct manifest *manifest)
{
    return manifest->data_offset;
}

const struct tensor *manifest_holder(const struct manifest *manifest, uint64_t offset)
{
    assert(offset >= manifest->data_offset && offset < manifest->blob_bytes);
    size_t low = 0;
    for (size_t high = manifest->count - 1; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (manifest->tensors[middle].offset + manifest->tensors[middle].bytes <= offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return &manifest->tensors[low];
}

struct block manifest_block(const struct manifest *manifest, uint64_t offset, uint64_t end,
                            size_t most_elements)
{
    assert(offset < end && end <= manifest->blob_bytes && most_elements > 0);
    const struct tensor *tensor = manifest_holder(manifest, offset);
    enum dtype dtype = tensor->dtype;
    size_t width = dtype_width(dtype);
    if ((end - offset) / width > most_elements) {
        end = offset + most_elements * width;
    }
    /* Tensors leave no gaps, so one that stops short of `end` has a successor. */
    while (tensor->dtype == dtype && tensor->offset + tensor->bytes < end) {
        tensor++;
    }
    size_t bytes = (tensor->dtype == dtype ? end : tensor->offset) - offset;
    return (struct block){dtype, offset, bytes / width, bytes};
}
