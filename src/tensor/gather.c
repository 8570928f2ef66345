#include "tensor/gather.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/limits.h"
#include "base/text.h"
#include "tensor/layout.h"
#include "tensor/manifest_private.h"

enum {
    WINDOW_BYTES = 8 * KIB,
    SMALL_PIECE_BYTES = WINDOW_BYTES / 8,
    WRITE_ELEMENTS = 256 * KIB,
};

bool tensor_name_is_extra(const char *name)
{
    return text_starts_with(name, EXTRA_PREFIX);
}

enum status gather_add(struct gather *gather, uint64_t bytes, const struct blob *source,
                       uint64_t source_offset, struct error *err)
{
    if (bytes == 0) {
        return STATUS_OK;
    }
    uint64_t offset = manifest_data_offset(gather->manifest);
    if (gather->count > 0) {
        struct extent *last = &gather->extents[gather->count - 1];
        if (last->source == source && last->source_offset + last->bytes == source_offset) {
            last->bytes += bytes;
            return STATUS_OK;
        }
        offset = last->offset + last->bytes;
    }
    if (!array_reserve(&gather->extents, &gather->capacity, gather->count + 1,
                       sizeof *gather->extents)) {
        return FAIL_MEMORY(err);
    }
    gather->extents[gather->count++] = (struct extent){offset, bytes, source, source_offset};
    return STATUS_OK;
}

enum status gather_add_all(struct gather *gather, const struct blob *source, struct error *err)
{
    uint64_t start = manifest_data_offset(gather->manifest);
    return gather_add(gather, manifest_blob_bytes(gather->manifest) - start, source, start, err);
}

void gather_clear(struct gather *gather)
{
    free(gather->extents);
    *gather = (struct gather){.manifest = gather->manifest};
}

static enum status match_names(struct gather *gather, const struct blob *source,
                               const struct manifest *own, struct error *err)
{
    for (size_t i = 0; i < manifest_count(gather->manifest); i++) {
        const struct tensor *wanted = manifest_at(gather->manifest, i);
        const struct tensor *found = manifest_find(own, wanted->name);
        if (found == NULL) {
            return FAIL(err, STATUS_MISMATCH, "tensor %.200s is missing", wanted->name);
        }
        if (!tensor_is_like(found, wanted)) {
            char texts[2][TENSOR_TEXT_SIZE];
            return FAIL(err, STATUS_MISMATCH, "tensor %.200s is %s, not %s", wanted->name,
                        tensor_describe(found, texts[0]), tensor_describe(wanted, texts[1]));
        }
        TRY(gather_add(gather, found->bytes, source, found->offset, err));
    }
    for (size_t i = 0; i < manifest_count(own); i++) {
        const char *name = manifest_at(own, i)->name;
        if (!tensor_name_is_extra(name) && manifest_find(gather->manifest, name) == NULL) {
            return FAIL(err, STATUS_MISMATCH, "tensor %.200s is not one that the run trains", name);
        }
    }
    return STATUS_OK;
}

uint64_t gather_header_limit(const struct gather *gather)
{
    uint64_t limit = 3 * manifest_data_offset(gather->manifest) + LIMIT_EXTRA_HEADER_BYTES;
    return limit < LIMIT_HEADER_BYTES ? limit : LIMIT_HEADER_BYTES;
}

enum status gather_match(struct gather *gather, const struct blob *source,
                         struct manifest **out_own, struct error *err)
{
    if (out_own != NULL) {
        *out_own = NULL;
    }
    bool canonical;
    TRY(manifest_describes(gather->manifest, source, &canonical, err));
    if (canonical) {
        return gather_add_all(gather, source, err);
    }
    struct manifest *own;
    TRY(header_read(source, gather_header_limit(gather), &own, err));
    enum status status = match_names(gather, source, own, err);
    if (status == STATUS_OK && out_own != NULL &&
        manifest_count(own) > manifest_count(gather->manifest)) {
        *out_own = own;
    } else {
        manifest_destroy(own);
    }
    return status;
}

enum status gather_match_own(struct gather *gather, const struct blob *source, struct error *err)
{
    enum status status = gather_match(gather, source, NULL, err);
    if (status == STATUS_MISMATCH) {
        return FAIL(err, STATUS_DAMAGED,
                    "%s does not fit the run's model: %s; restore it from a copy",
                    blob_name(source), err->message);
    }
    return status;
}

