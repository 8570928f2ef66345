#include "support.h"

#include <math.h>

#include "base/metrics.h"

static void keeps_one_value_a_name_in_order(void **state)
{
    (void)state;
    struct error err;
    struct metrics metrics = {0};
    struct metrics copy = {0};
    ASSERT_OK(metrics_set(&metrics, "loss", 1, &err));
    ASSERT_OK(metrics_set(&metrics, "accuracy", 2, &err));
    ASSERT_OK(metrics_set(&metrics, "loss", 3, &err));
    ASSERT_FAILS(metrics_set(&metrics, "", 0, &err), STATUS_INVALID, "unusable name");
    ASSERT_FAILS(metrics_set(&metrics, "\xff", 0, &err), STATUS_INVALID, "unusable name");
    ASSERT_OK(metrics_set(&copy, "old", 0, &err));
    ASSERT_OK(metrics_copy(&copy, &metrics, &err));
    metrics_clear(&metrics);
    assert_int_equal(copy.count, 2);
    assert_string_equal(copy.items[0].name, "accuracy");
    assert_true(metrics_find(&copy, "loss")->value == 3);
    assert_null(metrics_find(&copy, "old"));
    metrics_clear(&copy);
}

static void non_finite_values_survive_json(void **state)
{
    (void)state;
    struct error err;
    json_t *json = json_loads("{\"a\":\"NaN\",\"b\":\"-Infinity\",\"c\":1e-300}", 0, NULL);
    struct metrics metrics = {0};
    ASSERT_OK(metrics_from_json(json, &metrics, &err));
    assert_true(isnan(metrics.items[0].value) && metrics.items[1].value == -INFINITY);
    json_t *again = metrics_to_json(&metrics);
    assert_true(json_equal(json, again));
    json_decref(again);
    json_decref(json);
    metrics_clear(&metrics);
}

static void assert_refused(json_t *json, const char *words)
{
    struct error err;
    struct metrics metrics = {0};
    ASSERT_FAILS(metrics_from_json(json, &metrics, &err), STATUS_INVALID, words);
    metrics_clear(&metrics);
    json_decref(json);
}

static void refuses_what_is_not_a_few_numbers(void **state)
{
    (void)state;
    assert_refused(json_array(), "must be a map");
    assert_refused(json_pack("{ss}", "a", "1.5"), "\"a\" is not a number");
    assert_refused(json_pack("{sn}", "a"), "\"a\" is not a number");
    json_t *many = json_object();
    for (int i = 0; i <= LIMIT_METRICS; i++) {
        char name[DOUBLE_TEXT_SIZE];
        json_object_set_new(many, text_from_double(i, name), json_integer(i));
    }
    assert_refused(many, "at most 1000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_one_value_a_name_in_order),
        cmocka_unit_test(non_finite_values_survive_json),
        cmocka_unit_test(refuses_what_is_not_a_few_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
