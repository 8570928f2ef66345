#include "policy/fedbuff.h"

#include <math.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "policy/masks.h"
#include "policy/pieces.h"
#include "tensor/kernels.h"

enum { BLOCK = STRATEGY_BLOCK_ELEMENTS };

struct folding {
    alignas(64) char scratch[REDUCTION_SCRATCH_BYTES];
    const struct full_buffer *buffer;
    const struct float_kernels *kernels;
    struct reduction mean;
    double change[BLOCK];
    double sums[BLOCK];
    double x[BLOCK];
    struct pieces pieces;
};

/* Every committed model's weights have the header of layout_weights, and so its offsets. */
static enum status add_model(struct folding *folding, const struct blob *weights,
                             const struct block *block, double factor, double *sums,
                             struct error *err)
{
    const void *values;
    TRY(blob_view(weights, block->offset, block->bytes, folding->scratch, &values, err));
    folding->kernels->accumulate(block->dtype, sums, values, factor, block->elements);
    return STATUS_OK;
}

static enum status sum_changes(struct folding *folding, const struct block *block,
                               struct error *err)
{
    memset(folding->sums, 0, block->elements * sizeof(double));
    for (size_t i = 0; i < folding->buffer->count; i++) {
        const struct buffered_update *item = &folding->buffer->updates[i];
        const void *values;
        memset(folding->change, 0, block->elements * sizeof(double));
        TRY(update_view(item->update, block, folding->scratch, &values, err));
        folding->kernels->accumulate(block->dtype, folding->change, values, 1, block->elements);
        TRY(add_model(folding, item->base, block, -1, folding->change, err));
        folding->kernels->accumulate(DTYPE_F64, folding->sums, folding->change,
                                     1 / sqrt(1 + (double)item->staleness), block->elements);
    }
    return STATUS_OK;
}

static enum status step_block(struct folding *folding, const struct tensor *tensor,
                              const struct block *block, char *out, struct error *err)
{
    const struct full_buffer *buffer = folding->buffer;
    TRY(sum_changes(folding, block, err));
    memset(folding->x, 0, block->elements * sizeof(double));
    TRY(add_model(folding, buffer->weights, block, 1, folding->x, err));
    double *next = folding->sums;
    for (size_t i = 0; i < block->elements; i++) {
        double change = buffer->rate * next[i] / (double)buffer->count;
        next[i] = folding->x[i] + change;
    }
    if (!narrow_keeping_masks(block, folding->x, next, 1, out)) {
        return FAIL(err, STATUS_FAILED, "the buffer" BEYOND_RANGE("async.lr"), tensor->name,
                    dtype_name(tensor->dtype));
    }
    return STATUS_OK;
}

static enum status write_tensors(struct folding *folding, struct error *err)
{
    const struct layout *layout = folding->buffer->layout;
    const struct manifest *manifest = layout_weights(layout);
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        uint64_t end = tensor->offset + tensor->bytes;
        for (uint64_t offset = tensor->offset; offset < end;) {
            struct block block = manifest_block(manifest, offset, end, BLOCK);
            char *out = folding->pieces.bytes + folding->pieces.filled;
            TRY(layout_is_parameter(layout, tensor)
                    ? step_block(folding, tensor, &block, out, err)
                    : reduce_mean(&folding->mean, &block, out, err));
            TRY(pieces_add(&folding->pieces, block.bytes, err));
            offset += block.bytes;
        }
    }
    return STATUS_OK;
}

enum status fedbuff_write(const struct full_buffer *buffer, const struct sink *sink,
                          struct error *err)
{
    TRY(manifest_write_header(layout_weights(buffer->layout), sink, err));
    struct folding *folding = aligned_alloc(alignof(struct folding), sizeof *folding);
    struct summand *terms = calloc(buffer->count, sizeof *terms);
    enum status status = folding != NULL && terms != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        folding->buffer = buffer;
        folding->kernels = float_kernels_fastest();
        folding->mean =
            (struct reduction){.terms = terms, .count = buffer->count, .scratch = folding->scratch};
        for (size_t i = 0; i < buffer->count; i++) {
            terms[i].update = buffer->updates[i].update;
            terms[i].weight = buffer->updates[i].examples;
            folding->mean.total += terms[i].weight;
        }
        pieces_open(&folding->pieces, sink);
        status = pieces_close(&folding->pieces, write_tensors(folding, err), err);
    }
    free(terms);
    free(folding);
    return status;
}
