#include "net/crypto.h"

#include <endian.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <string.h>

bool crypto_random(void *out, size_t size)
{
    return RAND_bytes(out, (int)size) == 1;
}

bool crypto_hash(const void *bytes, size_t size, uint8_t out[HASH_BYTES])
{
    return EVP_Digest(bytes, size, out, NULL, EVP_sha256(), NULL) == 1;
}

bool crypto_mac(const uint8_t secret[SECRET_BYTES], const void *bytes, size_t size,
                uint8_t out[HASH_BYTES])
{
    return HMAC(EVP_sha256(), secret, SECRET_BYTES, bytes, size, out, NULL) != NULL;
}

bool crypto_equal(const void *a, const void *b, size_t size)
{
    return CRYPTO_memcmp(a, b, size) == 0;
}

void u64_store(uint8_t out[8], uint64_t value)
{
    value = htobe64(value);
    memcpy(out, &value, sizeof value);
}

uint64_t u64_load(const uint8_t bytes[8])
{
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return be64toh(value);
}
