#include "course.h"

#include <float.h>

#include "base/random.h"
#include "tensor/kernels.h"

enum { SITES_MOST = 700, LENGTH = 1100, FEW = 70 };

struct crowd {
    struct method method;
    enum dtype dtype;
    size_t count;
    size_t length;
    double start[LENGTH];
    double values[SITES_MOST][LENGTH];
    struct site_weight weights[SITES_MOST];
    double result[LENGTH];
};

static struct crowd crowd;

/* Few different values, so that there are ties, and both zeros. */
static void draw(struct method method, enum dtype dtype, size_t count, size_t length)
{
    struct rng rng = rng_derive(count, "crowd", length);
    memset(crowd.start, 0, sizeof crowd.start);
    crowd.method = method;
    crowd.dtype = dtype;
    crowd.count = count;
    crowd.length = length;
    for (size_t site = 0; site < count; site++) {
        (void)snprintf(crowd.weights[site].name, NAME_SIZE, "site-%03zu", site);
        crowd.weights[site].weight = 1 + (uint32_t)(rng_next(&rng) % 3);
        for (size_t i = 0; i < length; i++) {
            crowd.values[site][i] = (double)(rng_next(&rng) % 32) / (rng_next(&rng) % 2 ? 8 : -8);
        }
    }
}

static struct blob *model_blob(const struct layout *layout, const double *values)
{
    const struct manifest *manifest = layout_weights(layout);
    size_t size;
    const void *header = manifest_header(manifest, &size);
    struct buffer buffer = {.size = manifest_blob_bytes(manifest)};
    buffer.bytes = malloc(buffer.size);
    memcpy(buffer.bytes, header, size);
    float_kernels_plain.finish(crowd.dtype, buffer.bytes + size, values, 1, crowd.length);
    return blob_of_buffer(&buffer);
}

