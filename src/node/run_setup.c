#include "node/run_setup.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/ref_json.h"
#include "store/bars.h"
#include "store/folder.h"
#include "store/history.h"
#include "store/routes.h"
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

enum status run_read_job(const char *dir, struct job **out, struct error *err)
{
    char *text;
    TRY(folder_read_job(dir, &text, err));
    enum status status = job_from_text(text, dir, out, err);
    free(text);
    return status;
}

enum status run_adopt_job(struct job *job, const char *dir, uint32_t *out_rounds, struct error *err)
{
    struct job *stored;
    TRY(run_read_job(dir, &stored, err));
    *out_rounds = stored->rules.rounds;
    enum status status = job_resume(stored, job, err);
    job_destroy(stored);
    return status == STATUS_OK ? status : FAIL(err, status, "%s: %s", dir, err->message);
}

enum status run_check_inviter(const char *dir, struct error *err)
{
    enum folder_kind kind = FOLDER_COORDINATOR;
    if (folder_is_relays(dir)) {
        return FAIL(
            err, STATUS_INVALID,
            "%s is a relay's folder, which lacks the run's key; name the coordinator's with --dir",
            dir);
    }
    if (!folder_has_key(dir)) {
        TRY(history_folder_kind(dir, &kind, err));
    }
    return kind != FOLDER_PEER
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID,
                      "%s is a peer's folder, which lacks the run's key; name the folder that made "
                      "the invites with --dir",
                      dir);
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

static enum status describe_model(const struct job *job, const struct blob_ref *model, json_t **out,
                                  struct error *err)
{
    *out = blob_ref_to_json(model);
    if (model->size == 0) {
        return STATUS_OK;
    }
    const char *slash = strrchr(job->model_path, '/');
    const char *name = slash != NULL ? slash + 1 : job->model_path;
    if (json_object_set_new(*out, "name", json_string(name)) != 0) {
        json_decref(*out);
        return FAIL_MEMORY(err);
    }
    return STATUS_OK;
}

static enum status fill_swarm(json_t *details, const struct job *job,
                              const struct invitation *invitation, struct error *err)
{
    json_t *model;
    TRY(describe_model(job, &invitation->model, &model, err));
    json_t *swarm = json_pack("{sO s{} so}", "config", job->config, "founders", "model", model);
    bool whole = json_object_set_new(details, "swarm", swarm) == 0;
    for (size_t i = 0; whole && i < invitation->founder_count; i++) {
        const struct founder *founder = &invitation->founders[i];
        char address[ENDPOINT_TEXT_SIZE];
        whole = json_object_set_new(json_object_get(swarm, "founders"), founder->name,
                                    json_string(endpoint_format(&founder->endpoint, address))) == 0;
    }
    if (whole && invitation->observer) {
        char *record;
        TRY(job_to_text(job, &record, err));
        whole = json_object_set_new(details, "record", json_string(record)) == 0;
        free(record);
    }
    if (!whole) {
        return FAIL_MEMORY(err);
    }
    return invitation->site_dir != NULL && invitation->model.size > 0
               ? set_path(details, "model", job->model_path, err)
               : STATUS_OK;
}

static enum status fill_details(json_t *details, const struct job *job,
                                const struct invitation *invitation, struct error *err)
{
    json_t *view;
    TRY(job_to_site_view(job, &view, err));
    if (json_object_set_new(details, "job", view) != 0) {
        return FAIL_MEMORY(err);
    }
    if (job->mode == MODE_SWARM) {
        TRY(fill_swarm(details, job, invitation, err));
    }
    if ((invitation->relay && json_object_set_new(details, "relay", json_true()) != 0) ||
        (invitation->via != NULL &&
         json_object_set_new(details, "via",
                             json_pack("{ss sI}", "name", invitation->via, "serial",
                                       (json_int_t)invitation->via_serial)) != 0)) {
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
    if (job->data.partition.path != NULL) {
        TRY(set_path(details, "clients", job->data.partition.path, err));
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
                                 .serial = invitation->serial,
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

enum status run_record_invite(const char *dir, const struct invitation *invitation,
                              const struct issued_invite *issued, struct error *err)
{
    struct route route = {.relay = invitation->relay};
    if (invitation->relay || invitation->via != NULL) {
        text_copy(route.via, sizeof route.via, invitation->via != NULL ? invitation->via : "");
        route.serial = invitation->serial;
    } else if (invitation->serial > 0) {
        TRY(bars_raise(dir, invitation->name, invitation->serial, err));
    }
    return route_invite(dir, invitation->name, issued->id, &route, err);
}

enum status run_write_invite(const struct job *job, const struct key *key, const char *dir,
                             const struct invitation *invitation, const char *path,
                             struct error *err)
{
    struct issued_invite invite;
    TRY(run_issue_invite(job, key, invitation, &invite, err));
    enum status status =
        file_replace(path, invite.text, strlen(invite.text), 0600, FILE_ATOMIC, err);
    free(invite.text);
    return status == STATUS_OK ? run_record_invite(dir, invitation, &invite, err) : status;
}

enum status run_invite_observer(const struct job *job, const struct key *key, const char *dir,
                                struct invitation invitation, struct invite **out,
                                struct error *err)
{
    char address[ADDRESS_SIZE];
    struct issued_invite issued;
    invitation.name = OBSERVER_NAME;
    invitation.observer = true;
    invitation.address = run_first_address(&invitation, address);
    TRY(run_next_serial(dir, invitation.name, false, &invitation.serial, err));
    TRY(bars_raise(dir, invitation.name, invitation.serial, err));
    TRY(run_issue_invite(job, key, &invitation, &issued, err));
    enum status status = invite_parse(issued.text, strlen(issued.text), dir, out, err);
    free(issued.text);
    return status;
}

const char *run_founder_address(const struct founder *founder, char out[ADDRESS_SIZE])
{
    char text[ENDPOINT_TEXT_SIZE];
    text_copy(out, ADDRESS_SIZE, "https://");
    text_append(out, ADDRESS_SIZE, "%s", endpoint_format(&founder->endpoint, text));
    return out;
}

const char *run_first_address(const struct invitation *invitation, char out[ADDRESS_SIZE])
{
    const struct founder *first = invitation->founders;
    bool is_first = strcmp(first->name, invitation->name) == 0;
    return run_founder_address(is_first && invitation->founder_count > 1 ? first + 1 : first, out);
}

enum status run_next_serial(const char *dir, const char *name, bool revocation, uint64_t *out,
                            struct error *err)
{
    uint64_t bar;
    TRY(bars_find(dir, name, &bar, err));
    double now_ms = clock_wall_s() * 1000;
    *out = now_ms > (double)bar + 1 ? (uint64_t)now_ms : bar + 1;
    *out += serial_is_revocation(*out) != revocation;
    return STATUS_OK;
}
