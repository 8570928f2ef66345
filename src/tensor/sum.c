#include "tensor/sum.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "tensor/gather.h"
#include "tensor/kernels.h"

#define SUM_TENSOR "roundel.sum"

enum { PIECE_ELEMENTS = 2048 };

struct sum {
    struct blob *blob;
    uint64_t weight;
    /* Tensors of one dtype are neighbours. Where they start among the weights, and in the blob. */
    uint64_t values_at[DTYPE_COUNT];
    uint64_t sums_at[DTYPE_COUNT];
};

size_t sum_width(enum dtype dtype)
{
    return dtype_is_float(dtype) ? sizeof(double) : sizeof(exact_sum);
}

/* Gives the bytes of all the sums, which start at `offset`. */
static uint64_t place(const struct manifest *weights, uint64_t offset, struct sum *sum)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest_count(weights); i++) {
        const struct tensor *tensor = manifest_at(weights, i);
        if (sum->values_at[tensor->dtype] == 0) {
            sum->values_at[tensor->dtype] = tensor->offset;
            sum->sums_at[tensor->dtype] = offset + bytes;
        }
        bytes += tensor->elements * sum_width(tensor->dtype);
    }
    return bytes;
}

enum status sum_add_notes(struct manifest *manifest, uint64_t weight, const char *label,
                          struct error *err)
{
    char text[24] = "";
    text_append(text, sizeof text, "%llu", (unsigned long long)weight);
    TRY(manifest_add_note(manifest, "weight", text, err));
    return manifest_add_note(manifest, "label", label, err);
}

bool sum_read_weight(const struct manifest *manifest, uint64_t *out)
{
    const char *weight = manifest_note(manifest, "weight");
    return weight != NULL && text_to_u64(weight, out) && *out > 0 && *out <= LIMIT_EXAMPLES;
}

static enum status describe(struct manifest *manifest, uint64_t words, uint64_t weight,
                            const char *label, struct error *err)
{
    TRY(manifest_add(manifest, SUM_TENSOR, DTYPE_U64, &words, 1, err));
    TRY(sum_add_notes(manifest, weight, label, err));
    return manifest_seal(manifest, err);
}

enum status sum_manifest(const struct layout *layout, uint64_t weight, const char *label,
                         struct manifest **out, struct error *err)
{
    uint64_t words = place(layout_weights(layout), 0, &(struct sum){0}) / sizeof(uint64_t);
    TRY(manifest_create(out, err));
    enum status status = describe(*out, words, weight, label, err);
    if (status != STATUS_OK) {
        manifest_destroy(*out);
    }
    return status;
}

static enum status read_header(struct sum *sum, const struct layout *layout, struct error *err)
{
    struct manifest *own;
    enum status status = manifest_read(sum->blob, &own, err);
    if (status != STATUS_OK) {
        return status == STATUS_INVALID ? STATUS_MISMATCH : status;
    }
    const struct tensor *words = manifest_find(own, SUM_TENSOR);
    bool sound = words != NULL && manifest_count(own) == 1 &&
                 words->bytes == place(layout_weights(layout), words->offset, sum) &&
                 sum_read_weight(own, &sum->weight);
    manifest_destroy(own);
    return sound ? STATUS_OK
                 : FAIL(err, STATUS_MISMATCH, "what the relay sent is no sum of this run's model");
}

static enum status read_sums(const struct sum *sum, const struct block *block, size_t first,
                             size_t count, void *out, struct error *err)
{
    uint64_t index = (block->offset - sum->values_at[block->dtype]) / dtype_width(block->dtype);
    size_t width = sum_width(block->dtype);
    return blob_read(sum->blob, sum->sums_at[block->dtype] + (index + first) * width, out,
                     count * width, err);
}

union piece {
    double floats[PIECE_ELEMENTS];
    exact_sum integers[PIECE_ELEMENTS];
};

struct scan {
    const struct sum *sum;
    struct gather before; /* The weights that the round started from. */
    union piece piece;
    char means[PIECE_ELEMENTS * sizeof(double)];
};

static enum status refuse(const struct scan *scan, const struct block *block, size_t index,
                          struct error *err)
{
    uint64_t offset = block->offset + index * dtype_width(block->dtype);
    return FAIL(err, STATUS_MISMATCH, "the sum of tensor %.200s is beyond the range of %s",
                manifest_holder(scan->before.manifest, offset)->name, dtype_name(block->dtype));
}

