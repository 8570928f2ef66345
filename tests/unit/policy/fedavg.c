#include "tensor/models.h"

#include <fenv.h>
#include <float.h>

#include "base/random.h"
#include "policy/method.h"

#define F32(name, length) VECTOR(name, DTYPE_F32, length)
#define DOUBLES(...) .values = ((const double[]){__VA_ARGS__})

enum { MOST_SITES = 4 };

struct site {
    uint64_t examples;
    struct blob *blob;
};

#define SITES(...) ((const struct site[]){__VA_ARGS__, {0}})

/* Releases the sites' blobs. The first of them also serves as the model that they started from. */
static enum status average(const struct spec *model, const struct site *sites,
                           const struct sink *sink, struct error *failure)
{
    struct error err;
    struct layout *layout = layout_of(model);
    struct update *opened[MOST_SITES];
    struct weighted_update updates[MOST_SITES];
    size_t count = 0;
    for (; sites[count].blob != NULL; count++) {
        ASSERT_OK(update_open(sites[count].blob, layout, sites[0].blob, &opened[count], &err));
        updates[count] = (struct weighted_update){
            .site = "site", .examples = sites[count].examples, .update = opened[count]};
    }
    struct aggregation round = {&(struct method){.strategy = &strategy_fedavg}, layout, updates,
                                count, NULL};
    size_t header_bytes;
    const void *header = manifest_header(layout_weights(layout), &header_bytes);
    enum status status = sink->write(sink->context, header, header_bytes, failure);
    if (status == STATUS_OK && span_whole(layout).end > header_bytes) {
        status = method_reduce(&round, span_whole(layout), sink, failure);
    }
    for (size_t i = 0; i < count; i++) {
        update_close(opened[i]);
        blob_release(sites[i].blob);
    }
    layout_destroy(layout);
    return status;
}

static void assert_mean(const struct site *sites, const struct spec *expected)
{
    struct error err;
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    ASSERT_OK(average(expected, sites, &sink, &err));
    assert_written(&written, blob_of(expected));
}

/* A blob with the one tensor "w". */
#define W(dtype, length, ...) blob_of(SPECS({VECTOR("w", dtype, length), __VA_ARGS__}))

static void the_table_finds_by_name(void **state)
{
    (void)state;
    for (size_t i = 0; strategy_at(i) != NULL; i++) {
        assert_ptr_equal(strategy_find(strategy_at(i)->name), strategy_at(i));
    }
    assert_ptr_equal(strategy_at(0), &strategy_fedavg);
    assert_null(strategy_find("FedAvg"));
}

static void scalars_and_empty_tensors_keep_their_shape(void **state)
{
    (void)state;
    const struct spec batches = {.name = "bn.num_batches_tracked", .dtype = DTYPE_I64};
    const struct spec empty = {.name = "empty", .dtype = DTYPE_F32, .rank = 2, .shape = {0, 4}};
#define WITH_SCALAR(value) SPECS(batches, empty, {.name = "t", .dtype = DTYPE_F32, FLOATS(value)})
    assert_mean(SITES({5, blob_of(WITH_SCALAR(1))}, {5, blob_of(WITH_SCALAR(2))}),
                WITH_SCALAR(1.5F));
    assert_mean(SITES({1, blob_of(SPECS(empty))}), SPECS(empty));
}

static void bf16_stays_bf16(void **state)
{
    (void)state;
    const uint16_t one = 0x3F80;
    const uint16_t next = 0x3F81; /* 1.0078125 */
    assert_mean(
        SITES({1, W(DTYPE_BF16, 1, .values = &one)}, {3, W(DTYPE_BF16, 1, .values = &next)}),
        SPECS({VECTOR("w", DTYPE_BF16, 1), .values = &next}));
    /* Just past the tie, by less than F32 can tell. */
    assert_mean(SITES({1000000, W(DTYPE_BF16, 1, .values = &one)},
                      {1000001, W(DTYPE_BF16, 1, .values = &next)}),
                SPECS({VECTOR("w", DTYPE_BF16, 1), .values = &next}));
}

