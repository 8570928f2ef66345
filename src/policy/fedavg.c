/* The weighted mean. Each block is summed over all updates before the next is begun, so the sums
 * never leave the processor's cache. */
#include <assert.h>
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "policy/strategy.h"
#include "tensor/kernels.h"

static_assert(LIMIT_SITES <= UINT64_MAX / LIMIT_EXAMPLES, "a round's examples must fit 64 bits");

enum {
    BLOCK_ELEMENTS = 16 * KIB,
    BLOCK_BYTES = BLOCK_ELEMENTS * sizeof(double),
    PIECE_BYTES = 256 * KIB, /* The least that the sink gets at a time, but for the end. */
};

struct mean {
    const struct aggregation *round;
    const struct float_kernels *kernels;
    uint64_t examples;
    alignas(64) union {
        double floats[BLOCK_ELEMENTS];
        exact_sum integers[BLOCK_ELEMENTS];
    } sums;
    char scratch[BLOCK_BYTES];
    char piece[PIECE_BYTES + BLOCK_BYTES];
};

static enum status sum_floats(struct mean *mean, const struct block *block, double scale,
                              struct error *err)
{
    memset(mean->sums.floats, 0, block->elements * sizeof(double));
    for (size_t i = 0; i < mean->round->count; i++) {
        const struct weighted_update *term = &mean->round->updates[i];
        const void *values;
        TRY(update_view(term->update, block, mean->scratch, &values, err));
        mean->kernels->accumulate(block->dtype, mean->sums.floats, values,
                                  (double)term->examples * scale, block->elements);
    }
    return STATUS_OK;
}

/* A weighted sum of finite F64 values can overflow, although their mean cannot. Scaling by a power
 * of two changes no digit, and this one is small enough for any round's examples. What is still
 * infinite then is an infinity that passes through. */
static enum status redo_overflows(struct mean *mean, const struct block *block, char *out,
                                  struct error *err)
{
    const double scale = 0x1p-66;
    TRY(sum_floats(mean, block, scale, err));
    for (size_t i = 0; i < block->elements; i++, out += sizeof(double)) {
        if (!isfinite(float_load(DTYPE_F64, out))) {
            double value = mean->sums.floats[i] / (double)mean->examples;
            if (isfinite(value)) {
                value = copysign(fmin(fabs(value) / scale, DBL_MAX), value);
            }
            memcpy(out, &value, sizeof value);
        }
    }
    return STATUS_OK;
}

static enum status average_floats(struct mean *mean, const struct block *block, char *out,
                                  struct error *err)
{
    TRY(sum_floats(mean, block, 1, err));
    mean->kernels->finish(block->dtype, out, mean->sums.floats, (double)mean->examples,
                          block->elements);
    if (block->dtype == DTYPE_F64 && !mean->kernels->all_finite(DTYPE_F64, out, block->elements)) {
        return redo_overflows(mean, block, out, err);
    }
    return STATUS_OK;
}

static enum status average_integers(struct mean *mean, const struct block *block, char *out,
                                    struct error *err)
{
    memset(mean->sums.integers, 0, block->elements * sizeof(exact_sum));
    for (size_t i = 0; i < mean->round->count; i++) {
        const struct weighted_update *term = &mean->round->updates[i];
        const void *values;
        TRY(update_view(term->update, block, mean->scratch, &values, err));
        integers_accumulate(block->dtype, mean->sums.integers, values, term->examples,
                            block->elements);
    }
    integers_finish(block->dtype, out, mean->sums.integers, mean->examples, block->elements);
    return STATUS_OK;
}

static enum status write_mean(struct mean *mean, const struct sink *sink, struct error *err)
{
    const struct manifest *manifest = layout_weights(mean->round->layout);
    size_t header_bytes;
    const void *header = manifest_header(manifest, &header_bytes);
    TRY(sink->write(sink->context, header, header_bytes, err));
    uint64_t end = manifest_blob_bytes(manifest);
    size_t filled = 0;
    for (uint64_t offset = header_bytes; offset < end;) {
        struct block block = manifest_block(manifest, offset, end, BLOCK_ELEMENTS);
        char *out = mean->piece + filled;
        TRY(dtype_is_float(block.dtype) ? average_floats(mean, &block, out, err)
                                        : average_integers(mean, &block, out, err));
        offset += block.bytes;
        filled += block.bytes;
        if (filled >= PIECE_BYTES || offset == end) {
            TRY(sink->write(sink->context, mean->piece, filled, err));
            filled = 0;
        }
    }
    return STATUS_OK;
}

static enum status aggregate(const struct aggregation *round, const struct sink *sink,
                             struct error *err)
{
    assert(round->count > 0 && round->count <= LIMIT_SITES);
    struct mean *mean = aligned_alloc(alignof(struct mean), sizeof *mean);
    if (mean == NULL) {
        return FAIL_MEMORY(err);
    }
    mean->round = round;
    mean->kernels = float_kernels_fastest();
    mean->examples = 0;
    for (size_t i = 0; i < round->count; i++) {
        assert(round->updates[i].examples > 0 && round->updates[i].examples <= LIMIT_EXAMPLES);
        mean->examples += round->updates[i].examples;
    }
    /* A host program may flush subnormal numbers to zero, which would change the model's bytes. */
    fenv_t host;
    (void)fegetenv(&host);
    (void)fesetenv(FE_DFL_ENV);
    enum status status = write_mean(mean, sink, err);
    (void)fesetenv(&host);
    free(mean);
    return status;
}

const struct strategy strategy_fedavg = {"fedavg", aggregate};
