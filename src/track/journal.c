#include "track/journal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "store/db.h"
#include "store/names.h"
#include "track/deputy.h"
#include "track/scrub.h"

enum { GATHER_MS = 100, RETRY_MS = 1000, FLUSH_MS = 3000, SITE_ALLOWANCES = 64 };

/* Ids count up from 1 and only the oldest rows go, so the first id tells how many went. */
static const char schema[] = "CREATE TABLE log (id INTEGER PRIMARY KEY, time REAL NOT NULL,"
                             " level INTEGER NOT NULL, site TEXT, line TEXT NOT NULL,"
                             " is_gap INTEGER NOT NULL);";

struct held_line {
    struct held_line *next;
    size_t bytes;
    double time_s;
    enum log_level level;
    char site[NAME_SIZE];
    char line[];
};

struct backlog {
    struct held_line *first;
    struct held_line *last;
    uint64_t dropped;
};

/* A leaky bucket, in thousandths of a line. */
struct allowance {
    int64_t used;
    int64_t at_ms;
};

struct journal {
    char path[PATH_MAX];

    struct deputy writer; /* Its mutex is never held while touching the disk or complaining. */
    struct backlog queue;
    size_t held_bytes; /* In the queue, and with the thread. */
    /* The last is the run's own, so that a flooding site cannot crowd out its lines. */
    struct allowance allowances[SITE_ALLOWANCES + 1];

    pthread_mutex_t complaints_mutex;
    struct logger complaints; /* Zeroed after its one use, and on closing. */
};

static bool allowance_spend(struct allowance *allowance, int64_t now_ms)
{
    int64_t leaked = (now_ms - allowance->at_ms) * LIMIT_LOG_LINES_PER_S;
    allowance->used = allowance->used > leaked ? allowance->used - leaked : 0;
    allowance->at_ms = now_ms;
    if (allowance->used >= LIMIT_LOG_BURST_LINES * INT64_C(1000)) {
        return false;
    }
    allowance->used += 1000;
    return true;
}

static void backlog_move(struct backlog *to, struct backlog *from)
{
    if (from->first != NULL) {
        *(to->last != NULL ? &to->last->next : &to->first) = from->first;
        to->last = from->last;
    }
    to->dropped += from->dropped;
    *from = (struct backlog){0};
}

/* Returns the bytes freed. */
static size_t backlog_clear(struct backlog *backlog)
{
    size_t bytes = 0;
    while (backlog->first != NULL) {
        struct held_line *entry = backlog->first;
        backlog->first = entry->next;
        bytes += entry->bytes;
        free(entry);
    }
    *backlog = (struct backlog){0};
    return bytes;
}

static bool backlog_is_empty(const struct backlog *backlog)
{
    return backlog->first == NULL && backlog->dropped == 0;
}

void journal_write(struct journal *journal, enum log_level level, const char *site,
                   const char *line)
{
    size_t size = strnlen(line, LIMIT_LOG_LINE_BYTES - 1) + 1;
    struct held_line *entry = malloc(sizeof *entry + size);
    if (entry != NULL) {
        *entry = (struct held_line){
            .bytes = sizeof *entry + size, .time_s = clock_wall_s(), .level = level};
        text_copy(entry->site, sizeof entry->site, site != NULL ? site : "");
        text_copy(entry->line, size, line);
        entry->line[scrub_line(entry->line, strlen(entry->line))] = '\0';
    }
    size_t share =
        site != NULL ? digest_of(site, strlen(site)).bytes[0] % SITE_ALLOWANCES : SITE_ALLOWANCES;
    pthread_mutex_lock(&journal->writer.mutex);
    if (backlog_is_empty(&journal->queue)) {
        pthread_cond_broadcast(&journal->writer.changed);
    }
    if (entry != NULL && journal->held_bytes + entry->bytes <= LIMIT_LOG_QUEUE_BYTES &&
        allowance_spend(&journal->allowances[share], clock_now_ms())) {
        journal->held_bytes += entry->bytes;
        backlog_move(&journal->queue, &(struct backlog){entry, entry, 0});
        entry = NULL;
    } else {
        journal->queue.dropped++;
    }
    pthread_mutex_unlock(&journal->writer.mutex);
    free(entry);
}

static enum status insert(struct db *db, const struct journal_line *line, struct error *err)
{
    return db_run(db, "INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?)",
                  DB_ARGS(db_real(line->time_s), db_integer(line->level), db_text(line->site),
                          db_text(line->text), db_integer(line->is_gap)),
                  err);
}

