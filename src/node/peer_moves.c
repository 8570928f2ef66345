#include "node/peer_state.h"

/* The task outlives this call, because it cancels its intake before it goes. */
static void on_arrival(void *context, struct blob *blob, enum status status,
                       const struct error *why)
{
    struct node_task *task = context;
    struct peer_node *node = task->node;
    pthread_mutex_lock(&node->lock);
    if (task->finished) {
        node_discard(node, blob);
    } else {
        task->status = status == STATUS_OK ? blobs_add(&task->made, blob, &task->why)
                                           : FAIL(&task->why, status, "%s", why->message);
        task_finish(task);
    }
    pthread_mutex_unlock(&node->lock);
}

static enum status open_intake(struct node_task *task, const char *what,
                               struct intake_options options, struct error *err)
{
    char name[32 + NAME_SIZE] = "";
    text_append(name, sizeof name, "the %s of %s", what, task->contact->name);
    TRY(node_take_room(task->node, &task->spec.blob, name, &options.place, err));
    return intake_create(&options, &task->intake, err);
}

enum status task_receive(struct node_task *task, struct error *err)
{
    return open_intake(task, "update", (struct intake_options){.done = on_arrival, .context = task},
                       err);
}

/* Of a transfer that this peer has dialled for; its server counts the others. */
static void count_bytes(const struct node_task *task, bool sent)
{
    uint64_t size = task->spec.blob.size;
    if (!task->node->observer) {
        store_count_traffic(task->node->store, sent ? size : 0, sent ? 0 : size);
    }
}

static enum status move(struct node_task *task, struct error *err)
{
    struct link *link = task->contact->link;
    if (task->spec.kind == PEER_TASK_SEND) {
        TRY(link_put(link, task->inputs.items[0], err));
        count_bytes(task, true);
        return STATUS_OK;
    }
    TRY(open_intake(task, "shard", (struct intake_options){0}, err));
    TRY(link_get(link, task->intake, err));
    count_bytes(task, false);
    return blobs_add(&task->made, intake_blob(task->intake), err);
}

void task_move(void *context)
{
    struct node_task *task = context;
    struct peer_node *node = task->node;
    struct contact *contact = task->contact;
    pthread_mutex_lock(&node->lock);
    if (!task->cancelled) {
        contact->moving = task;
        link_resume(contact->link, LANE_BLOBS);
        pthread_mutex_unlock(&node->lock);
        task->status = move(task, &task->why);
        pthread_mutex_lock(&node->lock);
        contact->moving = NULL;
    }
    task_finish(task);
    pthread_mutex_unlock(&node->lock);
}

static void set_harvest(struct peer_node *node, struct harvest *harvest)
{
    pthread_mutex_lock(&node->lock);
    struct harvest *old = node->harvest;
    node->harvest = harvest;
    pthread_mutex_unlock(&node->lock);
    harvest_destroy(old);
}

static enum status reap(struct node_task *task, struct error *err)
{
    struct peer_node *node = task->node;
    if (node->harvest == NULL || !blob_ref_equal(&node->draft.ref, &task->spec.blob)) {
        struct harvest *harvest;
        set_harvest(node, NULL);
        TRY(store_draft(node->store, &task->spec.blob, &node->draft, err));
        TRY(harvest_create(&node->draft, &harvest, err));
        set_harvest(node, harvest);
    }
    pthread_mutex_lock(&node->lock);
    node->fetching = task;
    (task->cancelled ? harvest_cancel : harvest_resume)(node->harvest);
    pthread_mutex_unlock(&node->lock);

    struct blob *blob;
    TRY(harvest_run(node->harvest, task->sources, task->spec.source_count, &blob, err));
    count_bytes(task, false);
    enum status status = store_keep_draft(node->store, &node->draft, err);
    blob_release(blob);
    set_harvest(node, NULL);
    return status;
}

void task_fetch(void *context)
{
    struct node_task *task = context;
    struct peer_node *node = task->node;
    /* The record may keep the blob although the core has let go of it. */
    task->status = store_hold(node->store, &task->spec.blob, true, &task->why);
    if (task->status != STATUS_OK) {
        task->status = reap(task, &task->why);
    }
    if (task->status == STATUS_OK) {
        task->stored.weights = task->spec.blob;
    } else if (task->status == STATUS_NO_SPACE) {
        set_harvest(node, NULL);
    }
    pthread_mutex_lock(&node->lock);
    node->fetching = NULL;
    task_finish(task);
    pthread_mutex_unlock(&node->lock);
}
