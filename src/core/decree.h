/* What a swarm votes on: the whole state of the run after one more change. A peer that holds the
 * latest decree and the blobs that it names needs no earlier one.
 *
 * Immutable, with counted references; any thread. */
#ifndef ROUNDEL_CORE_DECREE_H
#define ROUNDEL_CORE_DECREE_H

#include "base/address.h"
#include "base/record.h"

/* One process of a peer. */
struct process {
    uint64_t folder; /* Drawn when its folder was made: from 1 to 2^53. Votes belong to it. */
    uint32_t turn;   /* From 1, and higher for each later owner of that folder. */
};

bool process_equal(const struct process *a, const struct process *b);

struct decree_peer {
    char name[NAME_SIZE];
    char address[ENDPOINT_TEXT_SIZE]; /* Empty if it only dials out. */
    struct process process;           /* The latest that the proposer knew. */
    bool voter;                       /* On the next decree. */
};

enum decree_kind { DECREE_PEERS, DECREE_ROUND, DECREE_EVALUATION, DECREE_ENDING };

struct decree {
    uint64_t slot;        /* Counts a swarm's decisions from 1. */
    struct digest id;     /* Tells it from every other proposal. */
    struct digest origin; /* The id of the first. */
    struct digest job;    /* That it was made under, */
    uint32_t rounds;      /* and that job's `rounds`. */
    struct checkpoint run;
    struct digest plan;   /* That made its model. */
    struct blob_ref best; /* The weights of `run.standing.best_round`; size 0 if none. */

    /* Everyone who has ever taken part. A peer keeps its place in this list for good. */
    const struct decree_peer *peers;
    size_t peer_count;

    /* What has changed. */
    enum decree_kind kind;
    struct tally tally;      /* Of `run.round`: its updates or its evaluation. Otherwise empty. */
    int64_t took_ms;         /* Of a round, */
    bool evaluation_follows; /* and whether its model will be evaluated, as far as is known. */
    enum run_state ending;
    const char *reason; /* Of an ending. Never NULL. */
};

/* Copies `draft` and all that it points to, where NULL stands for empty. NULL if memory is short.
 */
const struct decree *decree_create(const struct decree *draft);
const struct decree *decree_retain(const struct decree *decree); /* NULL is fine, here and below. */
void decree_release(const struct decree *decree);

/* The blobs that make up its state, each once. */
enum { DECREE_BLOBS = 5 };
size_t decree_blobs(const struct decree *decree, struct blob_ref out[DECREE_BLOBS]);

const struct decree_peer *decree_find(const struct decree *decree, const char *name); /* Or NULL. */

/* How the run knows a site, or NULL. */
const struct member_record *decree_member(const struct decree *decree, const char *name);

/* All that a peer must remember. The ballots are about the slot after that of `decided`. */
struct votes {
    const struct decree *decided; /* NULL before the first. */
    uint64_t promised;            /* 0 for none; likewise `accepted`. */
    uint64_t accepted;
    const struct decree *value; /* What was accepted, or NULL. */
    bool concluded;             /* `decided` ends the run, and the peer has seen the others off. */
};

struct votes votes_retain(const struct votes *votes);
void votes_release(struct votes *votes); /* Leaves all zero. */

#endif
