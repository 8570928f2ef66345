#include "node/global_model.h"

#include "base/clock.h"
#include "base/space.h"
#include "node/global_reduce.h"
#include "node/patches.h"
#include "policy/privacy.h"

static enum status open_parts(struct store *store, const struct model_refs *refs, bool verify,
                              struct global_model *out, struct error *err)
{
    TRY(store_blob(store, &refs->layout, verify, &out->layout_blob, err));
    TRY(layout_decode(out->layout_blob, &out->layout, err));
    if (refs->frozen.size > 0) {
        TRY(store_blob(store, &refs->frozen, verify, &out->frozen, err));
    }
    if (refs->state.size > 0) {
        TRY(store_blob(store, &refs->state, verify, &out->state, err));
    }
    return store_blob(store, &refs->weights, verify, &out->weights, err);
}

static enum status open_model(struct store *store, const struct model_refs *refs, bool verify,
                              struct global_model *out, struct error *err)
{
    *out = (struct global_model){0};
    enum status status = open_parts(store, refs, verify, out, err);
    if (status != STATUS_OK) {
        global_model_clear(out);
    }
    return status;
}

enum status global_model_open(struct store *store, const struct model_refs *refs,
                              struct global_model *out, struct error *err)
{
    return open_model(store, refs, true, out, err);
}

enum status global_model_open_written(struct store *store, const struct model_refs *refs,
                                      struct global_model *out, struct error *err)
{
    return open_model(store, refs, false, out, err);
}

void global_model_clear(struct global_model *model)
{
    layout_destroy(model->layout);
    blob_release(model->layout_blob);
    blob_release(model->frozen);
    blob_release(model->weights);
    blob_release(model->state);
    *model = (struct global_model){0};
}

struct model_refs global_model_refs(const struct global_model *model)
{
    return (struct model_refs){.layout = *blob_ref(model->layout_blob),
                               .frozen = *blob_ref(model->frozen),
                               .weights = *blob_ref(model->weights),
                               .state = *blob_ref(model->state)};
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
    bool has_extras = weights->ref.size > manifest_blob_bytes(layout_weights(model->layout));
    if (has_extras || !layout_weights_are_whole(model->layout)) {
        TRY(store_write(store, &(struct blob_source){write_whole, model}, &stored.whole, err));
    }
    return store_commit(store, round, &stored, err);
}

static enum status keep_in_store(void *store, const struct blob_source *source,
                                 struct stored_blob *out, struct error *err)
{
    return store_write(store, source, out, err);
}

