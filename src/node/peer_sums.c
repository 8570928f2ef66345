#include <stdlib.h>
#include <string.h>

#include "node/peer_codec.h"

static enum status check_wanted(const struct node_task *task, struct error *err)
{
    return task->cancelled ? FAIL(err, STATUS_CANCELLED, "it is no longer needed") : STATUS_OK;
}

static enum status cut(struct node_task *task, struct error *err)
{
    if (task->spec.plan->round == 0) {
        return blobs_add(&task->made, blob_retain(task->offer->blob), err);
    }
    if (!task->offer->fit) {
        return FAIL(err, STATUS_FAILED, "the site's update is unfit");
    }
    for (size_t i = 0; i < task->spec.plan->reducer_count; i++) {
        struct blob *slice;
        TRY(check_wanted(task, err));
        TRY(task_cut_slice(task, task_span(task, i), &slice, err));
        TRY(blobs_add(&task->made, slice, err));
    }
    return STATUS_OK;
}

struct shard_writer {
    const struct node_task *task;
    const struct aggregation *round;
    struct span span;
    const struct sink *sink;
};

static enum status write_while_wanted(void *context, const void *bytes, size_t size,
                                      struct error *err)
{
    const struct shard_writer *writer = context;
    TRY(check_wanted(writer->task, err));
    return writer->sink->write(writer->sink->context, bytes, size, err);
}

static enum status write_reduced(void *context, const struct sink *sink, struct error *err)
{
    struct shard_writer *writer = context;
    writer->sink = sink;
    return method_reduce(writer->round, writer->span, &(struct sink){write_while_wanted, writer},
                         err);
}

static enum status write_shard(struct node_task *task, const struct aggregation *round,
                               struct span span, struct error *err)
{
    struct shard_writer writer = {task, round, span, NULL};
    struct blob *shard;
    TRY(task_make_shard(task, span, &(struct blob_source){write_reduced, &writer}, &shard, err));
    return blobs_add(&task->made, shard, err);
}

static enum status open_slice(const struct node_task *task, struct blob *slice, struct span span,
                              struct update **out, struct error *err)
{
    struct blob *values;
    TRY(task_unpack(task, span, slice, &values, err));
    enum status status = update_open_slice(values, task->model.layout, span, out, err);
    blob_release(values);
    return status;
}

static enum status reduce(struct node_task *task, struct error *err)
{
    const struct plan *plan = task->spec.plan;
    struct span span = task_span(task, task->spec.reducer);
    struct weighted_update *updates = calloc(plan->contributor_count, sizeof *updates);
    enum status status = updates != NULL ? STATUS_OK : FAIL_MEMORY(err);
    size_t count = 0;
    while (status == STATUS_OK && count < plan->contributor_count) {
        const struct plan_contributor *from = &plan->contributors[count];
        struct update *slice;
        status = open_slice(task, task->inputs.items[count], span, &slice, err);
        if (status == STATUS_OK) {
            updates[count++] = (struct weighted_update){
                .site = from->name, .examples = from->examples, .update = slice};
        }
    }
    if (status == STATUS_OK) {
        struct aggregation round = {&task->node->terms.job->method, task->model.layout, updates,
                                    count, task->model.weights};
        status = write_shard(task, &round, span, err);
    }
    while (count > 0) {
        update_close((struct update *)updates[--count].update);
    }
    free(updates);
    return status;
}

/* Only STATUS_MISMATCH blames the founder. */
static enum status open_founding(const struct node_task *task, struct founding **out,
                                 struct error *err)
{
    struct blob *file;
    if (swarm_terms_open_model(&task->node->terms, &file, err) != STATUS_OK) {
        return STATUS_FAILED;
    }
    enum status status = founding_open(task->inputs.items[0], file, out, err);
    blob_release(file);
    return status == STATUS_INVALID ? STATUS_MISMATCH : status;
}

