#include "support.h"

#include "base/clock.h"

static void durations_are_read(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t ms;
    } good[] = {{"500ms", 500},
                {"1.5s", 1500},
                {"10m", 600000},
                {"2 min", 120000},
                {"1h30m", 5400000},
                {"0s", 0},
                {"366d", LIMIT_DURATION_MS}};
    static const char *const bad[] = {
        "",       "5",    "s",    "-1s",  "1x",
        "1.2.3s", "1h30", "367d", "1e3s", "999999999999999999999999999s"};
    int64_t ms;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(duration_parse(good[i].text, &ms));
        assert_int_equal(ms, good[i].ms);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(duration_parse(bad[i], &ms));
    }
}

static void durations_are_written(void **state)
{
    (void)state;
    static const struct {
        int64_t ms;
        const char *text;
    } cases[] = {{-5, "0ms"},    {800, "800ms"},    {4250, "4.2s"},  {4000, "4s"},
                 {21900, "21s"}, {250000, "4m10s"}, {3600000, "1h"}, {7500000, "2h5m"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[DURATION_TEXT_SIZE];
        assert_string_equal(duration_format(cases[i].ms, text), cases[i].text);
    }
}

static void the_awake_clock_skips_a_long_stop(void **state)
{
    (void)state;
    struct awake_clock clock = {0};
    assert_int_equal(awake_clock_read(&clock), 0);
    clock.read_at_ms -= 3600000;
    assert_int_equal(awake_clock_read(&clock), 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_are_read),
        cmocka_unit_test(durations_are_written),
        cmocka_unit_test(the_awake_clock_skips_a_long_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