static enum status keep(const struct blob_keeper *keeper, struct blob_source source,
                        struct stored_blob *out, struct blob_ref *out_ref, struct error *err)
{
    TRY(keeper->keep(keeper->context, &source, out, err));
    *out_ref = out->ref;
    return STATUS_OK;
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

enum status global_model_write_first(const struct blob_keeper *keeper,
                                     const struct founding *founding, struct stored_model *out,
                                     struct error *err)
{
    struct founded_part part = {founding, layout_frozen(founding_layout(founding))};
    struct blob_source source = {write_founded_part, &part};
    *out = (struct stored_model){0};
    TRY(keep(keeper, (struct blob_source){write_layout, &part}, &out->whole, &out->refs.layout,
             err));
    if (part.manifest != NULL) {
        TRY(keep(keeper, source, &out->whole, &out->refs.frozen, err));
    }
    part.manifest = layout_weights(founding_layout(founding));
    return keep(keeper, source, &out->whole, &out->refs.weights, err);
}

static enum status found(struct store *store, const struct founding *founding,
                         const struct round_record *round, struct global_model *out,
                         struct error *err)
{
    struct stored_model first;
    TRY(global_model_write_first(&(struct blob_keeper){keep_in_store, store}, founding, &first,
                                 err));
    TRY(open_parts(store, &first.refs, false, out, err));
    return commit(store, out, &first.whole, round, err);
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

static enum status write_next_weights(void *advance, const struct sink *sink, struct error *err)
{
    return method_write_weights(advance, sink, err);
}

static enum status write_next_state(void *advance, const struct sink *sink, struct error *err)
{
    return method_write_state(advance, sink, err);
}

enum status global_model_write_next(const struct blob_keeper *keeper,
                                    const struct global_model *model, const struct method *method,
                                    const struct shard *shards, size_t shard_count,
                                    size_t update_count, struct stored_model *out,
                                    struct error *err)
{
    struct advance advance = {method, model->layout, model->weights, model->state,
                              shards, shard_count,   update_count};
    *out = (struct stored_model){.refs = global_model_refs(model)};
    if (method_has_step(method)) {
        TRY(keep(keeper, (struct blob_source){write_next_state, &advance}, &out->whole,
                 &out->refs.state, err));
    }
    TRY(patches_keep_weights(model->patches, model, keeper,
                             &(struct blob_source){write_next_weights, &advance}, &out->whole,
                             err));
    out->refs.weights = out->whole.ref;
    return STATUS_OK;
}

static enum status store_next_weights(struct store *store, const struct global_model *model,
                                      const struct blob_source *source, struct stored_blob *out,
                                      struct error *err)
{
    return patches_keep_weights(model->patches, model, &(struct blob_keeper){keep_in_store, store},
                                source, out, err);
}

struct first_stage {
    const struct aggregation *updates;
    struct round_record *round;
};

static enum status reduce(const struct first_stage *stage, const struct sink *sink,
                          struct error *err)
{
    struct round_record *round = stage->round;
    struct span all = span_whole(stage->updates->layout);
    return round->release != NULL && all.begin < all.end
               ? privacy_reduce(stage->updates, round->release, sink, &round->privacy.clip, err)
               : global_reduce(stage->updates, sink, err);
}

/* Without a step, the reduced values are the next weights, and go straight into their blob. */
static enum status write_reduced(void *context, const struct sink *sink, struct error *err)
{
    const struct first_stage *stage = context;
    const struct aggregation *round = stage->updates;
    struct span all = span_whole(round->layout);
    TRY(manifest_write_header(layout_weights(round->layout), sink, err));
    return all.begin < all.end ? reduce(stage, sink, err) : STATUS_OK;
}

enum status global_model_spool_reduced(struct store *store, const struct aggregation *updates,
                                       struct blob **out, struct error *err)
{
    struct space spool = store_space(store);
    struct first_stage stage = {updates, &(struct round_record){0}};
    return space_fill(&spool, span_whole(updates->layout).end, "the reduced updates",
                      &(struct blob_source){write_reduced, &stage}, out, err);
}

/* With a step, they wait in the spool as one shard, which never travels and so needs no digest. */
static enum status reduce_and_step(struct store *store, const struct global_model *model,
                                   const struct first_stage *stage, struct stored_model *out,
                                   struct error *err)
{
    const struct aggregation *round = stage->updates;
    struct span all = span_whole(model->layout);
    struct filling filling = {0};
    struct blob *reduced;
    TRY(store_spool(store, &(struct blob_ref){.size = span_blob_bytes(all)}, "the reduced updates",
                    &filling.place, err));
    TRY(blob_create(&filling.place, &reduced, err));
    enum status status = reduce(stage, &(struct sink){filling_write, &filling}, err);
    if (status == STATUS_OK) {
        status = global_model_write_next(&(struct blob_keeper){keep_in_store, store}, model,
                                         round->method, &(struct shard){all, reduced}, 1,
                                         round->count, out, err);
    }
    blob_release(reduced);
    return status;
}

/* Leaves what it has opened in `next`, also if it fails. */
static enum status advance(struct store *store, const struct global_model *model,
                           struct aggregation *updates, struct round_record *round,
                           struct global_model *next, struct error *err)
{
    struct stored_model written;
    int64_t began_ms = clock_now_ms();
    struct first_stage stage = {updates, round};
    if (method_has_step(updates->method)) {
        TRY(reduce_and_step(store, model, &stage, &written, err));
        TRY(store_blob(store, &written.refs.state, false, &next->state, err));
    } else {
        TRY(store_next_weights(store, model, &(struct blob_source){write_reduced, &stage},
                               &written.whole, err));
    }
    TRY(store_blob(store, &written.whole.ref, false, &next->weights, err));
    round->took_ms += clock_now_ms() - began_ms;
    return commit(store, next, &written.whole, round, err);
}

enum status global_model_advance(struct store *store, const struct global_model *model,
                                 const struct method *method, const struct weighted_update *updates,
                                 size_t count, struct round_record *round,
                                 struct blob **out_weights, struct blob **out_state,
                                 struct error *err)
{
    struct global_model next = *model;
    next.weights = next.state = NULL;
    enum status status = advance(
        store, model, &(struct aggregation){method, model->layout, updates, count, model->weights},
        round, &next, err);
    if (status != STATUS_OK) {
        blob_release(next.weights);
        blob_release(next.state);
        return status;
    }
    *out_weights = next.weights;
    *out_state = next.state;
    return STATUS_OK;
}

enum status global_model_replace(struct store *store, const struct global_model *model,
                                 const struct blob_source *source, struct round_record *round,
                                 struct blob **out_weights, struct error *err)
{
    struct global_model next = *model;
    struct stored_blob written;
    int64_t began_ms = clock_now_ms();
    TRY(store_next_weights(store, model, source, &written, err));
    TRY(store_blob(store, &written.ref, false, &next.weights, err));
    round->took_ms += clock_now_ms() - began_ms;
    enum status status = commit(store, &next, &written, round, err);
    if (status != STATUS_OK) {
        blob_release(next.weights);
        return status;
    }
    *out_weights = next.weights;
    return STATUS_OK;
}
