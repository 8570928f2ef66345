/* A bar is an empty file in invites/, called NAME.SERIAL with the name in hexadecimal. Making one
 * needs no lock and no free block, and cannot undo what another process does: the highest counts.
 */
#include "store/bars.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "store/folder.h"
#include "store/invite_files.h"
#include "store/listing.h"
#include "store/names.h"

static enum status add_entry(void *bars, const char *entry, struct error *err)
{
    char name[NAME_SIZE];
    uint64_t serial;
    const char *suffix = invite_file_owner(entry, name);
    if (suffix == NULL || suffix[0] == '\0' || !text_to_u64(suffix + 1, &serial) ||
        serial > INT64_MAX ||
        (json_int_t)serial <= json_integer_value(json_object_get(bars, name))) {
        return STATUS_OK;
    }
    return json_object_set_new(bars, name, json_integer((json_int_t)serial)) == 0
               ? STATUS_OK
               : FAIL_MEMORY(err);
}

enum status bars_read(const char *dir, json_t **out, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_INVITES, err));
    json_t *bars = json_object();
    enum status status = bars != NULL ? listing_each(path, add_entry, bars, err) : FAIL_MEMORY(err);
    if (status != STATUS_OK && status != STATUS_NOT_FOUND) {
        json_decref(bars);
        return status;
    }
    *out = bars;
    return STATUS_OK;
}

enum status bars_find(const char *dir, const char *name, uint64_t *out, struct error *err)
{
    json_t *bars;
    TRY(bars_read(dir, &bars, err));
    *out = (uint64_t)json_integer_value(json_object_get(bars, name));
    json_decref(bars);
    return STATUS_OK;
}

static enum status bar_path(char out[PATH_MAX], const char *dir, const char *name,
                            json_int_t serial, struct error *err)
{
    char suffix[24] = "";
    text_append(suffix, sizeof suffix, ".%lld", (long long)serial);
    return invite_file_path(out, dir, name, suffix, err);
}

static enum status raise_one(const char *dir, const char *name, json_int_t from, json_int_t to,
                             struct error *err)
{
    char folder[PATH_MAX];
    char path[PATH_MAX];
    folder_restore_subfolders(dir);
    TRY(path_join(folder, dir, RUN_INVITES, err));
    TRY(bar_path(path, dir, name, to, err));
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot write %s", path);
    }
    close(fd);
    TRY(dir_sync(folder, err));
    TRY(bar_path(path, dir, name, from, err));
    unlink(path);
    return STATUS_OK;
}

static enum status merge(const char *dir, json_t *known, json_t *bars, struct error *err)
{
    size_t count = json_object_size(known);
    const char *name;
    json_t *serial;
    if (!json_is_object(bars)) {
        return FAIL(err, STATUS_INVALID, "the serials of a swarm's invites must be a map");
    }
    json_object_foreach (bars, name, serial) {
        json_int_t from = json_integer_value(json_object_get(known, name));
        if (!name_is_valid(name)) {
            return FAIL(err, STATUS_INVALID, "\"%.80s\" is not a peer's name; a name " NAME_RULE,
                        name);
        }
        if (!json_is_integer(serial)) {
            return FAIL(err, STATUS_INVALID, "the serial of %s's invite is not a number", name);
        }
        if (json_integer_value(serial) <= from) {
            continue;
        }
        if (from == 0 && ++count > LIMIT_BARS) {
            return FAIL(err, STATUS_INVALID,
                        "a swarm remembers the invites of at most %d names, and %s would be one "
                        "more; use an earlier name again",
                        LIMIT_BARS, name);
        }
        TRY(raise_one(dir, name, from, json_integer_value(serial), err));
    }
    return STATUS_OK;
}

enum status bars_merge(const char *dir, json_t *bars, struct error *err)
{
    json_t *known;
    TRY(bars_read(dir, &known, err));
    enum status status = merge(dir, known, bars, err);
    json_decref(known);
    return status;
}

enum status bars_raise(const char *dir, const char *name, uint64_t serial, struct error *err)
{
    json_t *bars = json_object();
    json_int_t value = serial < INT64_MAX ? (json_int_t)serial : INT64_MAX;
    enum status status = json_object_set_new_nocheck(bars, name, json_integer(value)) == 0
                             ? bars_merge(dir, bars, err)
                             : FAIL_MEMORY(err);
    json_decref(bars);
    return status;
}