static enum status check_floats(struct scan *scan, const struct block *block, struct error *err)
{
    const struct float_kernels *kernels = float_kernels_fastest();
    const double *sums = scan->piece.floats;
    size_t width = dtype_width(block->dtype);
    if (!kernels->all_finite(DTYPE_F64, sums, block->elements)) {
        /* Only an infinity that the model had passes through. */
        const void *before;
        TRY(gather_view(&scan->before, block, scan->means, &before, err));
        for (size_t i = 0; i < block->elements; i++) {
            if (isfinite(sums[i])) {
                continue;
            }
            if (sums[i] != float_load(block->dtype, (const char *)before + i * width)) {
                return refuse(scan, block, i, err);
            }
            scan->piece.floats[i] = 0;
        }
    }
    kernels->finish(block->dtype, scan->means, sums, (double)scan->sum->weight, block->elements);
    bool finite = kernels->all_finite(block->dtype, scan->means, block->elements);
    for (size_t i = 0; !finite && i < block->elements; i++) {
        if (!isfinite(float_load(block->dtype, scan->means + i * width))) {
            return refuse(scan, block, i, err);
        }
    }
    return STATUS_OK;
}

static enum status check_integers(const struct scan *scan, const struct block *block,
                                  struct error *err)
{
    uint64_t largest =
        block->dtype == DTYPE_BOOL ? 1 : UINT64_MAX >> (64 - 8 * dtype_width(block->dtype));
    for (size_t i = 0; i < block->elements; i++) {
        if (scan->piece.integers[i] > (exact_sum)largest * scan->sum->weight) {
            return refuse(scan, block, i, err);
        }
    }
    return STATUS_OK;
}

static enum status check_values(struct scan *scan, const struct blob *weights, struct error *err)
{
    const struct manifest *manifest = scan->before.manifest;
    uint64_t end = manifest_blob_bytes(manifest);
    TRY(gather_match_own(&scan->before, weights, err));
    for (uint64_t offset = manifest_data_offset(manifest); offset < end;) {
        struct block block = manifest_block(manifest, offset, end, PIECE_ELEMENTS);
        TRY(read_sums(scan->sum, &block, 0, block.elements, &scan->piece, err));
        TRY(dtype_is_float(block.dtype) ? check_floats(scan, &block, err)
                                        : check_integers(scan, &block, err));
        offset += block.bytes;
    }
    return STATUS_OK;
}

enum status sum_open(struct blob *blob, const struct layout *layout, const struct blob *weights,
                     struct sum **out, struct error *err)
{
    struct sum *sum = calloc(1, sizeof *sum);
    struct scan *scan = calloc(1, sizeof *scan);
    if (sum == NULL || scan == NULL) {
        free(sum);
        free(scan);
        return FAIL_MEMORY(err);
    }
    sum->blob = blob_retain(blob);
    scan->sum = sum;
    scan->before.manifest = layout_weights(layout);
    enum status status = read_header(sum, layout, err);
    if (status == STATUS_OK) {
        status = check_values(scan, weights, err);
    }
    gather_clear(&scan->before);
    free(scan);
    if (status != STATUS_OK) {
        sum_close(sum);
        return status;
    }
    *out = sum;
    return STATUS_OK;
}

void sum_close(struct sum *sum)
{
    if (sum != NULL) {
        blob_release(sum->blob);
        free(sum);
    }
}

uint64_t sum_weight(const struct sum *sum)
{
    return sum->weight;
}

enum status sum_add(const struct sum *sum, const struct block *block, double scale, void *sums,
                    struct error *err)
{
    union piece piece;
    for (size_t first = 0; first < block->elements; first += PIECE_ELEMENTS) {
        size_t left = block->elements - first;
        size_t count = left < PIECE_ELEMENTS ? left : PIECE_ELEMENTS;
        TRY(read_sums(sum, block, first, count, &piece, err));
        if (dtype_is_float(block->dtype)) {
            float_kernels_fastest()->accumulate(DTYPE_F64, (double *)sums + first, piece.floats,
                                                scale, count);
            continue;
        }
        for (size_t i = 0; i < count; i++) {
            ((exact_sum *)sums)[first + i] += piece.integers[i];
        }
    }
    return STATUS_OK;
}
