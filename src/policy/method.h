/* How a round's updates become the next model, by the job's choice. Work goes block by block, so
 * memory does not grow with the model, and the bytes do not depend on how it is split. Any thread.
 */
#ifndef ROUNDEL_POLICY_METHOD_H
#define ROUNDEL_POLICY_METHOD_H

#include "base/text.h"
#include "policy/strategy.h"
#include "tensor/codec.h"

struct site_weight {
    char name[NAME_SIZE];
    uint32_t weight;
};

struct method {
    const struct strategy *strategy;
    double settings[STRATEGY_SETTINGS_MAX];
    bool gradients; /* Updates hold gradients; see policy/descent.h. */
    uint32_t sites; /* The job's. */

    /* These take the place of examples, and are 1 for a site that is not listed. */
    bool fixed_weights;
    struct site_weight *weights; /* In name order. */
    size_t weight_count;

    struct codec codec;
};

struct weighted_update {
    const char *site;
    uint64_t examples;           /* From 1 to LIMIT_EXAMPLES. */
    const struct update *update; /* Whole, or a slice that covers the span. */
    const struct sum *sum;       /* A relay's, in place of that. */
    uint64_t mean_weight;        /* If the update is a relay's mean; else 0. */
};

struct aggregation {
    const struct method *method;
    const struct layout *layout;
    const struct weighted_update *updates; /* In name order; at least one. */
    size_t count;
    const struct blob *weights; /* That the round started from. A weighted mean needs none. */
};

/* How the updates that began with `weights`, and their reduced values, are packed. */
struct coding method_coding(const struct method *method, const struct layout *layout,
                            const struct blob *weights);

/* What share of all sites so many updates are; at most 1. */
double method_turnout(const struct method *method, size_t update_count);

/* Reads the claims of a whole update, if the strategy has any. STATUS_MISMATCH, with a short
 * reason, if they are missing or impossible. */
enum status method_read_claims(const struct method *method, const struct update *update,
                               double out[CLAIMS], struct error *err);
bool claims_are_sound(const struct site_part *part, const double claims[CLAIMS]);

/* The first stage. Writes the shard for `span`: span_blob_bytes of it. */
enum status method_reduce(const struct aggregation *round, struct span span,
                          const struct sink *sink, struct error *err);

/* Whether the first stage needs only the updates' weighted sum, so that a relay may form a part. */
bool method_is_sum(const struct method *method);

/* For a relay: the weight of its sum, and the data of that blob; see tensor/sum.h. */
uint64_t method_total_weight(const struct aggregation *round);
enum status method_sum(const struct aggregation *round, const struct sink *sink, struct error *err);

/* Whether there is a second stage, and with it a state. Without, the next weights are the header of
 * layout_weights and then the shards' values. */
bool method_has_step(const struct method *method);

struct shard {
    struct span span;
    const struct blob *blob;
};

struct advance {
    const struct method *method;
    const struct layout *layout;
    const struct blob *weights; /* The model that the round started from, */
    const struct blob *state;   /* and its state; NULL before the first step. */
    const struct shard *shards; /* In order, and together all of the data. */
    size_t shard_count;
    size_t update_count; /* That went into the shards. */
};

/* The second stage. Each writes one blob, independently of the other; the state only if
 * method_has_step. STATUS_MISMATCH for a shard of the wrong size. A step that overflows fails,
 * naming the tensor. */
enum status method_write_weights(const struct advance *advance, const struct sink *sink,
                                 struct error *err);
enum status method_write_state(const struct advance *advance, const struct sink *sink,
                               struct error *err);

#endif
