/* A committed model, and making the next. Any thread that may use the store. */
#ifndef ROUNDEL_NODE_GLOBAL_MODEL_H
#define ROUNDEL_NODE_GLOBAL_MODEL_H

#include "policy/strategy.h"
#include "store/store.h"
#include "tensor/founding.h"

/* All zero is none. A failure leaves that. */
struct global_model {
    struct layout *layout;
    struct blob *layout_blob;
    struct blob *frozen;
    struct blob *weights;
};

/* Verifies every blob before it is used. */
enum status global_model_open(struct store *store, const struct model_refs *refs,
                              struct global_model *out, struct error *err);
void global_model_clear(struct global_model *model);

struct model_refs global_model_refs(const struct global_model *model);

/* Commits round 0. */
enum status global_model_found(struct store *store, const struct founding *founding,
                               const struct round_record *round, struct global_model *out,
                               struct error *err);

/* Commits the next round and gives its weights; `model` is not changed. The time that making
 * them takes is added to the round's. */
enum status global_model_advance(struct store *store, const struct global_model *model,
                                 const struct strategy *strategy,
                                 const struct weighted_update *updates, size_t count,
                                 struct round_record *round, struct blob **out_weights,
                                 struct error *err);

#endif
