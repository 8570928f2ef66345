/* What lets a coordinator's core run a simulation. Its clients are too many to be members, so the
 * driver keeps them, and a client is a member only from the draw that summons it until its seat is
 * over. Its number as a site then goes to another.
 *
 * Such a core hears no heartbeats and never gives up. It answers a seated client whenever its order
 * changes, unasked. Site 0 stands for no client: it founds the run and evaluates centrally. */
#ifndef ROUNDEL_CORE_CROWD_H
#define ROUNDEL_CORE_CROWD_H

#include "base/record.h"

#define NO_CLIENT UINT32_MAX
#define CENTRAL_NAME "central"

/* "site-1" for client 0, and CENTRAL_NAME for NO_CLIENT; and back. */
const char *client_name(uint32_t client, char out[NAME_SIZE]);
uint32_t client_of_name(const char *name);

enum summons_kind {
    SUMMON_DRAW, /* `wanted` of those who are online, uniformly. */
    SUMMON_POOL, /* Enough of them for a selector to choose `wanted`, with what is known of each. */
    SUMMON_SAMPLE, /* Each on its own, by the job's `privacy.sampling`, if it is online. */
    SUMMON_LAST,   /* Those whom the last round included. */
};

struct summons {
    enum summons_kind kind;
    uint32_t round;
    int64_t now_ms;
    uint32_t wanted;
    const uint32_t *seated; /* Clients that are not to be had. */
    size_t seated_count;
};

struct client {
    uint32_t number;
    struct experience experience;
};

/* A client at work on the model of round `base`. */
struct engagement {
    uint32_t client;
    uint32_t base;
    int64_t asked_ms;
};

struct crowd {
    double overcommit; /* A round asks so many times its places, and takes the first to deliver. */
    bool central;      /* Site 0 evaluates. */
    bool at_clients;   /* The clients do. */

    /* Must depend on nothing but the summons and what has been committed. The clients are valid
     * until the next call. */
    size_t (*summon)(void *context, const struct summons *summons, const struct client **out);
    void *context;

    /* Those whose seats outlived the checkpoint's round. Read only while the core is made. */
    const struct engagement *engagements;
    size_t engagement_count;
};

#endif
