/* A coordinator core on a test bench: the test plays the sites "a", "b", ..., and the disk. */
#ifndef ROUNDEL_TESTS_CORE_BENCH_H
#define ROUNDEL_TESTS_CORE_BENCH_H

#include "support.h"

#include "core/coordinator.h"

enum { BENCH_SITES = 8, SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE };

struct bench {
    struct coordinator *core;
    uint32_t site_count;
    int64_t now_ms;
    struct report reports[BENCH_SITES]; /* What each site keeps saying, unless it is dead. */
    bool dead[BENCH_SITES];
    uint64_t restarts[BENCH_SITES];
    bool slow_disk;                   /* The test ends each write itself. */
    struct order orders[BENCH_SITES]; /* The last that each got; the strings are gone. */
    uint64_t tickets[BENCH_SITES];

    uint32_t committed;
    char included[BENCH_SITES + 1]; /* In the last commit, as "ab". */
    enum run_state ending;
    struct member_record members[BENCH_SITES]; /* As the endings have left them. */
    bool exited;
    char log[16384];
};

static const struct model_refs bench_model = {.layout = {{{1}}, 10}, .weights = {{{2}}, 100}};

static inline void bench_step(struct bench *bench, struct coordinator_event event)
{
    for (bool writing = true; writing;) {
        struct error err;
        struct coordinator_actions actions;
        event.now_ms = bench->now_ms;
        ASSERT_OK(coordinator_step(bench->core, &event, &actions, &err));
        writing = false;
        for (size_t i = 0; i < actions.count; i++) {
            const struct coordinator_action *action = &actions.items[i];
            if (action->kind == ACTION_ANSWER) {
                bench->orders[action->site] = action->order;
            } else if (action->kind == ACTION_RECEIVE) {
                bench->tickets[action->site] = action->ticket;
            } else if (action->kind == ACTION_LOG) {
                text_append(bench->log, sizeof bench->log, "%c: %s\n",
                            action->site == NO_SITE ? '-' : 'a' + (int)action->site, action->text);
            } else if (action->kind == ACTION_COMMIT) {
                bench->committed = action->round->number;
                memset(bench->included, 0, sizeof bench->included);
                for (size_t s = 0; s < action->site_count; s++) {
                    bench->included[s] = (char)('a' + action->sites[s]);
                }
            } else if (action->kind == ACTION_RECORD_ENDING) {
                const struct member_changes *members = &action->ending->members;
                bench->ending = action->ending->state;
                for (size_t m = 0; m < members->count; m++) {
                    bench->members[members->items[m].name[0] - 'a'] = members->items[m];
                }
            }
            bench->exited |= action->kind == ACTION_EXIT;
            writing |= action->kind >= ACTION_COMMIT && action->kind <= ACTION_RECORD_ENDING;
        }
        writing &= !bench->slow_disk;
        event = (struct coordinator_event){
            .kind = COORDINATOR_WRITTEN, .model = bench_model, .clip = 1};
    }
}

static inline struct report *bench_site(struct bench *bench, char name)
{
    return &bench->reports[name - 'a'];
}

static inline void bench_report(struct bench *bench, char name)
{
    bench_site(bench, name)->sequence++;
    bench_step(bench, (struct coordinator_event){.kind = COORDINATOR_REPORT,
                                                 .site = (uint32_t)(name - 'a'),
                                                 .instance = 1 + bench->restarts[name - 'a'],
                                                 .report = bench_site(bench, name)});
}

static inline void bench_restart(struct bench *bench, char name)
{
    bench->restarts[name - 'a']++;
    *bench_site(bench, name) = (struct report){.layout = bench_model.layout.digest};
    bench_report(bench, name);
}

/* Lets time pass, with a heartbeat from every live site each second. */
static inline void bench_wait(struct bench *bench, int64_t duration_ms)
{
    for (int64_t until_ms = bench->now_ms + duration_ms; bench->now_ms < until_ms;) {
        bench->now_ms += SECOND;
        for (uint32_t site = 0; site < bench->site_count; site++) {
            if (!bench->dead[site]) {
                bench_report(bench, (char)('a' + site));
            }
        }
        bench_step(bench, (struct coordinator_event){.kind = COORDINATOR_TICK});
    }
}

/* Round 1 is open and every site has reported. `rounds` and `give_up_ms` may be left out. */
static inline void bench_open(struct bench *bench, struct rules rules)
{
    struct error err;
    struct member_record members[BENCH_SITES] = {0};
    *bench = (struct bench){.site_count = rules.sites, .ending = RUN_RUNNING};
    for (uint32_t site = 0; site < rules.sites; site++) {
        members[site].name[0] = (char)('a' + site);
        bench->reports[site].layout = bench_model.layout.digest;
        bench->reports[site].activity = ACTIVITY_TRAINING;
    }
    rules.rounds = rules.rounds > 0 ? rules.rounds : 100;
    rules.give_up_ms = rules.give_up_ms > 0 ? rules.give_up_ms : HOUR;
    struct privacy_secrets secrets = privacy_secrets_of_seed(rules.seed);
    struct coordinator_setup setup = {
        .rules = rules,
        .secrets = &secrets,
        .checkpoint = {.started = true, .model = bench_model, .members = {members, rules.sites}}};
    ASSERT_OK(coordinator_create(&setup, &bench->core, &err));
    bench_step(bench, (struct coordinator_event){.kind = COORDINATOR_TICK});
    for (uint32_t site = 0; site < rules.sites; site++) {
        bench_report(bench, (char)('a' + site));
    }
}

static inline void bench_close(struct bench *bench)
{
    coordinator_destroy(bench->core);
}

static inline void bench_offer(struct bench *bench, char name, struct result result)
{
    struct report *report = bench_site(bench, name);
    result.serial = report->sequence + 1;
    result.round = result.round > 0 ? result.round : bench->committed + 1;
    result.base = bench_model.weights.digest;
    report->result = result;
    bench_report(bench, name);
    report->result = (struct result){0};
}

/* Each of `names` announces an update for the open round, which arrives and is good. */
static inline void bench_deliver(struct bench *bench, const char *names)
{
    for (; *names != '\0'; names++) {
        uint32_t site = (uint32_t)(*names - 'a');
        bench_offer(bench, *names,
                    (struct result){.kind = RESULT_UPDATE, .examples = 1, .blob.size = 100});
        bench_step(bench, (struct coordinator_event){.kind = COORDINATOR_CHECKED,
                                                     .site = site,
                                                     .ticket = bench->tickets[site]});
    }
}

#define ASSERT_HOLDS(text, words)                                                                  \
    REQUIRE(strstr((text), (words)) != NULL, "\"%s\" lacks \"%s\"", (text), (words))

#endif
