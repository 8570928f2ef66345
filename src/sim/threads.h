/* The built-in trainer's workers: threads of this process. */
#ifndef ROUNDEL_SIM_THREADS_H
#define ROUNDEL_SIM_THREADS_H

#include "sim/desk.h"

/* `job` must outlive them. */
enum status threads_create(const struct job *job, uint32_t count, struct workforce *out,
                           struct error *err);

/* Plays the clients of `feed` with the built-in trainer, on this thread, until CLIENT_END. Fails
 * only for a cause that is no client's. */
enum status threads_play(const struct job *job, const struct site_pool *pool,
                         const struct site_feed *feed, struct error *err);

#endif
