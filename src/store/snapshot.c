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
#include "base/ref_json.h"
#include "store/listing.h"
#include "store/names.h"

/* Each serves for writing and for reading. */
#define MEMBER_FORMAT "[s b b I I o]"
#define SNAPSHOT_FORMAT "{sI sb sI so so so sI sI ss sI so}"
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

static json_t *members_to_json(const struct member_changes *members)
{
    json_t *list = json_array();
    for (size_t i = 0; list != NULL && i < members->count; i++) {
        const struct member_record *member = &members->items[i];
        json_t *item = json_pack(MEMBER_FORMAT, member->name, member->left, member->dismissed,
                                 (json_int_t)member->pace_ms, (json_int_t)member->receipt.round,
                                 digest_to_json(&member->receipt.update));
        if (json_array_append_new(list, item) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    return list;
}

static json_t *snapshot_to_json(const struct snapshot *snapshot)
{
    const struct checkpoint *run = &snapshot->run;
    char value[DOUBLE_TEXT_SIZE];
    return json_pack(SNAPSHOT_FORMAT, "turn", (json_int_t)snapshot->turn, "started", run->started,
                     "round", (json_int_t)run->round, "model", model_refs_to_json(&run->model),
                     "whole", blob_ref_to_json(&snapshot->whole), "best",
                     blob_ref_to_json(&snapshot->best), "evaluated_round",
                     (json_int_t)run->standing.evaluated_round, "best_round",
                     (json_int_t)run->standing.best_round, "best_value",
                     text_from_double(run->standing.best_value, value), "misses",
                     (json_int_t)run->standing.misses, "members", members_to_json(&run->members));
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

static bool member_from_json(json_t *json, struct member_record *out)
{
    const char *name;
    int left;
    int dismissed;
    json_int_t pace_ms;
    json_int_t round;
    json_t *update;
    if (json_unpack(json, MEMBER_FORMAT, &name, &left, &dismissed, &pace_ms, &round, &update) !=
        0) {
        return false;
    }
    *out = (struct member_record){
        .left = left, .dismissed = dismissed, .pace_ms = pace_ms, .receipt.round = (uint32_t)round};
    text_copy(out->name, sizeof out->name, name);
    return name_is_valid(name) && digest_from_json(update, &out->receipt.update);
}

/* STATUS_DAMAGED comes without a message, here and in the next. */
static enum status snapshot_from_json(json_t *json, struct snapshot *out, struct error *err)
{
    json_int_t turn;
    json_int_t round;
    json_int_t evaluated_round;
    json_int_t best_round;
    json_int_t misses;
    int started;
    const char *value;
    json_t *model;
    json_t *whole;
    json_t *best;
    json_t *list;
    if (json_unpack(json, SNAPSHOT_FORMAT, "turn", &turn, "started", &started, "round", &round,
                    "model", &model, "whole", &whole, "best", &best, "evaluated_round",
                    &evaluated_round, "best_round", &best_round, "best_value", &value, "misses",
                    &misses, "members", &list) != 0) {
        return STATUS_DAMAGED;
    }
    struct member_record *members = calloc(json_array_size(list) + 1, sizeof *members);
    if (members == NULL) {
        return FAIL_MEMORY(err);
    }
    out->turn = (uint32_t)turn;
    out->run = (struct checkpoint){.started = started,
                                   .round = (uint32_t)round,
                                   .standing = {.evaluated_round = (uint32_t)evaluated_round,
                                                .best_round = (uint32_t)best_round,
                                                .misses = (uint32_t)misses},
                                   .members = {members, json_array_size(list)}};
    bool sound = model_refs_from_json(model, &out->run.model) &&
                 blob_ref_from_json(whole, &out->whole) && blob_ref_from_json(best, &out->best) &&
                 text_to_double(value, &out->run.standing.best_value);
    for (size_t i = 0; sound && i < json_array_size(list); i++) {
        sound = member_from_json(json_array_get(list, i), &members[i]);
    }
    return sound ? STATUS_OK : STATUS_DAMAGED;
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
