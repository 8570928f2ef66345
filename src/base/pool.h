/* A few threads that run chores in the order given. Any thread. */
#ifndef ROUNDEL_BASE_POOL_H
#define ROUNDEL_BASE_POOL_H

#include "base/error.h"

/* Lives in the caller's memory, so adding one cannot fail. It may be freed, or added again, from
 * the moment that `run` is called. */
struct chore {
    void (*run)(void *context);
    void *context;
    struct chore *next;
};

struct pool;

enum status pool_create(unsigned threads, struct pool **out, struct error *err);

/* Runs what has been added, then ends the threads. NULL is fine. */
void pool_destroy(struct pool *pool);

void pool_add(struct pool *pool, struct chore *chore);

#endif
