/* The two documents of joining, on any transport: a site's application and the run's decision. */
#ifndef ROUNDEL_NET_JOIN_H
#define ROUNDEL_NET_JOIN_H

#include "net/proof.h"
#include "net/service.h"

#define NONCE_BYTES 32

/* A process's number, and the run's word that it gave that number to this invite. */
struct instance {
    uint64_t number; /* 0 before the first join. */
    uint8_t voucher[HASH_BYTES];
};

struct application {
    uint8_t challenge[NONCE_BYTES]; /* The node's nonce. */
    uint8_t nonce[NONCE_BYTES];     /* The site's. */
    struct instance instance;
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
                           const struct key *run_key, char **out, struct error *err);

/* STATUS_REFUSED unless the run signed it for this nonce. The caller frees `out->welcome`. */
enum status decision_read(const char *text, size_t size, const uint8_t nonce[NONCE_BYTES],
                          const uint8_t run_key[KEY_BYTES], struct decision *out,
                          struct error *err);

#endif
