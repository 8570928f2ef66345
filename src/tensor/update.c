#include "tensor/update.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/bulk.h"
#include "base/limits.h"
#include "tensor/finite.h"
#include "tensor/sieve.h"

struct update {
    struct blob *blob;
    struct gather values;
    struct manifest *own; /* Kept only if the blob holds extras. */
};

/* Scans each unbroken row of extras as one range. */
static enum status scan_extras(const struct gather *whole, struct error *err)
{
    const struct manifest *own = whole->manifest;
    uint64_t begin = manifest_data_offset(own);
    for (size_t i = 0; i < manifest_count(own); i++) {
        const struct tensor *tensor = manifest_at(own, i);
        if (!tensor_name_is_extra(tensor->name)) {
            TRY(finite_check(whole, begin, tensor->offset, (struct infinities){0}, err));
            begin = tensor->offset + tensor->bytes;
        }
    }
    return finite_check(whole, begin, manifest_blob_bytes(own), (struct infinities){0}, err);
}

static enum status check(struct update *update, const struct blob *weights, struct error *err)
{
    TRY(gather_match(&update->values, update->blob, &update->own, err));
    TRY(finite_check_all(&update->values, (struct infinities){.unchanged_from = weights}, err));
    if (update->own == NULL) {
        return STATUS_OK;
    }
    struct gather whole = {.manifest = update->own};
    enum status status = gather_add_all(&whole, update->blob, err);
    if (status == STATUS_OK) {
        status = scan_extras(&whole, err);
    }
    gather_clear(&whole);
    return status;
}

static struct update *update_create(struct blob *blob, const struct layout *layout)
{
    struct update *update = calloc(1, sizeof *update);
    if (update != NULL) {
        update->blob = blob_retain(blob);
        update->values.manifest = layout_weights(layout);
    }
    return update;
}

static enum status hand_over(struct update *update, enum status status, struct update **out)
{
    if (status == STATUS_OK) {
        *out = update;
    } else {
        update_close(update);
    }
    return status;
}

enum status update_open(struct blob *blob, const struct layout *layout, const struct blob *weights,
                        struct update **out, struct error *err)
{
    struct update *update = update_create(blob, layout);
    return update != NULL ? hand_over(update, check(update, weights, err), out) : FAIL_MEMORY(err);
}

enum status update_open_sifted(struct blob *blob, const struct sieve *sieve,
                               const struct layout *layout, const struct blob *weights,
                               struct update **out, struct error *err)
{
    bool vouched = false;
    if (sieve_is_clean(sieve)) {
        TRY(manifest_describes(layout_weights(layout), blob, &vouched, err));
    }
    if (!vouched) {
        return update_open(blob, layout, weights, out, err);
    }
    struct update *update = update_create(blob, layout);
    return update != NULL ? hand_over(update, gather_add_all(&update->values, blob, err), out)
                          : FAIL_MEMORY(err);
}

void update_close(struct update *update)
{
    if (update == NULL) {
        return;
    }
    gather_clear(&update->values);
    manifest_destroy(update->own);
    blob_release(update->blob);
    free(update);
}

enum status update_view(const struct update *update, const struct block *block, void *scratch,
                        const void **out, struct error *err)
{
    return gather_view(&update->values, block, scratch, out, err);
}

static void release_whole(void *context)
{
    blob_release(context);
}

enum status update_slice(const struct update *update, struct span span, struct blob **out,
                         struct error *err)
{
    static const char name[] = "a slice of the update";
    struct block all = {.offset = span.begin, .bytes = span.end - span.begin};
    const void *bytes;
    if (all.bytes > 0 && blob_memory(update->blob) != NULL &&
        gather_is_unbroken(&update->values, &all)) {
        TRY(gather_view(&update->values, &all, NULL, &bytes, err));
        return blob_create(&(struct blob_parts){.ref = {bulk_digest(bytes, all.bytes), all.bytes},
                                                .name = name,
                                                .memory = bytes,
                                                .fd = -1,
                                                .release = release_whole,
                                                .context = blob_retain(update->blob)},
                           out, err);
    }
    void *copy = calloc(span_blob_bytes(span), 1);
    if (copy == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status =
        all.bytes > 0 ? gather_view(&update->values, &all, copy, &bytes, err) : STATUS_OK;
    if (status != STATUS_OK) {
        free(copy);
        return status;
    }
    return blob_adopt(copy, span_blob_bytes(span), name, out, err);
}

enum status update_open_slice(struct blob *slice, const struct layout *layout, struct span span,
                              struct update **out, struct error *err)
{
    TRY(span_check_blob(span, slice, err));
    struct update *update = update_create(slice, layout);
    if (update == NULL) {
        return FAIL_MEMORY(err);
    }
    /* What precedes the span is nowhere. */
    enum status status =
        gather_add(&update->values, span.begin - span_whole(layout).begin, NULL, 0, err);
    if (status == STATUS_OK) {
        status = gather_add(&update->values, span.end - span.begin, slice, 0, err);
    }
    return hand_over(update, status, out);
}

const struct tensor *update_extra(const struct update *update, const char *name,
                                  const struct blob **out_blob)
{
    char full[LIMIT_TENSOR_NAME_BYTES + 2]; /* A name that is cut here is too long to be found. */
    (void)snprintf(full, sizeof full, EXTRA_PREFIX "%s", name);
    *out_blob = update->blob;
    return update->own != NULL ? manifest_find(update->own, full) : NULL;
}

const struct manifest *update_contents(const struct update *update, const struct blob **out_blob)
{
    *out_blob = update->blob;
    return update->own;
}

enum status update_write(const struct update *update, const struct sink *sink, struct error *err)
{
    return gather_write(&update->values, sink, err);
}
