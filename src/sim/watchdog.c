#include "sim/watchdog.h"

#include <math.h>

#include "base/bounds.h"

enum { LEAST_MS = 60000, LEAST_AGAIN_MS = 5000, TIMES_THE_MEAN = 20, TIMES_THE_LONGEST = 4 };

void watchdog_init(struct watchdog *watchdog, const struct job *job, int64_t fixed_ms)
{
    *watchdog = (struct watchdog){.fixed_ms = fixed_ms,
                                  .least_ms = min_i64(LEAST_MS, job->rules.give_up_ms / 4),
                                  .blind_ms = job->rules.give_up_ms / 2,
                                  .mutex = PTHREAD_MUTEX_INITIALIZER};
    /* Without speeds the deadline describes no device, so it is the user's word on the script. */
    if (job->rules.deadline_ms > 0 && !trace_is_given(&job->simulation.devices.speeds)) {
        watchdog->least_ms = min_i64(watchdog->least_ms, job->rules.deadline_ms);
        watchdog->blind_ms = min_i64(watchdog->blind_ms, job->rules.deadline_ms);
    }
}

static bool is_suspect(const struct watchdog *watchdog, uint32_t client)
{
    for (size_t i = 0; i < watchdog->caught && i < WATCHDOG_SUSPECTS; i++) {
        if (watchdog->suspects[i] == client) {
            return true;
        }
    }
    return false;
}

static int64_t allowance(const struct watchdog *watchdog, const struct client_task *task)
{
    const struct evidence *seen = &watchdog->by_duty[task->duty];
    if (watchdog->fixed_ms > 0 || seen->count == 0) {
        return watchdog->fixed_ms > 0 ? watchdog->fixed_ms : watchdog->blind_ms;
    }
    double size = (double)task->index_count * seen->count / fmax(seen->examples, 1);
    double expected_ms = fmax(TIMES_THE_MEAN * seen->total_ms / seen->count * fmax(size, 1),
                              TIMES_THE_LONGEST * (double)seen->longest_ms);
    /* A client that loops is asked again, and would cost a minute in every round. */
    int64_t least_ms = is_suspect(watchdog, task->client)
                           ? min_i64(watchdog->least_ms, LEAST_AGAIN_MS)
                           : watchdog->least_ms;
    return (int64_t)fmin(fmax(expected_ms, (double)least_ms), (double)LIMIT_DURATION_MS);
}

int64_t watchdog_allows(struct watchdog *watchdog, const struct client_task *task)
{
    pthread_mutex_lock(&watchdog->mutex);
    int64_t allowed_ms = allowance(watchdog, task);
    pthread_mutex_unlock(&watchdog->mutex);
    return allowed_ms;
}

void watchdog_note(struct watchdog *watchdog, const struct client_task *task,
                   enum client_answer answer, int64_t took_ms)
{
    pthread_mutex_lock(&watchdog->mutex);
    struct evidence *seen = &watchdog->by_duty[task->duty];
    if (answer == ANSWER_GIVEN) {
        seen->count++;
        seen->total_ms += (double)took_ms;
        seen->examples += (double)task->index_count;
        seen->longest_ms = took_ms > seen->longest_ms ? took_ms : seen->longest_ms;
    } else if (answer == ANSWER_FAILED && took_ms >= allowance(watchdog, task) &&
               !is_suspect(watchdog, task->client)) {
        watchdog->suspects[watchdog->caught++ % WATCHDOG_SUSPECTS] = task->client;
    }
    pthread_mutex_unlock(&watchdog->mutex);
}
