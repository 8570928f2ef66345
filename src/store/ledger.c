#include "store/ledger.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "store/account.h"
#include "store/damage.h"
#include "store/history.h"
#include "store/names.h"
#include "store/rows.h"
#include "store/selections.h"

/* For a row that has its seal, and so was written by something other than Roundel. */
static enum status fail_damaged(struct error *err)
{
    return FAIL(err, STATUS_DAMAGED,
                RUN_DATABASE " is damaged (a record makes no sense); run `roundel repair`");
}

enum status ledger_create(const char *dir, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_DATABASE, err));
    return schema_create(path, err);
}

/* A damaged or missing WAL leaves a database that is sound but old. */
static enum status check_current(struct db *db, const char *dir, struct error *err)
{
    int64_t round;
    struct snapshot newest;
    TRY(db_query_integer(db, "SELECT round FROM run", DB_NO_ARGS, &round, err));
    enum status status = snapshot_read_before(dir, UINT64_MAX, &newest, err);
    if (status == STATUS_OK && newest.run.round > round) {
        status = fail_damaged_file(db_path(db), "it lacks the last rounds", err);
    }
    snapshot_clear(&newest);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

enum status ledger_open(const char *dir, struct db **out, struct error *err)
{
    char path[PATH_MAX];
    struct db *db;
    TRY(path_join(path, dir, RUN_DATABASE, err));
    TRY(schema_open(path, &db, err));
    enum status status = check_current(db, dir, err);
    if (status != STATUS_OK) {
        db_close(db);
        return status;
    }
    *out = db;
    return STATUS_OK;
}

static enum status read_ref(void *context, const struct db_value *row, struct error *err)
{
    struct blob_ref *ref = context;
    ref->size = (uint64_t)row[1].integer;
    return digest_parse(row[0].text, &ref->digest) && row[1].integer > 0 ? STATUS_OK
                                                                         : fail_damaged(err);
}

static enum status find_blob(struct db *db, uint32_t round, const char *kind, struct blob_ref *out,
                             struct error *err)
{
    *out = (struct blob_ref){0};
    return db_query(db, "SELECT digest, size FROM blob WHERE round = ? AND kind = ?",
                    DB_ARGS(db_integer(round), db_text(kind)), read_ref, out, err);
}

static enum status read_run(void *context, const struct db_value *row, struct error *err)
{
    struct checkpoint *checkpoint = context;
    checkpoint->started = row[0].kind == DB_INTEGER;
    checkpoint->round = (uint32_t)row[0].integer;
    checkpoint->standing = (struct standing){.evaluated_round = (uint32_t)row[1].integer,
                                             .best_round = (uint32_t)row[2].integer,
                                             .misses = (uint32_t)row[4].integer};
    return text_to_double(row[3].text, &checkpoint->standing.best_value) ? STATUS_OK
                                                                         : fail_damaged(err);
}

/* Fills in all but the model, the members and the interval. */
static enum status find_run(struct db *db, struct checkpoint *out, struct error *err)
{
    *out = (struct checkpoint){0};
    return db_query(db, "SELECT round, evaluated_round, best_round, best_value, misses FROM run",
                    DB_NO_ARGS, read_run, out, err);
}

static enum status read_sync(void *context, const struct db_value *row, struct error *err)
{
    struct standing *standing = context;
    standing->sync_steps = (uint32_t)row[0].integer;
    standing->sync_steps_before = (uint32_t)row[2].integer;
    return text_to_double(row[1].text, &standing->sync_value) ? STATUS_OK : fail_damaged(err);
}

static enum status find_sync(struct db *db, struct standing *standing, struct error *err)
{
    bool exists;
    TRY(schema_has_table(db, "sync", &exists, err));
    return exists ? db_query(db, "SELECT steps, value, steps_before FROM sync", DB_NO_ARGS,
                             read_sync, standing, err)
                  : STATUS_OK;
}

struct member_list {
    struct member_record *items;
    size_t count;
    size_t capacity;
};

static enum status read_member(void *context, const struct db_value *row, struct error *err)
{
    struct member_list *list = context;
    struct member_record member = {.left = row[1].integer != 0,
                                   .dismissed = row[2].integer != 0,
                                   .pace_ms = row[3].integer,
                                   .receipt.round = (uint32_t)row[4].integer};
    if (!name_is_valid(row[0].text) || !digest_parse(row[5].text, &member.receipt.update)) {
        return fail_damaged(err);
    }
    if (!array_reserve(&list->items, &list->capacity, list->count + 1, sizeof member)) {
        return FAIL_MEMORY(err);
    }
    text_copy(member.name, sizeof member.name, row[0].text);
    list->items[list->count++] = member;
    return STATUS_OK;
}

static enum status find_checkpoint(struct db *db, struct checkpoint *out, struct error *err)
{
    TRY(find_run(db, out, err));
    if (!out->started) {
        return STATUS_OK;
    }
    TRY(find_blob(db, out->round, "layout", &out->model.layout, err));
    TRY(find_blob(db, out->round, "frozen", &out->model.frozen, err));
    TRY(find_blob(db, out->round, "weights", &out->model.weights, err));
    TRY(find_blob(db, out->round, "state", &out->model.state, err));
    TRY(find_sync(db, &out->standing, err));
    TRY(account_read(db, &out->privacy, err));
    if (out->model.weights.size == 0) {
        return fail_damaged(err);
    }
    struct member_list list = {0};
    enum status status =
        db_query(db,
                 "SELECT name, has_left, dismissed, pace_ms, receipt_round, receipt_update"
                 " FROM member ORDER BY name",
                 DB_NO_ARGS, read_member, &list, err);
    out->members = (struct member_changes){list.items, list.count};
    TRY(status);
    return selections_read(db, list.items, list.count, &out->memory, err);
}

enum status ledger_models(struct db *db, struct blob_ref *last, struct blob_ref *best,
                          struct error *err)
{
    struct checkpoint run;
    *best = (struct blob_ref){0};
    TRY(find_run(db, &run, err));
    if (run.standing.best_round > 0) {
        TRY(find_blob(db, run.standing.best_round, "model", best, err));
    }
    return find_blob(db, run.round, "model", last, err);
}

enum status ledger_snapshot(struct db *db, struct snapshot *out, struct error *err)
{
    int64_t turn;
    *out = (struct snapshot){0};
    TRY(db_query_integer(db, "SELECT turn FROM run", DB_NO_ARGS, &turn, err));
    out->turn = (uint32_t)turn;
    TRY(ledger_models(db, &out->whole, &out->best, err));
    return find_checkpoint(db, &out->run, err);
}

enum status ledger_find_weights(struct db *db, uint32_t round, struct blob_ref *out,
                                struct error *err)
{
    return find_blob(db, round, "weights", out, err);
}

enum status ledger_find_model(struct db *db, uint32_t round, const struct blob_ref *weights,
                              struct blob_ref *out, struct error *err)
{
    struct blob_ref kept;
    *out = (struct blob_ref){0};
    TRY(find_blob(db, round, "weights", &kept, err));
    return blob_ref_equal(&kept, weights) ? find_blob(db, round, "model", out, err) : STATUS_OK;
}

enum status ledger_uses_blob(struct db *db, const struct digest *digest, bool *out,
                             struct error *err)
{
    char text[DIGEST_TEXT_SIZE];
    int64_t found;
    TRY(db_query_integer(db, "SELECT 1 FROM blob WHERE digest = ? LIMIT 1",
                         DB_ARGS(db_text(digest_format(digest, text))), &found, err));
    *out = found != 0;
    return STATUS_OK;
}

static enum status report_dropped(void *context, const struct db_value *row, struct error *err)
{
    const struct retention *retention = context;
    struct digest digest;
    return digest_parse(row[0].text, &digest) ? retention->dropped(retention->context, &digest, err)
                                              : fail_damaged(err);
}

/* Nobody resumes from the best round, so it needs no state. */
static enum status prune(struct db *db, const struct retention *retention, struct error *err)
{
    return db_query(db,
                    "DELETE FROM blob WHERE round <= (SELECT round FROM run) - ?"
                    " AND (kind IN ('state', 'selector')"
                    " OR round IS NOT (SELECT nullif(best_round, 0) FROM run))"
                    " RETURNING digest",
                    DB_ARGS(db_integer(retention->keep)), report_dropped, (void *)retention, err);
}

/* Ends a transaction, any of which may have changed the run's row. */
static enum status finish(struct db *db, enum status status, struct error *err)
{
    if (status == STATUS_OK) {
        status = db_run(db, "UPDATE run SET seal = " RUN_SEAL, DB_NO_ARGS, err);
    }
    return db_finish(db, status, err);
}

static enum status put_turn(struct db *db, uint32_t ticket, const struct retention *retention,
                            uint32_t *out_turn, struct error *err)
{
    int64_t turn;
    TRY(db_query_integer(db,
                         "UPDATE run SET state = iif(round IS NULL, 'waiting', 'running'),"
                         " reason = '', turn = turn + 1, ticket = ? RETURNING turn",
                         DB_ARGS(db_integer(ticket)), &turn, err));
    *out_turn = (uint32_t)turn;
    return turn > 0 ? prune(db, retention, err) : fail_damaged(err);
}

enum status ledger_begin(struct db *db, uint32_t ticket, const struct retention *retention,
                         uint32_t *out_turn, struct error *err)
{
    TRY(db_begin(db, err));
    return finish(db, put_turn(db, ticket, retention, out_turn, err), err);
}

static enum status put_reopening(struct db *db, uint32_t patience, struct error *err)
{
    TRY(db_run(db, "UPDATE run SET misses = 0 WHERE ? BETWEEN 1 AND misses",
               DB_ARGS(db_integer(patience)), err));
    TRY(db_run(db, "UPDATE member SET has_left = 0, dismissed = 0", DB_NO_ARGS, err));
    return db_run(db, "UPDATE member SET seal = " MEMBER_SEAL, DB_NO_ARGS, err);
}

enum status ledger_reopen(struct db *db, uint32_t patience, struct error *err)
{
    TRY(db_begin(db, err));
    return finish(db, put_reopening(db, patience, err), err);
}

static enum status put_updates(struct db *db, uint32_t round, int64_t took_ms,
                               const struct stored_model *model, const struct tally *updates,
                               struct error *err)
{
    char sha256[2 * sizeof model->whole.sha256 + 1];
    hex_format(model->whole.sha256, sizeof model->whole.sha256, sha256);
    TRY(rows_put_round(db, round, took_ms, sha256, err));
    return rows_put_tally(db, round, RESULT_UPDATE, 0, updates, err);
}

static enum status put_model(struct db *db, uint32_t round, const struct stored_model *model,
                             const struct retention *retention, struct error *err)
{
    TRY(db_query(db, "DELETE FROM blob WHERE round = ? RETURNING digest",
                 DB_ARGS(db_integer(round)), report_dropped, (void *)retention, err));
    return rows_put_blobs(db, round, &model->refs, &model->whole.ref, err);
}

static enum status put_round(struct db *db, const struct round_record *round,
                             const struct stored_model *model, const struct retention *retention,
                             struct error *err)
{
    struct checkpoint run;
    TRY(find_run(db, &run, err));
    if (round->number < run.round) {
        return STATUS_OK;
    }
    if (round->number > (run.started ? run.round + 1 : 0)) {
        return FAIL(err, STATUS_FAILED, "round %u cannot be committed before the one it follows",
                    round->number);
    }
    TRY(put_updates(db, round->number, round->took_ms, model, &round->updates, err));
    TRY(db_run(db, "UPDATE run SET round = ?, state = iif(state = 'waiting', 'running', state)",
               DB_ARGS(db_integer(round->number)), err));
    TRY(rows_put_members(db, &round->members, err));
    TRY(account_put(db, &round->privacy, err));
    TRY(put_model(db, round->number, model, retention, err));
    TRY(rows_put_memory(db, round->number, &round->memory, err));
    return prune(db, retention, err);
}

enum status ledger_commit(struct db *db, const struct round_record *round,
                          const struct stored_model *model, const struct retention *retention,
                          struct error *err)
{
    TRY(db_begin(db, err));
    return finish(db, put_round(db, round, model, retention, err), err);
}

static enum status put_evaluation(struct db *db, const struct evaluation_record *evaluation,
                                  const struct retention *retention, struct error *err)
{
    const struct standing *standing = &evaluation->standing;
    struct checkpoint run;
    TRY(find_run(db, &run, err));
    if (standing->evaluated_round < run.standing.evaluated_round) {
        return STATUS_OK;
    }
    struct blob_ref best;
    TRY(find_blob(db, standing->best_round, "model", &best, err));
    if (standing->best_round > 0 && best.size == 0) {
        return FAIL(err, STATUS_FAILED, "round %u cannot be the best: its model is not kept",
                    standing->best_round);
    }
    TRY(rows_put_standing(db, standing, err));
    TRY(rows_put_tally(db, standing->evaluated_round, RESULT_EVALUATION, 0,
                       &evaluation->evaluations, err));
    return prune(db, retention, err);
}

enum status ledger_evaluate(struct db *db, const struct evaluation_record *evaluation,
                            const struct retention *retention, struct error *err)
{
    TRY(db_begin(db, err));
    return finish(db, put_evaluation(db, evaluation, retention, err), err);
}

/* Only a peer that has lost its votes is ever ahead of a decision. */
static enum status forget_from(struct db *db, uint32_t round, const struct retention *retention,
                               struct error *err)
{
    const struct db_value *args = DB_ARGS(db_integer(round));
    TRY(db_run(db, "DELETE FROM round WHERE number >= ?", args, err));
    TRY(db_run(db, "DELETE FROM result WHERE round >= ?", args, err));
    return db_query(db, "DELETE FROM blob WHERE round >= ? RETURNING digest", args, report_dropped,
                    (void *)retention, err);
}

static enum status put_adopted_results(struct db *db, const struct checkpoint *before,
                                       const struct adoption *adoption,
                                       const struct adopted_models *models, struct error *err)
{
    const struct checkpoint *run = adoption->run;
    if (models->hashed) {
        TRY(put_updates(db, run->round, adoption->took_ms, &models->last, adoption->updates, err));
    }
    if (adoption->evaluation != NULL && before->standing.evaluated_round != run->round) {
        TRY(rows_put_tally(db, run->round, RESULT_EVALUATION, 0, adoption->evaluation, err));
        TRY(rows_drop_doubt(db, run->round, err));
    }
    /* Rounds that were skipped show by their absence. An evaluation does not. */
    bool missed = before->standing.evaluated_round < before->round &&
                  run->standing.evaluated_round >= before->round;
    return missed ? rows_put_doubt(db, before->round, err) : STATUS_OK;
}

static enum status put_adoption(struct db *db, const struct adoption *adoption,
                                const struct adopted_models *models,
                                const struct retention *retention, struct error *err)
{
    const struct checkpoint *run = adoption->run;
    struct checkpoint before;
    TRY(find_run(db, &before, err));
    TRY(forget_from(db, run->started ? run->round + 1 : 0, retention, err));
    TRY(db_run(db,
               "UPDATE run SET round = ?1,"
               " state = iif(state = 'waiting' AND ?1 IS NOT NULL, 'running', state)",
               DB_ARGS(run->started ? db_integer(run->round) : db_text(NULL)), err));
    TRY(rows_put_standing(db, &run->standing, err));
    TRY(db_run(db, "DELETE FROM member", DB_NO_ARGS, err));
    TRY(rows_put_members(db, &run->members, err));
    TRY(selections_put_memory(db, &run->memory, err));
    if (!run->started) {
        return STATUS_OK;
    }
    if (models->best.whole.ref.size > 0) {
        TRY(put_model(db, run->standing.best_round, &models->best, retention, err));
    }
    TRY(put_model(db, run->round, &models->last, retention, err));
    TRY(put_adopted_results(db, &before, adoption, models, err));
    return prune(db, retention, err);
}

enum status ledger_adopt(struct db *db, const struct adoption *adoption,
                         const struct adopted_models *models, const struct retention *retention,
                         struct error *err)
{
    TRY(db_begin(db, err));
    return finish(db, put_adoption(db, adoption, models, retention, err), err);
}

static enum status put_ending(struct db *db, const struct ending_record *ending, struct error *err)
{
    assert(ending->state != RUN_INTERRUPTED);
    TRY(db_run(db, "UPDATE run SET state = ?, reason = coalesce(?, '')",
               DB_ARGS(db_text(run_state_name(ending->state)), db_text(ending->reason)), err));
    return rows_put_members(db, &ending->members, err);
}

enum status ledger_end(struct db *db, const struct ending_record *ending, struct error *err)
{
    TRY(db_begin(db, err));
    return finish(db, put_ending(db, ending, err), err);
}

static enum status put_snapshot(struct db *db, const char *old_path, const struct snapshot *from,
                                uint32_t *out_lost, struct error *err)
{
    const struct checkpoint *run = &from->run;
    TRY(db_run(
        db, "UPDATE run SET state = 'stopped', reason = 'repaired', turn = ?, round = ?",
        DB_ARGS(db_integer(from->turn), run->started ? db_integer(run->round) : db_text(NULL)),
        err));
    TRY(rows_put_standing(db, &run->standing, err));
    TRY(rows_put_members(db, &run->members, err));
    TRY(rows_put_memory(db, run->round, &run->memory, err));
    TRY(account_put(db, &run->privacy, err));
    TRY(rows_put_blobs(db, run->standing.best_round, &(struct model_refs){0}, &from->best, err));
    TRY(rows_put_blobs(db, run->round, &run->model, &from->whole, err));
    return schema_salvage(db, old_path, run->round, out_lost, err);
}

enum status ledger_rebuild(const char *path, const char *old_path, const struct snapshot *from,
                           uint32_t *out_lost, struct error *err)
{
    struct db *db;
    TRY(schema_create(path, err));
    TRY(schema_open(path, &db, err));
    enum status status = db_begin(db, err);
    if (status == STATUS_OK) {
        status = finish(db, put_snapshot(db, old_path, from, out_lost, err), err);
    }
    if (status == STATUS_OK) {
        status = db_flush(db, err);
    }
    db_close(db);
    return status;
}
