/* All the workers of a simulation: threads of the built-in trainer or processes of a script, in
 * this process and in any other ranks. */
#ifndef ROUNDEL_SIM_STAFF_H
#define ROUNDEL_SIM_STAFF_H

#include "sim/counter.h"
#include "sim/ranks.h"

/* What it points to must outlive the workers. */
struct staff_options {
    const struct job *job;
    char *const *command; /* NULL for the built-in trainer. */
    uint32_t count;       /* In each rank. */
    int64_t watchdog_ms;  /* 0 leaves it to the watchdog. */
    struct terminal terminal;
    struct ranks *ranks; /* Or NULL. */
};

/* In all ranks. */
uint64_t staff_size(const struct staff_options *options);

/* For the process that keeps the run. */
enum status staff_create(const struct staff_options *options, struct workforce *out,
                         struct error *err);

/* For any other rank: works for that one until the run is over. Fails only if it is cut off. */
enum status staff_serve(const struct staff_options *options, struct error *err);

#endif
