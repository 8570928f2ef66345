/* Frames for one stream, each after two bytes of its size. They count as verified, as an invited
 * site's would. Each must read the same once written again, and the stream stay within its
 * window. */
#include "fuzz.h"
#include "net/stream.h"

enum { WINDOW_BYTES = 256 };

static void check_rewrites(const struct frame *frame, const uint8_t *message, size_t size)
{
    static const uint8_t secret[SECRET_BYTES] = {FUZZ_SITE_KEY};
    static uint8_t again[LIMIT_FRAME_BYTES];
    CHECK(frame_write(frame, secret, again));
    CHECK(memcmp(again, message, size - FRAME_MAC_BYTES) == 0);
    CHECK(frame_verify(again, size, secret));
    CHECK(frame_verify(message, size, secret) == (memcmp(again, message, size) == 0));
}

static void answer(struct stream *stream)
{
    struct frame frame;
    size_t room = stream_room(stream, WINDOW_BYTES);
    if (room > 0) {
        uint8_t *place = stream_reserve(stream, room);
        CHECK(place != NULL);
        memset(place, 1, room);
        stream_append(stream, room);
    }
    for (int count = 0; stream_next(stream, WINDOW_BYTES, WINDOW_BYTES / 3, &frame); count++) {
        CHECK(count < 8);
        CHECK(frame.size == 0 || (frame.bytes[0] == 1 && frame.bytes[frame.size - 1] == 1));
    }
    CHECK(stream->incoming.size <= WINDOW_BYTES && stream->outgoing.size <= WINDOW_BYTES);
    stream_consume(stream, stream->incoming.size / 2);
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    struct stream stream = {0};
    bool good = size >= 2;
    answer(&stream);
    for (size_t at = 0; good && at < size;) {
        struct frame frame;
        size_t length = size - at >= 2 ? bytes[at] * 256U + bytes[at + 1] : size;
        good = length + 2 <= size - at && frame_read(bytes + at + 2, length, &frame);
        if (good) {
            check_rewrites(&frame, bytes + at + 2, length);
            good = stream_take(&stream, &frame) != STREAM_BROKEN;
            answer(&stream);
        }
        at += length + 2;
    }
    stream_clear(&stream);
    return good;
}
