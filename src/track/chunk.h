/* How metrics.db keeps a series. Each full chunk of points is one row, with a summary that lets a
 * chart pass over it. The points after the last full chunk lie in short rows without one, a row for
 * each time that they were saved, until they fill a chunk. */
#ifndef ROUNDEL_TRACK_CHUNK_H
#define ROUNDEL_TRACK_CHUNK_H

#include "base/digest.h"
#include "store/db.h"
#include "track/chart.h"

enum { CHUNK_POINTS = 512 };

struct extent {
    uint64_t placed; /* Points that have a place on the axis. */
    double low;
    double high;
};

/* All zero for no points. */
struct summary {
    struct bucket all;
    struct extent extents[AXIS_COUNT];
};

void bucket_add(struct bucket *bucket, const struct point *point);
void bucket_merge(struct bucket *bucket, const struct bucket *later);
void extent_merge(struct extent *extent, const struct extent *other);
void summary_add(struct summary *summary, const struct point *point);

/* SQLite does not notice a changed value, so each blob ends in the digest of the rest. */
#define SEAL_BYTES sizeof(struct digest)

/* `bytes` has room for SEAL_BYTES more. */
struct db_value blob_sealed(void *bytes, size_t size);

/* Copies whole units, from one to `most`, out of a sealed blob. Else STATUS_DAMAGED. */
enum status blob_unseal(const struct db_value *blob, void *out, size_t unit_bytes, size_t most,
                        size_t *out_count, struct error *err);

/* The id of the series, or 0 if there is none. */
enum status chunk_find_series(struct db *db, const struct series_key *key, int64_t *out_id,
                              struct error *err);

/* Passes `status` on, and gives damage to the database at `path` its remedy. */
enum status chunk_explain(const char *path, enum status status, struct error *err);

#endif
