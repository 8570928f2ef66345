#include "tensor/models.h"

#define F32(name, length) VECTOR(name, DTYPE_F32, length)

static const struct spec mixed[] = {
    {F32("head", 2), FLOATS(1, 2)},
    {F32("embed", 2), FLOATS(1, 2), .tied_to = "head"},
    {F32("base", 1), FLOATS(3), .role = ROLE_FROZEN},
    {VECTOR("count", DTYPE_I64, 1), .values = (int64_t[]){7}, .role = ROLE_BUFFER},
    {F32("empty", 0)},
    {F32("mine", 1), .role = ROLE_LOCAL},
    {0}};

static void assert_names(const struct manifest *manifest, const char *expected)
{
    char names[100] = "";
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        text_append(names, sizeof names, "%s%s", i > 0 ? " " : "", manifest_at(manifest, i)->name);
    }
    assert_string_equal(names, expected);
}

static void splits_by_role(void **state)
{
    (void)state;
    struct layout *layout = noted_layout_of(mixed, "k", "v");
    assert_names(layout_weights(layout), "count embed empty");
    assert_names(layout_frozen(layout), "base");
    assert_names(layout_whole(layout), "count base embed empty head");
    assert_string_equal(manifest_note(layout_weights(layout), "k"), "v");
    assert_string_equal(manifest_note(layout_whole(layout), "k"), "v");
    assert_false(layout_weights_are_whole(layout));
    layout_destroy(layout);

    layout = layout_of(SPECS({F32("a", 1)}, {F32("b", 1), .role = ROLE_LOCAL}));
    assert_true(layout_weights_are_whole(layout));
    assert_null(layout_frozen(layout));
    assert_names(layout_whole(layout), "a");
    layout_destroy(layout);
}

static struct digest encoded_digest(struct layout *layout)
{
    struct error err;
    struct blob *blob;
    ASSERT_OK(layout_encode(layout, &blob, &err));
    struct digest digest = blob_ref(blob)->digest;
    blob_release(blob);
    layout_destroy(layout);
    return digest;
}

static void equal_layouts_encode_equally(void **state)
{
    (void)state;
    struct digest star = encoded_digest(layout_of(
        SPECS({F32("a", 1)}, {F32("b", 1), .tied_to = "a"}, {F32("c", 1), .tied_to = "a"})));
    struct digest ring = encoded_digest(
        layout_of(SPECS({F32("c", 1), .tied_to = "a"}, {F32("b", 1), .tied_to = "c"},
                        {F32("a", 1), .tied_to = "b"}, {F32("own", 1), .role = ROLE_LOCAL})));
    struct digest untied =
        encoded_digest(layout_of(SPECS({F32("a", 1)}, {F32("b", 1)}, {F32("c", 1)})));
    assert_true(digest_equal(&star, &ring));
    assert_false(digest_equal(&star, &untied));
}

static void decodes_what_it_encodes(void **state)
{
    (void)state;
    struct error err;
    const struct spec *odd =
        SPECS({.name = "= a \"b\" "}, {.name = "z =1", .tied_to = "= a \"b\" "});
    const struct spec *models[] = {mixed, odd};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct layout *layout = noted_layout_of(models[i], "tensor/x", "[\"\n\"]");
        struct layout *decoded;
        struct blob *blob;
        ASSERT_OK(layout_encode(layout, &blob, &err));
        ASSERT_OK(layout_decode(blob, &decoded, &err));
        ASSERT_OK(layout_check(decoded, layout, &err));
        struct digest again = encoded_digest(decoded);
        assert_true(digest_equal(&again, &blob_ref(blob)->digest));
        blob_release(blob);
        layout_destroy(layout);
    }
}

static void refuses_foreign_layout_blobs(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"2", "parameter F32", "unknown format"},
        {"1", "weight F32", "tensor a is unreadable"},
        {"1", "parameter F8 1", "tensor a is unreadable"},
        {"1", "parameter F32 -1", "tensor a is unreadable"},
        {"1", "parameter F32 0000000000000000000000000001", "tensor a is unreadable"},
        {"1", "buffer U8 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
         "unreadable"},
        {"1", "parameter F32 =b", "tied to b"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        char json[200] = "";
        text_append(json, sizeof json,
                    "{\"__metadata__\":{\"roundel.layout\":\"%s\",\"tensor/a\":\"%s\"}}",
                    cases[i][0], cases[i][1]);
        struct blob *blob = blob_of_json(json, NULL, 0);
        struct layout *layout;
        ASSERT_FAILS(layout_decode(blob, &layout, &err), STATUS_INVALID, cases[i][2]);
        blob_release(blob);
    }
}

static void assert_unsealable(const struct spec *specs, const char *words)
{
    struct error err;
    struct layout *layout = unsealed_layout_of(specs);
    ASSERT_FAILS(layout_seal(layout, &err), STATUS_INVALID, words);
    layout_destroy(layout);
}

