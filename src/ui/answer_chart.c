/* A series of scalars: reduced for a chart, or whole as CSV. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/cells.h"
#include "base/json_text.h"
#include "track/series.h"
#include "ui/request.h"

enum { USUAL_BUCKETS = 600, CSV_PIECE_POINTS = 32768, CSV_BLOCK_BYTES = 65536 };

/* Exact, and much faster than the shortest spelling. */
static void write_number(FILE *out, const char *before, double value)
{
    (void)fputs(before, out);
    if (isfinite(value)) {
        (void)fprintf(out, "%.17g", value);
    } else {
        json_write_number(out, value);
    }
}

static void write_point(FILE *out, const char *before, const struct point *point, enum axis axis)
{
    write_number(out, before, point_position(point, axis));
    write_number(out, ",", point->value);
    (void)fputc(']', out);
}

/* [count, non-finite count, mean, points], where the points are those that have to be drawn. */
static void write_bucket(FILE *out, const struct bucket *bucket, enum axis axis)
{
    uint64_t finite = bucket->count - bucket->non_finite;
    (void)fprintf(out, "[%" PRIu64 ",%" PRIu64, bucket->count, bucket->non_finite);
    write_number(out, ",", bucket->mean);
    if (finite > 0) {
        write_point(out, ",[", &bucket->lowest, axis);
    }
    if (finite > 1) {
        bool flat = bucket->lowest.value == bucket->highest.value && isfinite(bucket->last.value);
        write_point(out, ",[", flat ? &bucket->last : &bucket->highest, axis);
    }
    if (bucket->non_finite > 0) {
        write_point(out, ",[", &bucket->odd, axis);
    }
    (void)fputc(']', out);
}

static void write_chart(FILE *out, const struct chart *chart)
{
    const char *separator = "";
    write_number(out, "{\"from\":", chart->from);
    write_number(out, ",\"to\":", chart->to);
    (void)fputs(",\"buckets\":[", out);
    for (size_t i = 0; i < chart->bucket_count; i++) {
        if (chart->buckets[i].count > 0) {
            (void)fputs(separator, out);
            write_bucket(out, &chart->buckets[i], chart->axis);
            separator = ",";
        }
    }
    (void)fputs("]}", out);
}

enum status answer_chart(struct request *request, struct error *err)
{
    struct series_key key;
    struct chart chart = {.axis = AXIS_STEP, .from = NAN, .to = NAN};
    uint64_t count = USUAL_BUCKETS;
    TRY(request_key(request, &key, err));
    TRY(request_axis(request, &chart.axis, err));
    TRY(request_number(request, "from", &chart.from, err));
    TRY(request_number(request, "to", &chart.to, err));
    TRY(request_count(request, "buckets", LIMIT_UI_BUCKETS, &count, err));
    if (key.kind != VALUE_SCALAR || count == 0 || chart.from > chart.to) {
        return FAIL(err, STATUS_INVALID, "a chart needs scalars, buckets and a rising range");
    }
    chart.bucket_count = count;
    chart.buckets = calloc(count, sizeof *chart.buckets);
    enum status status =
        chart.buckets != NULL ? chart_fill(request->dir, &key, &chart, err) : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        write_chart(request->out, &chart);
    }
    free(chart.buckets);
    return status;
}

/* The file is made a piece at a time, as the browser takes it. */
struct download {
    struct catalog *catalog;
    json_t *lines; /* The chart's. */
    enum axis axis;
    size_t line;   /* The one that is being written, */
    uint64_t read; /* and how many of its points have been looked at. */
    char *piece;
    size_t size;
    size_t sent;
};

struct csv_line {
    const char *run;
    char dir[PATH_MAX];
    struct series_key key;
    double from;
    double to;
};

struct csv_walk {
    struct download *download;
    const struct csv_line *line;
    FILE *out;
    char *opening; /* The cells that all rows share. */
    size_t room;
};

static enum status read_line(const struct download *download, size_t index, struct csv_line *out,
                             struct error *err)
{
    int by_round = 0;
    *out = (struct csv_line){.from = -INFINITY, .to = INFINITY};
    if (json_unpack(json_array_get(download->lines, index), "{s:s, s:s, s?s, s?i, s?F, s?F}", "run",
                    &out->run, "name", &out->key.name, "site", &out->key.site, "by_round",
                    &by_round, "from", &out->from, "to", &out->to) != 0 ||
        (out->key.site != NULL && !name_is_valid(out->key.site))) {
        return FAIL(err, STATUS_INVALID, "\"lines\" does not list runs and names; check the link");
    }
    out->key.by_round = by_round != 0;
    return catalog_find(download->catalog, out->run, out->dir, err);
}

