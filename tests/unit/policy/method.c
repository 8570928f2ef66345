#include "course.h"

#include <float.h>

#include "base/random.h"
#include "tensor/kernels.h"

#define F32(name, length) VECTOR(name, DTYPE_F32, length)
#define ONE(value) SPECS({F32("w", 1), FLOATS(value)})

static const struct method fedavg = {.strategy = &strategy_fedavg};
static const struct method diloco = {.strategy = &strategy_diloco, .settings = {0.5, 0.5}};

static void shares_meet_between_elements(void **state)
{
    (void)state;
    struct layout *layout =
        layout_of(SPECS({VECTOR("a", DTYPE_F64, 3)}, {F32("b", 0)}, {F32("c", 5)},
                        {VECTOR("d", DTYPE_BF16, 3)}, {VECTOR("e", DTYPE_BOOL, 1)}));
    struct span all = span_whole(layout);
    uint64_t reached = all.begin;
    size_t elements = 0;
    for (uint32_t part = 0; part < WHOLE; part++) {
        struct span span = span_of_share(layout, part, part + 1, WHOLE);
        assert_int_equal(span.begin, reached);
        if (span.end > span.begin) {
            enum dtype dtype = manifest_holder(layout_weights(layout), span.begin)->dtype;
            assert_int_equal(span_blob_bytes(span), dtype_width(dtype));
            elements++;
        }
        reached = span.end;
    }
    assert_true(reached == all.end && elements == 12);
    layout_destroy(layout);
}

enum { MIXED_TENSORS = 7, MIXED_MOST = 2 * STRATEGY_BLOCK_ELEMENTS + 3 };

static void draw_model(struct rng *rng, double *room, struct spec out[MIXED_TENSORS + 1])
{
    const struct spec shapes[MIXED_TENSORS + 1] = {{VECTOR("a", DTYPE_BF16, 1001)},
                                                   {F32("b", MIXED_MOST)},
                                                   {F32("c", 7), .role = ROLE_BUFFER},
                                                   {VECTOR("d", DTYPE_F64, 333)},
                                                   {VECTOR("e", DTYPE_I16, 99)},
                                                   {F32("f", 0)},
                                                   {VECTOR("g", DTYPE_F16, 5), .role = ROLE_SLOT}};
    memcpy(out, shapes, sizeof shapes);
    for (struct spec *spec = out; spec->name != NULL; spec++) {
        double *wide = room;
        room += spec->shape[0];
        for (size_t i = 0; i < spec->shape[0]; i++) {
            wide[i] = rng_uniform(rng) - 0.5;
        }
        if (dtype_is_float(spec->dtype)) {
            float_kernels_plain.finish(spec->dtype, wide, wide, 1, spec->shape[0]);
        }
        spec->values = wide;
    }
}

static void the_bytes_do_not_depend_on_the_split(void **state)
{
    (void)state;
    struct rng rng = {1};
    struct spec models[3][MIXED_TENSORS + 1];
    static double room[3][2 * MIXED_MOST];
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        draw_model(&rng, room[i], models[i]);
    }
    for (uint32_t trial = 0; trial < 16; trial++) {
        struct course courses[2];
        for (size_t c = 0; c < COUNT_OF(courses); c++) {
            courses[c] = course_of(trial % 2 == 0 ? fedavg : diloco, models[0]);
        }
        courses[1].in_memory = trial % 4 < 2;
        for (int round = 0; round < 2; round++) {
            /* Among them shares that hold nothing. */
            for (uint32_t i = 0, at = 1; i + 1 < COURSE_SHARDS; i++) {
                at += (uint32_t)(rng_next(&rng) % (i % 3 == 0 ? 3 : WHOLE / 2));
                courses[1].cuts[i] = at < WHOLE ? at : 0;
            }
            for (size_t c = 0; c < COUNT_OF(courses); c++) {
                COURSE_ROUND(&courses[c], {"a", 3, models[1]}, {"b", 7, models[2]});
            }
            assert_true(blob_ref_equal(blob_ref(courses[0].weights), blob_ref(courses[1].weights)));
            assert_true(blob_ref_equal(blob_ref(courses[0].state), blob_ref(courses[1].state)));
        }
        course_clear(&courses[0]);
        course_clear(&courses[1]);
    }
}

static float first_value(const struct course *course, const char *name)
{
    float value;
    course_read(course, name, &value);
    return value;
}

#define THREE(value)                                                                               \
    SPECS({F32("w", 1), FLOATS(value)}, {F32("mean", 1), FLOATS(value), .role = ROLE_BUFFER},      \
          {F32("slot", 1), FLOATS(value), .role = ROLE_SLOT})

static void a_step_moves_only_parameters(void **state)
{
    (void)state;
    struct course course = course_of(diloco, THREE(0));
    COURSE_ROUND(&course, {"a", 1, THREE(2)}, {"b", 3, THREE(10)});
    assert_true(first_value(&course, "w") == 0.5F * (8 + 0.5F * 8));
    assert_true(first_value(&course, "mean") == 8 && first_value(&course, "slot") == 8);
    COURSE_ROUND(&course, {"a", 1, THREE(6)});
    assert_true(first_value(&course, "w") == 6 + 0.5F * (0.5F * 4));
    course_clear(&course);
}

