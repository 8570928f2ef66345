/* The tracking calls of roundel.h. */
#include "api/run.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"

/* NOLINTNEXTLINE(misc-redundant-expression): that they are equal is the point. */
static_assert(ROUNDEL_NEXT_STEP == STEP_NEXT, "the public constant mirrors the internal one");

/* The runs that exit() has to flush. */
static pthread_mutex_t open_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct roundel_run *open_runs;

void listener_tell(void *context, enum log_level level, const char *site, const char *line)
{
    const struct listener *listener = context;
    (void)site;
    if (listener->log != NULL) {
        listener->log(listener->context, (enum roundel_level)level, line);
    } else {
        (void)fprintf(stderr, "roundel: %s\n", line);
    }
}

/* Takes `run` off the list, or the first one for NULL. Returns NULL if it is not there. */
static struct roundel_run *take_open(const struct roundel_run *run)
{
    pthread_mutex_lock(&open_mutex);
    struct roundel_run **link = &open_runs;
    while (*link != NULL && run != NULL && *link != run) {
        link = &(*link)->next;
    }
    struct roundel_run *taken = *link;
    if (taken != NULL) {
        *link = taken->next;
    }
    pthread_mutex_unlock(&open_mutex);
    return taken;
}

/* Nothing is freed, for other threads may still be logging. Whoever listened may be gone. */
static void flush_at_exit(void)
{
    static struct roundel_run *volatile flushed; /* So that no leak checker reports them. */
    for (struct roundel_run *run; (run = take_open(NULL)) != NULL;) {
        run->next = flushed;
        flushed = run;
        run->listener.log = NULL;
        tracker_retain(run->tracker);
        recorder_stop(run->recorder);
        (void)tracker_close(
            run->tracker,
            &(struct tracker_ending){RUN_STOPPED, "the program ended without closing the run", 0});
    }
}

static void forget_after_fork(void)
{
    open_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    open_runs = NULL;
}

static void watch_exit(void)
{
    (void)pthread_atfork(NULL, NULL, forget_after_fork);
    (void)atexit(flush_at_exit);
}

static enum status start(struct roundel_run *run, const char *name, const char *dir,
                         json_t *options, struct error *err)
{
    struct tracker_options wanted = {.home = HOME_TRACKED,
                                     .dir = dir,
                                     .label.name = name,
                                     .complaints = {listener_tell, &run->listener}};
    struct run_label *label = &wanted.label;
    json_t *record = NULL;
    json_t *python = NULL;
    json_error_t problem;
    if (json_unpack_ex(options, &problem, 0, "{s?o s?s s?o s?o s?o !}", "config", &label->config,
                       "project", &label->project, "tags", &label->tags, "record", &record,
                       "python", &python) != 0) {
        return FAIL(err, STATUS_INVALID, "the run's options are unusable: %s", problem.text);
    }
    if ((label->tags != NULL && !json_is_array(label->tags)) ||
        (record != NULL && !json_is_array(record))) {
        return FAIL(err, STATUS_INVALID, "the run's tags and record must be arrays of strings");
    }
    unsigned parts = RECORD_ALL;
    if (record != NULL) {
        TRY(recorded_parse(record, &parts, err));
    }
    TRY(tracker_open(&wanted, &run->tracker, err));
    run->recorder = recorder_start(run->tracker, parts, python);
    return STATUS_OK;
}

enum roundel_status roundel_run_open(const char *name, const char *dir, const char *options,
                                     roundel_log_fn *log, void *context, struct roundel_run **out,
                                     struct roundel_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct error why;
    json_error_t problem;
    options = options != NULL ? options : "{}";
    json_t *json = json_parse(options, strlen(options), 0, &problem);
    struct roundel_run *run = calloc(1, sizeof *run);
    enum status status;
    if (run == NULL) {
        status = FAIL_MEMORY(&why);
    } else if (json == NULL) {
        status = FAIL(&why, STATUS_INVALID, "the run's options are not JSON: %s", problem.text);
    } else {
        *run = (struct roundel_run){.listener = {log, context}};
        status = start(run, name, dir, json, &why);
    }
    json_decref(json);
    *out = NULL;
    if (status != STATUS_OK) {
        free(run);
        if (err != NULL) {
            text_copy(err->message, sizeof err->message, why.message);
        }
        return status == STATUS_INVALID || status == STATUS_BUSY ? ROUNDEL_INVALID : ROUNDEL_FAILED;
    }
    pthread_once(&once, watch_exit);
    pthread_mutex_lock(&open_mutex);
    run->next = open_runs;
    *out = open_runs = run;
    pthread_mutex_unlock(&open_mutex);
    return ROUNDEL_OK;
}

/* A site's run, a parent's, and one that exit() has flushed are not on the list. */
void run_close_as(struct roundel_run *run, enum run_state state, const char *reason)
{
    if (run != NULL && take_open(run) != NULL) {
        recorder_stop(run->recorder);
        (void)tracker_close(run->tracker, &(struct tracker_ending){state, reason, 0});
        free(run);
    }
}

void roundel_run_close(struct roundel_run *run, const char *failure)
{
    run_close_as(run, failure != NULL ? RUN_FAILED : RUN_FINISHED, failure);
}

const char *roundel_run_dir(const struct roundel_run *run)
{
    return tracker_dir(run->tracker);
}

void roundel_run_log(struct roundel_run *run, const char *name, int64_t step, double value)
{
    struct mark mark = run_mark(run, name, step);
    tracker_scalar(run->tracker, &mark, value);
}

void roundel_run_log_text(struct roundel_run *run, const char *name, int64_t step, const char *text)
{
    struct mark mark = run_mark(run, name, step);
    tracker_item(run->tracker, &mark, VALUE_TEXT, text, strlen(text));
}

void roundel_run_log_image(struct roundel_run *run, const char *name, int64_t step,
                           const uint8_t *pixels, uint32_t height, uint32_t width,
                           uint32_t channels)
{
    struct mark mark = run_mark(run, name, step);
    tracker_pixels(run->tracker, &mark, pixels, height, width, channels);
}

void roundel_run_log_histogram(struct roundel_run *run, const char *name, int64_t step,
                               const double *values, size_t count)
{
    struct mark mark = run_mark(run, name, step);
    tracker_samples(run->tracker, &mark, values, count);
}

void roundel_run_log_table(struct roundel_run *run, const char *name, int64_t step,
                           const char *json)
{
    struct mark mark = run_mark(run, name, step);
    tracker_item(run->tracker, &mark, VALUE_TABLE, json, strlen(json));
}

void roundel_run_save(struct roundel_run *run, const char *name, int64_t step, const char *path)
{
    struct mark mark = run_mark(run, name, step);
    tracker_save(run->tracker, &mark, path);
}
