#include "node/site_strategy.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "node/site_state.h"
#include "tensor/gather.h"
#include "tensor/kernels.h"

#define OWN_PREFIX "roundel.strategy/"

enum { BLOCK = 2048, FULL_NAME_SIZE = LIMIT_TENSOR_NAME_BYTES + 32 };

static const struct site_part *part_of(const struct site *site)
{
    return site->job->method.strategy->part;
}

enum status site_strategy_prepare(struct site *site, struct error *err)
{
    const struct strategy *strategy = site->job->method.strategy;
    if (strategy->part != NULL && !site->strategy.offered) {
        return FAIL(err, STATUS_INVALID,
                    "the job's strategy, %s, has a part at the site, which this program does not "
                    "offer to do; see roundel_site_part, or choose another strategy",
                    strategy->name);
    }
    return strategy->reduce_control != NULL ? site_model_add_controls(&site->model, err)
                                            : STATUS_OK;
}

/* One pass over the parameters, which makes an array of each one's shape. */
struct walk {
    struct site *site;
    bool trained; /* Then it makes what the site remembers, and otherwise the corrections. */
    struct gather start;
    struct gather sent;         /* Empty unless it stands for the program's trained values. */
    struct named_array *arrays; /* It owns the names and data of the first `count`. */
    size_t count;
    double x[BLOCK];
    double own[BLOCK];
    double control[BLOCK];
    double other[BLOCK]; /* The change, or the correction. */
    double scratch[BLOCK];
};

/* Where one parameter's further values are. Any may be NULL. */
struct companions {
    enum dtype dtype; /* Of all but the trained values. */
    const char *trained;
    const char *own;
    const struct tensor *control;
    char *control_out;
    char *out;
};

static void widen(enum dtype dtype, const char *values, uint64_t first, size_t count, double *out)
{
    memset(out, 0, count * sizeof *out);
    if (values != NULL) {
        float_kernels_fastest()->accumulate(dtype, out, values + first * dtype_width(dtype), 1,
                                            count);
    }
}

static void narrow(enum dtype dtype, const double *values, uint64_t first, size_t count, void *out)
{
    if (dtype == DTYPE_F64) {
        memcpy((double *)out + first, values, count * sizeof *values);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        ((float *)out)[first + i] = (float)values[i];
    }
}

static enum status read_from(struct walk *walk, const struct gather *source,
                             const struct tensor *tensor, uint64_t first, size_t count, double *out,
                             struct error *err)
{
    size_t width = dtype_width(tensor->dtype);
    struct block block = {tensor->dtype, tensor->offset + first * width, count, count * width};
    const void *values;
    TRY(gather_view(source, &block, walk->scratch, &values, err));
    widen(tensor->dtype, values, 0, count, out);
    return STATUS_OK;
}

static enum status walk_block(struct walk *walk, const struct tensor *tensor,
                              const struct companions *with, uint64_t first, struct error *err)
{
    size_t count = tensor->elements - first < BLOCK ? tensor->elements - first : BLOCK;
    struct site_values values = {count,
                                 walk->x,
                                 walk->own,
                                 walk->control,
                                 walk->other,
                                 walk->other,
                                 &walk->site->strategy.effort};
    TRY(read_from(walk, &walk->start, tensor, first, count, walk->x, err));
    widen(with->dtype, with->own, first, count, walk->own);
    if (with->control != NULL) {
        TRY(read_from(walk, &walk->start, with->control, first, count, walk->control, err));
    }
    if (!walk->trained) {
        part_of(walk->site)->correct(&values);
        narrow(with->dtype, walk->other, first, count, with->out);
        return STATUS_OK;
    }
    if (with->trained != NULL) {
        widen(tensor->dtype, with->trained, first, count, walk->other);
    } else {
        TRY(read_from(walk, &walk->sent, tensor, first, count, walk->other, err));
    }
    for (size_t i = 0; i < count; i++) {
        walk->other[i] = isinf(walk->x[i]) ? 0 : walk->other[i] - walk->x[i];
    }
    part_of(walk->site)->remember(&values);
    narrow(with->dtype, walk->own, first, count, with->out);
    if (with->control != NULL) {
        narrow(with->dtype, walk->control, first, count, with->control_out);
    }
    return STATUS_OK;
}

