/* Each file is {"digest":"HEX","content":JSON}, with the digest of that JSON as it is spelled. */
#include "store/peer_files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/json_text.h"
#include "base/ref_json.h"
#include "store/damage.h"
#include "store/names.h"

#define HEAD_FORMAT "{\"digest\":\"%s\",\"content\":"
#define TAIL "}\n"
#define HEAD_BYTES (sizeof HEAD_FORMAT - sizeof "%s" + DIGEST_TEXT_SIZE - 1)
#define FILE_BYTES_MAX (8 * LIMIT_MESSAGE_BYTES) /* Two decrees, with room to spare. */
#define FOLDER_IDS (UINT64_C(1) << 53)

/* Takes over `content`. */
static enum status write_checked(const char *dir, const char *name, json_t *content,
                                 struct error *err)
{
    char *body = json_print(content, JSON_COMPACT);
    json_decref(content);
    if (body == NULL) {
        return FAIL_MEMORY(err);
    }
    char hex[DIGEST_TEXT_SIZE];
    char path[PATH_MAX];
    char *text;
    struct digest digest = digest_of(body, strlen(body));
    int size = asprintf(&text, HEAD_FORMAT "%s" TAIL, digest_format(&digest, hex), body);
    free(body);
    if (size < 0) {
        return FAIL_MEMORY(err);
    }
    enum status status = path_join(path, dir, name, err);
    if (status == STATUS_OK) {
        status = file_replace(path, text, (size_t)size, 0600, FILE_DURABLE, err);
    }
    free(text);
    return status;
}

/* `*out` is NULL if the file is damaged. */
static enum status read_checked(const char *path, json_t **out, struct error *err)
{
    char *text;
    size_t size;
    *out = NULL;
    enum status status = file_read(path, FILE_BYTES_MAX, &text, &size, err);
    if (status != STATUS_OK) {
        return status == STATUS_INVALID ? STATUS_OK : status;
    }
    if (size > HEAD_BYTES + strlen(TAIL)) {
        char hex[DIGEST_TEXT_SIZE];
        char head[HEAD_BYTES + 1];
        size_t body_bytes = size - HEAD_BYTES - strlen(TAIL);
        struct digest digest = digest_of(text + HEAD_BYTES, body_bytes);
        (void)snprintf(head, sizeof head, HEAD_FORMAT, digest_format(&digest, hex));
        if (memcmp(text, head, HEAD_BYTES) == 0) {
            *out = json_parse(text + HEAD_BYTES, body_bytes, 0, NULL);
            status = *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
        }
    }
    free(text);
    return status;
}

static enum status check_owner(const char *dir, json_t *owner, const char *run_id, const char *name,
                               struct error *err)
{
    const char *its_run;
    const char *its_name;
    if (json_unpack(owner, "{ss ss}", "run", &its_run, "name", &its_name) != 0) {
        return FAIL(err, STATUS_DAMAGED,
                    "%s/" RUN_PEER " is damaged; remove it, and the next peer that starts in the "
                    "folder writes it again",
                    dir);
    }
    if (run_id != NULL && strcmp(its_run, run_id) != 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s is the folder of a peer of another run; give this peer a folder of its own "
                    "(--dir, or dir=), or remove that one with `roundel rm %s`",
                    dir, dir);
    }
    if (name != NULL && strcmp(its_name, name) != 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s is the folder of the peer %.63s; give %s a folder of its own (--dir, or "
                    "dir=)",
                    dir, its_name, name);
    }
    return STATUS_OK;
}

enum status peer_files_check(const char *dir, const char *run_id, const char *name,
                             struct error *err)
{
    char path[PATH_MAX];
    json_t *owner;
    TRY(path_join(path, dir, RUN_PEER, err));
    TRY(read_checked(path, &owner, err));
    enum status status = check_owner(dir, owner, run_id, name, err);
    json_decref(owner);
    return status;
}

/* Votes that are there already may be another peer's, so they go. */
enum status peer_files_create(const char *dir, const char *run_id, const char *name,
                              struct error *err)
{
    TRY(ballot_box_renew(dir, err));
    return write_checked(dir, RUN_PEER, json_pack("{ss ss}", "run", run_id, "name", name), err);
}

static bool box_from_json(json_t *json, struct ballot_box *out)
{
    json_int_t folder;
    json_int_t turn;
    json_t *blobs;
    json_t *votes;
    if (json_unpack(json, "{sI sI so so}", "folder", &folder, "turn", &turn, "blobs", &blobs,
                    "votes", &votes) != 0 ||
        json_array_size(blobs) > BALLOT_BOX_BLOBS) {
        return false;
    }
    *out = (struct ballot_box){
        .folder = (uint64_t)folder, .turn = (uint32_t)turn, .blob_count = json_array_size(blobs)};
    for (size_t i = 0; i < out->blob_count; i++) {
        if (!blob_ref_from_json(json_array_get(blobs, i), &out->blobs[i])) {
            return false;
        }
    }
    out->votes = json_is_null(votes) ? NULL : json_incref(votes);
    return true;
}

enum status ballot_box_read(const char *dir, struct ballot_box *out, struct error *err)
{
    char path[PATH_MAX];
    json_t *json;
    *out = (struct ballot_box){0};
    TRY(path_join(path, dir, RUN_VOTES, err));
    enum status status = read_checked(path, &json, err);
    if (status == STATUS_NOT_FOUND) {
        return fail_damaged_file(path, "it is missing", err);
    }
    TRY(status);
    bool sound = box_from_json(json, out);
    json_decref(json);
    return sound ? STATUS_OK : fail_damaged_file(path, "its bytes do not match their digest", err);
}

enum status ballot_box_write(const char *dir, const struct ballot_box *box, struct error *err)
{
    json_t *blobs = json_array();
    for (size_t i = 0; i < box->blob_count; i++) {
        if (json_array_append_new(blobs, blob_ref_to_json(&box->blobs[i])) != 0) {
            json_decref(blobs);
            return FAIL_MEMORY(err);
        }
    }
    return write_checked(dir, RUN_VOTES,
                         json_pack("{sI sI so sO?}", "folder", (json_int_t)box->folder, "turn",
                                   (json_int_t)box->turn, "blobs", blobs, "votes", box->votes),
                         err);
}

enum status ballot_box_renew(const char *dir, struct error *err)
{
    uint64_t drawn;
    if (getrandom(&drawn, sizeof drawn, 0) != (ssize_t)sizeof drawn) {
        return FAIL_ERRNO(err, "cannot draw an id for %s", dir);
    }
    return ballot_box_write(dir, &(struct ballot_box){.folder = drawn % FOLDER_IDS + 1}, err);
}
