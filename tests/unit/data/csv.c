#include "reading.h"

#include <iconv.h>

#define CLEAN "Größe,blood pressure,label\n1.5,-1200,0\n2.25,80,1\n"

static void assert_clean(const struct dataset *dataset, const char *text)
{
    static const float values[] = {-1200, 1.5F, 80, 2.25F};
    REQUIRE(dataset->count == 2 && dataset->width == 2 && dataset->rank == 1, "shape: %s", text);
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        REQUIRE(dataset->values[i] == values[i], "value %zu: %s", i, text);
    }
    ASSERT_ITEMS(dataset->labels, uint32_t, 0, 1);
    assert_string_equal(dataset->columns.names[0], "blood_pressure");
    assert_string_equal(dataset->columns.names[1], "grösse");
}

static void test_every_way_of_saving_gives_the_clean_table(void **state)
{
    (void)state;
    static const char *const texts[] = {
        CLEAN,
        "\uFEFF" CLEAN,
        CLEAN "\n \n,,\n\x1A",
        "Study 4\n\nExported,2024-01-02\n# columns: Größe,blood pressure,label\n" CLEAN,
        "\"Heart\" study, ward 3, all patients, 2024\nInputs,,Label\n" CLEAN "# the end\n",
        "# " CLEAN,
        "Größe,blood pressure,label\r\n1.5,-1200,0\r\n2.25,80,1",
        "Größe,blood pressure,label\r1.5,-1200,0\r\r2.25,80,1\r",
        "Größe;blood pressure;label\n1,5;-1.200;0\n2,25;80;1\n",
        "Größe;blood pressure;label\n1,5;\u22121\u00A0200,0;0,0\n2,25;+80;1,0\n",
        "Größe\tblood pressure\tlabel\t\n1.5\t-1,200\t0\t\n\t\t\t\n2.25\t80\t1\t\n",
        "|Größe|blood pressure|label|\n| 1.5 | -1'200 | 0 |\n| 225e-2 | 8E+1 | 1 |\n",
        "sep=;\nGröße;blood pressure;label\n1.5;-1200;0\n2.25;80;1\n",
        "\"Größe\", \"blood\npressure\" ,\"label\"\n\"1,5\",\"-1200\",\"0\"\n\"2,25\",80,1\n",
        "LABEL,Blood-_Pressure , GRO\u0308SSE\nfalse,-1200,\u00A01.5\nYes,80,2.25\u00A0\n",
        "Größe,,blood pressure,label,,\n1.5,,-1200,0\n2.25,,80,1,,,,\n",
        "Größe,blood pressure,label\n1.5,-1200,0\n\uFEFFgröße,Blood Pressure,Label\n2.25,80,1\n",
        "Gr\366\337e,blood pressure,label\n1.5,\2261200,0\n2.25,80,1\n",
        ",Größe,blood pressure,label\n0,1.5,-1200,0\n1,2.25,80,1\n",
        "\"\",Unnamed: 0,Größe,blood pressure,label\n\"a\",7,1.5,-1200,0\n\"b\",3,2.25,80,1\n",
        "Note,Größe,blood pressure,label\n\"a, \"\"b\"\";\nc\",1.5,-1200,0\n5\" tall,2.25,80,1\n",
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_CLASSES);
    reading.spec.ignore = NAMES("note", "not there");
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        ASSERT_OK(read_text(&reading, texts[i], &err));
        assert_clean(reading.dataset, texts[i]);
    }
    reading_clear(&reading);
}

