#include "node/site_worker.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/json_text.h"
#include "base/text.h"
#include "node/hatch.h"
#include "node/site_state.h"
#include "track/entry.h"

enum { ASK_EVERY_MS = 100, GATHER_BYTES = 64 * KIB, GATHER_MS = 250 };

struct site_worker {
    struct hatch *hatch;
    struct job *job;
    const struct site_hooks *hooks;
    struct arena arena;
    struct blob *frozen;
    struct blob *weights;
    struct client_task task;
    _Atomic int64_t simulated_ms; /* The task's. */
    bool asked;                   /* For a task that has not come yet. */
    bool wanted;
    bool ended;
    enum status trouble; /* Of a result that could not be sent. */
    struct error why;

    pthread_mutex_t mutex; /* For sending, and for the two below. */
    struct buffer logged;
    int64_t flushed_ms;
};

bool site_worker_is_address(const char *invite)
{
    return text_starts_with(invite, HATCH_SCHEME);
}

/* With the mutex. */
static void flush_logged(struct site_worker *worker)
{
    struct error ignored;
    struct parcel parcel =
        parcel_of_bytes(NOTE_LOGGED, 0, worker->logged.bytes, worker->logged.size);
    if (worker->logged.size > 0) {
        (void)hatch_send(worker->hatch, &parcel, NO_ENCLOSURES, &ignored);
        worker->flushed_ms = clock_now_ms();
    }
    worker->logged.size = 0;
}

static bool gather(struct site_worker *worker, const struct entry *entry, struct error *err)
{
    struct buffer *logged = &worker->logged;
    pthread_mutex_lock(&worker->mutex);
    size_t size = logged->size + entry_size(entry);
    bool fits = array_reserve(&logged->bytes, &logged->capacity, size, 1);
    if (fits) {
        entry_write(entry, logged->bytes + logged->size);
        logged->size = size;
    }
    if (size >= GATHER_BYTES || clock_now_ms() - worker->flushed_ms >= GATHER_MS) {
        flush_logged(worker);
    }
    pthread_mutex_unlock(&worker->mutex);
    if (!fits) {
        (void)FAIL_MEMORY(err);
    }
    return fits;
}

/* The file may be gone, or on another machine, by the time that the simulation hears of it. */
static bool gather_artifact(struct site_worker *worker, struct entry entry, struct error *err)
{
    char *bytes;
    size_t size;
    if (file_read(entry.body.bytes, LIMIT_TRACK_ITEM_BYTES, &bytes, &size, err) != STATUS_OK) {
        return false;
    }
    entry.body = (struct piece){bytes, size};
    bool taken = gather(worker, &entry, err);
    free(bytes);
    return taken;
}

static bool take_entry(void *context, const struct entry *entry, struct error *err)
{
    struct site_worker *worker = context;
    struct entry timed = *entry;
    timed.point.simulated_s = (double)worker->simulated_ms / 1000;
    return entry->kind == VALUE_ARTIFACT ? gather_artifact(worker, timed, err)
                                         : gather(worker, &timed, err);
}

enum status site_worker_open_tracker(struct site_worker *worker, struct tracker **out,
                                     struct error *err)
{
    struct tracker_options options = {.home = HOME_NONE,
                                      .diversion = {take_entry, worker},
                                      .complaints = worker->hooks->tracker_logger};
    return tracker_open(&options, out, err);
}

/* What the program has printed and logged goes first, so that it is put down to the right client.
 */
static enum status send_parcel(struct site_worker *worker, struct parcel parcel, struct error *err)
{
    (void)fflush(stdout);
    pthread_mutex_lock(&worker->mutex);
    flush_logged(worker);
    enum status status = hatch_send(worker->hatch, &parcel, NO_ENCLOSURES, err);
    pthread_mutex_unlock(&worker->mutex);
    return status;
}

static bool has_mail(const struct site_worker *worker, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = hatch_fd(worker->hatch), .events = POLLIN}, 1, timeout_ms) >
           0;
}

static enum status take_model(struct blob **held, const struct blob_ref *ref, int fd,
                              struct blob **out, struct error *err)
{
    if (ref->size > 0 && !blob_ref_equal(ref, blob_ref(*held))) {
        blob_release(*held);
        *held = NULL;
        TRY(hatch_map(fd, ref, held, err));
    }
    *out = ref->size > 0 ? *held : NULL;
    return STATUS_OK;
}

static enum status take_task(struct site_worker *worker, const struct parcel *parcel,
                             const struct enclosures *enclosures, struct error *err)
{
    struct client_task *task = &worker->task;
    worker->asked = false;
    parcel_drop_task(task);
    TRY(parcel_open_task(parcel, task, err));
    TRY(take_model(&worker->frozen, &parcel->note.frozen, enclosures->frozen, &task->frozen, err));
    TRY(take_model(&worker->weights, &parcel->note.weights, enclosures->weights, &task->weights,
                   err));
    worker->simulated_ms = task->simulated_ms;
    worker->ended = task->duty == CLIENT_END;
    return STATUS_OK;
}

