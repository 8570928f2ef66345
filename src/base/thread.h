/* Threads that stay out of the host program's way. */
#ifndef ROUNDEL_BASE_THREAD_H
#define ROUNDEL_BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Starts a thread with every signal blocked, so that Ctrl-C reaches the host's own threads and a
 * broken socket kills nobody. */
enum status thread_start(pthread_t *thread, void *(*main)(void *), void *argument,
                         struct error *err);

/* Waits for a signal on `condition`, but no longer than `timeout_ms` on the monotonic clock. */
void thread_wait_ms(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t timeout_ms);

/* Likewise, until `*flag`, which the mutex guards, is set. Returns the flag. */
bool thread_await_flag(pthread_cond_t *condition, pthread_mutex_t *mutex, const bool *flag,
                       int64_t timeout_ms);

/* The processors that this process may use; at least one. */
unsigned thread_processors(void);

#endif
