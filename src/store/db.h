/* SQLite as a run folder uses it: one writing connection in WAL mode, and readers that never hold
 * the writer up. SQL is always a string literal, and values are always bound. It may call seal(A,
 * B, ...), a hash of its arguments. */
#ifndef ROUNDEL_STORE_DB_H
#define ROUNDEL_STORE_DB_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum db_kind { DB_END, DB_NULL, DB_INTEGER, DB_REAL, DB_TEXT, DB_BLOB };

/* In a row, fields of another kind are zero or "", so a damaged row is still safe to read. */
struct db_value {
    enum db_kind kind;
    int64_t integer;
    double real;
    const char *text;
    const void *bytes; /* Of a blob, which db_scan does not carry. */
    size_t size;
};

static inline struct db_value db_integer(int64_t value)
{
    return (struct db_value){.kind = DB_INTEGER, .integer = value};
}

static inline struct db_value db_real(double value)
{
    return (struct db_value){.kind = DB_REAL, .real = value};
}

static inline struct db_value db_text(const char *text_or_null)
{
    return (struct db_value){.kind = text_or_null != NULL ? DB_TEXT : DB_NULL,
                             .text = text_or_null};
}

static inline struct db_value db_blob(const void *bytes_or_null, size_t size)
{
    return (struct db_value){
        .kind = bytes_or_null != NULL ? DB_BLOB : DB_NULL, .bytes = bytes_or_null, .size = size};
}

#define DB_ARGS(...) ((const struct db_value[]){__VA_ARGS__, {.kind = DB_END}})
#define DB_NO_ARGS ((const struct db_value[]){{.kind = DB_END}})

/* A failure ends the query, and is passed on. The row is valid during the call. */
typedef enum status db_visit(void *context, const struct db_value *row, struct error *err);

/* Makes a private database, all or nothing, in place of any that is there. */
enum status db_create(const char *path, const char *schema, struct error *err);

/* The writing connection. One thread at a time. */
struct db;

enum db_safety {
    DB_SURVIVES_CRASH,      /* Power loss may undo the last transactions. */
    DB_SURVIVES_POWER_LOSS, /* One fsync a transaction. */
};

/* STATUS_DAMAGED if the file is missing or unsound; it reads all of it to find out. */
enum status db_open(const char *path, enum db_safety safety, struct db **out, struct error *err);
/* For a database that may be too large to read first. It survives a crash. */
enum status db_open_unchecked(const char *path, struct db **out, struct error *err);
void db_close(struct db *db); /* NULL is fine. */

/* Read-only and unchecked, to save what can be saved. Any query may fail or miss rows. */
enum status db_open_damaged(const char *path, struct db **out, struct error *err);

const char *db_path(const struct db *db);

/* Moves whatever is left of the closed database `path` to `aside`, and puts `draft`, unless it is
 * NULL, in its place. */
enum status db_replace(const char *path, const char *draft, const char *aside, struct error *err);

/* Moves all that the WAL holds into the main file. Closing does too, but cannot report a failure.
 */
enum status db_flush(struct db *db, struct error *err);

/* Each statement is prepared once and remembered by the address of `sql`. */
enum status db_run(struct db *db, const char *sql, const struct db_value *args, struct error *err);
enum status db_query(struct db *db, const char *sql, const struct db_value *args, db_visit *visit,
                     void *context, struct error *err);

/* The first column of the last row; 0 if there is no row. */
enum status db_query_integer(struct db *db, const char *sql, const struct db_value *args,
                             int64_t *out, struct error *err);

/* `return db_finish(db, work(db, err), err);` commits if the work succeeded, else rolls back. */
enum status db_begin(struct db *db, struct error *err);
enum status db_finish(struct db *db, enum status status, struct error *err);

/* Runs a query read-only, from any process. Rows are fetched in bounded batches, and nothing is
 * open while `visit` runs, so a slow reader cannot make the writer's WAL grow. To carry on after a
 * batch, the first `key_count` columns of its last row replace the first `key_count` arguments.
 * Without keys there is a single batch. */
enum status db_scan(const char *path, const char *sql, const struct db_value *args,
                    size_t key_count, db_visit *visit, void *context, struct error *err);

/* Runs `work` on one consistent, read-only view, from any process. It should be brief, for the
 * writer's WAL grows meanwhile, and may be run a second time, when it must start afresh. */
enum status db_read(const char *path,
                    enum status (*work)(void *context, struct db *db, struct error *err),
                    void *context, struct error *err);

#endif
