/* Which folder holds a series. Mostly it is the run's own. But what never leaves a site stays in
 * the site's folder, and `roundel run` keeps those inside the run's. Any thread. */
#ifndef ROUNDEL_TRACK_PLACES_H
#define ROUNDEL_TRACK_PLACES_H

#include "base/file.h"
#include "store/db.h"
#include "track/values.h"

void place_find(const char *dir, const struct series_key *key, char out[PATH_MAX]);

/* Visits the run's folder with a NULL `site`, and then each site's that has a metrics.db. */
enum status place_each(const char *dir,
                       enum status (*visit)(void *context, const char *place, const char *site,
                                            struct error *err),
                       void *context, struct error *err);

/* Like db_read on the metrics.db of `place`; `work` is not run if there is none. */
enum status place_read(const char *place,
                       enum status (*work)(void *context, struct db *db, struct error *err),
                       void *context, struct error *err);

/* Whether the name can only mean an entry of a folder. */
bool place_is_file_name(const char *name);

#endif
