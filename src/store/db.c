#include "store/db.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/text.h"
#include "store/damage.h"
#include "store/seal.h"

enum { STATEMENTS_MAX = 64, COLUMNS_MAX = 12, BUSY_MS = 10000, WAL_HEADER_BYTES = 32 };
#define BATCH_BYTES (4 * MIB)

struct db {
    sqlite3 *handle;
    struct {
        const char *sql;
        sqlite3_stmt *prepared;
    } statements[STATEMENTS_MAX];
    size_t statement_count;
    char path[PATH_MAX];
};

/* Callers clear errno before the call that failed: SQLite reports a full disk as a plain I/O error
 * unless it meets it in write(), and does not always keep the number. */
static enum status db_fail(const struct db *db, int code, struct error *err)
{
    int number = errno;
    switch (code & 0xFF) {
    case SQLITE_NOMEM:
        return FAIL_MEMORY(err);
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_CONSTRAINT:
    case SQLITE_ERROR: /* Our SQL is fixed, so a table is missing. */
        return fail_damaged_file(db->path, sqlite3_errmsg(db->handle), err);
    case SQLITE_BUSY:
        return FAIL(err, STATUS_FAILED, "%s is locked; close the program that has it open",
                    db->path);
    case SQLITE_FULL:
        number = ENOSPC;
        break;
    case SQLITE_READONLY:
        number = EACCES;
        break;
    default:
        if (number != ENOSPC && number != EDQUOT) {
            number = sqlite3_system_errno(db->handle);
        }
    }
    if (number == 0 || number == ENOENT) {
        return FAIL(err, STATUS_FAILED,
                    "cannot use %s: %s; check the disk, and that the path is under 500 bytes",
                    db->path, sqlite3_errstr(code));
    }
    errno = number;
    return FAIL_ERRNO(err, "cannot use %s", db->path);
}

void db_close(struct db *db)
{
    if (db == NULL) {
        return;
    }
    for (size_t i = 0; i < db->statement_count; i++) {
        sqlite3_finalize(db->statements[i].prepared);
    }
    sqlite3_close(db->handle);
    free(db);
}

/* Always by URI, so that a folder named "file:x?y" is only a folder. `*out` may be set even if this
 * fails. */
static enum status db_connect(const char *path, const char *query, int flags, struct db **out,
                              struct error *err)
{
    char uri[3 * PATH_MAX + 32] = "file:";
    char *end = uri + strlen(uri);
    for (size_t i = 0; path[i] != '\0' && i < PATH_MAX; i++, end += 3) {
        end[0] = '%';
        hex_format(&path[i], 1, end + 1);
    }
    text_append(uri, sizeof uri, "%s", query);
    struct db *db = *out = calloc(1, sizeof *db);
    if (db == NULL) {
        return FAIL_MEMORY(err);
    }
    text_copy(db->path, sizeof db->path, path);
    errno = 0;
    int code =
        sqlite3_open_v2(uri, &db->handle, flags | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, NULL);
    if (code != SQLITE_OK) {
        return db_fail(db, code, err);
    }
    sqlite3_busy_timeout(db->handle, BUSY_MS);
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    code = sqlite3_create_function(db->handle, "seal", -1, SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL,
                                   seal_compute, NULL, NULL);
    return code == SQLITE_OK ? STATUS_OK : db_fail(db, code, err);
}

static enum status db_script(struct db *db, const char *sql, struct error *err)
{
    errno = 0;
    int code = sqlite3_exec(db->handle, sql, NULL, NULL, NULL);
    return code == SQLITE_OK ? STATUS_OK : db_fail(db, code, err);
}

static enum status db_prepare(struct db *db, const char *sql, sqlite3_stmt **out, struct error *err)
{
    for (size_t i = 0; i < db->statement_count; i++) {
        if (db->statements[i].sql == sql) {
            *out = db->statements[i].prepared;
            return STATUS_OK;
        }
    }
    assert(db->statement_count < STATEMENTS_MAX);
    errno = 0;
    int code = sqlite3_prepare_v3(db->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, out, NULL);
    if (code != SQLITE_OK) {
        return db_fail(db, code, err);
    }
    db->statements[db->statement_count].sql = sql;
    db->statements[db->statement_count++].prepared = *out;
    return STATUS_OK;
}

