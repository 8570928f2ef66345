/* The inside of a relay, shared by its files:
 *
 *   relay.c         opening and closing
 *   relay_bridge.c  the thread that is the program of the site above, and leads the hub below
 *   relay_writes.c  what the hub's writer does in place of commits
 *
 * The hub's lock may be held when the network's is taken, but never the other way round. */
#ifndef ROUNDEL_NODE_RELAY_STATE_H
#define ROUNDEL_NODE_RELAY_STATE_H

#include "base/file.h"
#include "node/hub_state.h"
#include "node/relay.h"
#include "node/site_network.h"

/* A model from above that is yet to be stored. Holds references. */
struct arrival {
    uint32_t round;
    struct model_refs refs;
    struct receipt receipt;
    struct blob *parts[PART_COUNT]; /* NULL for one that is stored already. */
};

/* The answer to a task. Owns the blob and the metrics. */
struct relay_outcome {
    struct handover handover; /* Its task is RELAY_REST if there is no answer. */
    struct blob *blob;
    uint64_t examples;
    struct metrics metrics;
};

struct relay {
    /* Fixed once it is open. */
    struct invite *invite;
    struct job *job;
    struct job shown; /* A shallow copy, for the caller's thread. */
    char dir[PATH_MAX];
    char site_dir[PATH_MAX];
    struct site_folder folder;
    struct endpoint listen;
    struct hub *hub;
    pthread_t bridge;
    bool bridge_running;
    atomic_bool closing;
    _Atomic uint32_t rounds;

    /* Under the hub's lock. */
    struct site_network *network; /* NULL once it is closing. */
    bool admits;
    char why[sizeof(struct error)];
    struct arrival arrival;
    struct relay_outcome outcome;

    /* What the site's core borrows. Under the network's lock. */
    struct relay_outcome result;
    struct relay_outcome evaluation;
};

void *relay_bridge_main(void *context); /* The relay. */

void arrival_clear(struct arrival *arrival);
void outcome_clear(struct relay_outcome *outcome);

/* On the writer's thread, without the lock: does the write, and tells the core. */
void relay_write(struct relay *relay, const struct coordinator_action *action);

#endif
