/* The few primitives that proofs are made of. False means that OpenSSL ran out of memory or of
 * entropy. Any thread. */
#ifndef ROUNDEL_NET_CRYPTO_H
#define ROUNDEL_NET_CRYPTO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HASH_BYTES 32
#define SECRET_BYTES 32

bool crypto_random(void *out, size_t size);
bool crypto_hash(const void *bytes, size_t size, uint8_t out[HASH_BYTES]); /* SHA-256 */

/* HMAC-SHA-256 */
bool crypto_mac(const uint8_t secret[SECRET_BYTES], const void *bytes, size_t size,
                uint8_t out[HASH_BYTES]);

/* Takes the same time wherever the two differ. */
bool crypto_equal(const void *a, const void *b, size_t size);

/* Big-endian, as everything that is signed. */
void u64_store(uint8_t out[8], uint64_t value);
uint64_t u64_load(const uint8_t bytes[8]);

#endif
