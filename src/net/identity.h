/* Ed25519 keys. Immutable; any thread. */
#ifndef ROUNDEL_NET_IDENTITY_H
#define ROUNDEL_NET_IDENTITY_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct key;

enum status key_generate(struct key **out, struct error *err);

/* `name` is for messages. */
enum status key_from_pem(const char *pem, const char *name, struct key **out, struct error *err);

/* The private key. The caller frees `*out`. */
enum status key_to_pem(const struct key *key, char **out, struct error *err);

void key_destroy(struct key *key); /* NULL is fine. */

/* The rest is for transports. */

#define KEY_BYTES 32
#define SIGNATURE_BYTES 64

/* The seed is the private key. */
enum status key_from_seed(const uint8_t seed[KEY_BYTES], struct key **out, struct error *err);
enum status key_seed(const struct key *key, uint8_t out[KEY_BYTES], struct error *err);

const uint8_t *key_public(const struct key *key); /* KEY_BYTES of them. */

enum status key_sign(const struct key *key, const void *bytes, size_t size,
                     uint8_t out[SIGNATURE_BYTES], struct error *err);

/* STATUS_REFUSED if the signature is wrong. */
enum status key_verify(const uint8_t public_key[KEY_BYTES], const void *bytes, size_t size,
                       const uint8_t signature[SIGNATURE_BYTES], struct error *err);

/* A self-signed certificate as PEM, valid at any date. The caller frees `*out`. */
enum status key_certificate(const struct key *key, char **out, struct error *err);

/* "sha256//BASE64", by which a TLS client knows that certificate. */
#define KEY_PIN_SIZE 56
enum status key_pin(const uint8_t public_key[KEY_BYTES], char out[KEY_PIN_SIZE], struct error *err);

/* The certificates in `pem` and nothing else, such as a private key that shares their file.
 * STATUS_INVALID if there are none. The caller frees `*out`. */
enum status certificates_extract(const char *pem, char **out, struct error *err);

#endif
