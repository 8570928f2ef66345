/* A run that an import is making, and the readers that fill it. One thread at a time. */
#ifndef ROUNDEL_EXCHANGE_INCOMING_H
#define ROUNDEL_EXCHANGE_INCOMING_H

#include "exchange/omissions.h"
#include "store/db.h"
#include "track/entry.h"
#include "track/journal.h"
#include "track/tracker.h"

#define NO_COUNTERPART "a run has nothing of that kind"

/* More than a name may have, so that one that is too long is left out rather than cut. */
enum { NAME_ROOM = 2 * LIMIT_METRIC_NAME_BYTES };

/* Zero it, set the first two members, and call incoming_clear in the end. */
struct incoming {
    const char *dir;         /* Where the log and the record go. */
    struct tracker *tracker; /* Borrowed. */

    char name[LIMIT_METRIC_NAME_BYTES + 1];
    char project[LIMIT_METRIC_NAME_BYTES + 1];
    json_t *tags; /* These two may be NULL. */
    json_t *config;
    size_t config_bytes;
    double first_s; /* Of all that has a time; 0 until then. */
    double last_s;
    uint64_t count;
    struct omissions omissions;

    struct db *log;
    struct journal_line lines[256]; /* That wait to be saved, with texts of their own. */
    size_t line_count;
};

/* STATUS_INVALID if `path` is not of that kind. What cannot be read of one that is, is left out. */
enum status import_tensorboard(struct incoming *run, const char *path, struct error *err);
enum status import_clearml(struct incoming *run, const char *path, struct error *err);

/* A time that is not positive and plausible counts as none. */
void incoming_scalar(struct incoming *run, struct mark mark, double value);
void incoming_item(struct incoming *run, struct mark mark, enum value_kind kind, struct piece item);
void incoming_file(struct incoming *run, struct mark mark, const char *path);

/* A histogram or a table. Releases `item`, which is NULL if memory was short. */
enum status incoming_json(struct incoming *run, struct mark mark, enum value_kind kind,
                          json_t *item, struct error *err);

/* Likewise releases `value`. */
enum status incoming_setting(struct incoming *run, const char *name, json_t *value,
                             struct error *err);

/* What a program printed, in any number of lines. */
enum status incoming_output(struct incoming *run, double time_s, enum log_level level,
                            struct piece text, struct error *err);

/* Saves the lines that wait. */
enum status incoming_flush(struct incoming *run, struct error *err);

void incoming_clear(struct incoming *run);

#endif
