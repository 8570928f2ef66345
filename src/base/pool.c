#include "base/pool.h"

#include <stdbool.h>
#include <stdlib.h>

#include "base/thread.h"

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t work;
    struct chore *first;
    struct chore *last;
    bool closing;
    unsigned count;
    pthread_t threads[];
};

static void *pool_main(void *context)
{
    struct pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    while (pool->first != NULL || !pool->closing) {
        if (pool->first == NULL) {
            pthread_cond_wait(&pool->work, &pool->lock);
            continue;
        }
        struct chore chore = *pool->first;
        pool->first = chore.next;
        pthread_mutex_unlock(&pool->lock);
        chore.run(chore.context);
        pthread_mutex_lock(&pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

enum status pool_create(unsigned threads, struct pool **out, struct error *err)
{
    struct pool *pool = calloc(1, sizeof *pool + threads * sizeof *pool->threads);
    if (pool == NULL) {
        return FAIL_MEMORY(err);
    }
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    for (; pool->count < threads; pool->count++) {
        enum status status = thread_start(&pool->threads[pool->count], pool_main, pool, err);
        if (status != STATUS_OK) {
            pool_destroy(pool);
            return status;
        }
    }
    *out = pool;
    return STATUS_OK;
}

void pool_destroy(struct pool *pool)
{
    if (pool == NULL) {
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->work);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->count; i++) {
        pthread_join(pool->threads[i], NULL);
    }
    free(pool);
}

void pool_add(struct pool *pool, struct chore *chore)
{
    chore->next = NULL;
    pthread_mutex_lock(&pool->lock);
    *(pool->first == NULL ? &pool->first : &pool->last->next) = chore;
    pool->last = chore;
    pthread_cond_signal(&pool->work);
    pthread_mutex_unlock(&pool->lock);
}
