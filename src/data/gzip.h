/* Unpacking gzip in memory. Any thread. */
#ifndef ROUNDEL_DATA_GZIP_H
#define ROUNDEL_DATA_GZIP_H

#include "base/blob.h"

/* Replaces what `out` holds, but stops after `most_bytes`. Memory follows what really comes out.
 * The caller frees `out->bytes`, also on failure. `name` is for messages. */
enum status gzip_unpack(const char *name, const uint8_t *bytes, size_t size, uint64_t most_bytes,
                        struct buffer *out, struct error *err);

#endif
