#include <assert.h>
#include <stdlib.h>

#include "node/hub_state.h"

void hub_release_upload(struct upload *upload)
{
    if (upload == NULL || --upload->references > 0) {
        return;
    }
    update_close(upload->update);
    sum_close(upload->sum);
    founding_close(upload->founding);
    blob_release(upload->layout_blob);
    blob_release(upload->blob);
    blob_release(upload->weights);
    intake_release(upload->intake);
    free(upload);
}

/* From here on, nothing knows that the update was packed. */
static enum status unpack(struct upload *upload, struct error *err)
{
    const struct hub *hub = upload->hub;
    struct coding coding = method_coding(&hub->job->method, hub->model.layout, upload->weights);
    struct space spool = store_space(hub->store);
    struct blob *whole;
    TRY(upload->from_relay ? codec_mean_weight(&coding, upload->blob, &upload->mean_weight, err)
                           : STATUS_OK);
    TRY(codec_unpack_update(&coding, upload->blob, &spool, &whole, err));
    blob_release(upload->blob);
    upload->blob = whole;
    return STATUS_OK;
}

static enum status examine(struct upload *upload, struct error *err)
{
    const struct hub *hub = upload->hub;
    if (upload->unchecked) {
        return STATUS_OK;
    }
    if (upload->weights != NULL && hub->job->method.codec.kind != CODEC_NONE) {
        TRY(unpack(upload, err));
    } else if (upload->weights != NULL && upload->from_relay) {
        return sum_open(upload->blob, hub->model.layout, upload->weights, &upload->sum, err);
    }
    if (upload->weights != NULL) {
        double claims[CLAIMS];
        TRY(update_open_sifted(upload->blob, &upload->sieve, hub->model.layout, upload->weights,
                               &upload->update, err));
        return method_read_claims(&hub->job->method, upload->update, claims, err);
    }
    enum status status = founding_open(upload->blob, hub->file, &upload->founding, err);
    if (status != STATUS_OK) {
        return status == STATUS_INVALID ? STATUS_MISMATCH : status;
    }
    return layout_encode(founding_layout(upload->founding), &upload->layout_blob, err);
}

static void tell_verdict(struct hub *hub, const struct upload *upload)
{
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_CHECKED,
                                             .site = upload->site,
                                             .ticket = upload->ticket,
                                             .status = upload->status,
                                             .text = upload->why.message,
                                             .layout = *blob_ref(upload->layout_blob)});
}

enum status hub_check_upload(struct hub *hub, struct blob *blob, struct blob *weights,
                             uint32_t base, struct upload **out, struct error *err)
{
    struct upload *upload = calloc(1, sizeof *upload);
    if (upload == NULL) {
        blob_release(blob);
        return FAIL_MEMORY(err);
    }
    atomic_init(&upload->references, 1);
    upload->hub = hub;
    upload->blob = blob;
    upload->weights = blob_retain(weights);
    upload->base = base;
    upload->status = examine(upload, &upload->why);
    *out = upload;
    return STATUS_OK;
}

void hub_take_upload(struct hub *hub, uint32_t site, uint64_t ticket, struct upload *upload)
{
    upload->site = site;
    upload->ticket = ticket;
    hub->slots[site].upload = upload;
    tell_verdict(hub, upload);
}

static void check(void *context)
{
    struct upload *upload = context;
    struct hub *hub = upload->hub;
    if (upload->status == STATUS_OK) {
        upload->status = examine(upload, &upload->why);
    }
    pthread_mutex_lock(&hub->lock);
    if (upload->layout_blob != NULL && hub->slots[upload->site].upload == upload) {
        blob_release(hub->proposed_layout);
        hub->proposed_layout = blob_retain(upload->layout_blob);
    }
    tell_verdict(hub, upload);
    pthread_mutex_unlock(&hub->lock);
    hub_release_upload(upload);
}

/* Must not take the hub's lock, under which intake_cancel waits for it. */
static void on_arrival(void *context, struct blob *blob, enum status status,
                       const struct error *why)
{
    struct upload *upload = context;
    upload->references++;
    upload->blob = blob;
    upload->status = status;
    if (status != STATUS_OK) {
        upload->why = *why;
    }
    pool_add(upload->hub->checkers, &upload->check);
}

static void on_glance(void *context, uint64_t offset, const void *bytes, size_t size)
{
    struct upload *upload = context;
    sieve_see(&upload->sieve, offset, bytes, size);
}

void hub_receive(struct hub *hub, const struct coordinator_action *action)
{
    struct error err;
    struct upload *upload = calloc(1, sizeof *upload);
    if (upload == NULL) {
        (void)FAIL_MEMORY(&err);
        hub_end(hub, RUN_FAILED, err.message);
        return;
    }
    atomic_init(&upload->references, 1);
    upload->hub = hub;
    upload->site = action->site;
    upload->ticket = action->ticket;
    upload->digest = action->blob.digest;
    upload->check = (struct chore){.run = check, .context = upload};
    if (!action->founding) {
        upload->base = action->base;
        upload->weights = hub->job->rules.async.buffer > 0
                              ? hub_find_weights(hub, &action->base_weights)
                              : blob_retain(hub->model.weights);
        assert(upload->weights != NULL);
    }
    upload->from_relay = hub->slots[action->site].invites != NULL;
    upload->unchecked = action->founding && hub->relay != NULL && hub->file_layout != NULL;
    hub->slots[action->site].upload = upload;

    char name[32 + NAME_SIZE] = "";
    text_append(name, sizeof name, "the %s of %s", action->founding ? "model" : "update",
                coordinator_site_name(hub->core, action->site));
    struct intake_options options = {.done = on_arrival, .context = upload};
    if (!action->founding && !upload->from_relay && hub->job->method.codec.kind == CODEC_NONE) {
        upload->sieve.manifest = layout_weights(hub->model.layout);
        options.glance = on_glance;
    }
    enum status status = store_spool(hub->store, &action->blob, name, &options.place, &err);
    if (status == STATUS_OK) {
        status = intake_create(&options, &upload->intake, &err);
    }
    if (status != STATUS_OK) {
        on_arrival(upload, NULL, status, &err);
    }
}

void hub_discard(struct hub *hub, uint32_t site)
{
    struct upload *upload = hub->slots[site].upload;
    if (upload == NULL) {
        return;
    }
    hub->slots[site].upload = NULL;
    if (upload->intake != NULL) {
        intake_cancel(upload->intake);
    }
    hub_release_upload(upload);
}
