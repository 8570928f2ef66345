/* What relays send, at both ends. */
#include "tensor/models.h"

#include <float.h>

#include "base/random.h"
#include "policy/method.h"

enum { LENGTH = STRATEGY_BLOCK_ELEMENTS + 37, SITES = 4 };

static const struct method fedavg = {.strategy = &strategy_fedavg};

static struct blob *adopt(struct buffer *buffer)
{
    struct error err;
    struct blob *blob;
    ASSERT_OK(blob_adopt(buffer->bytes, buffer->size, "written", &blob, &err));
    return blob;
}

/* Announces the true weight if `weight` is 0. */
static struct blob *sum_of(const struct aggregation *round, uint64_t weight)
{
    struct error err;
    struct manifest *manifest;
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    size_t size;
    weight = weight != 0 ? weight : method_total_weight(round);
    ASSERT_OK(sum_manifest(round->layout, weight, "", &manifest, &err));
    const void *header = manifest_header(manifest, &size);
    ASSERT_OK(sink.write(sink.context, header, size, &err));
    ASSERT_OK(method_sum(round, &sink, &err));
    assert_int_equal(written.size, manifest_blob_bytes(manifest));
    manifest_destroy(manifest);
    return adopt(&written);
}

static struct sum *relay(const struct aggregation *round, const struct blob *weights)
{
    struct error err;
    struct sum *sum;
    struct blob *blob = sum_of(round, 0);
    ASSERT_OK(sum_open(blob, round->layout, weights, &sum, &err));
    blob_release(blob);
    return sum;
}

static struct blob *mean_of(const struct aggregation *round)
{
    struct error err;
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    ASSERT_OK(method_reduce(round, span_whole(round->layout), &sink, &err));
    return adopt(&written);
}

/* Every dtype, with any bits that are a small finite number, and an infinity that all share. */
static struct blob *random_model(struct rng *rng, struct layout **out_layout)
{
    static uint8_t bytes[DTYPE_COUNT][LENGTH * sizeof(uint64_t)];
    struct spec specs[DTYPE_COUNT + 4] = {{VECTOR("mask", DTYPE_F32, 2), FLOATS(-INFINITY, 1)},
                                          {VECTOR("empty", DTYPE_I8, 0)},
                                          {.name = "scalar", .dtype = DTYPE_I64}};
    for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        size_t width = dtype_width(dtype);
        for (size_t i = 0; i < LENGTH * width; i++) {
            bool holds_exponent = dtype_is_float(dtype) && i % width == width - 1;
            uint8_t mask = dtype == DTYPE_BOOL ? 1 : (holds_exponent ? 0xBF : 0xFF);
            bytes[dtype][i] = (uint8_t)rng_next(rng) & mask;
        }
        specs[3 + dtype] =
            (struct spec){VECTOR(dtype_name(dtype), dtype, LENGTH), .values = bytes[dtype]};
    }
    if (*out_layout == NULL) {
        *out_layout = layout_of(specs);
    }
    return blob_of(specs);
}

/* Relays that come first by name leave the order of the additions as it is, and so the bytes. */
static void two_levels_equal_a_flat_mean(void **state)
{
    static const char *const names[SITES] = {"a", "b", "c", "d"};
    static const uint64_t examples[SITES] = {3, LIMIT_EXAMPLES / 2, 1000003, 7};
    struct site_weight listed[] = {{"b", 5}, {"c", 2}};
    struct method weighted = {
        .strategy = &strategy_fedavg, .fixed_weights = true, .weights = listed, .weight_count = 2};
    struct error err;
    struct rng rng = {1};
    struct layout *layout = NULL;
    struct blob *weights = random_model(&rng, &layout);
    struct update *opened[SITES];
    struct weighted_update sites[SITES];
    (void)state;
    for (size_t i = 0; i < SITES; i++) {
        struct blob *blob = random_model(&rng, &layout);
        ASSERT_OK(update_open(blob, layout, weights, &opened[i], &err));
        sites[i] = (struct weighted_update){
            .site = names[i], .examples = examples[i], .update = opened[i]};
        blob_release(blob);
    }
    for (int fixed = 0; fixed < 2; fixed++) {
        const struct method *method = fixed ? &weighted : &fedavg;
        struct sum *lower = relay(&(struct aggregation){method, layout, sites, 2, NULL}, weights);
        struct weighted_update pair[] = {{.site = "0", .examples = 1, .sum = lower}, sites[2]};
        struct sum *upper = relay(&(struct aggregation){method, layout, pair, 2, NULL}, weights);
        pair[0].sum = upper;
        pair[1] = sites[3];
        struct blob *relayed = mean_of(&(struct aggregation){method, layout, pair, 2, NULL});
        struct blob *flat = mean_of(&(struct aggregation){method, layout, sites, SITES, NULL});
        assert_true(blob_ref_equal(blob_ref(relayed), blob_ref(flat)));
        blob_release(relayed);
        blob_release(flat);
        sum_close(lower);
        sum_close(upper);
    }
    for (size_t i = 0; i < SITES; i++) {
        update_close(opened[i]);
    }
    blob_release(weights);
    layout_destroy(layout);
}

/* Sums one update of four examples, announces `weight`, and opens that against `before`. */
static void assert_refused(const struct spec *sent, uint64_t weight, const struct spec *before,
                           const char *reason)
{
    struct error err;
    struct layout *layouts[] = {layout_of(sent), layout_of(before)};
    struct blob *blobs[] = {blob_of(sent), blob_of(before)};
    struct update *update;
    struct sum *sum;
    ASSERT_OK(update_open(blobs[0], layouts[0], blobs[0], &update, &err));
    struct weighted_update site = {.site = "a", .examples = 4, .update = update};
    struct blob *blob = sum_of(&(struct aggregation){&fedavg, layouts[0], &site, 1, NULL}, weight);
    ASSERT_FAILS(sum_open(blob, layouts[1], blobs[1], &sum, &err), STATUS_MISMATCH, reason);
    ASSERT_FAILS(sum_open(blobs[1], layouts[1], blobs[1], &sum, &err), STATUS_MISMATCH, "no sum");
    blob_release(blob);
    update_close(update);
    for (size_t i = 0; i < 2; i++) {
        blob_release(blobs[i]);
        layout_destroy(layouts[i]);
    }
}

#define W(dtype, type, value) SPECS({VECTOR("w", dtype, 1), .values = (const type[]){value}})

static void a_sum_whose_mean_is_no_model_is_refused(void **state)
{
    (void)state;
    assert_refused(W(DTYPE_F32, float, FLT_MAX), 1, W(DTYPE_F32, float, 0), "w is beyond");
    assert_refused(W(DTYPE_F32, float, INFINITY), 4, W(DTYPE_F32, float, 0), "w is beyond");
    assert_refused(W(DTYPE_F64, double, DBL_MAX), 4, W(DTYPE_F64, double, 0), "w is beyond");
    assert_refused(W(DTYPE_U8, uint8_t, 200), 3, W(DTYPE_U8, uint8_t, 0), "w is beyond");
    assert_refused(W(DTYPE_BOOL, uint8_t, 1), 3, W(DTYPE_BOOL, uint8_t, 0), "w is beyond");
    assert_refused(W(DTYPE_F32, float, 1), LIMIT_EXAMPLES + 1, W(DTYPE_F32, float, 0), "no sum");
    assert_refused(W(DTYPE_F32, float, 1), 4, SPECS({VECTOR("w", DTYPE_F32, 2)}), "no sum");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_levels_equal_a_flat_mean),
        cmocka_unit_test(a_sum_whose_mean_is_no_model_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
