#include "support.h"

#include <math.h>

#include "core/wire.h"

#define DIGEST "\"000102030405060708090a0b0c0d0e0f\""
#define BLOB "{\"digest\":" DIGEST ",\"size\":1}"

static void a_report_comes_back_the_same(void **state)
{
    (void)state;
    struct error err;
    struct metric metrics[] = {{"loss", 1e-300}, {"nan", NAN}};
    struct report sent = {
        .sequence = INT64_MAX,
        .seen = 7,
        .activity = ACTIVITY_STALLED,
        .working_on = LIMIT_ROUNDS + 1,
        .layout = {{1}},
        .evaluates = true,
        .retired = true,
        .progress = {2.5, 1e-3},
        .result = {.kind = RESULT_UPDATE,
                   .serial = 3,
                   .round = 4,
                   .base = {{2}},
                   .blob = {{{3}}, 5 * GIB},
                   .examples = LIMIT_EXAMPLES,
                   .metrics = {metrics, 2, 2}},
        .evaluation = {.round = 3, .base = {{4}}, .examples = 9, .failure = "\"é\""},
        .farewell = FAREWELL_GONE,
        .reason = "why",
        .trace = "one\ntwo\n"};
    char *text;
    struct decoded_report decoded;
    ASSERT_OK(report_encode(&sent, &text, &err));
    ASSERT_OK(report_decode(text, strlen(text), &decoded, &err));
    const struct report *got = &decoded.report;
    assert_true(got->sequence == INT64_MAX && got->seen == 7 && got->activity == ACTIVITY_STALLED);
    assert_true(got->working_on == sent.working_on && got->evaluates && got->retired);
    assert_true(digest_equal(&got->layout, &sent.layout) && got->farewell == FAREWELL_GONE);
    assert_true(got->progress.examples == 2.5 && got->progress.per_s == 1e-3);
    const struct result *result = &got->result;
    assert_true(result->kind == RESULT_UPDATE && result->serial == 3 && result->round == 4);
    assert_true(result->base.bytes[0] == 2 && blob_ref_equal(&result->blob, &sent.result.blob));
    assert_true(result->examples == LIMIT_EXAMPLES && result->reason == NULL);
    assert_int_equal(result->metrics.count, 2);
    assert_true(result->metrics.items[0].value == 1e-300 && isnan(result->metrics.items[1].value));
    const struct evaluation *evaluation = &got->evaluation;
    assert_true(evaluation->round == 3 && evaluation->base.bytes[0] == 4 &&
                evaluation->examples == 9);
    assert_string_equal(evaluation->failure, "\"é\"");
    assert_string_equal(got->reason, "why");
    assert_string_equal(got->trace, "one\ntwo\n");
    decoded_report_clear(&decoded);
    free(text);
}

static void an_order_comes_back_the_same(void **state)
{
    (void)state;
    struct error err;
    struct order sent = {
        .answers = 1,
        .fingerprint = 2,
        .committed = 3,
        .model = {.layout = {{{1}}, 10}, .frozen = {{{2}}, 20}, .weights = {{{3}}, 30}},
        .evaluate = true,
        .wanted = 4,
        .spent = 5,
        .receipt = {6, {{7}}},
        .schedule = {8, 9, 10, {11.5, 12.5, 13}},
        .rejection = "holds NaN",
        .why = "waiting"};
    for (sent.kind = 0; sent.kind < ORDER_COUNT; sent.kind++) {
        char *text;
        struct decoded_order decoded;
        ASSERT_OK(order_encode(&sent, &text, &err));
        ASSERT_OK(order_decode(text, strlen(text), &decoded, &err));
        const struct order *got = &decoded.order;
        assert_true(got->answers == 1 && got->fingerprint == 2 && got->kind == sent.kind);
        assert_true(got->committed == 3 && got->evaluate && got->wanted == 4 && got->spent == 5);
        assert_memory_equal(&got->model, &sent.model, sizeof sent.model);
        assert_true(got->receipt.round == 6 && got->receipt.update.bytes[0] == 7);
        const struct schedule *schedule = &got->schedule;
        assert_true(schedule->steps == 8 && schedule->examples == 9 && schedule->interval_ms == 10);
        assert_true(schedule->others.examples == 11.5 && schedule->others.per_s == 12.5 &&
                    schedule->others.unmeasured == 13);
        assert_string_equal(got->rejection, "holds NaN");
        assert_string_equal(got->why, "waiting");
        decoded_order_clear(&decoded);
        free(text);
    }
}

