#include "store/repair.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/folder.h"
#include "store/history.h"
#include "store/ledger.h"
#include "store/lock.h"
#include "store/names.h"
#include "store/peer_files.h"
#include "store/shelf.h"

#define SET_ASIDE ".damaged"
#define MODEL_BEFORE_REPAIR "before-repair.safetensors"
#define NEW_RECORD RUN_DATABASE ".repaired"

struct repair {
    const char *dir;
    const struct logger *logger;
    bool of_peer; /* Whatever it lacks, the other peers may have. */
    bool changed;
    bool rebuild;           /* The record must be written anew. */
    struct snapshot target; /* The newest round that may be whole. */
};

/* Passes on a message about damage, less its advice to repair. */
static void tell_damage(struct repair *repair, const struct error *why)
{
    const char *advice = strstr(why->message, "; run `roundel repair");
    int length = advice != NULL ? (int)(advice - why->message) : (int)sizeof why->message;
    log_write(repair->logger, LOG_WARNING, NULL, "%.*s", length, why->message);
    repair->changed = true;
}

/* Neither can be made again from the rest of the folder. */
static enum status check_key_and_job(const struct repair *repair, struct error *err)
{
    char *key = NULL;
    char name[NAME_SIZE];
    uint32_t rounds;
    if (!repair->of_peer) {
        TRY(folder_read_key(repair->dir, &key, err));
    }
    free(key);
    return history_job(repair->dir, name, &rounds, err);
}

static enum status find_newest_round(struct repair *repair, struct error *err)
{
    struct db *db;
    enum status status = ledger_open(repair->dir, &db, err);
    if (status == STATUS_OK) {
        status = ledger_snapshot(db, &repair->target, err);
        db_close(db);
    }
    if (status != STATUS_DAMAGED) {
        return status;
    }
    tell_damage(repair, err);
    repair->rebuild = true;
    snapshot_clear(&repair->target);
    status = snapshot_read_before(repair->dir, UINT64_MAX, &repair->target, err);
    if (status != STATUS_NOT_FOUND) {
        return status;
    }
    char model[PATH_MAX];
    TRY(path_join(model, repair->dir, RUN_MODEL, err));
    return access(model, F_OK) == 0 ? STATUS_DAMAGED : STATUS_OK; /* Else it had not started. */
}

/* Whether the run's file `name` holds the blob. */
static enum status file_holds(const char *dir, const char *name, const struct blob_ref *ref,
                              bool *out, struct error *err)
{
    char path[PATH_MAX];
    struct blob *blob;
    *out = false;
    TRY(path_join(path, dir, name, err));
    enum status status = blob_open(path, &blob, err);
    if (status == STATUS_OK) {
        *out = blob_ref_equal(blob_ref(blob), ref);
        blob_release(blob);
    }
    return status == STATUS_NO_MEMORY ? status : STATUS_OK;
}

/* A model file can outlive its blob, or have been put back from a copy. */
static enum status mend_blob(struct repair *repair, const struct blob_ref *ref, struct error *err)
{
    static const char *const sources[] = {RUN_MODEL, RUN_BEST};
    struct blob *blob = NULL;
    enum status status = ref->size > 0 ? shelf_open(repair->dir, ref, true, &blob, err) : STATUS_OK;
    blob_release(blob);
    if (status != STATUS_DAMAGED) {
        return status;
    }
    tell_damage(repair, err);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        bool holds;
        TRY(file_holds(repair->dir, sources[i], ref, &holds, err));
        if (holds) {
            TRY(shelf_take_back(repair->dir, sources[i], ref, err));
            log_write(repair->logger, LOG_INFO, NULL, "restored it from %s", sources[i]);
            return STATUS_OK;
        }
    }
    return STATUS_DAMAGED;
}

static enum status mend_round(struct repair *repair, struct error *err)
{
    const struct snapshot *target = &repair->target;
    TRY(mend_blob(repair, &target->run.model.layout, err));
    TRY(mend_blob(repair, &target->run.model.frozen, err));
    TRY(mend_blob(repair, &target->run.model.weights, err));
    TRY(mend_blob(repair, &target->run.model.state, err));
    TRY(mend_blob(repair, &target->run.memory.state, err));
    return blob_ref_equal(&target->whole, &target->run.model.weights)
               ? STATUS_OK
               : mend_blob(repair, &target->whole, err);
}

