/* Immutable bytes, in memory or in a file, named by their digest. Counted references; any thread.
 *
 * Files are read, never mapped: mapped pages would count as resident memory, and a file that
 * somebody truncates would kill the process instead of failing a call. */
#ifndef ROUNDEL_BASE_BLOB_H
#define ROUNDEL_BASE_BLOB_H

#include "base/digest.h"
#include "base/error.h"

struct blob;

struct blob_parts {
    struct blob_ref ref;
    const char *name;   /* For messages; copied. */
    const void *memory; /* The bytes, or NULL if they are at the start of `fd`. */
    int fd;
    /* Gives the memory or the file back, on whichever thread drops the last reference. */
    void (*release)(void *context);
    void *context;
};

/* Trusts `ref`. Calls `release` if it fails. */
enum status blob_create(const struct blob_parts *parts, struct blob **out, struct error *err);

/* Takes over malloc'd `bytes`, also if it fails, and hashes them. */
enum status blob_adopt(void *bytes, size_t size, const char *name, struct blob **out,
                       struct error *err);

/* Opens a regular file and reads it once to learn its digest. */
enum status blob_open(const char *path, struct blob **out, struct error *err);

/* Opens a file that this process has just written or verified, without reading it. */
enum status blob_open_known(const char *path, const struct blob_ref *ref, struct blob **out,
                            struct error *err);

struct blob *blob_retain(struct blob *blob); /* NULL is fine, here and below. */
void blob_release(struct blob *blob);

const struct blob_ref *blob_ref(const struct blob *blob);
const char *blob_name(const struct blob *blob);

/* The bytes, or NULL if they are in a file. */
const void *blob_memory(const struct blob *blob);

/* The range must lie within the blob. */
enum status blob_read(const struct blob *blob, uint64_t offset, void *out, size_t size,
                      struct error *err);

/* Like blob_read into `scratch`, but points `*out` at the blob's own memory if it has any. */
enum status blob_view(const struct blob *blob, uint64_t offset, size_t size, void *scratch,
                      const void **out, struct error *err);

/* Where a stream of bytes goes. */
struct sink {
    enum status (*write)(void *context, const void *bytes, size_t size, struct error *err);
    void *context;
};

/* Something that writes one blob. */
struct blob_source {
    enum status (*write)(void *context, const struct sink *sink, struct error *err);
    void *context;
};

/* Writes a range of the blob to `sink`, in bounded pieces. */
enum status blob_copy(const struct blob *blob, uint64_t offset, uint64_t size,
                      const struct sink *sink, struct error *err);

/* A sink that collects in memory. All zero is empty; free `bytes` or pass them to blob_adopt. */
struct buffer {
    char *bytes;
    size_t size;
    size_t capacity;
};

struct sink buffer_sink(struct buffer *buffer);

/* A sink that only hashes. */
struct sink hasher_sink(struct hasher *hasher);

#endif
