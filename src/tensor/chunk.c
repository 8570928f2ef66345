#include "tensor/chunk.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A packed chunk's first byte. What follows is: */
enum form {
    FORM_WHOLE, /* the values; */
    FORM_LIST,  /* a u16 count, as many rising u16 positions, and the values that stand there; */
    FORM_F16,   /* each value's change; */
    FORM_BF16,  /* likewise; */
    FORM_INT8,  /* an f32 scale, and each value's change in units of it. */
};

enum { LEVELS = 127, POSITION_BYTES = sizeof(uint16_t), SCALE_BYTES = sizeof(float) };

#define F16_LARGEST 65504.0
#define CHANGE_LARGEST 0x1p120 /* Well within bf16 and f32. */

enum status chunk_open(const struct coding *coding, struct chunk **out, struct error *err)
{
    struct chunk *chunk = malloc(sizeof *chunk);
    if (chunk == NULL) {
        return FAIL_MEMORY(err);
    }
    chunk->coding = coding;
    chunk->kernels = float_kernels_fastest();
    chunk->base = (struct gather){.manifest = layout_weights(coding->layout)};
    chunk->tensor = NULL;
    (void)fegetenv(&chunk->host);
    (void)fesetenv(FE_DFL_ENV);
    enum status status =
        coding->base != NULL ? gather_match_own(&chunk->base, coding->base, err) : STATUS_OK;
    if (status == STATUS_OK) {
        *out = chunk;
    } else {
        chunk_close(chunk);
    }
    return status;
}

void chunk_close(struct chunk *chunk)
{
    (void)fesetenv(&chunk->host);
    gather_clear(&chunk->base);
    free(chunk);
}

bool tensor_is_lossy(const struct layout *layout, const struct tensor *tensor)
{
    return tensor->elements > CHUNK_EXACT_VALUES && layout_is_parameter(layout, tensor);
}

void chunk_seek(struct chunk *chunk, uint64_t offset)
{
    const struct tensor *tensor = manifest_holder(chunk->base.manifest, offset);
    if (tensor != chunk->tensor) {
        chunk->tensor = tensor;
        chunk->lossy = tensor_is_lossy(chunk->coding->layout, tensor);
    }
    size_t width = dtype_width(tensor->dtype);
    uint64_t left = (tensor->offset + tensor->bytes - offset) / width;
    size_t count = left < CHUNK_VALUES ? left : CHUNK_VALUES;
    chunk->block = (struct block){tensor->dtype, offset, count, count * width};
}

enum status chunk_read_base(struct chunk *chunk, struct error *err)
{
    if (chunk->coding->base != NULL) {
        return gather_view(&chunk->base, &chunk->block, chunk->before_scratch, &chunk->before, err);
    }
    chunk->before = memset(chunk->before_scratch, 0, chunk->block.bytes);
    return STATUS_OK;
}

bool chunk_subtract(struct chunk *chunk, const void *values)
{
    if (!chunk->lossy) {
        return false;
    }
    chunk->largest = chunk->kernels->subtract(chunk->block.dtype, chunk->change, values,
                                              chunk->before, chunk->block.elements);
    return isfinite(chunk->largest);
}

static enum dtype dtype_of(enum form form)
{
    return form == FORM_F16 ? DTYPE_F16 : DTYPE_BF16;
}

static float scale_in(const unsigned char *packed)
{
    return (float)float_load(DTYPE_F32, packed + 1);
}

/* Adds packed changes to the base, and rounds once into `values`. */
static void add_changes(struct chunk *chunk, const unsigned char *packed)
{
    const struct float_kernels *kernels = chunk->kernels;
    enum dtype dtype = chunk->block.dtype;
    size_t count = chunk->block.elements;
    if (packed[0] == FORM_INT8) {
        kernels->add_units(dtype, chunk->values, chunk->before,
                           (const int8_t *)packed + 1 + SCALE_BYTES, scale_in(packed), count);
        return;
    }
    memset(chunk->sums, 0, count * sizeof *chunk->sums);
    kernels->accumulate(dtype, chunk->sums, chunk->before, 1, count);
    kernels->accumulate(dtype_of(packed[0]), chunk->sums, packed + 1, 1, count);
    kernels->finish(dtype, chunk->values, chunk->sums, 1, count);
}

/* These give the packed size, or 0 if the form does not serve. */

