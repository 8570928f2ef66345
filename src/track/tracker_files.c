/* Artifacts have a thread of their own, so that a large one does not keep scalars from the disk. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "store/names.h"
#include "track/places.h"
#include "track/tracker_state.h"

#define DRAFT "artifact.draft"
enum { COPY_BYTES = 1 << 20, ATTEMPTS = 3, LOOK_EVERY_MS = 20, REWRITE_MS = 500 };

struct file_job {
    struct file_job *next;
    int fd; /* Of a large file; else -1, and the file is in `bytes`. */
    size_t size;
    struct point point;
    char name[LIMIT_METRIC_NAME_BYTES + 1];
    char site[NAME_SIZE];
    char bytes[];
};

static void job_destroy(struct file_job *job)
{
    if (job->fd >= 0) {
        close(job->fd);
    }
    free(job);
}

void tracker_drop_files(struct tracker *tracker)
{
    while (tracker->files != NULL) {
        struct file_job *job = tracker->files;
        tracker->files = job->next;
        job_destroy(job);
    }
}

/* STATUS_MISMATCH if the file changed meanwhile. */
static enum status copy_once(struct tracker *tracker, struct file_job *job, int to,
                             const char *path, char *buffer, struct error *err)
{
    struct stat before;
    struct stat after;
    if (job->fd < 0) {
        tracker->progress++;
        job->point.value = (double)job->size;
        return file_write_at(to, path, 0, job->bytes, job->size, err);
    }
    if (fstat(job->fd, &before) != 0 || ftruncate(to, 0) != 0) {
        return FAIL_ERRNO(err, "cannot write %s", path);
    }
    enum status status = STATUS_OK;
    uint64_t size = (uint64_t)before.st_size;
    for (uint64_t at = 0; status == STATUS_OK && at < size; at += COPY_BYTES) {
        size_t count = size - at < COPY_BYTES ? (size_t)(size - at) : COPY_BYTES;
        status = tracker->abandoned ? FAIL(err, STATUS_CANCELLED, "the run has ended")
                                    : file_read_at(job->fd, job->name, at, buffer, count, err);
        if (status == STATUS_OK) {
            status = file_write_at(to, path, at, buffer, count, err);
        }
        tracker->progress++;
    }
    if (fstat(job->fd, &after) == 0 &&
        (after.st_size != before.st_size || after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
         after.st_mtim.tv_nsec != before.st_mtim.tv_nsec)) {
        return FAIL(err, STATUS_MISMATCH, "it keeps changing; save it once it is whole");
    }
    job->point.value = (double)size;
    return status;
}

static enum status copy(struct tracker *tracker, struct file_job *job, struct error *err)
{
    char draft[PATH_MAX];
    char path[PATH_MAX];
    TRY(path_join(draft, tracker->dir, DRAFT, err));
    TRY(path_join(path, tracker->dir, RUN_ARTIFACTS, err));
    (void)mkdir(path, 0700);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) {
        return FAIL_ERRNO(err, "cannot write to %s", path);
    }
    unlink(draft);
    int to = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    enum status status = to >= 0 ? STATUS_MISMATCH : FAIL_ERRNO(err, "cannot write %s", draft);
    char *buffer = malloc(COPY_BYTES);
    for (int attempt = 0; status == STATUS_MISMATCH && attempt < ATTEMPTS; attempt++) {
        if (attempt > 0) {
            clock_sleep_ms(REWRITE_MS);
        }
        status =
            buffer != NULL ? copy_once(tracker, job, to, draft, buffer, err) : FAIL_MEMORY(err);
    }
    if (status == STATUS_OK && renameat(AT_FDCWD, draft, folder, job->name) != 0) {
        status = FAIL_ERRNO(err, "cannot write to %s", path);
    }
    free(buffer);
    if (to >= 0) {
        close(to);
        unlink(draft);
    }
    close(folder);
    return status;
}

/* NULL once there will be nothing more to do. */
static struct file_job *await_job(struct tracker *tracker)
{
    pthread_mutex_lock(&tracker->mutex);
    while (!tracker->closing && (tracker->files == NULL || !tracker->settled) &&
           !(tracker->draining && (tracker->files == NULL || tracker->failing))) {
        if (tracker->files == NULL) {
            pthread_cond_wait(&tracker->changed, &tracker->mutex);
        } else {
            thread_wait_ms(&tracker->changed, &tracker->mutex, LOOK_EVERY_MS);
        }
    }
    struct file_job *job = !tracker->closing && tracker->settled ? tracker->files : NULL;
    pthread_mutex_unlock(&tracker->mutex);
    return job;
}

