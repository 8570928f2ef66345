/* How fast simulated clients are, and when they are online. Immutable once made; any thread.
 *
 * Clients count from 0, and any number has a device. Times are milliseconds of simulated time, from
 * 0. A query allocates nothing, and costs at most a binary search in one device's windows. */
#ifndef ROUNDEL_DATA_DEVICES_H
#define ROUNDEL_DATA_DEVICES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/log.h"

#define DEVICE_NEVER INT64_MAX

/* A file, which is FedScale's pickle or CSV; or made up from the seed; or neither. */
struct trace_spec {
    char *path;
    bool synthetic;
};

static inline bool trace_is_given(const struct trace_spec *trace)
{
    return trace->path != NULL || trace->synthetic;
}

struct devices_spec {
    struct trace_spec speeds;       /* With neither, work takes no time. */
    struct trace_spec availability; /* With neither, everyone is always online. */
};

struct device_speed {
    double compute_ms; /* To infer one example. Training on it takes three times as long. */
    double kbit_per_s; /* Each way, in units of 1,024 bits. */
};

struct devices;

/* `logger` hears where the traces come from, and that synthetic ones are made up. */
enum status devices_create(const struct devices_spec *spec, uint64_t seed,
                           const struct logger *logger, struct devices **out, struct error *err);
void devices_destroy(struct devices *devices); /* NULL is fine. */

/* Without speeds: 0 and infinity. */
struct device_speed devices_speed(const struct devices *devices, uint32_t client);

/* The time to train on one example. */
double devices_example_ms(const struct devices *devices, uint32_t client);

/* FedScale's clock: the time to train on `examples`, counted each time they are used, and to move
 * `bytes`, both ways together. Rounded up, and at most LIMIT_DURATION_MS. */
int64_t devices_work_ms(const struct devices *devices, uint32_t client, uint64_t examples,
                        uint64_t bytes);

bool devices_online(const struct devices *devices, uint32_t client, int64_t now_ms);

/* The first moment from `now_ms` on at which the client is online, or offline; or DEVICE_NEVER. */
int64_t devices_next_online(const struct devices *devices, uint32_t client, int64_t now_ms);
int64_t devices_next_offline(const struct devices *devices, uint32_t client, int64_t now_ms);

#endif
