/* A thread that may get stuck, on a disk for instance, so that its owner waits for it only so long.
 * Whichever of the two is last frees what they share. Private to this folder. */
#ifndef ROUNDEL_TRACK_DEPUTY_H
#define ROUNDEL_TRACK_DEPUTY_H

#include "base/thread.h"

struct deputy {
    pthread_t thread;
    pthread_mutex_t mutex; /* Guards the flags, and whatever the owner likes. */
    pthread_cond_t changed;
    bool stopping;
    bool done;
    bool abandoned;
};

#define DEPUTY_INITIALIZER {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

/* None of these may be called with the mutex held. */
void deputy_clear(struct deputy *deputy);
void deputy_ask_to_stop(struct deputy *deputy);

/* Each is false if the time ran out. */
bool deputy_await_stopping(struct deputy *deputy, int64_t timeout_ms);
bool deputy_await_done(struct deputy *deputy, int64_t timeout_ms);

/* The last call of the thread, and that of the owner, which joins the thread or abandons it. For
 * one of the two it is true, and that one must free what they share. The other must not touch it
 * again. */
bool deputy_finish(struct deputy *deputy);
bool deputy_let_go(struct deputy *deputy);

#endif