static void integers_never_pass_through_floats(void **state)
{
    (void)state;
    const int64_t a[] = {INT64_MAX, INT64_MIN, 0, 1, -1, -2};
    const int64_t b[] = {INT64_MAX - 2, INT64_MIN + 2, 1, 2, -2, -3};
    const int64_t mean[] = {INT64_MAX - 1, INT64_MIN + 1, 0, 2, -2, -2};
    assert_mean(SITES({LIMIT_EXAMPLES, W(DTYPE_I64, 6, .values = a)},
                      {LIMIT_EXAMPLES, W(DTYPE_I64, 6, .values = b)}),
                SPECS({VECTOR("w", DTYPE_I64, 6), .values = mean}));
}

static void bools_vote(void **state)
{
    (void)state;
    assert_mean(SITES({1, W(DTYPE_BOOL, 4, .values = "\xff\2\2\0")},
                      {1, W(DTYPE_BOOL, 4, .values = "\0\1\2\0")},
                      {2, W(DTYPE_BOOL, 4, .values = "\0\0\2\xff")}),
                SPECS({VECTOR("w", DTYPE_BOOL, 4), .values = "\0\0\1\0"}));
}

static void sums_in_the_given_order_from_zero(void **state)
{
    (void)state;
    assert_mean(
        SITES({1, W(DTYPE_F64, 2, DOUBLES(1, -0.0))}, {1, W(DTYPE_F64, 2, DOUBLES(1e30, -0.0))},
              {1, W(DTYPE_F64, 2, DOUBLES(-1e30, -0.0))}, {1, W(DTYPE_F64, 2, DOUBLES(2, -0.0))}),
        SPECS({VECTOR("w", DTYPE_F64, 2), DOUBLES(0.5, 0)}));
}

static void infinities_pass_but_never_arise(void **state)
{
    (void)state;
    assert_mean(SITES({3, W(DTYPE_F32, 3, FLOATS(-INFINITY, INFINITY, FLT_MAX))},
                      {7, W(DTYPE_F32, 3, FLOATS(-INFINITY, 1, FLT_MAX))}),
                SPECS({F32("w", 3), FLOATS(-INFINITY, INFINITY, FLT_MAX)}));
    assert_mean(
        SITES({2, W(DTYPE_F64, 5, DOUBLES(DBL_MAX, 0x1p1023, -INFINITY, 0x1p1023, DBL_TRUE_MIN))},
              {6, W(DTYPE_F64, 5, DOUBLES(DBL_MAX, -0x1p1023, DBL_MAX, 0, DBL_TRUE_MIN))}),
        SPECS({VECTOR("w", DTYPE_F64, 5),
               DOUBLES(DBL_MAX, -0x1p1022, -INFINITY, 0x1p1021, DBL_TRUE_MIN)}));
}

static void ignores_the_hosts_rounding_mode(void **state)
{
    (void)state;
    const struct spec *third = SPECS({F32("w", 1), FLOATS(0x1.555556p-2F)});
    const struct site *sites =
        SITES({1, W(DTYPE_F32, 1, FLOATS(1))}, {2, W(DTYPE_F32, 1, FLOATS(0))});
    assert_int_equal(fesetround(FE_DOWNWARD), 0);
    assert_mean(sites, third);
    assert_int_equal(fegetround(), FE_DOWNWARD);
    assert_int_equal(fesetround(FE_TONEAREST), 0);
}

/* Tensors of all sizes across many blocks; one site's extra tensor lies in the middle of them. */
static void equals_the_formula(void **state)
{
    (void)state;
    enum { TENSORS = 2000, VALUES = 300000, NAME_BYTES = 8, SITE_COUNT = 3 };
    const uint64_t examples[SITE_COUNT] = {7, 1000003, 12345};
    struct rng rng = {4};
    float *values = allocate((SITE_COUNT + 1) * VALUES * sizeof *values);
    for (size_t i = 0; i < VALUES; i++) {
        double sum = 0;
        for (size_t site = 0; site < SITE_COUNT; site++) {
            values[site * VALUES + i] = (float)(rng_uniform(&rng) - 0.5);
            sum += (double)examples[site] * values[site * VALUES + i];
        }
        values[SITE_COUNT * VALUES + i] = (float)(sum / (7 + 1000003 + 12345));
    }
    struct spec *specs = allocate((TENSORS + 2) * sizeof *specs);
    char *names = allocate(TENSORS * NAME_BYTES);
    for (size_t i = 0; i < TENSORS; i++) {
        text_append(names + i * NAME_BYTES, NAME_BYTES, "%c%zu", (char)('a' + i % 26), i);
    }
    struct site sites[SITE_COUNT + 1] = {{0}};
    for (size_t site = 0; site <= SITE_COUNT; site++) {
        for (size_t i = 0, used = 0; i < TENSORS; i++) {
            size_t length = i % 500 == 0 ? 50001 : i % 40;
            specs[i] = (struct spec){F32(names + i * NAME_BYTES, length),
                                     .values = values + site * VALUES + used};
            used += length;
        }
        specs[TENSORS] = (struct spec){F32(site == 1 ? EXTRA_PREFIX "c" : NULL, 3)};
        if (site < SITE_COUNT) {
            sites[site] = (struct site){examples[site], blob_of(specs)};
        }
    }
    assert_mean(sites, specs);
    free(names);
    free(specs);
    free(values);
}

