/* A worker in another rank than the desk. There it has a counter like any other; at rank 0, a
 * thread stands at the desk for it. Each call belongs to the thread of its worker. */
#ifndef ROUNDEL_SIM_REMOTE_H
#define ROUNDEL_SIM_REMOTE_H

#include "sim/counter.h"
#include "sim/mpi.h"

/* At rank 0: passes tasks and results on until the worker has left. If MPI breaks off, it fails the
 * run, so that no client is lost with a rank. */
void remote_stand_in(const struct route *route, const struct counter *counter);

/* At the worker's rank. Zero it, and set `route`. */
struct remote_counter {
    struct route route;
    struct arena arena;
    struct buffer inbox;
    struct blob *frozen;
    struct blob *weights;
    struct client_task task;
    struct terms terms;
    int64_t asked_ms; /* For a task that has not come yet; or 0. */
    bool fresh;       /* `task` has come, and has not been taken. */
    bool ended;
};

/* If MPI breaks off, the counter behaves as if the run had failed. */
struct counter remote_open(struct remote_counter *remote);
void remote_close(struct remote_counter *remote);

#endif
