/* A method's second stage.
 *
 * The state is a safetensors blob with one tensor [elements, slots] for each parameter, under its
 * name: F64 for F64, and otherwise F32. Weights and state are two blobs, each in an order of its
 * own, so the step is computed once for each. That is cheaper than holding either. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "policy/descent.h"
#include "policy/masks.h"
#include "policy/method.h"
#include "policy/pieces.h"
#include "tensor/gather.h"
#include "tensor/kernels.h"

enum { BLOCK = STRATEGY_BLOCK_ELEMENTS };

enum product { NEXT_WEIGHTS, NEXT_STATE };

struct stepper {
    const struct advance *advance;
    const struct strategy *rule;
    const struct tensor *table; /* Of an optimizer's settings, or NULL. */
    const struct float_kernels *kernels;
    struct manifest *state_manifest;
    struct gather weights;
    struct gather reduced;
    struct gather state; /* Empty before the first step. */

    struct descent_row row;
    struct step step;
    double before[BLOCK];
    double x[BLOCK];
    double reduced_values[BLOCK];
    double state_values[BLOCK * STRATEGY_SLOTS_MAX];
    double scratch[BLOCK * STRATEGY_SLOTS_MAX];
    struct pieces pieces;
};

bool method_has_step(const struct method *method)
{
    return method->gradients || method->strategy->step != NULL;
}

static enum status check_shards(const struct advance *advance, struct error *err)
{
    struct span rest = span_whole(advance->layout);
    for (size_t i = 0; i < advance->shard_count; i++) {
        assert(advance->shards[i].span.begin == rest.begin);
        TRY(span_check_blob(advance->shards[i].span, advance->shards[i].blob, err));
        rest.begin = advance->shards[i].span.end;
    }
    assert(rest.begin == rest.end);
    return STATUS_OK;
}

static enum status describe_state(struct stepper *stepper, struct error *err)
{
    const struct manifest *weights = stepper->weights.manifest;
    TRY(manifest_create(&stepper->state_manifest, err));
    for (size_t i = 0; i < manifest_count(weights); i++) {
        const struct tensor *tensor = manifest_at(weights, i);
        uint64_t shape[] = {tensor->elements, stepper->rule->slots};
        if (layout_is_parameter(stepper->advance->layout, tensor)) {
            TRY(manifest_add(stepper->state_manifest, tensor->name,
                             tensor->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32, shape, 2, err));
        }
    }
    stepper->state.manifest = stepper->state_manifest;
    return manifest_seal(stepper->state_manifest, err);
}

static enum status prepare(struct stepper *stepper, struct error *err)
{
    const struct advance *advance = stepper->advance;
    stepper->kernels = float_kernels_fastest();
    stepper->weights.manifest = stepper->reduced.manifest = layout_weights(advance->layout);
    stepper->rule = advance->method->gradients ? descent_find(advance->layout, &stepper->table)
                                               : advance->method->strategy;
    if (stepper->rule == NULL) {
        return FAIL(err, STATUS_FAILED,
                    "the job averages gradients, but its first site named no optimizer; use the "
                    "same Roundel everywhere, and start a new run");
    }
    TRY(describe_state(stepper, err));
    TRY(gather_match_own(&stepper->weights, advance->weights, err));
    for (size_t i = 0; i < advance->shard_count; i++) {
        const struct shard *shard = &advance->shards[i];
        TRY(gather_add(&stepper->reduced, shard->span.end - shard->span.begin, shard->blob, 0,
                       err));
    }
    return advance->state != NULL ? gather_match_own(&stepper->state, advance->state, err)
                                  : STATUS_OK;
}

static struct block block_in(const struct tensor *tensor, uint64_t first, size_t count)
{
    size_t width = dtype_width(tensor->dtype);
    return (struct block){tensor->dtype, tensor->offset + first * width, count, count * width};
}

/* Reads values as float64, exactly. A gather that is empty holds zeros. */
static enum status widen(struct stepper *stepper, const struct gather *gather, struct block block,
                         double *out, struct error *err)
{
    const void *values;
    memset(out, 0, block.elements * sizeof *out);
    if (gather->count > 0) {
        TRY(gather_view(gather, &block, stepper->scratch, &values, err));
        stepper->kernels->accumulate(block.dtype, out, values, 1, block.elements);
    }
    return STATUS_OK;
}

/* Sets the step up for one parameter. Its number is 0 if no site had a gradient for it. */
static enum status take_settings(struct stepper *stepper, const struct tensor *tensor,
                                 struct error *err)
{
    const struct advance *advance = stepper->advance;
    stepper->step = (struct step){.settings = advance->method->settings,
                                  .number = 1,
                                  .turnout = method_turnout(advance->method, advance->update_count),
                                  .reduced = stepper->reduced_values,
                                  .x = stepper->x,
                                  .state = stepper->state_values};
    if (stepper->table == NULL) {
        return STATUS_OK;
    }
    struct descent_row *row = &stepper->row;
    uint64_t index = (uint64_t)(tensor - manifest_at(stepper->weights.manifest, 0));
    struct block block = block_in(stepper->table, index * DESCENT_COLUMNS, DESCENT_COLUMNS);
    const void *values;
    TRY(gather_view(&stepper->reduced, &block, stepper->scratch, &values, err));
    memcpy(row, values, sizeof *row);
    for (size_t i = 0; row->used > 0 && i < STRATEGY_SETTINGS_MAX; i++) {
        row->settings[i] /= row->used;
    }
    stepper->step.settings = row->settings;
    stepper->step.number = row->used > 0 ? (uint64_t)fmin(fmax(ceil(row->steps), 1), 0x1p53) : 0;
    return STATUS_OK;
}