static enum status find_whole_round(struct repair *repair, struct error *err)
{
    struct snapshot *target = &repair->target;
    TRY(find_newest_round(repair, err));
    uint32_t turn = target->turn;
    struct privacy_account spent = target->run.privacy;
    enum status status;
    while ((status = mend_round(repair, err)) == STATUS_DAMAGED) {
        uint32_t round = target->run.round;
        log_write(repair->logger, LOG_WARNING, NULL, "round %u cannot be resumed from", round);
        repair->rebuild = true;
        snapshot_clear(target);
        status = snapshot_read_before(repair->dir, round, target, err);
        if (status != STATUS_OK) {
            return status == STATUS_NOT_FOUND ? STATUS_DAMAGED : status;
        }
    }
    target->turn = turn;         /* It must never go down. */
    target->run.privacy = spent; /* The sites have seen the rounds that are undone. */
    return status;
}

/* A file is known to be a committed model if a blob is, or was, named after its digest. */
static enum status fail_beyond_repair(const char *dir, struct error *err)
{
    static const char *const names[] = {RUN_MODEL, RUN_BEST};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct blob *blob;
        if (history_open_model(dir, names[i], &blob, err) == STATUS_OK) {
            error_format(err,
                         "no kept round of %s is whole; restore the folder from a copy, or start a "
                         "new run whose job says \"model: %s\", which is undamaged",
                         dir, blob_name(blob));
            blob_release(blob);
            return STATUS_DAMAGED;
        }
    }
    return FAIL(err, STATUS_DAMAGED,
                "no kept round of %s is whole; restore the folder from a copy, or start a new run",
                dir);
}

static enum status mend_best(struct repair *repair, struct error *err)
{
    struct standing *standing = &repair->target.run.standing;
    enum status status = mend_blob(repair, &repair->target.best, err);
    if (status != STATUS_DAMAGED) {
        return status;
    }
    log_write(repair->logger, LOG_WARNING, NULL, "the best model, of round %u, is lost; %s",
              standing->best_round,
              repair->of_peer ? "the peer gets it again"
                              : "the next that is evaluated takes its place");
    standing->best_round = 0;
    standing->best_value = 0;
    standing->misses = 0;
    repair->target.best = (struct blob_ref){0};
    repair->rebuild = true;
    return STATUS_OK;
}

/* With `if_cut_short`, only if an earlier repair ended between moving the old record and the new.
 */
static enum status install_record(struct repair *repair, bool if_cut_short, struct error *err)
{
    char draft[PATH_MAX];
    char path[PATH_MAX];
    char aside[PATH_MAX];
    TRY(path_join(draft, repair->dir, NEW_RECORD, err));
    TRY(path_join(path, repair->dir, RUN_DATABASE, err));
    TRY(path_join(aside, repair->dir, RUN_DATABASE SET_ASIDE, err));
    if (if_cut_short && (access(path, F_OK) == 0 || access(draft, F_OK) != 0)) {
        return STATUS_OK;
    }
    TRY(db_replace(path, draft, aside, err));
    log_write(repair->logger, LOG_INFO, NULL, "wrote a new " RUN_DATABASE "%s",
              access(aside, F_OK) == 0 ? "; the old one is " RUN_DATABASE SET_ASIDE : "");
    repair->changed = true;
    return STATUS_OK;
}

/* The snapshots go first: while they say otherwise, the new record would look damaged too. */
static enum status rebuild_record(struct repair *repair, struct error *err)
{
    char snapshots[PATH_MAX];
    char draft[PATH_MAX];
    char path[PATH_MAX];
    uint32_t lost;
    TRY(path_join(snapshots, repair->dir, RUN_SNAPSHOTS, err));
    TRY(path_join(draft, repair->dir, NEW_RECORD, err));
    TRY(path_join(path, repair->dir, RUN_DATABASE, err));
    TRY(snapshot_write(repair->dir, &repair->target, err));
    TRY(snapshot_keep_only(repair->dir, 0, repair->target.run.round, err));
    TRY(dir_sync(snapshots, err));
    TRY(ledger_rebuild(draft, path, &repair->target, &lost, err));
    if (lost > 0) {
        log_write(repair->logger, LOG_WARNING, NULL,
                  "the results of %u round%s could not be read, and are missing from the record",
                  lost, lost == 1 ? "" : "s");
    }
    return install_record(repair, false, err);
}

static enum status mend_model_file(struct repair *repair, const char *name,
                                   const struct blob_ref *ref, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, repair->dir, name, err));
    if (ref->size == 0) {
        return unlink(path) == 0 || errno == ENOENT ? STATUS_OK
                                                    : FAIL_ERRNO(err, "cannot remove %s", path);
    }
    bool holds;
    TRY(file_holds(repair->dir, name, ref, &holds, err));
    if (!holds) {
        TRY(shelf_publish(repair->dir, ref, name, &(struct blob_ref){0}, err));
        log_write(repair->logger, LOG_INFO, NULL, "wrote a new %s", name);
        repair->changed = true;
    }
    return STATUS_OK;
}

