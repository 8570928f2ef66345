#include "tensor/models.h"

#include <jansson.h>

#include "tensor/sieve.h"

#define F32(name, length) VECTOR(name, DTYPE_F32, length)

static const struct spec model[] = {{F32("mask", 2), FLOATS(0, -INFINITY)}, {F32("w", 2)}, {0}};

/* Shows a sieve the blob in pieces of `step` bytes, and gives the verdict's text. */
static const char *sift(struct blob *blob, const struct layout *layout, const struct blob *weights,
                        size_t step, struct error *err)
{
    struct sieve sieve = {.manifest = layout_weights(layout)};
    uint64_t size = blob_ref(blob)->size;
    for (uint64_t at = 0; at < size; at += step) {
        char piece[8];
        size_t taken = size - at < step ? size - at : step;
        REQUIRE(blob_read(blob, at, piece, taken, err) == STATUS_OK, "%s", err->message);
        sieve_see(&sieve, at, piece, taken);
    }
    struct update *update = NULL;
    enum status status = update_open_sifted(blob, &sieve, layout, weights, &update, err);
    update_close(update);
    return status == STATUS_OK ? "" : err->message;
}

/* Checks `blob` against `specs` as the global model. NULL `reason` means that it must pass. */
static void assert_verdict(const struct spec *specs, struct blob *blob, const char *reason)
{
    struct error err;
    struct layout *layout = layout_of(specs);
    struct blob *weights = blob_of(specs);
    struct update *update = NULL;
    enum status status = update_open(blob, layout, weights, &update, &err);
    assert_string_equal(status == STATUS_OK ? "" : err.message, reason != NULL ? reason : "");
    assert_int_equal(status, reason == NULL ? STATUS_OK : STATUS_MISMATCH);
    for (size_t step = 1; step <= 8 && blob_ref(blob)->size < 4096; step++) {
        assert_string_equal(sift(blob, layout, weights, step, &err), reason != NULL ? reason : "");
    }
    update_close(update);
    blob_release(blob);
    blob_release(weights);
    layout_destroy(layout);
}

