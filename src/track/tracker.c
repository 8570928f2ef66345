#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "store/lock.h"
#include "track/archive.h"
#include "track/label.h"
#include "track/scrub.h"
#include "track/tracker_state.h"

/* The writer looks for work by the clock, so that no call has to wake it. */
enum { GATHER_MS = 250, RETRY_MS = 1000, LOOK_EVERY_MS = 100 };
/* For the writer, when an artifact has used up the patience that they share. */
enum { LAST_CHANCE_MS = 1000 };

/* Cheaper to ask for than the process's id. */
static _Atomic unsigned generation;
static _Atomic bool fork_told;

static void count_fork(void)
{
    generation++;
    fork_told = false;
}

static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, count_fork);
}

bool tracker_is_ours(struct tracker *tracker)
{
    if (tracker->generation == generation) {
        return true;
    }
    if (!atomic_exchange(&fork_told, true)) {
        log_write(&tracker->complaints, LOG_WARNING, NULL,
                  "what a forked process logs is not kept; log in the process that opened the run");
    }
    return false;
}

void tracker_retain(struct tracker *tracker)
{
    tracker->references++;
}

static void let_go(struct tracker *tracker)
{
    journal_close(atomic_exchange(&tracker->journal, NULL));
    if (tracker->lock_fd >= 0) {
        lock_release(tracker->lock_fd);
        tracker->lock_fd = -1;
    }
}

void tracker_release(struct tracker *tracker)
{
    if (--tracker->references > 0) {
        return;
    }
    let_go(tracker);
    tracker_drop_files(tracker);
    queue_clear(&tracker->queue);
    queue_clear(&tracker->outbound);
    json_decref(tracker->label);
    pthread_cond_destroy(&tracker->changed);
    pthread_mutex_destroy(&tracker->mutex);
    free(tracker);
}

bool tracker_start(struct tracker *tracker, struct worker *worker, void *(*main)(void *))
{
    struct error err;
    enum status status = STATUS_OK;
    pthread_mutex_lock(&tracker->mutex);
    if (!worker->started && !tracker->closing) {
        tracker_retain(tracker);
        status = thread_start(&worker->thread, main, tracker, &err);
        worker->started = status == STATUS_OK;
        tracker->references -= worker->started ? 0 : 1;
    }
    pthread_mutex_unlock(&tracker->mutex);
    if (status != STATUS_OK) {
        tracker->failing = true;
        tracker_trouble(tracker, "cannot be saved", err.message);
    }
    return worker->started;
}

void tracker_retire(struct tracker *tracker, struct worker *worker)
{
    pthread_mutex_lock(&tracker->mutex);
    worker->done = true;
    pthread_cond_broadcast(&tracker->changed);
    pthread_mutex_unlock(&tracker->mutex);
    tracker_release(tracker);
}

static void hear_journal(void *tracker, enum log_level level, const char *site, const char *line)
{
    (void)level;
    (void)site;
    tracker_trouble(tracker, "is not all saved", line);
}

static enum status settle(struct tracker *tracker, struct error *err)
{
    if (tracker->lock_fd < 0) {
        TRY(label_settle(tracker->dir, tracker->label, &tracker->lock_fd, err));
    }
    if (tracker->home == HOME_TRACKED) {
        struct journal *journal;
        TRY(journal_open(tracker->dir, &(struct logger){hear_journal, tracker}, &journal, err));
        tracker->journal = journal;
    }
    tracker->settled = true;
    return STATUS_OK;
}

static enum status save(struct tracker *tracker, struct archive **archive, struct error *err)
{
    if (!tracker->settled) {
        TRY(settle(tracker, err));
    }
    queue_append_drops(&tracker->queue);
    if (*archive == NULL) {
        TRY(archive_open(tracker->dir, archive, err));
    }
    for (uint64_t end = tracker->queue.end; tracker->queue.start < end && !tracker->abandoned;) {
        bool crowded;
        tracker->busy_since_ms = clock_now_ms();
        TRY(archive_save(*archive, &tracker->queue, &crowded, err));
        tracker->progress++;
        if (crowded) {
            char why[128] = "";
            text_append(why, sizeof why, "a run has at most %d series; use fewer names",
                        LIMIT_SERIES);
            tracker_trouble(tracker, "is partly dropped", why);
        }
    }
    return STATUS_OK;
}

