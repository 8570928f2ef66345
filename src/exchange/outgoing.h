/* A run as the targets of an export see it, and those targets. One thread at a time. */
#ifndef ROUNDEL_EXCHANGE_OUTGOING_H
#define ROUNDEL_EXCHANGE_OUTGOING_H

#include "base/digest.h"
#include "base/piece.h"
#include "exchange/exchange.h"
#include "exchange/omissions.h"
#include "track/runs.h"
#include "track/values.h"

struct outgoing {
    const char *dir;
    struct run_card card;
    /* These two stay the same when the run grows, moves, is copied or is renamed. */
    double born_s;
    char id[DIGEST_TEXT_SIZE];
    json_t *config; /* For a federation also the job's main settings, under "job". */
    json_t *record; /* As run_record_read gives it. */
    const struct logger *notes;
    struct omissions omissions;
    struct exchange_outcome *outcome;
};

/* Each gets what follows the colon. */
enum status export_tensorboard(struct outgoing *run, const char *folder, struct error *err);
enum status export_mlflow(struct outgoing *run, const char *url, struct error *err);
enum status export_clearml(struct outgoing *run, const char *path, struct error *err);

/* Room for a series' name with its site, and for what tells it from another. */
enum { OUTGOING_NAME_SIZE = 300 };

/* Makes a name fit a target, in place. It leaves at least one character. */
typedef void name_mend(char *name);

/* Mends `name`, and ends it in a digest of `identity` if `taken`, a set to which it is then added,
 * has it already. `mend` may be NULL. */
enum status outgoing_claim(json_t *taken, name_mend *mend, const char *identity,
                           char name[OUTGOING_NAME_SIZE], struct error *err);

struct outgoing_value {
    const struct series_key *key;
    const char *name; /* With its site, and that of no other series. */
    uint64_t index;
    struct point point;
    struct piece item; /* Unless it is a scalar. A NUL follows. */
};

struct outgoing_visitor {
    name_mend *mend;
    enum status (*value)(void *context, const struct outgoing_value *value, struct error *err);
    void *context;
    /* What the target has already, as noted by outgoing_note; or NULL. */
    const json_t *delivered;
    const char *const *reserved; /* Names that no series gets, up to a NULL; or NULL. */
};

/* Visits all values but artifacts and those delivered, each series in order. STATUS_MISMATCH,
 * perhaps after some visits, if the run no longer has what was delivered, as after a repair. */
enum status outgoing_values(struct outgoing *run, const struct outgoing_visitor *visitor,
                            struct error *err);

/* Notes in the object `delivered` one more point of a series. */
enum status outgoing_note(json_t *delivered, const char *name, const struct point *point,
                          struct error *err);

/* How many it has noted. */
uint64_t outgoing_noted(const json_t *delivered, const char *name);

struct outgoing_file {
    const char *name; /* A relative path, and that of no other file. */
    int fd;
    uint64_t size;
    double changed_s;
};

typedef enum status file_visit(void *context, const struct outgoing_file *file, struct error *err);

/* Visits a federation's models, and the artifacts. */
enum status outgoing_files(struct outgoing *run, name_mend *mend, file_visit *visit, void *context,
                           struct error *err);

/* The config without nested objects, their keys joined by `separator`. The caller releases it. */
enum status outgoing_settings(const struct outgoing *run, char separator, json_t **out,
                              struct error *err);

/* A string as it is, and anything else as JSON. The caller frees it. NULL if memory is short. */
char *outgoing_text(const json_t *value);

int64_t outgoing_milliseconds(double time_s);

/* A file without a name, in `dir`. The caller closes it. */
enum status outgoing_scratch(const char *dir, FILE **out, struct error *err);

#endif
