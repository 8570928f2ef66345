#include "support.h"

#include <math.h>

#include "policy/selector.h"

enum { SITES = 40, TRIALS = 2000 };

struct crowd {
    struct selector_rule rule;
    struct selector_memory memory;
    struct experience sites[SITES];
    size_t count;
    double share[SITES]; /* Of the trials that chose it. */
};

static struct crowd crowd_of(size_t count, size_t tried)
{
    struct crowd crowd = {.rule.chosen = &selector_oort, .count = count};
    for (size_t i = 0; i < selector_oort.setting_count; i++) {
        assert_true(text_to_double(selector_oort.settings[i].fallback, &crowd.rule.settings[i]));
    }
    for (size_t i = 0; i < tried; i++) {
        crowd.sites[i] =
            (struct experience){.utility = 5, .took_ms = 100, .last_round = 1, .uses = 1};
    }
    return crowd;
}

static void set(struct crowd *crowd, const char *key, double value)
{
    size_t i = 0;
    while (i < selector_oort.setting_count && strcmp(selector_oort.settings[i].key, key) != 0) {
        i++;
    }
    assert_true(i < selector_oort.setting_count);
    crowd->rule.settings[i] = value;
}

static void poll_crowd(struct crowd *crowd, uint32_t round, size_t wanted)
{
    memset(crowd->share, 0, sizeof crowd->share);
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        struct error err;
        uint32_t candidates[SITES];
        for (uint32_t i = 0; i < SITES; i++) {
            candidates[i] = i;
        }
        struct selection selection = {.rule = &crowd->rule,
                                      .memory = &crowd->memory,
                                      .sites = crowd->sites,
                                      .site_count = crowd->count,
                                      .round = round,
                                      .rng = rng_derive(trial, "test", 0),
                                      .candidates = candidates,
                                      .count = crowd->count,
                                      .wanted = wanted};
        ASSERT_OK(crowd->rule.chosen->choose(&selection, &err));
        uint64_t seen = 0;
        for (size_t i = 0; i < crowd->count; i++) {
            seen |= UINT64_C(1) << candidates[i];
            crowd->share[candidates[i]] += i < wanted ? 1.0 / TRIALS : 0;
        }
        assert_int_equal(seen, (UINT64_C(1) << crowd->count) - 1);
    }
}

static double places_of(const struct crowd *crowd, size_t first, size_t end)
{
    double places = 0;
    for (size_t i = first; i < end; i++) {
        places += crowd->share[i];
    }
    return places;
}

static void random_is_uniform(void **state)
{
    (void)state;
    struct crowd crowd = {.rule.chosen = &selector_random, .count = 10};
    poll_crowd(&crowd, 1, 3);
    for (size_t i = 0; i < crowd.count; i++) {
        assert_float_equal(crowd.share[i], 0.3, 0.04);
    }
}

static void a_site_needs_every_tag(void **state)
{
    (void)state;
    struct selector_rule rule = {0};
    struct tags tags = {0};
    tags_add(&rule.tags, "gpu");
    tags_add(&rule.tags, "eu");
    tags_add(&tags, "eu");
    tags_add(&tags, "GPU");
    assert_false(selector_tag.admits(&rule, &tags));
    tags_add(&tags, "gpu");
    assert_true(selector_tag.admits(&rule, &tags));
}

static void exploration_decays_to_its_floor(void **state)
{
    (void)state;
    struct crowd crowd = crowd_of(SITES, 20);
    poll_crowd(&crowd, 2, 10); /* 0.9 * 0.98 */
    assert_float_equal(places_of(&crowd, 20, SITES), 8, 1e-6);
    assert_float_equal(crowd.share[20], crowd.share[SITES - 1], 0.06);
    poll_crowd(&crowd, 30, 10); /* 0.9 * 0.98^29 = 0.501 */
    assert_float_equal(places_of(&crowd, 20, SITES), 5, 1e-6);
    poll_crowd(&crowd, 500, 10);
    assert_float_equal(places_of(&crowd, 20, SITES), 3, 1e-6);
}

static void scores_follow_utility_age_and_time(void **state)
{
    (void)state;
    struct crowd crowd = crowd_of(4, 4);
    crowd.sites[0] = (struct experience){.utility = 10, .took_ms = 100, .last_round = 9, .uses = 1};
    crowd.sites[1] = (struct experience){.utility = 10, .took_ms = 400, .last_round = 9, .uses = 1};
    crowd.sites[2] = (struct experience){.utility = 2, .took_ms = 200, .last_round = 9, .uses = 1};
    crowd.sites[3] = (struct experience){.utility = 2, .took_ms = 200, .last_round = 1, .uses = 1};
    /* The 30th percentile of the times is 200 ms. */
    double recent = sqrt(0.1 * log(10) / 9);
    double poor = (2 - 1.998) / (10 - 1.998);
    double scores[] = {1 + recent, (1 + recent) / 4, poor + recent, poor + sqrt(0.1 * log(10))};
    poll_crowd(&crowd, 10, 1);
    for (size_t i = 0; i < crowd.count; i++) {
        assert_float_equal(crowd.share[i],
                           scores[i] / (scores[0] + scores[1] + scores[2] + scores[3]), 0.03);
    }
}

