#include "node/site_patching.h"

static enum status take_from_arena(void *arena, const struct blob_ref *ref, const char *name,
                                   struct blob_parts *out, struct error *err)
{
    *out = (struct blob_parts){.ref = *ref, .name = name};
    return arena_take(arena, true, out, err);
}

static enum status apply(struct site_patching *patching, const struct coding *coding,
                         const struct patch *patch, const struct blob *blob, struct arena *arena,
                         struct error *err)
{
    struct blob *next;
    TRY(codec_unpack_weights(coding, blob, &(struct space){take_from_arena, arena}, &next, err));
    blob_release(patching->base);
    patching->base = next;
    if (!digest_equal(&blob_ref(next)->digest, &patch->to)) {
        return FAIL(err, STATUS_DAMAGED, "a patch does not give the run's model");
    }
    if (patching->relayed != NULL) {
        patches_pass_on(patching->relayed, patch, blob, blob_ref(next)->size);
    }
    return STATUS_OK;
}

static enum status follow(struct site_patching *patching, struct uplink *uplink,
                          const struct patch_list *path, struct arena *arena, struct error *err)
{
    struct layout *layout;
    struct arena empty; /* A patch would use up the spare that the next weights fit. */
    TRY(layout_decode(patching->layout, &layout, err));
    arena_init(&empty, 0);
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < path->count; i++) {
        struct blob *blob;
        status = uplink_get(uplink, &path->items[i].ref, &empty, false, &blob, err);
        if (status == STATUS_OK) {
            status = apply(patching, &(struct coding){.layout = layout, .base = patching->base},
                           &path->items[i], blob, arena, err);
            blob_release(blob);
        }
    }
    arena_clear(&empty);
    layout_destroy(layout);
    return status;
}

enum status site_patching_get(struct site_patching *patching, struct uplink *uplink,
                              const struct blob_ref *ref, struct arena *arena, struct blob **out,
                              struct error *err)
{
    struct patch_list path = {0};
    if (patching->base != NULL && patching->layout != NULL) {
        patch_list_find_path(&patching->offered, &blob_ref(patching->base)->digest, ref, &path);
    }
    enum status status = path.count > 0 ? follow(patching, uplink, &path, arena, err) : STATUS_OK;
    if (status == STATUS_UNREACHABLE || status == STATUS_CANCELLED) {
        return status;
    }
    if (blob_ref_equal(blob_ref(patching->base), ref)) {
        *out = patching->base;
        patching->base = NULL;
        return STATUS_OK;
    }
    site_patching_clear(patching);
    return uplink_get(uplink, ref, arena, true, out, err);
}

void site_patching_clear(struct site_patching *patching)
{
    blob_release(patching->base);
    blob_release(patching->layout);
    patching->base = patching->layout = NULL;
}
