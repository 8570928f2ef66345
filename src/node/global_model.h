/* A committed model, and making the next. Any thread that may use the store. */
#ifndef ROUNDEL_NODE_GLOBAL_MODEL_H
#define ROUNDEL_NODE_GLOBAL_MODEL_H

#include "policy/method.h"
#include "store/store.h"
#include "tensor/founding.h"

/* All zero is none. A failure leaves that. */
struct global_model {
    struct layout *layout;
    struct blob *layout_blob;
    struct blob *frozen;
    struct blob *weights;
    struct blob *state;      /* The method's, or NULL. */
    struct patches *patches; /* Borrowed, or NULL: rounds the next weights; see node/patches.h. */
};

/* Verifies every blob before it is used. */
enum status global_model_open(struct store *store, const struct model_refs *refs,
                              struct global_model *out, struct error *err);
/* Verifies nothing, for blobs that this process has written or verified. */
enum status global_model_open_written(struct store *store, const struct model_refs *refs,
                                      struct global_model *out, struct error *err);
void global_model_clear(struct global_model *model);

struct model_refs global_model_refs(const struct global_model *model);

/* The first stage alone, as weights in the spool. */
enum status global_model_spool_reduced(struct store *store, const struct aggregation *updates,
                                       struct blob **out, struct error *err);

/* Keeps one blob, as store_write does. */
struct blob_keeper {
    enum status (*keep)(void *context, const struct blob_source *source, struct stored_blob *out,
                        struct error *err);
    void *context;
};

/* These write the blobs of a model and commit nothing: the first, and the one that follows `model`
 * by the shards of a round. `out->whole` describes the weights, which need not be the model file.
 */
enum status global_model_write_first(const struct blob_keeper *keeper,
                                     const struct founding *founding, struct stored_model *out,
                                     struct error *err);
enum status global_model_write_next(const struct blob_keeper *keeper,
                                    const struct global_model *model, const struct method *method,
                                    const struct shard *shards, size_t shard_count,
                                    size_t update_count, struct stored_model *out,
                                    struct error *err);

/* Commits round 0. */
enum status global_model_found(struct store *store, const struct founding *founding,
                               const struct round_record *round, struct global_model *out,
                               struct error *err);

/* Commits the next round and gives its weights and state; `model` is not changed. The time that
 * making them takes is added to the round's. */
enum status global_model_advance(struct store *store, const struct global_model *model,
                                 const struct method *method, const struct weighted_update *updates,
                                 size_t count, struct round_record *round,
                                 struct blob **out_weights, struct blob **out_state,
                                 struct error *err);

/* Likewise for a method without state, whose next weights `source` writes. */
enum status global_model_replace(struct store *store, const struct global_model *model,
                                 const struct blob_source *source, struct round_record *round,
                                 struct blob **out_weights, struct error *err);

#endif
