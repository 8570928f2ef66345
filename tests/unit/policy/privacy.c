#include "course.h"

#include "policy/accountant.h"
#include "policy/privacy.h"

#define ASSERT_NEAR(value, expected, tolerance)                                                    \
    REQUIRE(fabs((value) - (expected)) <= (tolerance), "%.12g is not %.12g", (double)(value),      \
            (double)(expected))

static double epsilon_of(double sampling, double noise, uint32_t rounds, double delta)
{
    struct accountant accountant;
    accountant_init(&accountant, sampling, noise, delta);
    return accountant_epsilon(&accountant, rounds);
}

/* The settings are those of the tests of Opacus, TF Privacy (two) and dp_accounting. The first and
 * the last publish 7.32911 and 1, from fractional orders. */
static void epsilon_has_the_published_values(void **state)
{
    (void)state;
    ASSERT_NEAR(epsilon_of(0.04, 1.5, 2250, 1e-5), 7.3298767738, 1e-9);
    ASSERT_NEAR(epsilon_of(0.0025, 1.3, 6000, 1e-5), 0.7242234026, 1e-9);
    ASSERT_NEAR(epsilon_of(0.001, 1, 30000, 1e-7), 1.4154988495, 1e-9);
    ASSERT_NEAR(epsilon_of(1, 4.530877117, 1, 1e-6), 1.0000002896, 1e-9);
}

static void extreme_settings_never_understate_epsilon(void **state)
{
    (void)state;
    static const double samplings[] = {1e-7, 0.5, 1 - 1e-16, 1};
    for (size_t i = 0; i < COUNT_OF(samplings); i++) {
        double before = 0;
        assert_true(epsilon_of(samplings[i], 0, 0, 1e-5) == 0);
        assert_true(isinf(epsilon_of(samplings[i], 0, 1, 1e-5)));
        for (int power = 6; power > -320; power -= power > -4 ? 1 : 25) {
            double epsilon = epsilon_of(samplings[i], pow(10, power), 1000, 1e-5);
            REQUIRE(epsilon > 0 && epsilon >= before, "1e%d gives %g", power, epsilon);
            before = epsilon;
        }
    }
}

static void the_rounds_within_a_budget_are_the_most(void **state)
{
    (void)state;
    struct accountant accountant;
    accountant_init(&accountant, 0.04, 1.5, 1e-5);
    assert_int_equal(accountant_rounds_within(&accountant, 7.33, UINT32_MAX), 2250);
    assert_int_equal(accountant_rounds_within(&accountant, 7.33, 9), 9);
    assert_int_equal(accountant_rounds_within(&accountant, 0.01, 9), 0);
}

static void noise_is_normal(void **state)
{
    (void)state;
    enum { COUNT = 400001 };
    double *values = allocate(COUNT * sizeof *values);
    struct secret secret = secret_of_seed(1, "test", 0);
    struct keystream *stream = keystream_create(&secret);
    keystream_add_normals(stream, 2, values, COUNT);
    for (int half = -8; half <= 8; half++) {
        double share = erfc(-half / 2.0 / sqrt(2)) / 2;
        double below = 0;
        for (size_t i = 0; i < COUNT; i++) {
            below += values[i] < half;
        }
        ASSERT_NEAR(below, share * COUNT, 4 * sqrt(COUNT * share * (1 - share)));
    }
    double product = 0;
    for (size_t i = 1; i < COUNT; i++) {
        product += values[i - 1] * values[i] / 4;
    }
    ASSERT_NEAR(product, 0, 4 * sqrt(COUNT));
    keystream_destroy(stream);
    free(values);
}

/* A draw of a fixed size would have no variance, and lots that last would repeat. */
static void draws_are_poisson(void **state)
{
    (void)state;
    enum { SITES = 200, ROUNDS = 1000 };
    struct privacy_secrets secrets = privacy_secrets_of_seed(1);
    bool before[SITES] = {false};
    double total = 0;
    double squares = 0;
    double repeats = 0;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        struct keystream *draw = privacy_draw(&secrets, round);
        double count = 0;
        for (int site = 0; site < SITES; site++) {
            char name[NAME_SIZE] = "";
            text_append(name, sizeof name, "site-%d", site + 1);
            bool drawn = keystream_uniform_for(draw, name) < 0.1;
            count += drawn;
            repeats += drawn && before[site];
            before[site] = drawn;
        }
        total += count;
        squares += (count - 20) * (count - 20);
        keystream_destroy(draw);
    }
    ASSERT_NEAR(total / ROUNDS, 20, 0.5);
    ASSERT_NEAR(squares / ROUNDS, 18, 3);
    ASSERT_NEAR(repeats / total, 0.1, 0.01);
}

