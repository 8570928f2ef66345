/* Unpacking gzip in memory. Any thread. */
#ifndef ROUNDEL_DATA_GZIP_H
#define ROUNDEL_DATA_GZIP_H

#include "base/blob.h"

/* Replaces what `out` holds, but stops after `most_bytes`. Memory follows what really comes out.
 * The caller frees `out->bytes`, also on failure. `name` is for messages. */
enum status gzip_unpack(const char *name, const uint8_t *bytes, size_t size, uint64_t most_bytes,
                        struct buffer *out, struct error *err);

/* Refuses, with `remedy`, what unpacks to far more than it takes up. */
enum status unpack_check_ratio(const char *name, uint64_t packed_bytes, uint64_t unpacked_bytes,
                               const char *remedy, struct error *err);

#endif
