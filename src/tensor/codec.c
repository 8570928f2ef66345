/* Spans and whole weights; codec_update.c has the updates. */
#include "tensor/codec.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "tensor/chunk.h"

static uint64_t chunk_start(const struct layout *layout, uint64_t offset)
{
    if (offset == span_whole(layout).end) {
        return offset;
    }
    const struct tensor *tensor = manifest_holder(layout_weights(layout), offset);
    return offset - (offset - tensor->offset) % (CHUNK_VALUES * dtype_width(tensor->dtype));
}

struct span codec_align(const struct layout *layout, struct span span)
{
    return (struct span){chunk_start(layout, span.begin), chunk_start(layout, span.end)};
}

/* A chunk grows by one byte at most. */
uint64_t codec_most_bytes(const struct layout *layout, struct span span)
{
    uint64_t bytes = span_blob_bytes(span);
    return bytes + bytes / CHUNK_VALUES + manifest_count(layout_weights(layout));
}

/* A sink that takes the values of `rest`, in pieces of any size. */
struct packer {
    struct span rest;
    const struct sink *packed;
    const struct sink *rounded; /* Or NULL. */

    const char *header; /* What is still expected before the values. */
    size_t header_bytes;
    bool passing; /* It was another. */

    struct chunk *chunk;
    size_t filled;
    char values[CHUNK_BYTES];
};

static enum status pack_chunk(struct packer *packer, struct error *err)
{
    struct chunk *chunk = packer->chunk;
    TRY(chunk_read_base(chunk, err));
    size_t size = chunk_pack(chunk, packer->values);
    packer->filled = 0;
    packer->rest.begin += chunk->block.bytes;
    TRY(packer->packed->write(packer->packed->context, chunk->packed, size, err));
    return packer->rounded != NULL ? packer->rounded->write(packer->rounded->context, chunk->values,
                                                            chunk->block.bytes, err)
                                   : STATUS_OK;
}

static enum status take_values(void *context, const void *bytes, size_t size, struct error *err)
{
    struct packer *packer = context;
    for (const char *next = bytes; size > 0;) {
        assert(packer->rest.begin < packer->rest.end);
        chunk_seek(packer->chunk, packer->rest.begin);
        size_t lacking = packer->chunk->block.bytes - packer->filled;
        size_t piece = size < lacking ? size : lacking;
        memcpy(packer->values + packer->filled, next, piece);
        packer->filled += piece;
        next += piece;
        size -= piece;
        TRY(piece == lacking ? pack_chunk(packer, err) : STATUS_OK);
    }
    return STATUS_OK;
}

static enum status take_weights(void *context, const void *bytes, size_t size, struct error *err)
{
    struct packer *packer = context;
    size_t head = size < packer->header_bytes ? size : packer->header_bytes;
    packer->passing = packer->passing || memcmp(bytes, packer->header, head) != 0;
    if (packer->passing) {
        return packer->rounded->write(packer->rounded->context, bytes, size, err);
    }
    packer->header += head;
    packer->header_bytes -= head;
    TRY(head > 0 ? packer->rounded->write(packer->rounded->context, bytes, head, err) : STATUS_OK);
    return take_values(packer, (const char *)bytes + head, size - head, err);
}

/* With `rounded`, the source writes whole weights. */
static enum status pack(const struct coding *coding, struct span span,
                        const struct blob_source *source, const struct sink *packed,
                        const struct sink *rounded, struct error *err)
{
    struct packer *packer = calloc(1, sizeof *packer);
    if (packer == NULL) {
        return FAIL_MEMORY(err);
    }
    packer->rest = span;
    packer->packed = packed;
    packer->rounded = rounded;
    packer->header = manifest_header(layout_weights(coding->layout), &packer->header_bytes);
    enum status status = chunk_open(coding, &packer->chunk, err);
    if (status == STATUS_OK) {
        struct sink sink = {rounded != NULL ? take_weights : take_values, packer};
        status = source->write(source->context, &sink, err);
        assert(status != STATUS_OK || packer->passing || packer->rest.begin == span.end);
        chunk_close(packer->chunk);
    }
    free(packer);
    return status;
}

enum status codec_pack_span(const struct coding *coding, struct span span,
                            const struct blob_source *values, const struct sink *packed,
                            struct error *err)
{
    return span.begin < span.end ? pack(coding, span, values, packed, NULL, err)
                                 : values->write(values->context, packed, err);
}

enum status codec_pack_weights(const struct coding *coding, const struct blob_source *next,
                               const struct sink *patch, const struct sink *rounded,
                               struct error *err)
{
    return pack(coding, span_whole(coding->layout), next, patch, rounded, err);
}

struct unpacking {
    const struct coding *coding;
    struct span span;
    const struct blob *packed;
};

static enum status write_values(void *context, const struct sink *sink, struct error *err)
{
    const struct unpacking *unpacking = context;
    struct chunk *chunk;
    struct chunk_reader *reader = NULL;
    TRY(chunk_open(unpacking->coding, &chunk, err));
    enum status status =
        chunk_reader_create(unpacking->packed, 0, blob_ref(unpacking->packed)->size, &reader, err);
    if (status == STATUS_OK) {
        status = chunk_unpack_all(chunk, reader, unpacking->span, sink, err);
    }
    if (status == STATUS_OK) {
        status = chunk_reader_finish(reader, err);
    }
    free(reader);
    chunk_close(chunk);
    return status;
}

enum status codec_unpack_span(const struct coding *coding, struct span span,
                              const struct blob *packed, const struct space *space,
                              struct blob **out, struct error *err)
{
    struct blob_source source = {write_values, &(struct unpacking){coding, span, packed}};
    if (span.begin == span.end) {
        TRY(span_check_blob(span, packed, err));
        source = blob_as_source(packed);
    }
    return space_fill(space, span_blob_bytes(span), blob_name(packed), &source, out, err);
}

static enum status write_weights(void *context, const struct sink *sink, struct error *err)
{
    const struct unpacking *unpacking = context;
    TRY(manifest_write_header(layout_weights(unpacking->coding->layout), sink, err));
    return write_values(context, sink, err);
}

enum status codec_unpack_weights(const struct coding *coding, const struct blob *patch,
                                 const struct space *space, struct blob **out, struct error *err)
{
    struct unpacking unpacking = {coding, span_whole(coding->layout), patch};
    return space_fill(space, unpacking.span.end, blob_name(patch),
                      &(struct blob_source){write_weights, &unpacking}, out, err);
}
