#include "store/shelf.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/space.h"
#include "store/damage.h"
#include "store/names.h"

/* The writing thread makes one file at a time, so one name will do for it. */
#define DRAFT RUN_BLOBS "/" SHELF_DRAFT
/* Small enough to stay in the processor's cache from the two hashes to the write. */
#define PIECE_BYTES (256 * KIB)
#define WRITEBACK_BYTES (4 * MIB)

struct writer {
    char path[PATH_MAX];
    int fd;
    struct hasher *hasher;
    EVP_MD_CTX *sha256; /* Or NULL. */
    char *pending;      /* Gathers small writes, such as those of many tiny tensors. */
    size_t pending_bytes;
    uint64_t written_bytes;
    uint64_t flushing_bytes;
};

enum status shelf_path(char out[PATH_MAX], const char *dir, const struct digest *digest,
                       struct error *err)
{
    char name[DIGEST_TEXT_SIZE];
    TRY(path_join(out, dir, RUN_BLOBS, err));
    return path_join(out, out, digest_format(digest, name), err);
}

enum status shelf_draft_path(char out[PATH_MAX], const char *dir, uint64_t number,
                             struct error *err)
{
    char name[64];
    (void)snprintf(name, sizeof name, DRAFT "-%llu", (unsigned long long)number);
    return path_join(out, dir, name, err);
}

static enum status fail_sha256(struct error *err)
{
    return FAIL(err, STATUS_FAILED, "OpenSSL cannot compute SHA-256; check its configuration");
}

static enum status writer_put(struct writer *writer, const void *bytes, size_t size,
                              struct error *err)
{
    hasher_add(writer->hasher, bytes, size);
    if (writer->sha256 != NULL && EVP_DigestUpdate(writer->sha256, bytes, size) != 1) {
        return fail_sha256(err);
    }
    TRY(file_write_at(writer->fd, writer->path, writer->written_bytes, bytes, size, err));
    writer->written_bytes += size;
    if (writer->written_bytes - writer->flushing_bytes >= WRITEBACK_BYTES) {
        /* The disk works while we hash. Only a hint: the closing fsync reports any error. */
        (void)sync_file_range(writer->fd, (off_t)writer->flushing_bytes, WRITEBACK_BYTES,
                              SYNC_FILE_RANGE_WRITE);
        writer->flushing_bytes += WRITEBACK_BYTES;
    }
    return STATUS_OK;
}

static enum status writer_write(void *context, const void *bytes, size_t size, struct error *err)
{
    struct writer *writer = context;
    for (const char *next = bytes; size > 0;) {
        size_t room = PIECE_BYTES - writer->pending_bytes;
        size_t taken = size < room ? size : room;
        if (taken == PIECE_BYTES) {
            TRY(writer_put(writer, next, taken, err));
        } else {
            memcpy(writer->pending + writer->pending_bytes, next, taken);
            writer->pending_bytes = (writer->pending_bytes + taken) % PIECE_BYTES;
            if (writer->pending_bytes == 0) {
                TRY(writer_put(writer, writer->pending, PIECE_BYTES, err));
            }
        }
        next += taken;
        size -= taken;
    }
    return STATUS_OK;
}

static enum status writer_fill(struct writer *writer, const struct blob_source *source,
                               struct blob_ref *out, uint8_t *out_sha256, struct error *err)
{
    if (writer->hasher == NULL || (out_sha256 != NULL && writer->sha256 == NULL) ||
        writer->pending == NULL) {
        return FAIL_MEMORY(err);
    }
    if (out_sha256 != NULL && EVP_DigestInit_ex(writer->sha256, EVP_sha256(), NULL) != 1) {
        return fail_sha256(err);
    }
    TRY(source->write(source->context, &(struct sink){writer_write, writer}, err));
    TRY(writer_put(writer, writer->pending, writer->pending_bytes, err));
    *out = (struct blob_ref){hasher_digest(writer->hasher), writer->written_bytes};
    if (out_sha256 != NULL && EVP_DigestFinal_ex(writer->sha256, out_sha256, NULL) != 1) {
        return fail_sha256(err);
    }
    return fsync(writer->fd) == 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot write %s", writer->path);
}

enum status shelf_write_draft(const char *draft, const struct blob_source *source,
                              struct blob_ref *out, uint8_t *out_sha256, struct error *err)
{
    unlink(draft); /* Never truncate it: a crash may have left it as a link to a model. */
    struct writer writer = {.fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)};
    if (writer.fd < 0) {
        return FAIL_ERRNO(err, "cannot write %s", draft);
    }
    text_copy(writer.path, sizeof writer.path, draft);
    writer.hasher = hasher_create();
    writer.sha256 = out_sha256 != NULL ? EVP_MD_CTX_new() : NULL;
    writer.pending = malloc(PIECE_BYTES);
    enum status status = writer_fill(&writer, source, out, out_sha256, err);
    free(writer.pending);
    EVP_MD_CTX_free(writer.sha256);
    hasher_destroy(writer.hasher);
    close(writer.fd);
    return status;
}

enum status shelf_put(const char *dir, const char *draft, const struct digest *digest,
                      struct error *err)
{
    char path[PATH_MAX];
    char folder[PATH_MAX];
    TRY(shelf_path(path, dir, digest, err));
    if (rename(draft, path) != 0) {
        return FAIL_ERRNO(err, "cannot write %s", path);
    }
    path_parent(folder, path);
    return dir_sync(folder, err);
}

static enum status shelve(const char *dir, const char *draft, const struct digest *digest,
                          struct error *err)
{
    char path[PATH_MAX];
    TRY(shelf_path(path, dir, digest, err));
    bool is_new = access(path, F_OK) != 0 && errno == ENOENT;
    enum status status = shelf_put(dir, draft, digest, err);
    if (status != STATUS_OK && is_new) {
        unlink(path);
    }
    return status;
}

