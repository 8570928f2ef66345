/* Reading what a run has logged, and the metrics of its rounds, in one way. Any thread of any
 * process. Nothing is open while a visitor runs, and its failure ends the visit and is passed on.
 * STATUS_DAMAGED names the file. A key that the run lacks is a series without points. */
#ifndef ROUNDEL_TRACK_SERIES_H
#define ROUNDEL_TRACK_SERIES_H

#include <stddef.h>

#include "base/error.h"
#include "track/values.h"

struct series_info {
    struct series_key key;
    uint64_t count;
    struct point last;
};

enum series_scope {
    SERIES_OWN,    /* Those without a site. */
    SERIES_LOGGED, /* All but those by round. */
    SERIES_ALL,    /* Reads every result of every round. */
};

typedef enum status series_visit(void *context, const struct series_info *info, struct error *err);

/* Those by round come first, and then the others in the order of their first points. */
enum status series_list(const char *dir, enum series_scope scope, series_visit *visit,
                        void *context, struct error *err);

typedef enum status points_visit(void *context, const struct point *points, size_t count,
                                 struct error *err);

/* Visits the points of a series of any kind exactly, a batch at a time, leaving out the first
 * `skip`. A series only ever grows at its end, unless `roundel repair` undoes rounds. */
enum status series_points(const char *dir, const struct series_key *key, uint64_t skip,
                          points_visit *visit, void *context, struct error *err);

/* The text, image, histogram or table at point `index`, counted from 0, with a NUL after it. The
 * caller frees `*out`. STATUS_NOT_FOUND if there is none. */
enum status series_item(const char *dir, const struct series_key *key, uint64_t index, char **out,
                        size_t *out_size, struct error *err);

/* Opens a regular file inside the run folder, whatever the key says, and follows no link. The
 * caller closes `*out_fd`. STATUS_NOT_FOUND if there is none. */
enum status series_artifact(const char *dir, const struct series_key *key, int *out_fd,
                            uint64_t *out_size, struct error *err);

/* "image/png", "image/jpeg" or "image/gif" by the first bytes; NULL for anything else. */
const char *image_type(const void *bytes, size_t size);

#endif
