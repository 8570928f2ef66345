#include "node/global_model.h"

#include "base/clock.h"

static enum status open_parts(struct store *store, const struct model_refs *refs, bool verify,
                              struct global_model *out, struct error *err)
{
    TRY(store_blob(store, &refs->layout, verify, &out->layout_blob, err));
    TRY(layout_decode(out->layout_blob, &out->layout, err));
    if (refs->frozen.size > 0) {
        TRY(store_blob(store, &refs->frozen, verify, &out->frozen, err));
    }
    return store_blob(store, &refs->weights, verify, &out->weights, err);
}

enum status global_model_open(struct store *store, const struct model_refs *refs,
                              struct global_model *out, struct error *err)
{
    *out = (struct global_model){0};
    enum status status = open_parts(store, refs, true, out, err);
    if (status != STATUS_OK) {
        global_model_clear(out);
    }
    return status;
}

void global_model_clear(struct global_model *model)
{
    layout_destroy(model->layout);
    blob_release(model->layout_blob);
    blob_release(model->frozen);
    blob_release(model->weights);
    *model = (struct global_model){0};
}

struct model_refs global_model_refs(const struct global_model *model)
{
    return (struct model_refs){.layout = *blob_ref(model->layout_blob),
                               .frozen = *blob_ref(model->frozen),
                               .weights = *blob_ref(model->weights)};
}

static enum status write_whole(void *context, const struct sink *sink, struct error *err)
{
    const struct global_model *model = context;
    return layout_assemble(model->layout, model->frozen, model->weights, sink, err);
}

/* `weights` describes `model->weights`. */
static enum status commit(struct store *store, struct global_model *model,
                          const struct stored_blob *weights, const struct round_record *round,
                          struct error *err)
{
    struct stored_model stored = {global_model_refs(model), *weights};
    if (!layout_weights_are_whole(model->layout)) {
        TRY(store_write(store, &(struct blob_source){write_whole, model}, &stored.whole, err));
    }
    return store_commit(store, round, &stored, err);
}

struct founded_part {
    const struct founding *founding;
    const struct manifest *manifest;
};

static enum status write_founded_part(void *context, const struct sink *sink, struct error *err)
{
    const struct founded_part *part = context;
    return founding_write(part->founding, part->manifest, sink, err);
}

static enum status write_layout(void *context, const struct sink *sink, struct error *err)
{
    const struct founded_part *part = context;
    struct blob *blob;
    TRY(layout_encode(founding_layout(part->founding), &blob, err));
    enum status status = blob_copy(blob, 0, blob_ref(blob)->size, sink, err);
    blob_release(blob);
    return status;
}

static enum status found(struct store *store, const struct founding *founding,
                         const struct round_record *round, struct global_model *out,
                         struct error *err)
{
    struct founded_part part = {founding, layout_frozen(founding_layout(founding))};
    struct blob_source source = {write_founded_part, &part};
    struct stored_blob layout;
    struct stored_blob frozen = {0};
    struct stored_blob weights;
    TRY(store_write(store, &(struct blob_source){write_layout, &part}, &layout, err));
    if (part.manifest != NULL) {
        TRY(store_write(store, &source, &frozen, err));
    }
    part.manifest = layout_weights(founding_layout(founding));
    TRY(store_write(store, &source, &weights, err));
    TRY(open_parts(
        store,
        &(struct model_refs){.layout = layout.ref, .frozen = frozen.ref, .weights = weights.ref},
        false, out, err));
    return commit(store, out, &weights, round, err);
}

enum status global_model_found(struct store *store, const struct founding *founding,
                               const struct round_record *round, struct global_model *out,
                               struct error *err)
{
    *out = (struct global_model){0};
    enum status status = found(store, founding, round, out, err);
    if (status != STATUS_OK) {
        global_model_clear(out);
    }
    return status;
}

struct next_weights {
    const struct strategy *strategy;
    struct aggregation aggregation;
};

static enum status write_next_weights(void *context, const struct sink *sink, struct error *err)
{
    const struct next_weights *next = context;
    return next->strategy->aggregate(&next->aggregation, sink, err);
}

enum status global_model_advance(struct store *store, const struct global_model *model,
                                 const struct strategy *strategy,
                                 const struct weighted_update *updates, size_t count,
                                 struct round_record *round, struct blob **out_weights,
                                 struct error *err)
{
    struct next_weights source = {strategy, {model->layout, model->weights, updates, count}};
    struct stored_blob weights;
    struct global_model next = *model;
    int64_t began_ms = clock_now_ms();
    TRY(store_write(store, &(struct blob_source){write_next_weights, &source}, &weights, err));
    TRY(store_blob(store, &weights.ref, false, &next.weights, err));
    round->took_ms += clock_now_ms() - began_ms;
    enum status status = commit(store, &next, &weights, round, err);
    if (status != STATUS_OK) {
        blob_release(next.weights);
        return status;
    }
    *out_weights = next.weights;
    return STATUS_OK;
}
