/* A folder may be a mount point or somebody's current directory, so it cannot be built elsewhere
 * and renamed into place. Instead its marker file goes through three names. RUN_MARKER_NEW comes
 * before anything else, RUN_MARKER_REMOVED goes after everything else, and only RUN_MARKER makes
 * the folder a run. Whenever a process is killed, what is left says whose it is. */
#include "store/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "store/ledger.h"
#include "store/listing.h"
#include "store/lock.h"
#include "store/names.h"

#define MARKER_PREFIX "roundel run folder, format "
#define TRACKED_PREFIX "roundel tracked run, format "
#define LOST_AND_FOUND "lost+found" /* A fresh file system has one, and is still empty. */

enum { CREATION_WAIT_MS = 30000 };

static const char *const subfolders[] = {RUN_BLOBS, RUN_SNAPSHOTS, RUN_SPOOL, RUN_INVITES};

static bool has_entry(const char *dir, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    struct stat info;
    return path_join(path, dir, name, &ignored) == STATUS_OK && lstat(path, &info) == 0 &&
           S_ISREG(info.st_mode);
}

static enum status read_entry(const char *dir, const char *name, uint64_t limit_bytes, char **out,
                              struct error *err)
{
    char path[PATH_MAX];
    size_t size;
    TRY(path_join(path, dir, name, err));
    enum status status = file_read(path, limit_bytes, out, &size, err);
    if (status == STATUS_NOT_FOUND && has_entry(dir, RUN_MARKER)) {
        return FAIL(err, STATUS_DAMAGED, "%s is missing; restore the run folder from a copy", path);
    }
    return status;
}

static enum status check_marker(const char *dir, bool *out_tracked, struct error *err)
{
    char *text;
    TRY(read_entry(dir, RUN_MARKER, 4 * KIB, &text, err));
    text[strcspn(text, "\r\n")] = '\0';
    uint64_t format = 0;
    *out_tracked = text_starts_with(text, TRACKED_PREFIX);
    const char *prefix = *out_tracked ? TRACKED_PREFIX : MARKER_PREFIX;
    int newest = RUN_FORMAT;
    if (*out_tracked) {
        newest = TRACKED_FORMAT;
    }
    bool ours =
        text_starts_with(text, prefix) && text_to_u64(text + strlen(prefix), &format) && format > 0;
    free(text);
    if (!ours) {
        return FAIL(err, STATUS_INVALID,
                    "%s is not a run folder, or its file " RUN_MARKER " is damaged; check the path",
                    dir);
    }
    if (format > (uint64_t)newest) {
        return FAIL(err, STATUS_INVALID,
                    "%s has format %llu, and this Roundel reads up to format %d; use a newer one",
                    dir, (unsigned long long)format, newest);
    }
    return STATUS_OK;
}

/* What a creation may have written, drafts included. */
static bool is_furniture(const char *name)
{
    static const char *const stems[] = {RUN_KEY,      RUN_JOB,       RUN_LOCK,
                                        RUN_DATABASE, RUN_BLOBS,     RUN_SPOOL,
                                        RUN_INVITES,  RUN_SNAPSHOTS, RUN_LABEL};
    for (size_t i = 0; i < COUNT_OF(stems); i++) {
        size_t length = strlen(stems[i]);
        if (strncmp(name, stems[i], length) == 0 && strchr(".-", name[length]) != NULL) {
            return true;
        }
    }
    return false;
}

struct survey {
    bool being_made;
    bool furnished;
    bool foreign;
};

static enum status survey_entry(void *context, const char *name, struct error *err)
{
    (void)err;
    struct survey *survey = context;
    if (strcmp(name, RUN_MARKER_NEW) == 0) {
        survey->being_made = true;
    } else if (is_furniture(name)) {
        survey->furnished = true;
    } else if (strcmp(name, LOST_AND_FOUND) != 0) {
        survey->foreign = true;
    }
    return STATUS_OK;
}

bool folder_is_marked(const char *dir)
{
    return has_entry(dir, RUN_MARKER);
}

