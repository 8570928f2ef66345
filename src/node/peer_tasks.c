#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "node/peer_state.h"

enum status blobs_add(struct blobs *list, struct blob *blob, struct error *err)
{
    if (!array_reserve((void *)&list->items, &list->capacity, list->count + 1,
                       sizeof(struct blob *))) {
        blob_release(blob);
        return FAIL_MEMORY(err);
    }
    list->items[list->count++] = blob;
    return STATUS_OK;
}

struct blob *blobs_find(const struct blobs *list, const struct digest *digest)
{
    for (size_t i = 0; i < list->count; i++) {
        if (digest_equal(&blob_ref(list->items[i])->digest, digest)) {
            return list->items[i];
        }
    }
    return NULL;
}

void blobs_clear(struct blobs *list)
{
    for (size_t i = 0; i < list->count; i++) {
        blob_release(list->items[i]);
    }
    free((void *)list->items);
    *list = (struct blobs){0};
}

static void sweep(void *context)
{
    struct peer_node *node = context;
    pthread_mutex_lock(&node->lock);
    struct blobs trash = node->trash;
    node->trash = (struct blobs){0};
    node->sweeping = false;
    pthread_mutex_unlock(&node->lock);
    blobs_clear(&trash);
}

void node_discard(struct peer_node *node, struct blob *blob)
{
    struct error ignored;
    if (blob != NULL && blobs_add(&node->trash, blob, &ignored) == STATUS_OK && !node->sweeping) {
        node->sweeping = true;
        node->sweep = (struct chore){.run = sweep, .context = node};
        pool_add(node->janitor, &node->sweep);
    }
}

void node_discard_all(struct peer_node *node, struct blobs *list)
{
    for (; list->count > 0; list->count--) {
        node_discard(node, list->items[list->count - 1]);
    }
    blobs_clear(list);
}

void offered_release(struct offered *offer)
{
    if (offer != NULL && --offer->references == 0) {
        update_close(offer->update);
        blob_release(offer->blob);
        free(offer);
    }
}

void node_replace_offer(struct peer_node *node, struct offered *offer)
{
    struct blob *old = node->offer != NULL ? blob_retain(node->offer->blob) : NULL;
    offered_release(node->offer);
    node_discard(node, old);
    node->offer = offer;
}

enum status node_take_room(struct peer_node *node, const struct blob_ref *ref, const char *name,
                           struct blob_parts *out, struct error *err)
{
    if (ref->size > LIMIT_SPOOL_SMALL_BYTES && ref->size <= LIMIT_SCRATCH_MEMORY_BYTES &&
        atomic_fetch_add(&node->scratch_memory_bytes, ref->size) + ref->size <=
            LIMIT_SCRATCH_MEMORY_BYTES) {
        *out = (struct blob_parts){.ref = *ref, .name = name};
        return arena_take(&node->arena, true, out, err);
    }
    return store_spool(node->store, ref, name, out, err);
}

static enum status add_input(struct node_task *task, const struct blob_ref *ref, struct error *err)
{
    struct blob *blob = blobs_find(&task->node->scratch, &ref->digest);
    return blob != NULL ? blobs_add(&task->inputs, blob_retain(blob), err)
                        : FAIL(err, STATUS_NOT_FOUND, "a part of the round has been dropped");
}

static enum status begin_sum(struct node_task *task, const struct peer_task *spec,
                             struct error *err)
{
    struct peer_node *node = task->node;
    task->model = node->model;
    blob_retain(task->model.layout_blob);
    blob_retain(task->model.frozen);
    blob_retain(task->model.weights);
    blob_retain(task->model.state);
    if (spec->kind == PEER_TASK_CUT) {
        if (node->offer == NULL) {
            return FAIL(err, STATUS_NOT_FOUND, "the update has been dropped");
        }
        task->offer = node->offer;
        task->offer->references++;
    }
    for (size_t i = 0; spec->kind != PEER_TASK_CUT && i < spec->blob_count; i++) {
        TRY(add_input(task, &spec->blobs[i], err));
    }
    task->chore.run = task_compute;
    pool_add(node->workers, &task->chore);
    return STATUS_OK;
}

