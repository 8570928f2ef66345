#include "net/proof.h"

#include <string.h>

#include "base/text.h"

/* Where each field lies in a packed proof. */
enum {
    AT_LANE = SESSION_ID_BYTES,
    AT_COUNTER = AT_LANE + 1,
    AT_OFFSET = AT_COUNTER + 8,
    AT_SIZE = AT_OFFSET + 8,
    AT_BODY = AT_SIZE + 8,
    AT_MAC = AT_BODY + HASH_BYTES,
    PROOF_BYTES = AT_MAC + HASH_BYTES,
};

enum { VERDICT_HEAD_BYTES = 9, VERDICT_BYTES = VERDICT_HEAD_BYTES + HASH_BYTES };

/* The position is the code on the wire, so only ever append. */
static const enum status coded[] = {
    STATUS_OK,        STATUS_FAILED,  STATUS_INVALID,    STATUS_NOT_FOUND,   STATUS_BUSY,
    STATUS_MISMATCH,  STATUS_REFUSED, STATUS_SUPERSEDED, STATUS_UNREACHABLE, STATUS_TIMEOUT,
    STATUS_CANCELLED, STATUS_DAMAGED, STATUS_NO_SPACE,   STATUS_NO_MEMORY,
};

uint8_t status_to_code(enum status status)
{
    for (size_t code = 0; code < COUNT_OF(coded); code++) {
        if (coded[code] == status) {
            return (uint8_t)code;
        }
    }
    return 1;
}

enum status status_from_code(uint64_t code)
{
    return code < COUNT_OF(coded) ? coded[code] : STATUS_FAILED;
}

static void proof_pack(const struct proof *proof, uint8_t out[AT_MAC])
{
    memcpy(out, proof->session.id, SESSION_ID_BYTES);
    out[AT_LANE] = proof->lane;
    u64_store(out + AT_COUNTER, proof->counter);
    u64_store(out + AT_OFFSET, proof->offset);
    u64_store(out + AT_SIZE, proof->size);
    memcpy(out + AT_BODY, proof->body, HASH_BYTES);
}

/* The first letter keeps the three uses of a session's key apart. */
static bool proof_mac(const struct proof *proof, const char *action, uint8_t out[HASH_BYTES])
{
    uint8_t text[1 + AT_MAC + ACTION_SIZE] = {'P'};
    size_t length = strlen(action);
    if (length >= ACTION_SIZE) {
        return false;
    }
    proof_pack(proof, text + 1);
    memcpy(text + 1 + AT_MAC, action, length + 1);
    return crypto_mac(proof->session.key, text, 1 + AT_MAC + length, out);
}

bool proof_sign(struct proof *proof, const char *action, char out[PROOF_TEXT_SIZE])
{
    uint8_t packed[PROOF_BYTES];
    if (!proof_mac(proof, action, proof->mac)) {
        return false;
    }
    proof_pack(proof, packed);
    memcpy(packed + AT_MAC, proof->mac, HASH_BYTES);
    hex_format(packed, sizeof packed, out);
    return true;
}

bool proof_parse(const char *text, struct proof *out)
{
    uint8_t packed[PROOF_BYTES];
    if (!hex_parse(text, packed, sizeof packed) || packed[AT_LANE] >= SESSION_LANES) {
        return false;
    }
    *out = (struct proof){.lane = packed[AT_LANE],
                          .counter = u64_load(packed + AT_COUNTER),
                          .offset = u64_load(packed + AT_OFFSET),
                          .size = u64_load(packed + AT_SIZE)};
    memcpy(out->session.id, packed, SESSION_ID_BYTES);
    memcpy(out->body, packed + AT_BODY, HASH_BYTES);
    memcpy(out->mac, packed + AT_MAC, HASH_BYTES);
    return true;
}

bool proof_verify(const struct proof *proof, const char *action)
{
    uint8_t mac[HASH_BYTES];
    return proof_mac(proof, action, mac) && crypto_equal(mac, proof->mac, sizeof mac);
}

static bool verdict_mac(const struct proof *proof, const uint8_t head[VERDICT_HEAD_BYTES],
                        const void *body, size_t size, uint8_t out[HASH_BYTES])
{
    uint8_t text[1 + HASH_BYTES + VERDICT_HEAD_BYTES + HASH_BYTES] = {'V'};
    memcpy(text + 1, proof->mac, HASH_BYTES);
    memcpy(text + 1 + HASH_BYTES, head, VERDICT_HEAD_BYTES);
    return crypto_hash(body, size, text + 1 + HASH_BYTES + VERDICT_HEAD_BYTES) &&
           crypto_mac(proof->session.key, text, sizeof text, out);
}

bool verdict_sign(const struct proof *proof, const struct verdict *verdict, const void *body,
                  size_t size, char out[VERDICT_TEXT_SIZE])
{
    uint8_t packed[VERDICT_BYTES] = {status_to_code(verdict->status)};
    u64_store(packed + 1, verdict->offset);
    if (!verdict_mac(proof, packed, body, size, packed + VERDICT_HEAD_BYTES)) {
        return false;
    }
    hex_format(packed, sizeof packed, out);
    return true;
}

bool verdict_verify(const struct proof *proof, const char *text, const void *body, size_t size,
                    struct verdict *out)
{
    uint8_t packed[VERDICT_BYTES];
    uint8_t mac[HASH_BYTES];
    if (!hex_parse(text, packed, sizeof packed) || !verdict_mac(proof, packed, body, size, mac) ||
        !crypto_equal(mac, packed + VERDICT_HEAD_BYTES, sizeof mac)) {
        return false;
    }
    *out = (struct verdict){status_from_code(packed[0]), u64_load(packed + 1)};
    return true;
}

bool seal_make(const struct proof *proof, const struct digest *range, uint8_t out[SEAL_BYTES])
{
    uint8_t text[1 + HASH_BYTES + sizeof range->bytes] = {'S'};
    memcpy(text + 1, proof->mac, HASH_BYTES);
    memcpy(text + 1 + HASH_BYTES, range->bytes, sizeof range->bytes);
    return crypto_mac(proof->session.key, text, sizeof text, out);
}
