#include "net/crypto.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* OpenSSL takes longer to find an algorithm by its name than to apply it to a message. So each is
 * found once, and kept for the life of the process. */
struct algorithms {
    EVP_MD *sha256;
    EVP_MAC_CTX *hmac; /* Only ever copied. */
};

static void algorithms_destroy(struct algorithms *algorithms)
{
    EVP_MD_free(algorithms->sha256);
    EVP_MAC_CTX_free(algorithms->hmac);
    free(algorithms);
}

static struct algorithms *algorithms_create(void)
{
    static const uint8_t any_key[SECRET_BYTES]; /* A context without one cannot be copied. */
    const OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
                                 OSSL_PARAM_END};
    struct algorithms *algorithms = calloc(1, sizeof *algorithms);
    if (algorithms == NULL) {
        return NULL;
    }
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    algorithms->hmac = hmac != NULL ? EVP_MAC_CTX_new(hmac) : NULL;
    algorithms->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    EVP_MAC_free(hmac);
    if (algorithms->hmac == NULL || algorithms->sha256 == NULL ||
        EVP_MAC_init(algorithms->hmac, any_key, sizeof any_key, digest) != 1) {
        algorithms_destroy(algorithms);
        return NULL;
    }
    return algorithms;
}

/* NULL for want of memory, and then the next call tries again. */
static const struct algorithms *algorithms_get(void)
{
    static struct algorithms *_Atomic kept;
    struct algorithms *found = kept;
    struct algorithms *made = found == NULL ? algorithms_create() : NULL;
    if (made != NULL && !atomic_compare_exchange_strong(&kept, &found, made)) {
        algorithms_destroy(made);
    }
    return kept;
}

bool crypto_random(void *out, size_t size)
{
    return RAND_bytes(out, (int)size) == 1;
}

bool crypto_hash(const void *bytes, size_t size, uint8_t out[HASH_BYTES])
{
    const struct algorithms *algorithms = algorithms_get();
    return algorithms != NULL && EVP_Digest(bytes, size, out, NULL, algorithms->sha256, NULL) == 1;
}

bool crypto_mac(const uint8_t secret[SECRET_BYTES], const void *bytes, size_t size,
                uint8_t out[HASH_BYTES])
{
    const struct algorithms *algorithms = algorithms_get();
    EVP_MAC_CTX *hmac = algorithms != NULL ? EVP_MAC_CTX_dup(algorithms->hmac) : NULL;
    size_t written;
    bool made = hmac != NULL && EVP_MAC_init(hmac, secret, SECRET_BYTES, NULL) == 1 &&
                EVP_MAC_update(hmac, bytes, size) == 1 &&
                EVP_MAC_final(hmac, out, &written, HASH_BYTES) == 1;
    EVP_MAC_CTX_free(hmac);
    return made;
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
