/* tests/python/test_codecs.py holds the arithmetic to a reference. These are the edges. */
#include "models.h"

#include <float.h>

#include "tensor/codec.h"

enum { COUNT = 10000, CHUNK = 4096 };

struct bench {
    struct layout *layout;
    struct blob *base;
    struct coding coding;
    float x[COUNT];
    float y[COUNT];
    float arrived[COUNT];
    float residual[COUNT];
};

static struct blob *model_of(const float *values)
{
    return blob_of(SPECS({VECTOR("w", DTYPE_F32, COUNT), .values = values}));
}

static int setup(void **state)
{
    struct bench *bench = *state = allocate(sizeof *bench);
    bench->layout = layout_of(SPECS({VECTOR("w", DTYPE_F32, COUNT)}));
    for (size_t i = 0; i < COUNT; i++) {
        bench->x[i] = (float)sin((double)i);
        bench->y[i] = bench->x[i] + (float)cos(3.0 * (double)i) / 100;
    }
    return 0;
}

static int teardown(void **state)
{
    struct bench *bench = *state;
    blob_release(bench->base);
    layout_destroy(bench->layout);
    free(bench);
    return 0;
}

static void use(struct bench *bench, enum codec_kind kind)
{
    blob_release(bench->base);
    bench->base = model_of(bench->x);
    bench->coding = (struct coding){{kind, 0.01}, bench->layout, bench->base};
}

/* Fills `arrived`, and gives the packed update. */
static struct blob *transmit(struct bench *bench, enum codec_kind kind)
{
    struct error err;
    struct blob *update = model_of(bench->y);
    struct blob *packed;
    struct blob *whole;
    use(bench, kind);
    ASSERT_OK(codec_pack_update(&bench->coding, update, bench->residual, &packed, &err));
    ASSERT_OK(codec_unpack_update(&bench->coding, packed, NULL, &whole, &err));
    ASSERT_OK(blob_read(whole, span_whole(bench->layout).begin, bench->arrived,
                        sizeof bench->arrived, &err));
    blob_release(whole);
    blob_release(update);
    return packed;
}

static void sends_exactly_what_it_cannot_round(void **state)
{
    static const float pairs[][2] = {
        {0, NAN}, {0, INFINITY}, {-INFINITY, -INFINITY}, {-INFINITY, 1}, {-FLT_MAX, FLT_MAX}};
    struct bench *bench = *state;
    for (enum codec_kind kind = CODEC_F16; kind <= CODEC_TOPK; kind++) {
        for (size_t i = 0; i < COUNT_OF(pairs); i++) {
            bench->x[CHUNK] = pairs[i][0];
            bench->y[CHUNK] = pairs[i][1];
            blob_release(transmit(bench, kind));
            assert_memory_equal(bench->arrived + CHUNK, bench->y + CHUNK, CHUNK * sizeof(float));
            assert_memory_not_equal(bench->arrived, bench->y, CHUNK * sizeof(float));
        }
    }
    bench->x[CHUNK] = 0;
    bench->y[CHUNK] = 70000;
    blob_release(transmit(bench, CODEC_F16));
    assert_true(bench->arrived[CHUNK] == 70000);
}

static void an_unchanged_model_costs_next_to_nothing(void **state)
{
    struct bench *bench = *state;
    memcpy(bench->y, bench->x, sizeof bench->y);
    for (enum codec_kind kind = CODEC_F16; kind <= CODEC_TOPK; kind++) {
        struct blob *packed = transmit(bench, kind);
        assert_in_range(blob_ref(packed)->size, 1, 128);
        assert_memory_equal(bench->arrived, bench->x, sizeof bench->x);
        blob_release(packed);
    }
}

static void topk_sends_just_its_share_and_keeps_the_rest(void **state)
{
    struct bench *bench = *state;
    size_t sent = 0;
    blob_release(transmit(bench, CODEC_TOPK));
    for (size_t i = 0; i < COUNT; i++) {
        sent += bench->arrived[i] != bench->x[i];
        assert_true(bench->residual[i] == (float)((double)bench->y[i] - bench->arrived[i]));
    }
    assert_int_equal(sent, COUNT / 100);
}

static void slices_hold_the_whole_update(void **state)
{
    enum { PARTS = 7 }; /* More than there are chunks. */
    struct error err;
    struct bench *bench = *state;
    for (enum codec_kind kind = CODEC_F16; kind <= CODEC_TOPK; kind++) {
        struct blob *packed = transmit(bench, kind);
        const char *expected = (const char *)bench->arrived;
        for (uint32_t i = 0; i < PARTS; i++) {
            struct span span =
                codec_align(bench->layout, span_of_share(bench->layout, i, i + 1, PARTS));
            struct blob *slice;
            struct blob *values;
            ASSERT_OK(codec_slice_update(&bench->coding, packed, span, &slice, &err));
            ASSERT_OK(codec_unpack_span(&bench->coding, span, slice, NULL, &values, &err));
            assert_memory_equal(blob_memory(values), expected, span.end - span.begin);
            expected += span.end - span.begin;
            blob_release(values);
            blob_release(slice);
        }
        assert_ptr_equal(expected, bench->arrived + COUNT);
        blob_release(packed);
    }
}