static void names_the_tensor_at_fault(void **state)
{
    (void)state;
    const struct spec mask = model[0];
    const struct spec w = model[1];
    const struct {
        const struct spec *sent;
        const char *reason;
    } cases[] = {
        {model, NULL},
        {SPECS({F32("mask", 2), FLOATS(1, 2)}, w), NULL},
        {SPECS(mask), "tensor w is missing"},
        {SPECS(mask, w, {F32("x", 1)}), "tensor x is not one that the run trains"},
        {SPECS({F32("mask", 2)}, {F32("w", 2), FLOATS(0, NAN)}), "tensor w holds NaN"},
        {SPECS({F32("mask", 2)}, {F32("x", 2)}), "tensor w is missing"},
        {SPECS(mask, {F32("w", 3)}), "tensor w is F32[3], not F32[2]"},
        {SPECS(mask, {VECTOR("w", DTYPE_I32, 2)}), "tensor w is I32[2], not F32[2]"},
        {SPECS(mask, {F32("w", 2), FLOATS(NAN, 0)}), "tensor w holds NaN"},
        {SPECS(mask, {F32("w", 2), FLOATS(0, -INFINITY)}), "tensor w holds -Infinity"},
        {SPECS({F32("mask", 2), FLOATS(0, INFINITY)}, w), "tensor mask holds Infinity"},
        {SPECS({F32("mask", 2), FLOATS(-INFINITY, 0)}, w), "tensor mask holds -Infinity"},
        {SPECS(mask, w, {F32(EXTRA_PREFIX "c", 1), FLOATS(NAN)}),
         "tensor " EXTRA_PREFIX "c holds NaN"},
        {SPECS(mask, w, {VECTOR(EXTRA_PREFIX "c", DTYPE_F16, 1), .values = "\0\x7c"}),
         "tensor " EXTRA_PREFIX "c holds Infinity"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_verdict(model, blob_of(cases[i].sent), cases[i].reason);
    }
    assert_verdict(model, blob_of_bytes("", 0), "the safetensors header is missing");
}

static void a_sieve_vouches_only_for_all_that_it_saw(void **state)
{
    (void)state;
    struct layout *layout = layout_of(model);
    const struct manifest *manifest = layout_weights(layout);
    uint64_t begin = manifest_data_offset(manifest);
    size_t size;
    const void *header = manifest_header(manifest, &size);
    struct sieve sieve = {.manifest = manifest};
    sieve_see(&sieve, 0, header, size);

    struct sieve gapped = sieve;
    sieve_see(&gapped, begin + 8, (float[]){3, 4}, 8);
    assert_false(sieve_is_clean(&gapped));

    sieve_see(&sieve, begin, (float[]){1, 2}, 8);
    assert_false(sieve_is_clean(&sieve));
    sieve_see(&sieve, begin, (float[]){1, 2, 3, 4}, 16);
    assert_true(sieve_is_clean(&sieve));
    sieve_see(&sieve, begin, (float[]){NAN}, 4);
    sieve_see(&sieve, begin + 4, (float[]){2, 3, 4}, 12);
    assert_false(sieve_is_clean(&sieve));
    layout_destroy(layout);
}

static void finds_nan_in_the_last_of_a_million_values(void **state)
{
    (void)state;
    enum { COUNT = 1000003 };
    float *values = allocate(COUNT * sizeof *values);
    values[COUNT - 1] = NAN;
    assert_verdict(SPECS({F32("fc.bias", COUNT)}),
                   blob_of(SPECS({F32("fc.bias", COUNT), .values = values})),
                   "tensor fc.bias holds NaN");
    free(values);
}

static void reaches_past_four_gigabytes(void **state)
{
    (void)state;
    const struct spec ballast = {VECTOR("ballast", DTYPE_I64, 600000000)};
    const struct spec *huge = SPECS(ballast, model[0], model[1]);
    assert_verdict(huge, blob_of(huge), NULL);
    assert_verdict(huge, blob_of(SPECS(ballast, model[0], {F32("w", 2), FLOATS(0, NAN)})),
                   "tensor w holds NaN");
}

static void refuses_a_cut_update_and_a_long_header(void **state)
{
    (void)state;
    struct layout *layout = layout_of(model);
    struct blob *cut = blob_of_descriptor(file_for(layout_weights(layout), model),
                                          manifest_blob_bytes(layout_weights(layout)) - 8);
    assert_verdict(model, cut, "the data is cut short, at 128 of 136 bytes");
    assert_verdict(model, blob_of_descriptor(file_of("\0\0\0\5\0\0\0\0{", 9, 90 * MIB), 90 * MIB),
                   "the header has 83886080 bytes, more than the limit of 1048936");
    layout_destroy(layout);
}

static void reads_any_order_and_extras(void **state)
{
    (void)state;
    struct error err;
    const char *json = "{\"__metadata__\":{\"ignored\":\"yes\"},"
                       "\"roundel.extra/c\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]},"
                       "\"w\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[1,9]},"
                       "\"mask\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[9,17]}}";
    char data[17] = {42};
    memcpy(data + 1, (float[]){3, 4, 1, -INFINITY}, 16);
    struct blob *blob = blob_of_json(json, data, sizeof data);
    struct blob *weights =
        blob_of(SPECS(model[0], model[1], {VECTOR(EXTRA_PREFIX "c", DTYPE_F64, 1)}));
    struct layout *layout = layout_of(model);
    struct update *update;
    ASSERT_OK(update_open(blob, layout, weights, &update, &err));
    blob_release(blob);

    const struct manifest *manifest = layout_weights(layout);
    struct block block = manifest_block(manifest, manifest_data_offset(manifest) + 4,
                                        manifest_blob_bytes(manifest), 9);
    float scratch[3];
    const void *values;
    ASSERT_OK(update_view(update, &block, scratch, &values, &err));
    assert_memory_equal(values, ((float[]){-INFINITY, 3, 4}), sizeof scratch);

    const struct blob *holder;
    assert_null(update_extra(update, "w", &holder));
    const struct tensor *extra = update_extra(update, "c", &holder);
    REQUIRE(extra != NULL, "the extra tensor is lost");
    char byte;
    ASSERT_OK(blob_read(holder, extra->offset, &byte, 1, &err));
    assert_int_equal(byte, 42);
    update_close(update);
    blob_release(weights);
    layout_destroy(layout);
}

static void *no_memory(size_t size)
{
    (void)size;
    return NULL;
}

static void parses_no_json_for_a_canonical_header(void **state)
{
    (void)state;
    struct error err;
    struct layout *layout = layout_of(model);
    struct blob *canonical = blob_of(model);
    struct blob *other = blob_of(SPECS(model[0], model[1], {F32(EXTRA_PREFIX "c", 1)}));
    struct update *update;
    json_set_alloc_funcs(no_memory, free);
    ASSERT_FAILS(update_open(other, layout, canonical, &update, &err), STATUS_NO_MEMORY, "memory");
    ASSERT_OK(update_open(canonical, layout, canonical, &update, &err));
    json_set_alloc_funcs(malloc, free);
    update_close(update);
    blob_release(other);
    blob_release(canonical);
    layout_destroy(layout);
}

static void does_not_blame_the_site_for_local_damage(void **state)
{
    (void)state;
    struct error err;
    struct layout *layout = layout_of(model);
    struct blob *blob = blob_of(model);
    struct blob *junk = blob_of_bytes("junk", 4);
    uint64_t size = blob_ref(blob)->size;
    int fd = file_for(layout_weights(layout), model);
    assert_int_equal(ftruncate(fd, (off_t)size - 1), 0);
    struct blob *shrunk = blob_of_descriptor(fd, size);
    struct update *update;
    ASSERT_FAILS(update_open(blob, layout, junk, &update, &err), STATUS_DAMAGED, "does not fit");
    ASSERT_FAILS(update_open(shrunk, layout, blob, &update, &err), STATUS_DAMAGED, "cut short");
    blob_release(shrunk);
    blob_release(junk);
    blob_release(blob);
    layout_destroy(layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_the_tensor_at_fault),
        cmocka_unit_test(a_sieve_vouches_only_for_all_that_it_saw),
        cmocka_unit_test(finds_nan_in_the_last_of_a_million_values),
        cmocka_unit_test(reaches_past_four_gigabytes),
        cmocka_unit_test(refuses_a_cut_update_and_a_long_header),
        cmocka_unit_test(reads_any_order_and_extras),
        cmocka_unit_test(parses_no_json_for_a_canonical_header),
        cmocka_unit_test(does_not_blame_the_site_for_local_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
