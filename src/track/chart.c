#include "track/chart.h"

#include <math.h>
#include <string.h>

#include "track/chunk.h"
#include "track/places.h"
#include "track/series.h"

/* A series is gone through once to fill the buckets, and before that once to measure it, unless
 * both ends are given. */
struct drawing {
    const struct series_key *key;
    struct chart *chart;
    double from; /* As they were asked for. */
    double to;
    bool measuring;
    struct extent extent;
    struct db *db;
};

/* Never falls as `position` rises. Halves, so that no difference overflows. */
static size_t bucket_at(const struct chart *chart, double position)
{
    double share = (position / 2 - chart->from / 2) / (chart->to / 2 - chart->from / 2);
    double index = share * (double)chart->bucket_count;
    if (!(index > 0)) {
        return 0;
    }
    return index < (double)chart->bucket_count ? (size_t)index : chart->bucket_count - 1;
}

static enum status draw_points(void *context, const struct point *points, size_t count,
                               struct error *err)
{
    (void)err;
    struct drawing *drawing = context;
    const struct chart *chart = drawing->chart;
    for (const struct point *point = points; point < points + count; point++) {
        double position = point_position(point, chart->axis);
        if (drawing->measuring) {
            extent_merge(&drawing->extent,
                         &(struct extent){isfinite(position) ? 1 : 0, position, position});
        } else if (position >= chart->from && position <= chart->to) {
            bucket_add(&chart->buckets[bucket_at(chart, position)], point);
        }
    }
    return STATUS_OK;
}

static enum status draw_row(void *drawing, const struct db_value *row, struct error *err)
{
    struct point points[CHUNK_POINTS];
    size_t count;
    TRY(blob_unseal(&row[0], points, sizeof *points, CHUNK_POINTS, &count, err));
    return draw_points(drawing, points, count, err);
}

/* False if that takes the points themselves. */
static bool draw_summary(struct drawing *drawing, const struct summary *summary)
{
    const struct chart *chart = drawing->chart;
    const struct extent *extent = &summary->extents[chart->axis];
    if (drawing->measuring) {
        extent_merge(&drawing->extent, extent);
        return true;
    }
    if (extent->placed == 0 || !(extent->high >= chart->from && extent->low <= chart->to)) {
        return true;
    }
    size_t index = bucket_at(chart, extent->low);
    bool whole = extent->placed == summary->all.count && extent->low >= chart->from &&
                 extent->high <= chart->to && bucket_at(chart, extent->high) == index;
    if (whole) {
        bucket_merge(&chart->buckets[index], &summary->all);
    }
    return whole;
}

static enum status draw_chunk(void *context, const struct db_value *row, struct error *err)
{
    struct drawing *drawing = context;
    if (row[1].kind != DB_NULL) {
        struct summary summary;
        size_t count;
        TRY(blob_unseal(&row[1], &summary, sizeof summary, 1, &count, err));
        if (draw_summary(drawing, &summary)) {
            return STATUS_OK;
        }
    }
    return db_query(drawing->db, "SELECT points FROM chunk WHERE rowid = ?", DB_ARGS(row[0]),
                    draw_row, drawing, err);
}

static void begin(struct drawing *drawing)
{
    struct chart *chart = drawing->chart;
    memset(chart->buckets, 0, chart->bucket_count * sizeof *chart->buckets);
    chart->from = drawing->from;
    chart->to = drawing->to;
    drawing->extent = (struct extent){0};
    drawing->measuring = isnan(chart->from) || isnan(chart->to);
}

/* After each pass: whether another is needed. */
static bool go_on(struct drawing *drawing)
{
    struct chart *chart = drawing->chart;
    if (!drawing->measuring || drawing->extent.placed == 0) {
        return false;
    }
    chart->from = isnan(chart->from) ? drawing->extent.low : chart->from;
    chart->to = isnan(chart->to) ? drawing->extent.high : chart->to;
    drawing->measuring = false;
    return true;
}

static enum status draw_logged(void *context, struct db *db, struct error *err)
{
    struct drawing *drawing = context;
    int64_t id;
    drawing->db = db;
    begin(drawing);
    TRY(chunk_find_series(db, drawing->key, &id, err));
    do {
        TRY(db_query(db, "SELECT rowid, summary FROM chunk WHERE series = ? ORDER BY start",
                     DB_ARGS(db_integer(id)), draw_chunk, drawing, err));
    } while (go_on(drawing));
    return STATUS_OK;
}

enum status chart_fill(const char *dir, const struct series_key *key, struct chart *chart,
                       struct error *err)
{
    struct drawing drawing = {.key = key, .chart = chart, .from = chart->from, .to = chart->to};
    begin(&drawing);
    if (!key->by_round) {
        char place[PATH_MAX];
        place_find(dir, key, place);
        return place_read(place, draw_logged, &drawing, err);
    }
    do {
        TRY(series_points(dir, key, 0, draw_points, &drawing, err));
    } while (go_on(&drawing));
    return STATUS_OK;
}
