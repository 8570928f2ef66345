#include "node/patches.h"

#include <string.h>

#include "base/ref_json.h"

void patch_list_from_json(const json_t *json, struct patch_list *out)
{
    size_t count = json_array_size(json);
    bool sound = count <= LIMIT_PATCHES;
    for (size_t i = 0; sound && i < count; i++) {
        const json_t *item = json_array_get(json, i);
        struct patch *patch = &out->items[i];
        sound = digest_from_json(json_object_get(item, "from"), &patch->from) &&
                digest_from_json(json_object_get(item, "to"), &patch->to) &&
                blob_ref_from_json(json_object_get(item, "blob"), &patch->ref) &&
                patch->ref.size > 0;
    }
    out->count = sound ? count : 0;
}

void patch_list_find_path(const struct patch_list *list, const struct digest *from,
                          const struct blob_ref *to, struct patch_list *out)
{
    const struct digest *reached = &to->digest;
    uint64_t left_bytes = to->size;
    out->count = 0;
    for (size_t i = list->count; i-- > 0 && !digest_equal(reached, from);) {
        const struct patch *patch = &list->items[i];
        if (digest_equal(&patch->to, reached) && patch->ref.size < left_bytes) {
            memmove(out->items + 1, out->items, out->count++ * sizeof *out->items);
            out->items[0] = *patch;
            left_bytes -= patch->ref.size;
            reached = &patch->from;
        }
    }
    out->count = digest_equal(reached, from) ? out->count : 0;
}

void patches_init(struct patches *patches, struct codec codec, struct space space)
{
    *patches = (struct patches){.codec = codec, .space = space, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void patches_clear(struct patches *patches)
{
    for (; patches->list.count > 0; patches->list.count--) {
        blob_release(patches->blobs[patches->list.count - 1]);
    }
}

static uint64_t total_bytes(const struct patch_list *list)
{
    uint64_t total = 0;
    for (size_t i = 0; i < list->count; i++) {
        total += list->items[i].ref.size;
    }
    return total;
}

/* Takes over `blob`. */
static void add(struct patches *patches, const struct patch *patch, struct blob *blob,
                uint64_t weights_bytes)
{
    struct patch_list *list = &patches->list;
    if (patch->ref.size == 0 || patch->ref.size >= weights_bytes ||
        digest_equal(&patch->from, &patch->to)) {
        blob_release(blob);
        return;
    }
    pthread_mutex_lock(&patches->lock);
    while (list->count == LIMIT_PATCHES || total_bytes(list) + patch->ref.size >= weights_bytes) {
        blob_release(patches->blobs[0]);
        list->count--;
        for (size_t i = 0; i < list->count; i++) {
            list->items[i] = list->items[i + 1];
            patches->blobs[i] = patches->blobs[i + 1];
        }
    }
    list->items[list->count] = *patch;
    patches->blobs[list->count++] = blob;
    pthread_mutex_unlock(&patches->lock);
}

/* One pass fills two blobs, so the making of one runs inside that of the other. */
struct rounding {
    struct coding coding;
    const struct blob_source *next;
    const struct blob_keeper *keeper;
    const struct sink *patch;
    struct stored_blob *out;
};

static enum status write_weights(void *context, const struct sink *sink, struct error *err)
{
    const struct rounding *rounding = context;
    return codec_pack_weights(&rounding->coding, rounding->next, rounding->patch, sink, err);
}

static enum status write_patch(void *context, const struct sink *sink, struct error *err)
{
    struct rounding *rounding = context;
    rounding->patch = sink;
    return rounding->keeper->keep(rounding->keeper->context,
                                  &(struct blob_source){write_weights, rounding}, rounding->out,
                                  err);
}

enum status patches_keep_weights(struct patches *patches, const struct global_model *model,
                                 const struct blob_keeper *keeper, const struct blob_source *next,
                                 struct stored_blob *out, struct error *err)
{
    if (patches == NULL || patches->codec.kind == CODEC_NONE) {
        return keeper->keep(keeper->context, next, out, err);
    }
    struct rounding rounding = {
        {patches->codec, model->layout, model->weights}, next, keeper, NULL, out};
    struct blob *blob;
    TRY(space_fill(&patches->space, codec_most_bytes(model->layout, span_whole(model->layout)),
                   "the model's patch", &(struct blob_source){write_patch, &rounding}, &blob, err));
    add(patches,
        &(struct patch){blob_ref(model->weights)->digest, out->ref.digest, *blob_ref(blob)}, blob,
        out->ref.size);
    return STATUS_OK;
}

void patches_pass_on(struct patches *patches, const struct patch *patch, const struct blob *blob,
                     uint64_t weights_bytes)
{
    struct error ignored;
    struct blob_source source = blob_as_source(blob);
    struct blob *copy;
    if (space_fill(&patches->space, patch->ref.size, "the model's patch", &source, &copy,
                   &ignored) == STATUS_OK) {
        add(patches, patch, copy, weights_bytes);
    }
}

struct blob *patches_find(struct patches *patches, const struct digest *digest)
{
    struct blob *found = NULL;
    pthread_mutex_lock(&patches->lock);
    for (size_t i = 0; found == NULL && i < patches->list.count; i++) {
        if (digest_equal(&patches->list.items[i].ref.digest, digest)) {
            found = blob_retain(patches->blobs[i]);
        }
    }
    pthread_mutex_unlock(&patches->lock);
    return found;
}

bool patches_offer(struct patches *patches, json_t *order)
{
    pthread_mutex_lock(&patches->lock);
    struct patch_list list = patches->list;
    pthread_mutex_unlock(&patches->lock);
    if (list.count == 0) {
        return true;
    }
    bool whole = json_object_set_new(order, "patches", json_array()) == 0;
    for (size_t i = 0; whole && i < list.count; i++) {
        const struct patch *patch = &list.items[i];
        json_t *item = json_pack("{so so so}", "from", digest_to_json(&patch->from), "to",
                                 digest_to_json(&patch->to), "blob", blob_ref_to_json(&patch->ref));
        whole = json_array_append_new(json_object_get(order, "patches"), item) == 0;
    }
    return whole;
}