static void the_pool_ends_at_the_cut_off(void **state)
{
    (void)state;
    struct crowd crowd = crowd_of(SITES, SITES);
    for (size_t i = 20; i < SITES; i++) {
        crowd.sites[i].took_ms = 500; /* A twenty-fifth of the score. */
    }
    poll_crowd(&crowd, 2, 1);
    assert_float_equal(places_of(&crowd, 20, SITES), 0, 1e-9);
}

static void every_tried_site_can_be_exploited(void **state)
{
    (void)state;
    struct crowd crowd = crowd_of(10, 2);
    poll_crowd(&crowd, 500, 8);
    assert_float_equal(places_of(&crowd, 0, 2), 2, 1e-6);
}

static void with_nobody_untried_all_places_are_exploited(void **state)
{
    (void)state;
    struct crowd crowd = crowd_of(10, 10);
    for (size_t i = 0; i < crowd.count; i++) {
        crowd.sites[i].took_ms = i < 5 ? 100 : 100000;
    }
    poll_crowd(&crowd, 2, 5);
    assert_float_equal(places_of(&crowd, 0, 5), 5, 0.01);
}

static void the_blacklist_takes_the_most_used_and_leaves_no_place_empty(void **state)
{
    (void)state;
    struct crowd crowd = crowd_of(10, 10);
    set(&crowd, "blacklist_rounds", 2);
    for (uint32_t i = 0; i < crowd.count; i++) {
        crowd.sites[i].uses = 1 + i;
    }
    poll_crowd(&crowd, 20, 7);
    assert_float_equal(places_of(&crowd, 7, 10), 0, 1e-9);
    poll_crowd(&crowd, 20, 9);
    assert_float_equal(places_of(&crowd, 0, 9), 9, 1e-6);
}

static void teach(struct crowd *crowd, uint32_t first, uint32_t end, double utility)
{
    for (uint32_t round = first; round < end; round++) {
        struct outcome outcome = {&crowd->sites[0], true, utility, 100};
        selector_oort.learn(&crowd->rule, &crowd->memory, round, &outcome, 1);
    }
}

static void the_pacer_lets_slow_sites_in_once_utility_is_flat(void **state)
{
    (void)state;
    struct crowd crowd = crowd_of(2, 2);
    crowd.sites[1].took_ms = 100000;
    teach(&crowd, 1, 39, 5);
    assert_float_equal(crowd.memory.values[0], 0, 0);
    teach(&crowd, 39, 40, 5);
    assert_float_equal(crowd.memory.values[0], 5, 0);
    teach(&crowd, 40, 60, 50);
    assert_float_equal(crowd.memory.values[0], 0, 0);
    poll_crowd(&crowd, 60, 1);
    assert_true(crowd.share[1] < 0.01);
    teach(&crowd, 60, 500, 5);
    assert_float_equal(crowd.memory.values[0], 70, 0);
    poll_crowd(&crowd, 500, 1);
    assert_true(crowd.share[1] > 0.3);
}

static void a_straggler_gets_the_mean_utility(void **state)
{
    (void)state;
    struct crowd crowd = crowd_of(3, 0);
    struct outcome outcomes[] = {{&crowd.sites[0], true, 2, 10},
                                 {&crowd.sites[1], true, 4, 20},
                                 {&crowd.sites[2], false, 0, 900}};
    selector_oort.learn(&crowd.rule, &crowd.memory, 7, outcomes, COUNT_OF(outcomes));
    assert_float_equal(crowd.sites[2].utility, 3, 0);
    assert_int_equal(crowd.sites[2].took_ms, 900);
    assert_int_equal(crowd.sites[2].last_round, 7);
}

static void oort_takes_a_million_sites(void **state)
{
    (void)state;
    enum { MILLION = 1000000, WANTED = 1000 };
    struct error err;
    struct crowd crowd = crowd_of(0, 0);
    struct experience *sites = calloc(MILLION, sizeof *sites);
    uint32_t *candidates = calloc(MILLION, sizeof *candidates);
    assert_non_null(sites);
    assert_non_null(candidates);
    for (uint32_t i = 0; i < MILLION; i++) {
        candidates[i] = i;
        sites[i] =
            (struct experience){.utility = i % 977, .took_ms = 1 + i % 13, .last_round = i % 2};
    }
    struct selection selection = {.rule = &crowd.rule,
                                  .memory = &crowd.memory,
                                  .sites = sites,
                                  .site_count = MILLION,
                                  .round = 100,
                                  .candidates = candidates,
                                  .count = MILLION,
                                  .wanted = WANTED};
    ASSERT_OK(selector_oort.choose(&selection, &err));
    size_t tried = 0;
    for (size_t i = 0; i < WANTED; i++) {
        tried += candidates[i] % 2;
    }
    assert_int_equal(tried, 700);
    free(candidates);
    free(sites);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_is_uniform),
        cmocka_unit_test(a_site_needs_every_tag),
        cmocka_unit_test(exploration_decays_to_its_floor),
        cmocka_unit_test(scores_follow_utility_age_and_time),
        cmocka_unit_test(the_pool_ends_at_the_cut_off),
        cmocka_unit_test(every_tried_site_can_be_exploited),
        cmocka_unit_test(with_nobody_untried_all_places_are_exploited),
        cmocka_unit_test(the_blacklist_takes_the_most_used_and_leaves_no_place_empty),
        cmocka_unit_test(the_pacer_lets_slow_sites_in_once_utility_is_flat),
        cmocka_unit_test(a_straggler_gets_the_mean_utility),
        cmocka_unit_test(oort_takes_a_million_sites),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
