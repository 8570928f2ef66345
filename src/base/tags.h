/* A set of tags, kept as hashes, so that it is small and plain data. Only the run's operator makes
 * tags, so nobody gains by a collision. */
#ifndef ROUNDEL_BASE_TAGS_H
#define ROUNDEL_BASE_TAGS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"

/* All zero is the empty set. */
struct tags {
    uint32_t count;
    uint64_t hashes[LIMIT_TAGS];
};

/* Does nothing for NULL, or once the set is full. */
void tags_add(struct tags *tags, const char *tag);

bool tags_include(const struct tags *tags, const struct tags *wanted);

#endif
