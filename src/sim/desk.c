#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "sim/desk_state.h"

enum { COPIED_BELOW_BYTES = 100 * 1024 };

void desk_init(struct desk *desk)
{
    arena_init(&desk->arena, LIMIT_SIMULATED_MEMORY_BYTES);
    atomic_init(&desk->held_bytes, 0);
    pthread_cond_init(&desk->work, NULL);
    pthread_cond_init(&desk->news, NULL);
}

void desk_clear(struct desk *desk)
{
    arena_clear(&desk->arena);
    pthread_cond_destroy(&desk->work);
    pthread_cond_destroy(&desk->news);
}

struct arena *desk_arena(struct desk *desk)
{
    return &desk->arena;
}

struct tracker *desk_tracker(struct desk *desk)
{
    return desk->hub->tracker;
}

struct logger desk_logger(struct desk *desk, bool shown)
{
    return (struct logger){shown ? hub_log : hub_log_quietly, desk->hub};
}

static void drop_inputs(struct client_task *task)
{
    blob_release(task->frozen);
    blob_release(task->weights);
    blob_release(task->state);
    free((void *)task->indices);
    task->frozen = task->weights = task->state = NULL;
    task->indices = NULL;
}

static void destroy(const struct desk *desk, struct assignment *assignment)
{
    if (assignment->saved_round > 0) {
        logbook_drop_state(desk->logbook, assignment->task.client, assignment->saved_round);
    }
    hub_release_upload(assignment->upload);
    drop_inputs(&assignment->task);
    metrics_clear(&assignment->metrics);
    free(assignment->reason);
    free(assignment->trace);
    free(assignment);
}

struct assignment *desk_assign(struct desk *desk, const struct client_task *task,
                               uint32_t state_round)
{
    struct assignment *assignment = calloc(1, sizeof *assignment);
    if (assignment == NULL) {
        return NULL;
    }
    assignment->task = *task;
    assignment->task.simulated_ms = desk->hub->driver->now_ms;
    assignment->state_round = state_round;
    blob_retain(task->frozen);
    blob_retain(task->weights);
    atomic_init(&assignment->wanted, true);
    *(desk->first != NULL ? &desk->last->next : &desk->first) = assignment;
    desk->last = assignment;
    pthread_cond_signal(&desk->work);
    return assignment;
}

/* One that is not done goes with whoever next has it in hand. */
void desk_withdraw(struct desk *desk, struct assignment *assignment)
{
    if (assignment != NULL && assignment->done) {
        destroy(desk, assignment);
    } else if (assignment != NULL) {
        assignment->wanted = false;
    }
}

static struct assignment *pop_wanted(struct desk *desk)
{
    for (struct assignment *first; (first = desk->first) != NULL; destroy(desk, first)) {
        desk->first = first->next;
        if (first->wanted) {
            return first;
        }
    }
    return NULL;
}

void desk_close(struct desk *desk)
{
    const struct hub *hub = desk->hub;
    (void)pop_wanted(desk);
    desk->closed = true;
    desk->ending = (struct client_task){
        .duty = CLIENT_END, .client = NO_CLIENT, .simulated_ms = hub->driver->now_ms};
    if (hub->ended && hub->end_state != RUN_FAILED) {
        desk->ending.committed = coordinator_view(hub->core).committed;
        desk->ending.frozen = hub->model.frozen;
        desk->ending.weights = hub->model.weights;
    }
    pthread_cond_broadcast(&desk->work);
}

const struct client_task *desk_ending(struct desk *desk)
{
    pthread_mutex_lock(&desk->hub->lock);
    bool closed = desk->closed;
    pthread_mutex_unlock(&desk->hub->lock);
    return closed ? &desk->ending : NULL;
}

bool desk_wants(const struct client_task *task)
{
    return ((const struct assignment *)task)->wanted;
}

void desk_abort(struct desk *desk, enum status status, const char *reason)
{
    pthread_mutex_lock(&desk->hub->lock);
    if (desk->trouble == STATUS_OK) {
        desk->trouble = status;
        error_format(&desk->why, "%s", reason);
    }
    pthread_cond_signal(&desk->news);
    pthread_mutex_unlock(&desk->hub->lock);
}

static void finish(struct desk *desk, struct assignment *assignment, enum status status,
                   const struct error *err)
{
    if (status != STATUS_OK && assignment->wanted) {
        desk_abort(desk, status == STATUS_INVALID ? STATUS_FAILED : status, err->message);
    }
    drop_inputs(&assignment->task);
    pthread_mutex_lock(&desk->hub->lock);
    assignment->done = true;
    if (!assignment->wanted) {
        destroy(desk, assignment);
    }
    pthread_cond_signal(&desk->news);
    pthread_mutex_unlock(&desk->hub->lock);
}

static enum status fetch_inputs(const struct desk *desk, struct assignment *assignment,
                                struct error *err)
{
    struct client_task *task = &assignment->task;
    if (assignment->state_round > 0) {
        TRY(logbook_load_state(desk->logbook, task->client, assignment->state_round, &task->state,
                               err));
    }
    uint32_t *indices = NULL;
    if (desk->scripted && task->client != NO_CLIENT) {
        TRY(site_pool_indices(desk->pool, task->client, &indices, &task->index_count, err));
    }
    task->indices = indices;
    return STATUS_OK;
}