/* Steps `count` values, and rounds either them or their state into the next piece. */
static enum status step_block(struct stepper *stepper, const struct tensor *tensor, uint64_t first,
                              size_t count, enum product product, struct error *err)
{
    size_t slots = stepper->rule->slots;
    struct block values = block_in(tensor, first, count);
    struct block state = block_in(manifest_find(stepper->state_manifest, tensor->name),
                                  first * slots, count * slots);
    TRY(widen(stepper, &stepper->weights, values, stepper->before, err));
    TRY(widen(stepper, &stepper->reduced, values, stepper->reduced_values, err));
    TRY(widen(stepper, &stepper->state, state, stepper->state_values, err));
    memcpy(stepper->x, stepper->before, count * sizeof(double));
    stepper->step.count = count;
    if (stepper->step.number > 0) {
        stepper->rule->step(&stepper->step);
    }
    if (product == NEXT_STATE && masks_among(stepper->before, count)) {
        masks_zero(stepper->before, count, stepper->state_values, slots); /* A mask has no state. */
    }
    char *out = stepper->pieces.bytes + stepper->pieces.filled;
    bool fits = product == NEXT_WEIGHTS
                    ? narrow_keeping_masks(&values, stepper->before, stepper->x, 1, out)
                    : narrow_within_range(&state, stepper->state_values, 1, out);
    if (!fits) {
        return FAIL(err, STATUS_FAILED, "the step of %s" BEYOND_RANGE("lr"), stepper->rule->name,
                    tensor->name, dtype_name(tensor->dtype));
    }
    return pieces_add(&stepper->pieces, product == NEXT_WEIGHTS ? values.bytes : state.bytes, err);
}

static enum status copy_block(struct stepper *stepper, struct block block, struct error *err)
{
    char *out = stepper->pieces.bytes + stepper->pieces.filled;
    const void *values;
    TRY(gather_view(&stepper->reduced, &block, out, &values, err));
    memmove(out, values, block.bytes);
    return pieces_add(&stepper->pieces, block.bytes, err);
}

static enum status write_tensors(struct stepper *stepper, const struct manifest *manifest,
                                 enum product product, struct error *err)
{
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor =
            manifest_find(stepper->weights.manifest, manifest_at(manifest, i)->name);
        bool is_parameter = layout_is_parameter(stepper->advance->layout, tensor);
        if (is_parameter) {
            TRY(take_settings(stepper, tensor, err));
        }
        for (uint64_t first = 0; first < tensor->elements; first += BLOCK) {
            size_t count = tensor->elements - first < BLOCK ? tensor->elements - first : BLOCK;
            TRY(is_parameter ? step_block(stepper, tensor, first, count, product, err)
                             : copy_block(stepper, block_in(tensor, first, count), err));
        }
    }
    return STATUS_OK;
}

static enum status write_product(struct stepper *stepper, enum product product,
                                 const struct sink *sink, struct error *err)
{
    TRY(prepare(stepper, err));
    const struct manifest *manifest =
        product == NEXT_WEIGHTS ? stepper->weights.manifest : stepper->state_manifest;
    TRY(manifest_write_header(manifest, sink, err));
    pieces_open(&stepper->pieces, sink);
    return pieces_close(&stepper->pieces, write_tensors(stepper, manifest, product, err), err);
}

static enum status step_all(const struct advance *advance, enum product product,
                            const struct sink *sink, struct error *err)
{
    struct stepper *stepper = calloc(1, sizeof *stepper);
    if (stepper == NULL) {
        return FAIL_MEMORY(err);
    }
    stepper->advance = advance;
    enum status status = write_product(stepper, product, sink, err);
    gather_clear(&stepper->weights);
    gather_clear(&stepper->reduced);
    gather_clear(&stepper->state);
    manifest_destroy(stepper->state_manifest);
    free(stepper);
    return status;
}

enum status method_write_weights(const struct advance *advance, const struct sink *sink,
                                 struct error *err)
{
    TRY(check_shards(advance, err));
    if (method_has_step(advance->method)) {
        return step_all(advance, NEXT_WEIGHTS, sink, err);
    }
    TRY(manifest_write_header(layout_weights(advance->layout), sink, err));
    for (size_t i = 0; i < advance->shard_count; i++) {
        const struct shard *shard = &advance->shards[i];
        TRY(blob_copy(shard->blob, 0, shard->span.end - shard->span.begin, sink, err));
    }
    return STATUS_OK;
}

enum status method_write_state(const struct advance *advance, const struct sink *sink,
                               struct error *err)
{
    assert(method_has_step(advance->method));
    TRY(check_shards(advance, err));
    return step_all(advance, NEXT_STATE, sink, err);
}
