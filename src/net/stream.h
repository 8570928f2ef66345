/* One end of a byte stream over frames that may be lost, repeated or reordered. It touches no
 * socket or clock. One thread at a time.
 *
 * Every frame tells the whole state, so only the newest counts. A receiver that sees a gap asks for
 * a new pass, and the sender goes back to the gap. A timer sends no bytes again, only a question:
 * so a slow link is never made slower by repeats. */
#ifndef ROUNDEL_NET_STREAM_H
#define ROUNDEL_NET_STREAM_H

#include "net/frame.h"

struct backlog {
    uint8_t *bytes;
    size_t start;
    size_t size;
    size_t capacity;
};

/* Starts as all zero. Wherever a call takes `window`, that is the most that the stream should hold
 * each way. It may change at any time. */
struct stream {
    uint64_t newest_serial;
    bool owes_answer;
    bool must_ask;

    struct backlog outgoing; /* From `confirmed` on. */
    uint64_t confirmed;
    uint64_t sent;
    uint64_t asked_at; /* `sent` at the last question. */
    uint64_t credit;
    uint64_t pass;

    struct backlog incoming; /* Up to `received`. */
    uint64_t received;
    uint64_t told_received;
    uint64_t limit;
    uint64_t wanted_pass;
};

void stream_clear(struct stream *stream);

/* Gives back the memory of whatever is empty. */
void stream_trim(struct stream *stream);

enum stream_news { STREAM_OLD, STREAM_NEW, STREAM_BROKEN };

/* For a verified OPEN, DATA or ASK. STREAM_OLD has changed nothing. STREAM_BROKEN means that the
 * frame cannot belong to this stream's past, or that memory is short. */
enum stream_news stream_take(struct stream *stream, const struct frame *frame);

/* The first `size` bytes of `incoming` have been passed on. */
void stream_consume(struct stream *stream, size_t size);

/* How many new bytes it could send at once. Write at most so many to stream_reserve, which is NULL
 * if memory is short, and then count them in with stream_append. */
size_t stream_room(const struct stream *stream, size_t window);
uint8_t *stream_reserve(struct stream *stream, size_t size);
void stream_append(struct stream *stream, size_t size);

/* False if no frame is due. Otherwise fills in the kind and the stream's state, with at most `most`
 * bytes, which stay in place until the next call. */
bool stream_next(struct stream *stream, size_t window, size_t most, struct frame *out);

#endif
