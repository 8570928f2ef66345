#include "data/traces.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/text.h"
#include "data/pickle.h"
#include "data/sheet.h"

static enum status fail_empty(const char *name, struct error *err)
{
    return FAIL(err, STATUS_INVALID, "%s has no devices; check that it is the right file", name);
}

static enum status count_entries(const char *name, const struct pickle *pickle, size_t *out,
                                 struct error *err)
{
    const struct pickle_value *root = pickle_root(pickle);
    if (root->kind != PICKLE_DICT) {
        return FAIL(err, STATUS_INVALID,
                    "%s is a pickle, but not of a dict of devices; check that it is the right file",
                    name);
    }
    *out = root->count / 2;
    return *out > 0 ? STATUS_OK : fail_empty(name, err);
}

/* Entries can all be one and the same huge dict, so their size is limited before any search. */
static const struct pickle_value *field_of(const struct pickle *pickle,
                                           const struct pickle_value *entry, const char *key)
{
    return entry->count / 2 <= LIMIT_TRACE_FIELDS ? pickle_find(pickle, entry, key) : NULL;
}

static bool speed_is_valid(struct device_speed speed)
{
    return speed.compute_ms >= 0 && isfinite(speed.compute_ms) && speed.kbit_per_s > 0 &&
           isfinite(speed.kbit_per_s);
}

/* FedScale's client c, from 1, takes key c mod n, and speeds of 1 if there is no such key. */
static enum status speeds_from_pickle(const char *name, const struct pickle *pickle,
                                      struct speed_trace *out, struct error *err)
{
    TRY(count_entries(name, pickle, &out->count, err));
    out->speeds = calloc(out->count, sizeof *out->speeds);
    if (out->speeds == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < out->count; i++) {
        out->speeds[i] = (struct device_speed){1, 1};
    }
    struct pickle_cursor cursor = pickle_items(pickle, pickle_root(pickle));
    for (size_t i = 0; i < out->count; i++) {
        const struct pickle_value *key = pickle_next(&cursor);
        const struct pickle_value *entry = pickle_next(&cursor);
        struct device_speed speed;
        if (key->kind != PICKLE_INTEGER ||
            !pickle_number(field_of(pickle, entry, "computation"), &speed.compute_ms) ||
            !pickle_number(field_of(pickle, entry, "communication"), &speed.kbit_per_s) ||
            !speed_is_valid(speed)) {
            return FAIL(err, STATUS_INVALID,
                        "%s: entry %zu is no device's speed; it needs an integer key, a "
                        "\"computation\" from 0 up and a \"communication\" above 0",
                        name, i + 1);
        }
        if ((uint64_t)key->integer < out->count) {
            out->speeds[((size_t)key->integer + out->count - 1) % out->count] = speed;
        }
    }
    return STATUS_OK;
}

static enum status speeds_from_sheet(struct sheet *sheet, struct speed_trace *out,
                                     struct error *err)
{
    static const char *const keys[] = {"computation", "communication"};
    size_t columns[COUNT_OF(keys)];
    TRY(sheet_columns(sheet, keys, COUNT_OF(keys), columns, err));
    for (size_t capacity = 0;;) {
        bool found;
        struct device_speed speed;
        TRY(sheet_next(sheet, &found, err));
        if (!found) {
            return out->count > 0 ? STATUS_OK : fail_empty(sheet->name, err);
        }
        TRY(sheet_number(sheet, columns[0], keys[0], &speed.compute_ms, err));
        TRY(sheet_number(sheet, columns[1], keys[1], &speed.kbit_per_s, err));
        if (!speed_is_valid(speed)) {
            return FAIL(err, STATUS_INVALID,
                        "%s: line %zu: communication cannot be 0; give the kbit/s", sheet->name,
                        sheet->row.line);
        }
        if (out->count == LIMIT_SITES) {
            return FAIL(err, STATUS_INVALID, "%s has more than the limit of %d devices; use fewer",
                        sheet->name, LIMIT_SITES);
        }
        if (!array_reserve(&out->speeds, &capacity, out->count + 1, sizeof speed)) {
            return FAIL_MEMORY(err);
        }
        out->speeds[out->count++] = speed;
    }
}

enum status speed_trace_parse(const char *name, const uint8_t *bytes, size_t size,
                              struct speed_trace *out, struct error *err)
{
    if (pickle_is_likely(bytes, size)) {
        struct pickle *pickle;
        TRY(pickle_parse(name, bytes, size, &pickle, err));
        enum status status = speeds_from_pickle(name, pickle, out, err);
        pickle_destroy(pickle);
        return status;
    }
    struct sheet sheet;
    enum status status = sheet_open(&sheet, name, bytes, size, "computation", false, err);
    if (status == STATUS_OK) {
        status = speeds_from_sheet(&sheet, out, err);
    }
    sheet_close(&sheet);
    return status;
}

