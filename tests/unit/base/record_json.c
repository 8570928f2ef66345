#include "support.h"

#include <math.h>

#include "base/record_json.h"

static const struct member_record members[] = {
    {.name = "a", .left = true, .pace_ms = 5, .receipt = {2, {{7}}}}, {.name = "b"}};
static const struct checkpoint sample = {
    .started = true,
    .round = 3,
    .model = {.layout = {{{1}}, 8}, .weights = {{{2}}, 16}, .state = {{{3}}, 24}},
    .standing = {.evaluated_round = 2,
                 .best_round = 1,
                 .best_value = -0.1,
                 .misses = 1,
                 .sync_steps = 64,
                 .sync_value = INFINITY,
                 .sync_steps_before = 32},
    .members = {members, COUNT_OF(members)}};

static void a_checkpoint_comes_back(void **state)
{
    (void)state;
    struct error err;
    struct checkpoint back;
    json_t *json = checkpoint_to_json(&sample);
    ASSERT_OK(checkpoint_from_json(json, &back, &err));
    assert_memory_equal(&back.model, &sample.model, sizeof back.model);
    assert_true(back.standing.best_value == -0.1 && isinf(back.standing.sync_value));
    assert_true(back.standing.sync_steps == 64 && back.standing.sync_steps_before == 32);
    json_t *again = checkpoint_to_json(&back);
    assert_true(json_equal(json, again));
    json_decref(json);
    json_decref(again);
    free((void *)back.members.items);
}

static void an_impossible_checkpoint_is_refused(void **state)
{
    (void)state;
    static const char *const changes[] = {
        "{\"round\": -1}",
        "{\"best_round\": 4}",
        "{\"model\": null}",
        "{\"started\": false}",
        "{\"misses\": 4294967296}",
        "{\"members\": 1}",
        "{\"members\": [[\"b\", false, false, 0, 0, null], [\"a\", false, false, 0, 0, null]]}"};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        struct error err;
        struct checkpoint back;
        json_t *json = checkpoint_to_json(&sample);
        assert_int_equal(json_object_update_new(json, json_loads(changes[i], 0, NULL)), 0);
        ASSERT_FAILS(checkpoint_from_json(json, &back, &err), STATUS_INVALID, "unusable");
        json_decref(json);
    }
}

static void the_means_may_outnumber_one_sites_metrics(void **state)
{
    (void)state;
    struct error err;
    struct metrics many = {0};
    struct tally back;
    for (int i = 0; i <= LIMIT_METRICS; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "m%d", i);
        ASSERT_OK(metrics_set(&many, name, NAN, &err));
    }
    struct contribution item = {"a", "late", 9, 4, NULL};
    json_t *json = tally_to_json(&(struct tally){&item, 1, &many});
    ASSERT_OK(tally_from_json(json, &back, &err));
    assert_int_equal(back.means->count, many.count);
    assert_string_equal(back.items[0].excluded, "late");
    assert_true(back.items[0].examples == 9 && back.items[0].metrics->count == 0);
    tally_free(&back);
    json_decref(json);

    item.metrics = &many;
    json = tally_to_json(&(struct tally){&item, 1, NULL});
    ASSERT_FAILS(tally_from_json(json, &back, &err), STATUS_INVALID, "at most");
    json_decref(json);
    metrics_clear(&many);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_checkpoint_comes_back),
        cmocka_unit_test(an_impossible_checkpoint_is_refused),
        cmocka_unit_test(the_means_may_outnumber_one_sites_metrics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