/* Returns whether this is the last time. */
static bool await_work(struct tracker *tracker)
{
    int64_t until_ms = clock_now_ms() + (tracker->failing ? RETRY_MS : GATHER_MS);
    pthread_mutex_lock(&tracker->mutex);
    while (!tracker->closing && (!tracker->hurried || tracker->failing) &&
           clock_now_ms() < until_ms) {
        thread_wait_ms(&tracker->changed, &tracker->mutex, until_ms - clock_now_ms());
    }
    tracker->hurried = false;
    bool last = tracker->closing;
    pthread_mutex_unlock(&tracker->mutex);
    return last;
}

/* What cannot be saved is held and tried again, so a disk that was full loses nothing that fitted
 * the queue. */
static void *writer_main(void *argument)
{
    struct tracker *tracker = argument;
    struct archive *archive = NULL;
    struct error err;
    for (bool last = false; !last && !tracker->abandoned;) {
        last = await_work(tracker);
        if (tracker->settled && queue_is_empty(&tracker->queue)) {
            continue;
        }
        tracker->busy_since_ms = clock_now_ms();
        tracker->failing = save(tracker, &archive, &err) != STATUS_OK;
        if (tracker->failing) {
            tracker_trouble(tracker, "cannot be saved for now", err.message);
            archive_close(archive);
            archive = NULL;
        }
        tracker->busy_since_ms = 0;
    }
    archive_close(archive);
    if (tracker->lock_fd >= 0 &&
        label_end(tracker->dir, tracker->label, &tracker->ending, &err) != STATUS_OK) {
        tracker_trouble(tracker, "is not all saved", err.message);
    }
    tracker_retire(tracker, &tracker->writer);
    return NULL;
}

void tracker_wake(struct tracker *tracker, bool hurry)
{
    if (!tracker->writer.started) {
        (void)tracker_start(tracker, &tracker->writer, writer_main);
    }
    if (hurry) {
        pthread_mutex_lock(&tracker->mutex);
        tracker->hurried = true;
        pthread_cond_broadcast(&tracker->changed);
        pthread_mutex_unlock(&tracker->mutex);
    }
}

static enum status set_up(struct tracker *tracker, const struct tracker_options *options,
                          struct error *err)
{
    if (getrandom(&tracker->id, sizeof tracker->id, 0) != (ssize_t)sizeof tracker->id) {
        return FAIL_ERRNO(err, "cannot draw a random number");
    }
    tracker->id |= 1;
    if (options->home == HOME_NONE) {
        return STATUS_OK;
    }
    if (options->home != HOME_OWNED) {
        TRY(label_create(&options->label, &tracker->label, err));
    }
    char chosen[PATH_MAX];
    if (options->dir == NULL) {
        label_choose_dir(json_string_value(json_object_get(tracker->label, "name")), chosen);
    } else if (options->dir[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "the run folder's path is empty; name a folder");
    }
    /* The program may change its working folder later. */
    char here[PATH_MAX];
    TRY(path_join(tracker->dir, getcwd(here, sizeof here) != NULL ? here : ".",
                  options->dir != NULL ? options->dir : chosen, err));
    if (options->home != HOME_TRACKED) {
        return STATUS_OK;
    }
    enum status status = settle(tracker, err);
    if (status == STATUS_BUSY || (status == STATUS_INVALID && options->dir != NULL) ||
        (status != STATUS_OK && options->patient)) {
        return status;
    }
    if (status != STATUS_OK) {
        tracker_trouble(tracker, "cannot be saved for now", err->message);
    }
    tracker_wake(tracker, false);
    return STATUS_OK;
}

enum status tracker_open(const struct tracker_options *options, struct tracker **out,
                         struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    struct tracker *tracker = malloc(sizeof *tracker);
    if (tracker == NULL) {
        return FAIL_MEMORY(err);
    }
    *tracker = (struct tracker){.home = options->home,
                                .feeds = options->feeds,
                                .patient = options->patient,
                                .complaints = options->complaints,
                                .diversion = options->diversion,
                                .generation = generation,
                                .references = 1,
                                .lock_fd = -1,
                                .settled = options->home == HOME_OWNED,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .ending.state = RUN_FINISHED};
    queue_init(&tracker->queue);
    queue_init(&tracker->outbound);
    enum status status = set_up(tracker, options, err);
    if (status != STATUS_OK) {
        tracker_release(tracker);
        return status;
    }
    tracker_deliver(tracker);
    *out = tracker;
    return STATUS_OK;
}

