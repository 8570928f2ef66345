#include "base/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

#include "base/clock.h"

enum status thread_start(pthread_t *thread, void *(*main)(void *), void *argument,
                         struct error *err)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(thread, NULL, main, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = failure;
    return failure == 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot start a thread");
}

void thread_wait_ms(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t timeout_ms)
{
    if (timeout_ms <= 0) {
        return;
    }
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t nanoseconds = until.tv_nsec + timeout_ms % 1000 * 1000000;
    until.tv_sec += timeout_ms / 1000 + nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until);
}

bool thread_await_flag(pthread_cond_t *condition, pthread_mutex_t *mutex, const bool *flag,
                       int64_t timeout_ms)
{
    for (int64_t until_ms = clock_now_ms() + timeout_ms; !*flag && clock_now_ms() < until_ms;) {
        thread_wait_ms(condition, mutex, until_ms - clock_now_ms());
    }
    return *flag;
}

unsigned thread_processors(void)
{
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? (unsigned)CPU_COUNT(&set) : 1;
}
