/* Only the writer's thread changes `hub->model`, so it reads it without the lock. The core keeps
 * the record, and every included upload, as they are until it hears that the write is over. */
#include <math.h>
#include <stdlib.h>

#include "node/relay_state.h"

static enum status found(struct hub *hub, const struct coordinator_action *action,
                         struct error *err)
{
    struct global_model model;
    pthread_mutex_lock(&hub->lock);
    const struct founding *founding = hub->slots[action->sites[0]].upload->founding;
    pthread_mutex_unlock(&hub->lock);
    TRY(global_model_found(hub->store, founding, action->round, &model, err));
    pthread_mutex_lock(&hub->lock);
    hub->model = model;
    pthread_mutex_unlock(&hub->lock);
    return STATUS_OK;
}

enum status hub_list_updates(struct hub *hub, const struct coordinator_action *action,
                             struct weighted_update **out, struct error *err)
{
    struct weighted_update *updates = calloc(action->site_count + 1, sizeof *updates);
    if (updates == NULL) {
        return FAIL_MEMORY(err);
    }
    size_t count = 0;
    pthread_mutex_lock(&hub->lock);
    for (size_t i = 0; i < action->round->updates.count; i++) {
        const struct contribution *item = &action->round->updates.items[i];
        if (item->excluded == NULL) {
            const struct upload *upload = hub->slots[action->sites[count]].upload;
            updates[count++] = (struct weighted_update){.site = item->site,
                                                        .examples = item->examples,
                                                        .update = upload->update,
                                                        .sum = upload->sum,
                                                        .mean_weight = upload->mean_weight};
        }
    }
    pthread_mutex_unlock(&hub->lock);
    *out = updates;
    return STATUS_OK;
}

static enum status advance(struct hub *hub, const struct coordinator_action *action,
                           struct round_record *round, struct error *err)
{
    hub->model.patches = &hub->patches;
    if (hub->job->rules.async.buffer > 0) {
        return hub_commit_buffer(hub, action, round, err);
    }
    struct weighted_update *updates;
    TRY(hub_list_updates(hub, action, &updates, err));
    struct blob *weights;
    struct blob *state;
    enum status status =
        hub->job->rules.own_strategy
            ? own_code_advance(hub->own_code, hub->store, &hub->model, updates, action->site_count,
                               round, &weights, &state, err)
            : global_model_advance(hub->store, &hub->model, &hub->job->method, updates,
                                   action->site_count, round, &weights, &state, err);
    free(updates);
    TRY(status);
    pthread_mutex_lock(&hub->lock);
    struct global_model old = hub->model;
    hub->model.weights = weights;
    hub->model.state = state;
    pthread_mutex_unlock(&hub->lock);
    blob_release(old.weights);
    blob_release(old.state);
    return STATUS_OK;
}

static enum status commit(struct hub *hub, const struct coordinator_action *action,
                          struct round_record *round, struct error *err)
{
    if (hub->driver != NULL) {
        TRY(hub->driver->before_commit(hub->driver->context, round, action->sites,
                                       action->site_count, err));
    }
    return round->number == 0 ? found(hub, action, err) : advance(hub, action, round, err);
}

static struct notice *describe_tally(enum notice_kind kind, uint32_t round,
                                     const struct tally *tally)
{
    struct error ignored;
    struct notice *notice = notice_create(kind, "");
    if (notice == NULL) {
        return NULL;
    }
    notice->round = round;
    notice->asked = (uint32_t)tally->count;
    for (size_t i = 0; i < tally->count; i++) {
        notice->included += tally->items[i].excluded == NULL;
    }
    (void)metrics_copy(&notice->means, tally->means, &ignored);
    return notice;
}

void hub_announce(struct hub *hub, const struct coordinator_action *action)
{
    struct logger journal = {hub_log_quietly, hub};
    struct notice *notice = NULL;
    if (action->kind == ACTION_COMMIT && action->round->number > 0) {
        const struct round_record *round = action->round;
        watch_commit(hub->watch, round->number);
        notice = describe_tally(NOTICE_ROUND, round->number, &round->updates);
        if (notice != NULL) {
            notice->took_ms = round->took_ms;
            double simulated_s = metrics_take(&notice->means, SIMULATED_TIME_METRIC);
            notice->simulated_ms = hub->driver != NULL ? llround(simulated_s * 1000) : 0;
            notice->evaluation_follows = action->evaluation_follows;
        }
        log_write(&journal, LOG_INFO, NULL, "round %u committed, with %zu of %zu updates",
                  round->number, action->site_count, round->updates.count);
    } else if (action->kind == ACTION_RECORD_EVALUATION) {
        hub->standing = action->evaluation->standing;
        notice = describe_tally(NOTICE_EVALUATION, hub->standing.evaluated_round,
                                &action->evaluation->evaluations);
        if (notice != NULL) {
            notice->is_best = hub->standing.best_round == notice->round;
        }
    }
    if (notice != NULL) {
        hub_note_outcome(hub, notice);
    }
    notices_add(&hub->notices, notice);
}

static void write_now(void *context)
{
    struct hub *hub = context;
    struct coordinator_action action = hub->write;
    struct round_record round = {0};
    struct error err = {0};
    enum status status;
    if (action.handover != NULL) {
        relay_write(hub->relay, &action);
        return;
    }
    if (action.kind == ACTION_COMMIT) {
        round = *action.round;
        action.round = &round;
        status = commit(hub, &action, &round, &err);
    } else if (action.kind == ACTION_SELECT) {
        status = own_code_select(hub->own_code, hub->store, action.draw, &err);
    } else if (action.kind == ACTION_RECORD_EVALUATION) {
        status = store_evaluate(hub->store, action.evaluation, &err);
    } else {
        status = store_end(hub->store, action.ending, &err);
    }
    pthread_mutex_lock(&hub->lock);
    if (status == STATUS_OK) {
        hub_announce(hub, &action);
    }
    if (status == STATUS_OK && action.kind == ACTION_COMMIT && hub->driver != NULL) {
        hub->driver->after_commit(hub->driver->context, round.number);
    }
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_WRITTEN,
                                             .status = status,
                                             .text = err.message,
                                             .clip = round.privacy.clip,
                                             .model = global_model_refs(&hub->model)});
    pthread_mutex_unlock(&hub->lock);
}

void hub_write(struct hub *hub, const struct coordinator_action *action)
{
    hub->write = *action;
    hub->write_chore = (struct chore){.run = write_now, .context = hub};
    pool_add(hub->writer, &hub->write_chore);
}