static enum status hear(struct site_worker *worker, struct error *err)
{
    struct parcel parcel;
    struct enclosures enclosures;
    TRY(hatch_receive(worker->hatch, &parcel, &enclosures, err));
    worker->wanted = parcel.note.terms.wanted != 0;
    enum status status =
        parcel.note.kind == NOTE_TASK ? take_task(worker, &parcel, &enclosures, err) : STATUS_OK;
    enclosures_close(&enclosures);
    return status;
}

static enum status await_task(struct site_worker *worker, struct error *err)
{
    const struct site_hooks *hooks = worker->hooks;
    if (!worker->asked) {
        TRY(send_parcel(worker, parcel_of_bytes(NOTE_READY, 0, NULL, 0), err));
        worker->asked = true;
    }
    while (worker->asked) {
        if (has_mail(worker, ASK_EVERY_MS)) {
            TRY(hear(worker, err));
        } else if (hooks->keep_waiting != NULL && !hooks->keep_waiting(hooks->wait_context)) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
    }
    return STATUS_OK;
}

static enum status next(void *context, const struct client_task **out, struct error *err)
{
    struct site_worker *worker = context;
    if (worker->trouble != STATUS_OK) {
        return FAIL(err, worker->trouble, "%s", worker->why.message);
    }
    if (!worker->ended) {
        TRY(await_task(worker, err));
    }
    *out = &worker->task;
    /* Else the program would go on to save the last client's weights as the final ones. */
    return worker->ended && worker->task.weights == NULL
               ? FAIL(err, STATUS_FAILED, "the simulation has failed; its output says why")
               : STATUS_OK;
}

static void hand_in(void *context, const struct client_result *result)
{
    struct site_worker *worker = context;
    struct parcel parcel;
    char *body;
    worker->trouble = parcel_of_result(result, &parcel, &body, &worker->why);
    if (worker->trouble == STATUS_OK) {
        worker->trouble = send_parcel(worker, parcel, &worker->why);
    }
    free(body);
}

static bool is_wanted(void *context)
{
    struct site_worker *worker = context;
    struct error ignored;
    while (worker->wanted && has_mail(worker, 0)) {
        worker->wanted = hear(worker, &ignored) == STATUS_OK && worker->wanted;
    }
    return worker->wanted;
}

void site_worker_leave(struct site_worker *worker)
{
    struct error ignored;
    if (!worker->ended) {
        (void)send_parcel(worker, parcel_of_bytes(NOTE_LEFT, 0, NULL, 0), &ignored);
    }
}

static enum status make_site(struct site_worker *worker, json_t *briefing, struct site **out,
                             struct error *err)
{
    const char *name = json_string_value(json_object_get(briefing, "name"));
    if (name == NULL) {
        return FAIL(err, STATUS_FAILED, "cannot read the job that the simulation has sent");
    }
    TRY(job_from_site_view(json_object_get(briefing, "job"), "the simulation's job", &worker->job,
                           err));
    struct site_feed feed = {next, hand_in, is_wanted, worker, &worker->arena};
    TRY(site_create_fed(worker->job, json_string_value(json_object_get(briefing, "config")), &feed,
                        out, err));
    site_feed_employ(*out, worker, name);
    worker->hooks = site_hooks(*out);
    return STATUS_OK;
}

static enum status sign_on(struct site_worker *worker, const char *address, struct site **out,
                           struct error *err)
{
    struct parcel parcel;
    struct enclosures enclosures;
    TRY(hatch_dial(address, &worker->hatch, err));
    TRY(hatch_receive(worker->hatch, &parcel, &enclosures, err));
    enclosures_close(&enclosures);
    json_t *briefing =
        json_parse(parcel.cargo[CARGO_BODY], parcel.note.cargo[CARGO_BODY].size, 0, NULL);
    enum status status = make_site(worker, briefing, out, err);
    json_decref(briefing);
    return status;
}

enum status site_worker_create_site(const char *address, struct site **out, struct error *err)
{
    struct site_worker *worker = malloc(sizeof *worker);
    if (worker == NULL) {
        return FAIL_MEMORY(err);
    }
    *worker = (struct site_worker){.mutex = PTHREAD_MUTEX_INITIALIZER};
    arena_init(&worker->arena, 0);
    enum status status = sign_on(worker, address, out, err);
    if (status != STATUS_OK) {
        site_worker_destroy(worker);
    }
    return status;
}

void site_worker_destroy(struct site_worker *worker)
{
    if (worker == NULL) {
        return;
    }
    flush_logged(worker);
    hatch_close(worker->hatch);
    parcel_drop_task(&worker->task);
    blob_release(worker->frozen);
    blob_release(worker->weights);
    arena_clear(&worker->arena);
    job_destroy(worker->job);
    free(worker->logged.bytes);
    free(worker);
}
