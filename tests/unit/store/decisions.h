/* A made-up swarm's decisions, for a store to adopt. The weights of round N are "model N". */
#ifndef ROUNDEL_TESTS_STORE_DECISIONS_H
#define ROUNDEL_TESTS_STORE_DECISIONS_H

#include "store/fixture.h"

struct decision {
    uint32_t round;
    enum { OF_ROUND, OF_EVALUATION, OF_PEERS } kind;
    uint32_t evaluated_round;
    uint32_t best_round;
    size_t metrics; /* More than the one that each result has. */
    bool framed;    /* The model file is the weights in brackets. */
};

static inline struct blob_ref ref_of(const char *text)
{
    return (struct blob_ref){digest_of(text, strlen(text)), strlen(text)};
}

static inline bool is_stored(const char *dir, const char *text)
{
    char name[64] = "blobs/";
    struct blob_ref ref = ref_of(text);
    digest_format(&ref.digest, name + strlen(name));
    return exists(dir, name);
}

static inline struct blob_ref hold_text(struct store *store, const char *kind, uint32_t number)
{
    struct error err;
    struct blob_ref ref;
    char text[32];
    (void)snprintf(text, sizeof text, "%s %u", kind, number);
    ASSERT_OK(store_write_held(store, &(struct blob_source){write_text, text}, &ref, &err));
    return ref;
}

static inline enum status write_framed(void *context, const struct blob *weights,
                                       const struct sink *sink, struct error *err)
{
    (void)context;
    TRY(write_text("[", sink, err));
    TRY(blob_copy(weights, 0, blob_ref(weights)->size, sink, err));
    return write_text("]", sink, err);
}

static inline void adopt(struct store *store, struct decision decision)
{
    struct error err;
    struct metrics metrics = {0};
    ASSERT_OK(metrics_set(&metrics, "loss", decision.round + decision.kind / 4.0, &err));
    for (size_t i = 0; i < decision.metrics; i++) {
        char name[LIMIT_METRIC_NAME_BYTES];
        (void)snprintf(name, sizeof name, "%0150zu", i);
        ASSERT_OK(metrics_set(&metrics, name, 0.1, &err));
    }
    struct contribution items[] = {{"a", NULL, decision.round, 3, &metrics},
                                   {"b", "it \"skipped\"", 0, 0, &metrics}};
    struct tally tally = {items, decision.round > 0 ? 2 : 0, &metrics};
    struct member_record member = {.name = "a", .receipt.round = decision.round};
    struct checkpoint run = {.started = true,
                             .round = decision.round,
                             .model = {.layout = hold_text(store, "layout", 0),
                                       .weights = hold_text(store, "model", decision.round),
                                       .state = hold_text(store, "state", decision.round)},
                             .standing = {.evaluated_round = decision.evaluated_round,
                                          .best_round = decision.best_round,
                                          .sync_steps = decision.evaluated_round * 2,
                                          .sync_steps_before = decision.evaluated_round,
                                          .sync_value = decision.evaluated_round / 3.0},
                             .members = {&member, 1}};
    struct adoption adoption = {.run = &run,
                                .updates = decision.kind == OF_ROUND ? &tally : NULL,
                                .evaluation = decision.kind == OF_EVALUATION ? &tally : NULL,
                                .took_ms = decision.round * INT64_C(10),
                                .write_whole = decision.framed ? write_framed : NULL};
    if (decision.best_round > 0) {
        adoption.best = hold_text(store, "model", decision.best_round);
    }
    ASSERT_OK(store_adopt(store, &adoption, &err));
    store_let_go(store, &run.model.layout);
    store_let_go(store, &run.model.weights);
    store_let_go(store, &run.model.state);
    if (decision.best_round > 0) {
        store_let_go(store, &adoption.best);
    }
    store_tidy(store);
    metrics_clear(&metrics);
}

#endif