static const char *prefixed(const char *prefix, const char *name, char out[FULL_NAME_SIZE])
{
    (void)snprintf(out, FULL_NAME_SIZE, "%s%s", prefix, name);
    return out;
}

static struct companions find_companions(const struct walk *walk, const struct tensor *tensor)
{
    char name[FULL_NAME_SIZE];
    struct companions with = {.dtype = tensor->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32};
    const struct bundle *state = &walk->site->shelves[SHELF_STATE];
    const struct tensor *own =
        state->blob != NULL
            ? manifest_find(state->manifest, prefixed(OWN_PREFIX, tensor->name, name))
            : NULL;
    if (own != NULL && own->dtype == with.dtype && own->elements == tensor->elements) {
        with.own = (const char *)blob_memory(state->blob) + own->offset;
    }
    if (walk->site->job->method.strategy->reduce_control != NULL) {
        with.control =
            manifest_find(walk->start.manifest, prefixed(CONTROL_PREFIX, tensor->name, name));
        with.control_out = site_model_data(&walk->site->model, with.control);
    }
    return with;
}

static enum status walk_tensor(struct walk *walk, const struct tensor *tensor, struct error *err)
{
    char name[FULL_NAME_SIZE];
    struct companions with = find_companions(walk, tensor);
    with.out = malloc(tensor->elements * dtype_width(with.dtype) + 1);
    struct named_array *array = &walk->arrays[walk->count++];
    *array =
        (struct named_array){strdup(prefixed(walk->trained ? OWN_PREFIX : "", tensor->name, name)),
                             with.dtype, tensor->shape, tensor->rank, with.out};
    bool copies = walk->trained && walk->sent.count == 0;
    char *trained = copies ? malloc(tensor->bytes + 1) : NULL;
    with.trained = trained;
    enum status status = STATUS_OK;
    if (array->name == NULL || with.out == NULL || (copies && trained == NULL)) {
        status = FAIL_MEMORY(err);
    } else if (copies) {
        status = site_model_copy_out(&walk->site->model, tensor, trained, err);
    }
    for (uint64_t first = 0; status == STATUS_OK && first < tensor->elements; first += BLOCK) {
        status = walk_block(walk, tensor, &with, first, err);
    }
    free(trained);
    return status;
}

static enum status walk_all(struct walk *walk, const struct blob *sent, const struct bundle *beside,
                            struct bundle *out, struct error *err)
{
    const struct layout *layout = walk->site->model.layout;
    const struct manifest *manifest = walk->start.manifest = walk->sent.manifest =
        layout_weights(layout);
    walk->arrays = calloc(manifest_count(manifest) + beside->count, sizeof *walk->arrays);
    if (walk->arrays == NULL) {
        return FAIL_MEMORY(err);
    }
    TRY(gather_match_own(&walk->start, walk->site->strategy.start, err));
    TRY(sent != NULL ? gather_match_own(&walk->sent, sent, err) : STATUS_OK);
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        if (layout_is_parameter(layout, manifest_at(manifest, i))) {
            TRY(walk_tensor(walk, manifest_at(manifest, i), err));
        }
    }
    size_t others = bundle_copy_others(beside, OWN_PREFIX, walk->arrays + walk->count);
    return bundle_fill(out, walk->arrays, walk->count + others, "", err);
}

