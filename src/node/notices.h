/* What a coordinator has to tell people, queued so that a slow terminal never holds up a round. Any
 * thread. */
#ifndef ROUNDEL_NODE_NOTICES_H
#define ROUNDEL_NODE_NOTICES_H

#include <pthread.h>

#include "base/log.h"
#include "base/record.h"

enum notice_kind { NOTICE_LOG, NOTICE_ROUND, NOTICE_EVALUATION };

struct notice {
    struct notice *next;
    enum notice_kind kind;

    enum log_level level;
    char site[NAME_SIZE]; /* Or empty. */

    uint32_t round;
    uint32_t included;
    uint32_t asked;
    int64_t took_ms;
    int64_t simulated_ms; /* A simulation's clock; else 0. */
    struct metrics means;
    bool evaluation_follows;
    bool is_best;

    char text[];
};

/* A log line, or with an empty `text` the start of any other notice. NULL if memory is short. */
struct notice *notice_create(enum notice_kind kind, const char *text);
void notice_destroy(struct notice *notice);

struct notices {
    pthread_mutex_t lock;
    pthread_cond_t arrived;
    struct notice *first;
    struct notice *last;
    size_t count;
    bool closed;
};

void notices_init(struct notices *notices);
void notices_clear(struct notices *notices);

/* Takes over `notice`, which may be NULL. Drops it if too many are waiting; the run's log has it.
 */
void notices_add(struct notices *notices, struct notice *notice);

/* A logger's `write`, whose context is the notices. */
void notices_log(void *context, enum log_level level, const char *site, const char *line);

/* From now on notices_take does not wait. */
void notices_close(struct notices *notices);

/* The oldest, or NULL if none comes in time. */
struct notice *notices_take(struct notices *notices, int64_t timeout_ms);

#endif
