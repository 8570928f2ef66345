/* A pickle or a table, as device speeds and as availability. Speeds must be positive, and windows
 * in order and within their period. */
#include <math.h>

#include "data/traces.h"
#include "fuzz.h"

static void check_schedule(const struct availability_trace *trace, const struct schedule *schedule)
{
    CHECK(schedule->period_ms > 0 && schedule->first + schedule->count <= trace->window_count);
    int64_t before_ms = -2;
    for (uint32_t i = 0; i < schedule->count; i++) {
        struct window window = trace->windows[schedule->first + i];
        CHECK(window.from_ms > before_ms + 1 && window.from_ms <= window.to_ms);
        before_ms = window.to_ms;
    }
    CHECK(before_ms < schedule->period_ms);
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    struct error err;
    struct speed_trace speeds = {0};
    bool as_speeds =
        ACCEPTS(speed_trace_parse("input", bytes, size, &speeds, &err), STATUS_INVALID);
    for (size_t i = 0; as_speeds && i < speeds.count; i++) {
        struct device_speed speed = speeds.speeds[i];
        CHECK(speed.compute_ms >= 0 && isfinite(speed.compute_ms) && speed.kbit_per_s > 0);
    }
    struct availability_trace trace = {0};
    bool as_times =
        ACCEPTS(availability_trace_parse("input", bytes, size, &trace, &err), STATUS_INVALID);
    for (size_t i = 0; as_times && i < trace.count; i++) {
        check_schedule(&trace, &trace.schedules[i]);
    }
    CHECK((!as_speeds || speeds.count > 0) && (!as_times || trace.count > 0));
    free(speeds.speeds);
    free(trace.schedules);
    free(trace.windows);
    return as_speeds || as_times;
}