static void refuses_senseless_models(void **state)
{
    (void)state;
    assert_unsealable(SPECS({0}), "nothing to train");
    assert_unsealable(SPECS({F32("a", 1), .role = ROLE_FROZEN}, {F32("b", 1), .role = ROLE_LOCAL}),
                      "every tensor is frozen or local; unfreeze one");
    assert_unsealable(SPECS({F32("a", 1)}, {F32("a", 1), .role = ROLE_LOCAL}), "a is given twice");
    assert_unsealable(SPECS({F32("a", 1), .tied_to = "a"}), "no other tensor");
    assert_unsealable(SPECS({F32("a", 1), .tied_to = "b"}, {F32("b", 2)}),
                      "F32[1] and the other F32[2]");
    assert_unsealable(SPECS({F32("a", 1), .tied_to = "b"}, {F32("b", 1), .role = ROLE_LOCAL}),
                      "treat both alike");

    struct error err;
    struct layout *layout = unsealed_layout_of(mixed);
    ASSERT_FAILS(layout_add(layout, EXTRA_PREFIX "c", DTYPE_F32, NULL, 0, ROLE_BUFFER, NULL, &err),
                 STATUS_INVALID, "reserved");
    char *note = memset(allocate(9 * MIB), 'x', 9 * MIB);
    ASSERT_FAILS(layout_add_note(layout, "k", note, &err), STATUS_INVALID, "longer than the limit");
    free(note);
    layout_destroy(layout);
}

/* NULL `words` mean that the two must match. Destroys both. */
static void assert_check(struct layout *run, struct layout *mine, const char *words)
{
    struct error err;
    if (words == NULL) {
        ASSERT_OK(layout_check(run, mine, &err));
    } else {
        ASSERT_FAILS(layout_check(run, mine, &err), STATUS_MISMATCH, words);
    }
    layout_destroy(run);
    layout_destroy(mine);
}

static void names_differing_tensors(void **state)
{
    (void)state;
    const struct spec a = {F32("a", 2)};
    const struct spec b = {F32("b", 2)};
    const struct spec frozen = {F32("b", 2), .role = ROLE_FROZEN};
    const struct spec local = {F32("b", 2), .role = ROLE_LOCAL};
    const struct spec tied = {F32("b", 2), .tied_to = "a"};
    const struct {
        const struct spec *run;
        const struct spec *mine;
        const char *words;
    } cases[] = {
        {SPECS(a, b), SPECS(a, {F32("b", 2), .role = ROLE_BUFFER}), NULL},
        {SPECS(a), SPECS(a, local), NULL},
        {SPECS(a), SPECS({VECTOR("a", DTYPE_F16, 3)}),
         "this site's model differs from the run's: tensor a is F16[3] at this site but F32[2] in "
         "the run; build the same model at every site"},
        {SPECS(a, b), SPECS(a), "tensor b (F32[2]) is in the run but not at this site"},
        {SPECS(a), SPECS(a, b), "tensor b (F32[2]) is at this site but not in the run"},
        {SPECS(a, b), SPECS(a, frozen), "b is frozen at this site but not in the run; freeze"},
        {SPECS(a, frozen), SPECS(a, b), "b is frozen in the run but not at this site"},
        {SPECS(a, b), SPECS(a, local), "b is local at this site but shared in the run; keep"},
        {SPECS(a, tied), SPECS(a, b), "b is tied to a in the run but not at this site; tie"},
        {SPECS(a, b), SPECS(a, tied), "b is tied to a at this site but not in the run"},
        {SPECS(a, b, {F32("c", 2), .tied_to = "a"}), SPECS(a, b, {F32("c", 2), .tied_to = "b"}),
         "c is tied to b at this site but to a in the run"},
        {SPECS(a, b), SPECS({F32("x", 1)}, {F32("y", 1)}, {F32("z", 1)}), "run; and 2 more; build"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_check(layout_of(cases[i].run), layout_of(cases[i].mine), cases[i].words);
    }
}

static void long_names_leave_room_for_the_remedy(void **state)
{
    (void)state;
    char names[4][LIMIT_TENSOR_NAME_BYTES + 1] = {""};
    for (int i = 0; i < 4; i++) {
        memset(names[i], 'a' + i, LIMIT_TENSOR_NAME_BYTES);
    }
    assert_check(layout_of(SPECS({F32(names[0], 1)}, {F32(names[1], 1)})),
                 layout_of(SPECS({F32(names[2], 1)}, {F32(names[3], 1)})),
                 "more; build the same model at every site");
}

static void names_differing_notes_first(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"[\"age\",\"bmi\"]", "[\"age\",\"sex\"]",
         "run's: among the columns, only this site has \"sex\", and only the run has \"bmi\"; "
         "tensor a is F32[2] at this site but F32[1] in the run; use the same ones"},
        {"[\"a\",\"b\"]", "[\"a\"]", "columns, only the run has \"b\";"},
        {"[]", "[\"a\",\"b\",\"c\",\"d\",\"e\",\"f\"]",
         "only this site has \"a\", \"b\", \"c\", \"d\" and 2 more;"},
        {"[\"a\",\"b\"]", "[\"b\",\"a\"]", "columns are in another order"},
        {"[1]", "[2]", "note \"columns\" is '[2]' at this site but '[1]' in the run"},
        {"a text that goes on for quite a while and only then says: one",
         "a text that goes on for quite a while and only then says: two", "is '...n for quite"},
        {"x", NULL, "note \"columns\" is in the run but not at this site"},
        {NULL, "x", "note \"columns\" is at this site but not in the run"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *run = cases[i][0];
        const char *mine = cases[i][1];
        assert_check(noted_layout_of(SPECS({F32("a", 1)}), run != NULL ? "columns" : NULL, run),
                     noted_layout_of(SPECS({F32("a", 2)}), mine != NULL ? "columns" : NULL, mine),
                     cases[i][2]);
    }
}

