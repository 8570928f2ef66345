#include "tensor/topk.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HALF_BITS = 16, BINS = 1 << HALF_BITS };

uint64_t codec_residual_count(const struct coding *coding)
{
    const struct manifest *weights = layout_weights(coding->layout);
    uint64_t count = 0;
    for (size_t i = 0; coding->codec.kind == CODEC_TOPK && i < manifest_count(weights); i++) {
        const struct tensor *tensor = manifest_at(weights, i);
        count += tensor_is_lossy(coding->layout, tensor) ? tensor->elements : 0;
    }
    return count;
}

/* Adds the residual to the chunk's change, and puts the sums in `owed`. False for a chunk that has
 * to go as it is. */
static bool find_owed(struct chunk *chunk, const void *values, const float *residual, float *owed)
{
    size_t count = chunk->block.elements;
    if (!chunk_subtract(chunk, values)) {
        return false;
    }
    chunk->kernels->accumulate(DTYPE_F32, chunk->change, residual, 1, count);
    if (!chunk->kernels->all_finite(DTYPE_F64, chunk->change, count)) {
        return false;
    }
    chunk->kernels->finish(DTYPE_F32, owed, chunk->change, 1, count);
    return chunk->kernels->all_finite(DTYPE_F32, owed, count);
}

static uint32_t size_of(float change)
{
    uint32_t bits;
    memcpy(&bits, &change, sizeof bits);
    return bits & INT32_MAX;
}

struct census {
    const struct gather *update;
    const float *residual;
    uint64_t bins[BINS];
    float owed[CHUNK_VALUES];
    char scratch[CHUNK_BYTES];
};

/* Counts the sizes by their upper half or, of those whose upper half is `upper`, by their lower. */
static enum status count_sizes(struct chunk *chunk, struct census *census, const uint32_t *upper,
                               struct error *err)
{
    struct span all = span_whole(chunk->coding->layout);
    const float *residual = census->residual;
    memset(census->bins, 0, sizeof census->bins);
    for (uint64_t offset = all.begin; offset < all.end; offset += chunk->block.bytes) {
        const void *values;
        chunk_seek(chunk, offset);
        if (!chunk->lossy) {
            continue;
        }
        TRY(chunk_read_base(chunk, err));
        TRY(gather_view(census->update, &chunk->block, census->scratch, &values, err));
        size_t count = find_owed(chunk, values, residual, census->owed) ? chunk->block.elements : 0;
        for (size_t i = 0; i < count; i++) {
            uint32_t size = size_of(census->owed[i]);
            if (upper == NULL) {
                census->bins[size >> HALF_BITS]++;
            } else if (size >> HALF_BITS == *upper) {
                census->bins[size & (BINS - 1)]++;
            }
        }
        residual += chunk->block.elements;
    }
    return STATUS_OK;
}

/* The bin that holds the last of the `wanted` largest, of which it takes off those above. */
static uint32_t find_bin(const struct census *census, uint64_t *wanted)
{
    uint32_t bin = BINS - 1;
    for (; bin > 0 && census->bins[bin] < *wanted; bin--) {
        *wanted -= census->bins[bin];
    }
    return bin;
}

static enum status find_threshold(struct chunk *chunk, struct census *census, struct topk *out,
                                  struct error *err)
{
    /* A product such as 0.07 * 100 may land just above the whole number that is meant. */
    double share = chunk->coding->codec.fraction * (double)codec_residual_count(chunk->coding);
    out->ties = (uint64_t)ceil(share * (1 - 2 * DBL_EPSILON));
    TRY(count_sizes(chunk, census, NULL, err));
    uint32_t upper = find_bin(census, &out->ties);
    TRY(count_sizes(chunk, census, &upper, err));
    out->least_size = upper << HALF_BITS | find_bin(census, &out->ties);
    return STATUS_OK;
}

enum status topk_choose(struct chunk *chunk, const struct gather *update, float *residual,
                        struct topk *out, struct error *err)
{
    struct census *census = malloc(sizeof *census);
    if (census == NULL) {
        return FAIL_MEMORY(err);
    }
    census->update = update;
    census->residual = out->residual = residual;
    enum status status = find_threshold(chunk, census, out, err);
    free(census);
    return status;
}

static bool is_chosen(struct topk *topk, float change)
{
    uint32_t size = size_of(change);
    if (size == topk->least_size && topk->ties > 0) {
        topk->ties--;
        return size > 0;
    }
    return size > topk->least_size;
}

void topk_thin(struct topk *topk, struct chunk *chunk, const void *values, void *out)
{
    const struct block *block = &chunk->block;
    size_t width = dtype_width(block->dtype);
    float *residual = topk->residual;
    float owed[CHUNK_VALUES];
    topk->residual += chunk->lossy ? block->elements : 0;
    if (!find_owed(chunk, values, residual, owed)) {
        memcpy(out, values, block->bytes);
        return;
    }
    memcpy(out, chunk->before, block->bytes);
    for (size_t i = 0; i < block->elements; i++) {
        if (is_chosen(topk, owed[i])) {
            char *sent = (char *)out + i * width;
            double meant = float_load(block->dtype, (const char *)values + i * width) + residual[i];
            chunk->kernels->finish(block->dtype, sent, &meant, 1, 1);
            /* Beyond the dtype's range the site's own value has to do. */
            if (!isfinite(float_load(block->dtype, sent))) {
                memcpy(sent, (const char *)values + i * width, width);
            }
            owed[i] = (float)(meant - float_load(block->dtype, sent));
        }
    }
    memcpy(residual, owed, block->elements * sizeof *owed);
}
