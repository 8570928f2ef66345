/* A site that plays the clients of a simulation, one after another. It takes its tasks from a feed
 * and dials nobody; to its program it is any other site, whose name and index change with each
 * task. One thread at a time. */
#ifndef ROUNDEL_NODE_SITE_FEED_H
#define ROUNDEL_NODE_SITE_FEED_H

#include "core/crowd.h"
#include "node/arena.h"
#include "node/site.h"

enum client_duty {
    CLIENT_END,      /* The run is over. Has the final weights, if there are any. */
    CLIENT_DESCRIBE, /* A founding blob without values, */
    CLIENT_FOUND,    /* or with them. */
    CLIENT_TRAIN,    /* For round `committed` + 1. */
    CLIENT_EVALUATE,
};

/* Borrowed until its result has been handed in. */
struct client_task {
    enum client_duty duty;
    uint32_t client;    /* From 0; NO_CLIENT for a founding and for a central evaluation. */
    uint32_t committed; /* The round whose weights these are. */
    uint32_t sync_steps;
    uint64_t sync_examples; /* If not 0, these end a loop's round in the place of steps. */
    int64_t simulated_ms;   /* When it was handed out. */
    struct blob *frozen;    /* The same throughout a run; or NULL. */
    struct blob *weights;
    struct blob *state;      /* The client's own, in memory; or NULL. */
    const uint32_t *indices; /* For a script, where the job splits a data set; else NULL. */
    size_t index_count;
    uint32_t slice; /* The built-in trainer evaluates centrally in slices of CENTRAL_SLICE. */
};

enum { CENTRAL_SLICE = 1000 };

enum client_answer {
    ANSWER_GIVEN,
    ANSWER_SKIPPED,
    ANSWER_FAILED,
    ANSWER_UNABLE, /* The program does not evaluate, for any client. */
};

/* Borrowed; the taker may retain the blobs, which are in memory. */
struct client_result {
    enum client_answer answer;
    struct blob *blob;  /* The founding blob or the update. */
    struct blob *state; /* With an update, all that the client is to keep; or NULL. */
    uint64_t examples;
    struct metrics metrics;
    const char *reason; /* Of a skip or a failure. */
    const char *trace;  /* Of a failure; or NULL. */
};

struct site_feed {
    /* Waits for a task. Each but CLIENT_END gets one result before the next is asked for, unless
     * the site is destroyed first. */
    enum status (*next)(void *context, const struct client_task **out, struct error *err);
    void (*hand_in)(void *context, const struct client_result *result);
    bool (*is_wanted)(void *context); /* The open task's result. */
    void *context;
    struct arena *arena; /* Updates are made in it. */
};

/* In the place of site_create. `job` and what `feed` points to must outlive the site. `config` is
 * the job's, as JSON, or NULL. */
enum status site_create_fed(const struct job *job, const char *config, const struct site_feed *feed,
                            struct site **out, struct error *err);

#endif
