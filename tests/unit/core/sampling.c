#include "bench.h"

static const struct rules private_rules = {
    .sites = 3, .privacy = {.clip = 1, .noise = 1, .sampling = 1, .delta = 1e-5}};

static void a_round_commits_with_whoever_delivered(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, private_rules);
    bench.dead[1] = bench.dead[2] = true;
    bench_deliver(&bench, "a");
    bench_wait(&bench, SILENCE_MS + SECOND);
    assert_int_equal(bench.committed, 1);
    assert_string_equal(bench.included, "a");
    bench_offer(&bench, 'a', (struct result){.kind = RESULT_SKIP});
    assert_int_equal(bench.committed, 2);
    assert_string_equal(bench.included, "");
    bench_close(&bench);
}

static void an_outage_costs_one_round_and_the_first_back_waits_for_the_rest(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, private_rules);
    bench.dead[0] = bench.dead[1] = bench.dead[2] = true;
    bench_wait(&bench, 10 * MINUTE);
    assert_int_equal(bench.committed, 1);
    assert_string_equal(bench.included, "");
    ASSERT_HOLDS(coordinator_view(bench.core).why, "round 2 has no site at all: waiting for a (");
    bench.dead[0] = false;
    bench_deliver(&bench, "a");
    bench_wait(&bench, 5 * SECOND);
    assert_int_equal(bench.committed, 1);
    bench_deliver(&bench, "bc");
    assert_int_equal(bench.committed, 2);
    assert_string_equal(bench.included, "abc");

    bench.dead[0] = true;
    bench_wait(&bench, HOUR + MINUTE);
    assert_int_equal(bench.committed, 3);
    assert_int_equal(bench.ending, RUN_FAILED);
    bench_close(&bench);
}

/* "a" delivers if it is drawn, and then all die while the round waits for "b" or "c". */
static void whether_a_round_commits_does_not_tell_who_was_drawn(void **state)
{
    (void)state;
    struct rules rules = private_rules;
    bool seen[2] = {false};
    rules.privacy.sampling = 0.5;
    for (rules.seed = 0; rules.seed < 32; rules.seed++) {
        struct bench bench;
        bench_open(&bench, rules);
        uint32_t before = bench.committed;
        bench_wait(&bench, SECOND);
        if (bench.orders[1].kind == ORDER_TRAIN || bench.orders[2].kind == ORDER_TRAIN) {
            bool drawn = bench.orders[0].kind == ORDER_TRAIN;
            seen[drawn] = true;
            bench_deliver(&bench, drawn ? "a" : "");
            bench.dead[0] = bench.dead[1] = bench.dead[2] = true;
            bench_wait(&bench, MINUTE);
            assert_int_equal(bench.committed, before + 1);
            assert_string_equal(bench.included, drawn ? "a" : "");
        }
        bench_close(&bench);
    }
    assert_true(seen[false] && seen[true]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_round_commits_with_whoever_delivered),
        cmocka_unit_test(an_outage_costs_one_round_and_the_first_back_waits_for_the_rest),
        cmocka_unit_test(whether_a_round_commits_does_not_tell_who_was_drawn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
