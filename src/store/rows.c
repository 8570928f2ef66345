#include "store/rows.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "store/selections.h"

enum status rows_put_round(struct db *db, uint32_t round, int64_t took_ms, const char *sha256,
                           struct error *err)
{
    return db_run(db, "REPLACE INTO round VALUES (?, ?, ?, seal(?1, ?2, ?3))",
                  DB_ARGS(db_integer(round), db_integer(took_ms), db_text(sha256)), err);
}

enum status rows_put_members(struct db *db, const struct member_changes *members, struct error *err)
{
    for (size_t i = 0; i < members->count; i++) {
        const struct member_record *member = &members->items[i];
        char update[DIGEST_TEXT_SIZE];
        TRY(db_run(
            db, "REPLACE INTO member VALUES (?, ?, ?, ?, ?, ?, seal(?1, ?2, ?3, ?4, ?5, ?6))",
            DB_ARGS(db_text(member->name), db_integer(member->left), db_integer(member->dismissed),
                    db_integer(member->pace_ms), db_integer(member->receipt.round),
                    db_text(digest_format(&member->receipt.update, update))),
            err));
    }
    return selections_put_members(db, members, err);
}

static enum status put_result(struct db *db, uint32_t round, enum result_kind kind, double time_s,
                              const struct contribution *item, struct error *err)
{
    json_t *json = item->metrics != NULL ? metrics_to_json(item->metrics) : json_object();
    char *metrics = json_print(json, JSON_COMPACT);
    json_decref(json);
    if (metrics == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status =
        db_run(db,
               "REPLACE INTO result VALUES (?, ?, ?, ?, ?, ?, ?, ?,"
               " seal(?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8))",
               DB_ARGS(db_integer(round), db_integer(kind), db_text(item->site),
                       db_text(item->excluded), db_integer((int64_t)item->examples),
                       db_integer(item->took_ms), db_real(time_s), db_text(metrics)),
               err);
    free(metrics);
    return status;
}

static enum status drop_results(struct db *db, uint32_t round, enum result_kind kind,
                                struct error *err)
{
    return db_run(db, "DELETE FROM result WHERE round = ? AND kind = ?",
                  DB_ARGS(db_integer(round), db_integer(kind)), err);
}

enum status rows_put_tally(struct db *db, uint32_t round, enum result_kind kind, double time_s,
                           const struct tally *tally, struct error *err)
{
    time_s = time_s > 0 ? time_s : (double)(int64_t)(clock_wall_s() * 1000) / 1000;
    struct contribution means = {.site = "", .metrics = tally->means};
    TRY(drop_results(db, round, kind, err));
    TRY(put_result(db, round, kind, time_s, &means, err));
    for (size_t i = 0; i < tally->count; i++) {
        TRY(put_result(db, round, kind, time_s, &tally->items[i], err));
    }
    return STATUS_OK;
}

enum status rows_put_doubt(struct db *db, uint32_t round, struct error *err)
{
    int64_t known;
    TRY(db_query_integer(db, "SELECT 1 FROM result WHERE round = ? AND kind = ? AND site = ''",
                         DB_ARGS(db_integer(round), db_integer(RESULT_EVALUATION)), &known, err));
    return known != 0 ? STATUS_OK
                      : rows_put_tally(db, round, RESULT_DOUBT, 0, &(struct tally){0}, err);
}

enum status rows_drop_doubt(struct db *db, uint32_t round, struct error *err)
{
    return drop_results(db, round, RESULT_DOUBT, err);
}

static enum status put_blob(struct db *db, uint32_t round, const char *kind,
                            const struct blob_ref *ref, struct error *err)
{
    char digest[DIGEST_TEXT_SIZE];
    if (ref->size == 0) {
        return STATUS_OK;
    }
    return db_run(db, "REPLACE INTO blob VALUES (?, ?, ?, ?, seal(?1, ?2, ?3, ?4))",
                  DB_ARGS(db_integer(round), db_text(kind),
                          db_text(digest_format(&ref->digest, digest)),
                          db_integer((int64_t)ref->size)),
                  err);
}

enum status rows_put_blobs(struct db *db, uint32_t round, const struct model_refs *refs,
                           const struct blob_ref *whole, struct error *err)
{
    TRY(put_blob(db, round, "layout", &refs->layout, err));
    TRY(put_blob(db, round, "frozen", &refs->frozen, err));
    TRY(put_blob(db, round, "weights", &refs->weights, err));
    TRY(put_blob(db, round, "state", &refs->state, err));
    return put_blob(db, round, "model", whole, err);
}

enum status rows_put_memory(struct db *db, uint32_t round, const struct selector_memory *memory,
                            struct error *err)
{
    TRY(selections_put_memory(db, memory, err));
    return put_blob(db, round, "selector", &memory->state, err);
}

static enum status put_sync(struct db *db, const struct standing *standing, struct error *err)
{
    char value[DOUBLE_TEXT_SIZE];
    bool exists;
    TRY(schema_has_table(db, "sync", &exists, err));
    if (!exists && standing->sync_steps == 0) {
        return STATUS_OK;
    }
    TRY(exists ? db_run(db, "DELETE FROM sync", DB_NO_ARGS, err) : schema_add_sync(db, err));
    return db_run(db, "INSERT INTO sync VALUES (?, ?, ?, seal(?1, ?2, ?3))",
                  DB_ARGS(db_integer(standing->sync_steps),
                          db_text(text_from_double(standing->sync_value, value)),
                          db_integer(standing->sync_steps_before)),
                  err);
}

enum status rows_put_standing(struct db *db, const struct standing *standing, struct error *err)
{
    char value[DOUBLE_TEXT_SIZE];
    TRY(put_sync(db, standing, err));
    return db_run(db,
                  "UPDATE run SET evaluated_round = ?, best_round = ?, best_value = ?, misses = ?",
                  DB_ARGS(db_integer(standing->evaluated_round), db_integer(standing->best_round),
                          db_text(text_from_double(standing->best_value, value)),
                          db_integer(standing->misses)),
                  err);
}