static int bind_args(sqlite3_stmt *statement, const struct db_value *args)
{
    int code = SQLITE_OK;
    for (int at = 1; code == SQLITE_OK && args->kind != DB_END; at++, args++) {
        if (args->kind == DB_INTEGER) {
            code = sqlite3_bind_int64(statement, at, args->integer);
        } else if (args->kind == DB_REAL) {
            code = sqlite3_bind_double(statement, at, args->real);
        } else if (args->kind == DB_TEXT) {
            code = sqlite3_bind_text(statement, at, args->text, -1, SQLITE_STATIC);
        } else if (args->kind == DB_BLOB) {
            code = sqlite3_bind_blob64(statement, at, args->bytes, args->size, SQLITE_STATIC);
        }
    }
    return code;
}

static bool fetch_row(sqlite3_stmt *statement, struct db_value row[COLUMNS_MAX + 1])
{
    int count = sqlite3_column_count(statement);
    assert(count <= COLUMNS_MAX);
    for (int i = 0; i < count; i++) {
        int type = sqlite3_column_type(statement, i);
        row[i] = (struct db_value){.kind = DB_NULL, .text = ""};
        if (type == SQLITE_INTEGER) {
            row[i].kind = DB_INTEGER;
            row[i].integer = sqlite3_column_int64(statement, i);
        } else if (type == SQLITE_FLOAT) {
            row[i].kind = DB_REAL;
            row[i].real = sqlite3_column_double(statement, i);
        } else if (type == SQLITE_TEXT) {
            row[i].kind = DB_TEXT;
            row[i].text = (const char *)sqlite3_column_text(statement, i);
        } else if (type == SQLITE_BLOB) {
            const void *bytes = sqlite3_column_blob(statement, i);
            row[i].kind = DB_BLOB;
            row[i].size = (size_t)sqlite3_column_bytes(statement, i);
            row[i].bytes = row[i].size > 0 ? bytes : "";
        }
        if (row[i].text == NULL || (type == SQLITE_BLOB && row[i].bytes == NULL)) {
            return false;
        }
    }
    row[count] = (struct db_value){.kind = DB_END, .text = ""};
    return true;
}

enum status db_query(struct db *db, const char *sql, const struct db_value *args, db_visit *visit,
                     void *context, struct error *err)
{
    sqlite3_stmt *statement;
    TRY(db_prepare(db, sql, &statement, err));
    int code = bind_args(statement, args);
    enum status status = code == SQLITE_OK ? STATUS_OK : db_fail(db, code, err);
    while (status == STATUS_OK) {
        errno = 0;
        code = sqlite3_step(statement);
        if (code == SQLITE_DONE) {
            break;
        }
        if (code != SQLITE_ROW) {
            status = db_fail(db, code, err);
        } else if (visit != NULL) {
            struct db_value row[COLUMNS_MAX + 1] = {0};
            status = fetch_row(statement, row) ? visit(context, row, err) : FAIL_MEMORY(err);
        }
    }
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return status;
}

enum status db_run(struct db *db, const char *sql, const struct db_value *args, struct error *err)
{
    return db_query(db, sql, args, NULL, NULL, err);
}

static enum status take_integer(void *context, const struct db_value *row, struct error *err)
{
    (void)err;
    *(int64_t *)context = row[0].integer;
    return STATUS_OK;
}

enum status db_query_integer(struct db *db, const char *sql, const struct db_value *args,
                             int64_t *out, struct error *err)
{
    *out = 0;
    return db_query(db, sql, args, take_integer, out, err);
}

static void db_roll_back(struct db *db)
{
    struct error ignored;
    if (sqlite3_get_autocommit(db->handle) == 0) {
        (void)db_run(db, "ROLLBACK", DB_NO_ARGS, &ignored);
    }
}

enum status db_begin(struct db *db, struct error *err)
{
    db_roll_back(db); /* In case the last rollback itself failed. */
    return db_run(db, "BEGIN IMMEDIATE", DB_NO_ARGS, err);
}

enum status db_finish(struct db *db, enum status status, struct error *err)
{
    if (status == STATUS_OK) {
        status = db_run(db, "COMMIT", DB_NO_ARGS, err);
    }
    db_roll_back(db);
    return status;
}

static const char *const suffixes[] = {"-wal", "-shm", ""};

static void unlink_database(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char name[PATH_MAX + 16];
        (void)snprintf(name, sizeof name, "%s%s", path, suffixes[i]);
        unlink(name);
    }
}

static enum status db_furnish(struct db *db, const char *schema, struct error *err)
{
    TRY(db_script(db, "PRAGMA journal_mode = OFF; BEGIN", err));
    TRY(db_script(db, schema, err));
    return db_script(db, "COMMIT; PRAGMA journal_mode = WAL", err);
}

