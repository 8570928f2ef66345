#include "store/schema.h"

#include "store/account.h"
#include "store/damage.h"
#include "store/names.h"
#include "store/selections.h"

/* Values that must come back exactly are text, because SQLite's REAL loses NaN and the sign of
 * zero. A result whose site is '' holds the weighted means, and so sorts first. */
static const char schema[] =
    "PRAGMA user_version = 1;"
    "CREATE TABLE run (state TEXT NOT NULL, reason TEXT NOT NULL, turn INTEGER NOT NULL,"
    " ticket INTEGER NOT NULL, round INTEGER, evaluated_round INTEGER NOT NULL,"
    " best_round INTEGER NOT NULL, best_value TEXT NOT NULL, misses INTEGER NOT NULL, seal);"
    "INSERT INTO run VALUES ('waiting', '', 0, 0, NULL, 0, 0, '0', 0, NULL);"
    "UPDATE run SET seal = " RUN_SEAL ";"
    "CREATE TABLE round (number INTEGER PRIMARY KEY, took_ms INTEGER NOT NULL,"
    " sha256 TEXT NOT NULL, seal);"
    "CREATE TABLE result (round INTEGER, kind INTEGER, site TEXT, excluded TEXT,"
    " examples INTEGER NOT NULL, took_ms INTEGER NOT NULL, time REAL NOT NULL,"
    " metrics TEXT NOT NULL, seal, PRIMARY KEY (round, kind, site)) WITHOUT ROWID;"
    "CREATE TABLE blob (round INTEGER, kind TEXT, digest TEXT NOT NULL, size INTEGER NOT NULL,"
    " seal, PRIMARY KEY (round, kind)) WITHOUT ROWID;"
    "CREATE INDEX blob_by_digest ON blob (digest);"
    "CREATE TABLE member (name TEXT PRIMARY KEY, has_left INTEGER NOT NULL,"
    " dismissed INTEGER NOT NULL, pace_ms INTEGER NOT NULL, receipt_round INTEGER NOT NULL,"
    " receipt_update TEXT NOT NULL, seal) WITHOUT ROWID;";

#define SYNC_TABLE                                                                                 \
    "CREATE TABLE sync (steps INTEGER NOT NULL, value TEXT NOT NULL,"                              \
    " steps_before INTEGER NOT NULL, seal);"

enum status schema_has_table(struct db *db, const char *name, bool *out, struct error *err)
{
    int64_t found;
    TRY(db_query_integer(db, "SELECT 1 FROM sqlite_schema WHERE name = ?", DB_ARGS(db_text(name)),
                         &found, err));
    *out = found != 0;
    return STATUS_OK;
}

enum status schema_add_sync(struct db *db, struct error *err)
{
    return db_run(db, SYNC_TABLE, DB_NO_ARGS, err);
}

enum status schema_create(const char *path, struct error *err)
{
    return db_create(path, schema, err);
}

enum status schema_fail_damaged(const char *path, struct error *err)
{
    return fail_damaged_file(path, "a record has been altered", err);
}

/* A change of format adds its step here: first raise the number in the marker file, which shuts
 * older versions out, then change the tables and user_version in one transaction. */
static enum status check_format(struct db *db, struct error *err)
{
    int64_t format;
    TRY(db_query_integer(db, "PRAGMA user_version", DB_NO_ARGS, &format, err));
    return format == RUN_FORMAT
               ? STATUS_OK
               : fail_damaged_file(db_path(db), "its format is not that of its folder", err);
}