enum status folder_check_any(const char *dir, bool *out_tracked, struct error *err)
{
    struct stat info;
    *out_tracked = false;
    if (dir[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "the run folder's path is empty; name a folder");
    }
    if (stat(dir, &info) != 0) {
        if (errno == ENOENT) {
            return FAIL(err, STATUS_NOT_FOUND,
                        "there is no run at %s; check the path, or list runs with `roundel ls`",
                        dir);
        }
        error_format_errno(err, errno, "cannot use %s as a run folder", dir);
        return STATUS_INVALID;
    }
    if (!S_ISDIR(info.st_mode)) {
        return FAIL(err, STATUS_INVALID,
                    "%s is a file, not a run folder; name a folder, such as runs/NAME", dir);
    }
    struct survey survey = {0};
    if (!has_entry(dir, RUN_MARKER)) {
        TRY(listing_each(dir, survey_entry, &survey, err));
    }
    /* In the order of the marker's names, so that a rename during the survey is not missed. */
    survey.being_made = survey.being_made || has_entry(dir, RUN_MARKER_NEW);
    if (has_entry(dir, RUN_MARKER)) {
        return check_marker(dir, out_tracked, err);
    }
    if (has_entry(dir, RUN_MARKER_REMOVED)) {
        return FAIL(err, STATUS_INVALID, "%s is partly removed; finish with `roundel rm %s`", dir,
                    dir);
    }
    if (survey.foreign || (survey.furnished && !survey.being_made)) {
        return FAIL(err, STATUS_INVALID,
                    "%s is not a run folder, and holds other files; check the path, or list the "
                    "runs in it with `roundel ls %s`",
                    dir, dir);
    }
    return FAIL(err, STATUS_NOT_FOUND, "%s is not a run folder: it holds no run; check the path",
                dir);
}

static enum status check_kind(const char *dir, bool want_tracked, struct error *err)
{
    bool tracked;
    TRY(folder_check_any(dir, &tracked, err));
    if (tracked == want_tracked) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID, "%s holds %s; name another folder", dir,
                tracked ? "a tracked script's run, which only that script starts and ends"
                        : "a federation's run, which cannot be continued as a tracked one");
}

enum status folder_check(const char *dir, struct error *err)
{
    return check_kind(dir, false, err);
}

/* Makes the folder, and syncs each parent that gained an entry. */
static enum status make_folder(const char *dir, bool *out_made, struct error *err)
{
    char parent[PATH_MAX];
    char existing[PATH_MAX];
    size_t depth = 0;
    text_copy(existing, sizeof existing, dir);
    for (; access(existing, F_OK) != 0 && errno == ENOENT && depth < PATH_MAX; depth++) {
        path_parent(parent, existing);
        text_copy(existing, sizeof existing, parent);
    }
    if (depth == 0) {
        return STATUS_OK;
    }
    path_parent(parent, dir);
    TRY(dir_create(parent, err));
    *out_made = mkdir(dir, 0700) == 0;
    if (!*out_made) {
        TRY(dir_create(dir, err)); /* Somebody was faster, or this names the trouble. */
    }
    for (; depth > 0; depth--) {
        struct error ignored; /* We may enter a parent without being allowed to read it. */
        (void)dir_sync(parent, &ignored);
        text_copy(existing, sizeof existing, parent);
        path_parent(parent, existing);
    }
    return STATUS_OK;
}

/* Locks the new marker, which makes this caller the only creator. The lock belongs to the
 * descriptor rather than the process, so it keeps threads apart too. */
static enum status claim(const char *dir, const char *path, int *out_fd, struct error *err)
{
    for (int64_t until_ms = clock_now_ms() + CREATION_WAIT_MS; clock_now_ms() < until_ms;) {
        int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd < 0) {
            return FAIL_ERRNO(err, "cannot make a run in %s", dir);
        }
        struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
        int number = fcntl(fd, F_OFD_SETLK, &whole) == 0 ? 0 : errno;
        if (number == 0 && lock_is_at(fd, path)) {
            *out_fd = fd;
            return STATUS_OK;
        }
        close(fd);
        if (number != 0 && number != EAGAIN && number != EACCES) {
            errno = number;
            return FAIL_ERRNO(err, "cannot lock %s", path);
        }
        clock_sleep_ms(2);
    }
    return FAIL(err, STATUS_BUSY, "another process is stuck making %s; end it and try again", dir);
}

