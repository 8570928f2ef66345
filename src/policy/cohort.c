#include "policy/cohort.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "policy/masks.h"
#include "tensor/kernels.h"

enum { BLOCK = STRATEGY_BLOCK_ELEMENTS };

/* Enough for long reads from a few dozen updates, and small enough for the processor's cache. */
#define LEAST_ROOM_BYTES MIB

struct scratch {
    double sums[BLOCK];
    double start[BLOCK];
    char values[BLOCK * sizeof(double)];
};

static_assert(sizeof(struct scratch) <= REDUCTION_SCRATCH_BYTES, "the sums must fit");
static_assert(sizeof(struct summand) <= COHORT_ROOM_EACH_BYTES, "the terms must fit");

enum status cohort_open(struct cohort *cohort, const struct aggregation *round, struct error *err)
{
    size_t needed = round->count * COHORT_ROOM_EACH_BYTES;
    *cohort = (struct cohort){.round = round,
                              .start.manifest = layout_weights(round->layout),
                              .room_bytes = needed > LEAST_ROOM_BYTES ? needed : LEAST_ROOM_BYTES,
                              .shares = calloc(round->count, sizeof *cohort->shares),
                              .divisor = 1};
    cohort->room = aligned_alloc(64, cohort->room_bytes);
    if (cohort->room == NULL || cohort->shares == NULL) {
        return FAIL_MEMORY(err);
    }
    return gather_match_own(&cohort->start, round->weights, err);
}

void cohort_close(struct cohort *cohort)
{
    gather_clear(&cohort->start);
    free(cohort->room);
    free(cohort->shares);
}

void cohort_share_changes(struct cohort *cohort, double factor)
{
    cohort->start_share = 1;
    for (size_t i = 0; i < cohort->round->count; i++) {
        cohort->shares[i] *= factor;
        cohort->start_share -= cohort->shares[i];
    }
}

static enum status read_start(const struct reduction *reduction, const struct block *block,
                              struct error *err)
{
    struct scratch *scratch = reduction->scratch;
    double *out = scratch->start;
    const void *values;
    TRY(gather_view(&reduction->cohort->start, block, scratch->values, &values, err));
    memset(out, 0, block->elements * sizeof *out);
    float_kernels_fastest()->accumulate(block->dtype, out, values, 1, block->elements);
    return STATUS_OK;
}

static enum status read_changes(const struct reduction *reduction, const struct block *block,
                                size_t length, struct error *err)
{
    const struct float_kernels *kernels = float_kernels_fastest();
    struct scratch *scratch = reduction->scratch;
    TRY(read_start(reduction, block, err));
    bool masked = masks_among(scratch->start, block->elements);
    for (size_t i = 0; i < length; i++) {
        scratch->start[i] = i < block->elements ? -scratch->start[i] : 0;
    }
    for (size_t site = 0; site < reduction->count; site++) {
        double *row = (double *)reduction->cohort->room + site * length;
        const void *values;
        TRY(update_view(reduction->terms[site].update, block, scratch->values, &values, err));
        memcpy(row, scratch->start, length * sizeof *row);
        kernels->accumulate(block->dtype, row, values, 1, block->elements);
        if (masked) {
            masks_zero(scratch->start, block->elements, row, 1);
        }
    }
    return STATUS_OK;
}

enum status cohort_scan(const struct reduction *reduction,
                        void (*visit)(void *context, const struct changes *changes), void *context,
                        struct error *err)
{
    const struct cohort *cohort = reduction->cohort;
    const struct manifest *manifest = cohort->start.manifest;
    struct scratch *scratch = reduction->scratch;
    size_t most = cohort->room_bytes / sizeof(double) / reduction->count;
    most = most < BLOCK ? most - most % COHORT_LANES : BLOCK;
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        if (!layout_is_parameter(cohort->round->layout, tensor)) {
            continue;
        }
        for (uint64_t offset = tensor->offset, end = offset + tensor->bytes; offset < end;) {
            struct block block = manifest_block(manifest, offset, end, most);
            size_t length = (block.elements + COHORT_LANES - 1) / COHORT_LANES * COHORT_LANES;
            TRY(read_changes(reduction, &block, length, err));
            visit(context,
                  &(struct changes){cohort->room, length, reduction->count, scratch->sums});
            offset += block.bytes;
        }
    }
    return STATUS_OK;
}

double squared_distance(const double *a, const double *b, size_t length)
{
    double sums[COHORT_LANES] = {0};
    for (size_t first = 0; first < length; first += COHORT_LANES) {
#pragma GCC unroll 8
        for (size_t lane = 0; lane < COHORT_LANES; lane++) {
            double gap = a[first + lane] - b[first + lane];
            sums[lane] += gap * gap;
        }
    }
    double total = 0;
    for (size_t lane = 0; lane < COHORT_LANES; lane++) {
        total += sums[lane];
    }
    return total;
}

static enum status sum_shares(const struct reduction *reduction, const struct block *block,
                              struct error *err)
{
    const struct cohort *cohort = reduction->cohort;
    struct scratch *scratch = reduction->scratch;
    TRY(read_start(reduction, block, err));
    for (size_t i = 0; i < block->elements; i++) {
        scratch->sums[i] = cohort->start_share * scratch->start[i];
    }
    for (size_t site = 0; site < reduction->count; site++) {
        const void *values;
        if (cohort->shares[site] != 0) {
            TRY(update_view(reduction->terms[site].update, block, scratch->values, &values, err));
            float_kernels_fastest()->accumulate(block->dtype, scratch->sums, values,
                                                cohort->shares[site], block->elements);
        }
    }
    return STATUS_OK;
}

enum status reduce_shares(const struct reduction *reduction, const struct block *block, void *out,
                          struct error *err)
{
    const struct cohort *cohort = reduction->cohort;
    struct scratch *scratch = reduction->scratch;
    TRY(sum_shares(reduction, block, err));
    if (!narrow_keeping_masks(block, scratch->start, scratch->sums, cohort->divisor, out)) {
        return FAIL(
            err, STATUS_FAILED, "%s" BEYOND_RANGE("lr"), cohort->round->method->strategy->name,
            manifest_holder(cohort->start.manifest, block->offset)->name, dtype_name(block->dtype));
    }
    return STATUS_OK;
}

enum status reduce_equally(const struct reduction *reduction, const struct block *block, void *out,
                           struct error *err)
{
    struct summand *terms = reduction->cohort->room;
    for (size_t i = 0; i < reduction->count; i++) {
        terms[i] = (struct summand){.update = reduction->terms[i].update, .weight = 1};
    }
    struct reduction equal = *reduction;
    equal.terms = terms;
    equal.total = reduction->count;
    return reduce_mean(&equal, block, out, err);
}
