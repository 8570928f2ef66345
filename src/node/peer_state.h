/* The inside of a peer's driver, shared by its files:
 *
 *   peer_node.c     opening, closing, and the threads that keep time and watch the folder
 *   peer_address.c  where it listens, and what the others dial
 *   peer_actions.c  stepping the core and doing what it says
 *   peer_letters.c  what surrounds a bulletin on the wire
 *   peer_bars.c     whose invites are no longer good
 *   peer_links.c    dialling the others
 *   peer_service.c  being dialled
 *   peer_site.c     serving its own site
 *   peer_tasks.c    the life of a task, and the blobs that tasks leave
 *   peer_sums.c     cutting, reducing and assembling
 *   peer_codec.c    slices and shards, packed or not
 *   peer_moves.c    sending, receiving, gathering and fetching
 *   peer_saves.c    the votes and the record
 *
 * Whichever thread has an event takes `lock` and steps the core itself. Nothing slow happens under
 * the lock, and each kind of slow work has threads of its own, so that none waits for another. The
 * site's lock may be held when this one is taken, never the other way round. */
#ifndef ROUNDEL_NODE_PEER_STATE_H
#define ROUNDEL_NODE_PEER_STATE_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/pool.h"
#include "core/peer.h"
#include "net/harvest.h"
#include "net/server.h"
#include "node/arena.h"
#include "node/global_model.h"
#include "node/peer_site.h"
#include "node/swarm_folder.h"
#include "node/watch.h"
#include "track/journal.h"

/* A list of references. */
struct blobs {
    struct blob **items;
    size_t count;
    size_t capacity;
};

/* What the site has handed in. Counted references. */
struct offered {
    atomic_uint references;
    struct blob *blob;
    bool fit;              /* It is an update that has passed the checks, */
    struct update *update; /* and this is NULL if it is packed. */
};

/* A peer_task, with references to all that it needs. Until it has finished, one thread works on it
 * without the lock. */
struct node_task {
    struct node_task *next; /* In the node's list of those that are open, or finished. */
    struct peer_node *node;
    struct chore chore;
    struct peer_task spec; /* Without its two arrays. */
    struct blobs inputs;   /* `spec.blob` or `spec.blobs`. */
    struct offered *offer;
    struct global_model model; /* As last saved. The layout is borrowed. */
    struct contact *contact;
    struct link **sources;
    struct intake *intake;
    atomic_bool cancelled;
    bool finished;

    enum status status;
    struct error why;
    struct blobs made;        /* Scratch. */
    struct model_refs stored; /* Held; a fetch gives `weights`. */
};

/* Blobs that stay readable for one contact until it has stopped asking for them. */
struct lease {
    struct blobs blobs;
    int64_t until_ms;
};

enum { LEASE_SHARD, LEASE_STORED, LEASE_COUNT };

/* The driver's side of one contact. It lives as long as the node. */
struct contact {
    struct peer_node *node;
    uint32_t number;
    char name[NAME_SIZE];
    uint64_t serial; /* The highest that its invites are known to have had. */
    bool barred;
    bool revoked;

    struct link *link; /* From the first need on, and so are the two pools. */
    char address[ENDPOINT_TEXT_SIZE];
    struct pool *lanes[LANE_COUNT];
    struct chore call;
    struct node_task *moving; /* On the lane for blobs. */
    bool answers;             /* Its last call got through. */

    /* From its last letter. */
    struct digest bars_id;
    bool other_job;
    struct process warned; /* The process whose job was last complained about. */
    struct process traced; /* The process and report whose trace was last recorded. */
    uint64_t traced_sequence;

    struct lease leases[LEASE_COUNT];
};

/* Filling in the results of rounds that the record has skipped. */
struct recap {
    json_t *request; /* NULL while the record is whole. */
    json_t *piece;
    bool busy;
    uint32_t next; /* The contact to try. */
    int64_t due_ms;
    struct chore chore;
    struct node_task *parked; /* The save of an ending, which waits for this. */
    int64_t patience_ms;      /* Until then, without more progress. */
};

enum { THREAD_SCOUT, THREAD_TIMER, THREAD_STEWARD, THREAD_COUNT };

