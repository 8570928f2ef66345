#include "store/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"
#include "store/folder.h"
#include "store/names.h"

/* The system lets a process take a lock that it already has, so we keep track of ours. A forked
 * child inherits the list, but none of the locks. */
struct held_lock {
    int fd;
    pid_t pid;
    uint32_t ticket;
};

static pthread_mutex_t held_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct held_lock *held_locks;
static size_t held_count;
static size_t held_capacity;

/* The ticket is the length of the locked range. So it appears in the same instant as the lock, and
 * unlike a process id it is not reused and means the same in every container. */
static enum status probe(int fd, const char *path, struct owner *out, struct error *err)
{
    struct flock range = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_len = 1};
    if (fcntl(fd, F_GETLK, &range) != 0) {
        return FAIL_ERRNO(err, "cannot test the lock %s", path);
    }
    *out = (struct owner){0};
    if (range.l_type != F_UNLCK) {
        *out = (struct owner){range.l_len > 0 ? (uint32_t)range.l_len : 1, range.l_pid};
    }
    return STATUS_OK;
}

/* These two need `held_mutex`. */

static const struct held_lock *find_held(const char *path)
{
    for (size_t i = 0; i < held_count; i++) {
        if (held_locks[i].pid == getpid() && lock_is_at(held_locks[i].fd, path)) {
            return &held_locks[i];
        }
    }
    return NULL;
}

static enum status find_owner(const char *path, struct owner *out, struct error *err)
{
    const struct held_lock *held = find_held(path);
    if (held != NULL) {
        *out = (struct owner){held->ticket, held->pid};
        return STATUS_OK;
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        return errno == ENOENT ? STATUS_OK : FAIL_ERRNO(err, "cannot read %s", path);
    }
    enum status status = probe(fd, path, out, err);
    close(fd);
    return status;
}

enum status lock_probe(const char *dir, struct owner *out, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_LOCK, err));
    *out = (struct owner){0};
    pthread_mutex_lock(&held_mutex);
    enum status status = find_owner(path, out, err);
    pthread_mutex_unlock(&held_mutex);
    return status;
}

bool lock_is_at(int fd, const char *path)
{
    struct stat held;
    struct stat named;
    return fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

static enum status acquire(int fd, const char *dir, const char *path, uint32_t ticket,
                           struct error *err)
{
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = ticket};
    struct owner owner = {0};
    /* Once more if the holder left between the two calls. */
    for (int attempt = 0; attempt < 2 && owner.ticket == 0; attempt++) {
        if (fcntl(fd, F_SETLK, &range) == 0) {
            return lock_is_at(fd, path)
                       ? STATUS_OK
                       : FAIL(err, STATUS_NOT_FOUND, "%s has just been removed; try again", dir);
        }
        if (errno != EACCES && errno != EAGAIN) {
            return FAIL_ERRNO(err, "cannot lock %s", path);
        }
        TRY(probe(fd, path, &owner, err));
    }
    char holder[32] = "another process";
    if (owner.pid > 0) {
        (void)snprintf(holder, sizeof holder, "process %d", (int)owner.pid);
    }
    return FAIL(err, STATUS_BUSY,
                "%s is a live run, owned by %s; wait for it, or end it with `roundel stop %s`", dir,
                holder, dir);
}

static enum status take(const char *dir, int *out_fd, uint32_t *out_ticket, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_LOCK, err));
    if (find_held(path) != NULL) {
        return FAIL(
            err, STATUS_BUSY,
            "%s is a live run, owned by this very process; close the site or run that has it first",
            dir);
    }
    if (!array_reserve(&held_locks, &held_capacity, held_count + 1, sizeof *held_locks)) {
        return FAIL_MEMORY(err);
    }
    uint32_t ticket;
    if (getrandom(&ticket, sizeof ticket, 0) != (ssize_t)sizeof ticket) {
        return FAIL_ERRNO(err, "cannot draw a random number");
    }
    ticket = ticket >> 1 | 1;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) {
        /* Removal takes the marker before the lock file, so this puts nothing into a folder that is
         * on its way out. */
        bool tracked;
        TRY(folder_check_any(dir, &tracked, err));
        fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    }
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot lock %s", path);
    }
    enum status status = acquire(fd, dir, path, ticket, err);
    if (status != STATUS_OK) {
        close(fd);
        return status;
    }
    *out_fd = fd;
    *out_ticket = ticket;
    held_locks[held_count++] = (struct held_lock){fd, getpid(), ticket};
    return STATUS_OK;
}

enum status lock_take(const char *dir, int *out_fd, uint32_t *out_ticket, struct error *err)
{
    pthread_mutex_lock(&held_mutex);
    enum status status = take(dir, out_fd, out_ticket, err);
    pthread_mutex_unlock(&held_mutex);
    return status;
}

void lock_release(int fd)
{
    pthread_mutex_lock(&held_mutex);
    for (size_t i = held_count; i-- > 0;) {
        if (held_locks[i].fd == fd) {
            held_locks[i] = held_locks[--held_count];
        }
    }
    close(fd);
    pthread_mutex_unlock(&held_mutex);
}

enum status lock_request_path(char out[PATH_MAX], const char *dir, const char *prefix,
                              uint32_t ticket, struct error *err)
{
    char name[32];
    (void)snprintf(name, sizeof name, "%s%u", prefix, ticket);
    return path_join(out, dir, name, err);
}
