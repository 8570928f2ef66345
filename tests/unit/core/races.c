/* Orders of events that the fault test meets only once in many thousands of seeds. */
#include "bench.h"

#include "core/site_core.h"

static void end_write(struct bench *bench, enum status status)
{
    bench_step(bench, (struct coordinator_event){.kind = COORDINATOR_WRITTEN,
                                                 .status = status,
                                                 .text = "the disk failed",
                                                 .model = bench_model});
}

static void leave(struct bench *bench, char name)
{
    bench_site(bench, name)->retired = true;
    bench_report(bench, name);
}

static void take_leave(struct bench *bench, char name)
{
    bench_report(bench, name);
    bench_site(bench, name)->farewell = FAREWELL_DONE;
    bench_report(bench, name);
}

static void a_commit_that_may_be_on_disk_keeps_its_receipts(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 1});
    bench.slow_disk = true;
    bench_deliver(&bench, "a");
    end_write(&bench, STATUS_FAILED);
    leave(&bench, 'a');
    end_write(&bench, STATUS_OK);
    assert_true(bench.exited && bench.ending == RUN_FAILED);
    assert_string_equal(bench.members[0].name, "");
    bench_close(&bench);
}

static void a_site_that_has_delivered_hears_next_of_the_commit(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 2});
    bench_deliver(&bench, "a");
    struct report *report = bench_site(&bench, 'a');
    assert_int_not_equal(bench.orders[0].wanted, 0);
    report->activity = ACTIVITY_IDLE;
    report->seen = bench.orders[0].fingerprint;
    bench_report(&bench, 'a');
    assert_int_equal(bench.orders[0].answers, report->sequence - 1);
    bench_deliver(&bench, "b");
    assert_int_equal(bench.orders[0].answers, report->sequence);
    assert_true(bench.orders[0].kind == ORDER_TRAIN && bench.orders[0].committed == 1);
    bench_close(&bench);
}

static void a_new_coordinator_asks_at_once_for_what_the_last_had(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 2});
    bench_deliver(&bench, "a");
    struct order before = bench.orders[0];
    bench_close(&bench);

    bench_open(&bench, (struct rules){.sites = 2});
    bench_site(&bench, 'a')->activity = ACTIVITY_IDLE;
    bench_site(&bench, 'a')->seen = before.fingerprint;
    bench_offer(&bench, 'a',
                (struct result){.kind = RESULT_UPDATE, .examples = 1, .blob.size = 100});
    assert_int_equal(bench.orders[0].fingerprint, before.fingerprint);
    assert_int_equal(bench.orders[0].wanted, before.wanted);
    bench_close(&bench);
}

static void a_deserted_run_stays_finished(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 2});
    bench_step(&bench, (struct coordinator_event){.kind = COORDINATOR_REVOKED, .site = 1});
    leave(&bench, 'a');
    assert_int_equal(bench.ending, RUN_FINISHED);
    bench_restart(&bench, 'a');
    take_leave(&bench, 'a');
    bench.dead[1] = true;
    bench_wait(&bench, 3 * SECOND); /* The last call for the revoked site. */
    assert_true(bench.exited && bench.members[0].left && bench.members[1].left);
    bench_close(&bench);
}

static void a_site_that_left_and_is_back_is_asked_again(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 2, .per_round = 2});
    bench.dead[1] = true;
    leave(&bench, 'a');
    bench_restart(&bench, 'a');
    bench_wait(&bench, SILENCE_MS + 3 * SECOND);
    assert_int_equal(bench.orders[0].kind, ORDER_TRAIN);
    bench_close(&bench);
}

static void only_the_final_model_dismisses_a_site(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 1});
    bench_step(&bench, (struct coordinator_event){.kind = COORDINATOR_STOP});
    take_leave(&bench, 'a');
    assert_true(bench.exited && !bench.members[0].dismissed);
    bench_close(&bench);

    /* b's farewell was meant for an earlier coordinator. */
    bench_open(&bench, (struct rules){.sites = 2, .rounds = 1});
    bench_deliver(&bench, "ba");
    bench_site(&bench, 'b')->farewell = FAREWELL_DONE;
    bench_report(&bench, 'b');
    take_leave(&bench, 'a');
    assert_true(bench.exited && bench.members[0].dismissed && !bench.members[1].dismissed);
    bench_close(&bench);
}

