#include "node/site_codec.h"

#include <stdlib.h>
#include <string.h>

#include "node/site_state.h"

#define RESIDUAL_NAME "roundel.residual"

bool site_codec_keeps_weights(const struct site *site)
{
    return site->job->method.codec.kind != CODEC_NONE;
}

void site_codec_begin(struct site *site, bool training)
{
    struct bundle *state = &site->shelves[SHELF_STATE];
    if (site->job->method.codec.kind == CODEC_TOPK) {
        state->count = bundle_copy_others(state, RESIDUAL_NAME, state->arrays);
    }
    if (training && site_codec_keeps_weights(site)) {
        site->codec.start = blob_retain(site->weights);
    }
}

static void recall_residual(const struct bundle *state, float *residual, uint64_t count)
{
    const struct tensor *kept =
        state->blob != NULL ? manifest_find(state->manifest, RESIDUAL_NAME) : NULL;
    if (kept != NULL && kept->dtype == DTYPE_F32 && kept->elements == count) {
        memcpy(residual, (const char *)blob_memory(state->blob) + kept->offset, kept->bytes);
    }
}

static enum status remember_residual(struct site *site, const float *residual, uint64_t count,
                                     struct error *err)
{
    return bundle_put(&site->written[SHELF_STATE], site_latest_state(site),
                      &(struct named_array){RESIDUAL_NAME, DTYPE_F32, &count, 1, residual}, "",
                      err);
}

/* Leaves in `*update` whichever form it has. */
static enum status pack(struct site *site, const struct layout *layout, struct blob **update,
                        struct error *err)
{
    struct coding coding = method_coding(&site->job->method, layout, site->codec.start);
    uint64_t count = codec_residual_count(&coding);
    float *residual = NULL;
    if (count > 0) {
        residual = calloc(count, sizeof *residual);
        if (residual == NULL) {
            return FAIL_MEMORY(err);
        }
        recall_residual(&site->shelves[SHELF_STATE], residual, count);
    }
    struct blob *packed;
    enum status status = codec_pack_update(&coding, *update, residual, &packed, err);
    if (status == STATUS_OK) {
        blob_release(*update);
        *update = packed;
        status = count > 0 ? remember_residual(site, residual, count, err) : STATUS_OK;
    }
    free(residual);
    return status;
}

enum status site_codec_pack(struct site *site, struct blob **update, struct error *err)
{
    if (site->codec.start == NULL) {
        return STATUS_OK;
    }
    struct layout *run = NULL;
    enum status status =
        site->codec.layout != NULL ? layout_decode(site->codec.layout, &run, err) : STATUS_OK;
    if (status == STATUS_OK) {
        status = pack(site, run != NULL ? run : site->model.layout, update, err);
    }
    layout_destroy(run);
    if (status != STATUS_OK) {
        blob_release(*update);
        *update = NULL;
    }
    return status;
}

void site_codec_end(struct site *site)
{
    blob_release(site->codec.start);
    blob_release(site->codec.layout);
    site->codec = (struct site_codec){0};
}
