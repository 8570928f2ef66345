#include "support.h"

#include <errno.h>
#include <math.h>

#include "base/log.h"
#include "base/random.h"
#include "base/site_name.h"

static void ranks_order_sites_as_their_names_do(void **state)
{
    (void)state;
    const uint32_t numbers[] = {1,  2,   9,   10,        11,         19,        20,
                                99, 100, 101, 999999999, 1000000000, UINT32_MAX};
    for (size_t pair = 0; pair < COUNT_OF(numbers) * COUNT_OF(numbers); pair++) {
        uint32_t a = numbers[pair / COUNT_OF(numbers)] - 1;
        uint32_t b = numbers[pair % COUNT_OF(numbers)] - 1;
        char names[2][NAME_SIZE];
        assert_int_equal(site_name_rank(a) < site_name_rank(b),
                         strcmp(site_name_of(a, names[0]), site_name_of(b, names[1])) < 0);
        assert_true(site_name_parse(names[0], &b) && b == a);
    }
}

static void names_follow_the_rule(void **state)
{
    (void)state;
    static const char *const bad[] = {"", "-a", ".a", "_a", "a b", "a/b", "é", "a\n"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(name_is_valid(bad[i]));
    }
    assert_true(name_is_valid("9Clinic_a.b-c"));
    char name[NAME_SIZE + 1] = "";
    assert_true(name_is_valid(memset(name, 'a', LIMIT_NAME_BYTES)));
    assert_false(name_is_valid(memset(name, 'a', NAME_SIZE)));
}

static void cuts_between_characters(void **state)
{
    (void)state;
    static const char *const kept[] = {"", "a", "a", "aé", "aé", "aé", "aé", "aé😀"};
    for (size_t size = 1; size <= COUNT_OF(kept); size++) {
        char out[8];
        text_copy(out, size, "aé😀");
        assert_string_equal(out, kept[size - 1]);
        out[0] = '\0';
        text_append(out, size, "a");
        text_append(out, size, "%s", "é😀");
        assert_string_equal(out, kept[size - 1]);
    }
}

static void knows_utf8(void **state)
{
    (void)state;
    static const char *const bad[] = {
        "\x80", "\xc0\xaf", "\xc3", "\xc3(", "\xe0\x80\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(text_is_utf8(bad[i], strlen(bad[i])));
    }
    assert_true(text_is_utf8("aé€😀", 10));
}

static void cleaning_makes_one_inert_line(void **state)
{
    (void)state;
    char once[200];
    char twice[200];
    const char override[] = {'\xe2', '\x80', '\xae', '\0'};
    text_clean(once, sizeof once, "é\n\r\t\x1b[0m\xc2\x9b\xff");
    assert_string_equal(once, "é\\n\\r\\t\\x1b[0m\\u009b\\xff");
    text_clean(once, sizeof once, override);
    assert_string_equal(once, "\\u202e");
    text_clean(once, sizeof once, "\xd8\x9c\xe2\x80\x8e\xe2\x80\x8f");
    assert_string_equal(once, "\\u061c\\u200e\\u200f");
    struct rng rng = {1};
    for (int trial = 0; trial < 2000; trial++) {
        uint64_t raw[] = {rng_next(&rng), rng_next(&rng), 0};
        text_clean(once, 1 + rng_below(&rng, 70), (const char *)raw);
        text_clean(twice, sizeof twice, once);
        assert_string_equal(once, twice);
        assert_true(text_is_utf8(once, strlen(once)));
        assert_null(strpbrk(once, "\n\r\x1b\x7f"));
    }
}

static void suggests_only_near_words(void **state)
{
    (void)state;
    static const char *const keys[] = {"rounds", "quorum", "seed", "lr"};
    assert_string_equal(text_nearest("qourum", keys, 4), "quorum");
    assert_string_equal(text_nearest("ROUND", keys, 4), "rounds");
    assert_null(text_nearest("hospital", keys, 4));
    assert_null(text_nearest("x", keys, 4));
}

static void numbers_are_whole_strings(void **state)
{
    (void)state;
    static const char *const bad[] = {"", " 1", "1 ", "1,5", "0x10", "1e", "nan(1)", "."};
    double value;
    uint64_t count;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(text_to_double(bad[i], &value));
        assert_false(text_to_u64(bad[i], &count));
    }
    assert_true(text_to_double("-3e-3", &value) && value == -0.003);
    assert_true(text_to_double("1.", &value) && value == 1);
    assert_true(text_to_u64("18446744073709551615", &count) && count == UINT64_MAX);
    assert_false(text_to_u64("18446744073709551616", &count));
    assert_false(text_to_u64("-1", &count));
}

static void doubles_read_back_exactly(void **state)
{
    (void)state;
    char text[DOUBLE_TEXT_SIZE];
    assert_string_equal(text_from_double(0.1, text), "0.1");
    assert_string_equal(text_from_double(1e-300, text), "1e-300");
    assert_string_equal(text_from_double(-INFINITY, text), "-Infinity");
    assert_string_equal(text_from_double(NAN, text), "NaN");
    struct rng rng = {2};
    for (int trial = 0; trial < 5000; trial++) {
        uint64_t bits = rng_next(&rng);
        double value;
        double back;
        memcpy(&value, &bits, sizeof value);
        assert_true(text_to_double(text_from_double(value, text), &back));
        assert_true(isnan(value) ? isnan(back) : back == value);
    }
}

static void sizes_are_decimal(void **state)
{
    (void)state;
    char text[BYTES_TEXT_SIZE];
    assert_string_equal(text_from_bytes(999, text), "999 B");
    assert_string_equal(text_from_bytes(102400000, text), "102.4 MB");
    assert_string_equal(text_from_bytes(UINT64_MAX, text), "18.4 EB");
}

static void errors_gain_context_and_a_remedy(void **state)
{
    (void)state;
    struct error err;
    errno = ENOSPC;
    ASSERT_FAILS(FAIL_ERRNO(&err, "cannot write %s", "a\nb"), STATUS_NO_SPACE, "the disk is full");
    assert_int_equal(errno, ENOSPC);
    ASSERT_FAILS(FAIL(&err, STATUS_FAILED, "round 3: %s", err.message), STATUS_FAILED,
                 "round 3: cannot write a\\nb: ");
}

static void keep_line(void *context, enum log_level level, const char *site, const char *line)
{
    text_append(context, 100, "%d %s %s", level, site, line);
}

static void log_lines_are_clean(void **state)
{
    (void)state;
    char kept[100] = "";
    log_write(&(struct logger){keep_line, kept}, LOG_WARNING, "a", "said %s", "x\ny");
    log_write(&(struct logger){NULL, kept}, LOG_ERROR, "a", "unheard");
    assert_string_equal(kept, "2 a said x\\ny");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_order_sites_as_their_names_do),
        cmocka_unit_test(names_follow_the_rule),
        cmocka_unit_test(cuts_between_characters),
        cmocka_unit_test(knows_utf8),
        cmocka_unit_test(cleaning_makes_one_inert_line),
        cmocka_unit_test(suggests_only_near_words),
        cmocka_unit_test(numbers_are_whole_strings),
        cmocka_unit_test(doubles_read_back_exactly),
        cmocka_unit_test(sizes_are_decimal),
        cmocka_unit_test(errors_gain_context_and_a_remedy),
        cmocka_unit_test(log_lines_are_clean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
