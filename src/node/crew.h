/* The site processes of `roundel run`. None of them, nor anything that they start, outlives the
 * caller's process. One thread at a time. */
#ifndef ROUNDEL_NODE_CREW_H
#define ROUNDEL_NODE_CREW_H

#include "node/host.h"

struct crew;

struct crew_options {
    const struct job *job;
    const char *dir;
    char *const *command; /* NULL for the built-in trainer. */
    /* Hears each line that a site prints. */
    void (*print)(void *context, const char *site, bool is_error, const char *line);
    void *context;
};

/* Finds what would keep the sites from starting, before anything is made. */
enum status crew_check(const struct crew_options *options, const struct logger *logger,
                       struct error *err);

/* Invites and starts site-1, site-2 and so on. Before the host starts, while the process
 * has one thread. `options` and `host` must outlive the crew. */
enum status crew_start(const struct crew_options *options, const struct host *host,
                       struct crew **out, struct error *err);

/* Passes on output, and tells the host of exits. Waits for either up to `timeout_ms`. */
void crew_pump(struct crew *crew, int64_t timeout_ms);

struct crew_status {
    uint32_t running;
    const char *first_running; /* Or NULL. */
    bool any_released;         /* Of those running; see hub_site_is_released. */
    uint32_t failed;
    const char *first_failed;
    bool bad_input; /* The built-in trainer has refused its input. */
};

struct crew_status crew_status(const struct crew *crew);

/* Sends SIGTERM, waits a moment, kills what is left, and passes on the last output. */
void crew_dismiss(struct crew *crew);

void crew_destroy(struct crew *crew); /* NULL is fine. */

#endif
