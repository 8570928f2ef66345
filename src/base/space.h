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

/* Writable memory or a file, filled from its start with at most `place.ref.size` bytes. */
struct filling {
    struct blob_parts place;
    struct hasher *hasher; /* Is given the bytes too; or NULL. */
    uint64_t filled;
};

/* A sink's `write`, whose context is the filling. */
enum status filling_write(void *context, const void *bytes, size_t size, struct error *err);

/* Writes the whole of `blob`, which it borrows. */
struct blob_source blob_as_source(const struct blob *blob);

#endif