static void reduce_crowd(void)
{
    static struct weighted_update updates[SITES_MOST];
    struct error err;
    struct layout *layout = layout_of(SPECS({VECTOR("w", crowd.dtype, crowd.length)}));
    struct blob *start = model_blob(layout, crowd.start);
    for (size_t site = 0; site < crowd.count; site++) {
        struct blob *blob = model_blob(layout, crowd.values[site]);
        struct update *update;
        ASSERT_OK(update_open(blob, layout, start, &update, &err));
        blob_release(blob);
        updates[site] = (struct weighted_update){
            .site = crowd.weights[site].name, .examples = site + 1, .update = update};
    }
    struct buffer out = {0};
    struct sink sink = buffer_sink(&out);
    struct aggregation round = {.method = &crowd.method,
                                .layout = layout,
                                .updates = updates,
                                .count = crowd.count,
                                .weights = start};
    ASSERT_OK(method_reduce(&round, span_whole(layout), &sink, &err));
    for (size_t i = 0; i < crowd.length; i++) {
        crowd.result[i] = float_load(crowd.dtype, out.bytes + i * dtype_width(crowd.dtype));
    }
    for (size_t site = 0; site < crowd.count; site++) {
        update_close((struct update *)updates[site].update);
    }
    free(out.bytes);
    blob_release(start);
    layout_destroy(layout);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A weight counts as that many copies of the value. */
static void assert_middle(double trimmed_share)
{
    reduce_crowd();
    for (size_t i = 0; i < crowd.length; i++) {
        double column[3 * SITES_MOST];
        size_t count = 0;
        for (size_t site = 0; site < crowd.count; site++) {
            uint32_t copies = crowd.method.weight_count > 0 ? crowd.weights[site].weight : 1;
            while (copies-- > 0) {
                column[count++] = crowd.values[site][i];
            }
        }
        qsort(column, count, sizeof *column, compare);
        size_t dropped =
            trimmed_share < 0.5 ? (size_t)(trimmed_share * (double)count) : (count - 1) / 2;
        double sum = 0;
        for (size_t rank = dropped; rank < count - dropped; rank++) {
            sum += column[rank];
        }
        char rounded[sizeof(double)];
        float_kernels_plain.finish(crowd.dtype, rounded, &sum, (double)(count - 2 * dropped), 1);
        double expected = float_load(crowd.dtype, rounded);
        assert_memory_equal(&crowd.result[i], &expected, sizeof expected);
    }
}

static void any_number_of_sites_is_sorted(void **state)
{
    (void)state;
    const struct method median = {.strategy = &strategy_median};
    const struct method trimmed = {.strategy = &strategy_trimmed_mean, .settings = {0.2}};
    for (size_t count = 1; count <= 40; count++) {
        for (enum dtype dtype = DTYPE_F64; dtype <= DTYPE_BF16; dtype++) {
            draw(median, dtype, count, FEW);
            assert_middle(0.5);
            crowd.method = trimmed;
            assert_middle(0.2);
            crowd.method = (struct method){.strategy = &strategy_median,
                                           .fixed_weights = true,
                                           .weights = crowd.weights,
                                           .weight_count = count};
            assert_middle(0.5);
        }
    }
    draw(trimmed, DTYPE_F32, SITES_MOST, LENGTH / 2);
    assert_middle(0.2);
}

static void the_largest_values_do_not_overflow(void **state)
{
    (void)state;
    draw((struct method){.strategy = &strategy_median}, DTYPE_F64, 2, 2);
    crowd.values[0][0] = crowd.values[1][0] = DBL_MAX;
    crowd.values[0][1] = crowd.values[1][1] = DBL_TRUE_MIN;
    reduce_crowd();
    assert_true(crowd.result[0] == DBL_MAX && crowd.result[1] == DBL_TRUE_MIN);
}

static void a_mask_stays_and_a_wild_site_is_ignored(void **state)
{
    (void)state;
    const struct method methods[] = {{.strategy = &strategy_median},
                                     {.strategy = &strategy_trimmed_mean, .settings = {0.2}},
                                     {.strategy = &strategy_geomedian, .settings = {100, 1e-6}},
                                     {.strategy = &strategy_krum, .settings = {1, 1}},
                                     {.strategy = &strategy_krum, .settings = {1, 4}}};
    for (size_t m = 0; m < COUNT_OF(methods); m++) {
        draw(methods[m], DTYPE_F32, 5, LENGTH);
        for (size_t i = 0; i < LENGTH; i++) {
            crowd.values[0][i] = FLT_MAX;
        }
        for (size_t site = 0; site < crowd.count; site++) {
            crowd.values[site][7] = crowd.start[7] = -INFINITY;
        }
        reduce_crowd();
        for (size_t i = 0; i < LENGTH; i++) {
            assert_true(i == 7 ? crowd.result[i] == -INFINITY : fabs(crowd.result[i]) < 5);
        }
    }
}

static void krum_breaks_ties_by_name(void **state)
{
    (void)state;
    draw((struct method){.strategy = &strategy_krum, .settings = {0, 1}}, DTYPE_F64, 3, 1);
    crowd.values[0][0] = 9;
    crowd.values[1][0] = 0.2;
    crowd.values[2][0] = 0.1;
    reduce_crowd();
    assert_true(crowd.result[0] == 0.2);
}

static void an_update_without_claims_is_unfit(void **state)
{
    (void)state;
    struct error err;
    const struct spec *model = SPECS({VECTOR("w", DTYPE_F32, 1), FLOATS(1)});
    struct course course = course_of((struct method){.strategy = &strategy_fednova}, model);
    struct update *update;
    double claims[CLAIMS];
    ASSERT_OK(update_open(course.weights, course.layout, course.weights, &update, &err));
    assert_int_equal(method_read_claims(&course.method, update, claims, &err), STATUS_MISMATCH);
    assert_false(claims_are_sound(strategy_fednova.part, (double[]){0, 0}));
    assert_false(claims_are_sound(strategy_qfedavg.part, (double[]){-1, 1}));
    update_close(update);
    course_clear(&course);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_sites_is_sorted),
        cmocka_unit_test(the_largest_values_do_not_overflow),
        cmocka_unit_test(a_mask_stays_and_a_wild_site_is_ignored),
        cmocka_unit_test(krum_breaks_ties_by_name),
        cmocka_unit_test(an_update_without_claims_is_unfit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