struct peer_node {
    /* Fixed once it has started. */
    const struct invite *invite;
    const char *dir;
    const char *name;
    bool observer;
    bool observed; /* `roundel run` has started it. */
    char address[ENDPOINT_TEXT_SIZE];
    struct swarm_terms terms;
    struct swarm_folder *folder;
    struct store *store;
    struct server *server; /* NULL if it only dials out. */
    struct link *scout;    /* To the invite's address, unless that is a founder's. */
    struct journal *journal;
    struct watch *watch;
    struct notices notices;
    struct arena arena; /* For scratch. */
    struct pool *saver;
    struct pool *workers;
    struct pool *fetcher;
    struct pool *janitor; /* Giving back large files and mappings takes a while. */
    struct {
        pthread_t thread;
        bool running;
    } threads[THREAD_COUNT];

    /* For the saver's thread. */
    struct chore first_chore;
    bool record_behind; /* For want of space. */
    uint32_t announced_round;
    uint32_t announced_evaluation;
    struct exclusion {
        uint32_t round;
        struct digest why;
    } exclusions[LIMIT_PEERS]; /* The latest of each of a decree's peers. */

    /* For the fetcher's thread, which changes `harvest` only with the lock. */
    struct harvest *harvest;
    struct blob_parts draft;

    pthread_mutex_t lock;
    pthread_cond_t wake_timer;
    pthread_cond_t wake_steward;
    pthread_cond_t changed; /* For the site, and for whatever waits for the end. */
    struct awake_clock clock;
    int64_t wake_ms;
    struct peer *core;
    bool started;
    bool stepping;
    struct contact *contacts[LIMIT_PEERS];
    bool has_met; /* Any peer with the same job. */

    struct node_task *open;
    struct node_task *finished; /* The core has yet to hear of them. */
    struct node_task *received; /* Kept until the plan is over, for a sender that repeats itself. */
    struct node_task *fetching;
    struct blobs scratch;
    _Atomic uint64_t scratch_memory_bytes; /* Asked for during this plan. */
    struct lease shard;                    /* Its own, which outlasts the plan. */
    struct blobs trash;
    struct chore sweep;
    bool sweeping;

    struct votes votes;        /* As last saved, */
    struct global_model model; /* and the model of `votes.decided`. Its layout never changes. */
    struct recap recap;

    json_t *bars;
    struct digest bars_id;
    bool bars_unsaved;
    bool review_sessions;

    struct offered *offer;
    bool site_cancelled[LANE_COUNT];
    bool answered;
    char *answer; /* Or NULL, and why not. */
    struct error no_answer;

    bool leaving;
    bool left_early; /* Before the run had ended. */
    bool folder_lost;
    enum status failure; /* Of the peer itself; see peer_site_check. */
    struct error why_failed;
    bool ending; /* `end_state` and `end_reason` are known. */
    enum run_state end_state;
    struct error end_reason;
    struct chore end_chore;
    bool end_recorded;
    bool exited;
    bool over;    /* Both of those. */
    bool closing; /* No work is begun any more, and the core only answers the site. */
    bool ended;   /* It is over, and a peer with a site has given up its folder and its port. */
    bool broken;  /* The core can only be destroyed. */
};

/* With or without the lock. */

/* Loggers, as the hub's: to the run's log, or to people too. `context` is the node. */
void node_log_quietly(void *context, enum log_level level, const char *site, const char *line);
void node_log(void *context, enum log_level level, const char *site, const char *line);

/* Takes over `blob`, also if memory is short. */
enum status blobs_add(struct blobs *list, struct blob *blob, struct error *err);
struct blob *blobs_find(const struct blobs *list, const struct digest *digest); /* Borrowed. */
void blobs_clear(struct blobs *list);

void offered_release(struct offered *offer); /* NULL is fine. */

/* Room for a scratch blob of `ref->size` bytes. */
enum status node_take_room(struct peer_node *node, const struct blob_ref *ref, const char *name,
                           struct blob_parts *out, struct error *err);

const char *node_address_in_job(const struct peer_node *node); /* NULL unless it is a founder. */

/* Without the lock. */

/* Fills in `address`, and binds the port if there is one. */
enum status node_take_address(struct peer_node *node, const struct peer_node_options *options,
                              struct error *err);

