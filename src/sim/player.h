/* The built-in trainer as a worker. It plays clients on the caller's thread, until CLIENT_END. */
#ifndef ROUNDEL_SIM_PLAYER_H
#define ROUNDEL_SIM_PLAYER_H

#include "sim/desk.h"

/* Fails only for a cause that is no client's. */
enum status player_run(const struct job *job, const struct site_pool *pool,
                       const struct site_feed *feed, struct error *err);

/* Fed by the desk itself, which costs less than a counter, and says at once that a result is no
 * longer wanted. A failure aborts the run. */
void player_run_at_desk(const struct job *job, const struct site_pool *pool, struct desk *desk);

#endif
