/* Writers differ. PyTorch gives scalars, images and histograms fields of their own; TensorFlow 2,
 * and so Keras, writes every value as an array, and names the plugin that shows it. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "exchange/events.h"
#include "exchange/incoming.h"
#include "store/listing.h"
#include "track/scrub.h"

#define MALFORMED "not in a form that can be read"

struct reading {
    struct incoming *run;
    json_t *plugins; /* By name, for some writers say it only with the first value. */
    struct buffer event;
    uint64_t event_count;
};

struct folder {
    struct reading *reading;
    const char *path;
    const char *prefix; /* For its tags: the way here, with a slash. */
    unsigned depth;
};

static bool piece_is(struct piece piece, const char *text)
{
    return piece.size == strlen(text) && memcmp(piece.bytes, text, piece.size) == 0;
}

static void append_piece(char out[NAME_ROOM], struct piece piece)
{
    if (piece.size > 0) {
        text_append(out, NAME_ROOM, "%.*s", (int)piece.size, (const char *)piece.bytes);
    }
}

/* The numbers of an array, from its raw bytes or from the list for its type. */
struct numbers {
    uint64_t dtype;
    struct piece raw;
    struct proto_list list;
};

static struct numbers numbers_of(struct piece array)
{
    static const struct proto_list lists[] = {
        [DT_FLOAT] = {.number = ARRAY_FLOATS, .type = PROTO_FIXED32},
        [DT_DOUBLE] = {.number = ARRAY_DOUBLES, .type = PROTO_FIXED64},
        [DT_INT32] = {.number = ARRAY_INT32S, .type = PROTO_VARINT},
        [DT_INT64] = {.number = ARRAY_INT64S, .type = PROTO_VARINT},
    };
    struct numbers numbers = {.dtype = proto_find(array, ARRAY_DTYPE).integer};
    if (numbers.dtype < COUNT_OF(lists) && lists[numbers.dtype].number != 0) {
        numbers.list = lists[numbers.dtype];
        numbers.list.message = array;
        numbers.raw = proto_find(array, ARRAY_CONTENT).bytes;
    }
    return numbers;
}

static bool take_number(struct numbers *numbers, double *out)
{
    struct proto_field field;
    bool narrow = numbers->dtype == DT_FLOAT || numbers->dtype == DT_INT32;
    if (!proto_take_value(&numbers->raw, narrow ? PROTO_FIXED32 : PROTO_FIXED64, &field) &&
        !proto_list_take(&numbers->list, &field)) {
        return false;
    }
    if (field.type != PROTO_VARINT) {
        memcpy(&field.integer, field.bytes.bytes, field.bytes.size);
    }
    *out = numbers->dtype == DT_INT32   ? (double)(int32_t)field.integer
           : numbers->dtype == DT_INT64 ? (double)(int64_t)field.integer
                                        : field.real;
    return true;
}

/* Bins in the making. Empty ones at either end are dropped, as TensorBoard does. */
struct bins {
    json_t *edges;
    json_t *counts;
    size_t filled; /* Up to the last that is not empty. */
    bool malformed;
    bool failed;
};

static void add_bin(struct bins *bins, double low, double high, double count)
{
    bool first = json_array_size(bins->counts) == 0;
    bins->malformed = bins->malformed || !isfinite(low) || !isfinite(high) || !isfinite(count) ||
                      json_array_size(bins->counts) == LIMIT_IMPORT_CELLS;
    if (bins->malformed || (first && count == 0)) {
        return;
    }
    if ((first && json_array_append_new(bins->edges, json_real(low)) != 0) ||
        json_array_append_new(bins->edges, json_real(high)) != 0 ||
        json_array_append_new(bins->counts, json_real(count)) != 0) {
        bins->failed = true;
    }
    bins->filled = count != 0 ? json_array_size(bins->counts) : bins->filled;
}

/* Each limit is a bin's upper edge, and the outermost may be infinite. */
static void read_limits(struct bins *bins, struct piece histogram)
{
    struct proto_list limits = {.message = histogram, .number = BINS_LIMITS, .type = PROTO_FIXED64};
    struct proto_list counts = {.message = histogram, .number = BINS_COUNTS, .type = PROTO_FIXED64};
    double low = proto_find(histogram, BINS_MIN).real;
    double max = proto_find(histogram, BINS_MAX).real;
    for (struct proto_field limit, count;
         proto_list_take(&limits, &limit) && proto_list_take(&counts, &count);) {
        double high = fmax(low, fmin(limit.real, max));
        add_bin(bins, low, high, count.real);
        low = high;
    }
}

