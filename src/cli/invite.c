#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/job_args.h"
#include "cli/progress.h"
#include "node/local_swarm.h"
#include "node/relay.h"
#include "node/relay_invites.h"
#include "store/folder.h"
#include "store/history.h"

struct request {
    struct invitation invitation;
    const char *tags[LIMIT_TAGS];
    char address[ADDRESS_SIZE];
    char *ca;
    struct founder *founders; /* Of a swarm under `roundel run`. */
};

static enum status check_broker(const struct job *job, const struct invitation *invitation,
                                struct error *err)
{
    if (!address_is_broker(invitation->address)) {
        return STATUS_OK;
    }
    if (job->mode == MODE_SWARM || invitation->via != NULL) {
        return FAIL(err, STATUS_INVALID, "--address names a broker, and %s HOST:PORT",
                    invitation->via != NULL ? "a relay is dialled directly; give its"
                                            : "a swarm's peers dial each other; give a peer's");
    }
    if (invitation->ca != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "--ca is for a proxy that ends TLS, which a broker never does; leave it out, "
                    "and set ROUNDEL_MQTT_CA at the site for the broker's own certificate");
    }
    if (!address_is_broker(job->address)) {
        log_write(
            &(struct logger){progress_log, NULL}, LOG_WARNING, NULL,
            "this site will find the run only if the job's \"address\" names that broker too; "
            "change it before `roundel serve`, where --listen keeps a port open as well");
    }
    return STATUS_OK;
}

static enum status read_request(const struct args *args, const struct job *job,
                                struct request *request, struct error *err)
{
    struct invitation *invitation = &request->invitation;
    *invitation = (struct invitation){
        .name = args_operand(args, 1), .tags = request->tags, .address = job->address};
    if (!name_is_valid(invitation->name)) {
        return FAIL(err, STATUS_INVALID, "\"%.80s\" cannot name a site; a name " NAME_RULE,
                    invitation->name);
    }
    for (const char *tag; (tag = args_option_at(args, "--tag", invitation->tag_count)) != NULL;) {
        if (!name_is_valid(tag) || invitation->tag_count == LIMIT_TAGS) {
            return FAIL(
                err, STATUS_INVALID,
                "--tag \"%.80s\" is not possible; a site has at most %d, and each " NAME_RULE, tag,
                LIMIT_TAGS);
        }
        request->tags[invitation->tag_count++] = tag;
    }
    const char *address = args_option(args, "--address");
    struct endpoint endpoint;
    if (address != NULL && address_parse(address, request->address, &endpoint, err) != STATUS_OK) {
        return FAIL(err, STATUS_INVALID, "--address: %s", err->message);
    }
    invitation->address = address != NULL ? request->address : job->address;
    invitation->ca = args_option(args, "--ca");
    if (invitation->ca != NULL && strcmp(invitation->ca, "system") != 0) {
        size_t size;
        TRY(file_read(invitation->ca, LIMIT_INVITE_BYTES / 2, &request->ca, &size, err));
        invitation->ca = request->ca;
    }
    return STATUS_OK;
}

static enum status read_relay_request(const struct args *args, const struct job *job,
                                      const char *dir, struct request *request, struct error *err)
{
    struct invitation *invitation = &request->invitation;
    invitation->relay = args_option(args, "--relay") != NULL;
    invitation->via = args_option(args, "--via");
    if (!invitation->relay && invitation->via == NULL) {
        return STATUS_OK;
    }
    TRY(relay_plan_invite(job, dir, invitation, err));
    if (invitation->via != NULL && invitation->ca != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "--ca is for a proxy in front of a coordinator; a relay is known by its key, "
                    "so leave it out, and forward the relay's port without ending TLS");
    }
    if (invitation->via == NULL || args_option(args, "--address") != NULL) {
        return STATUS_OK;
    }
    if (!endpoint_is_loopback(&job->endpoint)) {
        return FAIL(err, STATUS_INVALID,
                    "say where this site finds %s, as in --address https://HOST:%d",
                    invitation->via, RELAY_PORT);
    }
    text_append(request->address, ADDRESS_SIZE, "https://127.0.0.1:%d", RELAY_PORT);
    invitation->address = request->address;
    return STATUS_OK;
}

static enum status read_swarm_request(const struct args *args, const struct job *job,
                                      const char *dir, struct request *request, struct error *err)
{
    struct invitation *invitation = &request->invitation;
    if (invitation->ca != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "--ca is for a proxy in front of a coordinator; peers know each other by their "
                    "keys, so leave it out, and forward their ports without ending TLS");
    }
    if (strcmp(invitation->name, OBSERVER_NAME) == 0) {
        return FAIL(err, STATUS_INVALID,
                    "a swarm keeps the name " OBSERVER_NAME " for itself; choose another");
    }
    TRY(local_swarm_founders(dir, &request->founders, &invitation->founder_count, err));
    invitation->founders = request->founders;
    if (request->founders == NULL) {
        invitation->founders = job->founders;
        invitation->founder_count = job->founder_count;
    }
    if (invitation->founder_count == 0) {
        return FAIL(
            err, STATUS_INVALID,
            "the job does not say where its peers find each other; add the founders, as in "
            "`swarm: {peers: {%s: \"HOST:7444\", ...}}`, or use `roundel run`, which needs none",
            invitation->name);
    }
    if (args_option(args, "--address") == NULL) {
        invitation->address = run_first_address(invitation, request->address);
    }
    struct blob *model;
    TRY(run_open_model_file(job, &model, err));
    invitation->model = *blob_ref(model);
    blob_release(model);
    return STATUS_OK;
}

