/* The run's log, in a database of its own behind a bounded queue. Writing never waits for the disk
 * and never fails: lines that do not fit are dropped and counted. Any thread. */
#ifndef ROUNDEL_TRACK_JOURNAL_H
#define ROUNDEL_TRACK_JOURNAL_H

#include <stdbool.h>
#include <stddef.h>

#include "base/limits.h"
#include "base/log.h"

struct journal;

/* Only for the owner of the run. Fails only for want of memory or a thread; trouble with the
 * database is told once to `complaints`, on the journal's thread. */
enum status journal_open(const char *dir, const struct logger *complaints, struct journal **out,
                         struct error *err);

/* `site` may be NULL. The line loses its credentials; see scrub_line. */
void journal_write(struct journal *journal, enum log_level level, const char *site,
                   const char *line);

/* Flushes, for a few seconds at most. NULL is fine. */
void journal_close(struct journal *journal);

struct journal_line {
    double time_s; /* Unix seconds. */
    enum log_level level;
    const char *site; /* Or NULL. */
    const char *text;
    bool is_gap; /* It says that lines were dropped. */
    int64_t id;  /* Rises from line to line. */
};

struct db;

/* For an import, whose journal stays silent: saves lines at once, with their own times and at any
 * rate. `*db` is NULL at first, and the caller closes it. */
enum status journal_store(const char *dir, struct db **db, const struct journal_line *lines,
                          size_t count, struct error *err);

/* Visits the lines, oldest first, until `visit` fails; from any process. Lines that were dropped
 * show as a warning in their place. */
enum status journal_read(const char *dir,
                         enum status (*visit)(void *context, const struct journal_line *line,
                                              struct error *err),
                         void *context, struct error *err);

struct journal_filter {
    int64_t after; /* Ids, neither of which is included. */
    int64_t before;
    enum log_level level; /* At least. */
    const char *site;     /* NULL for all lines. */
    const char *text;     /* What a line must hold, whatever the case of its ASCII letters. */
    size_t most;
};

/* Likewise for the latest lines that pass the filter, but newest first. */
enum status journal_search(const char *dir, const struct journal_filter *filter,
                           enum status (*visit)(void *context, const struct journal_line *line,
                                                struct error *err),
                           void *context, struct error *err);

#endif
