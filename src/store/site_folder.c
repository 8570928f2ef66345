#include "store/site_folder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "base/ref_json.h"
#include "base/text.h"
#include "store/folder.h"
#include "store/listing.h"

enum { SITE_FOLDER_VERSION = 1 };

static const char marker_name[] = "site.json";
static const char model_name[] = "model.safetensors";

static enum status marker_read(const char *dir, json_t **out, struct error *err)
{
    char path[PATH_MAX];
    char *text;
    size_t size;
    TRY(path_join(path, dir, marker_name, err));
    TRY(file_read(path, LIMIT_INVITE_BYTES, &text, &size, err));
    json_error_t problem;
    json_t *marker = json_parse(text, size, 0, &problem);
    free(text);
    if (marker == NULL && json_ran_out_of_memory(&problem)) {
        return FAIL_MEMORY(err);
    }
    json_int_t version = json_integer_value(json_object_get(marker, "roundel_site"));
    if (version == SITE_FOLDER_VERSION) {
        *out = marker;
        return STATUS_OK;
    }
    json_decref(marker);
    if (version > SITE_FOLDER_VERSION) {
        return FAIL(err, STATUS_INVALID,
                    "%s has format %lld, and this Roundel reads up to format %d; use a newer one",
                    path, (long long)version, SITE_FOLDER_VERSION);
    }
    return FAIL(err, STATUS_INVALID,
                "%s is damaged or not Roundel's; remove it, or give the site another folder", path);
}

static enum status marker_write(const struct site_folder *folder, const struct model_refs *final,
                                struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, folder->dir, marker_name, err));
    json_t *marker = json_pack("{s:i, s:s, s:s, s:O, s:o}", "roundel_site", SITE_FOLDER_VERSION,
                               "run", folder->run_id, "name", folder->name, "job", folder->job,
                               "final", final != NULL ? model_refs_to_json(final) : json_null());
    char *text = json_print(marker, JSON_INDENT(2));
    enum status status = text != NULL
                             ? file_replace(path, text, strlen(text), 0600, FILE_DURABLE, err)
                             : FAIL_MEMORY(err);
    free(text);
    json_decref(marker);
    return status;
}

static bool marker_is_ours(const json_t *marker, const struct site_folder *folder)
{
    const char *run_id = json_string_value(json_object_get(marker, "run"));
    return run_id != NULL && strcmp(run_id, folder->run_id) == 0;
}

/* The model of an earlier run is moved aside: it is neither lost nor taken for this run's. */
static enum status shelve_model(const char *dir, const json_t *marker, struct error *err)
{
    const char *run_id = json_string_value(json_object_get(marker, "run"));
    char from[PATH_MAX];
    char to[PATH_MAX];
    char name[64] = "";
    bool plain = run_id != NULL && strchr(run_id, '/') == NULL;
    text_append(name, sizeof name, "model-of-%.16s.safetensors", plain ? run_id : "earlier-run");
    TRY(path_join(from, dir, model_name, err));
    TRY(path_join(to, dir, name, err));
    if (rename(from, to) != 0 && errno != ENOENT) {
        return FAIL_ERRNO(err, "cannot move %s aside", from);
    }
    return STATUS_OK;
}

enum status site_folder_prepare(const struct site_folder *folder, struct error *err)
{
    json_t *marker;
    enum status status = marker_read(folder->dir, &marker, err);
    if (status == STATUS_OK) {
        bool ours = marker_is_ours(marker, folder);
        status = ours ? STATUS_OK : shelve_model(folder->dir, marker, err);
        json_decref(marker);
        return ours || status != STATUS_OK ? status : marker_write(folder, NULL, err);
    }
    if (status != STATUS_NOT_FOUND) {
        return status;
    }
    char model[PATH_MAX];
    TRY(path_join(model, folder->dir, model_name, err));
    if (folder_check(folder->dir, err) == STATUS_OK || access(model, F_OK) == 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s holds a run or a model that this site would overwrite; give the site a "
                    "folder of its own",
                    folder->dir);
    }
    TRY(dir_create(folder->dir, err));
    return marker_write(folder, NULL, err);
}