static void a_site_that_comes_during_the_last_write_is_served(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 1, .rounds = 1});
    bench_deliver(&bench, "a");
    bench.slow_disk = true;
    take_leave(&bench, 'a');
    bench_restart(&bench, 'a');
    end_write(&bench, STATUS_OK);
    assert_false(bench.exited);
    bench.slow_disk = false;
    take_leave(&bench, 'a');
    assert_true(bench.exited);
    bench_close(&bench);
}

static void a_rejected_founding_is_not_wanted_again(void **state)
{
    (void)state;
    struct error err;
    struct bench bench = {.site_count = 1};
    struct coordinator_setup setup = {.rules = {.rounds = 1, .sites = 1, .give_up_ms = HOUR}};
    uint32_t site;
    ASSERT_OK(coordinator_create(&setup, &bench.core, &err));
    ASSERT_OK(coordinator_enrol(bench.core, "a", &site, &err));
    bench_step(&bench, (struct coordinator_event){.kind = COORDINATOR_TICK});
    bench_report(&bench, 'a');
    bench_site(&bench, 'a')->result =
        (struct result){.kind = RESULT_FOUNDING, .serial = 1, .blob.size = 100};
    bench_report(&bench, 'a');
    bench_step(&bench, (struct coordinator_event){.kind = COORDINATOR_CHECKED,
                                                  .ticket = bench.tickets[0],
                                                  .status = STATUS_DAMAGED,
                                                  .text = "damaged"});
    bench.dead[0] = true;
    bench_wait(&bench, SILENCE_MS);
    bench_report(&bench, 'a');
    bench_report(&bench, 'a');
    const struct order *order = &bench.orders[0];
    assert_true(order->kind == ORDER_FOUND && order->spent == 1 && order->wanted == 0);
    bench_close(&bench);
}

static void a_site_finishes_alone_before_it_would_give_up(void **state)
{
    (void)state;
    struct site_core core;
    struct site_actions actions;
    site_core_init(&core, &(struct site_setup){.give_up_ms = 20 * SECOND});
    site_core_step(&core, &(struct site_event){.kind = SITE_EVENT_TICK}, &actions);
    assert_false(site_core_may_finish_alone(&core, 0));
    site_core_step(&core,
                   &(struct site_event){.kind = SITE_EVENT_NO_ANSWER, .sequence = 1, .text = ""},
                   &actions);
    assert_true(site_core_may_finish_alone(&core, 0));
    assert_false(site_core_may_finish_alone(&core, MINUTE));
    site_core_step(&core, &(struct site_event){.now_ms = 10 * SECOND}, &actions);
    assert_true(site_core_may_finish_alone(&core, MINUTE));
}

static void a_slow_download_of_the_last_model_is_mentioned(void **state)
{
    (void)state;
    struct site_core core;
    struct site_actions actions;
    struct order order = {
        .answers = 1, .kind = ORDER_FINISHED, .committed = 1, .model = bench_model, .why = ""};
    site_core_init(&core, &(struct site_setup){.give_up_ms = HOUR});
    site_core_step(&core, &(struct site_event){0}, &actions);
    site_core_step(&core, &(struct site_event){.kind = SITE_EVENT_ORDER, .order = &order},
                   &actions);
    assert_int_equal(actions.transfer, TRANSFER_FETCH);
    site_core_step(&core, &(struct site_event){.now_ms = FIRST_REMINDER_MS}, &actions);
    assert_string_equal(actions.notice, "the run has ended; fetching its last model");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commit_that_may_be_on_disk_keeps_its_receipts),
        cmocka_unit_test(a_site_that_has_delivered_hears_next_of_the_commit),
        cmocka_unit_test(a_new_coordinator_asks_at_once_for_what_the_last_had),
        cmocka_unit_test(a_deserted_run_stays_finished),
        cmocka_unit_test(a_site_that_left_and_is_back_is_asked_again),
        cmocka_unit_test(only_the_final_model_dismisses_a_site),
        cmocka_unit_test(a_site_that_comes_during_the_last_write_is_served),
        cmocka_unit_test(a_rejected_founding_is_not_wanted_again),
        cmocka_unit_test(a_site_finishes_alone_before_it_would_give_up),
        cmocka_unit_test(a_slow_download_of_the_last_model_is_mentioned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
