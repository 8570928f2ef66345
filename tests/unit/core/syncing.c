/* When steps make a round: the coordinator's core with real site cores, on a virtual clock. */
#include "bench.h"

#include <math.h>

#include "core/site_core.h"

/* A program that counts steps. Blobs move in no time, and messages within a millisecond. */
struct player {
    int64_t step_ms;
    uint64_t batch;
    int64_t delay_ms; /* Before each round's first step. */
    bool stuck;

    struct site_core core;
    struct report outbox;
    bool sends;
    int64_t busy_until_ms;
    uint64_t steps;
    uint64_t ask_at;
    uint64_t questions;
    uint64_t reports;
    uint64_t submitted; /* Examples, for the open round. */
};

struct troupe {
    struct bench bench;
    struct player players[BENCH_SITES];
};

static enum duty_task tell(struct troupe *troupe, struct player *player, struct site_event event)
{
    struct site_actions actions;
    event.now_ms = troupe->bench.now_ms;
    site_core_step(&player->core, &event, &actions);
    if (actions.send) {
        player->outbox = actions.report;
        player->sends = true;
    }
    enum duty_task task = actions.task;
    if (actions.transfer == TRANSFER_SEND) {
        uint32_t site = (uint32_t)(player - troupe->players);
        bench_step(&troupe->bench,
                   (struct coordinator_event){.kind = COORDINATOR_CHECKED,
                                              .site = site,
                                              .ticket = troupe->bench.tickets[site]});
    }
    if (actions.transfer != TRANSFER_NONE) {
        tell(troupe, player, (struct site_event){.kind = SITE_EVENT_TRANSFERRED});
    }
    return task;
}

static void work(struct troupe *troupe, struct player *player)
{
    int64_t now_ms = troupe->bench.now_ms;
    if (player->core.task == TASK_NONE) {
        if (tell(troupe, player, (struct site_event){.kind = SITE_EVENT_READY}) == TASK_TRAIN) {
            player->steps = 0;
            player->ask_at = 1;
            player->busy_until_ms = now_ms + player->delay_ms + player->step_ms;
        }
        return;
    }
    if (now_ms < player->busy_until_ms || player->stuck) {
        return;
    }
    player->busy_until_ms = now_ms + player->step_ms;
    uint64_t examples = ++player->steps * player->batch;
    if (player->steps < player->ask_at) {
        return;
    }
    player->questions++;
    tell(troupe, player,
         (struct site_event){
             .kind = SITE_EVENT_STEPPED, .steps = player->steps, .examples = examples});
    player->ask_at += player->core.pacing.steps_left;
    if (player->core.pacing.steps_left == 0) {
        player->submitted = examples;
        tell(troupe, player,
             (struct site_event){
                 .kind = SITE_EVENT_RESULT,
                 .result = {.kind = RESULT_UPDATE, .examples = examples, .blob.size = 100}});
    }
}

static void pass_a_millisecond(struct troupe *troupe)
{
    struct bench *bench = &troupe->bench;
    if (++bench->now_ms % 100 == 0) {
        bench_step(bench, (struct coordinator_event){.kind = COORDINATOR_TICK});
    }
    for (uint32_t site = 0; site < bench->site_count; site++) {
        struct player *player = &troupe->players[site];
        if (bench->dead[site]) {
            continue;
        }
        struct order order = bench->orders[site];
        order.why = "";
        order.rejection = NULL;
        tell(troupe, player, (struct site_event){.kind = SITE_EVENT_ORDER, .order = &order});
        work(troupe, player);
        if (player->sends) {
            player->sends = false;
            player->reports++;
            bench_step(bench, (struct coordinator_event){.kind = COORDINATOR_REPORT,
                                                         .site = site,
                                                         .instance = 2,
                                                         .report = &player->outbox});
        }
    }
}