enum status shelf_write(const char *dir, const struct blob_source *source, struct stored_blob *out,
                        struct error *err)
{
    char draft[PATH_MAX];
    TRY(path_join(draft, dir, DRAFT, err));
    struct stored_blob stored;
    enum status status = shelf_write_draft(draft, source, &stored.ref, stored.sha256, err);
    if (status == STATUS_OK) {
        *out = stored;
        status = shelve(dir, draft, &out->ref.digest, err);
    }
    if (status != STATUS_OK) {
        unlink(draft);
    }
    return status;
}

void shelf_discard_draft(const char *dir)
{
    char draft[PATH_MAX];
    struct error ignored;
    if (path_join(draft, dir, DRAFT, &ignored) == STATUS_OK) {
        unlink(draft);
    }
}

static enum status find_blob(const char *dir, const struct blob_ref *ref, char path[PATH_MAX],
                             struct stat *info, struct error *err)
{
    TRY(shelf_path(path, dir, &ref->digest, err));
    if (stat(path, info) != 0) {
        return errno == ENOENT ? fail_damaged_in(dir, path, "it is missing", err)
                               : FAIL_ERRNO(err, "cannot read %s", path);
    }
    return (uint64_t)info->st_size == ref->size
               ? STATUS_OK
               : fail_damaged_in(dir, path, "its size is wrong", err);
}

enum status shelf_open(const char *dir, const struct blob_ref *ref, bool verify, struct blob **out,
                       struct error *err)
{
    char path[PATH_MAX];
    struct stat info;
    TRY(find_blob(dir, ref, path, &info, err));
    if (!verify) {
        return blob_open_known(path, ref, out, err);
    }
    struct blob *blob;
    TRY(blob_open(path, &blob, err));
    if (!blob_ref_equal(blob_ref(blob), ref)) {
        blob_release(blob);
        return fail_damaged_in(dir, path, "its bytes do not match their digest", err);
    }
    *out = blob;
    return STATUS_OK;
}

static enum status add_to_sha256(void *sha256, const void *bytes, size_t size, struct error *err)
{
    return EVP_DigestUpdate(sha256, bytes, size) == 1 ? STATUS_OK : fail_sha256(err);
}

static enum status hash_blob(const struct blob *blob, EVP_MD_CTX *sha256, uint8_t *out,
                             struct error *err)
{
    if (EVP_DigestInit_ex(sha256, EVP_sha256(), NULL) != 1) {
        return fail_sha256(err);
    }
    TRY(blob_copy(blob, 0, blob_ref(blob)->size, &(struct sink){add_to_sha256, sha256}, err));
    return EVP_DigestFinal_ex(sha256, out, NULL) == 1 ? STATUS_OK : fail_sha256(err);
}

enum status shelf_hash(const char *dir, struct stored_blob *stored, struct error *err)
{
    struct blob *blob;
    TRY(shelf_open(dir, &stored->ref, false, &blob, err));
    EVP_MD_CTX *sha256 = EVP_MD_CTX_new();
    enum status status =
        sha256 != NULL ? hash_blob(blob, sha256, stored->sha256, err) : FAIL_MEMORY(err);
    EVP_MD_CTX_free(sha256);
    blob_release(blob);
    return status;
}

static enum status copy_to_draft(const char *dir, const char *path, const struct blob_ref *ref,
                                 const char *draft, struct error *err)
{
    struct blob *blob;
    struct blob_ref copy;
    TRY(blob_open_known(path, ref, &blob, err));
    struct blob_source source = blob_as_source(blob);
    enum status status = shelf_write_draft(draft, &source, &copy, NULL, err);
    blob_release(blob);
    if (status == STATUS_OK && !blob_ref_equal(&copy, ref)) {
        return fail_damaged_in(dir, path, "its bytes do not match their digest", err);
    }
    return status;
}

enum status shelf_take_back(const char *dir, const char *name, const struct blob_ref *ref,
                            struct error *err)
{
    char path[PATH_MAX];
    char draft[PATH_MAX];
    TRY(path_join(path, dir, name, err));
    TRY(path_join(draft, dir, DRAFT, err));
    enum status status = copy_to_draft(dir, path, ref, draft, err);
    if (status == STATUS_OK) {
        status = shelve(dir, draft, &ref->digest, err);
    }
    unlink(draft);
    return status;
}

/* The rename is not synced: the bytes are, and the next owner publishes again. */
enum status shelf_publish(const char *dir, const struct blob_ref *ref, const char *name,
                          struct blob_ref *copied, struct error *err)
{
    char path[PATH_MAX];
    char target[PATH_MAX];
    char draft[PATH_MAX];
    struct stat wanted;
    struct stat shown;
    TRY(find_blob(dir, ref, path, &wanted, err));
    TRY(path_join(target, dir, name, err));
    TRY(path_join(draft, dir, DRAFT, err));
    if (lstat(target, &shown) == 0 &&
        ((shown.st_dev == wanted.st_dev && shown.st_ino == wanted.st_ino) ||
         blob_ref_equal(copied, ref))) {
        return STATUS_OK;
    }
    bool linked = link(path, draft) == 0;
    enum status status = linked ? STATUS_OK : copy_to_draft(dir, path, ref, draft, err);
    if (status == STATUS_OK && rename(draft, target) != 0) {
        status = FAIL_ERRNO(err, "cannot write %s", target);
    }
    if (status != STATUS_OK) {
        unlink(draft);
        return status;
    }
    *copied = linked ? (struct blob_ref){0} : *ref;
    return STATUS_OK;
}
