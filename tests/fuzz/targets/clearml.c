/* A zip, or else the files of a session's folder with a form feed between them. Each value that it
 * gives must be one that a run can keep, and no artifact's name may hold a folder. */
#include "exchange/clearml.h"
#include "imports.h"

static void write_file(const char *dir, const char *name, const uint8_t *bytes, size_t size,
                       char out_path[PATH_MAX])
{
    struct error err;
    MUST(path_join(out_path, dir, name, &err));
    MUST(file_replace(out_path, bytes, size, 0600, FILE_ATOMIC, &err));
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    static const char *const names[] = {CLEARML_TASK_FILE, CLEARML_METRICS_FILE, CLEARML_LOG_FILE};
    struct error err;
    char dir[PATH_MAX];
    char path[PATH_MAX];
    bool is_zip = size >= 2 && memcmp(bytes, "PK", 2) == 0;
    fuzz_folder(dir);
    if (is_zip) {
        write_file(dir, "session.zip", bytes, size, path);
    }
    for (size_t i = 0, at = 0; !is_zip && i < COUNT_OF(names) && at < size; i++) {
        const uint8_t *end = memchr(bytes + at, '\f', size - at);
        size_t length = end != NULL ? (size_t)(end - bytes) - at : size - at;
        write_file(dir, names[i], bytes + at, length, path);
        at += length + 1;
    }
    bool accepted = fuzz_import(import_clearml, is_zip ? path : dir, dir);
    MUST(dir_remove(dir, &err));
    return accepted;
}