static struct blob *constant_blob(const struct spec *model, float value)
{
    enum { CHUNK = 100000 };
    struct error err;
    struct layout *layout = layout_of(model);
    const struct tensor *tensor = manifest_at(layout_weights(layout), 0);
    int fd = file_for(layout_weights(layout), model);
    float *chunk = allocate(CHUNK * sizeof *chunk);
    for (size_t i = 0; i < CHUNK; i++) {
        chunk[i] = value;
    }
    for (uint64_t done = 0; done < tensor->bytes; done += CHUNK * sizeof *chunk) {
        ASSERT_OK(
            file_write_at(fd, "blob", tensor->offset + done, chunk, CHUNK * sizeof *chunk, &err));
    }
    struct blob *blob = blob_of_descriptor(fd, manifest_blob_bytes(layout_weights(layout)));
    free(chunk);
    layout_destroy(layout);
    return blob;
}

struct census {
    uint64_t pieces;
    uint64_t small_pieces;
    uint64_t twos;
};

static enum status count_twos(void *context, const void *bytes, size_t size, struct error *err)
{
    (void)err;
    struct census *census = context;
    bool is_header = census->pieces++ == 0;
    census->small_pieces += !is_header && size < 256 * KIB;
    for (size_t at = 0; !is_header && at < size; at += sizeof(float)) {
        float value;
        memcpy(&value, (const char *)bytes + at, sizeof value);
        census->twos += value == 2;
    }
    return STATUS_OK;
}

/* ROUNDEL_TEST_FULL_SIZE=1 makes it 2.4 GB, which takes twice that much memory. */
static void streams_a_large_tensor(void **state)
{
    (void)state;
    struct error err;
    uint64_t elements = getenv("ROUNDEL_TEST_FULL_SIZE") != NULL ? 600000000 : 2000000;
    const struct spec *model = SPECS({F32("w", elements)});
    struct census census = {0};
    ASSERT_OK(average(model, SITES({9, constant_blob(model, 1)}, {9, constant_blob(model, 3)}),
                      &(struct sink){count_twos, &census}, &err));
    assert_int_equal(census.twos, elements);
    assert_true(census.small_pieces <= 1);
}

static enum status fill_up(void *context, const void *bytes, size_t size, struct error *err)
{
    (void)bytes;
    (void)size;
    return --*(int *)context < 0 ? FAIL(err, STATUS_NO_SPACE, "the disk is full") : STATUS_OK;
}

static void stops_at_a_failed_write(void **state)
{
    (void)state;
    struct error err;
    const struct spec *model = SPECS({F32("w", 200000)});
    for (int room = 0; room < 3; room++) {
        int left = room;
        ASSERT_FAILS(
            average(model, SITES({1, blob_of(model)}), &(struct sink){fill_up, &left}, &err),
            STATUS_NO_SPACE, "full");
        assert_int_equal(left, -1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_finds_by_name),
        cmocka_unit_test(scalars_and_empty_tensors_keep_their_shape),
        cmocka_unit_test(bf16_stays_bf16),
        cmocka_unit_test(integers_never_pass_through_floats),
        cmocka_unit_test(bools_vote),
        cmocka_unit_test(sums_in_the_given_order_from_zero),
        cmocka_unit_test(infinities_pass_but_never_arise),
        cmocka_unit_test(ignores_the_hosts_rounding_mode),
        cmocka_unit_test(equals_the_formula),
        cmocka_unit_test(streams_a_large_tensor),
        cmocka_unit_test(stops_at_a_failed_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