static enum status write_in_odd_pieces(void *blob, const struct sink *sink, struct error *err)
{
    for (uint64_t at = 0, size = blob_ref(blob)->size; at < size; at += 37) {
        TRY(blob_copy(blob, at, size - at < 37 ? size - at : 37, sink, err));
    }
    return STATUS_OK;
}

static void pack_weights(struct bench *bench, struct blob *next, struct buffer *patch,
                         struct buffer *rounded)
{
    struct error err;
    struct sink sinks[] = {buffer_sink(patch), buffer_sink(rounded)};
    ASSERT_OK(codec_pack_weights(&bench->coding, &(struct blob_source){write_in_odd_pieces, next},
                                 &sinks[0], &sinks[1], &err));
}

static void a_patch_gives_the_rounded_weights(void **state)
{
    struct error err;
    struct bench *bench = *state;
    struct buffer patch = {0};
    struct buffer rounded = {0};
    struct blob *next = model_of(bench->y);
    struct blob *patched;
    use(bench, CODEC_INT8);
    pack_weights(bench, next, &patch, &rounded);
    assert_int_equal(patch.size, COUNT + 3 * 5);
    struct blob *blob = blob_of_bytes(patch.bytes, patch.size);
    ASSERT_OK(codec_unpack_weights(&bench->coding, blob, NULL, &patched, &err));
    assert_written(&rounded, patched);
    blob_release(blob);
    blob_release(next);

    patch.size = 0;
    next = blob_of(SPECS({VECTOR("w", DTYPE_F32, COUNT), .values = bench->y},
                         {VECTOR(EXTRA_PREFIX "more", DTYPE_F32, 1)}));
    pack_weights(bench, next, &patch, &rounded);
    assert_int_equal(patch.size, 0);
    assert_written(&rounded, next);
    free(patch.bytes);
}

static void names_each_flaw(void **state)
{
    enum { SIZE = 100 };
    static const struct {
        unsigned char start[8];
        size_t size;
        enum role role;
        const char *why;
    } cases[] = {
        {{5}, 1, ROLE_PARAMETER, "tensor w has an unknown form"},
        {{0}, 400, ROLE_PARAMETER, "tensor w is cut short"},
        {{1}, 2, ROLE_PARAMETER, "tensor w is cut short"},
        {{1, 101}, 609, ROLE_PARAMETER, "tensor w lists more values than it has"},
        {{1, 1, 0, 100}, 9, ROLE_PARAMETER, "tensor w has an index out of range"},
        {{1, 2, 0, 2, 0, 1}, 15, ROLE_PARAMETER, "tensor w has indices that repeat or fall"},
        {{2, 0, 0x7C}, 201, ROLE_PARAMETER, "tensor w has a change that is not finite"},
        {{3, 0xC0, 0x7F}, 201, ROLE_PARAMETER, "tensor w has a change that is not finite"},
        {{4, 0, 0, 0xC0, 0x7F}, 105, ROLE_PARAMETER, "tensor w has a scale that is not"},
        {{4, 0, 0, 0x80, 0x7F}, 105, ROLE_PARAMETER, "tensor w has a scale that is not"},
        {{4, 0, 0, 0x80, 0xBF}, 105, ROLE_PARAMETER, "tensor w has a scale that is not"},
        {{2}, 201, ROLE_BUFFER, "tensor w is rounded, but has to be exact"},
        {{2}, 204, ROLE_PARAMETER, "have 3 bytes too many"},
    };
    struct error err;
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct layout *layout =
            layout_of(SPECS({VECTOR("w", DTYPE_F32, SIZE), .role = cases[i].role}));
        size_t given = cases[i].size < 8 ? cases[i].size : 8;
        struct blob *patch =
            blob_of_descriptor(file_of(cases[i].start, given, cases[i].size), cases[i].size);
        struct blob *out;
        ASSERT_FAILS(
            codec_unpack_weights(&(struct coding){.layout = layout}, patch, NULL, &out, &err),
            STATUS_MISMATCH, cases[i].why);
        blob_release(patch);
        layout_destroy(layout);
    }
}

#define BENCH_TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        BENCH_TEST(sends_exactly_what_it_cannot_round),
        BENCH_TEST(an_unchanged_model_costs_next_to_nothing),
        BENCH_TEST(topk_sends_just_its_share_and_keeps_the_rest),
        BENCH_TEST(slices_hold_the_whole_update),
        BENCH_TEST(a_patch_gives_the_rounded_weights),
        cmocka_unit_test(names_each_flaw),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