/* Freed pages are used again, so the file stops growing. */
static enum status trim(struct db *db, struct error *err)
{
    for (int pass = 0; pass < 16; pass++) {
        int64_t used_bytes;
        TRY(db_query_integer(db,
                             "SELECT (page_count - freelist_count) * page_size"
                             " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
                             DB_NO_ARGS, &used_bytes, err));
        if ((uint64_t)used_bytes <= LIMIT_LOG_DISK_BYTES) {
            break;
        }
        TRY(db_run(db,
                   "DELETE FROM log WHERE id <"
                   " ((SELECT min(id) FROM log) * 7 + (SELECT max(id) FROM log)) / 8",
                   DB_NO_ARGS, err));
    }
    return STATUS_OK;
}

static enum status insert_backlog(struct db *db, const struct backlog *backlog, struct error *err)
{
    for (const struct held_line *entry = backlog->first; entry != NULL; entry = entry->next) {
        const char *site = entry->site[0] != '\0' ? entry->site : NULL;
        TRY(insert(db,
                   &(struct journal_line){entry->time_s, entry->level, site, entry->line, false, 0},
                   err));
    }
    if (backlog->dropped > 0) {
        char text[128];
        (void)snprintf(text, sizeof text,
                       "%llu log lines were dropped: they came faster than they could be kept",
                       (unsigned long long)backlog->dropped);
        TRY(insert(db, &(struct journal_line){clock_wall_s(), LOG_WARNING, NULL, text, true, 0},
                   err));
    }
    return trim(db, err);
}

static enum status begin(const char *path, struct db **db, struct error *err)
{
    if (*db == NULL) {
        if (access(path, F_OK) != 0 && errno == ENOENT) {
            TRY(db_create(path, schema, err));
        }
        TRY(db_open(path, DB_SURVIVES_CRASH, db, err));
    }
    return db_begin(*db, err);
}

static enum status save(const char *path, struct db **db, const struct backlog *backlog,
                        struct error *err)
{
    TRY(begin(path, db, err));
    return db_finish(*db, insert_backlog(*db, backlog, err), err);
}

enum status journal_store(const char *dir, struct db **db, const struct journal_line *lines,
                          size_t count, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_TRACK_DATABASE, err));
    TRY(begin(path, db, err));
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        status = insert(*db, &lines[i], err);
    }
    return db_finish(*db, status == STATUS_OK ? trim(*db, err) : status, err);
}

/* Unlike a repair, this works while the run is live. */
static enum status explain(const char *path, enum status status, struct error *err)
{
    if (status == STATUS_DAMAGED) {
        error_format(err, "%s is damaged; delete it, and the run starts a new log", path);
    }
    return status;
}

static void complain(struct journal *journal, const struct error *why)
{
    pthread_mutex_lock(&journal->complaints_mutex);
    log_write(&journal->complaints, LOG_WARNING, NULL,
              "the log cannot be saved, but the run goes on: %s", why->message);
    journal->complaints = (struct logger){0};
    pthread_mutex_unlock(&journal->complaints_mutex);
}

static void journal_destroy(struct journal *journal)
{
    backlog_clear(&journal->queue);
    deputy_clear(&journal->writer);
    pthread_mutex_destroy(&journal->complaints_mutex);
    free(journal);
}

/* Lines that cannot be saved are held and tried again, so a disk that was full loses nothing that
 * fitted the queue. */
static void *journal_main(void *argument)
{
    struct journal *journal = argument;
    struct deputy *writer = &journal->writer;
    struct db *db = NULL;
    struct backlog taken = {0};
    pthread_mutex_lock(&writer->mutex);
    for (bool last = false; !last && !writer->abandoned;) {
        while (!writer->stopping && backlog_is_empty(&journal->queue) && backlog_is_empty(&taken)) {
            pthread_cond_wait(&writer->changed, &writer->mutex);
        }
        last = writer->stopping;
        backlog_move(&taken, &journal->queue);
        pthread_mutex_unlock(&writer->mutex);

        struct error err;
        size_t freed_bytes = 0;
        enum status status =
            backlog_is_empty(&taken)
                ? STATUS_OK
                : explain(journal->path, save(journal->path, &db, &taken, &err), &err);
        if (status == STATUS_OK) {
            freed_bytes = backlog_clear(&taken);
        } else {
            complain(journal, &err);
            db_close(db);
            db = NULL;
        }

        pthread_mutex_lock(&writer->mutex);
        journal->held_bytes -= freed_bytes;
        (void)thread_await_flag(&writer->changed, &writer->mutex, &writer->stopping,
                                status == STATUS_OK ? GATHER_MS : RETRY_MS);
    }
    pthread_mutex_unlock(&writer->mutex);
    backlog_clear(&taken);
    db_close(db);
    if (deputy_finish(writer)) {
        journal_destroy(journal);
    }
    return NULL;
}