static void test_wide_encodings_with_and_without_a_mark(void **state)
{
    (void)state;
    static const struct {
        const char *encoding;
        char *text;
    } cases[] = {
        {"UTF-16LE", CLEAN},          {"UTF-16BE", CLEAN},          {"UTF-16LE", "\uFEFF" CLEAN},
        {"UTF-16BE", "\uFEFF" CLEAN}, {"UTF-32LE", "\uFEFF" CLEAN}, {"UTF-32BE", "\uFEFF" CLEAN},
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_CLASSES);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char bytes[512];
        char *from = cases[i].text;
        char *to = bytes;
        size_t left = strlen(from);
        size_t room = sizeof bytes;
        iconv_t converter = iconv_open(cases[i].encoding, "UTF-8");
        assert_int_equal(iconv(converter, &from, &left, &to, &room), 0);
        iconv_close(converter);
        ASSERT_OK(read_bytes(&reading, bytes, sizeof bytes - room, &err));
        assert_clean(reading.dataset, cases[i].encoding);
        ASSERT_FAILS(read_bytes(&reading, bytes, sizeof bytes - room - 1, &err), STATUS_INVALID,
                     "line 3 is not text in UTF-");
    }
    static const char damaged[] = "a,label\n1,0\n2\0,1\n";
    ASSERT_FAILS(read_bytes(&reading, damaged, sizeof damaged - 1, &err), STATUS_INVALID,
                 "line 3 holds a zero byte");
}

static void test_gzip_of_several_streams_whatever_its_name(void **state)
{
    char path[PATH_MAX];
    struct reading reading;
    struct error err;
    ASSERT_OK(path_join(path, *state, "table.npz", &err));
    reading_start(&reading, path, ANSWERS_CLASSES);
    write_gzip(path, "wb", CLEAN, 20);
    write_gzip(path, "ab", &CLEAN[20], strlen(CLEAN) - 20);
    ASSERT_OK(read_path(&reading, &err));
    assert_clean(reading.dataset, "gzip");
    assert_false(dataset_has_test_part(path));

    char *bytes;
    size_t size;
    ASSERT_OK(file_read(path, MIB, &bytes, &size, &err));
    ASSERT_FAILS(read_bytes(&reading, bytes, size - 1, &err), STATUS_INVALID, "cut short");
    bytes[size - 5] ^= 1;
    ASSERT_FAILS(read_bytes(&reading, bytes, size, &err), STATUS_INVALID, "damaged");
    free(bytes);
}

