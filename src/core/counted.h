/* A struct with all that it points to, as one immutable object with counted references. Build it on
 * one thread: create, add, seal. After that, any thread. */
#ifndef ROUNDEL_CORE_COUNTED_H
#define ROUNDEL_CORE_COUNTED_H

#include "base/metrics.h"

/* A copy of the bytes, or NULL if memory is short. */
void *counted_create(const void *draft, size_t size);

/* Copies that live as long as `root`. NULL or empty if there is nothing to copy, or no memory. */
void *counted_add(void *root, const void *bytes, size_t size);
char *counted_add_text(void *root, const char *text);
struct metrics counted_add_metrics(void *root, const struct metrics *metrics);

/* `root`, unless a copy has failed; then it is released, and the result is NULL. */
const void *counted_seal(void *root);

const void *counted_retain(const void *root); /* NULL is fine, here and below. */
void counted_release(const void *root);

#endif