static void read_triples(struct bins *bins, struct piece array)
{
    struct numbers numbers = numbers_of(array);
    for (double low, high, count; take_number(&numbers, &low) && take_number(&numbers, &high) &&
                                  take_number(&numbers, &count);) {
        add_bin(bins, low, high, count);
    }
}

static enum status read_histogram(struct incoming *run, struct mark mark, struct piece message,
                                  void (*read)(struct bins *bins, struct piece message),
                                  struct error *err)
{
    struct bins bins = {.edges = json_array(), .counts = json_array()};
    read(&bins, message);
    for (size_t size = json_array_size(bins.counts); size > bins.filled; size--) {
        json_array_remove(bins.counts, size - 1);
        json_array_remove(bins.edges, size);
    }
    json_t *item =
        json_pack("{so so si}", "edges", bins.edges, "counts", bins.counts, "non_finite", 0);
    if (bins.failed || bins.malformed || bins.filled == 0) {
        json_decref(item);
        omissions_add(&run->omissions, "histogram", mark.name, "empty, or " MALFORMED);
        return bins.failed ? FAIL_MEMORY(err) : STATUS_OK;
    }
    return incoming_json(run, mark, VALUE_HISTOGRAM, item, err);
}

static struct proto_list strings_of(struct piece array)
{
    return (struct proto_list){.message = array, .number = ARRAY_STRINGS, .type = PROTO_BYTES};
}

/* The width and height come first. Further images of a step get series of their own. */
static void read_images(struct incoming *run, struct mark mark, struct piece array)
{
    struct proto_list strings = strings_of(array);
    const char *tag = mark.name;
    struct proto_field image;
    for (int index = -2; proto_list_take(&strings, &image); index++) {
        char name[NAME_ROOM + 16];
        (void)snprintf(name, sizeof name, "%s/%d", tag, index);
        mark.name = index > 0 ? name : tag;
        if (index >= 0) {
            incoming_item(run, mark, VALUE_IMAGE, image.bytes);
        }
    }
}

/* Its first row names the columns. */
static enum status read_table(struct incoming *run, struct mark mark, struct piece array,
                              uint64_t width, struct error *err)
{
    struct proto_list strings = strings_of(array);
    json_t *columns = json_array();
    json_t *rows = json_array();
    json_t *row = columns;
    bool whole = true;
    struct proto_field cell;
    for (uint64_t index = 0; whole && proto_list_take(&strings, &cell); index++) {
        if (index == LIMIT_IMPORT_CELLS) {
            json_decref(columns);
            json_decref(rows);
            omissions_add(&run->omissions, "table", mark.name, "too many cells");
            return STATUS_OK;
        }
        if (index > 0 && index % width == 0) {
            row = json_array();
            whole = json_array_append_new(rows, row) == 0;
        }
        whole = whole &&
                json_array_append_new(row, scrub_string(cell.bytes.bytes, cell.bytes.size)) == 0;
    }
    json_t *table = json_pack("{so so}", "columns", columns, "rows", rows);
    if (!whole) {
        json_decref(table);
    }
    return incoming_json(run, mark, VALUE_TABLE, whole ? table : NULL, err);
}

static enum status read_text(struct incoming *run, struct mark mark, struct piece array,
                             struct error *err)
{
    struct proto_list dimensions = {.message = proto_find(array, ARRAY_SHAPE).bytes,
                                    .number = SHAPE_DIMENSION,
                                    .type = PROTO_BYTES};
    struct proto_field field;
    size_t rank = 0;
    uint64_t width = 0;
    for (; proto_list_take(&dimensions, &field); rank++) {
        width = proto_find(field.bytes, DIMENSION_SIZE).integer;
    }
    if (rank == 2 && width > 0) {
        return read_table(run, mark, array, width, err);
    }
    for (struct proto_list strings = strings_of(array); proto_list_take(&strings, &field);) {
        incoming_item(run, mark, VALUE_TEXT, field.bytes);
    }
    return STATUS_OK;
}

