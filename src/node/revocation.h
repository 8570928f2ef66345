/* Cancelling the invite of a swarm's peer. Not in a process that owns the folder. */
#ifndef ROUNDEL_NODE_REVOCATION_H
#define ROUNDEL_NODE_REVOCATION_H

#include "base/log.h"
#include "base/text.h"

/* Raises the bar of `name` in the folder, from which its peer spreads it. A folder without the
 * run's key cannot know who was invited, so it takes any name, and warns of one that is new to it.
 */
enum status revocation_record(const char *dir, const char *name, const struct logger *logger,
                              struct error *err);

/* For the folder that makes the invites: dials the founders with that bar, and names one that has
 * taken it. STATUS_UNREACHABLE if none has. */
enum status revocation_deliver(const char *dir, const char *name, char out_taker[NAME_SIZE],
                               struct error *err);

#endif