static enum status remove_furniture(void *dir, const char *name, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, name, err));
    if (is_furniture(name) && remove(path) != 0) {
        return FAIL_ERRNO(err, "cannot remove %s", path);
    }
    return STATUS_OK;
}

static enum status write_entry(const char *dir, const char *name, const char *text,
                               struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, name, err));
    return file_replace(path, text, strlen(text), 0600, FILE_DURABLE, err);
}

/* A tracked run has only a label. */
struct furniture {
    const char *job;
    const char *key_pem;
    const char *label;
};

static enum status furnish(const char *dir, const struct furniture *furniture, struct error *err)
{
    TRY(dir_sync(dir, err)); /* The new marker is on disk before anything that it explains. */
    TRY(listing_each(dir, remove_furniture, (void *)dir, err));
    if (furniture->label != NULL) {
        return write_entry(dir, RUN_LABEL, furniture->label, err);
    }
    for (size_t i = 0; i < COUNT_OF(subfolders); i++) {
        char path[PATH_MAX];
        TRY(path_join(path, dir, subfolders[i], err));
        if (mkdir(path, 0700) != 0) {
            return FAIL_ERRNO(err, "cannot make the folder %s", path);
        }
    }
    TRY(ledger_create(dir, err));
    TRY(write_entry(dir, RUN_LOCK, "", err));
    if (furniture->key_pem != NULL) {
        TRY(write_entry(dir, RUN_KEY, furniture->key_pem, err));
    }
    return write_entry(dir, RUN_JOB, furniture->job, err);
}

static enum status seal(const char *dir, int fd, const char *draft, bool tracked, struct error *err)
{
    char text[64];
    char marker[PATH_MAX];
    if (tracked) {
        (void)snprintf(text, sizeof text, TRACKED_PREFIX "%d\n", TRACKED_FORMAT);
    } else {
        (void)snprintf(text, sizeof text, MARKER_PREFIX "%d\n", RUN_FORMAT);
    }
    TRY(path_join(marker, dir, RUN_MARKER, err));
    TRY(file_write_at(fd, marker, 0, text, strlen(text), err));
    if (fsync(fd) != 0 || rename(draft, marker) != 0) {
        return FAIL_ERRNO(err, "cannot write %s", marker);
    }
    return STATUS_OK;
}

static enum status create_once(const char *dir, const struct furniture *furniture,
                               bool *out_created, struct error *err)
{
    char draft[PATH_MAX];
    int fd;
    TRY(path_join(draft, dir, RUN_MARKER_NEW, err));
    TRY(claim(dir, draft, &fd, err));
    enum status status = check_kind(dir, furniture->label != NULL, err);
    if (status == STATUS_NOT_FOUND) {
        status = furnish(dir, furniture, err);
        if (status == STATUS_OK) {
            status = seal(dir, fd, draft, furniture->label != NULL, err);
        }
        *out_created = status == STATUS_OK;
        struct error ignored;
        if (*out_created) {
            status = dir_sync(dir, err);
        } else if (listing_each(dir, remove_furniture, (void *)dir, &ignored) == STATUS_OK) {
            unlink(draft);
        }
    } else {
        unlink(draft);
    }
    close(fd);
    return status;
}

static enum status create(const char *dir, const struct furniture *furniture, bool *out_created,
                          struct error *err)
{
    *out_created = false;
    enum status status = check_kind(dir, furniture->label != NULL, err);
    if (status != STATUS_NOT_FOUND) {
        return status;
    }
    bool made = false;
    TRY(make_folder(dir, &made, err));
    status = create_once(dir, furniture, out_created, err);
    if (status != STATUS_OK && made) {
        rmdir(dir);
    }
    return status;
}

enum status folder_create(const char *dir, const char *job, const char *key_pem, bool *out_created,
                          struct error *err)
{
    return create(dir, &(struct furniture){.job = job, .key_pem = key_pem}, out_created, err);
}