/* Every number is a double there, so a whole one is taken for an integer. */
static json_t *read_hparam(struct piece value)
{
    struct proto_field field;
    if (!proto_take(&value, &field)) {
        return json_null();
    }
    if (field.number == HPARAM_NUMBER) {
        char text[DOUBLE_TEXT_SIZE];
        if (fabs(field.real) < 1e15 && field.real == floor(field.real)) {
            return json_integer((json_int_t)field.real);
        }
        return isfinite(field.real) ? json_real(field.real)
                                    : json_string(text_from_double(field.real, text));
    }
    if (field.number == HPARAM_STRING) {
        return scrub_string(field.bytes.bytes, field.bytes.size);
    }
    return field.number == HPARAM_BOOLEAN ? json_boolean(field.integer != 0) : json_null();
}

static enum status read_hparams(struct incoming *run, struct piece content, struct error *err)
{
    struct proto_list hparams = {.message = proto_find(content, HPARAMS_SESSION_START).bytes,
                                 .number = SESSION_HPARAM,
                                 .type = PROTO_BYTES};
    for (struct proto_field hparam; proto_list_take(&hparams, &hparam);) {
        char name[NAME_ROOM] = "";
        append_piece(name, proto_find(hparam.bytes, HPARAM_NAME).bytes);
        TRY(incoming_setting(run, name, read_hparam(proto_find(hparam.bytes, HPARAM_VALUE).bytes),
                             err));
    }
    return STATUS_OK;
}

static enum status read_array(struct incoming *run, struct mark mark, char *name,
                              struct piece array, const char *plugin, struct error *err)
{
    static const char suffix[] = "/text_summary"; /* PyTorch adds it. */
    size_t length = strlen(name);
    struct numbers numbers = numbers_of(array);
    double value;
    if (strcmp(plugin, "text") == 0) {
        if (length >= sizeof suffix && strcmp(name + length - strlen(suffix), suffix) == 0) {
            name[length - strlen(suffix)] = '\0';
        }
        return read_text(run, mark, array, err);
    }
    if (strcmp(plugin, "histograms") == 0) {
        return read_histogram(run, mark, array, read_triples, err);
    }
    if (strcmp(plugin, "images") == 0) {
        read_images(run, mark, array);
    } else if (strcmp(plugin, "scalars") != 0) {
        omissions_add(&run->omissions, "value", name, NO_COUNTERPART);
    } else if (take_number(&numbers, &value)) {
        incoming_scalar(run, mark, value);
    } else {
        omissions_add(&run->omissions, "scalar", name, MALFORMED);
    }
    return STATUS_OK;
}

static enum status read_datum(const struct folder *folder, struct mark mark, struct piece datum,
                              struct error *err)
{
    struct reading *reading = folder->reading;
    char name[NAME_ROOM];
    text_copy(name, sizeof name, folder->prefix);
    append_piece(name, proto_find(datum, DATUM_TAG).bytes);
    mark.name = name;
    struct proto_field field = proto_find(datum, DATUM_SIMPLE);
    if (field.type == PROTO_FIXED32) {
        incoming_scalar(reading->run, mark, field.real);
        return STATUS_OK;
    }
    field = proto_find(datum, DATUM_IMAGE);
    if (field.type == PROTO_BYTES) {
        incoming_item(reading->run, mark, VALUE_IMAGE,
                      proto_find(field.bytes, IMAGE_ENCODED).bytes);
        return STATUS_OK;
    }
    field = proto_find(datum, DATUM_HISTOGRAM);
    if (field.type == PROTO_BYTES) {
        return read_histogram(reading->run, mark, field.bytes, read_limits, err);
    }
    struct piece plugin =
        proto_find(proto_find(datum, DATUM_METADATA).bytes, METADATA_PLUGIN).bytes;
    struct piece named = proto_find(plugin, PLUGIN_NAME).bytes;
    if (piece_is(named, "hparams")) {
        return read_hparams(reading->run, proto_find(plugin, PLUGIN_CONTENT).bytes, err);
    }
    char kind[NAME_ROOM] = "";
    const char *known = json_string_value(json_object_get(reading->plugins, name));
    if (named.size > 0) {
        append_piece(kind, named);
    } else if (known != NULL) {
        text_copy(kind, sizeof kind, known);
    }
    if (known == NULL && named.size > 0 && json_object_size(reading->plugins) < LIMIT_SERIES &&
        json_object_set_new_nocheck(reading->plugins, name, json_string_nocheck(kind)) != 0) {
        return FAIL_MEMORY(err);
    }
    return read_array(reading->run, mark, name, proto_find(datum, DATUM_TENSOR).bytes, kind, err);
}

