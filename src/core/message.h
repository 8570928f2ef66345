/* What a site and its coordinator say to each other.
 *
 * A site sends a report and gets one order in answer. Each states the whole situation rather than a
 * change, so a message that is lost, repeated or late does no harm, and neither does a restart at
 * either end: the next exchange says everything again. Strings and metrics are borrowed. */
#ifndef ROUNDEL_CORE_MESSAGE_H
#define ROUNDEL_CORE_MESSAGE_H

#include "base/record.h"

enum {
    HEARTBEAT_MS = 1000,       /* A busy site reports this often. */
    HOLD_MS = 2000,            /* An idle site's report waits this long for news. */
    LONGEST_PAUSE_MS = 3000,   /* A crowd adds up to this to both. */
    ANSWER_TIMEOUT_MS = 8000,  /* Then a site takes its report for lost. */
    SILENCE_MS = 12000,        /* Then the coordinator takes a site for dead. */
    FIRST_REMINDER_MS = 5000,  /* A wait is mentioned once it has lasted this long, */
    REMINDER_EVERY_MS = 30000, /* and then at this interval. */
};

#define REASON_SIZE (LIMIT_REASON_BYTES + 1)

enum activity {
    ACTIVITY_IDLE, /* Nothing will happen here without news, so the answer may wait for some. */
    ACTIVITY_FETCHING,
    ACTIVITY_ELSEWHERE, /* A task is ready, but the program has not come for it. */
    ACTIVITY_EVALUATING,
    ACTIVITY_TRAINING,
    ACTIVITY_SENDING,
    ACTIVITY_STALLED, /* Transfers keep failing. */
    ACTIVITY_COUNT
};

enum result_kind {
    RESULT_NONE,
    RESULT_FOUNDING,
    RESULT_UPDATE,
    RESULT_SKIP,
    RESULT_FAILURE, /* A relay's sites have not delivered. Unlike a skip, it lowers no quorum. */
    RESULT_COUNT
};

struct result {
    enum result_kind kind;
    uint64_t serial;    /* Counts one process's results from 1. */
    uint32_t round;     /* 0 for a founding. */
    struct digest base; /* The weights that it started from: a repair can undo a round. */
    struct blob_ref blob;
    uint64_t examples;
    struct metrics metrics;
    const char *reason; /* Of a skip or failure; with a relay's update, who is missing from it. */
};

struct evaluation {
    uint32_t round;     /* Whose model; 0 if there is no evaluation. */
    struct digest base; /* That model's weights. */
    uint64_t examples;
    struct metrics metrics;
    const char *failure; /* Or NULL. */
};

enum farewell {
    FAREWELL_NONE,
    FAREWELL_DONE, /* It has heard the ending and holds the last model. */
    FAREWELL_GONE, /* It fails or is shut down. */
    FAREWELL_COUNT
};

/* Where the job counts the examples of all sites together: one site's part in that. */
struct headway {
    double examples; /* So far, in the training task that it is working on. */
    double per_s;    /* While it trains; 0 if unknown. */
};

enum { SHIFTS_MAX = 6 };

struct shift {
    enum activity activity;
    int64_t ago_ms; /* It began so long before the report. */
};

/* The latest changes of activity since the report before, oldest first. They are only for the run's
 * timeline, so those of a lost report are not told again. */
struct shifts {
    struct shift items[SHIFTS_MAX];
    size_t count;
};

struct report {
    uint64_t sequence; /* Counts one process's reports from 1. */
    uint64_t seen;     /* The fingerprint of the last order. */
    enum activity activity;
    struct shifts shifts;
    uint32_t working_on;  /* While the program has a task: the round that it would feed. Else 0. */
    struct digest layout; /* The run's layout, once the site has found its model to match. */
    bool evaluates;
    bool retired;
    struct headway progress;
    struct result result;
    struct evaluation evaluation;
    enum farewell farewell;
    uint64_t invites;   /* A relay's: the fingerprint of the list of invites that it goes by. */
    const char *reason; /* Why it has gone, or else for whom a relay waits; or NULL. */
    const char *trace;  /* More about a failure, for the log, or NULL. */
};

enum order_kind {
    ORDER_WAIT,
    ORDER_DESCRIBE, /* Send a founding blob without values, */
    ORDER_FOUND,    /* or with them. */
    ORDER_TRAIN,    /* Round `committed` + 1. */
    ORDER_FINISHED, /* Take the model and go. */
    ORDER_STOPPED,  /* Likewise. */
    ORDER_FAILED,   /* Go; `why` says why. */
    ORDER_UNFIT,    /* The founding blob cannot start the run; `why` says why. */
    ORDER_COUNT
};

/* The sum of some sites' progress, as of the order that carries it. */
struct forecast {
    double examples;
    double per_s;
    uint32_t unmeasured; /* Further sites, whose rate is not known yet. */
};

/* When a site's steps make its update. At most one of the first three is not 0. */
struct schedule {
    uint32_t steps;
    uint32_t examples; /* Together with `others`. */
    int64_t interval_ms;
    struct forecast others;
};

struct order {
    uint64_t answers;     /* The report's sequence. */
    uint64_t fingerprint; /* Changes whenever anything from `kind` to `receipt` does. */
    enum order_kind kind;
    uint32_t committed;
    struct model_refs model; /* Of that round. Before round 0 at most a layout. */
    bool evaluate;           /* That model, before anything else. */
    uint64_t wanted;         /* The result whose blob to send, or 0. */
    uint64_t spent;          /* Results up to this one are of no further use. */
    struct receipt receipt;
    struct schedule schedule; /* With ORDER_TRAIN. */
    int64_t pause_ms;         /* Added to the time between heartbeats. */
    int64_t due_ms;           /* For a relay that has a task: the time until its deadline. */
    const char *rejection;    /* Why result `spent` was left out, or NULL. */
    const char *why;          /* What the run waits for, or why it has ended. Never NULL. */
};

#endif
