#include "bench.h"

/* The round is still open a second before `duration_ms` has passed, and then has `included`. */
static void assert_closes_after(struct bench *bench, int64_t duration_ms, const char *included)
{
    uint32_t before = bench->committed;
    bench_wait(bench, duration_ms - SECOND);
    assert_int_equal(bench->committed, before);
    bench_wait(bench, SECOND);
    assert_int_equal(bench->committed, before + 1);
    assert_string_equal(bench->included, included);
}

static void a_stuck_site_gets_a_minute_at_least(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 3});
    bench_wait(&bench, SECOND);
    bench_deliver(&bench, "ab");
    bench_wait(&bench, 9 * SECOND);
    assert_string_equal(
        coordinator_view(bench.core).why,
        "round 1: waiting for c (alive, training for 10s); the others took 1s; deadline in 50s");
    assert_closes_after(&bench, 50 * SECOND, "ab");
    ASSERT_HOLDS(bench.log, "c: missed the deadline: alive, training for 1m");
    bench_close(&bench);
}

static void it_gets_twenty_times_the_median_of_the_others(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 4});
    bench_wait(&bench, 4 * SECOND);
    bench_deliver(&bench, "a");
    bench_wait(&bench, 6 * SECOND);
    bench_deliver(&bench, "b");
    bench_wait(&bench, 40 * SECOND);
    bench_deliver(&bench, "c");
    assert_closes_after(&bench, 150 * SECOND, "abc");
    bench_close(&bench);
}

static void a_late_update_earns_four_times_its_own_time(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 3});
    bench_site(&bench, 'c')->working_on = 1;
    bench_deliver(&bench, "ab");
    assert_closes_after(&bench, MINUTE, "ab");

    bench_wait(&bench, 40 * SECOND);
    bench_site(&bench, 'c')->working_on = 0;
    bench_offer(&bench, 'c', (struct result){.kind = RESULT_UPDATE, .round = 1, .examples = 1});
    bench_wait(&bench, 10 * SECOND);
    bench_deliver(&bench, "abc");

    bench_deliver(&bench, "ab");
    assert_closes_after(&bench, 400 * SECOND, "ab");
    bench_close(&bench);
}

static void nobody_waits_for_a_site_that_is_a_round_behind(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 3});
    bench_site(&bench, 'c')->working_on = 1;
    bench_deliver(&bench, "ab");
    assert_closes_after(&bench, MINUTE, "ab");
    bench_deliver(&bench, "ab");
    assert_int_equal(bench.committed, 2);
    bench_close(&bench);
}

static void the_clock_stands_still_while_bytes_move(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 3});
    bench_deliver(&bench, "ab");
    bench_site(&bench, 'c')->activity = ACTIVITY_FETCHING;
    bench_wait(&bench, 10 * MINUTE);
    bench_site(&bench, 'c')->activity = ACTIVITY_STALLED;
    assert_closes_after(&bench, MINUTE, "ab");
    bench_close(&bench);
}

static void a_given_deadline_holds_whatever_the_site_does(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 3, .deadline_ms = 5 * SECOND});
    bench_site(&bench, 'c')->activity = ACTIVITY_SENDING;
    bench_deliver(&bench, "ab");
    assert_closes_after(&bench, 5 * SECOND, "ab");
    bench_close(&bench);
}

static void without_evidence_the_limit_is_give_up(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 2, .give_up_ms = 10 * MINUTE});
    bench_wait(&bench, 10 * MINUTE - SECOND);
    assert_null(strstr(bench.log, "deadline"));
    assert_int_equal(bench.ending, RUN_RUNNING);
    bench_wait(&bench, SECOND);
    assert_int_equal(bench.ending, RUN_FAILED);
    assert_int_equal(bench.committed, 0);
    bench_close(&bench);
}

static void a_dead_site_costs_twelve_seconds_once(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 3});
    bench.dead[2] = true;
    bench_deliver(&bench, "ab");
    assert_closes_after(&bench, 12 * SECOND, "ab");
    ASSERT_HOLDS(bench.log, "c: silent for 12s; taken for dead");
    bench_deliver(&bench, "ab");
    assert_int_equal(bench.committed, 2);
    bench_close(&bench);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stuck_site_gets_a_minute_at_least),
        cmocka_unit_test(it_gets_twenty_times_the_median_of_the_others),
        cmocka_unit_test(a_late_update_earns_four_times_its_own_time),
        cmocka_unit_test(nobody_waits_for_a_site_that_is_a_round_behind),
        cmocka_unit_test(the_clock_stands_still_while_bytes_move),
        cmocka_unit_test(a_given_deadline_holds_whatever_the_site_does),
        cmocka_unit_test(without_evidence_the_limit_is_give_up),
        cmocka_unit_test(a_dead_site_costs_twelve_seconds_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
