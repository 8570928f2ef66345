#include "track/errand.h"

void errand_clear(struct errand *errand)
{
    pthread_cond_destroy(&errand->changed);
    pthread_mutex_destroy(&errand->mutex);
}

void errand_ask_to_stop(struct errand *errand)
{
    pthread_mutex_lock(&errand->mutex);
    errand->stopping = true;
    pthread_cond_broadcast(&errand->changed);
    pthread_mutex_unlock(&errand->mutex);
}

static bool await_flag(struct errand *errand, const bool *flag, int64_t timeout_ms)
{
    pthread_mutex_lock(&errand->mutex);
    bool set = thread_await_flag(&errand->changed, &errand->mutex, flag, timeout_ms);
    pthread_mutex_unlock(&errand->mutex);
    return set;
}

bool errand_await_stopping(struct errand *errand, int64_t timeout_ms)
{
    return await_flag(errand, &errand->stopping, timeout_ms);
}

bool errand_await_done(struct errand *errand, int64_t timeout_ms)
{
    return await_flag(errand, &errand->done, timeout_ms);
}

bool errand_finish(struct errand *errand)
{
    pthread_mutex_lock(&errand->mutex);
    errand->done = true;
    bool abandoned = errand->abandoned;
    pthread_cond_broadcast(&errand->changed);
    pthread_mutex_unlock(&errand->mutex);
    return abandoned;
}

bool errand_let_go(struct errand *errand)
{
    pthread_t thread = errand->thread; /* Once abandoned, it may free `errand` at any time. */
    pthread_mutex_lock(&errand->mutex);
    bool done = errand->done;
    errand->abandoned = !done;
    pthread_mutex_unlock(&errand->mutex);
    if (done) {
        pthread_join(thread, NULL);
    } else {
        pthread_detach(thread);
    }
    return done;
}