static enum status read_event(const struct folder *folder, const char *path, struct error *err)
{
    struct reading *reading = folder->reading;
    struct piece event = {reading->event.bytes, reading->event.size};
    struct mark mark = {.step = (int64_t)proto_find(event, EVENT_STEP).integer,
                        .time_s = proto_find(event, EVENT_WALL_TIME).real};
    struct proto_list data = {.message = proto_find(event, EVENT_SUMMARY).bytes,
                              .number = SUMMARY_VALUE,
                              .type = PROTO_BYTES};
    reading->event_count++;
    if (proto_find(event, EVENT_GRAPH).type == PROTO_BYTES) {
        omissions_add(&reading->run->omissions, "graph", path, NO_COUNTERPART);
    }
    for (struct proto_field datum; proto_list_take(&data, &datum);) {
        TRY(read_datum(folder, mark, datum.bytes, err));
    }
    return STATUS_OK;
}

static enum status read_file(const struct folder *folder, const char *path, struct error *err)
{
    struct omissions *omissions = &folder->reading->run->omissions;
    FILE *in = fopen(path, "re");
    if (in == NULL) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    enum status status = STATUS_OK;
    enum event_outcome outcome = EVENT_READ;
    while (status == STATUS_OK && outcome != EVENT_END && outcome != EVENT_CUT) {
        status = event_read(in, path, &folder->reading->event, &outcome, err);
        if (status == STATUS_OK && outcome == EVENT_READ) {
            status = read_event(folder, path, err);
        } else if (outcome == EVENT_SKIPPED) {
            omissions_add(omissions, "record", path, "damaged, or past the limit");
        } else if (outcome == EVENT_CUT) {
            omissions_add(omissions, "file ending", path,
                          "cut off or damaged; all before it was read");
        }
    }
    (void)fclose(in);
    return status;
}

/* A file's name begins with its time, so they come in order. No link leads to a folder. */
static enum status read_entry(void *context, const char *name, struct error *err)
{
    const struct folder *outer = context;
    char path[PATH_MAX];
    struct stat info;
    TRY(path_join(path, outer->path, name, err));
    if (name[0] == '.' || lstat(path, &info) != 0) {
        return STATUS_OK;
    }
    if (!S_ISDIR(info.st_mode)) {
        bool wanted = strstr(name, EVENTS_SIGN) != NULL && stat(path, &info) == 0;
        return wanted && S_ISREG(info.st_mode) ? read_file(outer, path, err) : STATUS_OK;
    }
    if (outer->depth == LIMIT_SEARCH_DEPTH) {
        omissions_add(&outer->reading->run->omissions, "folder", path, "too deep");
        return STATUS_OK;
    }
    char prefix[NAME_ROOM] = "";
    text_append(prefix, sizeof prefix, "%s%s/", outer->prefix, name);
    return listing_each(path, read_entry,
                        &(struct folder){outer->reading, path, prefix, outer->depth + 1}, err);
}

/* The run is called after the folder. */
static void name_run(struct incoming *run, const char *folder)
{
    char real[PATH_MAX];
    if (realpath(folder, real) != NULL) {
        text_clean(run->name, sizeof run->name, strrchr(real, '/') + 1);
    }
}

enum status import_tensorboard(struct incoming *run, const char *path, struct error *err)
{
    struct stat info;
    char parent[PATH_MAX];
    bool is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    path_parent(parent, path);
    name_run(run, is_folder ? path : parent);
    struct reading reading = {.run = run, .plugins = json_object()};
    struct folder folder = {&reading, path, "", 0};
    enum status status =
        is_folder ? listing_each(path, read_entry, &folder, err) : read_file(&folder, path, err);
    json_decref(reading.plugins);
    free(reading.event.bytes);
    if (status == STATUS_OK && reading.event_count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s has no TensorBoard events, and is no ClearML session; name a folder with "
                    "*" EVENTS_SIGN "* files or an offline zip, or for a job leave out --dir",
                    path);
    }
    return status;
}
