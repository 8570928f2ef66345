/* The calls of store.h that work on any thread. Each draft has a name of its own. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/shelf.h"
#include "store/store_state.h"

struct draft {
    char path[PATH_MAX];
    int fd;
};

enum status store_hold(struct store *store, const struct blob_ref *ref, bool verify,
                       struct error *err)
{
    struct blob *blob = NULL;
    TRY(holds_add(&store->holds, &ref->digest, err));
    enum status status = shelf_open(store->dir, ref, verify, &blob, err);
    blob_release(blob);
    if (status != STATUS_OK) {
        store_let_go(store, ref);
    }
    return status;
}

void store_let_go(struct store *store, const struct blob_ref *ref)
{
    holds_drop(&store->holds, &ref->digest);
}

static enum status name_draft(struct store *store, char out[PATH_MAX], struct error *err)
{
    return shelf_draft_path(out, store->dir, atomic_fetch_add(&store->drafts, 1) + 1, err);
}

static enum status keep(struct store *store, const char *draft, const struct blob_ref *ref,
                        struct error *err)
{
    TRY(holds_add(&store->holds, &ref->digest, err));
    enum status status = shelf_put(store->dir, draft, &ref->digest, err);
    if (status != STATUS_OK) {
        store_let_go(store, ref);
    }
    return status;
}

enum status store_write_held(struct store *store, const struct blob_source *source,
                             struct blob_ref *out, struct error *err)
{
    char draft[PATH_MAX];
    TRY(name_draft(store, draft, err));
    struct stored_blob written;
    enum status status = shelf_write_draft(draft, source, &written.ref, written.sha256, err);
    if (status == STATUS_OK) {
        status = keep(store, draft, &written.ref, err);
    }
    if (status != STATUS_OK) {
        unlink(draft);
        return status;
    }
    holds_note(&store->holds, &written);
    *out = written.ref;
    return STATUS_OK;
}

static void draft_release(void *context)
{
    struct draft *draft = context;
    if (draft->fd >= 0) {
        unlink(draft->path);
        close(draft->fd);
    }
    free(draft);
}

static enum status draft_open(struct store *store, struct draft *draft, uint64_t size,
                              struct error *err)
{
    char bytes[BYTES_TEXT_SIZE];
    text_from_bytes(size, bytes);
    TRY(name_draft(store, draft->path, err));
    draft->fd = open(draft->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return draft->fd >= 0 && spool_resize(draft->fd, 0, size)
               ? STATUS_OK
               : FAIL_ERRNO(err, "cannot keep %s in %s", bytes, draft->path);
}

enum status store_draft(struct store *store, const struct blob_ref *ref, struct blob_parts *out,
                        struct error *err)
{
    struct draft *draft = malloc(sizeof *draft);
    if (draft == NULL) {
        return FAIL_MEMORY(err);
    }
    draft->fd = -1;
    enum status status = draft_open(store, draft, ref->size, err);
    if (status != STATUS_OK) {
        draft_release(draft);
        return status;
    }
    *out = (struct blob_parts){.ref = *ref,
                               .name = draft->path,
                               .fd = draft->fd,
                               .release = draft_release,
                               .context = draft};
    return STATUS_OK;
}

enum status store_keep_draft(struct store *store, const struct blob_parts *draft, struct error *err)
{
    const struct draft *file = draft->context;
    return fsync(file->fd) == 0 ? keep(store, file->path, &draft->ref, err)
                                : FAIL_ERRNO(err, "cannot write %s", file->path);
}

enum status store_find(struct store *store, const struct digest *digest, struct blob **out,
                       struct error *err)
{
    char path[PATH_MAX];
    struct stat info;
    TRY(shelf_path(path, store->dir, digest, err));
    if (stat(path, &info) != 0) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    return blob_open_known(path, &(struct blob_ref){*digest, (uint64_t)info.st_size}, out, err);
}
