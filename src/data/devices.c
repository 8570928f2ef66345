/* Synthetic devices are stored nowhere: each follows from the seed and the client's number. */
#include "data/devices.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/limits.h"
#include "base/random.h"
#include "data/traces.h"

#define HOUR_MS (INT64_C(3600) * 1000)
#define DAY_MS (24 * HOUR_MS)

/* Round figures for phones, fitted to nothing. docs/simulation.md repeats them. */
#define MEDIAN_COMPUTE_MS 50.0
#define COMPUTE_SPREAD 0.7
#define MEDIAN_KBIT_PER_S 10000.0
#define BANDWIDTH_SPREAD 1.0
#define SHORTEST_WINDOW_MS (HOUR_MS / 6)
#define LONGEST_WINDOW_MS (4 * HOUR_MS)
enum { DAILY_WINDOWS = 3 };

struct devices {
    struct speed_trace speeds;
    struct availability_trace availability;
    bool synthetic_speeds;
    bool synthetic_availability;
    struct rng speed_stream;
    struct rng availability_stream;
};

/* A device's windows, on a clock that is `shift_ms` ahead. */
struct timetable {
    const struct window *windows;
    size_t count;
    int64_t period_ms;
    int64_t shift_ms;
    struct window made[DAILY_WINDOWS];
};

static enum status read_trace(const char *path, bool of_speeds, const struct logger *logger,
                              struct devices *devices, struct error *err)
{
    char *bytes;
    size_t size;
    TRY(file_read(path, LIMIT_TRACE_BYTES, &bytes, &size, err));
    enum status status =
        of_speeds
            ? speed_trace_parse(path, (uint8_t *)bytes, size, &devices->speeds, err)
            : availability_trace_parse(path, (uint8_t *)bytes, size, &devices->availability, err);
    free(bytes);
    TRY(status);
    log_write(logger, LOG_INFO, NULL, "%s of %zu devices from %s",
              of_speeds ? "speeds" : "availability",
              of_speeds ? devices->speeds.count : devices->availability.count, path);
    return STATUS_OK;
}

enum status devices_create(const struct devices_spec *spec, uint64_t seed,
                           const struct logger *logger, struct devices **out, struct error *err)
{
    struct devices *devices = malloc(sizeof *devices);
    if (devices == NULL) {
        return FAIL_MEMORY(err);
    }
    *devices = (struct devices){.synthetic_speeds = spec->speeds.synthetic,
                                .synthetic_availability = spec->availability.synthetic,
                                .speed_stream = rng_derive(seed, "speeds", 0),
                                .availability_stream = rng_derive(seed, "availability", 0)};
    enum status status = STATUS_OK;
    if (spec->speeds.path != NULL) {
        status = read_trace(spec->speeds.path, true, logger, devices, err);
    }
    if (status == STATUS_OK && spec->availability.path != NULL) {
        status = read_trace(spec->availability.path, false, logger, devices, err);
    }
    if (status != STATUS_OK) {
        devices_destroy(devices);
        return status;
    }
    if (spec->speeds.synthetic || spec->availability.synthetic) {
        log_write(logger, LOG_INFO, NULL,
                  "the devices' %s synthetic: drawn from the seed, and measured on no device",
                  !spec->speeds.synthetic        ? "availability is"
                  : spec->availability.synthetic ? "speeds and availability are"
                                                 : "speeds are");
    }
    *out = devices;
    return STATUS_OK;
}

void devices_destroy(struct devices *devices)
{
    if (devices != NULL) {
        free(devices->speeds.speeds);
        free(devices->availability.schedules);
        free(devices->availability.windows);
        free(devices);
    }
}

static struct rng stream_of(struct rng stream, uint32_t client)
{
    stream.state ^= client;
    return (struct rng){rng_next(&stream)};
}

struct device_speed devices_speed(const struct devices *devices, uint32_t client)
{
    if (devices->speeds.count > 0) {
        return devices->speeds.speeds[client % devices->speeds.count];
    }
    if (!devices->synthetic_speeds) {
        return (struct device_speed){0, INFINITY};
    }
    struct rng rng = stream_of(devices->speed_stream, client);
    double compute_ms = MEDIAN_COMPUTE_MS * exp(COMPUTE_SPREAD * rng_normal(&rng));
    return (struct device_speed){compute_ms,
                                 MEDIAN_KBIT_PER_S * exp(BANDWIDTH_SPREAD * rng_normal(&rng))};
}

