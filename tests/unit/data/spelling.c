#include "support.h"

#include "data/spelling.h"

static void test_normal_spellings(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {" Blood -_ Pressure\u00A0", "blood_pressure"},
        {"mean\r\nradius", "mean_radius"},
        {"\uFEFFid\u200B", "id"},
        {"HER2 \u2212 ", "her2-"},
        {"-1", "-1"},
        {"ÂGE", "âge"},
        {"A\u0302ge", "âge"},
        {"STRAẞE", "strasse"},
        {"ŁÓDŹ ČŘŠ ŐĞ İı Ÿ", "łódź_čřš_őğ_ii_ÿ"},
        {"ΒΆΡΟΣ", "βάροσ"},
        {"βα\u0301ρος", "βάροσ"},
        {"ВОЗРАСТ Ё И\u0306", "возраст_ё_й"},
        {"\u00B5g", "\u03BCg"},
        {"Ａｇｅ＿１", "age_1"},
        {"年齢 😀 \xFF", "年齢_😀_\xFF"},
        {"   ", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *spelling = spelling_create(cases[i][0]);
        assert_string_equal(spelling, cases[i][1]);
        spelling_write(spelling, spelling);
        assert_string_equal(spelling, cases[i][1]);
        free(spelling);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_normal_spellings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
