/* The feed of a program that `roundel simulate` has started, and what its site needs besides. The
 * site's thread, but for logging. */
#ifndef ROUNDEL_NODE_SITE_WORKER_H
#define ROUNDEL_NODE_SITE_WORKER_H

#include "node/site_feed.h"

struct site_worker;

/* Whether ROUNDEL_INVITE is a simulation's address, and not a path. */
bool site_worker_is_address(const char *invite);

/* Dials the simulation, and makes a site that owns the worker. */
enum status site_worker_create_site(const char *address, struct site **out, struct error *err);
void site_worker_destroy(struct site_worker *worker); /* NULL is fine. */

/* A tracker whose values go to the simulation. Close it before the worker is destroyed. */
enum status site_worker_open_tracker(struct site_worker *worker, struct tracker **out,
                                     struct error *err);

/* Says that the program wants no more tasks. The simulation ends the process, if the run goes on.
 */
void site_worker_leave(struct site_worker *worker);

#endif