enum { TRAINING_PASSES = 3 };

double devices_example_ms(const struct devices *devices, uint32_t client)
{
    return TRAINING_PASSES * devices_speed(devices, client).compute_ms;
}

int64_t devices_work_ms(const struct devices *devices, uint32_t client, uint64_t examples,
                        uint64_t bytes)
{
    struct device_speed speed = devices_speed(devices, client);
    double training_ms = TRAINING_PASSES * (double)examples * speed.compute_ms;
    double moving_ms = (double)bytes * 8 / 1024 * 1000 / speed.kbit_per_s;
    return (int64_t)fmin(ceil(training_ms + moving_ms), (double)LIMIT_DURATION_MS);
}

/* Below `bound`, by a product, since a million clients may be asked each round. */
static int64_t draw_ms(struct rng *rng, int64_t bound_ms)
{
    return (int64_t)((rng_next(rng) >> 32) * (uint64_t)bound_ms >> 32);
}

/* False if the client is always online. */
static bool find_timetable(const struct devices *devices, uint32_t client, struct timetable *out)
{
    const struct availability_trace *trace = &devices->availability;
    out->shift_ms = 0;
    if (trace->count > 0) {
        const struct schedule *schedule = &trace->schedules[client % trace->count];
        out->windows = trace->windows + schedule->first;
        out->count = schedule->count;
        out->period_ms = schedule->period_ms;
        return true;
    }
    if (!devices->synthetic_availability) {
        return false;
    }
    struct rng rng = stream_of(devices->availability_stream, client);
    out->windows = out->made;
    out->count = DAILY_WINDOWS;
    out->period_ms = DAY_MS;
    out->shift_ms = draw_ms(&rng, DAY_MS);
    for (int i = 0; i < DAILY_WINDOWS; i++) {
        int64_t part_ms = DAY_MS / DAILY_WINDOWS;
        int64_t length_ms =
            SHORTEST_WINDOW_MS + draw_ms(&rng, LONGEST_WINDOW_MS - SHORTEST_WINDOW_MS);
        int64_t from_ms = i * part_ms + draw_ms(&rng, part_ms - length_ms - 1);
        out->made[i] = (struct window){from_ms, from_ms + length_ms};
    }
    return true;
}

/* The first window that is not over at `phase_ms`, or the count if all are. */
static size_t find_window(const struct timetable *table, int64_t phase_ms)
{
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (table->windows[middle].to_ms < phase_ms) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

int64_t devices_next_online(const struct devices *devices, uint32_t client, int64_t now_ms)
{
    assert(now_ms >= 0);
    struct timetable table;
    if (!find_timetable(devices, client, &table)) {
        return now_ms;
    }
    if (table.count == 0) {
        return DEVICE_NEVER;
    }
    int64_t phase_ms = (now_ms + table.shift_ms) % table.period_ms;
    size_t next = find_window(&table, phase_ms);
    if (next == table.count && table.period_ms == PERIOD_ENDLESS) {
        return DEVICE_NEVER;
    }
    int64_t from_ms = next < table.count ? table.windows[next].from_ms
                                         : table.period_ms + table.windows[0].from_ms;
    return now_ms + (from_ms > phase_ms ? from_ms - phase_ms : 0);
}

bool devices_online(const struct devices *devices, uint32_t client, int64_t now_ms)
{
    return devices_next_online(devices, client, now_ms) == now_ms;
}

int64_t devices_next_offline(const struct devices *devices, uint32_t client, int64_t now_ms)
{
    assert(now_ms >= 0);
    struct timetable table;
    if (!find_timetable(devices, client, &table)) {
        return DEVICE_NEVER;
    }
    int64_t phase_ms = (now_ms + table.shift_ms) % table.period_ms;
    size_t next = find_window(&table, phase_ms);
    if (next == table.count || table.windows[next].from_ms > phase_ms) {
        return now_ms;
    }
    int64_t end_ms = table.windows[next].to_ms + 1;
    if (end_ms == table.period_ms && table.windows[0].from_ms == 0) {
        if (next == 0) {
            return DEVICE_NEVER;
        }
        end_ms += table.windows[0].to_ms + 1; /* It goes on into the next period. */
    }
    return now_ms + end_ms - phase_ms;
}
