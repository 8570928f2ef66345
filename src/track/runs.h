/* Finding runs and telling how they stand, tracked and federated alike. Nothing here changes a run
 * or holds up its owner. Any thread of any process. See also series.h, chart.h and journal.h. */
#ifndef ROUNDEL_TRACK_RUNS_H
#define ROUNDEL_TRACK_RUNS_H

#include <stdio.h>

#include "base/record.h"
#include "store/lock.h"

/* Visits `dir` if it is a run, and else the runs below it in bytewise order, damaged ones too,
 * until `visit` fails. It follows no link below `dir`, enters no run and no hidden folder, and
 * passes over what it may not read. */
enum status runs_find(const char *dir,
                      enum status (*visit)(void *context, const char *run_dir, struct error *err),
                      void *context, struct error *err);

/* Its text is users', so clean or escape it. */
struct run_card {
    bool tracked; /* A script's, not a federation's. */
    char name[LIMIT_METRIC_NAME_BYTES + 1];
    char project[LIMIT_METRIC_NAME_BYTES + 1]; /* May be empty. */
    json_t *tags;                              /* An array of strings. */
    json_t *config;                            /* An object. */
    enum run_state state;
    struct owner owner;
    char reason[LIMIT_LOG_LINE_BYTES]; /* Why it waits, or why it ended. Clean; may be empty. */
    double started_s;                  /* Unix seconds. */
    double updated_s;                  /* Of its last point or round, or its end. */
    int64_t step; /* A federation's last round; else the highest step of `last`, or -1. */
    uint32_t total_rounds;
    /* The last value of each of the first LIMIT_METRICS scalars that have no site, but for those of
     * USAGE_PREFIX. */
    struct metrics last;
    uint64_t dropped; /* Values that were logged but not kept. */
};

/* STATUS_DAMAGED names the file; a folder that is no run fails as in folder_check. Whatever the
 * status, call run_card_clear, and `name` is at least the folder's. */
enum status run_card_read(const char *dir, struct run_card *out, struct error *err);
void run_card_clear(struct run_card *card);

/* Like run_card_read, but faster: it leaves out what `last`, `dropped` and `updated_s` need. */
enum status run_card_read_state(const char *dir, struct run_card *out, struct error *err);

/* One JSON object, as docs/tracking.md gives it. `damage` is why it could not be read, or NULL. */
enum status run_card_write(FILE *out, const char *dir, const struct run_card *card,
                           const struct error *damage, struct error *err);

/* A number that changes whenever the card may have, for a few calls of stat. */
uint64_t run_stamp(const char *dir);

/* What repeats a tracked script, as of its last start: an object with any of "command" (an array),
 * "directory", "host", "python", "git" ("commit", "branch", "remote", "diff") and "packages" (name
 * to version). Empty if nothing was recorded. The caller releases it. */
enum status run_record_read(const char *dir, json_t **out, struct error *err);

#endif
