/* The copies of `roundel simulate` that an MPI launcher has started. Rank 0 keeps the run, and
 * every rank has workers. A thread in each listens for the others' pulse, and breaks off when one
 * falls silent. The calls belong to one thread. */
#ifndef ROUNDEL_SIM_RANKS_H
#define ROUNDEL_SIM_RANKS_H

#include "node/site_pool.h"
#include "sim/mpi.h"

struct ranks;

/* Gives NULL if this process was started alone. Before anything changes `job`. */
enum status ranks_open(const struct job *job, bool scripted, struct ranks **out, struct error *err);

/* Waits for the other ranks, unless broken off. NULL is fine. */
void ranks_close(struct ranks *ranks);

struct mpi *ranks_mpi(const struct ranks *ranks);

/* Between a worker, counted from 0 in its rank, and rank 0. `rank` is the other end's. */
struct route ranks_route(const struct ranks *ranks, uint32_t rank, uint32_t worker);

/* What a rank brings. */
struct offer {
    uint32_t workers;
    const struct site_pool *pool; /* The built-in trainer's; or NULL. */
};

/* At rank 0: hears every other rank, and lets them begin if all can, with the same job, data and
 * number of workers. Without this call, closing sends them home. */
enum status ranks_muster(struct ranks *ranks, const struct offer *own, struct error *err);

/* At the others: answers that. `readiness` and `err` say why this one cannot work, if so. Fails
 * only if rank 0 is lost, because that one reports everything else. */
enum status ranks_report(struct ranks *ranks, const struct offer *offer, enum status readiness,
                         bool *out_begin, struct error *err);

#endif
