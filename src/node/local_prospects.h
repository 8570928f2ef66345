/* Whether the swarm of `roundel run` can go on once some of its processes have ended. Its peers
 * cannot tell: to them, one that is gone may come back. */
#ifndef ROUNDEL_NODE_LOCAL_PROSPECTS_H
#define ROUNDEL_NODE_LOCAL_PROSPECTS_H

#include "core/decree.h"
#include "policy/rules.h"

struct local_peer {
    char name[NAME_SIZE];
    bool exited;
    bool failed;
    bool revoked;
    char how[128];
};

/* `decree` is the latest that any peer has saved, or NULL. Says why, unless it can. */
bool local_swarm_can_go_on(const struct rules *rules, const struct local_peer *peers,
                           const struct decree *decree, struct error *why);

#endif