/* Lets `roundel run` know that the program is free to act on the ending. */
void node_release_program(const struct peer_node *node);

struct service node_service(struct peer_node *node);

/* A service's or a link's `admit`. `context` is the node. */
enum status node_admit(void *context, const struct caller *caller, struct error *err);

/* Whether the folder, live or not, knows this peer's invite to be good no more. */
enum status node_check_own_invite(const struct peer_node *node, struct error *err);

/* Takes in the folder's bars if `reread`, and stores and enforces any that are new. */
void node_tend_bars(struct peer_node *node, bool reread);

void *node_scout_main(void *context);

/* What the threads of the pools do. Each finishes its task. */
void task_compute(void *context);
void task_move(void *context);
void task_fetch(void *context);
void task_save(void *context);
void node_record_end(void *context);

/* For the saver's thread, or before there is one. */
enum status node_take_votes(struct peer_node *node, const struct votes *votes, struct error *err);
void node_review_record(struct peer_node *node);

/* One message between peers; docs/swarm-protocol.md lists the members. Clear it, whatever the
 * status. */
struct letter {
    bool has_bulletin;
    struct bulletin bulletin;
    struct digest bars_id;
    json_t *bars; /* These three may be NULL. */
    json_t *job;
    json_t *recap;
};

/* The caller frees `*out`. */
enum status letter_encode(const struct letter *letter, char **out, struct error *err);
enum status letter_decode(const char *text, size_t size, struct letter *out, struct error *err);
void letter_clear(struct letter *letter);

/* All that follows needs the lock. */

void node_step(struct peer_node *node, struct peer_event event);
void node_report_finished(struct peer_node *node);

/* The peer cannot go on. It takes its leave, and its site hears why. */
void node_fail(struct peer_node *node, enum status status, const char *why);
void node_leave(struct peer_node *node, enum run_state state, const char *reason);
void node_check_over(struct peer_node *node);
void node_set_ended(struct peer_node *node);

enum status node_contact(struct peer_node *node, uint32_t number, struct contact **out,
                         struct error *err);
enum status node_enrol(struct peer_node *node, const char *name, struct contact **out,
                       struct error *err);

/* Gives the contact a link to its present address, and a thread for `lane`. */
enum status contact_prepare(struct contact *contact, enum lane lane, struct error *err);
void contact_call(void *context); /* A chore, without the lock. */

/* What to say to the contact now, and taking in what it has said. `kind` is PEER_CALLED or
 * PEER_ANSWERED. */
struct letter contact_letter(struct contact *contact);
void contact_hear(struct contact *contact, enum peer_event_kind kind, const struct letter *letter);

/* Raises whichever of its own bars are lower. */
void node_merge_bars(struct peer_node *node, json_t *bars);
void node_raise_bar(struct peer_node *node, const char *name, uint64_t serial);
void node_enforce_bars(struct peer_node *node);
enum status node_check_bar(struct peer_node *node, const struct caller *caller, struct error *err);

/* The contact has shown an invite with this serial, which cancels its earlier ones. */
void contact_note_serial(struct contact *contact, uint64_t serial);

/* Fails only for want of memory. */
enum status task_start(struct peer_node *node, const struct peer_task *spec, struct error *err);
void task_cancel(struct node_task *task);
enum status task_receive(struct node_task *task, struct error *err);

/* With `status` and `why` filled in. The task is then no longer the caller's. */
void task_finish(struct node_task *task);

/* Makes the event for the first finished task, which stays valid until task_retire. The caller
 * frees `out->blobs`. */
void task_report(struct node_task *task, struct peer_event *out);
void task_retire(struct node_task *task);

void node_clear_plan(struct peer_node *node);
void node_replace_offer(struct peer_node *node, struct offered *offer); /* Takes it over. */

/* Both release what they are given, soon and on another thread. The list is left empty. */
void node_discard(struct peer_node *node, struct blob *blob);
void node_discard_all(struct peer_node *node, struct blobs *list);

void node_expire_leases(struct peer_node *node, int64_t now_ms);

/* Asks another peer for what the record lacks, if that is due. */
void node_pursue_recap(struct peer_node *node);
void node_check_parked(struct peer_node *node);
void node_import_recap(void *context); /* A chore of the saver, without the lock. */

#endif