/* Issues an invite under a key that is thrown away, so that bad terms make no run. */
static enum status create_run(const struct job *job, const char *dir,
                              const struct invitation *invitation, struct error *err)
{
    struct blob *model;
    struct key *key;
    struct issued_invite trial;
    bool created;
    TRY(run_open_model_file(job, &model, err));
    blob_release(model);
    TRY(key_generate(&key, err));
    enum status status = run_issue_invite(job, key, invitation, &trial, err);
    key_destroy(key);
    TRY(status);
    free(trial.text);
    return run_create(job, dir, &created, err);
}

/* The invite holds a key, and the shell has made the file that it goes to with the usual mask. */
static enum status print_privately(const char *text, struct error *err)
{
    struct stat info;
    if (fstat(STDOUT_FILENO, &info) == 0 && S_ISREG(info.st_mode) && info.st_size == 0) {
        fchmod(STDOUT_FILENO, 0600);
    }
    if (fputs(text, stdout) == EOF || fflush(stdout) != 0) {
        return FAIL_ERRNO(err, "cannot write the invite to standard output");
    }
    return STATUS_OK;
}

static void warn_if_finished(const struct job *job, const char *dir)
{
    struct run_summary summary;
    struct error ignored;
    if (history_summary(dir, &summary, &ignored) != STATUS_OK) {
        return;
    }
    if (summary.round >= job->rules.rounds) {
        log_write(&(struct logger){progress_log, NULL}, LOG_WARNING, NULL,
                  "%s has finished its rounds, so this site will only get the final model; for a "
                  "new run, use another --dir",
                  dir);
    }
    run_summary_clear(&summary);
}

/* A job without "address" suits a rehearsal. Sent to a distant site, its invite finds nobody. */
static void note_usual_address(const struct args *args, const struct job *job)
{
    enum { USUAL_PORT = 7443 };
    if (job->mode != MODE_SWARM && args_option(args, "--address") == NULL &&
        endpoint_is_loopback(&job->endpoint) && job->endpoint.port == USUAL_PORT) {
        log_write(&(struct logger){progress_log, NULL}, LOG_INFO, NULL,
                  "this invite works only on this machine; for others, add \"address: "
                  "https://HOST:%d\" to the job and invite again",
                  USUAL_PORT);
    }
}

static enum status issue(struct job *job, const char *dir, struct invitation *invitation,
                         struct error *err)
{
    enum status status = folder_check(dir, err);
    TRY(status == STATUS_NOT_FOUND ? create_run(job, dir, invitation, err) : status);
    uint32_t rounds;
    struct key *key;
    struct issued_invite invite;
    TRY(run_check_inviter(dir, err));
    TRY(run_adopt_job(job, dir, &rounds, err));
    if (job->mode == MODE_SWARM) {
        TRY(run_next_serial(dir, invitation->name, false, &invitation->serial, err));
    }
    TRY(run_read_key(dir, &key, err));
    status = run_issue_invite(job, key, invitation, &invite, err);
    key_destroy(key);
    TRY(status);
    warn_if_finished(job, dir);
    /* Printed first: an invite that nobody gets must not cancel the one before. */
    status = print_privately(invite.text, err);
    free(invite.text);
    return status == STATUS_OK ? run_record_invite(dir, invitation, &invite, err) : status;
}

static enum status invite(const struct args *args, struct job *job, const char *dir,
                          struct error *err)
{
    struct request request = {0};
    enum status status = read_request(args, job, &request, err);
    if (status == STATUS_OK) {
        status = read_relay_request(args, job, dir, &request, err);
    }
    if (status == STATUS_OK) {
        status = check_broker(job, &request.invitation, err);
    }
    if (status == STATUS_OK && job->mode == MODE_SWARM) {
        status = read_swarm_request(args, job, dir, &request, err);
    }
    if (status == STATUS_OK) {
        status = issue(job, dir, &request.invitation, err);
    }
    if (status == STATUS_OK) {
        note_usual_address(args, job);
    }
    if (status == STATUS_OK && request.invitation.model.size > 0) {
        log_write(&(struct logger){progress_log, NULL}, LOG_INFO, NULL,
                  "the swarm starts from %s; put a copy beside this invite", job->model_path);
    }
    free(request.founders);
    free(request.ca);
    return status;
}

static enum status execute(const struct args *args, struct error *err)
{
    return with_job(args, invite, err);
}

const struct command command_invite = {
    .name = "invite",
    .summary = "Print the invite for one site",
    .operands = {"JOB", "NAME"},
    .options = {DIR_OPTION,
                SET_OPTION,
                {.name = "--address",
                 .value = "URL",
                 .help = "What this site dials; in a swarm, any peer. The default is the job's "
                         "address, or the founders'."},
                {.name = "--tag",
                 .value = "TAG",
                 .help = "A label for the site, signed with its name.",
                 .repeats = true},
                {.name = "--ca",
                 .value = "FILE|system",
                 .help = "Trust a proxy that ends TLS, by these certificates."},
                {.name = "--relay", .help = "Invite a relay, for `roundel relay`."},
                {.name = "--via",
                 .value = "RELAY",
                 .help = "This site dials that relay, which is at --address."}},
    .description =
        "Prints the file that lets the site NAME find, trust and enter this run, making the run "
        "folder if need be. It holds the site's key, so send it as you would a password. It works "
        "before and during the run. Inviting a name again cancels its earlier invite.",
    .example = "roundel invite job.yaml clinic-a > clinic-a.invite",
    .run = execute,
};
