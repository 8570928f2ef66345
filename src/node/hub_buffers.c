/* An asynchronous run: the earlier models that sites still work from, and committing a buffer. */
#include <stdlib.h>

#include "node/hub_state.h"
#include "policy/fedbuff.h"

static uint32_t most_earlier(const struct hub *hub)
{
    return hub->job->rules.async.staleness;
}

enum status hub_open_earlier(struct hub *hub, struct coordinator_setup *setup,
                             struct blob_ref refs[LIMIT_STALENESS], struct error *err)
{
    uint32_t round = setup->checkpoint.round;
    setup->earlier = refs;
    setup->earlier_count = round < most_earlier(hub) ? round : most_earlier(hub);
    for (uint32_t i = 0; i < setup->earlier_count; i++) {
        TRY(store_kept_weights(hub->store, round - 1 - i, &refs[i], err));
        enum status status = refs[i].size > 0
                                 ? store_blob(hub->store, &refs[i], true, &hub->earlier[i], err)
                                 : STATUS_OK;
        if (status == STATUS_DAMAGED || status == STATUS_NOT_FOUND) {
            refs[i] = (struct blob_ref){0}; /* That costs only the work that began with it. */
        } else {
            TRY(status);
        }
    }
    return STATUS_OK;
}

void hub_close_earlier(struct hub *hub)
{
    for (size_t i = 0; i < COUNT_OF(hub->earlier); i++) {
        blob_release(hub->earlier[i]);
    }
}

struct blob *hub_find_weights(const struct hub *hub, const struct digest *digest)
{
    for (uint32_t age = 0; age <= most_earlier(hub); age++) {
        struct blob *weights = age == 0 ? hub->model.weights : hub->earlier[age - 1];
        if (weights != NULL && digest_equal(&blob_ref(weights)->digest, digest)) {
            return blob_retain(weights);
        }
    }
    return NULL;
}

/* Returns the weights that are now too old. */
static struct blob *move_on(struct hub *hub, struct blob *weights)
{
    struct blob *older = hub->model.weights;
    hub->model.weights = weights;
    for (uint32_t i = 0; i < most_earlier(hub); i++) {
        struct blob *oldest = hub->earlier[i];
        hub->earlier[i] = older;
        older = oldest;
    }
    return older;
}

static enum status write_weights(void *buffer, const struct sink *sink, struct error *err)
{
    return fedbuff_write(buffer, sink, err);
}

enum status hub_commit_buffer(struct hub *hub, const struct coordinator_action *action,
                              struct round_record *round, struct error *err)
{
    struct buffered_update *updates = calloc(action->site_count, sizeof *updates);
    if (updates == NULL) {
        return FAIL_MEMORY(err);
    }
    struct full_buffer buffer = {.layout = hub->model.layout,
                                 .weights = hub->model.weights,
                                 .updates = updates,
                                 .rate = hub->job->rules.async.rate};
    pthread_mutex_lock(&hub->lock);
    for (size_t i = 0; i < round->updates.count; i++) {
        const struct contribution *item = &round->updates.items[i];
        if (item->excluded == NULL) {
            const struct upload *upload = hub->slots[action->sites[buffer.count]].upload;
            updates[buffer.count++] = (struct buffered_update){
                upload->update, item->examples, upload->weights, round->number - 1 - upload->base};
        }
    }
    pthread_mutex_unlock(&hub->lock);
    struct blob *weights;
    enum status status =
        global_model_replace(hub->store, &hub->model, &(struct blob_source){write_weights, &buffer},
                             round, &weights, err);
    free(updates);
    TRY(status);
    pthread_mutex_lock(&hub->lock);
    struct blob *dropped = move_on(hub, weights);
    pthread_mutex_unlock(&hub->lock);
    blob_release(dropped);
    return STATUS_OK;
}