enum status journal_open(const char *dir, const struct logger *complaints, struct journal **out,
                         struct error *err)
{
    struct journal *journal = malloc(sizeof *journal);
    if (journal == NULL) {
        return FAIL_MEMORY(err);
    }
    *journal = (struct journal){.writer = DEPUTY_INITIALIZER,
                                .complaints_mutex = PTHREAD_MUTEX_INITIALIZER,
                                .complaints = *complaints};
    enum status status = path_join(journal->path, dir, RUN_TRACK_DATABASE, err);
    if (status == STATUS_OK) {
        status = thread_start(&journal->writer.thread, journal_main, journal, err);
    }
    if (status != STATUS_OK) {
        journal_destroy(journal);
        return status;
    }
    *out = journal;
    return STATUS_OK;
}

void journal_close(struct journal *journal)
{
    if (journal == NULL) {
        return;
    }
    deputy_ask_to_stop(&journal->writer);
    (void)deputy_await_done(&journal->writer, FLUSH_MS);

    pthread_mutex_lock(&journal->complaints_mutex);
    journal->complaints = (struct logger){0};
    pthread_mutex_unlock(&journal->complaints_mutex);

    if (deputy_let_go(&journal->writer)) {
        journal_destroy(journal);
    }
}

struct reading {
    enum status (*visit)(void *context, const struct journal_line *line, struct error *err);
    void *context;
    int64_t last_id;
};

static enum status read_line(void *context, const struct db_value *row, struct error *err)
{
    struct reading *reading = context;
    if (row[0].integer > reading->last_id + 1) {
        char text[128];
        char limit[BYTES_TEXT_SIZE];
        (void)snprintf(text, sizeof text, "%lld older log lines were dropped to stay under %s",
                       (long long)(row[0].integer - reading->last_id - 1),
                       text_from_bytes(LIMIT_LOG_DISK_BYTES, limit));
        TRY(reading->visit(reading->context,
                           &(struct journal_line){row[1].real, LOG_WARNING, NULL, text, true, 0},
                           err));
    }
    reading->last_id = row[0].integer;
    bool known = row[2].integer >= LOG_INFO && row[2].integer <= LOG_ERROR;
    struct journal_line line = {row[1].real,
                                known ? (enum log_level)row[2].integer : LOG_INFO,
                                row[3].kind == DB_TEXT ? row[3].text : NULL,
                                row[4].text,
                                row[5].integer != 0,
                                row[0].integer};
    return reading->visit(reading->context, &line, err);
}

enum status journal_read(const char *dir,
                         enum status (*visit)(void *context, const struct journal_line *line,
                                              struct error *err),
                         void *context, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_TRACK_DATABASE, err));
    if (access(path, F_OK) != 0 && errno == ENOENT) {
        return STATUS_OK;
    }
    struct reading reading = {visit, context, 0};
    enum status status = db_scan(
        path, "SELECT id, time, level, site, line, is_gap FROM log WHERE id > ? ORDER BY id",
        DB_ARGS(db_integer(0)), 1, read_line, &reading, err);
    return explain(path, status, err);
}

struct search {
    struct reading reading;
    size_t room;
};

static enum status read_found(void *context, const struct db_value *row, struct error *err)
{
    struct search *search = context;
    search->reading.last_id = row[0].integer - 1; /* What lies between has not been dropped. */
    TRY(read_line(&search->reading, row, err));
    return --search->room > 0 ? STATUS_OK : FAIL(err, STATUS_CANCELLED, "that is enough");
}

enum status journal_search(const char *dir, const struct journal_filter *filter,
                           enum status (*visit)(void *context, const struct journal_line *line,
                                                struct error *err),
                           void *context, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_TRACK_DATABASE, err));
    if (filter->most == 0 || (access(path, F_OK) != 0 && errno == ENOENT)) {
        return STATUS_OK;
    }
    struct search search = {{visit, context, 0}, filter->most};
    enum status status = db_scan(
        path,
        "SELECT id, time, level, site, line, is_gap FROM log WHERE id < ?1 AND id > ?2"
        " AND level >= ?3 AND (?4 IS NULL OR site = ?4) AND instr(lower(line), lower(?5))"
        " ORDER BY id DESC LIMIT ?6",
        DB_ARGS(db_integer(filter->before), db_integer(filter->after), db_integer(filter->level),
                db_text(filter->site), db_text(filter->text), db_integer((int64_t)filter->most)),
        1, read_found, &search, err);
    return search.room == 0 ? STATUS_OK : explain(path, status, err);
}