static struct troupe *troupe_of(struct rules rules, const struct player *players)
{
    struct troupe *troupe = calloc(1, sizeof *troupe);
    REQUIRE(troupe != NULL, "out of memory");
    bench_open(&troupe->bench, rules);
    memset(troupe->bench.orders, 0, sizeof troupe->bench.orders);
    for (uint32_t site = 0; site < rules.sites; site++) {
        troupe->players[site] = players[site];
        site_core_init(&troupe->players[site].core, &(struct site_setup){.give_up_ms = HOUR});
    }
    return troupe;
}

static void troupe_free(struct troupe *troupe)
{
    bench_close(&troupe->bench);
    free(troupe);
}

/* Returns the examples that went into it. */
static uint64_t play_a_round(struct troupe *troupe)
{
    int64_t until_ms = troupe->bench.now_ms + 10 * (int64_t)MINUTE;
    for (uint32_t before = troupe->bench.committed; troupe->bench.committed == before;) {
        REQUIRE(troupe->bench.now_ms < until_ms, "no round: %s", troupe->bench.log);
        pass_a_millisecond(troupe);
    }
    uint64_t total = 0;
    for (const char *name = troupe->bench.included; *name != '\0'; name++) {
        total += troupe->players[*name - 'a'].submitted;
    }
    return total;
}

static void assert_near(uint64_t total, uint32_t target, double share)
{
    REQUIRE(fabs((double)total - target) <= share * target, "%llu is not near %u",
            (unsigned long long)total, target);
}

static const struct player unequal[] = {{.step_ms = 2, .batch = 32},
                                        {.step_ms = 7, .batch = 32},
                                        {.step_ms = 20, .batch = 64},
                                        {.step_ms = 3, .batch = 8}};

static void every_site_takes_just_its_steps(void **state)
{
    (void)state;
    struct troupe *troupe = troupe_of((struct rules){.sites = 2, .sync.steps = 1000}, unequal);
    for (int round = 0; round < 2; round++) {
        assert_int_equal(play_a_round(troupe), 2 * 1000 * 32);
    }
    assert_in_range(troupe->players[0].questions, 2, 2 * 1000 / 15);
    troupe_free(troupe);
}

static void every_site_takes_its_time(void **state)
{
    (void)state;
    struct troupe *troupe = troupe_of((struct rules){.sites = 2, .sync.interval_ms = 700}, unequal);
    for (int round = 0; round < 2; round++) {
        assert_int_equal(play_a_round(troupe), (700 / 2 + 700 / 7) * 32);
    }
    troupe_free(troupe);
}

/* Rounds of a tenth of a heartbeat up to ten of them. */
static void unequal_sites_reach_the_examples_together(void **state)
{
    (void)state;
    for (uint32_t target = 2600; target <= 260000; target *= 10) {
        struct troupe *troupe =
            troupe_of((struct rules){.sites = 4, .sync.examples = target}, unequal);
        for (int round = 0; round < 4; round++) {
            assert_near(play_a_round(troupe), target, round == 0 ? 0.1 : 0.05);
        }
        assert_in_range(troupe->players[0].reports, 4, 4 * 40);
        troupe_free(troupe);
    }
}

static void the_others_make_up_for_one_that_falls_short(void **state)
{
    (void)state;
    enum { TARGET = 130000 };
    for (int fault = 0; fault < 4; fault++) {
        struct troupe *troupe = troupe_of((struct rules){.sites = 4,
                                                         .deadline_ms = 30 * (int64_t)SECOND,
                                                         .sync.examples = TARGET},
                                          unequal);
        struct player *fastest = &troupe->players[0];
        play_a_round(troupe);
        troupe->bench.dead[0] = fault == 0;
        fastest->stuck = fault == 1;
        fastest->delay_ms = fault == 2 ? 3 * SECOND : 0;
        fastest->step_ms *= fault == 3 ? 10 : 1;
        assert_near(play_a_round(troupe), TARGET, 0.05);
        troupe_free(troupe);
    }
}