static size_t pack_units(struct chunk *chunk, double largest)
{
    size_t count = chunk->block.elements;
    float scale = (float)(largest / LEVELS);
    if (!isnormal(scale)) {
        return 0; /* A coarser scale could take a value beyond LEVELS. */
    }
    int8_t *units = (int8_t *)chunk->packed + 1 + SCALE_BYTES;
    chunk->packed[0] = FORM_INT8;
    memcpy(chunk->packed + 1, &scale, SCALE_BYTES);
    chunk->kernels->quantize(units, chunk->change, scale, count);
    return 1 + SCALE_BYTES + count;
}

static size_t pack_changes(struct chunk *chunk)
{
    enum codec_kind kind = chunk->coding->codec.kind;
    double largest = chunk->largest;
    if (largest == 0 || largest > (kind == CODEC_F16 ? F16_LARGEST : CHANGE_LARGEST)) {
        return 0;
    }
    if (kind == CODEC_INT8) {
        return pack_units(chunk, largest);
    }
    chunk->packed[0] = kind == CODEC_F16 ? FORM_F16 : FORM_BF16;
    chunk->kernels->finish(dtype_of(chunk->packed[0]), chunk->packed + 1, chunk->change, 1,
                           chunk->block.elements);
    return 1 + chunk->block.elements * sizeof(uint16_t);
}

static size_t list_bytes(const struct block *block, size_t count)
{
    return 1 + POSITION_BYTES + count * (POSITION_BYTES + dtype_width(block->dtype));
}

static size_t pack_list(struct chunk *chunk)
{
    const struct block *block = &chunk->block;
    size_t width = dtype_width(block->dtype);
    uint16_t positions[CHUNK_VALUES];
    uint16_t count = 0;
    for (size_t at = 0; at < block->bytes; at += sizeof(uint64_t)) {
        const char *before = chunk->before;
        size_t end = at + sizeof(uint64_t) < block->bytes ? at + sizeof(uint64_t) : block->bytes;
        if (end - at == sizeof(uint64_t) &&
            memcmp(chunk->values + at, before + at, sizeof(uint64_t)) == 0) {
            continue;
        }
        for (size_t value = at; value < end; value += width) {
            if (memcmp(chunk->values + value, before + value, width) != 0) {
                positions[count++] = (uint16_t)(value / width);
            }
        }
        if (count * (POSITION_BYTES + width) >= block->bytes) {
            return 0;
        }
    }
    unsigned char *next = chunk->packed;
    *next++ = FORM_LIST;
    next = mempcpy(next, &count, POSITION_BYTES);
    next = mempcpy(next, positions, (size_t)count * POSITION_BYTES);
    for (size_t i = 0; i < count; i++) {
        next = mempcpy(next, chunk->values + positions[i] * width, width);
    }
    return list_bytes(block, count);
}

size_t chunk_pack(struct chunk *chunk, const void *values)
{
    const struct block *block = &chunk->block;
    bool rounds = chunk->coding->codec.kind != CODEC_TOPK && chunk_subtract(chunk, values);
    size_t size = rounds ? pack_changes(chunk) : 0;
    if (size > 0 && size <= block->bytes) {
        add_changes(chunk, chunk->packed);
        if (chunk->kernels->all_finite(block->dtype, chunk->values, block->elements)) {
            return size;
        }
    }
    memcpy(chunk->values, values, block->bytes);
    size = pack_list(chunk);
    if (size > 0 && size <= block->bytes) {
        return size;
    }
    chunk->packed[0] = FORM_WHOLE;
    memcpy(chunk->packed + 1, values, block->bytes);
    return 1 + block->bytes;
}

static enum status refuse(const struct chunk *chunk, const char *flaw, struct error *err)
{
    return FAIL(err, STATUS_MISMATCH, "compressed tensor %.200s %s", chunk->tensor->name, flaw);
}

static size_t number_at(const unsigned char *bytes, size_t index)
{
    uint16_t number;
    memcpy(&number, bytes + index * POSITION_BYTES, POSITION_BYTES);
    return number;
}

static enum status measure(const struct chunk *chunk, const unsigned char *packed, size_t available,
                           size_t *out, struct error *err)
{
    const struct block *block = &chunk->block;
    if (available == 0 || (packed[0] == FORM_LIST && available < list_bytes(block, 0))) {
        return refuse(chunk, "is cut short", err);
    }
    if (packed[0] > FORM_INT8) {
        return refuse(chunk, "has an unknown form", err);
    }
    if (packed[0] == FORM_WHOLE) {
        *out = 1 + block->bytes;
    } else if (packed[0] == FORM_LIST) {
        if (number_at(packed + 1, 0) > block->elements) {
            return refuse(chunk, "lists more values than it has", err);
        }
        *out = list_bytes(block, number_at(packed + 1, 0));
    } else if (!chunk->lossy) {
        return refuse(chunk, "is rounded, but has to be exact", err);
    } else {
        *out = 1 + (packed[0] == FORM_INT8 ? SCALE_BYTES + block->elements
                                           : block->elements * sizeof(uint16_t));
    }
    return *out <= available ? STATUS_OK : refuse(chunk, "is cut short", err);
}

