#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"

enum status path_join(char out[PATH_MAX], const char *dir, const char *name, struct error *err)
{
    char joined[PATH_MAX];
    size_t length = strlen(dir);
    const char *slash = length == 0 || dir[length - 1] == '/' ? "" : "/";
    int wanted = name[0] == '/' ? snprintf(joined, sizeof joined, "%s", name)
                                : snprintf(joined, sizeof joined, "%s%s%s", dir, slash, name);
    if (wanted < 0 || wanted >= PATH_MAX) {
        return FAIL(err, STATUS_INVALID, "%.200s...: the path is too long; use a shorter one",
                    joined);
    }
    memcpy(out, joined, (size_t)wanted + 1);
    return STATUS_OK;
}

void path_trim(char out[PATH_MAX], const char *path)
{
    text_copy(out, PATH_MAX, path);
    size_t length = strlen(out);
    while (length > 1 && out[length - 1] == '/') {
        out[--length] = '\0';
    }
}

void path_parent(char out[PATH_MAX], const char *path)
{
    path_trim(out, path);
    char *slash = strrchr(out, '/');
    if (slash == NULL) {
        text_copy(out, PATH_MAX, ".");
    } else {
        slash[slash == out] = '\0';
    }
}

static enum status fail_large(const char *path, uint64_t limit_bytes, struct error *err)
{
    char limit[BYTES_TEXT_SIZE];
    return FAIL(err, STATUS_INVALID,
                "%s is larger than the limit of %s; check that it is the right file", path,
                text_from_bytes(limit_bytes, limit));
}

enum status file_read(const char *path, uint64_t limit_bytes, char **out, size_t *out_size,
                      struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    struct stat info; /* Only a hint: a pipe has no size, and a file may grow. */
    size_t expected = fstat(fd, &info) == 0 && S_ISREG(info.st_mode) ? (size_t)info.st_size : 0;
    enum status status = expected > limit_bytes ? fail_large(path, limit_bytes, err) : STATUS_OK;
    char *bytes = NULL;
    size_t size = 0;
    size_t capacity = 0;
    for (ssize_t got = 1; status == STATUS_OK && got != 0;) {
        if (!array_reserve(&bytes, &capacity, (size > expected ? size : expected) + 16 * KIB, 1)) {
            status = FAIL_MEMORY(err);
            break;
        }
        got = read(fd, bytes + size, capacity - size - 1);
        size += got > 0 ? (size_t)got : 0;
        if (got < 0 && errno != EINTR) {
            status = FAIL_ERRNO(err, "cannot read %s", path);
        } else if (size > limit_bytes) {
            status = fail_large(path, limit_bytes, err);
        }
    }
    close(fd);
    if (status != STATUS_OK) {
        free(bytes);
        return status;
    }
    bytes[size] = '\0';
    *out = bytes;
    *out_size = size;
    return STATUS_OK;
}

enum status file_read_at(int fd, const char *name, uint64_t offset, void *out, size_t size,
                         struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (got == 0) {
            return FAIL(err, STATUS_DAMAGED, "%s is cut short; restore it from a copy", name);
        }
        if (got < 0 && errno != EINTR) {
            return FAIL_ERRNO(err, "cannot read %s", name);
        }
        done += got > 0 ? (size_t)got : 0;
    }
    return STATUS_OK;
}

enum status file_write_at(int fd, const char *name, uint64_t offset, const void *bytes, size_t size,
                          struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR) {
            return FAIL_ERRNO(err, "cannot write %s", name);
        }
        done += put > 0 ? (size_t)put : 0;
    }
    return STATUS_OK;
}

enum status file_replace(const char *path, const void *bytes, size_t size, mode_t mode,
                         enum durability durability, struct error *err)
{
    static atomic_uint drafts;
    char draft[PATH_MAX + 32];
    (void)snprintf(draft, sizeof draft, "%s.%d-%u.tmp", path, (int)getpid(), drafts++);
    unlink(draft); /* Left by a crashed process with our id. */
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot write %s", path);
    }
    enum status status = file_write_at(fd, path, 0, bytes, size, err);
    if (status == STATUS_OK && durability == FILE_DURABLE && fsync(fd) != 0) {
        status = FAIL_ERRNO(err, "cannot write %s", path);
    }
    close(fd);
    if (status == STATUS_OK && rename(draft, path) != 0) {
        status = FAIL_ERRNO(err, "cannot write %s", path);
    }
    if (status != STATUS_OK) {
        unlink(draft);
        return status;
    }
    char parent[PATH_MAX];
    path_parent(parent, path);
    return durability == FILE_DURABLE ? dir_sync(parent, err) : STATUS_OK;
}

bool dir_has(const char *dir, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    return path_join(path, dir, name, &ignored) == STATUS_OK && access(path, F_OK) == 0;
}

enum status dir_create(const char *path, struct error *err)
{
    char prefix[PATH_MAX];
    TRY(path_join(prefix, "", path, err));
    for (char *end = prefix; *end != '\0';) {
        end += 1 + strcspn(end + 1, "/");
        char kept = *end;
        *end = '\0';
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST) {
            return FAIL_ERRNO(err, "cannot make the folder %s", path);
        }
        *end = kept;
    }
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode)) {
        return FAIL(err, STATUS_INVALID, "\"%s\" is not a folder; choose another path", path);
    }
    return STATUS_OK;
}

enum status dir_sync(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot open the folder %s", path);
    }
    /* Some network file systems cannot sync a folder, and say so with EINVAL. */
    enum status status = fsync(fd) == 0 || errno == EINVAL
                             ? STATUS_OK
                             : FAIL_ERRNO(err, "cannot write the folder %s", path);
    close(fd);
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info;
    (void)kind;
    (void)walk;
    return remove(path);
}

enum status dir_remove(const char *path, struct error *err)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) != 0 && errno != ENOENT) {
        return FAIL_ERRNO(err, "cannot remove %s", path);
    }
    return STATUS_OK;
}
