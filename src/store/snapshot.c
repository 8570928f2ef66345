/* A snapshot's file is named after its round. Its first line is the digest of the rest, which is
 * JSON. */
#include "store/snapshot.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "base/record_json.h"
#include "store/listing.h"
#include "store/names.h"

#define SNAPSHOT_BYTES_MAX (MIB + UINT64_C(256) * LIMIT_SITES)

void snapshot_clear(struct snapshot *snapshot)
{
    free((void *)snapshot->run.members.items);
    *snapshot = (struct snapshot){0};
}

static enum status snapshot_path(char out[PATH_MAX], const char *dir, uint64_t round,
                                 struct error *err)
{
    char name[64];
    (void)snprintf(name, sizeof name, RUN_SNAPSHOTS "/%llu", (unsigned long long)round);
    return path_join(out, dir, name, err);
}

static json_t *snapshot_to_json(const struct snapshot *snapshot)
{
    json_t *json = checkpoint_to_json(&snapshot->run);
    json_t *more =
        json_pack("{sI so so}", "turn", (json_int_t)snapshot->turn, "whole",
                  blob_ref_to_json(&snapshot->whole), "best", blob_ref_to_json(&snapshot->best));
    if (json_object_update_new(json, more) != 0) {
        json_decref(json);
        return NULL;
    }
    return json;
}

enum status snapshot_write(const char *dir, const struct snapshot *snapshot, struct error *err)
{
    char path[PATH_MAX];
    TRY(snapshot_path(path, dir, snapshot->run.round, err));
    json_t *json = snapshot_to_json(snapshot);
    char *body = json_print(json, JSON_COMPACT);
    json_decref(json);
    if (body == NULL) {
        return FAIL_MEMORY(err);
    }
    char digest_text[DIGEST_TEXT_SIZE];
    struct digest digest = digest_of(body, strlen(body));
    char *text;
    int size = asprintf(&text, "%s\n%s", digest_format(&digest, digest_text), body);
    free(body);
    if (size < 0) {
        return FAIL_MEMORY(err);
    }
    enum status status = file_replace(path, text, (size_t)size, 0600, FILE_ATOMIC, err);
    free(text);
    return status;
}

/* STATUS_DAMAGED comes without a message, here and in the next. */
static enum status snapshot_from_json(json_t *json, struct snapshot *out, struct error *err)
{
    json_t *turn = json_object_get(json, "turn");
    out->turn = (uint32_t)json_integer_value(turn);
    if (!json_is_integer(turn) ||
        !blob_ref_from_json(json_object_get(json, "whole"), &out->whole) ||
        !blob_ref_from_json(json_object_get(json, "best"), &out->best)) {
        return STATUS_DAMAGED;
    }
    enum status status = checkpoint_from_json(json, &out->run, err);
    return status == STATUS_INVALID ? STATUS_DAMAGED : status;
}

static enum status snapshot_from_text(const char *text, size_t size, struct snapshot *out,
                                      struct error *err)
{
    if (size < DIGEST_TEXT_SIZE) {
        return STATUS_DAMAGED;
    }
    const char *body = text + DIGEST_TEXT_SIZE;
    char expected[DIGEST_TEXT_SIZE];
    struct digest digest = digest_of(body, size - DIGEST_TEXT_SIZE);
    if (memcmp(text, digest_format(&digest, expected), DIGEST_TEXT_SIZE - 1) != 0) {
        return STATUS_DAMAGED;
    }
    json_error_t problem;
    json_t *json = json_parse(body, size - DIGEST_TEXT_SIZE, 0, &problem);
    if (json == NULL && json_ran_out_of_memory(&problem)) {
        return FAIL_MEMORY(err);
    }
    enum status status = snapshot_from_json(json, out, err);
    json_decref(json);
    return status;
}

static enum status snapshot_read(const char *dir, uint64_t round, struct snapshot *out,
                                 struct error *err)
{
    char path[PATH_MAX];
    char *text;
    size_t size;
    TRY(snapshot_path(path, dir, round, err));
    TRY(file_read(path, SNAPSHOT_BYTES_MAX, &text, &size, err));
    enum status status = snapshot_from_text(text, size, out, err);
    free(text);
    return status == STATUS_OK && out->run.round != round ? STATUS_DAMAGED : status;
}

struct search {
    uint64_t limit;
    uint64_t newest;
    bool found;
};

static enum status consider(void *context, const char *name, struct error *err)
{
    (void)err;
    struct search *search = context;
    uint64_t round;
    if (text_to_u64(name, &round) && round < search->limit && round >= search->newest) {
        search->newest = round;
        search->found = true;
    }
    return STATUS_OK;
}

enum status snapshot_read_before(const char *dir, uint64_t limit, struct snapshot *out,
                                 struct error *err)
{
    char folder[PATH_MAX];
    *out = (struct snapshot){0};
    TRY(path_join(folder, dir, RUN_SNAPSHOTS, err));
    for (;;) {
        struct search search = {.limit = limit};
        TRY(listing_each(folder, consider, &search, err));
        if (!search.found) {
            return FAIL(err, STATUS_NOT_FOUND, "%s holds no snapshot", folder);
        }
        enum status status = snapshot_read(dir, search.newest, out, err);
        if (status != STATUS_OK) {
            snapshot_clear(out);
        }
        if (status == STATUS_OK || status == STATUS_NO_MEMORY) {
            return status;
        }
        limit = search.newest;
    }
}

struct weeding {
    char folder[PATH_MAX];
    uint32_t first;
    uint32_t last;
};

static enum status weed(void *context, const char *name, struct error *err)
{
    const struct weeding *weeding = context;
    char path[PATH_MAX];
    uint64_t round;
    if (text_to_u64(name, &round) && round >= weeding->first && round <= weeding->last) {
        return STATUS_OK;
    }
    TRY(path_join(path, weeding->folder, name, err));
    return unlink(path) == 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot remove %s", path);
}

enum status snapshot_keep_only(const char *dir, uint32_t first, uint32_t last, struct error *err)
{
    struct weeding weeding = {.first = first, .last = last};
    TRY(path_join(weeding.folder, dir, RUN_SNAPSHOTS, err));
    return listing_each(weeding.folder, weed, &weeding, err);
}
