/* What turns a coordinator's core into the lower half of a relay. Such a core commits no round of
 * its own: it follows the model of the coordinator above, and has its sites do whatever task that
 * one has given the relay. Strings are borrowed. */
#ifndef ROUNDEL_CORE_LEAD_H
#define ROUNDEL_CORE_LEAD_H

#include "core/message.h"

enum relay_task { RELAY_REST, RELAY_FOUND, RELAY_EVALUATE, RELAY_TRAIN, RELAY_FOLLOW };

/* How things stand above. Like an order, it states the whole situation. */
struct lead {
    bool heard; /* The relay has what it needs to let sites in. */
    uint32_t committed;
    struct model_refs model; /* Of that round, as far as the driver has it at hand. */

    /* Any but RELAY_FOLLOW, and only once the core has followed to the model that it is about. */
    enum relay_task task;
    uint64_t ticket; /* Differs for each task. */
    struct schedule schedule;
    int64_t due_ms; /* How long the task has left above; 0 if unknown. */

    /* The job's durations, which may have changed since the invite was made. */
    int64_t deadline_ms;
    int64_t give_up_ms;
    int64_t linger_ms;

    enum run_state state; /* RUN_RUNNING until the run has ended. */
    const char *why;      /* What it waits for, or why it has ended. */
};

/* What one of a relay's writes is for.
 *
 *   RELAY_FOLLOW    an ACTION_COMMIT that stores the lead's model, with the members of `round`
 *   RELAY_FOUND     an ACTION_COMMIT that passes on the founding blob of `sites[0]`
 *   RELAY_TRAIN     an ACTION_COMMIT that passes on the sum of `sites`, which may be none, and
 *                   keeps `round`, whose receipts count if the sum is included above
 *   RELAY_EVALUATE  an ACTION_RECORD_EVALUATION that also passes on the means */
struct handover {
    enum relay_task task;
    uint64_t ticket;
    bool failed;              /* Nobody delivered, and not because they all skipped or left. */
    char reason[REASON_SIZE]; /* Who was left out and why; may be empty. */
};

/* What a relay tells the coordinator above on behalf of its sites. */
struct delegation {
    struct digest layout; /* Once enough of them have matched it. */
    bool evaluates;
    bool retired;
    uint32_t followed;      /* The round whose model is stored, */
    struct digest weights;  /* and its weights. */
    uint64_t invites;       /* The fingerprint of the list that it goes by; the driver's. */
    char note[REASON_SIZE]; /* For whom it waits, if the coordinator above waits for it. */
};

/* Equal, but perhaps for their notes. */
bool delegation_is_like(const struct delegation *a, const struct delegation *b);

#endif