static enum status unpack_list(struct chunk *chunk, const unsigned char *packed, struct error *err)
{
    size_t width = dtype_width(chunk->block.dtype);
    size_t count = number_at(packed + 1, 0);
    const unsigned char *positions = packed + 1 + POSITION_BYTES;
    const unsigned char *values = positions + count * POSITION_BYTES;
    memcpy(chunk->values, chunk->before, chunk->block.bytes);
    for (size_t i = 0; i < count; i++) {
        size_t position = number_at(positions, i);
        if (position >= chunk->block.elements) {
            return refuse(chunk, "has an index out of range", err);
        }
        if (i > 0 && position <= number_at(positions, i - 1)) {
            return refuse(chunk, "has indices that repeat or fall", err);
        }
        memcpy(chunk->values + position * width, values + i * width, width);
    }
    return STATUS_OK;
}

static enum status unpack(struct chunk *chunk, const unsigned char *packed, struct error *err)
{
    size_t count = chunk->block.elements;
    if (packed[0] == FORM_WHOLE) {
        memcpy(chunk->values, packed + 1, chunk->block.bytes);
        return STATUS_OK;
    }
    TRY(chunk_read_base(chunk, err));
    if (packed[0] == FORM_LIST) {
        return unpack_list(chunk, packed, err);
    }
    if (packed[0] == FORM_INT8 && !(isfinite(scale_in(packed)) && scale_in(packed) > 0)) {
        return refuse(chunk, "has a scale that is not finite and positive", err);
    }
    if (packed[0] != FORM_INT8 &&
        !chunk->kernels->all_finite(dtype_of(packed[0]), packed + 1, count)) {
        return refuse(chunk, "has a change that is not finite", err);
    }
    add_changes(chunk, packed);
    return STATUS_OK;
}

enum status chunk_reader_create(const struct blob *blob, uint64_t offset, uint64_t size,
                                struct chunk_reader **out, struct error *err)
{
    struct chunk_reader *reader = *out = malloc(sizeof *reader);
    if (reader == NULL) {
        return FAIL_MEMORY(err);
    }
    reader->blob = blob;
    reader->offset = offset;
    reader->end = offset + size;
    reader->window = NULL;
    reader->window_bytes = 0;
    return STATUS_OK;
}

/* Afterwards the window holds the next chunk, or all that is left. */
static enum status look_ahead(struct chunk_reader *reader, struct error *err)
{
    uint64_t left = reader->end - reader->offset;
    if (reader->window_bytes >= CHUNK_PACKED_BYTES || reader->window_bytes == left) {
        return STATUS_OK;
    }
    const void *bytes;
    size_t size = left < sizeof reader->scratch ? left : sizeof reader->scratch;
    TRY(blob_view(reader->blob, reader->offset, size, reader->scratch, &bytes, err));
    reader->window = bytes;
    reader->window_bytes = size;
    return STATUS_OK;
}

enum status chunk_unpack_all(struct chunk *chunk, struct chunk_reader *reader, struct span span,
                             const struct sink *sink, struct error *err)
{
    for (uint64_t offset = span.begin; offset < span.end; offset += chunk->block.bytes) {
        size_t size = 0;
        chunk_seek(chunk, offset);
        TRY(look_ahead(reader, err));
        TRY(measure(chunk, reader->window, reader->window_bytes, &size, err));
        if (sink != NULL) {
            TRY(unpack(chunk, reader->window, err));
            TRY(sink->write(sink->context, chunk->values, chunk->block.bytes, err));
        }
        reader->offset += size;
        reader->window += size;
        reader->window_bytes -= size;
    }
    return STATUS_OK;
}

enum status chunk_reader_finish(const struct chunk_reader *reader, struct error *err)
{
    return reader->offset == reader->end
               ? STATUS_OK
               : FAIL(err, STATUS_MISMATCH, "the compressed values have %" PRIu64 " bytes too many",
                      reader->end - reader->offset);
}
