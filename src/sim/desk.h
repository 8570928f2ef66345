/* Where a simulation's workers fetch tasks and leave results; all that a kind of worker needs to
 * know. Any thread. Each call does its share of the work, such as reading a client's state or
 * checking its update, on the caller's thread, so give each worker a thread of its own. */
#ifndef ROUNDEL_SIM_DESK_H
#define ROUNDEL_SIM_DESK_H

#include "node/site_feed.h"
#include "node/site_pool.h"

struct desk;

/* The next task, or NULL if none comes in time. Once the run is over, always CLIENT_END. Any other
 * must be handed in exactly once, as ANSWER_FAILED if its worker is lost. */
const struct client_task *desk_take(struct desk *desk, int64_t timeout_ms);
void desk_hand_in(struct desk *desk, const struct client_task *task,
                  const struct client_result *result);

/* The CLIENT_END that desk_take would give, or NULL while the run goes on. */
const struct client_task *desk_ending(struct desk *desk);

/* False once nobody will look at the result. */
bool desk_wants(const struct client_task *task);

/* Fails the run, resumably, for a cause that is no client's. STATUS_INVALID means bad input. */
void desk_abort(struct desk *desk, enum status status, const char *reason);

/* Memory for updates. It outlives every blob that has been handed in. */
struct arena *desk_arena(struct desk *desk);

/* For what clients log. */
struct tracker *desk_tracker(struct desk *desk);

/* To the run's log, and with `shown` to the terminal too. */
struct logger desk_logger(struct desk *desk, bool shown);

/* One kind of worker. Both calls come from the thread that owns the simulation. */
struct workforce {
    enum status (*start)(void *self, struct desk *desk, const struct site_pool *pool,
                         struct error *err);
    /* Once desk_take gives CLIENT_END. Ends the workers and frees `self`; also if `start` has
     * failed, or was never called. */
    void (*close)(void *self);
    void *self;
    bool scripted;  /* They run a program of the user's, not the built-in trainer. */
    char where[48]; /* For people: "8 threads". */
};

#endif