static enum status mend_log(struct repair *repair, struct error *err)
{
    char path[PATH_MAX];
    char aside[PATH_MAX];
    TRY(path_join(path, repair->dir, RUN_TRACK_DATABASE, err));
    TRY(path_join(aside, repair->dir, RUN_TRACK_DATABASE SET_ASIDE, err));
    struct db *db = NULL;
    enum status status =
        access(path, F_OK) == 0 ? db_open(path, DB_SURVIVES_CRASH, &db, err) : STATUS_OK;
    db_close(db);
    if (status != STATUS_DAMAGED) {
        return status;
    }
    tell_damage(repair, err);
    TRY(db_replace(path, NULL, aside, err));
    log_write(repair->logger, LOG_INFO, NULL,
              "the run starts a new log; the old one is " RUN_TRACK_DATABASE SET_ASIDE);
    return STATUS_OK;
}

/* The record will follow whatever the swarm says, which may be nothing if this was all of it. */
static enum status set_model_aside(struct repair *repair, struct error *err)
{
    struct blob *blob;
    char path[PATH_MAX];
    if (history_open_model(repair->dir, RUN_MODEL, &blob, err) != STATUS_OK) {
        return STATUS_OK;
    }
    enum status status = path_join(path, repair->dir, MODEL_BEFORE_REPAIR, err);
    if (status == STATUS_OK) {
        unlink(path);
        if (link(blob_name(blob), path) == 0) {
            log_write(repair->logger, LOG_INFO, NULL,
                      "kept its last model as " MODEL_BEFORE_REPAIR);
        }
    }
    blob_release(blob);
    return status;
}

/* A peer that cannot stand by its votes must not be counted as the one that cast them. */
static enum status mend_votes(struct repair *repair, struct error *err)
{
    struct ballot_box box;
    enum status status = peer_files_check(repair->dir, NULL, NULL, err);
    if (status == STATUS_NOT_FOUND) {
        return STATUS_OK; /* Its next peer starts without votes. */
    }
    TRY(status);
    status = ballot_box_read(repair->dir, &box, err);
    json_decref(box.votes);
    if (status == STATUS_DAMAGED) {
        tell_damage(repair, err);
    }
    for (size_t i = 0; status == STATUS_OK && i < box.blob_count; i++) {
        status = mend_blob(repair, &box.blobs[i], err);
    }
    if (status != STATUS_DAMAGED) {
        return status;
    }
    TRY(set_model_aside(repair, err));
    TRY(ballot_box_renew(repair->dir, err));
    log_write(repair->logger, LOG_WARNING, NULL,
              "this peer has lost its votes: it joins again as a newcomer, and votes once a "
              "majority of the swarm's voters have admitted it");
    return STATUS_OK;
}

static enum status repair_locked(struct repair *repair, struct error *err)
{
    enum folder_kind kind;
    TRY(history_folder_kind(repair->dir, &kind, err));
    repair->of_peer = kind == FOLDER_PEER;
    TRY(check_key_and_job(repair, err));
    folder_restore_subfolders(repair->dir);
    shelf_discard_draft(repair->dir);
    TRY(install_record(repair, true, err));
    if (repair->of_peer) {
        TRY(mend_votes(repair, err));
    }
    enum status status = find_whole_round(repair, err);
    if (status == STATUS_DAMAGED && repair->of_peer) {
        snapshot_clear(&repair->target); /* It starts anew from its votes, or the other peers'. */
        repair->rebuild = true;
    } else if (status != STATUS_OK) {
        return status == STATUS_DAMAGED ? fail_beyond_repair(repair->dir, err) : status;
    }
    TRY(mend_best(repair, err));
    if (repair->rebuild) {
        TRY(rebuild_record(repair, err));
    }
    if (repair->target.run.started || repair->of_peer) {
        TRY(mend_model_file(repair, RUN_MODEL, &repair->target.whole, err));
    }
    TRY(mend_model_file(repair, RUN_BEST, &repair->target.best, err));
    TRY(mend_log(repair, err));
    return dir_sync(repair->dir, err);
}

enum status repair_run(const char *dir, const struct logger *logger, struct repair_outcome *out,
                       struct error *err)
{
    struct repair repair = {.dir = dir, .logger = logger};
    int lock_fd;
    uint32_t ticket;
    TRY(folder_check(dir, err));
    TRY(lock_take(dir, &lock_fd, &ticket, err));
    enum status status = repair_locked(&repair, err);
    *out = (struct repair_outcome){repair.changed, repair.target.run.round};
    snapshot_clear(&repair.target);
    lock_release(lock_fd);
    return status;
}