enum status db_create(const char *path, const char *schema, struct error *err)
{
    char draft[PATH_MAX + 8];
    (void)snprintf(draft, sizeof draft, "%s.new", path);
    unlink_database(draft);
    unlink_database(path);
    /* SQLite would choose 0644. Its WAL and index inherit this mode. */
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot write %s", path);
    }
    close(fd);
    struct db *db;
    enum status status = db_connect(draft, "", SQLITE_OPEN_READWRITE, &db, err);
    if (status == STATUS_OK) {
        status = db_furnish(db, schema, err);
    }
    db_close(db);
    if (status == STATUS_OK && rename(draft, path) != 0) {
        status = FAIL_ERRNO(err, "cannot write %s", path);
    }
    unlink_database(draft);
    return status;
}

/* SQLite would take an empty file for a new database, and delete its WAL. */
static enum status check_present(const char *path, struct stat *info, struct error *err)
{
    int result = stat(path, info);
    if (result != 0 && errno != ENOENT) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    if (result != 0 || !S_ISREG(info->st_mode) || info->st_size == 0) {
        return fail_damaged_file(path, "missing or empty", err);
    }
    return STATUS_OK;
}

static enum status judge_check(void *context, const struct db_value *row, struct error *err)
{
    const struct db *db = context;
    if (strcmp(row[0].text, "ok") != 0) {
        return fail_damaged_file(db->path, "SQLite's check fails", err);
    }
    return STATUS_OK;
}

static enum status db_configure(struct db *db, enum db_safety safety, bool check, struct error *err)
{
    bool was_writable = sqlite3_db_readonly(db->handle, "main") == 0;
    /* A small cache is full after the first rounds, so that memory stays level. */
    TRY(db_script(db, "PRAGMA cache_size = -256", err));
    if (check) {
        TRY(db_query(db, "PRAGMA integrity_check(1)", DB_NO_ARGS, judge_check, db, err));
    }
    /* SQLite takes a wrong version in the header for a reason not to write. */
    if (was_writable && sqlite3_db_readonly(db->handle, "main") != 0) {
        return fail_damaged_file(db->path, "its header has been altered", err);
    }
    TRY(db_script(db,
                  "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 256;"
                  "PRAGMA journal_size_limit = 2097152; PRAGMA temp_store = MEMORY;"
                  "PRAGMA secure_delete = OFF",
                  err));
    return db_script(db,
                     safety == DB_SURVIVES_POWER_LOSS ? "PRAGMA synchronous = FULL"
                                                      : "PRAGMA synchronous = NORMAL",
                     err);
}

static enum status open_writer(const char *path, enum db_safety safety, bool check, struct db **out,
                               struct error *err)
{
    struct stat info;
    TRY(check_present(path, &info, err));
    struct db *db;
    enum status status = db_connect(path, "", SQLITE_OPEN_READWRITE, &db, err);
    if (status == STATUS_OK) {
        status = db_configure(db, safety, check, err);
    }
    if (status != STATUS_OK) {
        db_close(db);
        return status;
    }
    *out = db;
    return STATUS_OK;
}

enum status db_open(const char *path, enum db_safety safety, struct db **out, struct error *err)
{
    return open_writer(path, safety, true, out, err);
}

enum status db_open_unchecked(const char *path, struct db **out, struct error *err)
{
    return open_writer(path, DB_SURVIVES_CRASH, false, out, err);
}

enum status db_open_damaged(const char *path, struct db **out, struct error *err)
{
    struct stat info;
    TRY(check_present(path, &info, err));
    struct db *db;
    enum status status = db_connect(path, "", SQLITE_OPEN_READONLY, &db, err);
    if (status != STATUS_OK) {
        db_close(db);
        return status;
    }
    /* With this, SQLite also reads a file that is shorter than its header says. */
    sqlite3_db_config(db->handle, SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1, NULL);
    *out = db;
    return STATUS_OK;
}

const char *db_path(const struct db *db)
{
    return db->path;
}

enum status db_flush(struct db *db, struct error *err)
{
    return db_script(db, "PRAGMA wal_checkpoint(TRUNCATE)", err);
}

/* The old WAL must be gone for good before the new file comes, or SQLite would apply it. */
enum status db_replace(const char *path, const char *draft, const char *aside, struct error *err)
{
    char dir[PATH_MAX];
    path_parent(dir, path);
    if (access(path, F_OK) == 0) {
        unlink_database(aside);
    }
    for (size_t i = COUNT_OF(suffixes); i-- > 0;) {
        char from[PATH_MAX + 16];
        char to[PATH_MAX + 16];
        (void)snprintf(from, sizeof from, "%s%s", path, suffixes[i]);
        (void)snprintf(to, sizeof to, "%s%s", aside, suffixes[i]);
        if (rename(from, to) != 0 && errno != ENOENT) {
            return FAIL_ERRNO(err, "cannot move %s aside", from);
        }
    }
    TRY(dir_sync(dir, err));
    if (draft != NULL && rename(draft, path) != 0) {
        return FAIL_ERRNO(err, "cannot write %s", path);
    }
    return dir_sync(dir, err);
}

