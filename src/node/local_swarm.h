/* The swarm of `roundel run`: its sites are the founders, on loopback ports, and the caller's
 * process is an observer that keeps the run in the run folder. */
#ifndef ROUNDEL_NODE_LOCAL_SWARM_H
#define ROUNDEL_NODE_LOCAL_SWARM_H

#include "job/job.h"

/* The founders that `roundel run` last started in `dir`, or NULL if it has not. The caller frees
 * `*out`. */
enum status local_swarm_founders(const char *dir, struct founder **out, size_t *out_count,
                                 struct error *err);

#endif
