/* The simulation's side of the desk. Unless said otherwise, with the hub's lock held. */
#ifndef ROUNDEL_SIM_DESK_STATE_H
#define ROUNDEL_SIM_DESK_STATE_H

#include "node/hub_state.h"
#include "sim/desk.h"
#include "sim/logbook.h"

struct assignment {
    struct client_task task; /* It holds a reference to each blob. */
    uint32_t state_round;    /* Names the client's state; 0 if it has none. */

    struct assignment *next;
    atomic_bool wanted;
    int64_t taken_ms; /* In real time; 0 while it is queued. */
    bool done;

    /* Once it is done. */
    enum client_answer answer;
    uint64_t examples;
    struct metrics metrics;
    char *reason;
    char *trace;
    struct blob_ref blob;
    struct upload *upload; /* Checked. */
    uint32_t saved_round;  /* Names the state that goes with it; or 0. */
};

struct desk {
    struct hub *hub;
    const struct site_pool *pool;
    const struct logbook *logbook;
    bool scripted;
    struct arena arena;
    atomic_uint_least64_t held_bytes; /* Of updates in memory. */

    pthread_cond_t work;
    pthread_cond_t news; /* For the simulation's own thread. */
    struct assignment *first;
    struct assignment *last;
    bool closed;
    struct client_task ending;
    enum status trouble; /* The first desk_abort. */
    struct error why;
};

/* Without the lock. `desk_clear` comes after the workers and the hub have gone. */
void desk_init(struct desk *desk);
void desk_clear(struct desk *desk);

/* Queues a task, and retains its blobs. NULL if memory is short. */
struct assignment *desk_assign(struct desk *desk, const struct client_task *task,
                               uint32_t state_round);

/* Lets go of it at any stage, with its upload and saved state unless those have been taken out.
 * NULL is fine. */
void desk_withdraw(struct desk *desk, struct assignment *assignment);

/* Every assignment must have been withdrawn. */
void desk_close(struct desk *desk);

#endif
