/* Files of device speeds and of availability: FedScale's pickles, or CSV. Any thread. */
#ifndef ROUNDEL_DATA_TRACES_H
#define ROUNDEL_DATA_TRACES_H

#include <stddef.h>

#include "data/devices.h"

/* Client c, from 0, has device c mod `count`. The caller frees the arrays, also on failure. */
struct speed_trace {
    struct device_speed *speeds;
    size_t count;
};

/* Both ends are online. */
struct window {
    int64_t from_ms;
    int64_t to_ms;
};

#define PERIOD_ENDLESS (INT64_C(1) << 52) /* Of windows that do not come again. */

/* A device's windows ascend, neither overlap nor touch, and lie within its period. */
struct schedule {
    int64_t period_ms;
    uint32_t first;
    uint32_t count;
};

struct availability_trace {
    struct schedule *schedules;
    size_t count;
    struct window *windows;
    size_t window_count;
};

/* `out` starts as zero. `name` is for messages. */
enum status speed_trace_parse(const char *name, const uint8_t *bytes, size_t size,
                              struct speed_trace *out, struct error *err);
enum status availability_trace_parse(const char *name, const uint8_t *bytes, size_t size,
                                     struct availability_trace *out, struct error *err);

#endif