static enum status reduce_founding(struct node_task *task, struct error *err)
{
    struct founding *founding;
    struct blob *layout;
    TRY(open_founding(task, &founding, err));
    enum status status = layout_encode(founding_layout(founding), &layout, err);
    founding_close(founding);
    return status == STATUS_OK ? blobs_add(&task->made, layout, err) : status;
}

/* Until the task has given all of its model, what it has written is its own to let go of. */
struct assembly {
    struct node_task *task;
    struct blob_ref written[DECREE_BLOBS];
    size_t written_count;
};

static enum status keep_part(void *context, const struct blob_source *source,
                             struct stored_blob *out, struct error *err)
{
    struct assembly *assembly = context;
    TRY(check_wanted(assembly->task, err));
    TRY(store_write_held(assembly->task->node->store, source, &out->ref, err));
    assembly->written[assembly->written_count++] = out->ref;
    return STATUS_OK;
}

static enum status write_first(const struct node_task *task, const struct blob_keeper *keeper,
                               struct stored_model *out, struct error *err)
{
    struct founding *founding;
    TRY(open_founding(task, &founding, err));
    enum status status = global_model_write_first(keeper, founding, out, err);
    founding_close(founding);
    return status;
}

static enum status write_next(const struct node_task *task, const struct blob_keeper *keeper,
                              struct stored_model *out, struct error *err)
{
    size_t count = task->inputs.count;
    struct shard *shards = calloc(count, sizeof *shards);
    if (shards == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        struct blob *values = NULL;
        status = task_unpack(task, task_span(task, i), task->inputs.items[i], &values, err);
        shards[i] = (struct shard){task_span(task, i), values};
    }
    if (status == STATUS_OK) {
        status =
            global_model_write_next(keeper, &task->model, &task->node->terms.job->method, shards,
                                    count, task->spec.plan->contributor_count, out, err);
    }
    for (size_t i = 0; i < count; i++) {
        blob_release((struct blob *)shards[i].blob);
    }
    free(shards);
    return status;
}

static enum status hold(struct node_task *task, const struct blob_ref *ref, struct blob_ref *out,
                        struct error *err)
{
    if (ref->size > 0) {
        TRY(store_hold(task->node->store, ref, false, err));
        *out = *ref;
    }
    return STATUS_OK;
}

static enum status hold_model(struct node_task *task, const struct model_refs *model,
                              struct error *err)
{
    TRY(hold(task, &model->layout, &task->stored.layout, err));
    TRY(hold(task, &model->frozen, &task->stored.frozen, err));
    TRY(hold(task, &model->state, &task->stored.state, err));
    return hold(task, &model->weights, &task->stored.weights, err);
}

static enum status assemble(struct node_task *task, struct error *err)
{
    struct assembly assembly = {.task = task};
    struct blob_keeper keeper = {keep_part, &assembly};
    struct stored_model model;
    enum status status =
        (task->spec.plan->round == 0 ? write_first : write_next)(task, &keeper, &model, err);
    if (status == STATUS_OK) {
        status = hold_model(task, &model.refs, err);
    }
    for (size_t i = 0; i < assembly.written_count; i++) {
        store_let_go(task->node->store, &assembly.written[i]);
    }
    return status;
}

static enum status compute(struct node_task *task, struct error *err)
{
    bool founding = task->spec.plan->round == 0;
    TRY(check_wanted(task, err));
    if (!founding && task->model.layout == NULL) {
        return FAIL(err, STATUS_FAILED, "this peer has no model yet");
    }
    if (task->spec.kind == PEER_TASK_REDUCE) {
        return founding ? reduce_founding(task, err) : reduce(task, err);
    }
    return task->spec.kind == PEER_TASK_CUT ? cut(task, err) : assemble(task, err);
}

void task_compute(void *context)
{
    struct node_task *task = context;
    struct peer_node *node = task->node;
    task->status = compute(task, &task->why);
    pthread_mutex_lock(&node->lock);
    task_finish(task);
    pthread_mutex_unlock(&node->lock);
}