static void a_site_hears_soon_that_its_round_has_passed(void **state)
{
    (void)state;
    const struct player players[] = {{.step_ms = 1, .batch = 1}, {.step_ms = 100, .batch = 1}};
    struct troupe *troupe = troupe_of(
        (struct rules){
            .sites = 2, .quorum = 1, .deadline_ms = 2 * (int64_t)SECOND, .sync.steps = 1000},
        players);
    assert_int_equal(play_a_round(troupe), 1000);
    for (int64_t ms = 0; ms < HEARTBEAT_MS + 200; ms++) {
        pass_a_millisecond(troupe);
    }
    assert_int_equal(troupe->players[1].core.task_base, 1);
    troupe_free(troupe);
}

static const struct rules adaptive = {
    .sites = 1,
    .rounds = 100,
    .give_up_ms = HOUR,
    .evaluate_every = 1,
    .sync = {.steps = 10, .adaptive = {.metric = "loss", .least = 4, .most = 30}}};

static void evaluate(struct bench *bench, const char *name, double value)
{
    struct metric metric = {(char *)name, value};
    bench_site(bench, 'a')->evaluation =
        (struct evaluation){bench->committed, bench_model.weights.digest, 1, {&metric, 1, 1}, NULL};
    bench_report(bench, 'a');
    bench_site(bench, 'a')->evaluation = (struct evaluation){0};
}

static uint32_t steps_ordered(struct bench *bench)
{
    bench_report(bench, 'a');
    return bench->orders[0].schedule.steps;
}

static void the_interval_follows_the_evaluations(void **state)
{
    (void)state;
    /* The evaluation of round N comes during round N + 1, and counts from the one after. */
    static const struct {
        const char *metric;
        double value;
        uint32_t steps;
    } rounds[] = {{"loss", 5, 10},  {"loss", 4, 10}, {"loss", 3, 15},   {"loss", 2, 23},
                  {"other", 0, 30}, {"loss", 2, 30}, {"loss", NAN, 15}, {"loss", 9, 7},
                  {"loss", 10, 11}, {"loss", 11, 5}, {"loss", 1, 4}};
    struct bench bench;
    bench_open(&bench, adaptive);
    bench_site(&bench, 'a')->evaluates = true;
    for (size_t i = 0; i < COUNT_OF(rounds); i++) {
        bench_deliver(&bench, "a");
        assert_int_equal(steps_ordered(&bench), rounds[i].steps);
        evaluate(&bench, rounds[i].metric, rounds[i].value);
        assert_int_equal(steps_ordered(&bench), rounds[i].steps);
    }
    ASSERT_HOLDS(bench.log, "loss went from 5 to 4: a sync every 15 steps from round 4");
    ASSERT_HOLDS(bench.log, "no evaluation of round 5 holds \"loss\"");
    bench_close(&bench);
}

static void a_resumed_round_keeps_its_interval(void **state)
{
    (void)state;
    struct error err;
    struct bench bench = {.site_count = 1, .committed = 3};
    struct member_record member = {.name = "a"};
    struct coordinator_setup setup = {
        .rules = adaptive,
        .checkpoint = {
            .started = true,
            .round = 3,
            .model = bench_model,
            .standing = {.evaluated_round = 3, .sync_steps = 23, .sync_steps_before = 15},
            .members = {&member, 1}}};
    ASSERT_OK(coordinator_create(&setup, &bench.core, &err));
    bench_step(&bench, (struct coordinator_event){.kind = COORDINATOR_TICK});
    bench_restart(&bench, 'a');
    assert_int_equal(steps_ordered(&bench), 15);
    bench_deliver(&bench, "a");
    assert_int_equal(steps_ordered(&bench), 23);
    bench_close(&bench);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_site_takes_just_its_steps),
        cmocka_unit_test(every_site_takes_its_time),
        cmocka_unit_test(unequal_sites_reach_the_examples_together),
        cmocka_unit_test(the_others_make_up_for_one_that_falls_short),
        cmocka_unit_test(a_site_hears_soon_that_its_round_has_passed),
        cmocka_unit_test(the_interval_follows_the_evaluations),
        cmocka_unit_test(a_resumed_round_keeps_its_interval),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
