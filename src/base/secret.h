/* Random numbers that nobody can foretell without a secret; base/random.h has the other kind. False
 * and NULL mean that OpenSSL ran out of memory. */
#ifndef ROUNDEL_BASE_SECRET_H
#define ROUNDEL_BASE_SECRET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct secret {
    uint8_t bytes[32];
};

/* Another secret, fixed by what it is for and a number such as the round. It tells nothing of its
 * parent. `purpose` has at most 32 bytes. Any thread. */
bool secret_derive(const struct secret *parent, const char *purpose, uint64_t number,
                   struct secret *out);

/* For a simulation, which has to repeat and so hides nothing. Any thread. */
struct secret secret_of_seed(uint64_t seed, const char *purpose, uint64_t number);

/* AES-256 under one secret. Use each for only one of the two calls below. One thread at a time. */
struct keystream;

struct keystream *keystream_create(const struct secret *secret);
void keystream_destroy(struct keystream *stream); /* NULL is fine. */

/* Uniform in [0, 1), and fixed by the secret and the name. */
double keystream_uniform_for(struct keystream *stream, const char *name);

/* Adds the next standard normal numbers, each times `deviation`. */
void keystream_add_normals(struct keystream *stream, double deviation, double *values,
                           size_t count);

#endif
