/* Ed25519 keys. Immutable; any thread. */
#ifndef ROUNDEL_NET_IDENTITY_H
#define ROUNDEL_NET_IDENTITY_H

#include "base/error.h"

struct key;

enum status key_generate(struct key **out, struct error *err);

/* `name` is for messages. */
enum status key_from_pem(const char *pem, const char *name, struct key **out, struct error *err);

/* The private key. The caller frees `*out`. */
enum status key_to_pem(const struct key *key, char **out, struct error *err);

void key_destroy(struct key *key); /* NULL is fine. */

#endif