/* Fills `out` with what the walk makes and the program's arrays of `beside`. */
static enum status fill(struct site *site, bool trained, const struct blob *sent,
                        const struct bundle *beside, struct bundle *out, struct error *err)
{
    struct walk *walk = calloc(1, sizeof *walk);
    if (walk == NULL) {
        return FAIL_MEMORY(err);
    }
    walk->site = site;
    walk->trained = trained;
    enum status status = walk_all(walk, sent, beside, out, err);
    for (size_t i = 0; i < walk->count; i++) {
        free((char *)walk->arrays[i].name);
        free((void *)walk->arrays[i].data);
    }
    free(walk->arrays);
    gather_clear(&walk->start);
    gather_clear(&walk->sent);
    free(walk);
    return status;
}

static bool remembers(const struct bundle *state)
{
    for (size_t i = 0; state->blob != NULL && i < manifest_count(state->manifest); i++) {
        if (text_starts_with(manifest_at(state->manifest, i)->name, OWN_PREFIX)) {
            return true;
        }
    }
    return false;
}

/* The run keeps the mean of what all sites remember, and nothing can take a lost share out of it.
 */
static void warn_if_forgotten(const struct site *site)
{
    if (site->receipt.round > 0 && !remembers(&site->shelves[SHELF_STATE])) {
        log_write(
            &site->hooks.logger, LOG_WARNING, NULL,
            "this site's folder lacks what %s remembered in round %u, so it starts from zero, "
            "which biases the run for good; keep each site's folder when it restarts",
            site->job->method.strategy->name, site->receipt.round);
    }
}

enum status site_strategy_begin(struct site *site, bool training, struct error *err)
{
    const struct site_part *part = part_of(site);
    if (part != NULL && part->remember != NULL) {
        struct bundle *state = &site->shelves[SHELF_STATE];
        state->count = bundle_copy_others(state, OWN_PREFIX, state->arrays);
    }
    if (part == NULL || part->correct == NULL || !training) {
        return STATUS_OK;
    }
    site->strategy.start = blob_retain(site->weights);
    TRY(fill(site, false, NULL, &(struct bundle){0}, &site->shelves[SHELF_CORRECTION], err));
    if (part->remember == NULL) {
        blob_release(site->strategy.start);
        site->strategy.start = NULL;
    } else {
        warn_if_forgotten(site);
    }
    return STATUS_OK;
}

const char *site_strategy_objection(const struct site *site)
{
    const struct site_part *part = part_of(site);
    const struct step_tally *effort = &site->strategy.effort;
    if (part == NULL) {
        return NULL;
    }
    if (effort->steps == 0) {
        return "the optimizer took no step, so the strategy could not be applied";
    }
    if (part->chore != CHORE_PULL && effort->rate == 0) {
        return "the learning rate was 0, and the strategy divides by it";
    }
    if (part->claim == NULL) {
        return NULL;
    }
    double claims[CLAIMS] = {0};
    part->claim(site->job->method.settings, effort, claims);
    if (claims_are_sound(part, claims)) {
        return NULL;
    }
    return part->chore == CHORE_LOSS ? "the loss before training is negative, huge or not a number"
                                     : "the momentum is too close to 1 for the strategy";
}

static enum status add_claims(struct site *site, struct error *err)
{
    static const uint64_t shape[] = {CLAIMS};
    double claims[CLAIMS] = {0};
    part_of(site)->claim(site->job->method.settings, &site->strategy.effort, claims);
    struct bundle *extra = &site->written[SHELF_EXTRA];
    return bundle_put(extra, extra, &(struct named_array){CLAIMS_NAME, DTYPE_F64, shape, 1, claims},
                      EXTRA_PREFIX, err);
}

enum status site_strategy_finish(struct site *site, const struct blob *sent, struct error *err)
{
    const struct site_part *part = part_of(site);
    if (part != NULL && part->remember != NULL) {
        TRY(fill(site, true, sent, site_latest_state(site), &site->written[SHELF_STATE], err));
    }
    return part != NULL && part->claim != NULL ? add_claims(site, err) : STATUS_OK;
}

void site_strategy_end(struct site *site)
{
    bundle_clear(&site->shelves[SHELF_CORRECTION]);
    blob_release(site->strategy.start);
    site->strategy = (struct site_strategy){.offered = site->strategy.offered};
}
