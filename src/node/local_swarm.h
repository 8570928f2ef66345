/* The swarm of `roundel run`: its sites are the founders, on loopback ports, and the caller's
 * process is an observer that keeps the run in the run folder. */
#ifndef ROUNDEL_NODE_LOCAL_SWARM_H
#define ROUNDEL_NODE_LOCAL_SWARM_H

#include "node/host.h"

#define LOCAL_INVITE_SUFFIX ".invite" /* After a site's name, in the run folder's sites/. */

/* As hub_open. `job` and `dir` must outlive the host. */
enum status local_swarm_open(struct job *job, const char *dir, struct host *out, struct error *err);

/* The founders that `roundel run` last started in `dir`, or NULL if it has not. The caller frees
 * `*out`. */
enum status local_swarm_founders(const char *dir, struct founder **out, size_t *out_count,
                                 struct error *err);

#endif
