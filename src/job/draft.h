/* A job that an importer is putting together. Private to this folder.
 *
 * Importers take each setting out of the document as they deal with it, so whatever is left over
 * gets reported. The first failure sticks, and only the end needs to look at it. */
#ifndef ROUNDEL_JOB_DRAFT_H
#define ROUNDEL_JOB_DRAFT_H

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

struct draft {
    const char *path; /* Of the file that is imported. */
    json_t *job;
    json_t *notes;    /* For the user. */
    json_t *comments; /* For the end of the job. */
    json_t *taken;    /* Keeps alive what was taken out of the document. */
    bool relays;      /* The job has to work with them. */
    enum status status;
    struct error *err;
};

void draft_from_flame(struct draft *draft, json_t *document);
void draft_from_fedscale(struct draft *draft, json_t *document);

/* JSON, or with `or_yaml` whichever the file holds. Borrowed; NULL after a failure. */
json_t *draft_load(struct draft *draft, const char *path, bool or_yaml);

/* Adds "PATH: " in front. */
void draft_refuse(struct draft *draft, const char *format, ...) PRINTF_LIKE(2, 3);
void draft_note(struct draft *draft, const char *format, ...) PRINTF_LIKE(2, 3);
void draft_comment(struct draft *draft, const char *format, ...) PRINTF_LIKE(2, 3);

/* These take over `value`, which is NULL if memory was short. The draft keeps it until the end. */
json_t *draft_keep(struct draft *draft, json_t *value);
void draft_put(struct draft *draft, json_t *map, const char *key, json_t *value);
/* `key` may have dots, as in "async.buffer". */
void draft_set(struct draft *draft, const char *key, json_t *value);

/* Sets the job's name to the nearest valid one. */
void draft_name(struct draft *draft, const char *name);

/* These remove `key` from `map`, which may be NULL, and refuse a value of another type. They give
 * NULL or the fallback if there is none, or if it is null. A number may be spelled as text. */
json_t *take_value(struct draft *draft, json_t *map, const char *key);
json_t *take_map(struct draft *draft, json_t *map, const char *key);
json_t *take_list(struct draft *draft, json_t *map, const char *key);
const char *take_text(struct draft *draft, json_t *map, const char *key, const char *fallback);
double take_number(struct draft *draft, json_t *map, const char *key, double fallback);
json_int_t take_count(struct draft *draft, json_t *map, const char *key, json_int_t fallback);

/* A number that only changes its name. A table of them ends with a row of zeros. */
struct renaming {
    const char *theirs;
    const char *ours;
    double fallback; /* Their default; NAN to set nothing then. */
};

void take_renamed(struct draft *draft, json_t *map, const struct renaming *table);

/* Notes those of the keys, up to a NULL, that `map` has, in one line. */
void leave_out(struct draft *draft, json_t *map, const char *const *keys, const char *reason);
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Notes each key that is still in `map`. `prefix` says where that is. */
void leave_rest(struct draft *draft, json_t *map, const char *prefix);

#endif
