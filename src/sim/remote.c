#include "sim/remote.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"

enum { LOOK_EVERY_MS = 100 };

static enum status send_parcel(const struct route *route, const struct parcel *parcel,
                               struct error *err)
{
    TRY(mpi_send(route, &parcel->note, sizeof parcel->note, err));
    for (size_t i = 0; i < CARGO_COUNT; i++) {
        TRY(mpi_send(route, parcel->cargo[i], parcel->note.cargo[i].size, err));
    }
    return STATUS_OK;
}

/* The cargo lies in `inbox`, and a NUL follows the body. */
static enum status receive_parcel(const struct route *route, struct buffer *inbox,
                                  struct parcel *out, struct error *err)
{
    size_t total = 0;
    TRY(mpi_receive(route, &out->note, sizeof out->note, err));
    for (size_t i = 0; i < CARGO_COUNT; i++) {
        total += out->note.cargo[i].size;
    }
    if (!array_reserve(&inbox->bytes, &inbox->capacity, total + 1, 1)) {
        return FAIL_MEMORY(err);
    }
    char *place = inbox->bytes;
    for (size_t i = 0; i < CARGO_COUNT; i++) {
        out->cargo[i] = place;
        TRY(mpi_receive(route, place, out->note.cargo[i].size, err));
        place += out->note.cargo[i].size;
    }
    *place = '\0';
    return STATUS_OK;
}

/* ---- At rank 0 ---- */

struct stand_in {
    const struct route *route;
    const struct counter *counter;
    struct buffer inbox;
    struct parcel_note sent; /* What the worker has of the model, and the terms that it knows. */
    int64_t since_ms;        /* Of the last note either way. */
    int64_t looked_ms;
    bool ready;
    bool busy;
    bool left;
};

static enum status send_model(const struct route *route, const struct blob *blob,
                              struct blob_ref *had, struct error *err)
{
    if (blob == NULL || blob_ref_equal(had, blob_ref(blob))) {
        return STATUS_OK;
    }
    *had = *blob_ref(blob);
    void *scratch = blob_memory(blob) == NULL ? malloc(MPI_PIECE_BYTES) : NULL;
    enum status status =
        scratch != NULL || blob_memory(blob) != NULL ? STATUS_OK : FAIL_MEMORY(err);
    for (uint64_t at = 0; status == STATUS_OK && at < had->size; at += MPI_PIECE_BYTES) {
        size_t size = had->size - at < MPI_PIECE_BYTES ? had->size - at : MPI_PIECE_BYTES;
        const void *bytes;
        status = blob_view(blob, at, size, scratch, &bytes, err);
        if (status == STATUS_OK) {
            status = mpi_send(route, bytes, size, err);
        }
    }
    free(scratch);
    return status;
}

static enum status pass_task(struct stand_in *self, struct error *err)
{
    const struct counter *counter = self->counter;
    const struct client_task *task = counter->calls->take(counter->self, LOOK_EVERY_MS);
    if (task == NULL) {
        return STATUS_OK;
    }
    struct parcel parcel = parcel_of_task(task);
    self->ready = false;
    self->busy = task->duty != CLIENT_END;
    self->sent.terms = parcel.note.terms = counter->calls->terms(counter->self);
    TRY(send_parcel(self->route, &parcel, err));
    TRY(send_model(self->route, task->frozen, &self->sent.frozen, err));
    TRY(send_model(self->route, task->weights, &self->sent.weights, err));
    self->since_ms = self->looked_ms = clock_now_ms();
    return STATUS_OK;
}

/* The allowance moves a little with each client, which is not worth a message. */
static enum status pass_terms(struct stand_in *self, struct error *err)
{
    if (self->left || clock_now_ms() - self->looked_ms < LOOK_EVERY_MS) {
        return STATUS_OK;
    }
    self->looked_ms = clock_now_ms();
    struct terms now = self->counter->calls->terms(self->counter->self);
    const struct terms *known = &self->sent.terms;
    if (now.wanted == known->wanted && now.phase == known->phase &&
        llabs(now.allowed_ms - known->allowed_ms) <= known->allowed_ms / 8) {
        return STATUS_OK;
    }
    self->sent.terms = now;
    return send_parcel(self->route, &(struct parcel){.note = {.kind = NOTE_TERMS, .terms = now}},
                       err);
}

