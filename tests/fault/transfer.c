/* A site asks for or offers one range at a time, as src/net/link.c does. What counts as having
 * arrived is left to the real intake. */
#include <string.h>

#include "federation.h"

struct range {
    struct process *process;
    uint32_t life;
    uint64_t instance;
    uint64_t errand;
    bool put;
    struct digest blob;
    uint64_t offset; /* In the answer to a put: where to go on. */
    uint64_t size;
    uint64_t arrived;
    struct digest digest;
    uint8_t bytes[sizeof(struct content)];
    enum status status;
};

struct blob_ref content_ref(const struct content *content)
{
    if (content->kind == 0) {
        return (struct blob_ref){0};
    }
    return (struct blob_ref){digest_of(content, sizeof *content), sizeof *content};
}

static void load(struct world *world, struct range *range, const struct content *content)
{
    memcpy(range->bytes, (const uint8_t *)content + range->offset, range->size);
    range->digest = digest_of(range->bytes, range->size);
    range->arrived = network_mangle(world, range->bytes, range->size);
}

static enum status unload(const struct range *range, struct intake *intake)
{
    struct error err;
    struct inflow *inflow;
    TRY(inflow_open(intake, range->offset, range->size, &inflow, &err));
    if (inflow == NULL) {
        return STATUS_OK;
    }
    enum status status = inflow_write(inflow, range->bytes, range->arrived, &err);
    if (status == STATUS_OK && range->arrived < range->size) {
        status = STATUS_UNREACHABLE;
    }
    if (status == STATUS_OK) {
        struct digest digest = inflow_digest(inflow);
        status = digest_equal(&digest, &range->digest) ? inflow_commit(inflow, &err)
                                                       : STATUS_UNREACHABLE;
    }
    inflow_close(inflow);
    return status;
}

static enum status serve_put(struct hub *hub, struct range *range)
{
    const struct slot *slot = &hub->slots[range->process->place];
    if (slot->intake == NULL || !digest_equal(&slot->announced.digest, &range->blob) ||
        slot->instance != range->instance) {
        return STATUS_NOT_FOUND;
    }
    TRY(unload(range, slot->intake));
    range->offset = intake_verified_bytes(slot->intake);
    return STATUS_OK;
}

struct content content_of_weights(const struct folder *folder, uint32_t round)
{
    return (struct content){
        .kind = CONTENT_WEIGHTS, .round = round, .value = folder->weights[round]};
}

static enum status serve_get(struct hub *hub, struct range *range)
{
    const struct content *const offered[] = {&hub->model[PART_WEIGHTS], &hub->model[PART_LAYOUT],
                                             &hub->model[PART_FROZEN], &hub->proposed_layout};
    for (size_t i = 0; i < COUNT_OF(offered); i++) {
        struct blob_ref ref = content_ref(offered[i]);
        if (digest_equal(&ref.digest, &range->blob)) {
            load(hub->actor.world, range, offered[i]);
            return STATUS_OK;
        }
    }
    const struct folder *folder = &hub->acknowledged;
    for (uint32_t age = 1; age <= hub->rules.async.staleness && age <= folder->round; age++) {
        struct content earlier = content_of_weights(folder, folder->round - age);
        struct blob_ref ref = content_ref(&earlier);
        if (digest_equal(&ref.digest, &range->blob)) {
            load(hub->actor.world, range, &earlier);
            return STATUS_OK;
        }
    }
    return STATUS_NOT_FOUND;
}

static void send_range(struct process *process, uint64_t offset);

static void drop_partial(struct process *process)
{
    intake_release(process->partial);
    process->partial = NULL;
}

static void take_range(struct process *process, const struct range *range)
{
    enum status status =
        range->status == STATUS_OK ? unload(range, process->partial) : range->status;
    struct blob *whole = intake_blob(process->partial);
    if (status == STATUS_OK && whole == NULL) {
        send_range(process, intake_verified_bytes(process->partial));
        return;
    }
    blob_release(whole);
    if (status != STATUS_UNREACHABLE) {
        drop_partial(process);
    }
    if (status == STATUS_OK) {
        struct blob_ref ref = content_ref(&process->arena);
        CHECK(&process->actor, blob_ref_equal(&ref, &process->blob),
              "took a short or damaged blob for the model");
        if (process->part == PART_LAYOUT && process->arena.value != process->shape) {
            status = STATUS_MISMATCH;
        } else {
            process->parts[process->part] = process->arena;
        }
    }
    site_on_transferred(process, status);
}

static void on_answer(struct actor *actor, void *parcel)
{
    struct process *process = (struct process *)actor;
    const struct range *range = parcel;
    if (range->errand != process->errand) {
        return;
    }
    if (!range->put) {
        take_range(process, range);
    } else if (range->status == STATUS_OK && range->offset < process->blob.size) {
        send_range(process, range->offset);
    } else {
        site_on_transferred(process, range->status);
    }
    program_run(process);
}

static void answer(struct federation *federation, const struct range *range)
{
    struct world *world = &federation->world;
    bool slow = world_chance(world, federation->plan.habits.slow / 4);
    if (range->process->actor.life == range->life) {
        network_send(&federation->host, &range->process->actor,
                     slow ? world_between(world, 0, LONGEST_DELAY_MS) : 0, on_answer, range,
                     sizeof *range);
    }
}

static void on_request(struct actor *actor, void *parcel)
{
    struct hub *hub = (struct hub *)actor;
    struct range *range = parcel;
    range->status = hub_admit(hub, range->process->place, range->instance);
    if (range->status == STATUS_OK) {
        range->status = range->put ? serve_put(hub, range) : serve_get(hub, range);
    }
    if (actor_survives(actor)) {
        answer(hub->federation, range);
    }
}

static void send_range(struct process *process, uint64_t offset)
{
    struct federation *federation = process->federation;
    uint64_t left = process->blob.size - offset;
    size_t most = federation->plan.range_bytes;
    struct range range = {.process = process,
                          .life = process->actor.life,
                          .instance = process->instance,
                          .errand = ++process->errand,
                          .put = process->transfer == TRANSFER_SEND,
                          .blob = process->blob.digest,
                          .offset = offset,
                          .size = left < most ? left : most,
                          .status = STATUS_UNREACHABLE};
    process->range_sent_ms = federation->world.now_ms;
    if (range.put) {
        load(&federation->world, &range, &process->result);
    }
    if (!actor_survives(&process->actor)) {
        return;
    }
    if (federation->hub.actor.alive) {
        network_send(process->actor.host, &federation->hub.actor, 0, on_request, &range,
                     sizeof range);
    } else {
        answer(federation, &range);
    }
}

void transfer_start(struct process *process)
{
    if (process->transfer == TRANSFER_SEND) {
        send_range(process, 0);
        return;
    }
    if (process->partial == NULL || !blob_ref_equal(intake_ref(process->partial), &process->blob)) {
        struct error err;
        struct intake_options options = {
            .place = {.ref = process->blob, .name = "the model", .memory = &process->arena}};
        drop_partial(process);
        process->arena = (struct content){0};
        CHECK(&process->actor, intake_create(&options, &process->partial, &err) == STATUS_OK, "%s",
              err.message);
    }
    send_range(process, intake_verified_bytes(process->partial));
}