static struct assignment *await_assignment(struct desk *desk, int64_t until_ms, bool *out_closed)
{
    struct assignment *assignment;
    pthread_mutex_lock(&desk->hub->lock);
    while ((assignment = pop_wanted(desk)) == NULL && !desk->closed && clock_now_ms() < until_ms) {
        thread_wait_ms(&desk->work, &desk->hub->lock, until_ms - clock_now_ms());
    }
    if (assignment != NULL) {
        assignment->taken_ms = clock_now_ms();
    }
    *out_closed = desk->closed;
    pthread_mutex_unlock(&desk->hub->lock);
    return assignment;
}

const struct client_task *desk_take(struct desk *desk, int64_t timeout_ms)
{
    for (int64_t until_ms = clock_now_ms() + timeout_ms;;) {
        struct error err;
        bool closed;
        struct assignment *assignment = await_assignment(desk, until_ms, &closed);
        if (assignment == NULL) {
            return closed ? &desk->ending : NULL;
        }
        enum status status = fetch_inputs(desk, assignment, &err);
        if (status == STATUS_OK) {
            return &assignment->task;
        }
        finish(desk, assignment, status, &err);
    }
}

/* An update that stays in memory, and counts toward the limit until it is released. A small one is
 * copied, because an arena's buffers take whole pages, and its list of spares must stay short. */
struct holding {
    struct desk *desk;
    uint64_t size;
    struct blob *blob; /* Or NULL for a copy. */
    _Alignas(max_align_t) char copy[];
};

static void release_holding(void *context)
{
    struct holding *holding = context;
    holding->desk->held_bytes -= holding->size;
    blob_release(holding->blob);
    free(holding);
}

static enum status spool(struct desk *desk, struct blob *blob, const char *name, struct blob **out,
                         struct error *err)
{
    struct filling filling = {0};
    TRY(store_spool(desk->hub->store, blob_ref(blob), name, &filling.place, err));
    enum status status = filling_write(&filling, blob_memory(blob), blob_ref(blob)->size, err);
    if (status != STATUS_OK) {
        filling.place.release(filling.place.context);
        return status;
    }
    return blob_create(&filling.place, out, err);
}

static enum status hold(struct desk *desk, struct blob *blob, const char *name, struct blob **out,
                        struct error *err)
{
    const struct blob_ref *ref = blob_ref(blob);
    bool small = ref->size < COPIED_BELOW_BYTES;
    struct holding *holding = (desk->held_bytes += ref->size) <= LIMIT_SIMULATED_MEMORY_BYTES
                                  ? malloc(sizeof *holding + (small ? ref->size : 0))
                                  : NULL;
    if (holding == NULL) {
        desk->held_bytes -= ref->size;
        return spool(desk, blob, name, out, err);
    }
    *holding = (struct holding){desk, ref->size, small ? NULL : blob_retain(blob)};
    const void *bytes =
        small ? memcpy(holding->copy, blob_memory(blob), ref->size) : blob_memory(blob);
    return blob_create(&(struct blob_parts){*ref, name, bytes, -1, release_holding, holding}, out,
                       err);
}

static enum status take_blob(struct desk *desk, struct assignment *assignment,
                             const struct client_result *result, struct error *err)
{
    const struct client_task *task = &assignment->task;
    char client[NAME_SIZE];
    char name[32 + NAME_SIZE] = "";
    struct blob *held;
    text_append(name, sizeof name, "the %s of %s", task->duty == CLIENT_TRAIN ? "update" : "model",
                task->client != NO_CLIENT ? client_name(task->client, client) : "the first worker");
    assignment->blob = *blob_ref(result->blob);
    TRY(hold(desk, result->blob, name, &held, err));
    TRY(hub_check_upload(desk->hub, held, task->weights, task->committed, &assignment->upload,
                         err));
    if (result->state == NULL || assignment->upload->status != STATUS_OK) {
        return STATUS_OK;
    }
    assignment->saved_round = task->committed + 1;
    return logbook_save_state(desk->logbook, task->client, assignment->saved_round, result->state,
                              err);
}

static enum status take_result(struct desk *desk, struct assignment *assignment,
                               const struct client_result *result, struct error *err)
{
    char reason[REASON_SIZE];
    text_clean(reason, sizeof reason, result->reason != NULL ? result->reason : "no examples");
    assignment->answer = result->answer;
    assignment->examples = result->examples;
    assignment->reason = strdup(reason);
    assignment->trace = result->trace != NULL ? strdup(result->trace) : NULL;
    if (assignment->reason == NULL) {
        return FAIL_MEMORY(err);
    }
    TRY(metrics_copy(&assignment->metrics, &result->metrics, err));
    return result->answer == ANSWER_GIVEN && assignment->task.duty != CLIENT_EVALUATE
               ? take_blob(desk, assignment, result, err)
               : STATUS_OK;
}

void desk_hand_in(struct desk *desk, const struct client_task *task,
                  const struct client_result *result)
{
    struct assignment *assignment = (struct assignment *)task;
    struct error err;
    finish(desk, assignment,
           assignment->wanted ? take_result(desk, assignment, result, &err) : STATUS_OK, &err);
}