/* Copied rows, each ending in DB_END. */
struct batch {
    struct db_value *cells;
    size_t count;
    size_t capacity;
    size_t width;
    size_t bytes;
    bool full;
};

static void batch_clear(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->cells[i].kind == DB_TEXT) {
            free((char *)batch->cells[i].text);
        }
    }
    free(batch->cells);
    *batch = (struct batch){0};
}

static enum status batch_add(void *context, const struct db_value *row, struct error *err)
{
    struct batch *batch = context;
    if (!array_reserve(&batch->cells, &batch->capacity, batch->count + COLUMNS_MAX + 1,
                       sizeof *batch->cells)) {
        return FAIL_MEMORY(err);
    }
    batch->width = 0;
    for (bool more = true; more; row++, batch->width++) {
        struct db_value cell = *row;
        if (cell.kind == DB_TEXT) {
            cell.text = strdup(cell.text);
        } else if (cell.kind == DB_BLOB) {
            cell = (struct db_value){.kind = DB_NULL, .text = ""};
        }
        if (cell.text == NULL) {
            return FAIL_MEMORY(err);
        }
        batch->cells[batch->count++] = cell;
        batch->bytes += sizeof cell + strlen(cell.text);
        more = cell.kind != DB_END;
    }
    batch->full = batch->bytes >= BATCH_BYTES;
    return batch->full ? STATUS_CANCELLED : STATUS_OK;
}

static bool file_unchanged(const char *path, const struct stat *before)
{
    struct stat now;
    return stat(path, &now) == 0 && now.st_size == before->st_size &&
           now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == before->st_mtim.tv_nsec;
}

/* Without frames in a WAL the main file is the whole database. Reading it as immutable needs no
 * write permission and leaves no -wal and -shm files behind, but takes no lock: so if a writer came
 * and changed the file meanwhile, read again. */
enum status db_read(const char *path,
                    enum status (*work)(void *context, struct db *db, struct error *err),
                    void *context, struct error *err)
{
    char wal[PATH_MAX + 8];
    (void)snprintf(wal, sizeof wal, "%s-wal", path);
    for (bool first = true;; first = false) {
        struct stat before;
        struct stat info;
        TRY(check_present(path, &before, err));
        bool at_rest = first && (stat(wal, &info) != 0 || info.st_size <= WAL_HEADER_BYTES);
        struct db *db;
        enum status status =
            db_connect(path, at_rest ? "?immutable=1" : "", SQLITE_OPEN_READONLY, &db, err);
        if (status == STATUS_OK) {
            status = db_script(db, "BEGIN", err);
        }
        if (status == STATUS_OK) {
            status = work(context, db, err);
        }
        db_close(db);
        if (!at_rest || file_unchanged(path, &before)) {
            return status;
        }
    }
}

struct fetch {
    struct batch *batch;
    const char *sql;
    const struct db_value *args;
};

static enum status batch_fetch(void *context, struct db *db, struct error *err)
{
    const struct fetch *fetch = context;
    batch_clear(fetch->batch);
    enum status status = db_query(db, fetch->sql, fetch->args, batch_add, fetch->batch, err);
    return fetch->batch->full ? STATUS_OK : status;
}

enum status db_scan(const char *path, const char *sql, const struct db_value *args,
                    size_t key_count, db_visit *visit, void *context, struct error *err)
{
    struct db_value cursor[COLUMNS_MAX + 1] = {0};
    for (size_t i = 0; args[i].kind != DB_END; i++) {
        assert(i < COLUMNS_MAX);
        cursor[i] = args[i];
    }
    struct batch batch = {0};
    enum status status;
    for (;;) {
        struct batch next = {0};
        status = db_read(path, batch_fetch, &(struct fetch){&next, sql, cursor}, err);
        batch_clear(&batch); /* Only now: the cursor pointed into it. */
        batch = next;
        for (size_t at = 0; status == STATUS_OK && at < batch.count; at += batch.width) {
            status = visit(context, &batch.cells[at], err);
        }
        if (status != STATUS_OK || !batch.full || key_count == 0) {
            break;
        }
        memcpy(cursor, &batch.cells[batch.count - batch.width], key_count * sizeof *cursor);
    }
    batch_clear(&batch);
    return status;
}
