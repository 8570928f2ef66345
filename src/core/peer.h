/* The decisions of one peer of a swarm, as a state machine: a time-stamped event in, actions out.
 * It touches no socket, file, clock or thread, and sees digests rather than tensors. One thread at
 * a time.
 *
 * To its own site a peer is a coordinator: it takes reports and gives orders. It passes them to and
 * from the voter that proposes, which runs the coordinator's core. What that core would write, the
 * voters decide, and what it would reduce, the peers share. docs/swarm-protocol.md has the rules.
 *
 * A driver sends PEER_TICK first, and then again by `actions.wake_ms`. */
#ifndef ROUNDEL_CORE_PEER_H
#define ROUNDEL_CORE_PEER_H

#include "base/log.h"
#include "core/bulletin.h"
#include "policy/rules.h"

struct peer;

struct peer_setup {
    const char *name;
    const char *address; /* Where others dial it; empty if it only dials out. */
    struct process process;
    struct rules rules;
    struct digest job;                  /* Peers with another are refused. */
    const struct decree_peer *founders; /* Names and addresses, in name order. */
    size_t founder_count;
    bool supervised; /* Nobody starts a peer again, so one that refuses calls has gone for good. */
    /* As last saved. The driver has verified the blobs of both decrees, holds each distinct one
     * once, and has brought the run's record up to `votes.decided`. */
    struct votes votes;
};

enum status peer_create(const struct peer_setup *setup, struct peer **out, struct error *err);
void peer_destroy(struct peer *core); /* NULL is fine. */

/* Contacts are the peers that this one knows of, numbered from 0, which is itself. Any step may add
 * some. STATUS_INVALID beyond LIMIT_PEERS. */
enum status peer_enrol(struct peer *core, const char *name, uint32_t *out_contact,
                       struct error *err);
uint32_t peer_contact_count(const struct peer *core);
const char *peer_contact_name(const struct peer *core, uint32_t contact);
const char *peer_contact_address(const struct peer *core, uint32_t contact); /* May change. */

/* Work for the driver. Several tasks run at once, and each gets exactly one PEER_DONE, also if it
 * is cancelled. Two kinds of blob come of them:
 *
 *   scratch  belongs to the current plan, need not be durable, and goes with PEER_ACTION_CLEAR.
 *   stored   is durable. Each that a task gives is held once more, until PEER_ACTION_LET_GO.
 *
 * Other peers may read stored blobs and this peer's own shard, never a slice. */
enum peer_task_kind {
    /* Make `votes` durable, then bring the run's record up to `votes.decided`. One at a time. */
    PEER_TASK_SAVE,
    /* Cut the offered blob by `plan`. Gives a scratch slice for each reducer, in `blobs`. */
    PEER_TASK_CUT,
    /* Put the scratch `blob` to `contact`. */
    PEER_TASK_SEND,
    /* Take `blob` from `contact`, as scratch, however long that takes. Several contacts may bring
     * equal blobs. */
    PEER_TASK_RECEIVE,
    /* Reduce share `reducer` of `plan` from the scratch `blobs`, one for each contributor. Gives
     * the scratch shard in `blobs`. For round 0, STATUS_MISMATCH and why if the founder is at
     * fault. */
    PEER_TASK_REDUCE,
    /* Get the shard `blob` from `contact`, as scratch. */
    PEER_TASK_GATHER,
    /* Make the model of `plan` from the scratch `blobs`, one for each reducer, and the last saved
     * model; for round 0, from the founding blob, which is the only one of `blobs`. Gives `model`,
     * every part of which is stored. */
    PEER_TASK_ASSEMBLE,
    /* Get `blob` from all of `sources` at once, and store it. Fails once each of them has, and a
     * later task for the same blob goes on from there. One at a time. */
    PEER_TASK_FETCH,
    PEER_TASK_COUNT
};

struct peer_task {
    enum peer_task_kind kind;
    uint64_t ticket;
    struct votes votes;
    const struct plan *plan; /* Keep it with plan_retain. */
    uint32_t reducer;
    uint32_t contact;
    struct blob_ref blob;
    const struct blob_ref *blobs;
    size_t blob_count;
    const uint32_t *sources;
    size_t source_count;
};

enum peer_event_kind {
    PEER_TICK,
    PEER_CALLED,     /* contact, bulletin: answer it with peer_bulletin, after this step */
    PEER_ANSWERED,   /* contact, bulletin: to PEER_ACTION_CALL */
    PEER_MISSED,     /* contact, text: likewise, within ANSWER_TIMEOUT_MS */
    PEER_INTRODUCED, /* contact, text: it was found at the address `text` */
    PEER_REVOKED,    /* contact: until it is heard again, with a new invite */
    PEER_REPORT,     /* report: from its own site, in place of any that is unanswered */
    /* offer: its own site has put a blob, and the driver has checked it and keeps it. A founding
     * blob needs no check. */
    PEER_OFFERED,
    PEER_DONE,  /* ticket, status, text, and what the task gives */
    PEER_STOP,  /* End the run for now. */
    PEER_LEAVE, /* status, text: this process goes, and the run goes on. */
};

struct peer_event {
    enum peer_event_kind kind;
    int64_t now_ms;
    uint32_t contact;
    const struct bulletin *bulletin;
    const struct report *report;
    const struct offer *offer;
    uint64_t ticket;
    enum status status;
    const char *text;
    const struct blob_ref *blobs;
    size_t blob_count;
    struct model_refs model;
};

enum peer_action_kind {
    /* Dial `contact` with peer_bulletin, which may wait until the line is free. One at a time for
     * each contact. */
    PEER_ACTION_CALL,
    /* Answer the site's latest report with `order`, or if that is NULL fail it with `text`, as a
     * lost connection would. The site may then fetch the parts of the last saved model, and before
     * there is one a scratch layout; a fetch of anything else waits. */
    PEER_ACTION_ANSWER,
    PEER_ACTION_START,      /* task */
    PEER_ACTION_CANCEL,     /* task.ticket: a fetch */
    PEER_ACTION_CLEAR,      /* Cancel every task but a save or a fetch, and drop all scratch. */
    PEER_ACTION_DROP_OFFER, /* The offered blob is needed no more. */
    PEER_ACTION_LET_GO,     /* task.blob */
    PEER_ACTION_LOG,        /* level, text, and the `site` that it is about, or an empty one */
    /* state, text: the run is over for this process. Record that, after any save that has begun. */
    PEER_ACTION_END,
    /* Once, after PEER_ACTION_END: no other peer needs this one. Its site is still answered. */
    PEER_ACTION_EXIT,
};

struct peer_action {
    enum peer_action_kind kind;
    uint32_t contact;
    struct peer_task task;
    const struct order *order;
    enum log_level level;
    enum run_state state;
    const char *site;
    const char *text;
};

/* Valid until the next step, with all that they point to. */
struct peer_actions {
    const struct peer_action *items;
    size_t count;
    int64_t wake_ms;
};

/* Fails only for want of memory, after which the core can only be destroyed. */
enum status peer_step(struct peer *core, const struct peer_event *event, struct peer_actions *out,
                      struct error *err);

/* What to tell the contact `number` now. It adds no action. Release it with bulletin_release. */
struct bulletin peer_bulletin(struct peer *core, uint32_t number);

/* How things stand. Valid until the next step. */
const struct outlook *peer_outlook(struct peer *core);

/* The contact that proposes, as far as this peer knows, or NO_CONTACT. */
#define NO_CONTACT UINT32_MAX
uint32_t peer_proposer(const struct peer *core);

#endif
