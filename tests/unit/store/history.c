#include "store/fixture.h"

#include <math.h>

#include "store/history.h"

static void assert_state(const char *dir, enum run_state state, uint32_t round, const char *reason,
                         size_t waiting)
{
    struct error err;
    struct run_summary summary;
    ASSERT_OK(history_summary(dir, &summary, &err));
    assert_string_equal(run_state_name(summary.state), run_state_name(state));
    assert_int_equal(summary.round, round);
    REQUIRE(strstr(summary.reason, reason) != NULL, "the reason is \"%s\"", summary.reason);
    assert_int_equal(json_array_size(summary.waiting_for), waiting);
    run_summary_clear(&summary);
}

static void own_after_one_round(const char *dir, int ready)
{
    struct error err;
    struct store *store = begin_run(dir, 2);
    ASSERT_OK(commit_round(store, 0, &err));
    ASSERT_OK(commit_round(store, 1, &err));
    store_publish(store, &(struct live_status){2, (const char *[]){"a", "b"}, 2, "b is slow"});
    child_ready(ready);
    pause();
}

static void own_without_beginning(const char *dir, int ready)
{
    struct error err;
    struct store *store;
    ASSERT_OK(store_open(dir, 2, &store, &err));
    child_ready(ready);
    pause();
}

static void follows_a_run_through_its_states(void **state)
{
    struct error err;
    make_run(*state);
    assert_state(*state, RUN_WAITING, 0, "no coordinator", 0);
    struct child child = child_start(own_after_one_round, *state);
    assert_state(*state, RUN_RUNNING, 1, "b is slow", 2);
    child_kill(child);
    assert_state(*state, RUN_INTERRUPTED, 1, "resumes", 0);

    struct store *store = begin_run(*state, 2);
    ASSERT_OK(store_end(store, &(struct ending_record){RUN_FAILED, "no\x1b[2J", {0}}, &err));
    store_close(store);
    int entries = count_entries(*state, ".");
    assert_state(*state, RUN_FAILED, 1, "no\\x1b[2J", 0);
    assert_int_equal(count_entries(*state, "."), entries);

    child = child_start(own_without_beginning, *state);
    assert_state(*state, RUN_WAITING, 1, "starting", 0);
    child_kill(child);

    char name[NAME_SIZE];
    uint32_t rounds;
    ASSERT_OK(history_job(*state, name, &rounds, &err));
    assert_true(strcmp(name, "test") == 0 && rounds == 5);
    struct path database = path_of(*state, "run.db");
    struct run_summary summary;
    assert_int_equal(truncate(database.text, 12288), 0);
    ASSERT_FAILS(history_summary(*state, &summary, &err), STATUS_DAMAGED, database.text);
}

static enum status describe(void *text, const struct past_result *result, struct error *err)
{
    (void)err;
    text_append(text, 1024, "%u%s %s", result->round, result->evaluation ? "e" : "",
                result->site != NULL ? result->site : "mean");
    for (size_t i = 0; i < result->metrics->count; i++) {
        text_append(text, 1024, " %s=%a", result->metrics->items[i].name,
                    result->metrics->items[i].value);
    }
    text_append(text, 1024, "%s|", result->excluded != NULL ? result->excluded : "");
    return STATUS_OK;
}

static void results_come_back_exactly_once(void **state)
{
    struct error err;
    struct metrics odd = {0};
    struct metrics none = {0};
    ASSERT_OK(metrics_set(&odd, "a,\"b'", 1e-300, &err));
    ASSERT_OK(metrics_set(&odd, "i", -INFINITY, &err));
    ASSERT_OK(metrics_set(&odd, "n", NAN, &err));
    ASSERT_OK(metrics_set(&odd, "z", -0.0, &err));
    struct contribution items[] = {{"a", NULL, 1, 1, &odd}, {"b", " it's late", 0, 0, &none}};
    struct round_record round = {.number = 1, .updates = {items, 2, &none}};
    struct evaluation_record evaluation = {{&items[1], 1, &none}, {.evaluated_round = 1}};
    struct stored_model model;
    struct store *store = begin_run(*state, 2);
    ASSERT_OK(commit_round(store, 0, &err));
    ASSERT_OK(write_model(store, "model 1", &model, &err));
    for (int repeat = 0; repeat < 2; repeat++) {
        ASSERT_OK(store_commit(store, &round, &model, &err));
        ASSERT_OK(store_evaluate(store, &evaluation, &err));
    }
    ASSERT_OK(commit_round(store, 2, &err));
    store_close(store);
    metrics_clear(&odd);
    char text[1024] = "";
    ASSERT_OK(history_results(*state, 0, 1, describe, text, &err));
    assert_string_equal(text, "1 mean|1 a a,\"b'=0x1.56e1fc2f8f359p-997 i=-inf n=nan z=-0x0p+0|"
                              "1 b it's late|1e mean|1e b it's late|");
}

enum { CROWD = 3000 };

static enum status expect_next_site(void *context, const struct past_result *result,
                                    struct error *err)
{
    (void)err;
    int *seen = context;
    if (result->site != NULL) {
        char name[16];
        (void)snprintf(name, sizeof name, "s%04d", (*seen)++);
        assert_string_equal(result->site, name);
    }
    return STATUS_OK;
}

static void a_round_may_span_batches(void **state)
{
    static char names[CROWD][16];
    static struct contribution items[CROWD];
    static char excuse[3000];
    static const struct metrics none;
    memset(excuse, 'x', sizeof excuse - 1);
    for (int i = 0; i < CROWD; i++) {
        (void)snprintf(names[i], sizeof names[i], "s%04d", i);
        items[i] = (struct contribution){.site = names[i], .excluded = excuse, .metrics = &none};
    }
    struct error err;
    struct stored_model model;
    struct store *store = begin_run(*state, 2);
    ASSERT_OK(commit_round(store, 0, &err));
    ASSERT_OK(write_model(store, "model 1", &model, &err));
    struct round_record round = {.number = 1, .updates = {items, CROWD, &none}};
    ASSERT_OK(store_commit(store, &round, &model, &err));
    store_close(store);
    int seen = 0;
    ASSERT_OK(history_results(*state, 1, 1, expect_next_site, &seen, &err));
    assert_int_equal(seen, CROWD);
}

enum { TURNS = 30 };

static void take_many_turns(const char *dir, int ready)
{
    struct error err;
    child_ready(ready);
    for (uint32_t round = 0; round <= TURNS; round++) {
        struct store *store = begin_run(dir, 2);
        ASSERT_OK(commit_round(store, round, &err));
        ASSERT_OK(store_end(store, &(struct ending_record){RUN_STOPPED, "", {0}}, &err));
        store_close(store);
    }
}

static void owners_may_come_and_go_during_reads(void **state)
{
    struct error err;
    make_run(*state);
    struct child child = child_start(take_many_turns, *state);
    for (uint32_t round = 0; round < TURNS;) {
        struct run_summary summary;
        ASSERT_OK(history_summary(*state, &summary, &err));
        run_summary_clear(&summary);
        assert_int_not_equal(summary.state, RUN_INTERRUPTED);
        assert_true(summary.round >= round);
        round = summary.round;
    }
    child_join(child);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(follows_a_run_through_its_states),
        SCRATCH_TEST(results_come_back_exactly_once),
        SCRATCH_TEST(a_round_may_span_batches),
        SCRATCH_TEST(owners_may_come_and_go_during_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