static enum status reduce_to_last(const struct reduction *reduction, const struct block *block,
                                  void *out, struct error *err)
{
    const void *values;
    TRY(update_view(reduction->terms[reduction->count - 1].update, block, out, &values, err));
    memmove(out, values, block->bytes);
    return STATUS_OK;
}

static void so_does_a_reduction_other_than_the_mean(void **state)
{
    (void)state;
    static const struct strategy last = {.name = "last", .reduce = reduce_to_last};
    struct course course = course_of((struct method){.strategy = &last}, THREE(0));
    COURSE_ROUND(&course, {"a", 1, THREE(2)}, {"b", 3, THREE(10)});
    assert_true(first_value(&course, "w") == 10 && course.state == NULL);
    assert_true(first_value(&course, "mean") == 8 && first_value(&course, "slot") == 8);
    course_clear(&course);
}

static void fixed_weights_replace_examples(void **state)
{
    (void)state;
    struct site_weight weights[] = {{"a", 2}, {"c", 5}, {"x", 9}};
    struct course course = course_of(fedavg, ONE(0));
    course.method.fixed_weights = true;
    COURSE_ROUND(&course, {"a", 100, ONE(1)}, {"b", 1, ONE(3)});
    assert_true(first_value(&course, "w") == 2);
    course.method.weights = weights;
    course.method.weight_count = COUNT_OF(weights);
    COURSE_ROUND(&course, {"a", 100, ONE(4)}, {"b", 50, ONE(8)}, {"c", 1, ONE(0)});
    assert_true(first_value(&course, "w") == 2);
    course_clear(&course);
}

static void a_step_keeps_old_infinities_and_makes_no_new_ones(void **state)
{
    (void)state;
    struct course course = course_of(diloco, SPECS({F32("w", 2), FLOATS(-INFINITY, 0)}));
    float values[2];
    for (int round = 0; round < 2; round++) {
        COURSE_ROUND(&course, {"a", 1, SPECS({F32("w", 2), FLOATS(-INFINITY, 8)})});
    }
    course_read(&course, "w", values);
    assert_true(values[0] == -INFINITY && values[1] == 8.5F);
    course.method.settings[0] = 2;
    struct error err;
    enum status status =
        course_round(&course, SENDERS({"a", 1, SPECS({F32("w", 2), FLOATS(0, FLT_MAX)})}));
    err = course.err;
    ASSERT_FAILS(status, STATUS_FAILED, "diloco takes tensor w beyond the range of F32");
    course_clear(&course);
}

static void parts_of_the_wrong_size_are_refused(void **state)
{
    (void)state;
    struct error err;
    struct course course = course_of(fedavg, ONE(0));
    struct shard shard = {span_whole(course.layout), blob_of_bytes("abc", 3)};
    struct update *update;
    ASSERT_FAILS(
        update_open_slice((struct blob *)shard.blob, course.layout, shard.span, &update, &err),
        STATUS_MISMATCH, "3 bytes, not 4");
    struct advance advance = {&fedavg, course.layout, course.weights, NULL, &shard, 1, 1};
    ASSERT_FAILS(method_write_weights(&advance, NULL, &err), STATUS_MISMATCH, "3 bytes, not 4");
    blob_release((struct blob *)shard.blob);
    course_clear(&course);
}

static void a_slice_leaves_extras_out(void **state)
{
    (void)state;
    struct error err;
    struct course course = course_of(fedavg, SPECS({F32("a", 1)}, {F32("z", 1)}));
    struct blob *file = blob_of(SPECS({F32("a", 1), FLOATS(1)}, {F32("z", 1), FLOATS(3)},
                                      {F32(EXTRA_PREFIX "between", 1), FLOATS(2)}));
    struct buffer bytes = {0};
    struct sink sink = buffer_sink(&bytes);
    ASSERT_OK(blob_copy(file, 0, blob_ref(file)->size, &sink, &err));
    struct blob *blob = blob_of_buffer(&bytes);
    struct update *update;
    struct blob *slice;
    ASSERT_OK(update_open(blob, course.layout, course.weights, &update, &err));
    ASSERT_OK(update_slice(update, span_whole(course.layout), &slice, &err));
    assert_int_equal(blob_ref(slice)->size, 8);
    assert_memory_equal(blob_memory(slice), ((float[]){1, 3}), 8);
    update_close(update);
    blob_release(slice);
    blob_release(blob);
    blob_release(file);
    course_clear(&course);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_meet_between_elements),
        cmocka_unit_test(the_bytes_do_not_depend_on_the_split),
        cmocka_unit_test(a_step_moves_only_parameters),
        cmocka_unit_test(so_does_a_reduction_other_than_the_mean),
        cmocka_unit_test(fixed_weights_replace_examples),
        cmocka_unit_test(a_step_keeps_old_infinities_and_makes_no_new_ones),
        cmocka_unit_test(parts_of_the_wrong_size_are_refused),
        cmocka_unit_test(a_slice_leaves_extras_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
