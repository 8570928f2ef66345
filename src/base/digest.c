#include "base/digest.h"

#include <string.h>
#include <xxhash.h>

#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* Redirects the calls below to variants that pick vector code. */
#endif

#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx"))) static void clear_upper_halves(void)
{
    _mm256_zeroupper();
}
#endif

/* xxHash can return with the upper halves of the vector registers in use. Until they are cleared,
 * Intel's processors stall whenever the thread passes between SSE and AVX code, as it does at each
 * call of exp or log. The thread may well be the one that trains. */
static void after_vector_code(void)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx")) {
        clear_upper_halves();
    }
#endif
}

static struct digest digest_from_hash(XXH128_hash_t hash)
{
    XXH128_canonical_t canonical;
    struct digest digest;
    XXH128_canonicalFromHash(&canonical, hash);
    memcpy(digest.bytes, canonical.digest, sizeof digest.bytes);
    return digest;
}

struct digest digest_of(const void *bytes, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    after_vector_code();
    return digest_from_hash(hash);
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

bool blob_ref_equal(const struct blob_ref *a, const struct blob_ref *b)
{
    return a->size == b->size && digest_equal(&a->digest, &b->digest);
}

const char *digest_format(const struct digest *digest, char out[DIGEST_TEXT_SIZE])
{
    hex_format(digest->bytes, sizeof digest->bytes, out);
    return out;
}

bool digest_parse(const char *text, struct digest *out)
{
    return hex_parse(text, out->bytes, sizeof out->bytes);
}

static const char hex_digits[] = "0123456789abcdef";

void hex_format(const void *bytes, size_t size, char *out)
{
    for (size_t i = 0; i < size; i++) {
        out[2 * i] = hex_digits[((const uint8_t *)bytes)[i] >> 4];
        out[2 * i + 1] = hex_digits[((const uint8_t *)bytes)[i] & 15];
    }
    out[2 * size] = '\0';
}

bool hex_parse(const char *text, void *out, size_t size)
{
    if (strspn(text, hex_digits) != 2 * size || text[2 * size] != '\0') {
        return false;
    }
    for (size_t i = 0; i < size; i++) {
        ptrdiff_t high = strchr(hex_digits, text[2 * i]) - hex_digits;
        ptrdiff_t low = strchr(hex_digits, text[2 * i + 1]) - hex_digits;
        ((uint8_t *)out)[i] = (uint8_t)(high * 16 + low);
    }
    return true;
}

struct hasher *hasher_create(void)
{
    struct hasher *hasher = (struct hasher *)XXH3_createState();
    if (hasher != NULL) {
        hasher_reset(hasher);
    }
    return hasher;
}

void hasher_destroy(struct hasher *hasher)
{
    XXH3_freeState((XXH3_state_t *)hasher);
}

void hasher_reset(struct hasher *hasher)
{
    XXH3_128bits_reset((XXH3_state_t *)hasher);
}

void hasher_copy(struct hasher *to, const struct hasher *from)
{
    XXH3_copyState((XXH3_state_t *)to, (const XXH3_state_t *)from);
}

void hasher_add(struct hasher *hasher, const void *bytes, size_t size)
{
    XXH3_128bits_update((XXH3_state_t *)hasher, bytes, size);
    after_vector_code();
}

struct digest hasher_digest(const struct hasher *hasher)
{
    return digest_from_hash(XXH3_128bits_digest((const XXH3_state_t *)hasher));
}
