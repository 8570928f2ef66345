/* Files are used again from round to round, because overwriting pages of the page cache costs much
 * less than freeing them and allocating others. A new file is made only when none is idle, so there
 * are never more than were once in use together. They have no names, so a crash leaves nothing. */
#include "store/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "store/names.h"

struct room {
    struct spool *spool;
    struct room *next_idle;
    void *memory;
    int fd;
    uint64_t size; /* Of the memory or the file. */
    char name[160];
};

struct spool {
    pthread_mutex_t mutex;
    size_t references; /* The store, and each room in use. */
    uint64_t arena_bytes;
    struct room *idle;
    char dir[PATH_MAX];
};

enum status spool_create(const char *dir, struct spool **out, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_SPOOL, err));
    struct spool *spool = malloc(sizeof *spool);
    if (spool == NULL) {
        return FAIL_MEMORY(err);
    }
    *spool = (struct spool){.mutex = PTHREAD_MUTEX_INITIALIZER, .references = 1};
    text_copy(spool->dir, sizeof spool->dir, path);
    *out = spool;
    return STATUS_OK;
}

void spool_destroy(struct spool *spool)
{
    if (spool == NULL) {
        return;
    }
    pthread_mutex_lock(&spool->mutex);
    bool last = --spool->references == 0;
    pthread_mutex_unlock(&spool->mutex);
    if (!last) {
        return;
    }
    while (spool->idle != NULL) {
        struct room *room = spool->idle;
        spool->idle = room->next_idle;
        close(room->fd);
        free(room);
    }
    pthread_mutex_destroy(&spool->mutex);
    free(spool);
}

static void room_release(void *context)
{
    struct room *room = context;
    struct spool *spool = room->spool;
    bool is_file = room->fd >= 0;
    pthread_mutex_lock(&spool->mutex);
    if (is_file) {
        room->next_idle = spool->idle;
        spool->idle = room;
    } else {
        spool->arena_bytes -= room->size;
    }
    pthread_mutex_unlock(&spool->mutex);
    if (!is_file) {
        free(room->memory);
        free(room);
    }
    spool_destroy(spool);
}

static int open_unnamed(const struct spool *spool)
{
    int fd = open(spool->dir, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR && errno != EINVAL)) {
        return fd;
    }
    char path[PATH_MAX + 16] = "";
    text_append(path, sizeof path, "%s/XXXXXX", spool->dir);
    fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0) {
        unlink(path);
    }
    return fd;
}

/* posix_fallocate would not do: where the file system cannot reserve, it writes every block. */
bool spool_resize(int fd, uint64_t from, uint64_t to)
{
    if (to <= from) {
        return to == from || ftruncate(fd, (off_t)to) == 0;
    }
    return fallocate(fd, 0, 0, (off_t)to) == 0 ||
           (errno != ENOSPC && errno != EDQUOT && errno != EFBIG && errno != EIO);
}

static enum status room_fit_file(struct room *room, uint64_t size, struct error *err)
{
    if (room->fd < 0) {
        room->fd = open_unnamed(room->spool);
    }
    if (room->fd >= 0 && spool_resize(room->fd, room->size, size)) {
        room->size = size;
        return STATUS_OK;
    }
    int number = errno;
    if (room->fd >= 0) {
        close(room->fd); /* Gives back whatever was reserved. */
    }
    room->fd = -1;
    room->size = 0;
    char bytes[BYTES_TEXT_SIZE];
    text_from_bytes(size, bytes);
    errno = number;
    return FAIL_ERRNO(err, "cannot keep %s (%s) in %s", room->name, bytes, room->spool->dir);
}

enum status spool_take(struct spool *spool, const struct blob_ref *ref, const char *name,
                       struct blob_parts *out, struct error *err)
{
    struct room *room = malloc(sizeof *room);
    if (room == NULL) {
        return FAIL_MEMORY(err);
    }
    *room = (struct room){.spool = spool, .fd = -1};
    text_copy(room->name, sizeof room->name, name);
    pthread_mutex_lock(&spool->mutex);
    spool->references++;
    bool small = ref->size <= LIMIT_SPOOL_SMALL_BYTES &&
                 spool->arena_bytes + ref->size <= LIMIT_SPOOL_ARENA_BYTES;
    if (small) {
        room->size = ref->size;
        spool->arena_bytes += ref->size;
    } else if (spool->idle != NULL) {
        struct room *idle = spool->idle;
        spool->idle = idle->next_idle;
        room->fd = idle->fd;
        room->size = idle->size;
        free(idle);
    }
    pthread_mutex_unlock(&spool->mutex);

    enum status status;
    if (small) {
        room->memory = malloc(ref->size + 1);
        status = room->memory != NULL ? STATUS_OK : FAIL_MEMORY(err);
    } else {
        status = room_fit_file(room, ref->size, err);
    }
    if (status != STATUS_OK) {
        room_release(room);
        return status;
    }
    *out = (struct blob_parts){.ref = *ref,
                               .name = room->name,
                               .memory = room->memory,
                               .fd = room->fd,
                               .release = room_release,
                               .context = room};
    return STATUS_OK;
}
