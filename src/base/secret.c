#include "base/secret.h"

#include <assert.h>
#include <endian.h>
#include <math.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/random.h"

enum { PURPOSE_BYTES = 32, BATCH_BLOCKS = 128 };

struct keystream {
    EVP_CIPHER_CTX *cipher;
    uint64_t counter;
    size_t left;
    uint64_t batch[BATCH_BLOCKS][2];
};

bool secret_derive(const struct secret *parent, const char *purpose, uint64_t number,
                   struct secret *out)
{
    struct {
        uint64_t number;
        char purpose[PURPOSE_BYTES];
    } message = {.number = htole64(number)};
    size_t length = strlen(purpose);
    assert(length <= PURPOSE_BYTES);
    memcpy(message.purpose, purpose, length);
    return HMAC(EVP_sha256(), parent->bytes, sizeof parent->bytes, (const uint8_t *)&message,
                sizeof message, out->bytes, NULL) != NULL;
}

struct secret secret_of_seed(uint64_t seed, const char *purpose, uint64_t number)
{
    struct rng rng = rng_derive(seed, purpose, number);
    struct secret secret;
    for (size_t i = 0; i < sizeof secret.bytes; i++) {
        secret.bytes[i] = (uint8_t)rng_next(&rng);
    }
    return secret;
}

struct keystream *keystream_create(const struct secret *secret)
{
    struct keystream *stream = calloc(1, sizeof *stream);
    if (stream == NULL) {
        return NULL;
    }
    stream->cipher = EVP_CIPHER_CTX_new();
    /* Single blocks, none of which is enciphered twice: counters, or the digests of names. */
    if (stream->cipher == NULL ||
        EVP_EncryptInit_ex(stream->cipher, EVP_aes_256_ecb(), NULL, secret->bytes, NULL) != 1) {
        keystream_destroy(stream);
        return NULL;
    }
    return stream;
}

void keystream_destroy(struct keystream *stream)
{
    if (stream != NULL) {
        EVP_CIPHER_CTX_free(stream->cipher);
        OPENSSL_cleanse(stream, sizeof *stream);
        free(stream);
    }
}

static void encipher(struct keystream *stream, void *blocks, int size)
{
    int written = 0;
    int done = EVP_EncryptUpdate(stream->cipher, blocks, &written, blocks, size);
    assert(done == 1 && written == size);
}

static double to_uniform(uint64_t word)
{
    return (double)(le64toh(word) >> 11) * 0x1p-53;
}

double keystream_uniform_for(struct keystream *stream, const char *name)
{
    struct digest block = digest_of(name, strlen(name));
    uint64_t word;
    encipher(stream, block.bytes, sizeof block.bytes);
    memcpy(&word, block.bytes, sizeof word);
    return to_uniform(word);
}

static const uint64_t *next_block(struct keystream *stream)
{
    if (stream->left == 0) {
        for (size_t i = 0; i < BATCH_BLOCKS; i++) {
            stream->batch[i][0] = htole64(stream->counter++);
            stream->batch[i][1] = 0;
        }
        encipher(stream, stream->batch, sizeof stream->batch);
        stream->left = BATCH_BLOCKS;
    }
    return stream->batch[--stream->left];
}

/* Marsaglia's polar method, which makes two numbers of each point in the unit circle. */
void keystream_add_normals(struct keystream *stream, double deviation, double *values, size_t count)
{
    for (size_t i = 0; i < count;) {
        const uint64_t *block = next_block(stream);
        double u = 2 * to_uniform(block[0]) - 1;
        double v = 2 * to_uniform(block[1]) - 1;
        double square = u * u + v * v;
        if (square >= 1 || square == 0) {
            continue;
        }
        double factor = deviation * sqrt(-2 * log(square) / square);
        values[i++] += u * factor;
        if (i < count) {
            values[i++] += v * factor;
        }
    }
}
