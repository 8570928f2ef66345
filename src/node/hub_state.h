/* The inside of the hub, shared by its files:
 *
 *   hub.c          opening, closing, and the timer
 *   hub_actions.c  stepping the core and doing what it says
 *   hub_buffers.c  the models and commits of an asynchronous run
 *   hub_feeds.c    what the sites log
 *   hub_gauges.c   what Prometheus reads
 *   hub_relays.c   who is a relay, and who is below it
 *   hub_service.c  what the transport asks
 *   hub_uploads.c  updates on their way in
 *   hub_writes.c   the writes
 *
 * Whichever thread has an event takes `lock` and steps the core itself, so no message waits for a
 * change of threads. Nothing slow happens under the lock: checks and writes go to the two pools. */
#ifndef ROUNDEL_NODE_HUB_STATE_H
#define ROUNDEL_NODE_HUB_STATE_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/pool.h"
#include "core/coordinator.h"
#include "net/page.h"
#include "net/server.h"
#include "node/global_model.h"
#include "node/hub.h"
#include "node/hub_driver.h"
#include "node/own_code.h"
#include "node/patches.h"
#include "node/watch.h"
#include "tensor/sieve.h"
#include "track/journal.h"
#include "track/tracker.h"

/* One announced blob. The site's slot holds a reference, and so does a check that is under way. */
struct upload {
    atomic_uint references;
    struct hub *hub;
    uint32_t site;
    uint64_t ticket;
    struct digest digest;
    struct intake *intake;
    struct sieve sieve; /* Of a plain update, while it arrives. */
    struct chore check;

    struct blob *weights; /* To check it against; NULL for a founding. */
    uint32_t base;        /* Their round. */
    struct blob *blob;
    enum status status;
    struct error why;

    bool from_relay;
    bool unchecked; /* A description, which only the coordinator at the top can check. */
    struct update *update;
    struct sum *sum;
    uint64_t mean_weight; /* Where a relay compresses, it sends `update` in place of `sum`. */
    struct founding *founding;
    struct blob *layout_blob; /* Of the founding. */
};

/* The driver's side of one site, under the core's number for it. */
struct slot {
    char invite_id[INVITE_ID_SIZE]; /* Of its latest message. */
    uint64_t instance;
    uint64_t sequence;
    bool shut_out; /* That invite has been revoked or replaced. */
    int64_t alive_until_ms;
    struct reply *reply;
    struct upload *upload;
    json_t *invites; /* Of those below it; NULL unless it is a relay. */
    uint64_t invites_seen;
    int64_t fed_ms; /* When it last sent what it logs; 0 unless more may come. */
};

/* Of the rounds that this process has committed. */
struct gauges {
    uint64_t included;
    uint64_t excluded;
    int64_t committed_ms;
    int64_t took_ms;
    struct metrics training;
    struct metrics evaluation;
};

struct hub {
    /* Fixed once it is open. */
    const struct job *job;
    const char *dir;
    bool plain;
    const char *broker;
    bool made_folder;
    bool extended; /* `rounds` has been raised. */
    struct key *key;
    struct relay *relay; /* A relay's hub has these two, and no key. */
    const struct invite *invite;
    struct hub_driver *driver; /* A simulation's has this, and no server. */
    struct store *store;
    struct own_code *own_code; /* Or NULL. The writer's. */
    struct server *server;
    struct page *prometheus;
    struct blob *file;        /* The job's model, while round 0 is still to come. */
    struct blob *file_layout; /* At a relay, under the lock: the layout that is shown above. */
    struct tracker *tracker;
    struct journal *journal;
    struct watch *watch;
    struct pool *checkers;
    struct pool *writer;
    struct notices notices;
    struct patches patches;
    pthread_t timer;
    bool timer_running;

