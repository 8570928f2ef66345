/* What one peer of a swarm says to another.
 *
 * A peer dials another with its bulletin, and gets the other's in answer. Like a report or an
 * order, a bulletin states the whole situation, so one that is lost, repeated or late does no harm.
 * What it points to is immutable and counted, and may be NULL; any thread. */
#ifndef ROUNDEL_CORE_BULLETIN_H
#define ROUNDEL_CORE_BULLETIN_H

#include "core/decree.h"
#include "core/message.h"

enum { SHARE_WHOLE = 1 << 16 };

struct plan_contributor {
    char name[NAME_SIZE];
    uint64_t examples;
    struct digest update;
};

/* It reduces the weights' data from `begin` to `end`, in parts of SHARE_WHOLE. */
struct plan_reducer {
    char name[NAME_SIZE];
    uint32_t begin;
    uint32_t end;
};

/* The proposer's tentative group for one all-reduce. Each contributor cuts its update into one
 * slice for each reducer, each reducer makes one shard of its slices, and every peer gathers the
 * shards.
 *
 * The first model comes the same way. For round 0 the founder contributes and the proposer reduces;
 * the only slice is the founding blob, and the only shard is the layout. */
struct plan {
    struct digest id;
    uint32_t round;
    const struct plan_contributor *contributors; /* In name order. */
    size_t contributor_count;
    const struct plan_reducer *reducers; /* In the order of their shards. */
    size_t reducer_count;
};

/* What a run waits for. */
struct outlook {
    uint32_t open_round; /* 0 if none is. */
    uint32_t asked;
    uint32_t answered;
    const char *const *waiting_for;
    size_t waiting_count;
    const char *why;
};

/* Each makes a counted copy of `draft` and all that it points to. NULL if memory is short. */
const struct plan *plan_create(const struct plan *draft);
const struct outlook *outlook_create(const struct outlook *draft);
const struct report *report_create(const struct report *draft);
const struct order *order_create(const struct order *draft);

const struct plan *plan_retain(const struct plan *plan);
void plan_release(const struct plan *plan);

/* A result of the peer's own site, which the peer holds and has checked. */
struct offer {
    uint32_t round;
    struct digest blob; /* All zero if there is none. */
    bool unfit;
    char reason[REASON_SIZE]; /* Why it is unfit. */
};

enum following { FOLLOWS_NOBODY, FOLLOWS_YOU, FOLLOWS_ANOTHER };

struct bulletin {
    struct process from;
    struct process to; /* As last heard; all zero if never. */
    uint64_t sequence; /* Rises within one process. */
    struct digest job;
    struct digest origin; /* Of the decrees that it knows; all zero if none. */
    char address[ENDPOINT_TEXT_SIZE];
    bool dials_you; /* Its own calls to you get through. */
    bool in_step;   /* It has caught up, and takes part. */
    bool stop;      /* It has been asked to stop the run. */
    bool ended;     /* It only hands out the last model. */
    bool leaving;

    /* What it holds durably, with every blob, and what it has heard of. */
    uint64_t slot;
    uint32_t next_round;
    uint64_t known;
    uint64_t your_slot;
    const struct decree *decided; /* That of `known`, if you lack it. */

    bool leads;
    enum following follows;
    const struct outlook *outlook; /* From a proposer that has a majority. */

    /* About the slot after `slot`. */
    uint64_t ballot; /* A proposer's, */
    bool prepares;   /* and whether it still collects promises, with what they have accepted. */
    uint64_t promised;
    uint64_t accepted;
    struct digest value_id;     /* What a proposer proposes, or what any other has accepted, */
    const struct decree *value; /* and that decree, if you lack it. */
    struct digest proposal_id;  /* The proposal that a follower has received. */

    /* About the plan that it works on. */
    struct digest plan_id;
    const struct plan *plan; /* From the proposer, if you lack it. */
    struct blob_ref slice;   /* It has this for you. */
    uint64_t wants_slice;    /* Unless 0, it is ready for yours: anew, if the number is new. */
    struct blob_ref shard;   /* Its own, once that is made. */
    char blame[NAME_SIZE];   /* Because of whom it cannot do its part; empty if it can. */

    /* For the proposer. */
    uint64_t bytes_per_s;             /* As measured; 0 if unknown. */
    uint8_t reaches[LIMIT_PEERS / 8]; /* A bit for each of a decree's peers that it can dial. */
    struct offer offer;
    const struct report *report; /* Its site's latest. */

    const struct order *order; /* From the proposer: the answer to your site's latest report. */
};

/* For keeping a copy of the struct. Releasing leaves all zero. */
struct bulletin bulletin_retain(const struct bulletin *bulletin);
void bulletin_release(struct bulletin *bulletin);

#endif
