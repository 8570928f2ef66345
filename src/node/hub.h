/* The real coordinator: drives the coordinator core over HTTPS and a run folder, on threads of its
 * own. These calls belong to one thread, which the hub never waits for. */
#ifndef ROUNDEL_NODE_HUB_H
#define ROUNDEL_NODE_HUB_H

#include "job/job.h"
#include "net/identity.h"
#include "node/notices.h"

struct hub;

struct hub_options {
    struct job *job; /* Must outlive the hub; see job_resume. */
    const char *dir;
    struct endpoint listen;
    bool plain;
    /* Or NULL. Sites come through the broker at this address, and with `no_port` only so. It must
     * outlive the hub. */
    const char *broker;
    bool no_port;
    const struct endpoint *prometheus; /* Or NULL. */
    struct logger logger;              /* For what the job's own code says during hub_open. */

    /* For node/relay.h, and else NULL. Both must outlive the hub. */
    struct relay *relay;
    const struct invite *invite;

    struct hub_driver *driver; /* For a simulation, and else NULL. It must outlive the hub. */
};

/* Checks the input, loads the job's own code, binds the port, makes the run if need be and takes
 * it. Starts no thread. A failure leaves no new folder, and changes no old one. */
enum status hub_open(const struct hub_options *options, struct hub **out, struct error *err);

enum status hub_start(struct hub *hub, struct error *err);

/* NULL is fine. A hub that has not ended is cut off, as by a crash. */
void hub_close(struct hub *hub);

uint16_t hub_port(const struct hub *hub);
uint16_t hub_prometheus_port(const struct hub *hub);
bool hub_made_folder(const struct hub *hub);

/* Before hub_start: the caller starts this site's process, and will tell of its end. */
enum status hub_expect_site(struct hub *hub, const char *name, struct error *err);
void hub_site_exited(struct hub *hub, const char *name, const char *how);

/* Whether the site has taken the ending, and its program was free to act on it. */
bool hub_site_is_released(struct hub *hub, const char *name);

/* Adds a line that a site printed to the run's log. Any thread. */
void hub_record_output(struct hub *hub, const char *name, const char *line);

/* Drops the open round and ends, leaving the sites to wait for the next coordinator. */
void hub_suspend(struct hub *hub);

/* The caller destroys it. NULL if none comes in time; once the hub has ended, at once. */
struct notice *hub_next_notice(struct hub *hub, int64_t timeout_ms);

struct hub_status {
    bool ended;
    enum run_state state; /* Once it has ended. */
    bool has_model;
    uint32_t committed;
    struct standing standing;
    uint32_t open_round;
    uint32_t asked;
    uint32_t answered;
    char why[1024]; /* It waits, or it has ended. */
};

void hub_status(struct hub *hub, struct hub_status *out);

#endif