static void unknown_keys_are_skipped_and_missing_ones_are_zero(void **state)
{
    (void)state;
    struct error err;
    static const char text[] = "{\"sequence\":1,\"news\":[{}],\"result\":null}";
    struct decoded_report report;
    struct decoded_order order;
    ASSERT_OK(report_decode(text, strlen(text), &report, &err));
    assert_true(report.report.result.kind == RESULT_NONE && report.report.reason == NULL);
    ASSERT_OK(order_decode(text, strlen(text), &order, &err));
    assert_int_equal(order.order.kind, ORDER_WAIT);
    assert_string_equal(order.order.why, "");
    decoded_report_clear(&report);
    decoded_order_clear(&order);
}

struct refusal {
    const char *text;
    const char *key;
};

static void a_bad_report_is_refused_by_key(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {"", "\"body\""},
        {"[]", "\"body\""},
        {"{\"sequence\":1", "\"body\""},
        {"{}", "\"sequence\""},
        {"{\"sequence\":-1}", "\"sequence\""},
        {"{\"sequence\":1.0}", "\"sequence\""},
        {"{\"sequence\":1,\"activity\":\"resting\"}", "\"activity\""},
        {"{\"sequence\":1,\"working_on\":4294967297}", "\"working_on\""},
        {"{\"sequence\":1,\"layout\":\"00\"}", "\"layout\""},
        {"{\"sequence\":1,\"progress\":{\"per_s\":-1}}", "\"per_s\""},
        {"{\"sequence\":1,\"retired\":1}", "\"retired\""},
        {"{\"sequence\":1,\"reason\":5}", "\"reason\""},
        {"{\"sequence\":1,\"result\":{\"kind\":\"skip\"}}", "\"serial\""},
        {"{\"sequence\":1,\"result\":{\"kind\":\"update\",\"serial\":1}}", "\"blob\""},
        {"{\"sequence\":1,\"result\":{\"kind\":\"skip\",\"serial\":1,\"blob\":" BLOB "}}",
         "\"blob\""},
        {"{\"sequence\":1,\"evaluation\":{\"examples\":1099511627777}}", "\"examples\""},
        {"{\"sequence\":1,\"evaluation\":{\"metrics\":{\"loss\":\"low\"}}}", "\"metrics\""},
    };
    struct error err;
    struct decoded_report decoded;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_FAILS(report_decode(cases[i].text, strlen(cases[i].text), &decoded, &err),
                     STATUS_INVALID, cases[i].key);
        decoded_report_clear(&decoded);
    }
    char text[2 * REASON_SIZE] = "";
    text_append(text, sizeof text, "{\"sequence\":1,\"reason\":\"%*s\"}", REASON_SIZE, "");
    ASSERT_FAILS(report_decode(text, strlen(text), &decoded, &err), STATUS_INVALID, "\"reason\"");
    decoded_report_clear(&decoded);
}

static void a_bad_order_is_refused_by_key(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {"null", "\"body\""},
        {"{\"kind\":\"run\"}", "\"kind\""},
        {"{\"receipt\":{\"update\":7}}", "\"receipt\""},
        {"{\"kind\":\"train\"}", "\"model\""},
        {"{\"evaluate\":true}", "\"model\""},
        {"{\"model\":{\"weights\":" BLOB "}}", "\"model\""},
        {"{\"model\":{\"layout\":{\"digest\":" DIGEST ",\"size\":-1}}}", "\"model\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct decoded_order decoded;
        ASSERT_FAILS(order_decode(cases[i].text, strlen(cases[i].text), &decoded, &err),
                     STATUS_INVALID, cases[i].key);
        decoded_order_clear(&decoded);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_report_comes_back_the_same),
        cmocka_unit_test(an_order_comes_back_the_same),
        cmocka_unit_test(unknown_keys_are_skipped_and_missing_ones_are_zero),
        cmocka_unit_test(a_bad_report_is_refused_by_key),
        cmocka_unit_test(a_bad_order_is_refused_by_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
