#include "reading.h"

#include <unistd.h>

#define BYTES(text) text, sizeof(text) - 1
#define IMAGES                                                                                     \
    "\0\0\x08\3"                                                                                   \
    "\0\0\0\2"                                                                                     \
    "\0\0\0\1"                                                                                     \
    "\0\0\0\3"                                                                                     \
    "\0\x33\xFF\4\5\6"
#define LABELS                                                                                     \
    "\0\0\x08\1"                                                                                   \
    "\0\0\0\2"                                                                                     \
    "\1\0"

static void put(const char *folder, const char *name, const void *bytes, size_t size)
{
    char path[PATH_MAX];
    struct error err;
    ASSERT_OK(path_join(path, folder, name, &err));
    write_gzip(path, strstr(name, ".gz") != NULL ? "wb" : "wbT", bytes, size);
}

static void test_other_types_are_unscaled_values(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        size_t size;
        float value;
    } cases[] = {
        {BYTES("\0\0\x09\1\0\0\0\1\xFE"), -2},
        {BYTES("\0\0\x0B\1\0\0\0\1\xFE\0"), -512},
        {BYTES("\0\0\x0C\1\0\0\0\1\0\1\0\2"), 65538},
        {BYTES("\0\0\x0D\1\0\0\0\1\x3F\xC0\0\0"), 1.5F},
        {BYTES("\0\0\x0E\1\0\0\0\1\xC0\4\0\0\0\0\0\0"), -2.5F},
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a", ANSWERS_NONE);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_OK(read_bytes(&reading, cases[i].bytes, cases[i].size, &err));
        ASSERT_ITEMS(reading.dataset->values, float, cases[i].value);
    }
    reading_clear(&reading);
}

static void test_bad_files(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        size_t size;
        const char *words;
    } cases[] = {
        {BYTES(IMAGES "\7"), "too long"},
        {BYTES("\0\0\x08\1\0\0\0\0"), "empty array"},
        {BYTES("\0\0\x08\0"), "0 dimensions"},
        {BYTES("\0\0\x08\2\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF"), "larger than the limit"},
        {BYTES("\0\0\x0D\1\0\0\0\1\x7F\xC0\0\0"), "example 1 holds NaN"},
        {BYTES("\0\0\x0E\1\0\0\0\1\x50\0\0\0\0\0\0\0"), "too large for a 32-bit float"},
    };
    struct reading reading;
    struct error err;
    reading_start(&reading, "a", ANSWERS_NONE);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_FAILS(read_bytes(&reading, cases[i].bytes, cases[i].size, &err), STATUS_INVALID,
                     cases[i].words);
    }
    for (size_t size = 4; size < sizeof IMAGES - 1; size++) {
        ASSERT_FAILS(read_bytes(&reading, IMAGES, size, &err), STATUS_INVALID, "cut short");
    }
}

static void test_files_are_found_by_their_usual_names(void **state)
{
    const char *folder = *state;
    struct reading reading;
    struct error err;
    reading_start(&reading, folder, ANSWERS_CLASSES);
    ASSERT_FAILS(read_path(&reading, &err), STATUS_NOT_FOUND, "without train-images-idx3-ubyte");
    put(folder, "train-images-idx3-ubyte.gz", BYTES(IMAGES));
    ASSERT_FAILS(read_path(&reading, &err), STATUS_NOT_FOUND, "put train-labels-idx1-ubyte or");
    put(folder, "train-labels-idx1-ubyte", BYTES(LABELS));
    ASSERT_OK(read_path(&reading, &err));
    ASSERT_ITEMS(reading.dataset->shape, uint32_t, 1, 1, 3);
    ASSERT_ITEMS(reading.dataset->pixels, uint8_t, 0, 0x33, 0xFF, 4, 5, 6);
    ASSERT_ITEMS(reading.dataset->labels, uint32_t, 1, 0);
    float batch[3];
    dataset_gather(reading.dataset, (uint32_t[]){0}, 1, batch);
    ASSERT_ITEMS(batch, float, 0, 0.2F, 1);
    assert_false(dataset_has_test_part(folder));

    put(folder, "t10k-images.idx3-ubyte", BYTES(IMAGES));
    put(folder, "t10k-labels.idx1-ubyte.gz", BYTES("\0\0\x08\1\0\0\0\2\2\1"));
    assert_true(dataset_has_test_part(folder));
    reading.request.part = DATA_TEST;
    reading.spec.classes = NAMES("shirt", "shoe", "bag");
    ASSERT_OK(read_path(&reading, &err));
    ASSERT_ITEMS(reading.dataset->labels, uint32_t, 2, 1);
    reading.spec.classes = NAMES("2", "1");
    ASSERT_OK(read_path(&reading, &err));
    ASSERT_ITEMS(reading.dataset->labels, uint32_t, 0, 1);
    reading.spec.classes = NAMES("shirt", "shoe");
    ASSERT_FAILS(read_path(&reading, &err), STATUS_INVALID, "example 1: the label \"2\" is none");
    put(folder, "t10k-labels.idx1-ubyte.gz", BYTES("\0\0\x08\1\0\0\0\1\0"));
    ASSERT_FAILS(read_path(&reading, &err), STATUS_INVALID, "1 answers for 2 examples");
}

static void test_every_pixel_is_its_value_over_255(void **state)
{
    (void)state;
    uint8_t pixels[256];
    float image[256];
    for (size_t i = 0; i < COUNT_OF(pixels); i++) {
        pixels[i] = (uint8_t)i;
    }
    dataset_gather(&(struct dataset){.count = 1, .width = 256, .pixels = pixels}, (uint32_t[]){0},
                   1, image);
    for (size_t i = 0; i < COUNT_OF(image); i++) {
        assert_true(image[i] == (float)i / 255);
    }
}

static void test_fashion_mnist(void **state)
{
    (void)state;
    struct reading reading;
    struct error err;
    reading_start(&reading, "/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz",
                  ANSWERS_CLASSES);
    if (access(reading.request.path, R_OK) != 0) {
        skip();
    }
    ASSERT_OK(read_path(&reading, &err));
    assert_int_equal(reading.dataset->count, 10000);
    ASSERT_ITEMS(reading.dataset->shape, uint32_t, 1, 28, 28);
    ASSERT_ITEMS(reading.dataset->labels, uint32_t, 9, 2, 1, 1, 6);
    float image[28 * 28];
    dataset_gather(reading.dataset, (uint32_t[]){9999}, 1, image);
    const uint8_t *pixels = reading.dataset->pixels + 9999 * reading.dataset->width;
    for (size_t i = 0; i < COUNT_OF(image); i++) {
        assert_true(image[i] == (float)pixels[i] / 255);
    }
    reading_clear(&reading);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_other_types_are_unscaled_values),
        cmocka_unit_test(test_bad_files),
        SCRATCH_TEST(test_files_are_found_by_their_usual_names),
        cmocka_unit_test(test_every_pixel_is_its_value_over_255),
        cmocka_unit_test(test_fashion_mnist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
