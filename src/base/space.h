/* Making a blob of what something writes, in memory or wherever its owner finds room. Any thread.
 */
#ifndef ROUNDEL_BASE_SPACE_H
#define ROUNDEL_BASE_SPACE_H

#include "base/blob.h"

/* Gives writable memory or a file for `ref->size` bytes. */
struct space {
    enum status (*take)(void *context, const struct blob_ref *ref, const char *name,
                        struct blob_parts *out, struct error *err);
    void *context;
};

/* `source` writes at most `most_bytes`. Without a `space`, the blob lies on the heap. */
enum status space_fill(const struct space *space, uint64_t most_bytes, const char *name,
                       const struct blob_source *source, struct blob **out, struct error *err);

/* Writes the whole of `blob`, which it borrows. */
struct blob_source blob_as_source(const struct blob *blob);

#endif
