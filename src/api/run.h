/* The inside of a struct roundel_run, for the site that has one and for the Python module. */
#ifndef ROUNDEL_API_RUN_H
#define ROUNDEL_API_RUN_H

#include "roundel.h"
#include "track/recorder.h"

/* A program's callback for log lines. Without one they go to standard error. */
struct listener {
    roundel_log_fn *log;
    void *context;
};

/* A logger's `write`, whose context is a listener. */
void listener_tell(void *context, enum log_level level, const char *site, const char *line);

struct roundel_run {
    struct tracker *tracker;
    struct mark origin; /* The site and the simulated time of all that is logged. */
    struct listener listener;

    /* These are only for a run of its own. */
    struct recorder *recorder;
    struct roundel_run *next;
};

static inline struct mark run_mark(const struct roundel_run *run, const char *name, int64_t step)
{
    struct mark mark = run->origin;
    mark.name = name;
    mark.step = step;
    return mark;
}

/* roundel_run_close, for any ending. */
void run_close_as(struct roundel_run *run, enum run_state state, const char *reason);

#endif
