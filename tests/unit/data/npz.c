#include "reading.h"

#include <zip.h>

#define BYTES(text) text, sizeof(text) - 1

struct array {
    const char *name;
    const char *descr;
    const char *shape;
    const char *data;
    size_t size;
    bool fortran;
};

static char *make_npy(const struct array *array, int version, size_t *out_size)
{
    char header[200] = "";
    text_append(header, sizeof header, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }  \n",
                array->descr, array->fortran ? "True" : "False", array->shape);
    size_t start = version == 1 ? 10 : 12;
    size_t length = strlen(header);
    *out_size = start + length + array->size;
    char *bytes = calloc(*out_size + 1, 1);
    REQUIRE(bytes != NULL, "out of memory");
    (void)snprintf(bytes, 10, "\x93NUMPY%c%c%c", version, 0, (int)length);
    memcpy(bytes + start, header, length + 1);
    memcpy(bytes + start + length, array->data, array->size);
    return bytes;
}

static enum status read_npy(struct reading *reading, const struct array *array, int version,
                            struct error *err)
{
    size_t size;
    char *bytes = make_npy(array, version, &size);
    enum status status = read_bytes(reading, bytes, size, err);
    free(bytes);
    return status;
}

static void write_npz(const char *path, const struct array *arrays, size_t count, int method)
{
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    assert_non_null(zip);
    char *members[4] = {NULL};
    REQUIRE(count <= COUNT_OF(members), "too many members");
    for (size_t i = 0; i < count; i++) {
        size_t size;
        members[i] = make_npy(&arrays[i], 1, &size);
        zip_source_t *source = zip_source_buffer(zip, members[i], size, 0);
        assert_int_equal(zip_file_add(zip, arrays[i].name, source, 0), i);
        assert_int_equal(zip_set_file_compression(zip, i, method, 0), 0);
    }
    assert_int_equal(zip_close(zip), 0);
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        free(members[i]);
    }
}

static enum status read_pair(struct reading *reading, struct array x, struct array y,
                             struct error *err)
{
    write_npz(reading->request.path, (struct array[]){x, y}, 2, ZIP_CM_DEFLATE);
    return read_path(reading, err);
}

