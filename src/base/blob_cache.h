/* A file blob's place in the page cache. Only hints: no blob's bytes depend on them. Any thread. */
#ifndef ROUNDEL_BASE_BLOB_CACHE_H
#define ROUNDEL_BASE_BLOB_CACHE_H

#include "base/blob.h"

/* Whether the byte at `offset` is known to need the disk. */
bool blob_is_evicted(const struct blob *blob, uint64_t offset);

/* Says that the range will not be read again. */
void blob_evict(const struct blob *blob, uint64_t offset, uint64_t size);

#endif