/* Windows as the file has them, in any order. */
struct sighting {
    struct window window;
    uint32_t device;
};

struct diary {
    const char *name;
    struct availability_trace *trace;
    struct sighting *sightings;
    size_t count;
    size_t capacity;
    size_t offered; /* With those that cannot occur. */
};

/* False unless it is from a millisecond to the longest duration. */
static bool to_period(double seconds, int64_t *out_ms)
{
    bool valid = seconds >= 0.001 && seconds * 1000 <= (double)LIMIT_DURATION_MS;
    *out_ms = valid ? llround(seconds * 1000) : 0;
    return valid;
}

/* Keeps the part of the window that time modulo the device's period can reach. */
static enum status add_window(struct diary *diary, uint32_t device, double from_s, double to_s,
                              struct error *err)
{
    if (diary->offered++ == LIMIT_TRACE_WINDOWS) {
        return FAIL(err, STATUS_INVALID, "%s has more than the limit of %d windows; use fewer",
                    diary->name, LIMIT_TRACE_WINDOWS);
    }
    double from_ms = fmax(round(from_s * 1000), 0);
    double to_ms = fmin(round(to_s * 1000), (double)diary->trace->schedules[device].period_ms - 1);
    if (from_ms > to_ms) {
        return STATUS_OK;
    }
    if (!array_reserve(&diary->sightings, &diary->capacity, diary->count + 1,
                       sizeof *diary->sightings)) {
        return FAIL_MEMORY(err);
    }
    diary->sightings[diary->count++] =
        (struct sighting){{(int64_t)from_ms, (int64_t)to_ms}, device};
    return STATUS_OK;
}

static int compare_windows(const void *left, const void *right)
{
    const struct window *a = left;
    const struct window *b = right;
    return (a->from_ms > b->from_ms) - (a->from_ms < b->from_ms);
}

static void merge_windows(struct schedule *schedule, struct window *windows)
{
    qsort(windows, schedule->count, sizeof *windows, compare_windows);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < schedule->count; i++) {
        if (kept == 0 || windows[i].from_ms > windows[kept - 1].to_ms + 1) {
            windows[kept++] = windows[i];
        } else if (windows[i].to_ms > windows[kept - 1].to_ms) {
            windows[kept - 1].to_ms = windows[i].to_ms;
        }
    }
    schedule->count = kept;
}

static enum status sort_diary(const struct diary *diary, struct error *err)
{
    struct availability_trace *trace = diary->trace;
    trace->windows = calloc(diary->count + 1, sizeof *trace->windows);
    if (trace->windows == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < diary->count; i++) {
        trace->schedules[diary->sightings[i].device].count++;
    }
    for (size_t i = 0; i < trace->count; i++) {
        trace->schedules[i].first = (uint32_t)trace->window_count;
        trace->window_count += trace->schedules[i].count;
        trace->schedules[i].count = 0;
    }
    for (size_t i = 0; i < diary->count; i++) {
        struct schedule *schedule = &trace->schedules[diary->sightings[i].device];
        trace->windows[schedule->first + schedule->count++] = diary->sightings[i].window;
    }
    for (size_t i = 0; i < trace->count; i++) {
        merge_windows(&trace->schedules[i], trace->windows + trace->schedules[i].first);
    }
    return STATUS_OK;
}

static enum status read_entry(struct diary *diary, const struct pickle *pickle,
                              const struct pickle_value *entry, size_t position, struct error *err)
{
    /* FedScale's client c, from 1, takes position c mod n. */
    uint32_t device = (uint32_t)((position + diary->trace->count - 1) % diary->trace->count);
    const struct pickle_value *starts = field_of(pickle, entry, "active");
    const struct pickle_value *ends = field_of(pickle, entry, "inactive");
    double period_s;
    bool valid = starts != NULL && starts->kind == PICKLE_LIST && ends != NULL &&
                 ends->kind == PICKLE_LIST && starts->count == ends->count &&
                 pickle_number(field_of(pickle, entry, "finish_time"), &period_s) &&
                 to_period(period_s, &diary->trace->schedules[device].period_ms);
    if (valid) {
        struct pickle_cursor start = pickle_items(pickle, starts);
        struct pickle_cursor end = pickle_items(pickle, ends);
        for (uint32_t i = 0; valid && i < starts->count; i++) {
            double from_s;
            double to_s;
            valid = pickle_number(pickle_next(&start), &from_s) && isfinite(from_s) &&
                    pickle_number(pickle_next(&end), &to_s) && isfinite(to_s);
            TRY(valid ? add_window(diary, device, from_s, to_s, err) : STATUS_OK);
        }
    }
    return valid ? STATUS_OK
                 : FAIL(err, STATUS_INVALID,
                        "%s: entry %zu is no device's availability; it needs lists \"active\" and "
                        "\"inactive\" with as many seconds each, and a \"finish_time\" above 0 and "
                        "within 366 days",
                        diary->name, position + 1);
}

