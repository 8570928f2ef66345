/* A series of scalars reduced to what a chart of a given width can show. The result is exactly that
 * of sorting every point into its bucket, but most of a long series is never read. Any thread. */
#ifndef ROUNDEL_TRACK_CHART_H
#define ROUNDEL_TRACK_CHART_H

#include <stddef.h>

#include "base/error.h"
#include "track/values.h"

enum axis { AXIS_STEP, AXIS_WALL, AXIS_SIMULATED, AXIS_COUNT };

/* NaN if the point has no place on that axis. */
double point_position(const struct point *point, enum axis axis);

/* What some points come to. Of equal candidates the earliest counts. */
struct bucket {
    uint64_t count;      /* If 0, the rest is meaningless. */
    uint64_t non_finite; /* So many of them are NaN or infinite. */
    double mean;         /* Of the finite ones; NaN if there are none. */
    struct point first;  /* In the order of logging, finite or not; */
    struct point last;   /* likewise. */
    struct point lowest; /* These two need a finite point, */
    struct point highest;
    struct point odd; /* and this is the first that is not finite, if any. */
};

struct chart {
    enum axis axis;
    /* Both ends count. One that is NaN is replaced by the series' own end, and stays NaN only if
     * no point has a place on the axis. */
    double from;
    double to;
    struct bucket *buckets; /* The caller's; they get equal parts of the range. */
    size_t bucket_count;    /* At least 1. */
};

/* Fails as the calls of series.h do. */
enum status chart_fill(const char *dir, const struct series_key *key, struct chart *chart,
                       struct error *err);

#endif