enum status folder_create_tracked(const char *dir, const char *label, bool *out_created,
                                  struct error *err)
{
    return create(dir, &(struct furniture){.label = label}, out_created, err);
}

void folder_restore_subfolders(const char *dir)
{
    for (size_t i = 0; i < COUNT_OF(subfolders); i++) {
        char path[PATH_MAX];
        struct error ignored;
        if (path_join(path, dir, subfolders[i], &ignored) == STATUS_OK) {
            (void)mkdir(path, 0700);
        }
    }
}

bool folder_has_key(const char *dir)
{
    return has_entry(dir, RUN_KEY);
}

enum status folder_read_key(const char *dir, char **out, struct error *err)
{
    return read_entry(dir, RUN_KEY, LIMIT_KEY_BYTES, out, err);
}

enum status folder_read_job(const char *dir, char **out, struct error *err)
{
    return read_entry(dir, RUN_JOB, LIMIT_STORED_JOB_BYTES, out, err);
}

void folder_set_released(const char *dir, bool released)
{
    char path[PATH_MAX];
    struct error ignored;
    if (path_join(path, dir, RUN_RELEASED, &ignored) == STATUS_OK) {
        (void)(released ? mknod(path, S_IFREG | 0600, 0) : unlink(path));
    }
}

bool folder_is_released(const char *dir)
{
    return has_entry(dir, RUN_RELEASED);
}

static enum status remove_entry(void *dir, const char *name, struct error *err)
{
    if (strcmp(name, RUN_MARKER_REMOVED) == 0 || strcmp(name, LOST_AND_FOUND) == 0) {
        return STATUS_OK;
    }
    char path[PATH_MAX];
    struct stat outer;
    struct stat inner;
    TRY(path_join(path, dir, name, err));
    if (stat(dir, &outer) == 0 && lstat(path, &inner) == 0 && S_ISDIR(inner.st_mode) &&
        inner.st_dev != outer.st_dev) {
        return FAIL(err, STATUS_FAILED, "%s is another file system; unmount it and try again",
                    path);
    }
    return dir_remove(path, err);
}

/* Once the marker is renamed under the lock, nobody can become the owner. */
static enum status condemn(const char *dir, const char *tombstone, struct error *err)
{
    char marker[PATH_MAX];
    int fd;
    uint32_t ticket;
    bool tracked;
    TRY(path_join(marker, dir, RUN_MARKER, err));
    TRY(folder_check_any(dir, &tracked, err));
    TRY(lock_take(dir, &fd, &ticket, err));
    enum status status = rename(marker, tombstone) == 0 ? dir_sync(dir, err)
                                                        : FAIL_ERRNO(err, "cannot remove %s", dir);
    lock_release(fd);
    return status;
}

enum status folder_remove(const char *dir, struct error *err)
{
    char tombstone[PATH_MAX];
    char real[PATH_MAX];
    TRY(path_join(tombstone, dir, RUN_MARKER_REMOVED, err));
    if (dir[0] == '\0' || has_entry(dir, RUN_MARKER) || !has_entry(dir, RUN_MARKER_REMOVED)) {
        TRY(condemn(dir, tombstone, err));
    }
    /* `dir` may lead through the folder's own entries, as "blobs/.." does. */
    if (realpath(dir, real) == NULL) {
        return FAIL_ERRNO(err, "cannot remove %s", dir);
    }
    TRY(path_join(tombstone, real, RUN_MARKER_REMOVED, err));
    TRY(listing_each(real, remove_entry, real, err));
    if (unlink(tombstone) != 0 && errno != ENOENT) {
        return FAIL_ERRNO(err, "cannot remove %s", tombstone);
    }
    /* A mount point stays, empty; so does the folder that the caller's shell stands in. */
    char here[PATH_MAX];
    if ((getcwd(here, sizeof here) != NULL && strcmp(here, real) == 0) || rmdir(real) != 0) {
        return STATUS_OK;
    }
    char link[PATH_MAX];
    struct stat info;
    path_trim(link, dir);
    if (lstat(link, &info) == 0 && S_ISLNK(info.st_mode)) {
        unlink(link); /* It would dangle, and be in the next run's way. */
    }
    return STATUS_OK;
}