static enum status availability_from_pickle(struct diary *diary, const struct pickle *pickle,
                                            struct error *err)
{
    struct availability_trace *trace = diary->trace;
    TRY(count_entries(diary->name, pickle, &trace->count, err));
    trace->schedules = calloc(trace->count, sizeof *trace->schedules);
    if (trace->schedules == NULL) {
        return FAIL_MEMORY(err);
    }
    struct pickle_cursor cursor = pickle_items(pickle, pickle_root(pickle));
    for (size_t position = 0; position < trace->count; position++) {
        (void)pickle_next(&cursor);
        TRY(read_entry(diary, pickle, pickle_next(&cursor), position, err));
    }
    return STATUS_OK;
}

enum { CLIENT, ACTIVE, INACTIVE, FINISH_TIME, WINDOW_COLUMNS };
static const char *const window_keys[] = {"client", "active", "inactive"};

static enum status read_period(struct sheet *sheet, size_t column, struct schedule *schedule,
                               struct error *err)
{
    double seconds = 0;
    int64_t period_ms = PERIOD_ENDLESS;
    bool repeats = csv_cell(&sheet->row, column)[0] != '\0';
    TRY(repeats ? sheet_number(sheet, column, "finish_time", &seconds, err) : STATUS_OK);
    if ((repeats && !to_period(seconds, &period_ms)) ||
        (schedule->period_ms != 0 && schedule->period_ms != period_ms)) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu: finish_time cannot be \"%.40s\"; use seconds above 0 and within "
                    "366 days, the same in all of a client's rows",
                    sheet->name, sheet->row.line, csv_cell(&sheet->row, column));
    }
    schedule->period_ms = period_ms;
    return STATUS_OK;
}

static enum status read_row(struct diary *diary, struct sheet *sheet, const size_t *columns,
                            uint32_t device, struct error *err)
{
    double seconds[WINDOW_COLUMNS];
    TRY(read_period(sheet, columns[FINISH_TIME], &diary->trace->schedules[device], err));
    if (csv_cell(&sheet->row, columns[ACTIVE])[0] == '\0' &&
        csv_cell(&sheet->row, columns[INACTIVE])[0] == '\0') {
        return STATUS_OK; /* How a device that is never online gets a row. */
    }
    TRY(sheet_number(sheet, columns[ACTIVE], "active", &seconds[ACTIVE], err));
    TRY(sheet_number(sheet, columns[INACTIVE], "inactive", &seconds[INACTIVE], err));
    if (seconds[ACTIVE] > seconds[INACTIVE]) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu: the window ends before it starts; give one that passes "
                    "finish_time as two rows",
                    sheet->name, sheet->row.line);
    }
    return add_window(diary, device, seconds[ACTIVE], seconds[INACTIVE], err);
}

static enum status availability_from_sheet(struct diary *diary, struct sheet *sheet, json_t *known,
                                           struct error *err)
{
    struct availability_trace *trace = diary->trace;
    size_t columns[WINDOW_COLUMNS];
    TRY(sheet_columns(sheet, window_keys, COUNT_OF(window_keys), columns, err));
    columns[FINISH_TIME] = sheet_column(sheet, "finish_time");
    for (size_t capacity = 0;;) {
        bool found;
        uint32_t device;
        TRY(sheet_next(sheet, &found, err));
        if (!found) {
            return trace->count > 0 ? STATUS_OK : fail_empty(sheet->name, err);
        }
        TRY(sheet_identify(sheet, columns[CLIENT], "client", known, &device, err));
        if (!array_reserve(&trace->schedules, &capacity, device + 1, sizeof *trace->schedules)) {
            return FAIL_MEMORY(err);
        }
        if (device == trace->count) {
            trace->schedules[trace->count++] = (struct schedule){0};
        }
        TRY(read_row(diary, sheet, columns, device, err));
    }
}

enum status availability_trace_parse(const char *name, const uint8_t *bytes, size_t size,
                                     struct availability_trace *out, struct error *err)
{
    struct diary diary = {.name = name, .trace = out};
    enum status status;
    if (pickle_is_likely(bytes, size)) {
        struct pickle *pickle;
        TRY(pickle_parse(name, bytes, size, &pickle, err));
        status = availability_from_pickle(&diary, pickle, err);
        pickle_destroy(pickle);
    } else {
        struct sheet sheet;
        json_t *known = json_object();
        status = sheet_open(&sheet, name, bytes, size, "inactive", false, err);
        if (status == STATUS_OK) {
            status = known != NULL ? availability_from_sheet(&diary, &sheet, known, err)
                                   : FAIL_MEMORY(err);
        }
        sheet_close(&sheet);
        json_decref(known);
    }
    if (status == STATUS_OK) {
        status = sort_diary(&diary, err);
    }
    free(diary.sightings);
    return status;
}
