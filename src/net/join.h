/* The documents of joining, on any transport: a site's application and the node's decision, and
 * before them, between peers, a knock and the credential that answers it. */
#ifndef ROUNDEL_NET_JOIN_H
#define ROUNDEL_NET_JOIN_H

#include "net/proof.h"
#include "net/service.h"

#define NONCE_BYTES 32

/* Shows the peer with this key that the caller knows the run, and nothing about who it is. It opens
 * no other peer's door. False if memory is short. */
#define KNOCK_TEXT_SIZE (2 * HASH_BYTES + 1)
bool knock_make(const uint8_t run_key[KEY_BYTES], const uint8_t peer_key[KEY_BYTES],
                char out[KNOCK_TEXT_SIZE]);

/* STATUS_REFUSED unless it is the credential that this run gave to that key. Leaves the instance at
 * 0. */
enum status credential_read(const char *text, size_t size, const uint8_t run_key[KEY_BYTES],
                            const uint8_t peer_key[KEY_BYTES], struct caller *out,
                            struct error *err);

/* A process's number, and the node's word that it gave that number to this invite. */
struct instance {
    uint64_t number; /* 0 before the first join. */
    uint8_t voucher[HASH_BYTES];
};

struct application {
    uint8_t challenge[NONCE_BYTES]; /* The node's nonce. */
    uint8_t nonce[NONCE_BYTES];     /* The site's. */
    struct instance instance;
    uint8_t to[KEY_BYTES]; /* The key of the peer that it is for; all zero for a coordinator. */
};

/* The caller frees `*out`. */
enum status application_write(const struct application *application, const struct invite *invite,
                              char **out, struct error *err);

/* STATUS_REFUSED unless it comes from the holder of one of this run's invites. Leaves the caller's
 * instance at 0. */
enum status application_read(const char *text, size_t size, const uint8_t run_key[KEY_BYTES],
                             struct application *out, struct caller *out_caller, struct error *err);

struct decision {
    enum status status;
    struct error why; /* If the status is a failure; otherwise the rest is set. */
    struct session session;
    struct instance instance;
    char *welcome;
};

/* The caller frees `*out`. */
enum status decision_write(const struct decision *decision, const uint8_t nonce[NONCE_BYTES],
                           const struct key *node_key, char **out, struct error *err);

/* STATUS_REFUSED unless that node signed it for this nonce. The caller frees `out->welcome`. */
enum status decision_read(const char *text, size_t size, const uint8_t nonce[NONCE_BYTES],
                          const uint8_t node_key[KEY_BYTES], struct decision *out,
                          struct error *err);

#endif
