#include "bench.h"

/* A letter for each site: it delivers, skips, leaves, is revoked, or is dead (x). */
static void play(struct bench *bench, struct rules rules, const char *fates)
{
    rules.sites = (uint32_t)strlen(fates);
    bench_open(bench, rules);
    for (uint32_t site = 0; site < rules.sites; site++) {
        char name[] = {(char)('a' + site), '\0'};
        bench->dead[site] = fates[site] == 'x' || fates[site] == 'r';
        if (fates[site] == 'd') {
            bench_deliver(bench, name);
        } else if (fates[site] == 's') {
            bench_offer(bench, name[0], (struct result){.kind = RESULT_SKIP});
        } else if (fates[site] == 'l') {
            bench_site(bench, name[0])->retired = true;
            bench_report(bench, name[0]);
        } else if (fates[site] == 'r') {
            bench_step(bench,
                       (struct coordinator_event){.kind = COORDINATOR_REVOKED, .site = site});
        }
    }
    bench_wait(bench, SILENCE_MS);
}

static void who_makes_a_round(void **state)
{
    (void)state;
    static const struct {
        const char *fates;
        uint32_t quorum;
        uint32_t committed;
        enum run_state ending;
    } cases[] = {
        /* A majority, in which the dead still count, */
        {"ddx", 0, 1, RUN_RUNNING},
        {"dx", 0, 0, RUN_RUNNING},
        {"ddxx", 0, 0, RUN_RUNNING},
        {"dddxx", 0, 1, RUN_RUNNING},
        /* but not those who skip, leave or are revoked. */
        {"ddxs", 0, 1, RUN_RUNNING},
        {"ddxl", 0, 1, RUN_RUNNING},
        {"ddxr", 0, 1, RUN_RUNNING},
        {"dslr", 0, 1, RUN_RUNNING},
        {"dxss", 0, 0, RUN_RUNNING},
        {"sss", 0, 0, RUN_RUNNING},
        /* A given quorum does not bend. */
        {"dxxx", 1, 1, RUN_RUNNING},
        {"dds", 3, 0, RUN_RUNNING},
        {"ddr", 3, 0, RUN_RUNNING},
        /* When sites leave and too few remain, the run is over. */
        {"ddl", 3, 0, RUN_FINISHED},
        {"dxl", 2, 0, RUN_RUNNING},
        {"ll", 0, 0, RUN_FINISHED},
        {"lr", 0, 0, RUN_FINISHED},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bench bench;
        play(&bench, (struct rules){.quorum = cases[i].quorum}, cases[i].fates);
        REQUIRE(bench.committed == cases[i].committed && bench.ending == cases[i].ending,
                "%s with quorum %u gives round %u and state %d", cases[i].fates, cases[i].quorum,
                bench.committed, bench.ending);
        bench_close(&bench);
    }
}

static void a_retried_round_keeps_its_number_and_its_updates(void **state)
{
    (void)state;
    struct bench bench;
    play(&bench, (struct rules){0}, "dxx");
    ASSERT_HOLDS(coordinator_view(bench.core).why,
                 "round 1 has 1 of the 2 updates that it needs: waiting for b (silent for 12s), c");
    bench_deliver(&bench, "a");
    assert_int_equal(bench.committed, 0);
    bench_deliver(&bench, "c");
    assert_int_equal(bench.committed, 1);
    assert_string_equal(bench.included, "ac");
    bench_close(&bench);
}

static uint32_t asked_to_train(const struct bench *bench, char names[BENCH_SITES + 1])
{
    uint32_t count = 0;
    for (uint32_t site = 0; site < bench->site_count; site++) {
        if (!bench->dead[site] && bench->orders[site].kind == ORDER_TRAIN) {
            names[count++] = (char)('a' + site);
        }
    }
    names[count] = '\0';
    return count;
}

static void a_draw_below_quorum_is_filled_up_with_fresh_sites(void **state)
{
    (void)state;
    struct bench bench;
    char drawn[BENCH_SITES + 1] = "";
    char fresh[BENCH_SITES + 1] = "";
    bench_open(&bench, (struct rules){.sites = 8, .per_round = 3});
    assert_int_equal(asked_to_train(&bench, drawn), 3);
    bench.dead[drawn[0] - 'a'] = bench.dead[drawn[1] - 'a'] = true;
    bench_deliver(&bench, drawn + 2);
    bench_wait(&bench, SILENCE_MS + 2 * SECOND);
    ASSERT_HOLDS(bench.log, "round 1 has 1 of the 2 updates that it needs; trying it again");
    assert_int_equal(asked_to_train(&bench, fresh), 2);
    assert_null(strpbrk(fresh, drawn));
    bench_deliver(&bench, fresh);
    assert_int_equal(bench.committed, 1);
    assert_int_equal(strlen(bench.included), 3);
    bench_close(&bench);
}

static void an_update_without_examples_is_a_skip(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 2});
    bench_offer(&bench, 'b', (struct result){.kind = RESULT_UPDATE, .blob.size = 100});
    bench_deliver(&bench, "a");
    assert_string_equal(bench.included, "a");
    ASSERT_HOLDS(bench.log, "b: round 1 skipped: no examples");
    bench_close(&bench);
}

static void a_huge_update_is_refused_before_it_moves(void **state)
{
    (void)state;
    struct bench bench;
    bench_open(&bench, (struct rules){.sites = 2});
    bench_offer(&bench, 'b',
                (struct result){.kind = RESULT_UPDATE, .examples = 1, .blob.size = GIB});
    assert_int_equal(bench.tickets[1], 0);
    assert_int_equal(bench.orders[1].wanted, 0);
    ASSERT_HOLDS(bench.log, "b: left out of round 1: its update of 1.1 GB is above");
    bench_close(&bench);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(who_makes_a_round),
        cmocka_unit_test(a_retried_round_keeps_its_number_and_its_updates),
        cmocka_unit_test(a_draw_below_quorum_is_filled_up_with_fresh_sites),
        cmocka_unit_test(an_update_without_examples_is_a_skip),
        cmocka_unit_test(a_huge_update_is_refused_before_it_moves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