static enum status check_rows(struct db *db, struct error *err)
{
    int64_t wrong;
    TRY(db_query_integer(
        db,
        "SELECT (SELECT count(*) FROM run) != 1"
        " OR EXISTS (SELECT 1 FROM sqlite_schema WHERE NOT instr(? || ?, sql || ';'))"
        " OR EXISTS (SELECT 1 FROM run WHERE seal IS NOT " RUN_SEAL ")"
        " OR EXISTS (SELECT 1 FROM round WHERE seal IS NOT " ROUND_SEAL ")"
        " OR EXISTS (SELECT 1 FROM result WHERE seal IS NOT " RESULT_SEAL ")"
        " OR EXISTS (SELECT 1 FROM blob WHERE seal IS NOT " BLOB_SEAL ")"
        " OR EXISTS (SELECT 1 FROM member WHERE seal IS NOT " MEMBER_SEAL ")",
        DB_ARGS(db_text(schema), db_text(SYNC_TABLE SELECTOR_TABLE PRIVACY_TABLE)), &wrong, err));
    bool has_sync;
    TRY(schema_has_table(db, "sync", &has_sync, err));
    if (wrong == 0 && has_sync) {
        TRY(db_query_integer(
            db,
            "SELECT count(*) != 1 OR max(seal IS NOT seal(steps, value, steps_before))"
            " FROM sync",
            DB_NO_ARGS, &wrong, err));
    }
    struct privacy_account account;
    if (wrong == 0) {
        TRY(account_read(db, &account, err));
    }
    struct selector_memory unused;
    return wrong == 0 ? selections_read(db, NULL, 0, &unused, err)
                      : schema_fail_damaged(db_path(db), err);
}

enum status schema_open(const char *path, struct db **out, struct error *err)
{
    struct db *db;
    TRY(db_open(path, DB_SURVIVES_POWER_LOSS, &db, err));
    enum status status = check_format(db, err);
    if (status == STATUS_OK) {
        status = check_rows(db, err);
    }
    if (status != STATUS_OK) {
        db_close(db);
        return status;
    }
    *out = db;
    return STATUS_OK;
}

/* Rows come with a first column that says whether their seal holds. */
struct transfer {
    struct db *to;
    const char *insert;
    size_t rows;
    enum status written; /* Tells a failure of the new database from one of the old. */
};

static enum status transfer_row(void *context, const struct db_value *row, struct error *err)
{
    struct transfer *transfer = context;
    if (row[0].integer == 0) {
        return STATUS_DAMAGED;
    }
    transfer->rows++;
    transfer->written = db_run(transfer->to, transfer->insert, row + 1, err);
    return transfer->written;
}

/* Sets `*whole` to false unless it has copied some rows, and all that there are. */
static enum status transfer_rows(struct db *from, const char *select, struct transfer transfer,
                                 uint32_t round, bool *whole, struct error *err)
{
    enum status status =
        db_query(from, select, DB_ARGS(db_integer(round)), transfer_row, &transfer, err);
    *whole &= status == STATUS_OK && transfer.rows > 0;
    return status == STATUS_NO_MEMORY ? status : transfer.written;
}

static enum status salvage_round(struct db *to, struct db *from, uint32_t round, bool *out_whole,
                                 struct error *err)
{
    *out_whole = true;
    TRY(transfer_rows(
        from, "SELECT seal IS " ROUND_SEAL ", * FROM round WHERE number = ?",
        (struct transfer){.to = to, .insert = "REPLACE INTO round VALUES (?, ?, ?, ?)"}, round,
        out_whole, err));
    TRY(transfer_rows(
        from, "SELECT seal IS " RESULT_SEAL ", * FROM result WHERE round = ?",
        (struct transfer){.to = to,
                          .insert = "REPLACE INTO result VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"},
        round, out_whole, err));
    if (*out_whole) {
        return STATUS_OK;
    }
    TRY(db_run(to, "DELETE FROM round WHERE number = ?", DB_ARGS(db_integer(round)), err));
    return db_run(to, "DELETE FROM result WHERE round = ?", DB_ARGS(db_integer(round)), err);
}

enum status schema_salvage(struct db *to, const char *path, uint32_t last, uint32_t *out_lost,
                           struct error *err)
{
    struct db *from;
    *out_lost = last;
    enum status status = db_open_damaged(path, &from, err);
    if (status != STATUS_OK) {
        return status == STATUS_DAMAGED ? STATUS_OK : status;
    }
    for (uint32_t round = 0; status == STATUS_OK && round <= last; round++) {
        bool whole;
        status = salvage_round(to, from, round, &whole, err);
        *out_lost -= whole && round > 0;
    }
    db_close(from);
    return status;
}
