#include "tensor/models.h"

#include "tensor/founding.h"

#define F32(name, length) VECTOR(name, DTYPE_F32, length)

static const struct spec model[] = {{F32("embed", 2), FLOATS(1, 2)},
                                    {F32("head", 2), .tied_to = "embed"},
                                    {F32("mask", 2), FLOATS(0, -INFINITY), .role = ROLE_FROZEN},
                                    {F32("mine", 1), .role = ROLE_LOCAL},
                                    {0}};

static struct blob *sent_by(const struct spec *specs, bool with_values)
{
    struct error err;
    struct layout *layout = noted_layout_of(specs, "k", "v");
    struct manifest *manifest;
    ASSERT_OK(founding_manifest(layout, with_values, &manifest, &err));
    assert_true(with_values || manifest_count(manifest) == (manifest_find(manifest, "m") != NULL));
    assert_null(manifest_find(manifest, "mine"));
    struct blob *blob = blob_for(manifest, specs);
    manifest_destroy(manifest);
    layout_destroy(layout);
    return blob;
}

/* The run must have the layout of `specs`, and the values of `values`. Releases the blobs. */
static void assert_founds(struct blob *sent, struct blob *file, const struct spec *specs,
                          const struct spec *values)
{
    struct error err;
    struct founding *founding;
    ASSERT_OK(founding_open(sent, file, &founding, &err));
    blob_release(sent);
    blob_release(file);
    const struct layout *run = founding_layout(founding);
    struct layout *mine = noted_layout_of(specs, "k", "v");
    ASSERT_OK(layout_check(run, mine, &err));
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    ASSERT_OK(founding_write(founding, layout_weights(run), &sink, &err));
    assert_written(&written, blob_for(layout_weights(mine), values));
    if (layout_frozen(mine) != NULL) {
        ASSERT_OK(founding_write(founding, layout_frozen(run), &sink, &err));
        assert_written(&written, blob_for(layout_frozen(mine), values));
    }
    layout_destroy(mine);
    founding_close(founding);
}

static void takes_the_founders_values(void **state)
{
    (void)state;
    assert_founds(sent_by(model, true), NULL, model, model);
}

static void takes_a_files_values(void **state)
{
    (void)state;
    const struct spec mask = {F32("mask", 2), FLOATS(7, 8)};
    struct blob *file = blob_of(SPECS({F32("head", 2), FLOATS(5, 6)}, mask, {F32("mine", 3)}));
    assert_founds(sent_by(model, false), file, model, SPECS({F32("embed", 2), FLOATS(5, 6)}, mask));
}

static void slots_are_the_founders_and_stay_out_of_the_model_file(void **state)
{
    (void)state;
    struct error err;
    const struct spec slot = {F32("m", 1), FLOATS(3), .role = ROLE_SLOT};
    const struct spec *own = SPECS({F32("w", 1), FLOATS(1)}, slot);
    const struct spec filed = {F32("w", 1), FLOATS(2)};
    assert_founds(sent_by(own, false), blob_of(SPECS(filed)), own, SPECS(filed, slot));

    struct layout *run = layout_of(own);
    struct blob *weights = blob_of(SPECS(filed, slot));
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    assert_false(layout_weights_are_whole(run));
    ASSERT_OK(layout_assemble(run, NULL, weights, &sink, &err));
    assert_written(&written, blob_of(SPECS(filed)));

    struct layout *other = layout_of(SPECS({F32("w", 1), .role = ROLE_BUFFER}, slot));
    ASSERT_FAILS(layout_check(run, other, &err), STATUS_MISMATCH,
                 "w is a buffer at this site but a parameter in the run");
    layout_destroy(other);
    layout_destroy(run);
    blob_release(weights);
}

static void makes_bools_zero_or_one(void **state)
{
    (void)state;
    const struct spec *odd = SPECS({VECTOR("b", DTYPE_BOOL, 3), .values = "\0\2\xff"});
    assert_founds(sent_by(odd, true), NULL, odd,
                  SPECS({VECTOR("b", DTYPE_BOOL, 3), .values = "\0\1\1"}));
}

static void assert_refused(struct blob *sent, struct blob *file, enum status status,
                           const char *words)
{
    struct error err;
    struct founding *founding;
    ASSERT_FAILS(founding_open(sent, file, &founding, &err), status, words);
    blob_release(sent);
    blob_release(file);
}

static void blames_the_founder_or_the_file(void **state)
{
    (void)state;
    const struct spec *clean = SPECS({F32("w", 2)});
    const struct spec *diverged = SPECS({F32("w", 2), FLOATS(1, NAN)});
    assert_refused(sent_by(diverged, true), NULL, STATUS_MISMATCH, "tensor w holds NaN");
    assert_refused(sent_by(clean, false), NULL, STATUS_MISMATCH, "tensor w is missing");
    assert_refused(blob_of(clean), NULL, STATUS_MISMATCH, "layout is missing");
    assert_refused(blob_of_bytes("junk", 4), NULL, STATUS_MISMATCH, "header is missing");
    assert_refused(blob_of_json("{\"__metadata__\":{\"roundel.layout\":\"1 provisional\","
                                "\"tensor/w\":\"parameter F32 2\"}}",
                                NULL, 0),
                   blob_of(clean), STATUS_MISMATCH, "roles");
    assert_refused(sent_by(clean, false), blob_of(SPECS({F32("w", 3)})), STATUS_MISMATCH,
                   "F32[2] at this site but F32[3] in the run");
    assert_refused(sent_by(clean, false), blob_of(SPECS({F32("w", 2)}, {F32("x", 1)})),
                   STATUS_MISMATCH, "tensor x (F32[1]) is in the run");
    assert_refused(sent_by(clean, false), blob_of(diverged), STATUS_INVALID,
                   "start.safetensors: tensor w holds NaN; start from");
}

static void checks_a_file_beforehand(void **state)
{
    (void)state;
    struct error err;
    struct blob *files[] = {blob_of(model),
                            blob_of(SPECS({F32("a", 1)}, {F32("b", 1), FLOATS(NAN)})),
                            blob_of(SPECS({0})), blob_of_bytes("", 0)};
    ASSERT_OK(founding_check_file(files[0], &err));
    ASSERT_FAILS(founding_check_file(files[1], &err), STATUS_INVALID,
                 "start.safetensors: tensor b holds NaN");
    ASSERT_FAILS(founding_check_file(files[2], &err), STATUS_INVALID, "has no tensors");
    ASSERT_FAILS(founding_check_file(files[3], &err), STATUS_INVALID, "is empty");
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        blob_release(files[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_the_founders_values),
        cmocka_unit_test(takes_a_files_values),
        cmocka_unit_test(slots_are_the_founders_and_stay_out_of_the_model_file),
        cmocka_unit_test(makes_bools_zero_or_one),
        cmocka_unit_test(blames_the_founder_or_the_file),
        cmocka_unit_test(checks_a_file_beforehand),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
