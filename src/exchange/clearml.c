#include "exchange/clearml.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#include "base/file.h"
#include "base/text.h"

enum { READ_BYTES = 1 << 16 };

json_t *clearml_transpose(const json_t *lists, size_t count)
{
    json_t *out = json_array();
    bool whole = true;
    for (size_t i = 0; whole && i < count; i++) {
        json_t *list = json_array();
        whole = json_array_append_new(out, list) == 0;
        for (size_t j = 0; whole && j < json_array_size(lists); j++) {
            json_t *cell = json_array_get(json_array_get(lists, j), i);
            whole = json_array_append(list, cell != NULL ? cell : json_null()) == 0;
        }
    }
    if (!whole) {
        json_decref(out);
    }
    return whole ? out : NULL;
}

struct clearml_files {
    const char *path;
    zip_t *zip;          /* NULL for a folder. */
    char root[PATH_MAX]; /* What comes before each name. */
    uint64_t room_bytes; /* That may yet be unpacked. */
};

static enum status fail_zip(const char *path, zip_error_t *problem, struct error *err)
{
    if (zip_error_code_zip(problem) == ZIP_ER_MEMORY) {
        return FAIL_MEMORY(err);
    }
    return FAIL(err, STATUS_INVALID,
                "%s cannot be unpacked (%s); copy it again, or import the session's folder, which "
                "ClearML keeps beside it",
                path, zip_error_strerror(problem));
}

static enum status open_zip(struct clearml_files *files, uint64_t size, struct error *err)
{
    int code = 0;
    files->zip = zip_open(files->path, ZIP_RDONLY, &code);
    if (files->zip == NULL) {
        zip_error_t problem;
        zip_error_init_with_code(&problem, code);
        enum status status = fail_zip(files->path, &problem, err);
        zip_error_fini(&problem);
        return status;
    }
    files->room_bytes = LIMIT_UNPACK_FREE_BYTES + size * LIMIT_UNPACK_RATIO;
    /* Someone who zips the folder by hand gets its name before each member's. */
    zip_int64_t task = zip_name_locate(files->zip, CLEARML_TASK_FILE, 0);
    task = task >= 0 ? task : zip_name_locate(files->zip, CLEARML_TASK_FILE, ZIP_FL_NODIR);
    const char *name = task >= 0 ? zip_get_name(files->zip, (uint64_t)task, 0) : NULL;
    const char *slash = name != NULL ? strrchr(name, '/') : NULL;
    if (slash != NULL) {
        (void)snprintf(files->root, sizeof files->root, "%.*s/", (int)(slash - name), name);
    }
    return STATUS_OK;
}

enum status clearml_open(const char *path, struct clearml_files **out, struct error *err)
{
    struct stat info;
    struct clearml_files *files = calloc(1, sizeof *files);
    if (files == NULL) {
        return FAIL_MEMORY(err);
    }
    files->path = path;
    enum status status = STATUS_OK;
    if (stat(path, &info) == 0 && !S_ISDIR(info.st_mode)) {
        status = open_zip(files, (uint64_t)info.st_size, err);
    } else if (realpath(path, files->root) != NULL) {
        text_append(files->root, sizeof files->root, "/");
    } else {
        status = FAIL_ERRNO(err, "cannot read %s", path);
    }
    if (status != STATUS_OK) {
        free(files);
        return status;
    }
    *out = files;
    return STATUS_OK;
}

void clearml_close(struct clearml_files *files)
{
    if (files != NULL) {
        zip_discard(files->zip);
        free(files);
    }
}

static enum status read_member(struct clearml_files *files, zip_int64_t index, struct sink sink,
                               struct error *err)
{
    zip_file_t *file = zip_fopen_index(files->zip, (uint64_t)index, 0);
    if (file == NULL) {
        return fail_zip(files->path, zip_get_error(files->zip), err);
    }
    char bytes[READ_BYTES];
    enum status status = STATUS_OK;
    for (zip_int64_t got; status == STATUS_OK && (got = zip_fread(file, bytes, READ_BYTES)) != 0;) {
        if (got < 0) {
            status = fail_zip(files->path, zip_file_get_error(file), err);
        } else if ((uint64_t)got > files->room_bytes) {
            status = FAIL(err, STATUS_INVALID,
                          "%s unpacks to more than %d times its size; if you trust it, unzip it "
                          "and import the folder",
                          files->path, LIMIT_UNPACK_RATIO);
        } else {
            files->room_bytes -= (uint64_t)got;
            status = sink.write(sink.context, bytes, (size_t)got, err);
        }
    }
    zip_fclose(file);
    return status;
}

static enum status read_file(const char *path, uint64_t size, struct sink sink, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    char bytes[READ_BYTES];
    enum status status = STATUS_OK;
    for (uint64_t at = 0; status == STATUS_OK && at < size; at += READ_BYTES) {
        size_t count = size - at < READ_BYTES ? (size_t)(size - at) : READ_BYTES;
        status = file_read_at(fd, path, at, bytes, count, err);
        status = status == STATUS_OK ? sink.write(sink.context, bytes, count, err) : status;
    }
    close(fd);
    return status;
}

enum status clearml_read(struct clearml_files *files, const char *name, struct sink sink,
                         struct error *err)
{
    char path[2 * PATH_MAX];
    char real[PATH_MAX];
    struct stat info;
    (void)snprintf(path, sizeof path, "%s%s", files->root, name);
    if (files->zip != NULL) {
        zip_int64_t index = zip_name_locate(files->zip, path, 0);
        if (index >= 0) {
            return read_member(files, index, sink, err);
        }
    } else if (realpath(path, real) != NULL && text_starts_with(real, files->root) &&
               stat(real, &info) == 0 && S_ISREG(info.st_mode)) {
        return read_file(real, (uint64_t)info.st_size, sink, err);
    }
    return FAIL(err, STATUS_NOT_FOUND, "%s has no %.200s", files->path, name);
}