static const struct extent *extent_holding(const struct gather *gather, uint64_t offset)
{
    assert(gather->count > 0);
    size_t low = 0;
    for (size_t high = gather->count - 1; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (gather->extents[middle].offset + gather->extents[middle].bytes <= offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    assert(offset - gather->extents[low].offset < gather->extents[low].bytes);
    return &gather->extents[low];
}

uint64_t gather_locate(const struct gather *gather, uint64_t offset)
{
    const struct extent *extent = extent_holding(gather, offset);
    return extent->source_offset + (offset - extent->offset);
}

bool gather_is_unbroken(const struct gather *gather, const struct block *block)
{
    const struct extent *extent = extent_holding(gather, block->offset);
    return block->offset + block->bytes <= extent->offset + extent->bytes;
}

/* Reads ahead for small tensors that alternate with others, such as frozen and trained ones. */
struct window {
    const struct blob *source;
    uint64_t offset;
    size_t size;
    const void *bytes;
    char scratch[WINDOW_BYTES];
};

static enum status window_read(struct window *window, const struct blob *source, uint64_t offset,
                               void *out, size_t size, struct error *err)
{
    if (size > SMALL_PIECE_BYTES) {
        return blob_read(source, offset, out, size, err);
    }
    if (window->size == 0 || source != window->source || offset < window->offset ||
        offset + size > window->offset + window->size) {
        uint64_t left = blob_ref(source)->size - offset;
        window->source = source;
        window->offset = offset;
        window->size = left < WINDOW_BYTES ? left : WINDOW_BYTES;
        TRY(blob_view(source, offset, window->size, window->scratch, &window->bytes, err));
    }
    memcpy(out, (const char *)window->bytes + (offset - window->offset), size);
    return STATUS_OK;
}

static enum status read_scattered(const struct extent *extent, const struct block *block, char *out,
                                  struct error *err)
{
    const struct blob *first_source = extent->source;
    struct window windows[2];
    windows[0].size = windows[1].size = 0;
    for (size_t done = 0; done < block->bytes; extent++) {
        uint64_t skipped = block->offset + done - extent->offset;
        uint64_t left = extent->bytes - skipped;
        size_t piece = left < block->bytes - done ? left : block->bytes - done;
        TRY(window_read(&windows[extent->source != first_source], extent->source,
                        extent->source_offset + skipped, out + done, piece, err));
        done += piece;
    }
    return STATUS_OK;
}

enum status gather_view(const struct gather *gather, const struct block *block, void *scratch,
                        const void **out, struct error *err)
{
    const struct extent *extent = extent_holding(gather, block->offset);
    uint64_t skipped = block->offset - extent->offset;
    if (block->bytes <= extent->bytes - skipped) {
        return blob_view(extent->source, extent->source_offset + skipped, block->bytes, scratch,
                         out, err);
    }
    *out = scratch;
    return read_scattered(extent, block, scratch, err);
}

static enum status write_data(const struct gather *gather, unsigned char *scratch,
                              const struct sink *sink, struct error *err)
{
    uint64_t end = manifest_blob_bytes(gather->manifest);
    for (uint64_t offset = manifest_data_offset(gather->manifest); offset < end;) {
        struct block block = manifest_block(gather->manifest, offset, end, WRITE_ELEMENTS);
        const void *bytes;
        TRY(gather_view(gather, &block, scratch, &bytes, err));
        if (block.dtype == DTYPE_BOOL) {
            for (size_t i = 0; i < block.bytes; i++) {
                scratch[i] = ((const unsigned char *)bytes)[i] != 0;
            }
            bytes = scratch;
        }
        TRY(sink->write(sink->context, bytes, block.bytes, err));
        offset += block.bytes;
    }
    return STATUS_OK;
}

enum status gather_write(const struct gather *gather, const struct sink *sink, struct error *err)
{
    TRY(manifest_write_header(gather->manifest, sink, err));
    uint64_t blob_bytes = manifest_blob_bytes(gather->manifest);
    size_t widest = WRITE_ELEMENTS * sizeof(double);
    unsigned char *scratch = malloc(blob_bytes < widest ? blob_bytes : widest);
    enum status status =
        scratch == NULL ? FAIL_MEMORY(err) : write_data(gather, scratch, sink, err);
    free(scratch);
    return status;
}