    pthread_mutex_t review_lock; /* Taken first. */
    pthread_mutex_t lock;
    pthread_cond_t wake_timer;
    struct awake_clock clock;
    struct coordinator *core;
    struct slot *slots;
    size_t slot_count;
    size_t slot_capacity;
    bool recheck_invites;
    bool folder_lost;
    struct global_model model;
    struct blob *earlier[LIMIT_STALENESS]; /* The weights before those, latest first, or NULL. */
    struct blob *proposed_layout;          /* The founder's, before round 0. */
    struct standing standing;
    struct gauges gauges;
    struct coordinator_action write;
    struct chore write_chore;
    bool ended;
    enum run_state end_state;
    struct error end_reason;
};

/* Loggers for any thread, with or without the lock: to the run's log, or to the terminal too.
 * `context` is the hub. */
void hub_log_quietly(void *context, enum log_level level, const char *site, const char *line);
void hub_log(void *context, enum log_level level, const char *site, const char *line);

/* A page's `render`. */
char *hub_render_gauges(void *context);

/* Whether the latest invite of that name is for this hub. */
bool hub_is_dialled_by(const struct hub *hub, const char *name);

/* These take the lock, or must not have it: the part of `admit` that is about relays; a commit's
 * updates, which the caller frees; and, once the hub has ended, waiting for its writer. */
enum status hub_check_route(struct hub *hub, const struct caller *caller, struct error *err);
enum status hub_list_updates(struct hub *hub, const struct coordinator_action *action,
                             struct weighted_update **out, struct error *err);
void hub_finish_writes(struct hub *hub);

/* Opens the models that an asynchronous run's sites may still work from, and tells `setup`. */
enum status hub_open_earlier(struct hub *hub, struct coordinator_setup *setup,
                             struct blob_ref refs[LIMIT_STALENESS], struct error *err);
void hub_close_earlier(struct hub *hub);

/* For a driver, on any thread and without the lock: takes over `blob` and checks it against the
 * `weights` of round `base`, or with none as a founding. The upload's `status` is the verdict. */
enum status hub_check_upload(struct hub *hub, struct blob *blob, struct blob *weights,
                             uint32_t base, struct upload **out, struct error *err);
void hub_release_upload(struct upload *upload); /* NULL is fine. */

/* On the writer's thread. */
enum status hub_commit_buffer(struct hub *hub, const struct coordinator_action *action,
                              struct round_record *round, struct error *err);

/* All that follows needs the lock. */

/* A new reference to the last weights or earlier ones; or NULL. */
struct blob *hub_find_weights(const struct hub *hub, const struct digest *digest);

void hub_step(struct hub *hub, struct coordinator_event event);
void hub_end(struct hub *hub, enum run_state state, const char *reason);
enum status hub_enrol(struct hub *hub, const char *name, uint32_t *out_site, struct error *err);
enum status hub_reserve_slots(struct hub *hub, size_t count, struct error *err);
struct coordinator_view hub_view(const struct hub *hub);

/* A driver's answer to ACTION_RECEIVE. Takes over `upload`. */
void hub_take_upload(struct hub *hub, uint32_t site, uint64_t ticket, struct upload *upload);

/* Answers the site's held message, if there is one, with a failure. */
void hub_turn_away(struct hub *hub, uint32_t site, enum status status, const char *text);

struct service hub_service(struct hub *hub);

/* Both let go of the lock while they read the folder. */
void hub_check_invites(struct hub *hub);
void hub_review_relays(struct hub *hub);

/* Adds them to an order for a relay that lacks them. False if memory is short. */
bool hub_add_invites(const struct slot *slot, json_t *order);

/* Tells people of a write that has succeeded. */
void hub_announce(struct hub *hub, const struct coordinator_action *action);

/* Takes note of a committed round or evaluation. */
void hub_note_outcome(struct hub *hub, const struct notice *notice);

void hub_receive(struct hub *hub, const struct coordinator_action *action);
void hub_discard(struct hub *hub, uint32_t site);
void hub_write(struct hub *hub, const struct coordinator_action *action);

/* hub_feeds.c, all without the lock. */

enum status hub_open_tracker(struct hub *hub, struct error *err);
void hub_take_feed(struct hub *hub, const struct caller *caller, const char *body, size_t size,
                   struct reply *reply);

/* Once the run has ended: gives the sites that log a few seconds for their last values. */
void hub_await_feeds(struct hub *hub);

#endif