static enum status begin_fetch(struct node_task *task, const struct peer_task *spec,
                               struct error *err)
{
    task->sources = (struct link **)calloc(spec->source_count + 1, sizeof(struct link *));
    if (task->sources == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < spec->source_count; i++) {
        struct contact *contact;
        TRY(node_contact(task->node, spec->sources[i], &contact, err));
        TRY(contact_prepare(contact, LANE_MESSAGES, err));
        task->sources[i] = contact->link;
    }
    task->chore.run = task_fetch;
    pool_add(task->node->fetcher, &task->chore);
    return STATUS_OK;
}

static enum status begin(struct node_task *task, const struct peer_task *spec, struct error *err)
{
    struct peer_node *node = task->node;
    switch (spec->kind) {
    case PEER_TASK_SAVE:
        task->chore.run = task_save;
        pool_add(node->saver, &task->chore);
        return STATUS_OK;
    case PEER_TASK_FETCH:
        return begin_fetch(task, spec, err);
    case PEER_TASK_RECEIVE:
        TRY(node_contact(node, spec->contact, &task->contact, err));
        return task_receive(task, err);
    case PEER_TASK_SEND:
    case PEER_TASK_GATHER:
        TRY(node_contact(node, spec->contact, &task->contact, err));
        TRY(spec->kind == PEER_TASK_SEND ? add_input(task, &spec->blob, err) : STATUS_OK);
        TRY(contact_prepare(task->contact, LANE_BLOBS, err));
        task->chore.run = task_move;
        pool_add(task->contact->lanes[LANE_BLOBS], &task->chore);
        return STATUS_OK;
    default:
        return begin_sum(task, spec, err);
    }
}

enum status task_start(struct peer_node *node, const struct peer_task *spec, struct error *err)
{
    struct node_task *task = calloc(1, sizeof *task);
    if (task == NULL) {
        return FAIL_MEMORY(err);
    }
    task->node = node;
    task->chore.context = task;
    task->spec = *spec;
    task->spec.blobs = NULL;
    task->spec.sources = NULL;
    task->spec.votes = votes_retain(&spec->votes);
    task->spec.plan = spec->plan != NULL ? plan_retain(spec->plan) : NULL;
    task->next = node->open;
    node->open = task;
    enum status status = begin(task, spec, &task->why);
    if (status != STATUS_OK) {
        task->status = status;
        task_finish(task);
    }
    return STATUS_OK;
}

void task_cancel(struct node_task *task)
{
    struct peer_node *node = task->node;
    task->cancelled = true;
    if (task->spec.kind == PEER_TASK_RECEIVE) {
        task_finish(task); /* No thread of ours works on it. */
    } else if (task == node->fetching && node->harvest != NULL) {
        harvest_cancel(node->harvest);
    } else if (task->contact != NULL && task->contact->moving == task) {
        link_cancel(task->contact->link, LANE_BLOBS);
    }
}

void task_finish(struct node_task *task)
{
    struct peer_node *node = task->node;
    struct node_task **link = &node->open;
    while (*link != task) {
        link = &(*link)->next;
    }
    *link = task->next;
    for (link = &node->finished; *link != NULL;) {
        link = &(*link)->next;
    }
    *link = task;
    task->next = NULL;
    task->finished = true;
    node_report_finished(node);
}

static void let_go(struct node_task *task)
{
    const struct model_refs *stored = &task->stored;
    const struct blob_ref parts[] = {stored->layout, stored->frozen, stored->weights,
                                     stored->state};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i].size > 0) {
            store_let_go(task->node->store, &parts[i]);
        }
    }
    task->stored = (struct model_refs){0};
}