static void test_every_type_in_every_version(void **state)
{
    (void)state;
    static const struct {
        struct array array;
        float values[2];
    } cases[] = {
        {{"", "'<f2'", "(2,)", BYTES("\0\xBE\1\0"), false}, {-1.5F, 0x1p-24F}},
        {{"", "'>f2'", "(2,)", BYTES("\x7B\xFF\4\0"), false}, {65504, 0x1p-14F}},
        {{"", "'<f4'", "(2L,)", BYTES("\0\0\xC0\x3F\0\0\0\xC0"), false}, {1.5F, -2}},
        {{"", "'>f8'", "(2,)", BYTES("\x40\4\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), false}, {2.5F, 0}},
        {{"", "'|i1'", "(2,)", BYTES("\x80\x7F"), false}, {-128, 127}},
        {{"", "'|u1'", "(1, 2)", BYTES("\x80\xFF"), false}, {128, 255}},
        {{"", "'|b1'", "(2,)", BYTES("\1\0"), false}, {1, 0}},
        {{"", "'<i2'", "(2,)", BYTES("\xFE\xFF\0\1"), false}, {-2, 256}},
        {{"", "'>u4'", "(2,)", BYTES("\x80\0\0\0\0\0\0\3"), false}, {0x1p31F, 3}},
        {{"", "'<i8'", "(2,)", BYTES("\0\0\0\0\0\0\0\x80\5\0\0\0\0\0\0\0"), false}, {-0x1p63F, 5}},
        {{"", "'<u8'", "(2,)", BYTES("\0\0\0\0\0\0\0\x80\5\0\0\0\0\0\0\0"), false}, {0x1p63F, 5}},
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.npy", ANSWERS_NONE);
    for (size_t i = 0; i < 3 * COUNT_OF(cases); i++) {
        ASSERT_OK(read_npy(&reading, &cases[i / 3].array, 1 + (int)(i % 3), &err));
        assert_memory_equal(reading.dataset->values, cases[i / 3].values, 2 * sizeof(float));
    }
    reading.request.columns = NAMES("age");
    ASSERT_FAILS(read_npy(&reading, &cases[0].array, 1, &err), STATUS_INVALID, "no column names");
    reading.request.answers = ANSWERS_CLASSES;
    ASSERT_FAILS(read_npy(&reading, &cases[0].array, 1, &err), STATUS_INVALID, "without labels");
}

static void test_layouts(void **state)
{
    (void)state;
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.npy", ANSWERS_NONE);
    struct array array = {"", "'|u1'", "(2, 5)", BYTES("\0\1\2\3\4\5\6\7\x08\x09"), true};
    ASSERT_OK(read_npy(&reading, &array, 1, &err));
    ASSERT_ITEMS(reading.dataset->values, float, 0, 2, 4, 6, 8, 1, 3, 5, 7, 9);

    array.shape = "(1, 2, 5)";
    ASSERT_OK(read_npy(&reading, &array, 1, &err));
    ASSERT_ITEMS(reading.dataset->shape, uint32_t, 1, 2, 5);
    ASSERT_ITEMS(reading.dataset->pixels, uint8_t, 0, 2, 4, 6, 8, 1, 3, 5, 7, 9);

    array.fortran = false;
    array.shape = "(1, 2, 1, 5)";
    ASSERT_OK(read_npy(&reading, &array, 1, &err));
    ASSERT_ITEMS(reading.dataset->shape, uint32_t, 2, 1, 5);
    ASSERT_ITEMS(reading.dataset->pixels, uint8_t, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9);

    array.shape = "(1, 5, 1, 2)";
    ASSERT_OK(read_npy(&reading, &array, 1, &err));
    ASSERT_ITEMS(reading.dataset->shape, uint32_t, 2, 5, 1);
    ASSERT_ITEMS(reading.dataset->pixels, uint8_t, 0, 2, 4, 6, 8, 1, 3, 5, 7, 9);
    assert_non_null(strstr(reading.log, "as height, width, channels"));
    reading_clear(&reading);
}

static void test_bad_arrays(void **state)
{
    (void)state;
    static const struct array arrays[] = {
        {"Python objects", "'|O'", "(1,)", BYTES("\x80\4"), false},
        {"records", "[('a', '|u1')]", "(1,)", BYTES("\1"), false},
        {"the type \"<c8\"", "'<c8'", "(1,)", BYTES("12345678"), false},
        {"holds text", "'|S1'", "(1,)", BYTES("a"), false},
        {"0 dimensions", "'|u1'", "()", BYTES("\1"), false},
        {"5 dimensions", "'|u1'", "(1, 1, 1, 1, 1)", BYTES("\1"), false},
        {"npy header", "'|u1'", "(-1,)", BYTES("\1"), false},
        {"empty array", "'|u1'", "(0, 3)", BYTES(""), false},
        {"cut short", "'<f4'", "(1000000000,)", BYTES("1234"), false},
        {"larger than the limit", "'<f8'", "(2147483648, 4294967295)", BYTES(""), false},
        {"example 2 holds -Infinity", "'<f2'", "(2,)", BYTES("\0\0\0\xFC"), false},
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a.npy", ANSWERS_NONE);
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        ASSERT_FAILS(read_npy(&reading, &arrays[i], 1, &err), STATUS_INVALID, arrays[i].name);
    }
}

static void test_members_and_parts(void **state)
{
    static const struct array arrays[] = {
        {"X_train.npy", "'|i1'", "(1,)", BYTES("\1"), false},
        {"y_train.npy", "'|i1'", "(1,)", BYTES("\2"), false},
        {"x_test.npy", "'|i1'", "(1,)", BYTES("\3"), false},
        {"Y_TEST.npy", "'|i1'", "(1, 1)", BYTES("\4"), false},
        {"arr_0.npy", "'|i1'", "(1,)", BYTES("\5"), false},
        {"arr_1.npy", "'|i1'", "(1,)", BYTES("\6"), false},
        {"[Content_Types].xml", "", "", BYTES(""), false},
    };
    char path[PATH_MAX];
    struct reading reading;
    struct error err;
    ASSERT_OK(path_join(path, *state, "data", &err));
    reading_start(&reading, path, ANSWERS_CLASSES);
    write_npz(path, arrays, 4, ZIP_CM_STORE);
    assert_true(dataset_has_test_part(path));
    ASSERT_OK(read_path(&reading, &err));
    assert_true(reading.dataset->values[0] == 1 && reading.dataset->labels[0] == 2);
    reading.request.part = DATA_TEST;
    ASSERT_OK(read_path(&reading, &err));
    assert_true(reading.dataset->values[0] == 3 && reading.dataset->labels[0] == 4);

    ASSERT_OK(read_pair(&reading, arrays[4], arrays[5], &err));
    assert_true(reading.dataset->values[0] == 5 && reading.dataset->labels[0] == 6);
    assert_false(dataset_has_test_part(path));
    ASSERT_FAILS(read_pair(&reading, arrays[0], arrays[1], &err), STATUS_INVALID,
                 "holds X_train.npy, y_train.npy but no x or x_test");
    ASSERT_FAILS(read_pair(&reading, arrays[4], arrays[1], &err), STATUS_INVALID, "no arr_1.npy");
    write_npz(path, &arrays[6], 1, ZIP_CM_DEFLATE);
    ASSERT_FAILS(read_path(&reading, &err), STATUS_INVALID, "Save As, CSV");
}

static void test_answers(void **state)
{
    static const struct array x = {"x.npy", "'|i1'", "(2,)", BYTES("\1\2"), false};
    static const struct array wide = {"y.npy", "'<U1'", "(2,)", BYTES("\xC9\0\0\0b\0\0\0"), false};
    static const struct array narrow = {"y.npy", "'|S3'", "(2,)", BYTES("B\0\0007.0"), false};
    static const struct array pairs = {"y.npy", "'|i1'", "(2, 2)", BYTES("\1\2\3\4"), true};
    char path[PATH_MAX];
    struct reading reading;
    struct error err;
    ASSERT_OK(path_join(path, *state, "data.npz", &err));
    reading_start(&reading, path, ANSWERS_CLASSES);
    ASSERT_FAILS(read_pair(&reading, x, wide, &err), STATUS_INVALID, "`classes: [b, É]`");
    ASSERT_FAILS(read_pair(&reading, x, pairs, &err), STATUS_INVALID, "argmax");
    reading.spec.classes = NAMES("7", "b", "é");
    ASSERT_OK(read_pair(&reading, x, wide, &err));
    ASSERT_ITEMS(reading.dataset->labels, uint32_t, 2, 1);
    ASSERT_OK(read_pair(&reading, x, narrow, &err));
    ASSERT_ITEMS(reading.dataset->labels, uint32_t, 1, 0);

    reading.request.answers = ANSWERS_VALUES;
    reading.request.outputs = 3;
    ASSERT_FAILS(read_pair(&reading, x, pairs, &err), STATUS_INVALID, "model has 3 outputs");
    reading.request.outputs = 2;
    ASSERT_OK(read_pair(&reading, x, pairs, &err));
    struct dataset *chosen;
    ASSERT_OK(dataset_select(reading.dataset, (uint32_t[]){1, 0}, 2, &chosen, &err));
    ASSERT_ITEMS(chosen->targets, float, 2, 4, 1, 3);
    dataset_destroy(chosen);
    reading_clear(&reading);
}

static void test_damaged_and_lying_archives(void **state)
{
    static const char zeros[40000];
    struct array x = {"x.npy", "'|i1'", "(40000,)", zeros, sizeof zeros, false};
    char path[PATH_MAX];
    char *bytes;
    size_t size;
    struct reading reading;
    struct error err;
    ASSERT_OK(path_join(path, *state, "data.npz", &err));
    reading_start(&reading, path, ANSWERS_NONE);
    write_npz(path, &x, 1, ZIP_CM_STORE);
    ASSERT_OK(file_read(path, MIB, &bytes, &size, &err));
    ASSERT_OK(read_bytes(&reading, bytes, size, &err));
    ASSERT_FAILS(read_bytes(&reading, bytes, size / 2, &err), STATUS_INVALID, "cannot be unpacked");
    bytes[size / 2] = 1;
    ASSERT_FAILS(read_bytes(&reading, bytes, size, &err), STATUS_INVALID, "cannot be unpacked");
    free(bytes);

    /* The header and the directory agree on a gigabyte that is not there. */
    x.shape = "(1073781824,)";
    write_npz(path, &x, 1, ZIP_CM_DEFLATE);
    ASSERT_OK(file_read(path, MIB, &bytes, &size, &err));
    char *entry = memmem(bytes, size, "PK\1\2", 4);
    REQUIRE(entry != NULL, "no directory");
    entry[27] = 0x40;
    ASSERT_FAILS(read_bytes(&reading, bytes, size, &err), STATUS_INVALID, "x.npy");
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_in_every_version),
        cmocka_unit_test(test_layouts),
        cmocka_unit_test(test_bad_arrays),
        SCRATCH_TEST(test_members_and_parts),
        SCRATCH_TEST(test_answers),
        SCRATCH_TEST(test_damaged_and_lying_archives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
