/* How long, in real time, a script may take over one task before it counts as stuck. It must catch
 * a loop, and keep a client that has ten times the data. Any thread. */
#ifndef ROUNDEL_SIM_WATCHDOG_H
#define ROUNDEL_SIM_WATCHDOG_H

#include <pthread.h>

#include "node/site_feed.h"

enum { WATCHDOG_SUSPECTS = 256 };

struct watchdog {
    int64_t fixed_ms; /* Or 0. */
    int64_t least_ms;
    int64_t blind_ms; /* Before any such task has ended. */

    pthread_mutex_t mutex;
    struct evidence {
        double count;
        double total_ms;
        double examples;
        int64_t longest_ms;
    } by_duty[CLIENT_EVALUATE + 1];
    uint32_t suspects[WATCHDOG_SUSPECTS]; /* The clients that were caught last. */
    size_t caught;
};

/* `fixed_ms` is 0 unless the user has set the time. */
void watchdog_init(struct watchdog *watchdog, const struct job *job, int64_t fixed_ms);

/* It changes as other tasks end. */
int64_t watchdog_allows(struct watchdog *watchdog, const struct client_task *task);

void watchdog_note(struct watchdog *watchdog, const struct client_task *task,
                   enum client_answer answer, int64_t took_ms);

#endif
