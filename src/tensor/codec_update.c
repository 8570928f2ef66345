/* A packed update is a safetensors blob in which one tensor of bytes, the chunks, stands for all of
 * the model's. */
#include <stdlib.h>
#include <string.h>

#include "tensor/manifest_private.h"
#include "tensor/sum.h"
#include "tensor/topk.h"

#define CHUNKS_NAME EXTRA_PREFIX "roundel.chunks"

static bool is_chunks(const struct tensor *tensor)
{
    return strcmp(tensor->name, CHUNKS_NAME) == 0;
}

/* An update in its other form: the extras of `from`, beside the model's tensors or the chunks. */
struct conversion {
    const struct coding *coding;
    const struct blob *from;
    struct manifest *own; /* Of `from`; NULL if that has no extras. */
    struct manifest *made;
    struct chunk *chunk;

    /* Packing. */
    struct gather values;
    float *residual;
    struct blob *chunks;
    char scratch[CHUNK_BYTES];
    char thinned[CHUNK_BYTES];

    struct chunk_reader *reader; /* Unpacking. */
};

static enum status conversion_open(const struct coding *coding, const struct blob *from,
                                   struct conversion **out, struct error *err)
{
    struct conversion *conversion = *out = calloc(1, sizeof *conversion);
    if (conversion == NULL) {
        return FAIL_MEMORY(err);
    }
    conversion->coding = coding;
    conversion->from = from;
    conversion->values.manifest = layout_weights(coding->layout);
    TRY(manifest_create(&conversion->made, err));
    return chunk_open(coding, &conversion->chunk, err);
}

/* Also after a failure to open. Returns `status`. */
static enum status conversion_close(struct conversion *conversion, enum status status)
{
    if (conversion == NULL) {
        return status;
    }
    if (conversion->chunk != NULL) {
        chunk_close(conversion->chunk);
    }
    manifest_destroy(conversion->own);
    manifest_destroy(conversion->made);
    gather_clear(&conversion->values);
    blob_release(conversion->chunks);
    free(conversion->reader);
    free(conversion);
    return status;
}

/* The model's tensors are in the order of layout_weights, with extras between them or not. */
static enum status write_made(void *context, const struct sink *sink, struct error *err)
{
    const struct conversion *conversion = context;
    TRY(manifest_write_header(conversion->made, sink, err));
    uint64_t offset = span_whole(conversion->coding->layout).begin;
    for (size_t i = 0; i < manifest_count(conversion->made); i++) {
        const struct tensor *tensor = manifest_at(conversion->made, i);
        if (is_chunks(tensor)) {
            TRY(blob_copy(conversion->chunks, 0, tensor->bytes, sink, err));
        } else if (tensor_name_is_extra(tensor->name)) {
            TRY(blob_copy(conversion->from, manifest_find(conversion->own, tensor->name)->offset,
                          tensor->bytes, sink, err));
        } else {
            struct span span = {offset, offset + tensor->bytes};
            TRY(chunk_unpack_all(conversion->chunk, conversion->reader, span, sink, err));
            offset = span.end;
        }
    }
    return conversion->reader != NULL ? chunk_reader_finish(conversion->reader, err) : STATUS_OK;
}

static enum status add_extras_and_seal(struct conversion *conversion, struct error *err)
{
    for (size_t i = 0; conversion->own != NULL && i < manifest_count(conversion->own); i++) {
        const struct tensor *tensor = manifest_at(conversion->own, i);
        bool replaced = conversion->reader != NULL && is_chunks(tensor);
        if (tensor_name_is_extra(tensor->name) && !replaced) {
            TRY(manifest_add_like(conversion->made, tensor, err));
        }
    }
    return manifest_seal(conversion->made, err);
}

static enum status make(struct conversion *conversion, const struct space *space, struct blob **out,
                        struct error *err)
{
    return space_fill(space, manifest_blob_bytes(conversion->made), blob_name(conversion->from),
                      &(struct blob_source){write_made, conversion}, out, err);
}

static enum status write_chunks(void *context, const struct sink *sink, struct error *err)
{
    struct conversion *conversion = context;
    struct chunk *chunk = conversion->chunk;
    struct span all = span_whole(conversion->coding->layout);
    struct topk topk = {0};
    bool thins = conversion->coding->codec.kind == CODEC_TOPK && conversion->residual != NULL;
    TRY(thins ? topk_choose(chunk, &conversion->values, conversion->residual, &topk, err)
              : STATUS_OK);
    for (uint64_t offset = all.begin; offset < all.end; offset += chunk->block.bytes) {
        const void *values;
        chunk_seek(chunk, offset);
        TRY(chunk_read_base(chunk, err));
        TRY(gather_view(&conversion->values, &chunk->block, conversion->scratch, &values, err));
        if (thins) {
            topk_thin(&topk, chunk, values, conversion->thinned);
            values = conversion->thinned;
        }
        TRY(sink->write(sink->context, chunk->packed, chunk_pack(chunk, values), err));
    }
    return STATUS_OK;
}

