#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node/site_state.h"

/* A client's local tensors, one after another, lie in its state under this name. */
#define LOCALS_NAME "roundel.local"

enum status site_create_fed(const struct job *job, const char *config, const struct site_feed *feed,
                            struct site **out, struct error *err)
{
    struct site *site = calloc(1, sizeof *site);
    if (site == NULL) {
        return FAIL_MEMORY(err);
    }
    site->owner = getpid();
    site->job = (struct job *)job;
    site->fed.feed = *feed;
    client_name(0, site->fed.name);
    site->config = strdup(config != NULL ? config : "{}");
    enum status status =
        site->config != NULL ? site_model_init(&site->model, &site->hooks, err) : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        site_destroy(site);
        return status;
    }
    *out = site;
    return STATUS_OK;
}

static void play_nobody(struct site *site)
{
    site->fed.client = NO_CLIENT;
    text_copy(site->fed.name, sizeof site->fed.name, site->fed.worker_name);
}

void site_feed_employ(struct site *site, struct site_worker *worker, const char *name)
{
    site->fed.worker = worker;
    text_copy(site->fed.worker_name, sizeof site->fed.worker_name, name);
    play_nobody(site);
}

enum status site_feed_join(struct site *site, struct error *err)
{
    struct feeding *fed = &site->fed;
    size_t size = site_model_local_bytes(&site->model);
    if (size > 0) {
        free(fed->first_locals);
        fed->first_locals = malloc(size);
        TRY(fed->first_locals != NULL
                ? site_model_copy_locals(&site->model, false, fed->first_locals, err)
                : FAIL_MEMORY(err));
    }
    if (fed->worker != NULL) {
        TRY(site_worker_open_tracker(fed->worker, &site->tracker, err));
    }
    site->joined = true;
    return STATUS_OK;
}

void site_feed_retire(struct site *site)
{
    if (site->fed.worker != NULL) {
        site->fed.task = NULL;
        site_worker_leave(site->fed.worker);
    } else {
        site_feed_hand_in(site, (struct client_result){.answer = ANSWER_SKIPPED,
                                                       .reason = "its program has left"});
    }
}

void site_feed_clear(struct site *site)
{
    site_worker_destroy(site->fed.worker);
    free(site->fed.first_locals);
}

struct arena *site_arena(const struct site *site)
{
    return site_is_fed(site) ? site->fed.feed.arena : &site->network->arena;
}

void site_feed_hand_in(struct site *site, struct client_result result)
{
    struct feeding *fed = &site->fed;
    const struct bundle *state = site_latest_state(site);
    if (fed->task == NULL) {
        return;
    }
    if (fed->task->duty == CLIENT_TRAIN && result.answer == ANSWER_GIVEN && state->blob != NULL &&
        manifest_count(state->manifest) > 0) {
        result.state = state->blob;
    }
    fed->task = NULL;
    fed->feed.hand_in(fed->feed.context, &result);
}

enum status site_feed_take(struct site *site, enum duty_task *out_task, struct order *out_order,
                           struct error *err)
{
    static const enum duty_task duties[] = {[CLIENT_END] = TASK_TAKE_FINAL,
                                            [CLIENT_DESCRIBE] = TASK_DESCRIBE,
                                            [CLIENT_FOUND] = TASK_FOUND,
                                            [CLIENT_TRAIN] = TASK_TRAIN,
                                            [CLIENT_EVALUATE] = TASK_EVALUATE};
    struct feeding *fed = &site->fed;
    const struct client_task *task;
    for (;;) {
        TRY(fed->feed.next(fed->feed.context, &task, err));
        fed->task = task->duty != CLIENT_END ? task : NULL;
        if (task->duty != CLIENT_EVALUATE || site->evaluates) {
            break;
        }
        site_feed_hand_in(site, (struct client_result){.answer = ANSWER_UNABLE});
    }
    if (task->duty == CLIENT_TRAIN || task->duty == CLIENT_EVALUATE) {
        fed->client = task->client;
        client_name(task->client, fed->name);
    } else if (fed->worker != NULL) {
        play_nobody(site);
    }
    if (task->duty == CLIENT_END && fed->first_locals != NULL) {
        TRY(site_model_copy_locals(&site->model, true, fed->first_locals, err));
    }
    *out_task = task->duty == CLIENT_END && task->weights == NULL ? TASK_NONE : duties[task->duty];
    *out_order = (struct order){.committed = task->committed, .schedule.steps = task->sync_steps};
    site->weights = blob_retain(task->weights);
    fed->frozen = task->frozen;
    return STATUS_OK;
}