static enum status write_rows(void *context, const struct point *points, size_t count,
                              struct error *err)
{
    struct csv_walk *walk = context;
    for (const struct point *point = points; point < points + count; point++) {
        char texts[3][DOUBLE_TEXT_SIZE];
        double position = point_position(point, walk->download->axis);
        if (!(position < walk->line->from || position > walk->line->to)) {
            (void)fprintf(walk->out, "%s,%" PRId64 ",%s,%s,%s\n", walk->opening, point->step,
                          cell_number(point->value, texts[0]), cell_number(point->time_s, texts[1]),
                          isnan(point->simulated_s) ? ""
                                                    : cell_number(point->simulated_s, texts[2]));
            walk->room -= walk->room > 0;
        }
    }
    walk->download->read += count;
    return walk->room > 0 ? STATUS_OK : FAIL(err, STATUS_CANCELLED, "the piece is full");
}

static char *print_opening(const struct csv_line *line)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out == NULL) {
        return NULL;
    }
    csv_write_text(out, line->run);
    (void)fprintf(out, ",%s,", line->key.site != NULL ? line->key.site : "");
    csv_write_text(out, line->key.name);
    if (fclose(out) != 0) {
        free(text);
        return NULL;
    }
    return text;
}

static enum status write_piece(struct download *download, FILE *out, struct error *err)
{
    struct csv_line line;
    TRY(read_line(download, download->line, &line, err));
    struct csv_walk walk = {download, &line, out, print_opening(&line), CSV_PIECE_POINTS};
    if (walk.opening == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = series_points(line.dir, &line.key, download->read, write_rows, &walk, err);
    free(walk.opening);
    if (status == STATUS_OK) {
        download->line++;
        download->read = 0;
    }
    return status == STATUS_CANCELLED ? STATUS_OK : status;
}

static enum status refill(struct download *download, const char *heading, struct error *err)
{
    free(download->piece);
    download->piece = NULL;
    download->sent = download->size = 0;
    FILE *out = open_memstream(&download->piece, &download->size);
    if (out == NULL) {
        return FAIL_MEMORY(err);
    }
    (void)fputs(heading, out);
    enum status status = write_piece(download, out, err);
    bool whole = !ferror(out);
    whole = fclose(out) == 0 && whole;
    return status == STATUS_OK && !whole ? FAIL_MEMORY(err) : status;
}

/* A failure cuts the connection, so that the browser does not take a part for the whole. */
static ssize_t send_csv(void *context, uint64_t position, char *out, size_t room)
{
    struct download *download = context;
    struct error ignored;
    (void)position;
    while (download->sent == download->size) {
        if (download->line == json_array_size(download->lines)) {
            return MHD_CONTENT_READER_END_OF_STREAM;
        }
        if (refill(download, "", &ignored) != STATUS_OK) {
            return MHD_CONTENT_READER_END_WITH_ERROR;
        }
    }
    size_t size = download->size - download->sent < room ? download->size - download->sent : room;
    memcpy(out, download->piece + download->sent, size);
    download->sent += size;
    return (ssize_t)size;
}

static void download_destroy(void *context)
{
    struct download *download = context;
    json_decref(download->lines);
    free(download->piece);
    free(download);
}

static enum status begin_csv(struct request *request, struct download *download, struct error *err)
{
    struct csv_line line;
    const char *text = request_text(request, "lines");
    download->lines = json_parse(text, strlen(text), 0, NULL);
    TRY(request_axis(request, &download->axis, err));
    for (size_t i = json_array_size(download->lines); i > 1; i--) {
        TRY(read_line(download, i - 1, &line, err));
    }
    TRY(read_line(download, 0, &line, err));
    TRY(refill(download, "run,site,name,step,value,time,simulated_time\n", err));
    text_append(request->save_as, sizeof request->save_as, "%s.csv", line.key.name);
    request->type = "text/csv; charset=utf-8";
    request->response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, CSV_BLOCK_BYTES,
                                                          send_csv, download, download_destroy);
    return request->response != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

enum status answer_csv(struct request *request, struct error *err)
{
    struct download *download = calloc(1, sizeof *download);
    if (download == NULL) {
        return FAIL_MEMORY(err);
    }
    download->catalog = request->catalog;
    enum status status = begin_csv(request, download, err);
    if (status != STATUS_OK) {
        download_destroy(download);
    }
    return status;
}
