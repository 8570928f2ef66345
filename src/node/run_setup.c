#include "node/run_setup.h"

#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "store/folder.h"
#include "tensor/founding.h"

enum status run_open_model_file(const struct job *job, struct blob **out, struct error *err)
{
    *out = NULL;
    if (job->model_path == NULL) {
        return STATUS_OK;
    }
    struct blob *file;
    enum status status = blob_open(job->model_path, &file, err);
    if (status != STATUS_OK) {
        return FAIL(err, status, "the job's \"model\": %s", err->message);
    }
    status = founding_check_file(file, err);
    if (status != STATUS_OK) {
        blob_release(file);
        return status == STATUS_NO_MEMORY ? status : STATUS_INVALID;
    }
    *out = file;
    return STATUS_OK;
}

enum status run_create(const struct job *job, const char *dir, bool *out_created, struct error *err)
{
    struct key *key = NULL;
    char *pem = NULL;
    char *text = NULL;
    enum status status = key_generate(&key, err);
    if (status == STATUS_OK) {
        status = key_to_pem(key, &pem, err);
    }
    if (status == STATUS_OK) {
        status = job_to_text(job, &text, err);
    }
    if (status == STATUS_OK) {
        status = folder_create(dir, text, pem, out_created, err);
    }
    free(text);
    free(pem);
    key_destroy(key);
    return status;
}

enum status run_adopt_job(struct job *job, const char *dir, uint32_t *out_rounds, struct error *err)
{
    char *text;
    struct job *stored;
    TRY(folder_read_job(dir, &text, err));
    enum status status = job_from_text(text, dir, &stored, err);
    free(text);
    TRY(status);
    *out_rounds = stored->rules.rounds;
    status = job_resume(stored, job, err);
    job_destroy(stored);
    return status == STATUS_OK ? status : FAIL(err, status, "%s: %s", dir, err->message);
}

enum status run_read_key(const char *dir, struct key **out, struct error *err)
{
    char *pem;
    TRY(folder_read_key(dir, &pem, err));
    enum status status = key_from_pem(pem, dir, out, err);
    free(pem);
    return status;
}

/* Paths are absolute because a site's program may change its working folder. One that is not UTF-8
 * cannot stand in JSON. */
static enum status set_path(json_t *details, const char *key, const char *path, struct error *err)
{
    char absolute[PATH_MAX];
    if (realpath(path, absolute) == NULL) {
        return FAIL_ERRNO(err, "cannot find %s", path);
    }
    if (json_object_set_new(details, key, json_string(absolute)) != 0) {
        return FAIL(err, STATUS_INVALID, "%s: the path is not UTF-8; rename or move it", absolute);
    }
    return STATUS_OK;
}

static enum status fill_details(json_t *details, const struct job *job,
                                const struct invitation *invitation, struct error *err)
{
    json_t *view;
    TRY(job_to_site_view(job, &view, err));
    if (json_object_set_new(details, "job", view) != 0) {
        return FAIL_MEMORY(err);
    }
    if (invitation->site_dir == NULL) {
        return STATUS_OK;
    }
    if (json_object_set_new(details, "index", json_integer(invitation->index)) != 0) {
        return FAIL_MEMORY(err);
    }
    if (job->data.partition.kind != PARTITION_NONE && job->data_path_count == 1) {
        TRY(set_path(details, "data", job->data_paths[0], err));
    }
    return set_path(details, "dir", invitation->site_dir, err);
}

enum status run_issue_invite(const struct job *job, const struct key *key,
                             const struct invitation *invitation, struct issued_invite *out,
                             struct error *err)
{
    struct invite_terms terms = {.name = invitation->name,
                                 .tags = invitation->tags,
                                 .tag_count = invitation->tag_count,
                                 .address = invitation->address,
                                 .ca = invitation->ca,
                                 .details = json_object()};
    enum status status = terms.details != NULL ? fill_details(terms.details, job, invitation, err)
                                               : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        status = invite_issue(key, &terms, &out->text, out->id, err);
    }
    json_decref(terms.details);
    return status;
}