static void *copier_main(void *argument)
{
    struct tracker *tracker = argument;
    for (struct file_job *job; (job = await_job(tracker)) != NULL; job_destroy(job)) {
        struct error err;
        if (copy(tracker, job, &err) == STATUS_OK) {
            tracker_append(tracker, &(struct entry){.kind = VALUE_ARTIFACT,
                                                    .name = job->name,
                                                    .site = job->site,
                                                    .point = job->point});
        } else {
            tracker->lost = true;
            tracker->queue.dropped++;
            tracker_note_refusal(tracker, job->name, err.message);
        }
        pthread_mutex_lock(&tracker->mutex);
        tracker->files = job->next;
        tracker->file_count--;
        tracker->open_file_count -= job->fd >= 0 ? 1 : 0;
        tracker->file_bytes -= sizeof *job + job->size;
        pthread_mutex_unlock(&tracker->mutex);
    }
    tracker_retire(tracker, &tracker->copier);
    return NULL;
}

/* A small file is read at once, so that the program may also overwrite it. */
static enum status job_create(const char *path, struct file_job **out, struct error *err)
{
    struct stat info;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        close(fd);
        return FAIL(err, STATUS_INVALID, "%s is not a file; save a folder's files one by one",
                    path);
    }
    bool small = (uint64_t)info.st_size <= LIMIT_TRACK_SMALL_FILE_BYTES;
    size_t size = small ? (size_t)info.st_size : 0;
    struct file_job *job = malloc(sizeof *job + size);
    enum status status = job != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        *job = (struct file_job){.fd = small ? -1 : fd, .size = size};
        status = file_read_at(fd, path, 0, job->bytes, size, err);
    }
    if (small || status != STATUS_OK) {
        close(fd);
    }
    if (status != STATUS_OK) {
        free(job);
        return status;
    }
    *out = job;
    return STATUS_OK;
}

static bool add_job(struct tracker *tracker, struct file_job *job)
{
    pthread_mutex_lock(&tracker->mutex);
    size_t open_count = tracker->open_file_count + (job->fd >= 0 ? 1 : 0);
    uint64_t bytes = tracker->file_bytes + sizeof *job + job->size;
    bool fits = open_count <= LIMIT_TRACK_FILES && bytes <= LIMIT_TRACK_QUEUE_BYTES;
    if (fits) {
        *(tracker->files != NULL ? &tracker->last_file->next : &tracker->files) = job;
        tracker->last_file = job;
        tracker->file_count++;
        tracker->open_file_count = open_count;
        tracker->file_bytes = bytes;
        pthread_cond_broadcast(&tracker->changed);
    }
    pthread_mutex_unlock(&tracker->mutex);
    return fits;
}

static enum status queue_file(struct tracker *tracker, const struct entry *entry, const char *path,
                              struct error *err)
{
    struct file_job *job;
    if (!place_is_file_name(entry->name)) {
        return FAIL(err, STATUS_INVALID, "an artifact's name is that of a file, without a folder");
    }
    TRY(job_create(path, &job, err));
    job->point = entry->point;
    text_copy(job->name, sizeof job->name, entry->name);
    text_copy(job->site, sizeof job->site, entry->site);
    tracker_wake(tracker, !tracker->settled);
    bool copying = tracker_start(tracker, &tracker->copier, copier_main);
    while (!add_job(tracker, job)) {
        if (!tracker->patient || tracker->failing || !copying) {
            job_destroy(job);
            tracker->queue.dropped++;
            tracker_trouble(tracker, "is partly dropped", "too many artifacts wait for the disk");
            break;
        }
        clock_sleep_ms(LOOK_EVERY_MS);
    }
    return STATUS_OK;
}

void tracker_save(struct tracker *tracker, const struct mark *mark, const char *path)
{
    struct mark named = *mark;
    if (named.name == NULL) {
        const char *slash = strrchr(path, '/');
        named.name = slash != NULL && slash[1] != '\0' ? slash + 1 : path;
    }
    struct entry entry;
    struct error err;
    if (!tracker_stamp(tracker, &named, &entry) || !tracker_has_folder(tracker, named.name)) {
        return;
    }
    if (tracker->diversion.take != NULL) {
        entry.kind = VALUE_ARTIFACT;
        entry.body = (struct piece){path, strlen(path) + 1};
        tracker_append(tracker, &entry);
    } else if (queue_file(tracker, &entry, path, &err) != STATUS_OK) {
        tracker_note_refusal(tracker, named.name, err.message);
    }
    tracker_deliver(tracker);
}
