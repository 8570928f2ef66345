/* What a simulation puts in the place of a hub's server and clock. The hub checks, reduces, commits
 * and watches its folder as ever, but listens nowhere and sends its core no tick. */
#ifndef ROUNDEL_NODE_HUB_DRIVER_H
#define ROUNDEL_NODE_HUB_DRIVER_H

#include "core/coordinator.h"

struct hub;

struct hub_driver {
    void *context;
    int64_t now_ms; /* Under the hub's lock. */

    /* Once the run is taken, and before its core is made. */
    enum status (*prepare)(void *context, struct hub *hub, struct coordinator_setup *setup,
                           struct error *err);

    /* With the lock held. `act` sees each action first, and returns true if the hub is not to;
     * `stepped` follows each step, and the end. `explain` says for whom the run waits. */
    bool (*act)(void *context, const struct coordinator_action *action);
    void (*stepped)(void *context);
    void (*explain)(void *context, struct coordinator_view *view);

    /* On the writer's thread, without the lock. `round` is the hub's copy, which it may change,
     * and `sites` are the included. */
    enum status (*before_commit)(void *context, struct round_record *round, const uint32_t *sites,
                                 size_t site_count, struct error *err);
    /* With the lock held, before the core hears of it. */
    void (*after_commit)(void *context, uint32_t round);
};

#endif
