/* The Python process that runs a job's own code, and the line to it. Every wait has a timer and
 * says what it is for, and what the process prints goes to the log. One thread at a time. */
#ifndef ROUNDEL_NODE_OWN_CHILD_H
#define ROUNDEL_NODE_OWN_CHILD_H

#include <stdatomic.h>
#include <sys/types.h>

#include "base/blob.h"
#include "base/clock.h"
#include "base/lines.h"
#include "base/log.h"

/* Zero it, and set the first three. */
struct own_child {
    struct logger logger;
    int64_t patience_ms;   /* For one task. */
    atomic_bool cancelled; /* Any thread may set it. Every wait then gives STATUS_CANCELLED. */

    pid_t pid; /* 0 unless it has been started. */
    int line_fd;
    int output_fd;
    struct line_splitter output;
    char task[512];
    struct awake_clock clock;
    int64_t began_ms;
    int64_t remind_ms;
};

/* Runs own_host.py with $ROUNDEL_PYTHON, or else python3. The process is killed if the calling
 * thread ends first. */
enum status own_child_start(struct own_child *child, struct error *err);

/* Ends the process, if there is one, and all in its process group. An idle one gets a moment to
 * close its files. */
void own_child_stop(struct own_child *child, bool idle);

/* Names what the next waits are for, as in "the strategy a.py:B", and starts their timer. */
void own_child_begin(struct own_child *child, const char *format, ...) PRINTF_LIKE(2, 3);

/* All of the bytes. After a failure the process can only be stopped. */
struct sink own_child_sink(struct own_child *child);
enum status own_child_read(struct own_child *child, void *out, size_t size, struct error *err);

/* Logs what the process has printed so far. */
void own_child_flush(struct own_child *child);

#endif