static enum status pack(struct conversion *conversion, struct blob **out, struct error *err)
{
    const struct layout *layout = conversion->coding->layout;
    TRY(gather_match(&conversion->values, conversion->from, &conversion->own, err));
    TRY(space_fill(NULL, codec_most_bytes(layout, span_whole(layout)), "the packed values",
                   &(struct blob_source){write_chunks, conversion}, &conversion->chunks, err));
    TRY(manifest_add(conversion->made, CHUNKS_NAME, DTYPE_U8, &blob_ref(conversion->chunks)->size,
                     1, err));
    TRY(add_extras_and_seal(conversion, err));
    return make(conversion, NULL, out, err);
}

enum status codec_pack_update(const struct coding *coding, const struct blob *update,
                              float *residual, struct blob **out, struct error *err)
{
    struct conversion *conversion;
    enum status status = conversion_open(coding, update, &conversion, err);
    if (status == STATUS_OK) {
        conversion->residual = residual;
        status = pack(conversion, out, err);
    }
    return conversion_close(conversion, status);
}

enum status codec_pack_mean(const struct coding *coding, const struct blob *mean, uint64_t weight,
                            const char *label, struct blob **out, struct error *err)
{
    struct conversion *conversion;
    enum status status = conversion_open(coding, mean, &conversion, err);
    if (status == STATUS_OK) {
        status = sum_add_notes(conversion->made, weight, label, err);
    }
    if (status == STATUS_OK) {
        status = pack(conversion, out, err);
    }
    return conversion_close(conversion, status);
}

enum status codec_mean_weight(const struct coding *coding, const struct blob *packed, uint64_t *out,
                              struct error *err)
{
    struct manifest *own;
    struct gather values = {.manifest = layout_weights(coding->layout)};
    TRY(header_read(packed, gather_header_limit(&values), &own, err));
    bool sound = sum_read_weight(own, out);
    manifest_destroy(own);
    return sound ? STATUS_OK : FAIL(err, STATUS_MISMATCH, "the relay's mean has no usable weight");
}

/* Leaves `reader` at NULL for an update that is not packed. */
static enum status find_chunks(struct conversion *conversion, struct error *err)
{
    TRY(header_read(conversion->from, gather_header_limit(&conversion->values), &conversion->own,
                    err));
    const struct tensor *chunks = manifest_find(conversion->own, CHUNKS_NAME);
    if (chunks == NULL) {
        return STATUS_OK;
    }
    for (size_t i = 0; i < manifest_count(conversion->own); i++) {
        const char *name = manifest_at(conversion->own, i)->name;
        if (!tensor_name_is_extra(name)) {
            return FAIL(err, STATUS_MISMATCH, "tensor %.200s stands beside the compressed ones",
                        name);
        }
    }
    return chunk_reader_create(conversion->from, chunks->offset, chunks->bytes, &conversion->reader,
                               err);
}

static enum status unpack(struct conversion *conversion, struct blob *packed,
                          const struct space *space, struct blob **out, struct error *err)
{
    const struct manifest *weights = conversion->values.manifest;
    TRY(find_chunks(conversion, err));
    if (conversion->reader == NULL) {
        *out = blob_retain(packed);
        return STATUS_OK;
    }
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < manifest_count(weights); i++) {
        status = manifest_add_like(conversion->made, manifest_at(weights, i), err);
    }
    status = status == STATUS_OK ? add_extras_and_seal(conversion, err) : status;
    TRY(status == STATUS_INVALID ? STATUS_MISMATCH : status); /* Its extras exceed a limit. */
    return make(conversion, space, out, err);
}

enum status codec_unpack_update(const struct coding *coding, struct blob *packed,
                                const struct space *space, struct blob **out, struct error *err)
{
    struct conversion *conversion;
    enum status status = conversion_open(coding, packed, &conversion, err);
    if (status == STATUS_OK) {
        status = unpack(conversion, packed, space, out, err);
    }
    return conversion_close(conversion, status);
}

struct excerpt {
    const struct blob *blob;
    uint64_t offset;
    uint64_t size;
};

static enum status write_excerpt(void *context, const struct sink *sink, struct error *err)
{
    const struct excerpt *excerpt = context;
    return excerpt->size > 0 ? blob_copy(excerpt->blob, excerpt->offset, excerpt->size, sink, err)
                             : sink->write(sink->context, "", 1, err);
}

static enum status slice(struct conversion *conversion, struct span span, struct blob **out,
                         struct error *err)
{
    TRY(find_chunks(conversion, err));
    struct chunk_reader *reader = conversion->reader;
    if (reader == NULL) {
        return FAIL(err, STATUS_MISMATCH, "the update is not compressed");
    }
    struct span before = {span_whole(conversion->coding->layout).begin, span.begin};
    TRY(chunk_unpack_all(conversion->chunk, reader, before, NULL, err));
    struct excerpt excerpt = {.blob = conversion->from, .offset = reader->offset};
    TRY(chunk_unpack_all(conversion->chunk, reader, span, NULL, err));
    excerpt.size = reader->offset - excerpt.offset;
    return space_fill(NULL, excerpt.size + 1, "a slice of the update",
                      &(struct blob_source){write_excerpt, &excerpt}, out, err);
}

enum status codec_slice_update(const struct coding *coding, const struct blob *packed,
                               struct span span, struct blob **out, struct error *err)
{
    struct conversion *conversion;
    enum status status = conversion_open(coding, packed, &conversion, err);
    if (status == STATUS_OK) {
        status = slice(conversion, span, out, err);
    }
    return conversion_close(conversion, status);
}
