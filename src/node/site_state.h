/* The inside of a site, shared by site.c, which sets it up, and site_task.c, which runs rounds. */
#ifndef ROUNDEL_NODE_SITE_STATE_H
#define ROUNDEL_NODE_SITE_STATE_H

#include "base/file.h"
#include "node/site_model.h"
#include "node/site_network.h"
#include "node/site_privacy.h"
#include "node/site_strategy.h"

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
    bool sealed;
    bool evaluates;
    struct blob_ref frozen;
    uint32_t *indices;
    size_t index_count;

    struct site_network *network; /* From the first site_join on. */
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

#endif
