/* XXH3-128, which names blobs and catches accidents. It is no defence against forgery. */
#ifndef ROUNDEL_BASE_DIGEST_H
#define ROUNDEL_BASE_DIGEST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint8_t bytes[16];
};

/* What is announced about a blob before it moves. A size of zero means "no blob". */
struct blob_ref {
    struct digest digest;
    uint64_t size;
};

struct digest digest_of(const void *bytes, size_t size);
bool digest_equal(const struct digest *a, const struct digest *b);
bool blob_ref_equal(const struct blob_ref *a, const struct blob_ref *b);

#define DIGEST_TEXT_SIZE 33
const char *digest_format(const struct digest *digest, char out[DIGEST_TEXT_SIZE]);
bool digest_parse(const char *text, struct digest *out);

/* Lower-case hexadecimal. `out` holds 2 * size + 1; `text` must be exactly 2 * size long. */
void hex_format(const void *bytes, size_t size, char *out);
bool hex_parse(const char *text, void *out, size_t size);

/* A digest in the making. One thread at a time. */
struct hasher;

struct hasher *hasher_create(void); /* NULL if memory is short. */
void hasher_destroy(struct hasher *hasher);
void hasher_reset(struct hasher *hasher);
void hasher_copy(struct hasher *to, const struct hasher *from);
void hasher_add(struct hasher *hasher, const void *bytes, size_t size);
struct digest hasher_digest(const struct hasher *hasher);

#endif
