#include "node/swarm_terms.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/ref_json.h"

enum { KEY_TEXT_SIZE = 200, VALUE_TEXT_SIZE = 120 };

static enum status fail_unusable(const char *name, struct error *err)
{
    return FAIL(err, STATUS_INVALID, "%s is not an invite to a swarm; ask for a new one", name);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct decree_peer *)a)->name, ((const struct decree_peer *)b)->name);
}

static enum status read_founders(struct swarm_terms *terms, json_t *founders, const char *source,
                                 struct error *err)
{
    size_t count = json_object_size(founders);
    if (count == 0 || count > LIMIT_PEERS) {
        return fail_unusable(source, err);
    }
    terms->founders = calloc(count, sizeof *terms->founders);
    if (terms->founders == NULL) {
        return FAIL_MEMORY(err);
    }
    const char *name;
    json_t *address;
    json_object_foreach (founders, name, address) {
        struct decree_peer *founder = &terms->founders[terms->founder_count++];
        if (!name_is_valid(name) || !json_is_string(address)) {
            return fail_unusable(source, err);
        }
        text_copy(founder->name, sizeof founder->name, name);
        text_copy(founder->address, sizeof founder->address, json_string_value(address));
    }
    qsort(terms->founders, count, sizeof *terms->founders, compare_names);
    return STATUS_OK;
}

/* Only the sites of `roundel run` are told a path. */
static enum status read_model(struct swarm_terms *terms, json_t *details, const char *invite_path,
                              const char *source, struct error *err)
{
    json_t *model = json_object_get(json_object_get(details, "swarm"), "model");
    const char *name = json_string_value(json_object_get(model, "name"));
    const char *path = json_string_value(json_object_get(details, "model"));
    if (!blob_ref_from_json(model, &terms->model) ||
        (terms->model.size > 0 && (name == NULL || strchr(name, '/') != NULL))) {
        return fail_unusable(source, err);
    }
    if (terms->model.size == 0) {
        return STATUS_OK;
    }
    char folder[PATH_MAX];
    char absolute[PATH_MAX]; /* The program may change its working folder. */
    path_parent(folder, invite_path != NULL ? invite_path : "");
    return path_join(terms->model_path, realpath(folder, absolute) != NULL ? absolute : folder,
                     path != NULL ? path : name, err);
}

static enum status make_view(struct swarm_terms *terms, struct error *err)
{
    TRY(job_to_site_view(terms->job, &terms->view, err));
    json_object_del(terms->view, "address");
    json_t *names = json_array();
    bool whole = json_object_set_new(terms->view, "founders", names) == 0 &&
                 json_object_set(terms->view, "config", terms->job->config) == 0;
    for (size_t i = 0; whole && i < terms->founder_count; i++) {
        whole = json_array_append_new(names, json_string(terms->founders[i].name)) == 0;
    }
    char *text = whole ? json_print(terms->view, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    terms->digest = digest_of(text, strlen(text));
    free(text);
    return STATUS_OK;
}

static enum status read_job(struct swarm_terms *terms, json_t *view, json_t *config,
                            const char *source, struct error *err)
{
    if (!json_is_object(view) || !json_is_object(config)) {
        return fail_unusable(source, err);
    }
    json_t *job = json_object();
    enum status status =
        json_object_update(job, view) == 0 && json_object_set(job, "config", config) == 0
            ? job_from_site_view(job, source, &terms->job, err)
            : FAIL_MEMORY(err);
    json_decref(job);
    return status;
}

static enum status read_all(struct swarm_terms *terms, json_t *details, const char *invite_path,
                            struct error *err)
{
    const char *source = invite_path != NULL ? invite_path : "the invite";
    json_t *swarm = json_object_get(details, "swarm");
    TRY(read_job(terms, json_object_get(details, "job"), json_object_get(swarm, "config"), source,
                 err));
    TRY(read_founders(terms, json_object_get(swarm, "founders"), source, err));
    TRY(read_model(terms, details, invite_path, source, err));
    TRY(make_view(terms, err));
    const char *record = json_string_value(json_object_get(details, "record"));
    terms->observer = record != NULL;
    if (record == NULL) {
        return job_to_text(terms->job, &terms->record, err);
    }
    terms->record = strdup(record);
    return terms->record != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

enum status swarm_terms_read(const struct invite *invite, const char *invite_path,
                             struct swarm_terms *out, struct error *err)
{
    *out = (struct swarm_terms){0};
    enum status status = read_all(out, invite_terms(invite)->details, invite_path, err);
    if (status != STATUS_OK) {
        swarm_terms_clear(out);
    }
    return status;
}

void swarm_terms_clear(struct swarm_terms *terms)
{
    job_destroy(terms->job);
    json_decref(terms->view);
    free(terms->founders);
    free(terms->record);
    *terms = (struct swarm_terms){0};
}

enum status swarm_terms_open_model(const struct swarm_terms *terms, struct blob **out,
                                   struct error *err)
{
    struct blob *file;
    *out = NULL;
    if (terms->model.size == 0) {
        return STATUS_OK;
    }
    enum status status = blob_open(terms->model_path, &file, err);
    if (status == STATUS_NOT_FOUND) {
        return FAIL(err, STATUS_INVALID,
                    "the job starts from a model file, and there is none at %s; copy it there, "
                    "beside the invite",
                    terms->model_path);
    }
    TRY(status);
    if (!blob_ref_equal(blob_ref(file), &terms->model)) {
        blob_release(file);
        return FAIL(err, STATUS_INVALID,
                    "%s is not the model file that the job had when this invite was made; copy "
                    "that one, or ask for a new invite",
                    terms->model_path);
    }
    *out = file;
    return STATUS_OK;
}

static const char *describe(const json_t *value, char out[VALUE_TEXT_SIZE])
{
    if (value == NULL) {
        return "left out";
    }
    char *text = json_print(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    text_copy(out, VALUE_TEXT_SIZE, text != NULL ? text : "?");
    free(text);
    return out;
}

void swarm_terms_difference(const struct swarm_terms *terms, json_t *view, struct error *out)
{
    char path[KEY_TEXT_SIZE] = "";
    json_t *ours = terms->view;
    json_t *theirs = view;
    while (json_is_object(ours) && json_is_object(theirs)) {
        const char *key = json_differing_key(ours, theirs);
        if (key == NULL) {
            break;
        }
        text_append(path, sizeof path, "%s%s", path[0] != '\0' ? "." : "", key);
        ours = json_object_get(ours, key);
        theirs = json_object_get(theirs, key);
    }
    char there[VALUE_TEXT_SIZE];
    char here[VALUE_TEXT_SIZE];
    if (path[0] == '\0') {
        error_format(out, "no key shows how; the versions of Roundel may differ");
    } else {
        error_format(out, "\"%s\" is %s there and %s here", path, describe(theirs, there),
                     describe(ours, here));
    }
}