/* Moves the course on, and returns the next clip. `senders` ends with NULL. */
static double release_round(struct course *course, const struct release *release,
                            const struct spec *const *senders)
{
    struct error err;
    struct weighted_update updates[COURSE_SITES];
    struct aggregation round = {.method = &course->method,
                                .layout = course->layout,
                                .updates = updates,
                                .weights = course->weights};
    for (; senders[round.count] != NULL; round.count++) {
        struct sender sender = {"a", 1, senders[round.count]};
        updates[round.count].update = slice_from(course, &sender, span_whole(course->layout));
    }
    struct buffer next = {0};
    struct sink sink = buffer_sink(&next);
    size_t size;
    const void *header = manifest_header(layout_weights(course->layout), &size);
    double clip;
    ASSERT_OK(sink.write(sink.context, header, size, &err));
    ASSERT_OK(privacy_reduce(&round, release, &sink, &clip, &err));
    for (size_t i = 0; i < round.count; i++) {
        update_close((struct update *)updates[i].update);
    }
    blob_release(course->weights);
    course->weights = blob_of_buffer(&next);
    return clip;
}

#define UPDATES(...) ((const struct spec *const[]){__VA_ARGS__})
#define MODEL(a, b, rest)                                                                          \
    SPECS({VECTOR("a", DTYPE_F32, 2), FLOATS(a, -INFINITY)},                                       \
          {VECTOR("b", DTYPE_F64, 1), .values = (const double[]){b}},                              \
          {VECTOR("buffer", DTYPE_F32, 1), FLOATS(rest), .role = ROLE_BUFFER},                     \
          {VECTOR("count", DTYPE_I64, 1), .values = (const int64_t[]){rest}})

static void only_parameters_move_and_they_are_clipped_together(void **state)
{
    (void)state;
    struct course course = course_of((struct method){.sites = 8}, MODEL(1, 2, 3));
    struct release release = {&(struct privacy_rule){.sampling = 0.5}, .clip = 5};
    double clip = release_round(
        &course, &release, UPDATES(MODEL(31, 42, 900), MODEL(2, 2, 0), MODEL(1, 1e308, 0), NULL));
    assert_true(clip == 5);
    struct buffer got = {0};
    struct sink sink = buffer_sink(&got);
    assert_int_equal(
        blob_copy(course.weights, 0, blob_ref(course.weights)->size, &sink, &course.err),
        STATUS_OK);
    assert_written(&got,
                   blob_for(layout_weights(course.layout), MODEL(1 + 4 / 4.0, 2 + 4 / 4.0, 3)));
    course_clear(&course);
}

static void noise_spares_masks_and_buffers_and_stays_within_the_dtype(void **state)
{
    (void)state;
    struct course course = course_of(
        (struct method){.sites = 1},
        SPECS({VECTOR("half", DTYPE_F16, 1)}, {VECTOR("mask", DTYPE_F32, 1), FLOATS(-INFINITY)},
              {VECTOR("buffer", DTYPE_F32, 1), FLOATS(3), .role = ROLE_BUFFER}));
    struct release release = {&(struct privacy_rule){.noise = 1, .sampling = 1}, .clip = 1e12};
    release_round(&course, &release, UPDATES(NULL));
    uint16_t half;
    float value;
    course_read(&course, "half", &half);
    assert_int_equal(half & 0x7fff, 0x7bff);
    course_read(&course, "mask", &value);
    assert_true(value == -INFINITY);
    course_read(&course, "buffer", &value);
    assert_true(value == 3);
    course_clear(&course);
}

static void an_adapting_clip_shares_the_noise(void **state)
{
    (void)state;
    enum { COUNT = 100, ROUNDS = 1000 };
    struct privacy_rule rule = {.noise = 1.2, .sampling = 0.5, .adaptive = {0.2, 0.5, 0}};
    double sum_squares = 0;
    double count_squares = 0;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        /* 20 sites in a round, so the count's deviation is 1, and the sum's multiplier 1.5. */
        struct course course =
            course_of((struct method){.sites = 40}, SPECS({VECTOR("w", DTYPE_F64, COUNT)}));
        struct release release = {&rule, 3, secret_of_seed(1, "test", round)};
        double count = log(release_round(&course, &release, UPDATES(NULL)) / 3) / -0.2 * 20;
        double values[COUNT];
        course_read(&course, "w", values);
        for (size_t i = 0; i < COUNT; i++) {
            sum_squares += values[i] * values[i];
        }
        count_squares += count * count;
        course_clear(&course);
    }
    ASSERT_NEAR(sqrt(sum_squares / ROUNDS / COUNT) * 20 / 3, 1.5, 0.015);
    ASSERT_NEAR(sqrt(count_squares / ROUNDS), 1, 0.08);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(epsilon_has_the_published_values),
        cmocka_unit_test(extreme_settings_never_understate_epsilon),
        cmocka_unit_test(the_rounds_within_a_budget_are_the_most),
        cmocka_unit_test(noise_is_normal),
        cmocka_unit_test(draws_are_poisson),
        cmocka_unit_test(only_parameters_move_and_they_are_clipped_together),
        cmocka_unit_test(noise_spares_masks_and_buffers_and_stays_within_the_dtype),
        cmocka_unit_test(an_adapting_clip_shares_the_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