const char *tracker_dir(const struct tracker *tracker)
{
    return tracker->dir;
}

/* Sets `*flag`, which asks the thread to end, and waits for that while it makes progress. */
static bool finish(struct tracker *tracker, struct worker *worker, bool *flag, int64_t *stirred_ms)
{
    int64_t until_ms = clock_now_ms() + LIMIT_TRACK_CLOSE_MS;
    pthread_mutex_lock(&tracker->mutex);
    *flag = true;
    pthread_cond_broadcast(&tracker->changed);
    for (uint64_t seen = tracker->progress; worker->started && !worker->done;) {
        thread_wait_ms(&tracker->changed, &tracker->mutex, LOOK_EVERY_MS);
        int64_t now_ms = clock_now_ms();
        *stirred_ms = seen != tracker->progress ? now_ms : *stirred_ms;
        seen = tracker->progress;
        if (now_ms >= *stirred_ms + LIMIT_TRACK_FLUSH_MS ||
            (now_ms >= until_ms && !tracker->patient)) {
            break;
        }
    }
    bool done = worker->done;
    pthread_mutex_unlock(&tracker->mutex);
    if (done) {
        pthread_join(worker->thread, NULL);
    } else if (worker->started) {
        pthread_detach(worker->thread);
    }
    return done || !worker->started;
}

static void tell_loss(struct tracker *tracker, uint64_t count, const char *what, const char *fate)
{
    if (count > 0) {
        bool warned = atomic_exchange(&tracker->troubled, true);
        log_write(&tracker->complaints, warned ? LOG_INFO : LOG_WARNING, NULL, "%llu %s%s %s %s",
                  (unsigned long long)count, what, count == 1 ? "" : "s", fate, tracker->dir);
    }
}

bool tracker_close(struct tracker *tracker, const struct tracker_ending *ending)
{
    if (tracker == NULL || tracker->generation != generation) {
        return true;
    }
    if (ending != NULL) {
        /* Scrubbed before it is cut, which could part a password from its "@". */
        char whole[LIMIT_LOG_LINE_BYTES];
        text_clean(whole, sizeof whole, ending->reason != NULL ? ending->reason : "");
        whole[scrub_line(whole, strlen(whole))] = '\0';
        text_copy(tracker->reason, sizeof tracker->reason, whole);
        tracker->ending = (struct tracker_ending){ending->state, tracker->reason, ending->time_s};
    }
    int64_t stirred_ms = clock_now_ms();
    bool copied = finish(tracker, &tracker->copier, &tracker->draining, &stirred_ms);
    int64_t floor_ms = clock_now_ms() - LIMIT_TRACK_FLUSH_MS + LAST_CHANCE_MS;
    stirred_ms = stirred_ms > floor_ms ? stirred_ms : floor_ms;
    bool written = finish(tracker, &tracker->writer, &tracker->closing, &stirred_ms);
    tracker->abandoned = true;
    if (copied && written) {
        let_go(tracker); /* Now, since another thread may retain the tracker for long. */
    }
    tracker_deliver(tracker);
    pthread_mutex_lock(&tracker->mutex);
    size_t files = tracker->file_count;
    pthread_mutex_unlock(&tracker->mutex);
    uint64_t unsaved = queue_count(&tracker->queue);
    uint64_t unsent = queue_count(&tracker->outbound);
    tell_loss(tracker, files, "artifact", "could not be copied to");
    tell_loss(tracker, unsaved, "logged value", "could not be saved in");
    if (tracker->home == HOME_SITE && unsaved == 0) {
        tell_loss(tracker, unsent, "logged value", "may not have reached the coordinator; see");
    }
    bool whole = files == 0 && unsaved == 0 && !tracker->lost;
    tracker_release(tracker);
    return whole;
}
