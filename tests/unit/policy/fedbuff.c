#include "course.h"

#include <float.h>
#include <math.h>

#include "policy/fedbuff.h"

#define MODEL(w, mean, count)                                                                      \
    SPECS(                                                                                         \
        {VECTOR("w", DTYPE_F32, 2), FLOATS(-INFINITY, w)},                                         \
        {VECTOR("mean", DTYPE_F32, 1), FLOATS(mean), .role = ROLE_BUFFER},                         \
        {VECTOR("count", DTYPE_I64, 1), .values = (const int64_t[]){count}, .role = ROLE_BUFFER})

/* One fresh update with 1 example, and one with 3 that began three commits ago, at w = 2. */
static enum status fold(struct course *course, const struct spec *fresh, double rate)
{
    struct span all = span_whole(course->layout);
    struct blob *earlier = blob_for(layout_weights(course->layout), MODEL(2, 0, 0));
    struct buffered_update updates[] = {
        {slice_from(course, &(struct sender){.values = fresh}, all), 1, course->weights, 0},
        {slice_from(course, &(struct sender){.values = MODEL(10, 8, 20)}, all), 3, earlier, 3}};
    struct buffer next = {0};
    struct sink sink = buffer_sink(&next);
    enum status status = fedbuff_write(
        &(struct full_buffer){course->layout, course->weights, updates, COUNT_OF(updates), rate},
        &sink, &course->err);
    for (size_t i = 0; i < COUNT_OF(updates); i++) {
        update_close((struct update *)updates[i].update);
    }
    blob_release(earlier);
    if (status == STATUS_OK) {
        blob_release(course->weights);
        course->weights = blob_of_buffer(&next);
    }
    free(next.bytes);
    return status;
}

static void parameters_go_by_age_and_the_rest_by_examples(void **state)
{
    (void)state;
    struct course course = course_of((struct method){0}, MODEL(100, 50, 50));
    float w[2];
    float mean;
    int64_t count;
    assert_int_equal(fold(&course, MODEL(102, 4, 4), 0.5), STATUS_OK);
    course_read(&course, "w", w);
    course_read(&course, "mean", &mean);
    course_read(&course, "count", &count);
    assert_true(w[0] == -INFINITY && w[1] == 100 + 0.5 * (2 + 8 / 2.0) / 2);
    assert_true(mean == 7 && count == 16);
    course_clear(&course);
}

static void an_overflow_names_the_tensor(void **state)
{
    (void)state;
    struct course course = course_of((struct method){0}, MODEL(0, 0, 0));
    enum status status = fold(&course, MODEL(FLT_MAX, 0, 0), 4);
    struct error err = course.err;
    ASSERT_FAILS(status, STATUS_FAILED, "tensor w beyond the range of F32");
    course_clear(&course);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parameters_go_by_age_and_the_rest_by_examples),
        cmocka_unit_test(an_overflow_names_the_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