enum status site_folder_read_job(const char *dir, json_t **out, struct error *err)
{
    json_t *marker;
    TRY(marker_read(dir, &marker, err));
    *out = json_incref(json_object_get(marker, "job"));
    json_decref(marker);
    return *out != NULL ? STATUS_OK
                        : FAIL(err, STATUS_INVALID, "%s/%s is damaged; run the site again", dir,
                               marker_name);
}

enum status site_folder_open_model(const char *dir, struct blob **out, struct error *err)
{
    char path[PATH_MAX];
    json_t *marker;
    struct model_refs final;
    struct blob *blob;
    TRY(path_join(path, dir, model_name, err));
    TRY(marker_read(dir, &marker, err));
    bool known =
        model_refs_from_json(json_object_get(marker, "final"), &final) && final.weights.size > 0;
    json_decref(marker);
    TRY(blob_open(path, &blob, err));
    if (known && !blob_ref_equal(blob_ref(blob), &final.weights)) {
        blob_release(blob);
        return FAIL(err, STATUS_DAMAGED,
                    "%s is damaged; start the coordinator and the site again to fetch it anew",
                    path);
    }
    *out = blob;
    return STATUS_OK;
}

static enum status read_blob(const char *path, struct blob **out, struct error *err)
{
    char *bytes;
    size_t size;
    TRY(file_read(path, LIMIT_MODEL_BYTES, &bytes, &size, err));
    return blob_adopt(bytes, size, path, out, err);
}

static enum status state_dir(const struct site_folder *folder, char out[PATH_MAX],
                             struct error *err)
{
    char name[32 + NAME_SIZE] = "";
    text_append(name, sizeof name, "state-%.16s-%s", folder->run_id, folder->name);
    return path_join(out, folder->dir, name, err);
}

enum { STATE_NAME_SIZE = 128 };

/* A state's file is ROUND-UPDATE-STATE.safetensors, with both digests; this is up to the last. */
static void state_prefix(const struct receipt *receipt, char out[STATE_NAME_SIZE])
{
    char update[DIGEST_TEXT_SIZE];
    (void)snprintf(out, STATE_NAME_SIZE, "%u-%s-", receipt->round,
                   digest_format(&receipt->update, update));
}

static void state_name(const struct receipt *receipt, const struct blob *state,
                       char out[STATE_NAME_SIZE])
{
    char digest[DIGEST_TEXT_SIZE];
    state_prefix(receipt, out);
    text_append(out, STATE_NAME_SIZE, "%s.safetensors",
                digest_format(&blob_ref(state)->digest, digest));
}

struct sweep {
    const char *dir;
    const struct receipt *receipt;
    char prefix[STATE_NAME_SIZE];
    uint32_t committed_round;
    char found[STATE_NAME_SIZE]; /* The receipt's state, or "". */
    uint32_t older;              /* How many states of earlier rounds there are, */
    uint32_t oldest_round;       /* and the first of them. */
    char oldest[STATE_NAME_SIZE];
};

static enum status sweep_state(void *context, const char *name, struct error *err)
{
    struct sweep *sweep = context;
    unsigned long round = strtoul(name, NULL, 10);
    bool draft = strstr(name, ".tmp") != NULL;
    if (!draft && text_starts_with(name, sweep->prefix)) {
        text_copy(sweep->found, sizeof sweep->found, name);
    } else if (!draft && round >= 1 && round < sweep->receipt->round) {
        if (sweep->older++ == 0 || round < sweep->oldest_round) {
            sweep->oldest_round = (uint32_t)round;
            text_copy(sweep->oldest, sizeof sweep->oldest, name);
        }
    } else if (round >= 1 && round <= sweep->committed_round) {
        char path[PATH_MAX];
        TRY(path_join(path, sweep->dir, name, err));
        unlink(path);
    }
    return STATUS_OK;
}

/* Finds the receipt's state, and removes those of updates that a committed round left out. That
 * happens before every round, so the states of earlier rounds are all of included updates. */