static void test_refusals_name_place_and_remedy(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "a.csv is empty"},
        {"\n,,\n", "a.csv is empty"},
        {"a,label\n", "no rows below its header on line 1"},
        {"1,2,0\n3,4,1\n", "has no header; above line 1"},
        {"1,2,0\na,b,label\n3,4,1\n", "line 1 looks like data"},
        {"label\n1\n", "names no input column"},
        {"a,lable\n1,0\n", "no column \"label\"; did you mean \"lable\"?"},
        {"area,rooms\n1,0\n", "no column \"label\"; it names \"area\", \"rooms\""},
        {"a,b,label\n-,m2,\n1,2,0\n", "line 2 has no number in any input column"},
        {"Title\nx;y;outcome\n1,5;2;0\n", "line 2 has no column \"label\"; it names \"x\", \"y\""},
        {"a b,label,A_B\n1,0,2\n", "columns 1 (\"a b\") and 3 (\"A_B\") have the same name"},
        {"a,b,label\n1,2,0\n1,0\n", "line 3 has 2 cells, but the header on line 1 has 3"},
        {"a,label,\n1,5,0\n", "line 2 has 3 cells, but the header on line 1 has 2"},
        {"a,,label\n1,2,0\n", "line 2 has \"2\" in column 2, which has no name"},
        {",a,label\n0.5,2,0\n", "line 2 has \"0.5\" in column 1, which has no name"},
        {"id,a,label\n\"x,1,0\n\"y,2,1\n", "line 2 opens a quote"},
        {"a,label\n1,0\n2,\"1", "line 3 opens a quote"},
        {"id,a,label\n\"x\r\ny\",1,0\nz,,1\n", "line 4, column \"a\": the cell is empty"},
        {"a,label\nN/A,0\n", "\"N/A\" marks a missing value; fill it in, or set data.missing"},
        {"a,label\n1,\n", "line 2, column \"label\": the cell is empty"},
        {"a,label\n12%,0\n", "line 2, column \"a\": \"12%\" is not a number"},
        {"a,label\n$12,0\n", "data.ignore"},
        {"a,label\n2024-01-02,0\n", "\"2024-01-02\" is not a number"},
        {"a,label\n1.2.2024,0\n", "\"1.2.2024\" is not a number"},
        {"a,label\n0x10,0\n", "\"0x10\" is not a number"},
        {"a,label\n12 34,0\n", "\"12 34\" is not a number"},
        {"a,label\n-inf,0\n", "\"-inf\" is not a finite number"},
        {"a,label\n3.5e38,0\n", "too large for a 32-bit float"},
        {"a;label\n7;0\n1,234;0\n", "line 3, column \"a\": \"1,234\" may have three decimals"},
        {"a\tlabel\n1.234\t0\n", "set data.decimal"},
        {"a,label\n\"1,234\",0\n", "set data.decimal"},
        {"a;label\n1.5;0\n2,5;0\n", "\"2,5\" needs a decimal comma, but \"1.5\" on line 2"},
        {"a,label\n1,0\nSource: the ward\n", "line 3 has 1 cell"},
        {"a,label\n1,0\nSource: the ward,\n", "delete the row if it is a note or a footer"},
        {"id,a,label\nx,1,0\nTOTAL:,1,0\n", "line 3 starts with \"TOTAL:\""},
        {"id,a,label\nP1,1,0\nP2,2,1\nP3,6,0\nKeskiarvo,3,0\n", "line 5 starts with \"Keskiarvo\""},
        {"id,a,label\nx,1,0\ny,2,1\nz,4.5,0\n,7.5,1\n", "line 5 holds the sums"},
        {"%PDF-1.7", "is a PDF"},
        {"PAR1\x15\x04", "is a Parquet file; save the table as CSV"},
        {"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1", "Save As, CSV"},
        {"\1\2\3\4\5\6", "is not a CSV, npz or IDX file"},
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_CLASSES);
    reading.spec.ignore = NAMES("id");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_FAILS(read_text(&reading, cases[i][0], &err), STATUS_INVALID, cases[i][1]);
    }
}

static void test_decimal_mark_comes_from_the_whole_file_or_the_job(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        enum decimal_mark mark;
        float value;
    } cases[] = {
        {"a,label\n1.234,0\n", DECIMAL_AUTO, 1.234F},
        {"a;label\n1.234;0\n0.123;0\n", DECIMAL_AUTO, 1.234F},
        {"a;label\n1.234;0\n1;0,5\n", DECIMAL_AUTO, 1234},
        {"a;label\n1.234;0\n1.000.000;0\n", DECIMAL_AUTO, 1234},
        {"a;label\n1,234;0\n1234,567;0\n", DECIMAL_AUTO, 1.234F},
        {"a;label\n1,234;0\n", DECIMAL_POINT, 1234},
        {"a;label\n1,234;0\n", DECIMAL_COMMA, 1.234F},
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_VALUES);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        reading.spec.decimal = cases[i].mark;
        ASSERT_OK(read_text(&reading, cases[i].text, &err));
        ASSERT_ITEMS(reading.dataset->values, float, cases[i].value);
    }
    ASSERT_FAILS(read_text(&reading, "a;label\n1.5;0\n", &err), STATUS_INVALID,
                 "\"1.5\" is not a number with a decimal comma");
}

static void test_labels_match_by_name_or_value(void **state)
{
    (void)state;
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_CLASSES);
    reading.spec.classes = NAMES("Not sick", "HER2-", "HER2", "1", "-1", "none", "total", "unseen");
    ASSERT_OK(read_text(&reading,
                        "label,a\nNOT_SICK,1\nher2,1\nHer2-,1\n1.0,1\n\u22121,1\nNone,1\nTotal,1\n",
                        &err));
    ASSERT_ITEMS(reading.dataset->labels, uint32_t, 0, 2, 1, 3, 4, 5, 6);
    ASSERT_FAILS(read_text(&reading, "a,label\n1,1\n1,not sik\n", &err), STATUS_INVALID,
                 "line 3: the label \"not sik\" is none of the job's classes; did you mean \"Not");
    reading.request.outputs = 2;
    ASSERT_FAILS(read_text(&reading, CLEAN, &err), STATUS_INVALID, "lists 8 classes");
    reading.spec.classes = NAMES("1", "1.0");
    ASSERT_FAILS(read_text(&reading, CLEAN, &err), STATUS_INVALID, "are the same class");
}

