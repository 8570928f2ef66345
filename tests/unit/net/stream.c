/* Frames, and streams over a wire that loses, repeats and reorders them. */
#include "net/stream.h"

#include "base/random.h"
#include "support.h"

enum { TOTAL_BYTES = 200000, WINDOW_BYTES = 8192, MOST_BYTES = 700, WIRE_FRAMES = 4096 };

static const uint8_t secret[SECRET_BYTES] = {1};

struct end {
    struct stream stream;
    uint64_t serial;
    size_t written;
    size_t read;
    size_t bytes_sent;
    /* Its latest frames. Those from `delivered` on are under way. */
    uint8_t wire[WIRE_FRAMES][FRAME_OVERHEAD_BYTES + MOST_BYTES];
    size_t sizes[WIRE_FRAMES];
    uint64_t delivered;
};

static uint8_t byte_at(size_t offset)
{
    return (uint8_t)(offset * 2654435761U >> 13);
}

static void end_send(struct end *end, size_t window, size_t most)
{
    struct frame frame;
    size_t size = stream_room(&end->stream, window);
    size = size < most ? size : most;
    size = size < TOTAL_BYTES - end->written ? size : TOTAL_BYTES - end->written;
    if (size > 0) {
        uint8_t *place = stream_reserve(&end->stream, size);
        for (size_t i = 0; i < size; i++) {
            place[i] = byte_at(end->written++);
        }
        stream_append(&end->stream, size);
    }
    if (stream_next(&end->stream, window, most, &frame)) {
        size_t slot = end->serial % WIRE_FRAMES;
        frame.serial = ++end->serial;
        assert_true(frame_write(&frame, secret, end->wire[slot]));
        end->sizes[slot] = FRAME_OVERHEAD_BYTES + frame.size;
        end->bytes_sent += frame.size;
    }
}

static void end_receive(struct end *end, const struct end *from, uint64_t number)
{
    struct frame frame;
    size_t slot = number % WIRE_FRAMES;
    assert_true(frame_read(from->wire[slot], from->sizes[slot], &frame));
    assert_int_not_equal(stream_take(&end->stream, &frame), STREAM_BROKEN);
}

static void end_read(struct end *end, size_t most)
{
    const struct backlog *incoming = &end->stream.incoming;
    size_t size = incoming->size < most ? incoming->size : most;
    for (size_t i = 0; i < size; i++) {
        REQUIRE(incoming->bytes[incoming->start + i] == byte_at(end->read + i), "wrong byte");
    }
    end->read += size;
    stream_consume(&end->stream, size);
    stream_trim(&end->stream);
}

/* Only the first end asks when it is idle, as a site does. Returns the bytes that were sent. */
static size_t converse(uint64_t seed, double mishaps)
{
    struct end *ends = calloc(2, sizeof *ends);
    struct rng rng = {seed};
    REQUIRE(ends != NULL, "out of memory");
    for (int step = 0; ends[0].read + ends[1].read < 2 * (size_t)TOTAL_BYTES; step++) {
        REQUIRE(step < 1000000, "seed %d stalls", (int)seed);
        size_t turn = rng_below(&rng, 2);
        struct end *end = &ends[turn];
        struct end *other = &ends[1 - turn];
        ends[0].stream.must_ask |= step % 100 == 0;
        end_send(end, WINDOW_BYTES >> rng_below(&rng, 3), 1 + rng_below(&rng, MOST_BYTES));
        if (other->serial > 0 && rng_uniform(&rng) < mishaps) {
            end_receive(end, other, rng_below(&rng, other->serial));
        }
        for (uint64_t n = rng_below(&rng, 3); n > 0 && other->delivered < other->serial; n--) {
            if (rng_uniform(&rng) >= mishaps) {
                end_receive(end, other, other->delivered);
            }
            other->delivered++;
        }
        end_read(end, rng_below(&rng, MOST_BYTES));
        assert_true(end->stream.incoming.size <= WINDOW_BYTES);
        assert_true(end->stream.outgoing.size <= WINDOW_BYTES);
        assert_true(end->stream.incoming.capacity <= 4 * (size_t)WINDOW_BYTES);
    }
    size_t sent = ends[0].bytes_sent + ends[1].bytes_sent;
    stream_clear(&ends[0].stream);
    stream_clear(&ends[1].stream);
    free(ends);
    return sent;
}

static void a_good_wire_carries_each_byte_once(void **state)
{
    (void)state;
    assert_int_equal(converse(1, 0), 2 * TOTAL_BYTES);
}

static void a_bad_wire_changes_no_byte(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 6; seed++) {
        assert_true(converse(seed, 0.03 * (double)seed) > 2 * (size_t)TOTAL_BYTES);
    }
}

static void a_frame_beyond_the_credit_or_the_past_breaks_the_stream(void **state)
{
    (void)state;
    struct stream stream = {0};
    struct frame greedy = {.serial = 1, .bytes = secret, .size = 1};
    assert_int_equal(stream_take(&stream, &greedy), STREAM_BROKEN);
    assert_int_equal(stream_take(&stream, &(struct frame){.serial = 1, .received = 1}),
                     STREAM_BROKEN);
    assert_int_equal(stream_take(&stream, &(struct frame){.serial = 1}), STREAM_NEW);
    assert_int_equal(stream_take(&stream, &greedy), STREAM_OLD);
}

static void the_mac_covers_every_byte_and_each_invite_has_its_own(void **state)
{
    (void)state;
    struct error err;
    struct key *run;
    uint8_t own[SECRET_BYTES];
    uint8_t other[SECRET_BYTES];
    uint8_t message[FRAME_OVERHEAD_BYTES + SECRET_BYTES];
    ASSERT_OK(key_generate(&run, &err));
    assert_true(frame_secret(run, (const uint8_t[KEY_BYTES]){1}, own));
    assert_true(frame_secret(run, (const uint8_t[KEY_BYTES]){2}, other));
    key_destroy(run);
    assert_true(frame_write(&(struct frame){.bytes = secret, .size = sizeof secret}, own, message));
    assert_true(frame_verify(message, sizeof message, own));
    assert_false(frame_verify(message, sizeof message, other));
    for (size_t i = 0; i < sizeof message; i++) {
        message[i] ^= 1;
        assert_false(frame_verify(message, sizeof message, own));
        message[i] ^= 1;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_good_wire_carries_each_byte_once),
        cmocka_unit_test(a_bad_wire_changes_no_byte),
        cmocka_unit_test(a_frame_beyond_the_credit_or_the_past_breaks_the_stream),
        cmocka_unit_test(the_mac_covers_every_byte_and_each_invite_has_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
