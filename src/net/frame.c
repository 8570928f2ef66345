#include "net/frame.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/text.h"

#define FRAME_VERSION 1
#define SECRET_PURPOSE "roundel frames 1"

enum { SITE_AT = 4, STREAM_AT = SITE_AT + KEY_BYTES, NUMBERS_AT = STREAM_AT + STREAM_ID_BYTES };

bool frame_secret(const struct key *run_key, const uint8_t site[KEY_BYTES],
                  uint8_t out[SECRET_BYTES])
{
    uint8_t text[sizeof SECRET_PURPOSE + KEY_BYTES] = SECRET_PURPOSE;
    uint8_t seed[KEY_BYTES];
    struct error ignored;
    memcpy(text + sizeof SECRET_PURPOSE, site, KEY_BYTES);
    bool made =
        key_seed(run_key, seed, &ignored) == STATUS_OK && crypto_mac(seed, text, sizeof text, out);
    explicit_bzero(seed, sizeof seed);
    return made;
}

/* Poly1305 is several times as fast as an HMAC, but each message needs a key of its own. No two
 * headers are alike, so the header's HMAC is one. */
static bool frame_mac(const uint8_t *message, size_t size, const uint8_t secret[SECRET_BYTES],
                      uint8_t out[FRAME_MAC_BYTES])
{
    uint8_t key[HASH_BYTES];
    return crypto_mac(secret, message, FRAME_HEADER_BYTES, key) &&
           EVP_Q_mac(NULL, "POLY1305", NULL, NULL, NULL, key, sizeof key, message, size, out,
                     FRAME_MAC_BYTES, NULL) != NULL;
}

bool frame_write(const struct frame *frame, const uint8_t secret[SECRET_BYTES], uint8_t *out)
{
    const uint64_t numbers[] = {frame->serial,   frame->offset, frame->pass,
                                frame->received, frame->limit,  frame->wanted_pass};
    out[0] = FRAME_VERSION;
    out[1] = (uint8_t)frame->kind;
    out[2] = frame->from_site;
    out[3] = frame->bulk;
    memcpy(out + SITE_AT, frame->site, KEY_BYTES);
    memcpy(out + STREAM_AT, frame->stream, STREAM_ID_BYTES);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        u64_store(out + NUMBERS_AT + 8 * i, numbers[i]);
    }
    if (frame->size > 0) {
        memcpy(out + FRAME_HEADER_BYTES, frame->bytes, frame->size);
    }
    size_t covered = FRAME_HEADER_BYTES + frame->size;
    return frame_mac(out, covered, secret, out + covered);
}

bool frame_read(const uint8_t *message, size_t size, struct frame *out)
{
    if (size < FRAME_OVERHEAD_BYTES || size > LIMIT_FRAME_BYTES || message[0] != FRAME_VERSION ||
        message[1] >= FRAME_KINDS || message[2] > 1 || message[3] > 1) {
        return false;
    }
    *out = (struct frame){.kind = (enum frame_kind)message[1],
                          .from_site = message[2],
                          .bulk = message[3],
                          .bytes = message + FRAME_HEADER_BYTES,
                          .size = size - FRAME_OVERHEAD_BYTES};
    memcpy(out->site, message + SITE_AT, KEY_BYTES);
    memcpy(out->stream, message + STREAM_AT, STREAM_ID_BYTES);
    uint64_t *const numbers[] = {&out->serial,   &out->offset, &out->pass,
                                 &out->received, &out->limit,  &out->wanted_pass};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        *numbers[i] = u64_load(message + NUMBERS_AT + 8 * i);
        if (*numbers[i] > INT64_MAX) { /* So that no sum of them overflows. */
            return false;
        }
    }
    return true;
}

bool frame_verify(const uint8_t *message, size_t size, const uint8_t secret[SECRET_BYTES])
{
    uint8_t mac[FRAME_MAC_BYTES];
    size_t covered = size - FRAME_MAC_BYTES;
    return frame_mac(message, covered, secret, mac) &&
           crypto_equal(mac, message + covered, FRAME_MAC_BYTES);
}
