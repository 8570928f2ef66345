#include "store/decisions.h"

#include "base/json_text.h"
#include "base/random.h"
#include "store/history.h"
#include "store/recap.h"

struct peer {
    struct path dir;
    struct store *store;
};

static struct peer make_peer(const char *parent, const char *name)
{
    struct peer peer = {.dir = path_of(parent, name)};
    peer.store = begin_run(peer.dir.text, 1);
    return peer;
}

static enum status add_result(void *text, const struct past_result *result, struct error *err)
{
    char line[256];
    struct sink sink = buffer_sink(text);
    int size = snprintf(line, sizeof line, "%u %d %d %s %s %s %zu %g\n", result->round,
                        (int)result->round_took_ms, result->evaluation, result->sha256,
                        result->site != NULL ? result->site : "-",
                        result->excluded != NULL ? result->excluded : "-", result->metrics->count,
                        metrics_find(result->metrics, "loss")->value);
    return sink.write(sink.context, line, (size_t)size, err);
}

static struct buffer results_of(const struct peer *peer)
{
    struct error err;
    struct buffer text = {0};
    struct sink sink = buffer_sink(&text);
    ASSERT_OK(history_results(peer->dir.text, 1, UINT32_MAX, add_result, &text, &err));
    ASSERT_OK(sink.write(sink.context, "", 1, &err));
    return text;
}

static bool is_whole(const struct peer *peer)
{
    struct error err;
    json_t *request;
    ASSERT_OK(recap_request(peer->store, &request, &err));
    json_decref(request);
    return request == NULL;
}

static void assert_same_results(const struct peer *peer, const struct peer *witness)
{
    struct buffer has = results_of(peer);
    struct buffer wanted = results_of(witness);
    assert_string_equal(has.bytes, wanted.bytes);
    assert_true(is_whole(peer));
    free(has.bytes);
    free(wanted.bytes);
}

/* Gives the number of pieces that brought something. */
static int ask(const struct peer *peer, const struct peer *other)
{
    struct error err;
    for (int pieces = 0;; pieces++) {
        json_t *request;
        json_t *piece;
        bool gained;
        ASSERT_OK(recap_request(peer->store, &request, &err));
        if (request == NULL) {
            return pieces;
        }
        ASSERT_OK(recap_answer(other->dir.text, request, &piece, &err));
        assert_true(json_dumpb(piece, NULL, 0, JSON_COMPACT) < LIMIT_MESSAGE_BYTES);
        ASSERT_OK(recap_import(peer->store, piece, &gained, &err));
        json_decref(request);
        json_decref(piece);
        if (!gained) {
            return pieces;
        }
    }
}

static struct decision next_decision(struct decision last, struct rng *rng)
{
    uint64_t draw = rng_below(rng, 5);
    if (draw == 0) {
        last.kind = OF_PEERS;
    } else if (draw <= 2 && last.evaluated_round < last.round) {
        last.kind = OF_EVALUATION;
        last.evaluated_round = last.round;
        last.best_round = draw == 1 ? last.round : last.best_round;
    } else {
        last.kind = OF_ROUND;
        last.round++;
    }
    return last;
}

/* Each decision reaches one of the two or both, so neither ever has the whole story by itself. */
static void two_laggards_make_each_other_whole(void **state)
{
    for (uint64_t seed = 0; seed < 2; seed++) {
        struct error err;
        struct rng rng = {seed};
        struct peer witness = make_peer(*state, "witness");
        struct peer peers[] = {make_peer(*state, "a"), make_peer(*state, "b")};
        struct decision decision = {0};
        for (int step = 0; step < 30; step++, decision = next_decision(decision, &rng)) {
            uint64_t absent = step < 29 ? rng_below(&rng, 3) : 2;
            adopt(witness.store, decision);
            for (uint64_t i = 0; i < 2; i++) {
                if (i != absent) {
                    adopt(peers[i].store, decision);
                }
                if (rng_below(&rng, 6) == 0) {
                    ask(&peers[i], &peers[1 - i]);
                }
            }
            assert_true(is_whole(&witness));
        }
        while (ask(&peers[0], &peers[1]) + ask(&peers[1], &peers[0]) > 0) {
        }
        for (int i = 0; i < 2; i++) {
            /* That a round had no evaluation is known only to one that saw no gap after it. */
            struct buffer has = results_of(&peers[i]);
            struct buffer wanted = results_of(&witness);
            assert_string_equal(has.bytes, wanted.bytes);
            free(has.bytes);
            free(wanted.bytes);
            ask(&peers[i], &witness);
            assert_same_results(&peers[i], &witness);
        }
        const struct peer *all[] = {&witness, &peers[0], &peers[1]};
        for (size_t i = 0; i < COUNT_OF(all); i++) {
            store_close(all[i]->store);
            ASSERT_OK(folder_remove(all[i]->dir.text, &err));
        }
    }
}

static void a_missed_evaluation_is_still_wanted_after_a_restart(void **state)
{
    struct peer witness = make_peer(*state, "witness");
    struct peer peer = make_peer(*state, "peer");
    struct decision story[] = {
        {0}, {.round = 1}, {1, OF_EVALUATION, .evaluated_round = 1}, {2, .evaluated_round = 1}};
    for (size_t i = 0; i < COUNT_OF(story); i++) {
        adopt(witness.store, story[i]);
        if (story[i].kind != OF_EVALUATION) {
            adopt(peer.store, story[i]);
        }
    }
    store_close(peer.store);
    peer = make_peer(*state, "peer");
    assert_false(is_whole(&peer));
    free(results_of(&peer).bytes); /* Readers pass over the note of doubt. */
    assert_int_equal(ask(&peer, &witness), 1);
    assert_same_results(&peer, &witness);
    store_close(peer.store);
    store_close(witness.store);
}

static void large_results_come_in_pieces(void **state)
{
    struct peer witness = make_peer(*state, "witness");
    struct peer peer = make_peer(*state, "peer");
    struct decision decision = {.metrics = LIMIT_METRICS - 1};
    for (; decision.round <= 3; decision.round++) {
        adopt(witness.store, decision);
    }
    adopt(peer.store, (struct decision){3, .kind = OF_PEERS});
    assert_int_equal(ask(&peer, &witness), 3);
    assert_same_results(&peer, &witness);
    store_close(peer.store);
    store_close(witness.store);
}

static void nonsense_changes_nothing(void **state)
{
    static const char *const texts[] = {
        "{}",
        "[1]",
        "[[1]]",
        "[{\"round\":0,\"time\":1}]",
        "[{\"round\":1,\"time\":1}]",
        ("[{\"round\":1,\"time\":1,\"took_ms\":1,\"updates\":{},\"sha256\":"
         "\"0000000000000000000000000000000000000000000000000000000000000000\"}]")};
    struct error err;
    struct peer peer = make_peer(*state, "peer");
    adopt(peer.store, (struct decision){1, .kind = OF_PEERS});
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        json_t *json = json_parse(texts[i], strlen(texts[i]), 0, NULL);
        json_t *piece;
        bool gained;
        ASSERT_FAILS(recap_answer(peer.dir.text, json, &piece, &err), STATUS_INVALID, "unusable");
        ASSERT_FAILS(recap_import(peer.store, json, &gained, &err), STATUS_INVALID, "unusable");
        json_decref(json);
    }
    assert_false(is_whole(&peer));
    store_close(peer.store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(two_laggards_make_each_other_whole),
        SCRATCH_TEST(a_missed_evaluation_is_still_wanted_after_a_restart),
        SCRATCH_TEST(large_results_come_in_pieces),
        SCRATCH_TEST(nonsense_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
