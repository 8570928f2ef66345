/* Two passes: one for the length of each update's change, and one that sums the clipped changes on
 * top of the noise. All is in float64, and rounded only once the noise is in it. */
#include "policy/privacy.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "policy/cohort.h"
#include "policy/masks.h"
#include "policy/pieces.h"
#include "tensor/kernels.h"

enum { BLOCK = STRATEGY_BLOCK_ELEMENTS, COUNTS_PER_DEVIATION = 20 };

struct mechanism {
    const struct aggregation *round;
    const struct release *release;
    const struct float_kernels *kernels;
    struct keystream *noise;
    struct gather weights;
    double *shares; /* For each update: first its squared length, then what clips it. */
    double deviation;
    double divisor;

    bool masked; /* The block has an infinity; see policy/masks.h. */
    double start[BLOCK];
    double change[BLOCK];
    double sums[BLOCK];
    double scratch[BLOCK];
    struct pieces pieces;
};

struct privacy_secrets privacy_secrets_of_seed(uint64_t seed)
{
    return (struct privacy_secrets){secret_of_seed(seed, "privacy draws", 0),
                                    secret_of_seed(seed, "privacy noise", 0)};
}

struct keystream *privacy_draw(const struct privacy_secrets *secrets, uint32_t releases)
{
    struct secret secret;
    return secret_derive(&secrets->draws, "draw", releases, &secret) ? keystream_create(&secret)
                                                                     : NULL;
}

double privacy_expected_count(const struct privacy_rule *rule, uint32_t sites)
{
    return rule->sampling * sites;
}

double privacy_count_deviation(const struct privacy_rule *rule, uint32_t sites)
{
    return rule->adaptive.deviation > 0
               ? rule->adaptive.deviation
               : privacy_expected_count(rule, sites) / COUNTS_PER_DEVIATION;
}

static enum status read_start(struct mechanism *work, const struct block *block, struct error *err)
{
    const void *values;
    TRY(gather_view(&work->weights, block, work->scratch, &values, err));
    memset(work->start, 0, block->elements * sizeof(double));
    work->kernels->accumulate(block->dtype, work->start, values, 1, block->elements);
    work->masked = masks_among(work->start, block->elements);
    return STATUS_OK;
}

/* Gives the start less the update, so the opposite of its change. */
static enum status read_change(struct mechanism *work, size_t index, const struct block *block,
                               struct error *err)
{
    const void *values;
    TRY(update_view(work->round->updates[index].update, block, work->scratch, &values, err));
    memcpy(work->change, work->start, block->elements * sizeof(double));
    work->kernels->accumulate(block->dtype, work->change, values, -1, block->elements);
    if (work->masked) {
        masks_zero(work->start, block->elements, work->change, 1);
    }
    return STATUS_OK;
}

static enum status measure_block(struct mechanism *work, const struct block *block, bool moves,
                                 struct error *err)
{
    if (!moves) {
        return STATUS_OK;
    }
    size_t length = (block->elements + COHORT_LANES - 1) / COHORT_LANES * COHORT_LANES;
    memset(work->change + block->elements, 0, (length - block->elements) * sizeof(double));
    TRY(read_start(work, block, err));
    for (size_t i = 0; i < work->round->count; i++) {
        TRY(read_change(work, i, block, err));
        work->shares[i] += squared_distance(work->change, work->sums, length); /* Still zero. */
    }
    return STATUS_OK;
}

static double largest_value(enum dtype dtype)
{
    static const double largest[] = {[DTYPE_F64] = DBL_MAX,
                                     [DTYPE_F32] = FLT_MAX,
                                     [DTYPE_F16] = 0x1.ffcp15,
                                     [DTYPE_BF16] = 0x1.fep127};
    return largest[dtype];
}

/* A value beyond its dtype is capped. Failing would be a second look at the noise. */
static enum status move_block(struct mechanism *work, const struct block *block, void *out,
                              struct error *err)
{
    double *sums = work->sums;
    TRY(read_start(work, block, err));
    memset(sums, 0, block->elements * sizeof *sums);
    keystream_add_normals(work->noise, work->deviation, sums, block->elements);
    for (size_t i = 0; i < work->round->count; i++) {
        if (work->shares[i] > 0) {
            TRY(read_change(work, i, block, err));
            work->kernels->accumulate(DTYPE_F64, sums, work->change, -work->shares[i],
                                      block->elements);
        }
    }
    double most = largest_value(block->dtype);
    for (size_t i = 0; i < block->elements; i++) {
        double value = work->start[i] + sums[i] / work->divisor;
        value = fabs(value) > most ? copysign(most, value) : value;
        sums[i] = isinf(work->start[i]) ? work->start[i] : value;
    }
    work->kernels->finish(block->dtype, out, sums, 1, block->elements);
    return STATUS_OK;
}