static void test_other_labels_need_classes_in_the_job(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a,label\n1,malignant\n1,benign\n1,Benign\n", "`classes: [benign, malignant]`"},
        {"a,label\n1,\"it's, so\"\n1,0\n", "`classes: [0, 'it''s, so']`"},
        {"a,label\n1,1\n1,2\n", "line 3: the label \"2\" is not a whole number from 0 to 1"},
        {"a,label\n1,1\n1,-1\n", "`classes: [-1, 1]`"},
        {"a,label\n1,0.5\n", "the label \"0.5\" is not a whole number"},
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_CLASSES);
    reading.request.outputs = 2;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_FAILS(read_text(&reading, cases[i][0], &err), STATUS_INVALID, cases[i][1]);
    }
    reading.request.outputs = 0;
    ASSERT_FAILS(read_text(&reading, "a,label\n1,100000\n", &err), STATUS_INVALID, "0 to 99999");
    ASSERT_OK(read_text(&reading, "a,label\n1,99999\n", &err));
    ASSERT_ITEMS(reading.dataset->labels, uint32_t, 99999);
    reading_clear(&reading);
}

static void test_rows_are_dropped_only_on_request_and_never_for_predictions(void **state)
{
    (void)state;
    static const char text[] = "a,b,label\n1,2,0.5\n3,NA,1\n5,6,\n7,8,-2\n";
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_VALUES);
    reading.spec.missing = MISSING_DROP_ROW;
    ASSERT_OK(read_text(&reading, text, &err));
    assert_int_equal(reading.dataset->count, 2);
    ASSERT_ITEMS(reading.dataset->values, float, 1, 2, 7, 8);
    ASSERT_ITEMS(reading.dataset->targets, float, 0.5F, -2);
    assert_non_null(
        strstr(reading.log, "dropped 2 of 4 rows for a missing value, first on line 3"));
    ASSERT_FAILS(read_text(&reading, "a,label\n,1\n", &err), STATUS_INVALID, "none is left");
    ASSERT_FAILS(read_text(&reading, "a,label\n1,1\n2,\n4,1\n8,1\n15,3\n", &err), STATUS_INVALID,
                 "line 6 holds the sums");

    reading.request.answers = ANSWERS_NONE;
    ASSERT_FAILS(read_text(&reading, text, &err), STATUS_INVALID, "line 3, column \"b\"");
    ASSERT_FAILS(read_text(&reading, "a\n1\n\n2\n", &err), STATUS_INVALID, "line 3, column \"a\"");
    ASSERT_OK(read_text(&reading, "a,label\n1,\n,\n2,anything\n", &err));
    ASSERT_ITEMS(reading.dataset->values, float, 1, 2);
    assert_null(reading.dataset->targets);
    assert_non_null(strstr(reading.log, "line 3, get no prediction"));
    reading_clear(&reading);
}

static void test_named_inputs_are_taken_in_their_order(void **state)
{
    (void)state;
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_VALUES);
    reading.spec.label = "Days in ward";
    reading.spec.features = NAMES("Weight", "Age");
    ASSERT_OK(read_text(&reading, "age,name,days_in_ward,weight\n40,Kim,3,70\n", &err));
    ASSERT_ITEMS(reading.dataset->values, float, 70, 40);
    ASSERT_ITEMS(reading.dataset->targets, float, 3);
    ASSERT_FAILS(read_text(&reading, "age,days in ward,wieght\n1,2,3\n", &err), STATUS_INVALID,
                 "no column \"Weight\"; did you mean \"wieght\"?");

    reading.request.answers = ANSWERS_NONE;
    reading.request.columns = NAMES("1", "0");
    ASSERT_OK(read_text(&reading, "0,1,2\n0,1,2\n", &err));
    ASSERT_ITEMS(reading.dataset->values, float, 1, 0);
    reading_clear(&reading);
}

