/* Invites for relays, and for those who dial one. Any thread. */
#ifndef ROUNDEL_NODE_RELAY_INVITES_H
#define ROUNDEL_NODE_RELAY_INVITES_H

#include "node/run_setup.h"

/* For an invitation with `relay` or `via`: refuses what cannot work, and fills in the serials.
 * `dir` need not be a run yet. */
enum status relay_plan_invite(const struct job *job, const char *dir, struct invitation *invitation,
                              struct error *err);

#endif
