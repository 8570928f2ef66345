/* Moving more bytes than the processor's cache holds. Any thread.
 *
 * A model is copied in pieces, each too small for memcpy to see that the whole will not fit. So it
 * reads every line that it is about to overwrite, and evicts what is in use. Each call here takes
 * the piece's `position` in the whole; a small whole is left to memcpy, and stays in the cache. */
#ifndef ROUNDEL_BASE_BULK_H
#define ROUNDEL_BASE_BULK_H

#include "base/digest.h"

/* Like memcpy, for bytes that nobody reads soon. */
void bulk_store(void *to, const void *from, size_t size, uint64_t position);

/* Like memcpy, into a small buffer that is read at once. */
void bulk_fetch(void *to, const void *from, size_t size, uint64_t position);

/* Like digest_of, for bytes that bulk_store has put there. */
struct digest bulk_digest(const void *bytes, size_t size);

#endif