static enum status pass_result(struct stand_in *self, const struct parcel *parcel,
                               struct error *err)
{
    struct opened_result opened;
    enum status status = parcel_open_result(parcel, self->counter->arena, &opened, err);
    if (status == STATUS_OK) {
        self->counter->calls->hand_in(self->counter->self, &opened.result);
        self->busy = false;
    }
    parcel_drop_result(&opened);
    return status;
}

static enum status hear_worker(struct stand_in *self, struct error *err)
{
    const struct counter *counter = self->counter;
    struct parcel parcel;
    TRY(receive_parcel(self->route, &self->inbox, &parcel, err));
    const struct parcel_note *note = &parcel.note;
    const char *body = parcel.cargo[CARGO_BODY];
    self->since_ms = clock_now_ms();
    if (note->kind == NOTE_RESULT && self->busy) {
        return pass_result(self, &parcel, err);
    }
    if (note->kind == NOTE_LOGGED) {
        counter->calls->record(counter->self, body, note->cargo[CARGO_BODY].size);
    } else if (note->kind == NOTE_LINE && strlen(body) < note->cargo[CARGO_BODY].size) {
        counter->calls->say(counter->self, (enum line_kind)note->code, body,
                            body + strlen(body) + 1);
    } else if (note->kind == NOTE_TROUBLE) {
        error_format(err, "rank %u: %s", self->route->rank, body);
        counter->calls->abort(counter->self, (enum status)note->code, err->message);
    }
    self->ready |= note->kind == NOTE_READY;
    self->left = note->kind == NOTE_LEFT;
    return STATUS_OK;
}

static enum status stand(struct stand_in *self, struct error *err)
{
    while (!self->left) {
        if (self->ready) {
            TRY(pass_task(self, err));
        }
        if (mpi_await(self->route, self->since_ms, self->ready ? 0 : LOOK_EVERY_MS)) {
            TRY(hear_worker(self, err));
        }
        TRY(pass_terms(self, err));
    }
    return self->busy ? FAIL(err, STATUS_FAILED, "rank %u has left in the middle of a client",
                             self->route->rank)
                      : STATUS_OK;
}

void remote_stand_in(const struct route *route, const struct counter *counter)
{
    struct stand_in self = {route, counter, .since_ms = clock_now_ms()};
    struct error err;
    if (stand(&self, &err) != STATUS_OK) {
        mpi_break_off(route->mpi, err.message);
        counter->calls->abort(counter->self, STATUS_FAILED, err.message);
    }
    if (self.busy) {
        counter->calls->hand_in(
            counter->self, &(struct client_result){.answer = ANSWER_FAILED, .reason = err.message});
    }
    free(self.inbox.bytes);
}

/* ---- At the worker's rank ---- */

/* After half a parcel the route is of no more use. */
static void check(struct remote_counter *remote, enum status status, const struct error *err)
{
    if (status != STATUS_OK) {
        mpi_break_off(remote->route.mpi, err->message);
        remote->terms = (struct terms){.phase = PHASE_CALLED_OFF};
        remote->ended = true;
    }
}

static void tell(struct remote_counter *remote, struct parcel parcel)
{
    struct error err;
    check(remote, send_parcel(&remote->route, &parcel, &err), &err);
}

static enum status receive_model(struct remote_counter *remote, const struct blob_ref *ref,
                                 struct blob **held, struct blob **out, struct error *err)
{
    if (ref->size > 0 && !blob_ref_equal(ref, blob_ref(*held))) {
        struct blob_parts parts = {.ref = *ref, .name = "the run's model"};
        blob_release(*held);
        *held = NULL;
        TRY(arena_take(&remote->arena, true, &parts, err));
        TRY(blob_create(&parts, held, err));
        TRY(mpi_receive(&remote->route, (void *)parts.memory, ref->size, err));
    }
    *out = ref->size > 0 ? *held : NULL;
    return STATUS_OK;
}

