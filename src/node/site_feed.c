#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node/site_state.h"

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

bool site_is_fed(const struct site *site)
{
    return site->fed.feed.next != NULL;
}

struct arena *site_arena(const struct site *site)
{
    return site_is_fed(site) ? site->fed.feed.arena : &site->network->arena;
}

void site_feed_hand_in(struct site *site, struct client_result result)
{
    struct feeding *fed = &site->fed;
    const struct bundle *written = &site->written[SHELF_STATE];
    const struct bundle *state = written->blob != NULL ? written : &site->shelves[SHELF_STATE];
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

enum status site_feed_load_state(struct site *site, struct error *err)
{
    struct blob *state = site->fed.task->state;
    bundle_clear(&site->shelves[SHELF_STATE]);
    return state != NULL ? bundle_open(&site->shelves[SHELF_STATE], state, "", err) : STATUS_OK;
}
