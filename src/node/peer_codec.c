#include "node/peer_codec.h"

static const struct method *method_of(const struct peer_node *node)
{
    return &node->terms.job->method;
}

static bool compresses(const struct peer_node *node)
{
    return method_of(node)->codec.kind != CODEC_NONE;
}

/* A peer works on a plan only while its model is that of the round before. */
static struct coding coding_of(const struct node_task *task)
{
    return method_coding(method_of(task->node), task->model.layout, task->model.weights);
}

static enum status take_scratch(void *node, const struct blob_ref *ref, const char *name,
                                struct blob_parts *out, struct error *err)
{
    return node_take_room(node, ref, name, out, err);
}

/* With whole chunks, what is rounded together does not depend on how the peers share the work. */
struct span task_span(const struct node_task *task, size_t reducer)
{
    const struct plan_reducer *share = &task->spec.plan->reducers[reducer];
    struct span span = span_of_share(task->model.layout, share->begin, share->end, SHARE_WHOLE);
    return compresses(task->node) ? codec_align(task->model.layout, span) : span;
}

enum status offered_open(struct peer_node *node, struct offered *offered,
                         const struct layout *layout, const struct blob *weights, struct error *err)
{
    if (!compresses(node)) {
        TRY(update_open(offered->blob, layout, weights, &offered->update, err));
        offered->fit = true;
        return STATUS_OK;
    }
    struct coding coding = method_coding(method_of(node), layout, weights);
    struct space spool = store_space(node->store);
    struct blob *whole;
    struct update *update = NULL;
    TRY(codec_unpack_update(&coding, offered->blob, &spool, &whole, err));
    enum status status = update_open(whole, layout, weights, &update, err);
    offered->fit = status == STATUS_OK;
    update_close(update);
    blob_release(whole);
    return status;
}

enum status task_cut_slice(const struct node_task *task, struct span span, struct blob **out,
                           struct error *err)
{
    struct coding coding = coding_of(task);
    return compresses(task->node) ? codec_slice_update(&coding, task->offer->blob, span, out, err)
                                  : update_slice(task->offer->update, span, out, err);
}

enum status task_unpack(const struct node_task *task, struct span span, struct blob *blob,
                        struct blob **out, struct error *err)
{
    if (!compresses(task->node)) {
        *out = blob_retain(blob);
        return STATUS_OK;
    }
    struct coding coding = coding_of(task);
    return codec_unpack_span(&coding, span, blob, &(struct space){take_scratch, task->node}, out,
                             err);
}

struct packing {
    struct coding coding;
    struct span span;
    const struct blob_source *values;
};

static enum status write_packed(void *context, const struct sink *sink, struct error *err)
{
    const struct packing *packing = context;
    return codec_pack_span(&packing->coding, packing->span, packing->values, sink, err);
}

enum status task_make_shard(const struct node_task *task, struct span span,
                            const struct blob_source *values, struct blob **out, struct error *err)
{
    static const char name[] = "this peer's shard";
    struct space scratch = {take_scratch, task->node};
    if (!compresses(task->node)) {
        return space_fill(&scratch, span_blob_bytes(span), name, values, out, err);
    }
    struct packing packing = {coding_of(task), span, values};
    return space_fill(&scratch, codec_most_bytes(task->model.layout, span), name,
                      &(struct blob_source){write_packed, &packing}, out, err);
}
