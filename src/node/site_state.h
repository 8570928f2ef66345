/* The inside of a site, shared by its files:
 *
 *   site.c           setting up, joining and closing
 *   site_codec.c     packing an update
 *   site_feed.c      playing the clients of a simulation
 *   site_privacy.c   local privacy
 *   site_strategy.c  the strategy's part
 *   site_task.c      taking tasks and answering them
 *   site_worker.c    the feed of a script that a simulation has started */
#ifndef ROUNDEL_NODE_SITE_STATE_H
#define ROUNDEL_NODE_SITE_STATE_H

#include "base/file.h"
#include "node/site_codec.h"
#include "node/site_feed.h"
#include "node/site_model.h"
#include "node/site_network.h"
#include "node/site_privacy.h"
#include "node/site_strategy.h"
#include "node/site_worker.h"

/* See node/site_feed.h. All zero for a site that has an invite. */
struct feeding {
    struct site_feed feed;
    const struct client_task *task; /* While it owes a result. */
    struct blob *frozen;            /* Borrowed from the last task. */
    uint32_t client;
    char name[NAME_SIZE];

    /* Only for a user's program. */
    struct site_worker *worker;
    char worker_name[NAME_SIZE];
    void *first_locals; /* What a client's local tensors start as; NULL if there are none. */
};

struct site {
    pid_t owner;
    struct invite *invite;
    struct job *job;
    char invite_path[PATH_MAX];
    char dir[PATH_MAX];
    char own_dir[PATH_MAX]; /* `dir`, or in a swarm a folder inside it. */
    char *listen;           /* Both for a peer, and NULL unless given. */
    char *advertise;
    struct site_folder folder;
    struct site_hooks hooks;
    struct site_model model;
    struct site_strategy strategy;
    struct site_codec codec;
    bool sealed;
    bool evaluates;
    struct blob_ref frozen;
    uint32_t *indices;
    size_t index_count;

    struct tracker *tracker;
    struct site_network *network; /* From the first site_join on. */
    struct feeding fed;           /* In its place. */
    bool joined;
    bool failed;
    bool had_finished; /* Says the site's folder, with the model `final`. */
    struct model_refs final;
    char *config;

    enum duty_task task; /* Open: TASK_TRAIN, TASK_EVALUATE or TASK_NONE. */
    uint32_t round;
    uint32_t sync_steps;        /* Of the latest training task. */
    struct receipt receipt;     /* That `shelves[SHELF_STATE]` belongs to. */
    struct blob *weights;       /* That the open task began with. */
    struct blob *private_start; /* The same, which local privacy keeps until the update is made. */
    struct bundle shelves[SHELF_COUNT];
    struct bundle written[SHELF_COUNT];

    /* What the core borrows. Changed only with the network's lock held. */
    struct metrics result_metrics;
    struct metrics evaluation_metrics;
    char skip_reason[REASON_SIZE];
    char evaluation_failure[REASON_SIZE];
    char trace[LIMIT_TRACEBACK_BYTES];
};

static inline bool site_is_fed(const struct site *site)
{
    return site->fed.feed.next != NULL;
}

/* The state that goes with an update: what the task has written, or else what it began with. */
static inline const struct bundle *site_latest_state(const struct site *site)
{
    const struct bundle *written = &site->written[SHELF_STATE];
    return written->blob != NULL ? written : &site->shelves[SHELF_STATE];
}

/* Refuses a forked child, and a site that has failed. */
enum status site_check_usable(const struct site *site, struct error *err);

/* With the network's lock held, which it lets go of meanwhile: passes on notices, waits a moment
 * for a change, and asks the program whether to go on. */
enum status site_wait(struct site *site, int64_t *asked_ms, struct error *err);

/* Without the lock, once the run has ended for the site: waits until no other peer needs this one.
 * Under a coordinator there is nothing to wait for. */
enum status site_await_peer(struct site *site, struct error *err);

/* With the lock held, as for site_wait. */
void site_deliver_notices(struct site *site);
enum status site_take_config(struct site *site, struct error *err);

/* site_feed.c. Taking a task sets `weights`, and gives TASK_NONE at the end of a run that has no
 * model. Handing in adds the client's state, and does nothing unless a task is open. */
struct arena *site_arena(const struct site *site); /* Of either kind of site. */
enum status site_feed_take(struct site *site, enum duty_task *out_task, struct order *out_order,
                           struct error *err);
enum status site_feed_load_frozen(struct site *site, struct error *err);
enum status site_feed_load_state(struct site *site, struct error *err);
void site_feed_hand_in(struct site *site, struct client_result result);

/* The site takes over `worker`, and goes by `name` while it plays no client. */
void site_feed_employ(struct site *site, struct site_worker *worker, const char *name);
enum status site_feed_join(struct site *site, struct error *err);
enum status site_feed_keep_locals(struct site *site, struct error *err); /* In the state. */
void site_feed_retire(struct site *site);
void site_feed_clear(struct site *site);

#endif
