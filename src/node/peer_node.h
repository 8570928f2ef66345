/* The real peer of a swarm: drives the peer core over HTTPS and a run folder, on threads of its
 * own. A site's process has one beside its site; see node/site_uplink.h. Without a site it is an
 * observer, which dials the others and keeps their decisions in its folder.
 *
 * These calls belong to one thread, which the node never waits for. */
#ifndef ROUNDEL_NODE_PEER_NODE_H
#define ROUNDEL_NODE_PEER_NODE_H

#include "net/invite.h"
#include "node/hub.h"

struct peer_node;

/* The invite and `dir` must outlive the node. The job and the founders come from the invite. */
struct peer_node_options {
    const struct invite *invite;
    const char *invite_path; /* The job's model file lies beside it. NULL for an observer. */
    const char *dir;
    const char *listen;    /* HOST:PORT, or NULL: a founder's port in the job, else nowhere. */
    const char *advertise; /* HOST:PORT, or NULL: a founder's address in the job, else `listen`. */
    bool observer;         /* It has no site, and listens nowhere. */
};

/* Checks the input, binds the port, makes the folder if need be and takes it, if need be from an
 * older process of this peer. Starts no thread. */
enum status peer_node_open(const struct peer_node_options *options, struct peer_node **out,
                           struct error *err);

enum status peer_node_start(struct peer_node *node, struct error *err);

/* NULL is fine. A node that has not ended is cut off, as by a crash. */
void peer_node_close(struct peer_node *node);

/* Adds a line that a site printed to the run's log. Any thread. */
void peer_node_record_output(struct peer_node *node, const char *name, const char *line);

/* This process goes, and the run goes on. The folder records `state` and `reason`: RUN_STOPPED
 * after Ctrl-C, RUN_FAILED when nobody is left to carry on. Nothing changes once it has ended. */
void peer_node_leave(struct peer_node *node, enum run_state state, const char *reason);

/* As for a hub; only an observer gets those of rounds and evaluations. The caller destroys it. NULL
 * if none comes in time; once the node has ended, at once. */
struct notice *peer_node_next_notice(struct peer_node *node, int64_t timeout_ms);

/* `ended` is set once the ending is recorded and no other peer needs this one. */
void peer_node_status(struct peer_node *node, struct hub_status *out);

#endif