enum status site_feed_load_frozen(struct site *site, struct error *err)
{
    const struct manifest *part = layout_frozen(site->model.layout);
    struct blob *frozen = site->fed.frozen;
    if (part != NULL && frozen != NULL && !blob_ref_equal(blob_ref(frozen), &site->frozen)) {
        TRY(site_model_load(&site->model, part, frozen, err));
        site->frozen = *blob_ref(frozen);
    }
    return STATUS_OK;
}

/* Takes them out of the state, which is then the program's and the strategy's alone. */
static enum status load_locals(struct site *site, struct error *err)
{
    struct bundle *state = &site->shelves[SHELF_STATE];
    const struct tensor *kept =
        state->blob != NULL ? manifest_find(state->manifest, LOCALS_NAME) : NULL;
    if (kept == NULL) {
        return site_model_copy_locals(&site->model, true, site->fed.first_locals, err);
    }
    if (kept->bytes != site_model_local_bytes(&site->model)) {
        return FAIL(err, STATUS_MISMATCH,
                    "the local tensors differ from those that %s has kept; change them back, or "
                    "start a new run",
                    site->fed.name);
    }
    TRY(site_model_copy_locals(&site->model, true, (char *)blob_memory(state->blob) + kept->offset,
                               err));
    size_t count = 0;
    for (size_t i = 0; i < state->count; i++) {
        if (strcmp(state->arrays[i].name, LOCALS_NAME) != 0) {
            state->arrays[count++] = state->arrays[i];
        }
    }
    return bundle_fill(state, state->arrays, count, "", err);
}

static enum status add_locals(struct site *site, const struct bundle *others, struct error *err)
{
    uint64_t size = site_model_local_bytes(&site->model);
    struct named_array *arrays = calloc(others->count + 1, sizeof *arrays);
    void *bytes = malloc(size + 1);
    enum status status = arrays != NULL && bytes != NULL
                             ? site_model_copy_locals(&site->model, false, bytes, err)
                             : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        size_t count = 0;
        arrays[count++] = (struct named_array){LOCALS_NAME, DTYPE_U8, &size, 1, bytes};
        for (size_t i = 0; i < others->count; i++) {
            if (strcmp(others->arrays[i].name, LOCALS_NAME) != 0) {
                arrays[count++] = others->arrays[i];
            }
        }
        status = bundle_fill(&site->written[SHELF_STATE], arrays, count, "", err);
    }
    free(bytes);
    free(arrays);
    return status;
}

enum status site_feed_keep_locals(struct site *site, struct error *err)
{
    struct blob *state = site_latest_state(site)->blob;
    struct bundle whole = {0}; /* With what is hidden from the program. */
    if (site->fed.first_locals == NULL) {
        return STATUS_OK;
    }
    if (state != NULL) {
        TRY(bundle_open(&whole, state, "", err));
    }
    enum status status = add_locals(site, &whole, err);
    bundle_clear(&whole);
    return status;
}

enum status site_feed_load_state(struct site *site, struct error *err)
{
    struct blob *state = site->fed.task->state;
    bundle_clear(&site->shelves[SHELF_STATE]);
    if (state != NULL) {
        TRY(bundle_open(&site->shelves[SHELF_STATE], state, "", err));
    }
    return site->fed.first_locals != NULL ? load_locals(site, err) : STATUS_OK;
}
