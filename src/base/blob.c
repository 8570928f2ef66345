#include "base/blob.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/blob_cache.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"

struct blob {
    atomic_size_t references;
    struct blob_parts parts;
    bool owns_fd;
    char name[];
};

enum status blob_create(const struct blob_parts *parts, struct blob **out, struct error *err)
{
    size_t name_size = strlen(parts->name) + 1;
    struct blob *blob = calloc(1, sizeof *blob + name_size);
    if (blob == NULL) {
        if (parts->release != NULL) {
            parts->release(parts->context);
        }
        return FAIL_MEMORY(err);
    }
    atomic_init(&blob->references, 1);
    blob->parts = *parts;
    blob->parts.name = memcpy(blob->name, parts->name, name_size);
    *out = blob;
    return STATUS_OK;
}

enum status blob_adopt(void *bytes, size_t size, const char *name, struct blob **out,
                       struct error *err)
{
    struct blob_parts parts = {.ref = {digest_of(bytes, size), size},
                               .name = name,
                               .memory = bytes,
                               .fd = -1,
                               .release = free,
                               .context = bytes};
    return blob_create(&parts, out, err);
}

static enum status open_unhashed(const char *path, struct blob **out, struct error *err)
{
    /* Without O_NONBLOCK, opening a named pipe would wait in silence. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    struct stat info;
    enum status status;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        status = FAIL(err, STATUS_INVALID, "%s is not a file; check the path", path);
    } else if ((uint64_t)info.st_size > LIMIT_MODEL_BYTES + LIMIT_HEADER_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        status = FAIL(err, STATUS_INVALID,
                      "%s is larger than the limit of %s; check that it is the right file", path,
                      text_from_bytes(LIMIT_MODEL_BYTES, limit));
    } else {
        struct blob_parts parts = {.ref.size = (uint64_t)info.st_size, .name = path, .fd = fd};
        status = blob_create(&parts, out, err);
    }
    if (status != STATUS_OK) {
        close(fd);
        return status;
    }
    (*out)->owns_fd = true;
    return STATUS_OK;
}

enum status blob_open(const char *path, struct blob **out, struct error *err)
{
    struct blob *blob;
    TRY(open_unhashed(path, &blob, err));
    struct hasher *hasher = hasher_create();
    struct sink sink = hasher_sink(hasher);
    enum status status =
        hasher == NULL ? FAIL_MEMORY(err) : blob_copy(blob, 0, blob->parts.ref.size, &sink, err);
    if (status == STATUS_OK) {
        blob->parts.ref.digest = hasher_digest(hasher);
        *out = blob;
    } else {
        blob_release(blob);
    }
    hasher_destroy(hasher);
    return status;
}

enum status blob_open_known(const char *path, const struct blob_ref *ref, struct blob **out,
                            struct error *err)
{
    TRY(open_unhashed(path, out, err));
    (*out)->parts.ref = *ref;
    return STATUS_OK;
}

struct blob *blob_retain(struct blob *blob)
{
    if (blob != NULL) {
        blob->references++;
    }
    return blob;
}

void blob_release(struct blob *blob)
{
    if (blob == NULL || --blob->references > 0) {
        return;
    }
    if (blob->owns_fd) {
        close(blob->parts.fd);
    }
    if (blob->parts.release != NULL) {
        blob->parts.release(blob->parts.context);
    }
    free(blob);
}

const struct blob_ref *blob_ref(const struct blob *blob)
{
    static const struct blob_ref none;
    return blob != NULL ? &blob->parts.ref : &none;
}

const char *blob_name(const struct blob *blob)
{
    return blob->name;
}

const void *blob_memory(const struct blob *blob)
{
    return blob->parts.memory;
}

enum status blob_view(const struct blob *blob, uint64_t offset, size_t size, void *scratch,
                      const void **out, struct error *err)
{
    assert(offset <= blob->parts.ref.size && size <= blob->parts.ref.size - offset);
    if (blob->parts.memory != NULL) {
        *out = (const char *)blob->parts.memory + offset;
        return STATUS_OK;
    }
    *out = scratch;
    return file_read_at(blob->parts.fd, blob->name, offset, scratch, size, err);
}

enum status blob_read(const struct blob *blob, uint64_t offset, void *out, size_t size,
                      struct error *err)
{
    const void *bytes;
    TRY(blob_view(blob, offset, size, out, &bytes, err));
    if (bytes != out && size > 0) {
        memcpy(out, bytes, size);
    }
    return STATUS_OK;
}

bool blob_is_evicted(const struct blob *blob, uint64_t offset)
{
    char byte;
    return blob->parts.memory == NULL &&
           preadv2(blob->parts.fd, &(struct iovec){&byte, 1}, 1, (off_t)offset, RWF_NOWAIT) < 0 &&
           errno == EAGAIN;
}

void blob_evict(const struct blob *blob, uint64_t offset, uint64_t size)
{
    if (blob->parts.memory == NULL && size > 0) {
        (void)posix_fadvise(blob->parts.fd, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED);
    }
}

enum status blob_copy(const struct blob *blob, uint64_t offset, uint64_t size,
                      const struct sink *sink, struct error *err)
{
    size_t piece = size < 256 * KIB ? size : 256 * KIB;
    void *scratch = malloc(piece + 1);
    enum status status = scratch == NULL ? FAIL_MEMORY(err) : STATUS_OK;
    for (uint64_t done = 0; status == STATUS_OK && done < size; done += piece) {
        const void *bytes;
        piece = size - done < piece ? size - done : piece;
        status = blob_view(blob, offset + done, piece, scratch, &bytes, err);
        if (status == STATUS_OK) {
            status = sink->write(sink->context, bytes, piece, err);
        }
    }
    free(scratch);
    return status;
}

static enum status buffer_write(void *context, const void *bytes, size_t size, struct error *err)
{
    struct buffer *buffer = context;
    if (size == 0) {
        return STATUS_OK;
    }
    if (!array_reserve(&buffer->bytes, &buffer->capacity, buffer->size + size, 1)) {
        return FAIL_MEMORY(err);
    }
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    return STATUS_OK;
}

struct sink buffer_sink(struct buffer *buffer)
{
    return (struct sink){buffer_write, buffer};
}

static enum status hasher_write(void *context, const void *bytes, size_t size, struct error *err)
{
    (void)err;
    hasher_add(context, bytes, size);
    return STATUS_OK;
}

struct sink hasher_sink(struct hasher *hasher)
{
    return (struct sink){hasher_write, hasher};
}
