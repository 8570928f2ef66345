/* Writes entries into a folder's metrics.db, as chunk.h lays it out. One thread at a time. */
#ifndef ROUNDEL_TRACK_ARCHIVE_H
#define ROUNDEL_TRACK_ARCHIVE_H

#include "base/error.h"
#include "track/queue.h"

struct archive;

/* Makes the database if there is none. */
enum status archive_open(const char *dir, struct archive **out, struct error *err);
void archive_close(struct archive *archive); /* NULL is fine. */

/* Saves a few megabytes from the start of `queue` in one transaction, and releases them. Entries
 * of a batch that were saved before are passed over. `*out_crowded` is set if a value was dropped
 * because the run has LIMIT_SERIES. After a failure nothing is saved; close the archive. */
enum status archive_save(struct archive *archive, struct queue *queue, bool *out_crowded,
                         struct error *err);

#endif