/* As a site gets it: by way of a blob. */
static struct layout *provisional_of(const struct spec *specs)
{
    struct error err;
    struct blob *file = blob_of(specs);
    struct layout *layout;
    struct blob *encoded;
    ASSERT_OK(layout_from_file(file, &layout, &err));
    ASSERT_OK(layout_encode(layout, &encoded, &err));
    layout_destroy(layout);
    ASSERT_OK(layout_decode(encoded, &layout, &err));
    blob_release(encoded);
    blob_release(file);
    return layout;
}

static void a_file_knows_only_names_and_shapes(void **state)
{
    (void)state;
    const struct spec base = {F32("base", 1)};
    const struct spec count = {VECTOR("count", DTYPE_I64, 1)};
    const struct spec empty = {F32("empty", 0)};
    assert_check(provisional_of(mixed), noted_layout_of(mixed, "k", "v"), NULL);
    assert_check(provisional_of(SPECS(base, count, empty, {F32("head", 2)}, {F32("mine", 9)})),
                 layout_of(mixed), NULL);
    assert_check(provisional_of(SPECS(base, count, empty, {F32("embed", 2)})), layout_of(mixed),
                 NULL);
    assert_check(provisional_of(SPECS(base, count, empty)), layout_of(mixed),
                 "embed (F32[2]) is at this site");
    assert_check(provisional_of(SPECS(base, count, empty, {F32("head", 3)})), layout_of(mixed),
                 "F32[3] in the run; build the model that the job's model file was saved from");
}

static void assembles_the_model_file(void **state)
{
    (void)state;
    struct error err;
    struct layout *layout = noted_layout_of(mixed, "k", "v");
    struct blob *frozen = blob_for(layout_frozen(layout), mixed);
    struct blob *weights[] = {
        blob_for(layout_weights(layout), mixed),
        blob_of(SPECS(mixed[1], mixed[3], mixed[4], {VECTOR(EXTRA_PREFIX "c", DTYPE_I64, 5)}))};
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    ASSERT_FAILS(layout_assemble(layout, frozen, frozen, &sink, &err), STATUS_DAMAGED,
                 "count is missing");
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        ASSERT_OK(layout_assemble(layout, frozen, weights[i], &sink, &err));
        assert_written(&written, blob_for(layout_whole(layout), mixed));
        blob_release(weights[i]);
    }
    blob_release(frozen);
    layout_destroy(layout);
}

static void assembles_many_alternating_tensors(void **state)
{
    (void)state;
    enum { COUNT = 3000, LONGEST = 700, NAME_BYTES = 8 };
    struct error err;
    struct spec *specs = allocate((COUNT + 1) * sizeof *specs);
    char *names = allocate(COUNT * NAME_BYTES);
    float *values = allocate((COUNT + LONGEST) * sizeof *values);
    for (size_t i = 0; i < COUNT + LONGEST; i++) {
        values[i] = (float)i;
    }
    for (size_t i = 0; i < COUNT; i++) {
        text_append(names + i * NAME_BYTES, NAME_BYTES, "%zu", i);
        specs[i] =
            (struct spec){F32(names + i * NAME_BYTES, i * 37 % LONGEST), .values = values + i,
                          .role = i % 3 == 0 ? ROLE_FROZEN : ROLE_PARAMETER};
    }
    struct layout *layout = layout_of(specs);
    struct blob *frozen = blob_for(layout_frozen(layout), specs);
    struct blob *weights = blob_for(layout_weights(layout), specs);
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    ASSERT_OK(layout_assemble(layout, frozen, weights, &sink, &err));
    assert_written(&written, blob_of(specs));
    blob_release(weights);
    blob_release(frozen);
    layout_destroy(layout);
    free(values);
    free(names);
    free(specs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(splits_by_role),
        cmocka_unit_test(equal_layouts_encode_equally),
        cmocka_unit_test(decodes_what_it_encodes),
        cmocka_unit_test(refuses_foreign_layout_blobs),
        cmocka_unit_test(refuses_senseless_models),
        cmocka_unit_test(names_differing_tensors),
        cmocka_unit_test(long_names_leave_room_for_the_remedy),
        cmocka_unit_test(names_differing_notes_first),
        cmocka_unit_test(a_file_knows_only_names_and_shapes),
        cmocka_unit_test(assembles_the_model_file),
        cmocka_unit_test(assembles_many_alternating_tensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
