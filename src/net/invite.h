/* The one file that lets one named site find, trust and enter one run. The run's key signs all of
 * it, so an edited invite is refused. Immutable; any thread. */
#ifndef ROUNDEL_NET_INVITE_H
#define ROUNDEL_NET_INVITE_H

#include <jansson.h>
#include <stdbool.h>

#include "net/identity.h"

/* Tells one invite from another for the same name: the site's public key in hexadecimal. */
#define INVITE_ID_SIZE 65

struct invite_terms {
    const char *name;
    const char *const *tags;
    size_t tag_count;
    /* Higher for each later invite to this name, and below 2^63; 0 if the invite has none. */
    uint64_t serial;
    const char *address;
    /* Whom TLS must lead to: NULL for the run's own key, "system", or certificates as PEM. */
    const char *ca;
    /* A JSON object for the layers above: the job as a site sees it, and so on. */
    json_t *details;
};

/* Makes a new site key. The caller frees `*out_text`, which is the invite's file. */
enum status invite_issue(const struct key *run_key, const struct invite_terms *terms,
                         char **out_text, char out_id[INVITE_ID_SIZE], struct error *err);

struct invite;

/* Refuses, with STATUS_INVALID, a file that is no invite, is edited or cut, or is too new. */
enum status invite_read(const char *path, struct invite **out, struct error *err);
void invite_destroy(struct invite *invite); /* NULL is fine. */

/* Both live as long as `invite`. The run id is the run's public key in hexadecimal. */
const struct invite_terms *invite_terms(const struct invite *invite);
const char *invite_run_id(const struct invite *invite);

/* Like invite_read, from the file's bytes. `name` is for messages. */
enum status invite_parse(const char *bytes, size_t size, const char *name, struct invite **out,
                         struct error *err);

/* For transports; these too live as long as `invite`. The credential is the part that a site shows:
 * its name, tags, serial and public key, signed by the run. */
const uint8_t *invite_run_key(const struct invite *invite);
const struct key *invite_site_key(const struct invite *invite);
const json_t *invite_credential(const struct invite *invite);
const uint8_t *invite_frame_secret(const struct invite *invite); /* If its address is a broker's. */

struct credential {
    const char *name;   /* Lives as long as the JSON. */
    const json_t *tags; /* Likewise. */
    uint8_t key[KEY_BYTES];
    uint64_t serial;
};

/* STATUS_REFUSED unless `run_key` signed it. */
enum status credential_check(json_t *credential, const uint8_t run_key[KEY_BYTES],
                             struct credential *out, struct error *err);

#endif