static void test_an_index_is_never_a_silent_input(void **state)
{
    (void)state;
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_CLASSES);
    char text[256] = ",X,label\n";
    for (int row = 0; row < 10; row++) {
        text_append(text, sizeof text, "%d,%d,0\n", row, row + 1);
    }
    ASSERT_OK(read_text(&reading, text, &err));
    assert_int_equal(reading.dataset->width, 1);
    assert_non_null(strstr(reading.log, "column 1 has no name"));
    assert_non_null(strstr(reading.log, "\"X\" only counts the rows"));

    /* The last row of this truth table is the sum of the others by chance. */
    ASSERT_OK(read_text(&reading, "a,b,label\n0,0,0\n0,1,0\n1,0,0\n1,1,1\n", &err));
    assert_string_equal(reading.log, "");
    reading_clear(&reading);
}

static char *wide_table(int inputs)
{
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    REQUIRE(file != NULL, "out of memory");
    for (int i = inputs; i > 0; i--) {
        (void)fprintf(file, "g%06d,", i);
    }
    (void)fputs("label\n", file);
    for (int i = inputs; i > 0; i--) {
        (void)fprintf(file, "%d,", i);
    }
    (void)fputs("0\n", file);
    assert_int_equal(fclose(file), 0);
    return text;
}

static void test_the_widest_table(void **state)
{
    (void)state;
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_CLASSES);
    char *text = wide_table(LIMIT_COLUMNS + 1);
    ASSERT_FAILS(read_text(&reading, text, &err), STATUS_INVALID, "limit of 100000 input columns");
    reading.spec.ignore = NAMES("g100001");
    ASSERT_OK(read_text(&reading, text, &err));
    assert_int_equal(reading.dataset->width, LIMIT_COLUMNS);
    for (size_t i = 0; i < LIMIT_COLUMNS; i++) {
        assert_true(reading.dataset->values[i] == (float)(i + 1));
    }
    free(text);
    reading_clear(&reading);
}

static void test_selection_keeps_rows_together(void **state)
{
    (void)state;
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.csv", ANSWERS_CLASSES);
    ASSERT_OK(
        read_text(&reading, "Größe,blood pressure,label\n2.25,80,1\n9,9,2\n1.5,-1200,0", &err));
    struct dataset *chosen;
    ASSERT_OK(dataset_select(reading.dataset, (uint32_t[]){2, 0}, 2, &chosen, &err));
    reading_clear(&reading);
    assert_clean(chosen, "selection");
    float batch[4];
    dataset_gather(chosen, (uint32_t[]){1, 0}, 2, batch);
    ASSERT_ITEMS(batch, float, 80, 2.25F, -1200, 1.5F);
    dataset_destroy(chosen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_way_of_saving_gives_the_clean_table),
        cmocka_unit_test(test_wide_encodings_with_and_without_a_mark),
        SCRATCH_TEST(test_gzip_of_several_streams_whatever_its_name),
        cmocka_unit_test(test_refusals_name_place_and_remedy),
        cmocka_unit_test(test_decimal_mark_comes_from_the_whole_file_or_the_job),
        cmocka_unit_test(test_labels_match_by_name_or_value),
        cmocka_unit_test(test_other_labels_need_classes_in_the_job),
        cmocka_unit_test(test_rows_are_dropped_only_on_request_and_never_for_predictions),
        cmocka_unit_test(test_named_inputs_are_taken_in_their_order),
        cmocka_unit_test(test_an_index_is_never_a_silent_input),
        cmocka_unit_test(test_the_widest_table),
        cmocka_unit_test(test_selection_keeps_rows_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
