/* How a request shows its session, and an answer its request, on any transport. Pure functions;
 * those that return bool also return false if memory is short. See docs/transport.md. */
#ifndef ROUNDEL_NET_PROOF_H
#define ROUNDEL_NET_PROOF_H

#include "base/digest.h"
#include "base/error.h"
#include "net/crypto.h"

#define SESSION_ID_BYTES 16
#define SESSION_LANES 3 /* The two of a link, and one for a harvest. */

struct session {
    uint8_t id[SESSION_ID_BYTES];
    uint8_t key[SECRET_BYTES];
};

struct proof {
    struct session session; /* The key is never sent. */
    uint8_t lane;
    uint64_t counter;
    uint64_t offset;          /* Of a range. */
    uint64_t size;            /* Of a range or a message. */
    uint8_t body[HASH_BYTES]; /* Of a message; a range ends in a seal instead. */
    uint8_t mac[HASH_BYTES];
};

#define PROOF_TEXT_SIZE (2 * (SESSION_ID_BYTES + 25 + 2 * HASH_BYTES) + 1)

/* Fills in `mac`. `action` is what is asked for, such as "POST /v1/message". */
#define ACTION_SIZE 64
bool proof_sign(struct proof *proof, const char *action, char out[PROOF_TEXT_SIZE]);

/* Parsing leaves the key for the caller to fill in before it verifies. */
bool proof_parse(const char *text, struct proof *out);
bool proof_verify(const struct proof *proof, const char *action);

/* What the node says to a request whose proof was good. The body of a failure is its text. */
struct verdict {
    enum status status;
    uint64_t offset; /* After a range was put: the bytes that the node now holds. */
};

#define VERDICT_TEXT_SIZE (2 * (9 + HASH_BYTES) + 1)
bool verdict_sign(const struct proof *proof, const struct verdict *verdict, const void *body,
                  size_t size, char out[VERDICT_TEXT_SIZE]);
bool verdict_verify(const struct proof *proof, const char *text, const void *body, size_t size,
                    struct verdict *out);

/* Follows the bytes of a range, so that neither side has to read them twice. */
#define SEAL_BYTES HASH_BYTES
bool seal_make(const struct proof *proof, const struct digest *range, uint8_t out[SEAL_BYTES]);

/* Statuses as they travel; a code from a newer version reads as STATUS_FAILED. */
uint8_t status_to_code(enum status status);
enum status status_from_code(uint64_t code);

#endif