static enum status write_block(struct mechanism *work, const struct block *block, bool moves,
                               struct error *err)
{
    char *out = work->pieces.bytes + work->pieces.filled;
    if (moves) {
        TRY(move_block(work, block, out, err));
    } else {
        const void *values;
        TRY(gather_view(&work->weights, block, out, &values, err));
        memmove(out, values, block->bytes);
    }
    return pieces_add(&work->pieces, block->bytes, err);
}

static enum status pass(struct mechanism *work,
                        enum status (*visit)(struct mechanism *work, const struct block *block,
                                             bool moves, struct error *err),
                        struct error *err)
{
    const struct manifest *manifest = work->weights.manifest;
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        bool moves = layout_is_parameter(work->round->layout, tensor);
        for (uint64_t offset = tensor->offset, end = offset + tensor->bytes; offset < end;) {
            struct block block = manifest_block(manifest, offset, end, BLOCK);
            TRY(visit(work, &block, moves, err));
            offset += block.bytes;
        }
    }
    return STATUS_OK;
}

/* Andrew et al., 2021. The count takes a part of the round's noise, and the sum gets so much more
 * that both together cost what the sum alone would have. */
static double adapt(struct mechanism *work, double surplus)
{
    const struct release *release = work->release;
    const struct privacy_rule *rule = release->rule;
    double deviation = privacy_count_deviation(rule, work->round->method->sites);
    double ratio = rule->noise / (2 * deviation);
    assert(ratio < 1);
    work->deviation /= sqrt(1 - ratio * ratio);
    keystream_add_normals(work->noise, deviation, &surplus, 1);
    double within = 0.5 + surplus / work->divisor;
    double next = release->clip * exp(-rule->adaptive.rate * (within - rule->adaptive.quantile));
    return fmin(fmax(next, 1 / LIMIT_CLIP), LIMIT_CLIP);
}

static enum status run(struct mechanism *work, double *out_clip, struct error *err)
{
    const struct aggregation *round = work->round;
    const struct release *release = work->release;
    work->kernels = float_kernels_fastest();
    work->deviation = release->rule->noise * release->clip;
    work->divisor = privacy_expected_count(release->rule, round->method->sites);
    work->weights.manifest = layout_weights(round->layout);
    TRY(gather_match_own(&work->weights, round->weights, err));
    TRY(pass(work, measure_block, err));
    double surplus = 0; /* Of those within the clip, over half of all. */
    for (size_t i = 0; i < round->count; i++) {
        double length = sqrt(work->shares[i]); /* One that overflows gets no share. */
        work->shares[i] = length <= release->clip ? 1 : release->clip / length;
        surplus += length <= release->clip ? 0.5 : -0.5;
    }
    *out_clip = release->rule->adaptive.rate > 0 ? adapt(work, surplus) : release->clip;
    return pass(work, write_block, err);
}

enum status privacy_reduce(const struct aggregation *round, const struct release *release,
                           const struct sink *sink, double *out_clip, struct error *err)
{
    struct mechanism *work = calloc(1, sizeof *work);
    if (work == NULL) {
        return FAIL_MEMORY(err);
    }
    work->round = round;
    work->release = release;
    work->shares = calloc(round->count + 1, sizeof *work->shares);
    work->noise = keystream_create(&release->noise);
    pieces_open(&work->pieces, sink);
    enum status status =
        work->shares != NULL && work->noise != NULL ? run(work, out_clip, err) : FAIL_MEMORY(err);
    status = pieces_close(&work->pieces, status, err);
    gather_clear(&work->weights);
    keystream_destroy(work->noise);
    free(work->shares);
    free(work);
    return status;
}

/* It is a round of central privacy with one site. */
enum status privacy_protect(const struct local_privacy *rule, const struct secret *noise,
                            const struct layout *layout, const struct blob *weights,
                            struct blob *update, const struct sink *sink, struct error *err)
{
    struct update *checked;
    TRY(update_open(update, layout, weights, &checked, err));
    struct privacy_rule alone = {.noise = rule->noise, .sampling = 1};
    struct aggregation round = {.method = &(struct method){.sites = 1},
                                .layout = layout,
                                .updates = &(struct weighted_update){.update = checked},
                                .count = 1,
                                .weights = weights};
    struct release release = {&alone, rule->clip, *noise};
    double unchanged;
    enum status status = manifest_write_header(layout_weights(layout), sink, err);
    if (status == STATUS_OK) {
        status = privacy_reduce(&round, &release, sink, &unchanged, err);
    }
    update_close(checked);
    return status;
}

uint64_t privacy_blur_examples(uint64_t examples)
{
    assert(examples > 0);
    return (uint64_t)1 << (63 - __builtin_clzll(examples));
}