static enum status keep_made(struct node_task *task, struct peer_event *out, struct error *err)
{
    struct peer_node *node = task->node;
    struct blob_ref *refs = calloc(task->made.count + 1, sizeof *refs);
    out->blobs = refs;
    if (refs == NULL) {
        return FAIL_MEMORY(err);
    }
    for (; out->blob_count < task->made.count; out->blob_count++) {
        struct blob *blob = task->made.items[out->blob_count];
        refs[out->blob_count] = *blob_ref(blob);
        TRY(blobs_add(&node->scratch, blob_retain(blob), err));
    }
    if (task->spec.kind == PEER_TASK_REDUCE) {
        node_discard_all(node, &node->shard.blobs);
        node->shard.until_ms = TIME_NEVER;
        TRY(blobs_add(&node->shard.blobs, blob_retain(task->made.items[0]), err));
    }
    pthread_cond_broadcast(&node->changed); /* The site may be waiting for a layout. */
    return STATUS_OK;
}

/* A slice is used once, and shares its memory with the update, which the site wants back before the
 * plan is cleared. Equal slices have an entry each. */
static void drop_used_slices(const struct node_task *task)
{
    struct blobs *scratch = &task->node->scratch;
    bool reduced = task->spec.kind == PEER_TASK_REDUCE && task->spec.plan->round > 0;
    for (size_t i = 0; (reduced || task->spec.kind == PEER_TASK_SEND) && i < task->inputs.count;
         i++) {
        size_t at = 0;
        while (at < scratch->count &&
               !blob_ref_equal(blob_ref(scratch->items[at]), blob_ref(task->inputs.items[i]))) {
            at++;
        }
        if (at < scratch->count) {
            node_discard(task->node, scratch->items[at]);
            memmove((void *)&scratch->items[at], (void *)&scratch->items[at + 1],
                    (--scratch->count - at) * sizeof(struct blob *));
        }
    }
}

void task_report(struct node_task *task, struct peer_event *out)
{
    *out = (struct peer_event){.kind = PEER_DONE, .ticket = task->spec.ticket};
    if (task->cancelled) {
        task->status = FAIL(&task->why, STATUS_CANCELLED, "it is no longer needed");
    }
    if (task->status == STATUS_OK && task->made.count > 0) {
        task->status = keep_made(task, out, &task->why);
    }
    if (task->status != STATUS_OK) {
        let_go(task);
    } else if (task->spec.kind == PEER_TASK_ASSEMBLE) {
        out->model = task->stored;
    } else {
        drop_used_slices(task);
    }
    out->status = task->status;
    out->text = task->status != STATUS_OK ? task->why.message : "";
}

static void task_destroy(void *context)
{
    struct node_task *task = context;
    if (task->intake != NULL) {
        intake_cancel(task->intake); /* Its `done` may still be looking at the task. */
    }
    intake_release(task->intake);
    votes_release(&task->spec.votes);
    if (task->spec.plan != NULL) {
        plan_release(task->spec.plan);
    }
    task->model.layout = NULL;
    global_model_clear(&task->model);
    offered_release(task->offer);
    blobs_clear(&task->inputs);
    blobs_clear(&task->made);
    free((void *)task->sources);
    free(task);
}

void task_retire(struct node_task *task)
{
    struct peer_node *node = task->node;
    if (task->spec.kind == PEER_TASK_RECEIVE && task->status == STATUS_OK && !task->cancelled) {
        task->next = node->received;
        node->received = task;
        return;
    }
    task->chore = (struct chore){.run = task_destroy, .context = task};
    pool_add(node->janitor, &task->chore);
}

static bool belongs_to_plan(const struct node_task *task)
{
    return task->spec.kind != PEER_TASK_SAVE && task->spec.kind != PEER_TASK_FETCH;
}

void node_clear_plan(struct peer_node *node)
{
    for (struct node_task *task = node->open, *next; task != NULL; task = next) {
        next = task->next;
        if (belongs_to_plan(task) && !task->cancelled) {
            task_cancel(task);
        }
    }
    for (struct node_task *task = node->finished; task != NULL; task = task->next) {
        task->cancelled = task->cancelled || belongs_to_plan(task);
    }
    while (node->received != NULL) {
        struct node_task *task = node->received;
        node->received = task->next;
        task->cancelled = true;
        task_retire(task);
    }
    node_discard_all(node, &node->scratch);
    node->scratch_memory_bytes = 0;
    if (node->shard.until_ms == TIME_NEVER) {
        node->shard.until_ms = awake_clock_read(&node->clock) + LIMIT_LEASE_MS;
    }
}