static enum status sweep_states(const char *dir, const struct receipt *receipt,
                                uint32_t committed_round, struct sweep *out, struct error *err)
{
    *out = (struct sweep){.dir = dir, .receipt = receipt, .committed_round = committed_round};
    state_prefix(receipt, out->prefix);
    enum status status = listing_each(dir, sweep_state, out, err);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

enum status site_folder_save_state(const struct site_folder *folder, const struct receipt *receipt,
                                   const struct blob *state, struct error *err)
{
    char dir[PATH_MAX];
    char path[PATH_MAX];
    char name[STATE_NAME_SIZE];
    state_name(receipt, state, name);
    TRY(state_dir(folder, dir, err));
    TRY(path_join(path, dir, name, err));
    if (mkdir(dir, 0700) == 0) {
        TRY(dir_sync(folder->dir, err));
    }
    /* The same update with another state: only one may answer to the receipt. */
    struct sweep sweep;
    TRY(sweep_states(dir, receipt, 0, &sweep, err));
    TRY(file_replace(path, blob_memory(state), blob_ref(state)->size, 0600, FILE_DURABLE, err));
    if (sweep.found[0] != '\0' && strcmp(sweep.found, name) != 0) {
        TRY(path_join(path, dir, sweep.found, err));
        unlink(path);
    }
    return STATUS_OK;
}

enum status site_folder_tidy_states(const struct site_folder *folder, const struct receipt *receipt,
                                    uint32_t committed_round, struct error *err)
{
    char dir[PATH_MAX];
    char path[PATH_MAX];
    TRY(state_dir(folder, dir, err));
    for (;;) {
        struct sweep sweep;
        TRY(sweep_states(dir, receipt, committed_round, &sweep, err));
        if (sweep.older == 0 || sweep.older < folder->keep) {
            return STATUS_OK;
        }
        TRY(path_join(path, dir, sweep.oldest, err));
        if (unlink(path) != 0 || sweep.older == folder->keep) {
            return STATUS_OK;
        }
    }
}

enum status site_folder_load_state(const struct site_folder *folder, const struct receipt *receipt,
                                   struct blob **out, struct error *err)
{
    char path[PATH_MAX];
    char name[STATE_NAME_SIZE];
    struct sweep sweep;
    *out = NULL;
    TRY(state_dir(folder, path, err));
    TRY(sweep_states(path, receipt, 0, &sweep, err));
    if (sweep.found[0] == '\0') {
        return STATUS_OK;
    }
    struct blob *state;
    TRY(path_join(path, path, sweep.found, err));
    TRY(read_blob(path, &state, err));
    state_name(receipt, state, name);
    if (strcmp(name, sweep.found) != 0) {
        blob_release(state);
        return FAIL(err, STATUS_DAMAGED,
                    "%s is damaged; restore it from a copy, or remove it to go on without state",
                    path);
    }
    *out = state;
    return STATUS_OK;
}

enum status site_folder_save_final(const struct site_folder *folder, const struct model_refs *model,
                                   const struct blob *weights, bool finished, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, folder->dir, model_name, err));
    TRY(file_replace(path, blob_memory(weights), blob_ref(weights)->size, 0600, FILE_DURABLE, err));
    return marker_write(folder, finished ? model : NULL, err);
}

bool site_folder_has_final(const struct site_folder *folder, struct model_refs *out)
{
    struct error ignored;
    json_t *marker;
    if (marker_read(folder->dir, &marker, &ignored) != STATUS_OK) {
        return false;
    }
    bool found = marker_is_ours(marker, folder) &&
                 model_refs_from_json(json_object_get(marker, "final"), out) &&
                 out->weights.size > 0;
    json_decref(marker);
    return found;
}

enum status site_folder_load_final(const struct site_folder *folder, const struct blob_ref *weights,
                                   struct blob **out, struct error *err)
{
    char path[PATH_MAX];
    struct blob *blob;
    TRY(path_join(path, folder->dir, model_name, err));
    TRY(read_blob(path, &blob, err));
    if (!blob_ref_equal(blob_ref(blob), weights)) {
        blob_release(blob);
        return FAIL(err, STATUS_DAMAGED, "%s is no longer the run's final model", path);
    }
    *out = blob;
    return STATUS_OK;
}

enum status site_folder_forget_final(const struct site_folder *folder, struct error *err)
{
    return marker_write(folder, NULL, err);
}
