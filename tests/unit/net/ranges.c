/* Intakes, ranges and their sizes, with no transport. */
#include "fixture.h"

#include "net/pace.h"
#include "net/range.h"

struct outcome {
    int calls;
    enum status status;
    struct intake *intake;
};

static void on_done(void *context, struct blob *blob, enum status status, const struct error *why)
{
    struct outcome *outcome = context;
    struct blob *again = intake_blob(outcome->intake);
    assert_ptr_equal(blob, again);
    assert_true(status == STATUS_OK ? blob != NULL : blob == NULL && why->message[0] != '\0');
    outcome->calls++;
    outcome->status = status;
    intake_cancel(outcome->intake); /* Calling back in must not deadlock. */
    blob_release(again);
    blob_release(blob);
}

static struct intake *intake_watched(const struct blob *blob, enum place place,
                                     struct outcome *outcome)
{
    struct error err;
    struct intake_options options = intake_options_for(blob_ref(blob), place);
    options.done = on_done;
    options.context = outcome;
    *outcome = (struct outcome){0};
    ASSERT_OK(intake_create(&options, &outcome->intake, &err));
    return outcome->intake;
}

enum harm { HARM_NONE, HARM_FLIP, HARM_CUT };

/* Moves one range in pieces of random size. Harm strikes a random byte, the seal's included. */
static enum status range_move(struct blob *blob, struct intake *intake, const struct proof *proof,
                              enum harm harm, struct rng *rng, struct error *err)
{
    static char piece[40000];
    struct range_sender sender = {0};
    struct range_receiver receiver = {0};
    uint64_t total = proof->size + SEAL_BYTES;
    uint64_t struck = total - 1 - rng_below(rng, rng_below(rng, 2) == 0 ? total : SEAL_BYTES);
    enum status status = range_sender_open(&sender, blob, proof, err);
    if (status == STATUS_OK) {
        status = range_receiver_open(&receiver, intake, proof, err);
    }
    for (size_t at = 0, size = 0; status == STATUS_OK && at < total; at += size) {
        size_t capacity = 1 + rng_below(rng, total - at < 100 ? 20 : sizeof piece);
        assert_int_equal(range_sender_read(&sender, -1, piece, capacity, &size, err), STATUS_OK);
        bool strikes = harm != HARM_NONE && struck >= at && struck < at + size;
        if (strikes && harm == HARM_CUT) {
            break;
        }
        if (strikes) {
            piece[struck - at] ^= 4;
        }
        status = range_receiver_write(&receiver, piece, size, err);
    }
    if (status == STATUS_OK) {
        status = range_receiver_finish(&receiver, err);
    }
    range_sender_close(&sender);
    range_receiver_close(&receiver);
    return status;
}

static void only_whole_ranges_count(void **state)
{
    (void)state;
    struct error err;
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct rng rng = {seed};
        struct outcome outcome;
        uint64_t total = 1 + rng_below(&rng, MIB);
        struct blob *blob = blob_random(total, seed);
        struct intake *intake = intake_watched(blob, seed % 2 ? IN_FILE : IN_MEMORY, &outcome);
        for (uint64_t offset = 0; offset < total;) {
            uint64_t size = 1 + rng_below(&rng, 400 * KIB);
            struct proof proof = {.offset = offset,
                                  .size = size < total - offset ? size : total - offset};
            enum harm harm = (enum harm)rng_below(&rng, 3);
            assert_null(intake_blob(intake));
            ASSERT_OK(range_move(blob, intake, &proof, harm, &rng, &err));
            offset += harm == HARM_NONE ? proof.size : 0;
            assert_int_equal(intake_verified_bytes(intake), offset);
        }
        assert_true(outcome.calls == 1 && outcome.status == STATUS_OK);
        assert_holds(intake, blob);
        intake_release(intake);
        blob_release(blob);
    }
}

