/* One worker's place at the desk, which may be in another process. It belongs to the thread that
 * looks after that worker. */
#ifndef ROUNDEL_SIM_COUNTER_H
#define ROUNDEL_SIM_COUNTER_H

#include <stdatomic.h>

#include "node/parcel.h"
#include "sim/desk.h"
#include "sim/watchdog.h"

enum line_kind {
    LINE_OUTPUT, /* That a script has printed. */
    LINE_ERROR,
    LINE_UNSHOWN,      /* Likewise, but only for the run's log. */
    LINE_WARNING,      /* Our own. */
    LINE_LAST_FAILURE, /* That a worker has failed after taking the final model. */
};

struct counter_calls {
    /* As desk_take and desk_hand_in. */
    const struct client_task *(*take)(void *self, int64_t timeout_ms);
    void (*hand_in)(void *self, const struct client_result *result);
    struct terms (*terms)(void *self);
    void (*say)(void *self, enum line_kind kind, const char *name, const char *line);
    /* What a script has logged; see track/entry.h. */
    void (*record)(void *self, const void *entries, size_t size);
    void (*abort)(void *self, enum status status, const char *reason);
};

struct counter {
    const struct counter_calls *calls;
    void *self;
    struct arena *arena; /* For updates. */
};

/* The terminal of the process that has the desk. Any thread. */
struct terminal {
    void (*print)(void *context, const char *name, bool is_error, const char *line);
    bool (*is_interrupted)(void);
    void *context;
    atomic_uint *last_failures; /* Counts those lines. */
};

/* What all counters of one desk share. */
struct office {
    struct desk *desk;
    struct watchdog watchdog;
    struct terminal terminal;
};

/* A counter in the desk's own process. Zero it, and set `office`. */
struct local_counter {
    struct office *office;
    const struct client_task *task; /* While it owes a result. */
    struct client_task latest;      /* Without its pointers. */
    int64_t taken_ms;
};

struct counter counter_at_desk(struct local_counter *local);

#endif