static enum status hear_desk(struct remote_counter *remote, struct error *err)
{
    struct parcel parcel;
    struct client_task *task = &remote->task;
    TRY(receive_parcel(&remote->route, &remote->inbox, &parcel, err));
    remote->terms = parcel.note.terms;
    if (parcel.note.kind != NOTE_TASK) {
        return STATUS_OK;
    }
    parcel_drop_task(task);
    TRY(parcel_open_task(&parcel, task, err));
    TRY(receive_model(remote, &parcel.note.frozen, &remote->frozen, &task->frozen, err));
    TRY(receive_model(remote, &parcel.note.weights, &remote->weights, &task->weights, err));
    remote->asked_ms = 0;
    remote->fresh = true;
    remote->ended = task->duty == CLIENT_END;
    return STATUS_OK;
}

static bool listen_for(struct remote_counter *remote, int64_t timeout_ms)
{
    struct error err;
    if (!mpi_await(&remote->route, remote->asked_ms, timeout_ms)) {
        return false;
    }
    enum status status = hear_desk(remote, &err);
    check(remote, status, &err);
    return status == STATUS_OK;
}

static const struct client_task *take(void *self, int64_t timeout_ms)
{
    static const struct client_task called_off = {.duty = CLIENT_END, .client = NO_CLIENT};
    struct remote_counter *remote = self;
    if (!remote->ended && !remote->fresh && remote->asked_ms == 0) {
        remote->asked_ms = clock_now_ms();
        tell(remote, parcel_of_bytes(NOTE_READY, 0, NULL, 0));
    }
    while (!remote->ended && !remote->fresh && listen_for(remote, timeout_ms)) {
    }
    if (remote->ended) {
        return remote->terms.phase == PHASE_CALLED_OFF ? &called_off : &remote->task;
    }
    bool fresh = remote->fresh;
    remote->fresh = false;
    return fresh ? &remote->task : NULL;
}

static void hand_in(void *self, const struct client_result *result)
{
    struct parcel parcel;
    struct error err;
    char *body;
    enum status status = parcel_of_result(result, &parcel, &body, &err);
    check(self, status, &err);
    if (status == STATUS_OK) {
        tell(self, parcel);
    }
    free(body);
}

static struct terms terms(void *self)
{
    struct remote_counter *remote = self;
    while (listen_for(remote, 0)) {
    }
    return remote->terms;
}

/* Rank 0 may be sending a task, and does not listen until that has been received. */
static void meanwhile(void *self)
{
    (void)terms(self);
}

static void say(void *self, enum line_kind kind, const char *name, const char *line)
{
    char body[NAME_SIZE + LIMIT_LOG_LINE_BYTES];
    text_copy(body, NAME_SIZE, name);
    char *text = body + strlen(body) + 1;
    text_copy(text, LIMIT_LOG_LINE_BYTES, line);
    tell(self, parcel_of_bytes(NOTE_LINE, kind, body, (size_t)(text - body) + strlen(text) + 1));
}

static void record(void *self, const void *entries, size_t size)
{
    tell(self, parcel_of_bytes(NOTE_LOGGED, 0, entries, size));
}

static void abort_run(void *self, enum status status, const char *reason)
{
    tell(self, parcel_of_bytes(NOTE_TROUBLE, status, reason, strlen(reason) + 1));
}

struct counter remote_open(struct remote_counter *remote)
{
    static const struct counter_calls calls = {take, hand_in, terms, say, record, abort_run};
    arena_init(&remote->arena, 0);
    remote->route.meanwhile = meanwhile;
    remote->route.context = remote;
    return (struct counter){&calls, remote, &remote->arena};
}

void remote_close(struct remote_counter *remote)
{
    /* Whoever leaves has seen the run end or has aborted it, so an answer will come. */
    while (!remote->ended && remote->asked_ms != 0) {
        (void)listen_for(remote, LOOK_EVERY_MS);
    }
    if (!remote->ended && remote->fresh) {
        hand_in(remote,
                &(struct client_result){.answer = ANSWER_FAILED, .reason = "its worker has gone"});
    }
    tell(remote, parcel_of_bytes(NOTE_LEFT, 0, NULL, 0));
    parcel_drop_task(&remote->task);
    blob_release(remote->frozen);
    blob_release(remote->weights);
    arena_clear(&remote->arena);
    free(remote->inbox.bytes);
}
