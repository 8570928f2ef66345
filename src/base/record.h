/* What a run remembers. Cores produce these records and the store keeps them, and neither includes
 * the other. Every pointer is borrowed. */
#ifndef ROUNDEL_BASE_RECORD_H
#define ROUNDEL_BASE_RECORD_H

#include "base/digest.h"
#include "base/metrics.h"
#include "base/text.h"

enum run_state {
    RUN_WAITING, /* For enough sites to start. */
    RUN_RUNNING,
    RUN_FINISHED,
    RUN_STOPPED,
    RUN_FAILED,
    RUN_INTERRUPTED, /* Never stored: waiting or running, but without an owner. */
};

static inline bool run_state_is_over(enum run_state state)
{
    return state != RUN_WAITING && state != RUN_RUNNING;
}

/* One site's update or evaluation. */
struct contribution {
    const char *site;
    const char *excluded; /* Why it does not count, or NULL if it does. */
    uint64_t examples;
    int64_t took_ms;
    const struct metrics *metrics; /* Never NULL. */
};

/* Everyone who was asked, in name order, and the means of those who count. */
struct tally {
    const struct contribution *items;
    size_t count;
    const struct metrics *means; /* Never NULL. */
};

/* The last of a site's updates that went into the model, and the round that it was made for: in an
 * asynchronous run, not always the one that took it. Round 0 if there is none. */
struct receipt {
    uint32_t round;
    struct digest update;
};

/* What a selector that learns knows of one site. */
struct experience {
    double utility;      /* Before its first round: how many examples it would train on, or 0. */
    int64_t took_ms;     /* 0 if unknown. */
    uint32_t last_round; /* That asked it; 0 if none has. */
    uint32_t uses;
};

/* What it knows of the whole run, in its own terms. At first all zero. */
struct selector_memory {
    double values[3];
    struct blob_ref state; /* Of a selector in Python; size 0 if it has none. */
};

struct member_record {
    char name[NAME_SIZE];
    bool left;       /* In good order. */
    bool dismissed;  /* It needs nothing more from the run as it ended. */
    int64_t pace_ms; /* How long its rounds take; 0 if unknown. */
    struct receipt receipt;
    bool passed_over; /* Its invite lacks the selector's tags. */
    struct experience experience;
};

/* The members whose records have changed. */
struct member_changes {
    const struct member_record *items;
    size_t count;
};

/* What follows from the evaluations: how the job's `best` and an adaptive `sync` stand. */
struct standing {
    uint32_t evaluated_round; /* The last whose evaluation is closed; 0 if none. */
    uint32_t best_round;      /* 0 if none. */
    double best_value;
    uint32_t misses;            /* Evaluations since the best. */
    uint32_t sync_steps;        /* The adapted interval; 0 until there is one, */
    double sync_value;          /* and the evaluation that set it. */
    uint32_t sync_steps_before; /* Of the round that was under way when that one closed. */
};

/* What central privacy has spent. All zero until its first round. */
struct privacy_account {
    uint32_t releases; /* Noised rounds, with those that a repair has undone. */
    double epsilon;
    double clip; /* For the next round. */
};

/* The blobs of one model. See tensor/layout.h. */
struct model_refs {
    struct blob_ref layout;
    struct blob_ref frozen;  /* Size 0 if no tensor is frozen. */
    struct blob_ref weights; /* What a round sends. */
    struct blob_ref state;   /* The strategy's, which no site gets; size 0 if it has none. */
};

/* Among the means of a simulation's round: the simulated clock at its commit, in seconds. */
#define SIMULATED_TIME_METRIC "roundel.simulated_time"

/* Round 0 is the starting model, and has an empty tally. */
struct round_record {
    uint32_t number;
    int64_t took_ms;
    struct tally updates;
    struct member_changes members;
    struct selector_memory memory;
    struct privacy_account privacy; /* Afterwards; reducing the round adapts its clip. */
    const struct release *release;  /* For that, and never stored; see policy/privacy.h. Or NULL. */
};

struct evaluation_record {
    struct tally evaluations;
    struct standing standing; /* Afterwards; `evaluated_round` says whose evaluation this is. */
};

struct ending_record {
    enum run_state state;
    const char *reason; /* For people; may be empty. */
    struct member_changes members;
};

/* All that a core needs to carry on. */
struct checkpoint {
    bool started; /* Round 0 is committed. Otherwise the rest is zero. */
    uint32_t round;
    struct model_refs model;
    struct standing standing;
    struct member_changes members; /* All of them, in name order. */
    struct selector_memory memory;
    struct privacy_account privacy;
};

#endif
