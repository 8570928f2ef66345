/* All the workers of a simulation: threads of the built-in trainer, or processes of a script. */
#ifndef ROUNDEL_SIM_STAFF_H
#define ROUNDEL_SIM_STAFF_H

#include "sim/counter.h"

/* What it points to must outlive the workers. */
struct staff_options {
    const struct job *job;
    char *const *command; /* NULL for the built-in trainer. */
    uint32_t count;
    int64_t watchdog_ms; /* 0 leaves it to the watchdog. */
    struct terminal terminal;
};

enum status staff_create(const struct staff_options *options, struct workforce *out,
                         struct error *err);

#endif
