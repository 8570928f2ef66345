#include "track/deputy.h"

void deputy_clear(struct deputy *deputy)
{
    pthread_cond_destroy(&deputy->changed);
    pthread_mutex_destroy(&deputy->mutex);
}

void deputy_ask_to_stop(struct deputy *deputy)
{
    pthread_mutex_lock(&deputy->mutex);
    deputy->stopping = true;
    pthread_cond_broadcast(&deputy->changed);
    pthread_mutex_unlock(&deputy->mutex);
}

static bool await_flag(struct deputy *deputy, const bool *flag, int64_t timeout_ms)
{
    pthread_mutex_lock(&deputy->mutex);
    bool set = thread_await_flag(&deputy->changed, &deputy->mutex, flag, timeout_ms);
    pthread_mutex_unlock(&deputy->mutex);
    return set;
}

bool deputy_await_stopping(struct deputy *deputy, int64_t timeout_ms)
{
    return await_flag(deputy, &deputy->stopping, timeout_ms);
}

bool deputy_await_done(struct deputy *deputy, int64_t timeout_ms)
{
    return await_flag(deputy, &deputy->done, timeout_ms);
}

bool deputy_finish(struct deputy *deputy)
{
    pthread_mutex_lock(&deputy->mutex);
    deputy->done = true;
    bool abandoned = deputy->abandoned;
    pthread_cond_broadcast(&deputy->changed);
    pthread_mutex_unlock(&deputy->mutex);
    return abandoned;
}

bool deputy_let_go(struct deputy *deputy)
{
    pthread_t thread = deputy->thread; /* Once abandoned, it may free `deputy` at any time. */
    pthread_mutex_lock(&deputy->mutex);
    bool done = deputy->done;
    deputy->abandoned = !done;
    pthread_mutex_unlock(&deputy->mutex);
    if (done) {
        pthread_join(thread, NULL);
    } else {
        pthread_detach(thread);
    }
    return done;
}
