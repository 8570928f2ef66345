#include "net/turnstile.h"

#include "base/clock.h"
#include "base/limits.h"
#include "base/thread.h"

#define TURN_MS 4000
#define UNANSWERED_TURN_MS 100

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool watched; /* One of those who wait looks for lapsed turns, and the others sleep. */
static struct turn {
    const struct channel *channel;
    int64_t since_ms;
} turns[LIMIT_JOINS];

static struct turn *turn_find_free(int64_t now_ms)
{
    for (struct turn *turn = turns; turn < turns + LIMIT_JOINS; turn++) {
        if (turn->channel == NULL ||
            now_ms - turn->since_ms >
                (channel_is_ringing(turn->channel) ? UNANSWERED_TURN_MS : TURN_MS)) {
            return turn;
        }
    }
    return NULL;
}

enum status turnstile_enter(const struct channel *channel, struct error *err)
{
    enum status status;
    pthread_mutex_lock(&mutex);
    while ((status = channel_check(channel, err)) == STATUS_OK) {
        int64_t now_ms = clock_now_ms();
        struct turn *turn = turn_find_free(now_ms);
        if (turn != NULL) {
            *turn = (struct turn){channel, now_ms};
            break;
        }
        if (watched) {
            pthread_cond_wait(&changed, &mutex);
        } else {
            watched = true;
            thread_wait_ms(&changed, &mutex, UNANSWERED_TURN_MS);
            watched = false;
        }
    }
    pthread_cond_signal(&changed); /* For another free turn, or to take over the watch. */
    pthread_mutex_unlock(&mutex);
    return status;
}

void turnstile_leave(const struct channel *channel)
{
    pthread_mutex_lock(&mutex);
    for (struct turn *turn = turns; turn < turns + LIMIT_JOINS; turn++) {
        turn->channel = turn->channel == channel ? NULL : turn->channel;
    }
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
}

void turnstile_stir(void)
{
    pthread_mutex_lock(&mutex);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}