static void a_wrong_whole_is_reported_once_and_a_cancelled_one_never(void **state)
{
    (void)state;
    struct error err;
    struct rng rng = {1};
    struct outcome outcome;
    struct inflow *inflow;
    struct blob *blob = blob_random(1000, 1);
    struct blob *other = blob_random(1000, 2);
    struct proof all = {.size = 1000};
    struct intake *intake = intake_watched(blob, IN_MEMORY, &outcome);
    ASSERT_FAILS(inflow_open(intake, 1, UINT64_MAX, &inflow, &err), STATUS_INVALID, "runs past");
    ASSERT_FAILS(range_move(other, intake, &all, HARM_NONE, &rng, &err), STATUS_DAMAGED, "digest");
    assert_int_not_equal(range_move(blob, intake, &all, HARM_NONE, &rng, &err), STATUS_OK);
    assert_true(outcome.calls == 1 && outcome.status == STATUS_DAMAGED);
    intake_release(intake);

    intake = intake_watched(blob, IN_MEMORY, &outcome);
    ASSERT_OK(inflow_open(intake, 0, 1000, &inflow, &err));
    ASSERT_OK(inflow_write(inflow, blob_memory(blob), 1000, &err));
    intake_cancel(intake);
    intake_release(intake);
    ASSERT_FAILS(inflow_commit(inflow, &err), STATUS_NOT_FOUND, "no longer wanted");
    inflow_close(inflow);
    assert_int_equal(outcome.calls, 0);
    blob_release(other);
    blob_release(blob);
}

static void ranges_follow_the_speed(void **state)
{
    (void)state;
    const uint64_t speeds[] = {1000000000, 50000, 1000000, 1000}; /* Bytes a second. */
    const uint64_t expected[] = {LIMIT_RANGE_BYTES, 250000, 5000000, 8 * KIB};
    struct pace pace = pace_start();
    for (size_t i = 0; i < COUNT_OF(speeds); i++) {
        for (int range = 0; range < 12; range++) {
            pace_arrived(&pace, pace.range_bytes, (int64_t)(pace.range_bytes * 1000 / speeds[i]));
            pace_arrived(&pace, 100, 300); /* A small blob says nothing. */
        }
        assert_in_range(pace.range_bytes, expected[i] * 9 / 10, expected[i] * 101 / 100);
    }
}

static void a_range_lasts_no_longer_than_the_link_has(void **state)
{
    (void)state;
    const uint64_t bytes_per_ms = 128;                       /* The first range takes 2 s. */
    const uint64_t expected_ms[] = {2048, 4096, 4992, 4992}; /* Of whole pages. */
    struct pace pace = pace_start();
    for (size_t i = 0; i < COUNT_OF(expected_ms); i++) {
        pace_arrived(&pace, pace.range_bytes, (int64_t)(pace.range_bytes / bytes_per_ms));
        assert_int_equal(pace.range_bytes / bytes_per_ms, expected_ms[i]);
    }
    pace_stalled(&pace, pace.range_bytes);
    pace_arrived(&pace, pace.range_bytes, (int64_t)(pace.range_bytes / bytes_per_ms));
    assert_in_range(pace.range_bytes / bytes_per_ms, 1950, 2000);
}

static void a_cut_is_forgiven_and_a_refusal_is_not(void **state)
{
    (void)state;
    struct pace pace = pace_start();
    assert_true(pace_refused(&pace, 2 * MIB));
    assert_true(pace_cut(&pace, 256 * KIB));
    assert_false(pace_cut(&pace, 100));
    pace_arrived(&pace, pace.range_bytes, 1);
    assert_int_equal(pace.range_bytes, 128 * KIB);
    for (int range = 0; range < 200; range++) {
        pace_arrived(&pace, pace.range_bytes, 1);
    }
    assert_int_equal(pace.range_bytes, MIB);
    pace_stalled(&pace, MIB);
    assert_int_equal(pace.range_bytes, 128 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_whole_ranges_count),
        cmocka_unit_test(a_wrong_whole_is_reported_once_and_a_cancelled_one_never),
        cmocka_unit_test(ranges_follow_the_speed),
        cmocka_unit_test(a_range_lasts_no_longer_than_the_link_has),
        cmocka_unit_test(a_cut_is_forgiven_and_a_refusal_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
