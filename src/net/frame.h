/* One MQTT message between a site and its coordinator: a piece of a byte stream, and the state of
 * that stream. The bytes are TLS records, so a frame has nothing to hide. Its MAC keeps the
 * broker's other clients from disturbing the stream. See docs/protocol.md. Any thread. */
#ifndef ROUNDEL_NET_FRAME_H
#define ROUNDEL_NET_FRAME_H

#include "net/crypto.h"
#include "net/identity.h"

#define STREAM_ID_BYTES 16
#define FRAME_HEADER_BYTES (4 + KEY_BYTES + STREAM_ID_BYTES + 6 * 8)
#define FRAME_MAC_BYTES 16
#define FRAME_OVERHEAD_BYTES (FRAME_HEADER_BYTES + FRAME_MAC_BYTES)

enum frame_kind {
    FRAME_OPEN,  /* From a site, until it has an answer. */
    FRAME_DATA,  /* Perhaps without bytes. */
    FRAME_ASK,   /* The same, and wants an answer at once. */
    FRAME_CLOSE, /* The stream is over, or unknown. */
    FRAME_STALE, /* Refuses an OPEN whose serial is not above `offset`. */
    FRAME_KINDS
};

struct frame {
    enum frame_kind kind;
    bool from_site;
    bool bulk; /* The lane. */
    uint8_t site[KEY_BYTES];
    uint8_t stream[STREAM_ID_BYTES];
    uint64_t serial; /* Higher in each frame that one end sends. */

    /* Of the bytes that this end sends. It starts a new pass whenever it goes back to a gap. */
    uint64_t offset;
    uint64_t pass;
    const uint8_t *bytes;
    size_t size;

    /* Of the bytes that it gets. */
    uint64_t received;
    uint64_t limit; /* The credit: the other end may send up to here. */
    uint64_t wanted_pass;
};

/* The key of one invite's frames, which the run works out again whenever it needs it. */
bool frame_secret(const struct key *run_key, const uint8_t site[KEY_BYTES],
                  uint8_t out[SECRET_BYTES]);

/* Fills FRAME_OVERHEAD_BYTES + `frame->size` bytes. False if memory is short. */
bool frame_write(const struct frame *frame, const uint8_t secret[SECRET_BYTES], uint8_t *out);

/* False unless it has a frame's form. `out->bytes` points into `message`. Until frame_verify, all
 * of it is only a claim. */
bool frame_read(const uint8_t *message, size_t size, struct frame *out);
bool frame_verify(const uint8_t *message, size_t size, const uint8_t secret[SECRET_BYTES]);

#endif
