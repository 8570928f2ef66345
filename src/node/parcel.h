/* What passes between a simulation and a worker in another process, whatever carries it. Both ends
 * are the same release on the same kind of processor, so a note is sent as it lies in memory. Any
 * thread. */
#ifndef ROUNDEL_NODE_PARCEL_H
#define ROUNDEL_NODE_PARCEL_H

#include "node/site_feed.h"

enum note_kind {
    /* To the worker. */
    NOTE_BRIEFING = 1, /* The body is JSON: the worker's "name", the "job" and its "config". */
    NOTE_TASK,         /* `code` is the duty, and the body the indices. */
    NOTE_TERMS,        /* They have changed. */
    /* From it. */
    NOTE_READY,  /* It waits for a task. */
    NOTE_RESULT, /* `code` is the answer, and the body JSON. */
    NOTE_LOGGED, /* The body is entries; see track/entry.h. */
    NOTE_LEFT,   /* It will ask for nothing more. */
    NOTE_LINE,   /* `code` is the kind of line; the body is a name and the line, each with a NUL. */
    NOTE_TROUBLE, /* `code` is the status, and the body the reason with a NUL. */
};

enum run_phase {
    PHASE_RUNNING,
    PHASE_OVER,       /* There is a final model to take. */
    PHASE_CALLED_OFF, /* Nobody is waited for. */
};

/* How things stand for one worker. */
struct terms {
    int64_t allowed_ms; /* For its latest task, in all. */
    uint32_t wanted;    /* Whether that task's result is. */
    uint32_t phase;
};

enum { CARGO_BLOB, CARGO_STATE, CARGO_BODY, CARGO_COUNT };

struct parcel_note {
    uint32_t kind;
    uint32_t code;
    uint32_t client;
    uint32_t committed;
    uint32_t sync_steps;
    uint32_t slice;
    uint64_t examples;
    int64_t simulated_ms;
    struct terms terms;
    struct blob_ref frozen; /* A task's. Each travels only when it differs from the last one. */
    struct blob_ref weights;
    struct blob_ref cargo[CARGO_COUNT]; /* The body has no digest. */
};

struct parcel {
    struct parcel_note note;
    const void *cargo[CARGO_COUNT]; /* Borrowed. */
};

struct parcel parcel_of_bytes(enum note_kind kind, uint32_t code, const void *body, size_t size);

/* Borrows from `task`. */
struct parcel parcel_of_task(const struct client_task *task);

/* Borrows from `result` and `*out_body`, which the caller frees. */
enum status parcel_of_result(const struct client_result *result, struct parcel *out,
                             char **out_body, struct error *err);

/* Copies all that it keeps. `out` lacks the frozen tensors and the weights, and is for
 * parcel_drop_task also after a failure. */
enum status parcel_open_task(const struct parcel *parcel, struct client_task *out,
                             struct error *err);
void parcel_drop_task(struct client_task *task);

/* All zero is fine to drop. */
struct opened_result {
    struct client_result result;
    json_t *texts;
};

/* Likewise. The update is copied into `arena`. */
enum status parcel_open_result(const struct parcel *parcel, struct arena *arena,
                               struct opened_result *out, struct error *err);
void parcel_drop_result(struct opened_result *opened);

#endif
