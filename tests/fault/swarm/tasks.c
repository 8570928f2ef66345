/* The tasks of core/peer.h. One that computes reads its inputs as it starts, like a driver that
 * opens their files, and gives its results when it ends. */
#include <string.h>

#include "base/array.h"
#include "swarm.h"

static const char *const task_names[PEER_TASK_COUNT] = {"save",   "cut",    "send",     "receive",
                                                        "reduce", "gather", "assemble", "fetch"};

static struct chore *chore_of(struct node *node, uint64_t ticket)
{
    for (size_t i = 0; i < node->life.chore_count; i++) {
        if (node->life.chores[i].open && node->life.chores[i].ticket == ticket) {
            return &node->life.chores[i];
        }
    }
    return NULL;
}

static bool is_stored(const struct chore *chore)
{
    return chore->kind == PEER_TASK_ASSEMBLE || chore->kind == PEER_TASK_FETCH;
}

static void finish(struct node *node, struct chore *chore, enum status status, const char *text)
{
    struct life *life = &node->life;
    struct blob_ref refs[MOST_PLACES] = {0};
    struct peer_event event = {
        .kind = PEER_DONE, .ticket = chore->ticket, .status = status, .text = text};
    TRACE(&node->actor, "%s #%u ends with status %d %s", task_names[chore->kind],
          (unsigned)chore->ticket, status, text);
    for (size_t i = 0; status == STATUS_OK && i < chore->give_count; i++) {
        const struct blob *blob = chore->gives[i];
        if (blob != NULL && (is_stored(chore) || !chore->cancelled)) {
            shelf_hold(node, is_stored(chore) ? &node->folder.stored : &life->scratch, blob);
        }
        refs[i] = blob != NULL ? blob->ref : refs[i];
    }
    if (status == STATUS_OK && chore->kind == PEER_TASK_ASSEMBLE) {
        event.model = (struct model_refs){refs[0], refs[1], refs[2], refs[3]};
    } else if (status == STATUS_OK &&
               (chore->kind == PEER_TASK_CUT || chore->kind == PEER_TASK_REDUCE)) {
        event.blobs = refs;
        event.blob_count = chore->give_count;
        if (chore->kind == PEER_TASK_REDUCE && !chore->cancelled) {
            life->shard = chore->gives[0];
        }
    }
    chore->open = false;
    while (life->chore_count > 0 && !life->chores[life->chore_count - 1].open) {
        life->chore_count--;
    }
    node_step(node, event);
    node_settle(node);
}

static void on_end(struct actor *actor, void *parcel)
{
    struct node *node = (struct node *)actor;
    struct chore *chore = chore_of(node, *(const uint64_t *)parcel);
    if (chore != NULL) {
        finish(node, chore, chore->status, chore->text);
    }
}

static void after(struct node *node, const struct chore *chore, int64_t delay_ms, handler *handle)
{
    actor_after(&node->actor, delay_ms, handle, &chore->ticket, sizeof chore->ticket);
}

static void fail_after(struct node *node, struct chore *chore, int64_t delay_ms, enum status status,
                       const char *text)
{
    chore->status = status;
    chore->text = text;
    after(node, chore, delay_ms, on_end);
}

/* One that was nearly done may still succeed. */
void chores_cancel(struct node *node, uint64_t ticket)
{
    struct world *world = node->actor.world;
    for (size_t i = 0; i < node->life.chore_count; i++) {
        struct chore *chore = &node->life.chores[i];
        bool lasts = chore->kind == PEER_TASK_SAVE || chore->kind == PEER_TASK_FETCH;
        if (!chore->open || chore->cancelled || (ticket == 0 ? lasts : chore->ticket != ticket)) {
            continue;
        }
        CHECK(&node->actor, ticket == 0 || chore->kind == PEER_TASK_FETCH, "cancels a %s",
              task_names[chore->kind]);
        chore->cancelled = true;
        if (chore->kind == PEER_TASK_RECEIVE || world_chance(world, 800)) {
            fail_after(node, chore, world_between(world, 0, 20), STATUS_CANCELLED, "cancelled");
        }
    }
}

static void on_synced(struct actor *actor, void *parcel)
{
    struct node *node = (struct node *)actor;
    bool votes = node->life.saving.accepted > 0 &&
                 (node->life.saving.accepted != node->life.saved.accepted ||
                  slot_of(node->life.saving.decided) != slot_of(node->life.saved.decided));
    disk_sync(&node->disk);
    check_synced(node);
    node->life.saved = node->life.saving;
    node->life.saving = (struct votes){0};
    on_end(actor, parcel);
    if (votes && actor->alive) {
        mishap_after_vote(node);
    }
}

static void on_written(struct actor *actor, void *parcel)
{
    struct node *node = (struct node *)actor;
    struct chore *chore = chore_of(node, *(const uint64_t *)parcel);
    enum status status = disk_write(&node->disk, &node->life.saving);
    if (status == STATUS_OK) {
        after(node, chore, world_between(actor->world, 0, 10), on_synced);
        return;
    }
    node->life.saving = (struct votes){0};
    node->life.broken |= status != STATUS_NO_SPACE;
    finish(node, chore, status, status == STATUS_NO_SPACE ? "the disk is full" : "I/O error");
}

static void start_save(struct node *node, const struct chore *chore, const struct votes *votes)
{
    struct swarm *swarm = node->swarm;
    CHECK(&node->actor,
          array_reserve(&swarm->saved, &swarm->saved_capacity, swarm->saved_count + 1,
                        sizeof *swarm->saved),
          "out of memory");
    CHECK(&node->actor, !node->life.broken, "saves again after its disk has failed");
    node->life.saving = swarm->saved[swarm->saved_count++] =
        swarm->scenario.wired ? votes_through_wire(node, votes) : votes_retain(votes);
    check_save(node, &node->life.saving);
    if (world_chance(&swarm->world, swarm->scenario.habits.mid_save)) {
        node->actor.fuse = (uint32_t)world_between(&swarm->world, 1, 6);
    }
    after(node, chore, disk_delay_ms(&node->disk), on_written);
}

static const struct blob *scratch_of(const struct node *node, const struct blob_ref *ref)
{
    const struct blob *blob = shelf_find(&node->life.scratch, ref);
    CHECK(&node->actor, blob != NULL, "uses scratch that it does not have");
    return blob;
}

static uint32_t index_at(uint32_t share)
{
    return (uint32_t)((uint64_t)share * WIDTH / SHARE_WHOLE);
}

static void cut(struct node *node, struct chore *chore, const struct plan *plan)
{
    const struct blob *offered = node->life.offered;
    CHECK(&node->actor, offered != NULL, "cuts though nothing is offered");
    CHECK(&node->actor, plan->reducer_count <= MOST_PLACES, "has too many reducers");
    chore->give_count = plan->reducer_count;
    for (size_t i = 0; i < plan->reducer_count; i++) {
        uint32_t begin = index_at(plan->reducers[i].begin);
        struct content slice = {.kind = CONTENT_SLICE,
                                .flawed = offered->content.flawed,
                                .count = index_at(plan->reducers[i].end) - begin};
        memcpy(slice.values, offered->content.values + begin, slice.count * sizeof *slice.values);
        chore->gives[i] = plan->round == 0 ? offered : blob_make(node->swarm, slice);
    }
}

static const struct blob *layout_of(struct swarm *swarm, const struct blob *founding)
{
    return blob_make(swarm,
                     (struct content){.kind = CONTENT_LAYOUT, .shape = founding->content.shape});
}

static void reduce(struct node *node, struct chore *chore, const struct peer_task *task)
{
    const struct plan *plan = task->plan;
    CHECK(&node->actor,
          task->blob_count == plan->contributor_count && task->reducer < plan->reducer_count &&
              strcmp(plan->reducers[task->reducer].name, node->name) == 0,
          "reduces what its plan does not give it");
    chore->give_count = 1;
    if (plan->round == 0) {
        const struct blob *founding = scratch_of(node, &task->blobs[0]);
        CHECK(&node->actor, founding->content.kind == CONTENT_FOUNDING, "founds on an update");
        chore->gives[0] = layout_of(node->swarm, founding);
        chore->status = founding->content.flawed ? STATUS_MISMATCH : STATUS_OK;
        chore->text = founding->content.flawed ? "its model holds NaN" : "";
        return;
    }
    const struct plan_reducer *share = &plan->reducers[task->reducer];
    struct content shard = {.kind = CONTENT_SHARD,
                            .count = index_at(share->end) - index_at(share->begin)};
    uint64_t sums[WIDTH] = {0};
    uint64_t examples = 0;
    for (size_t c = 0; c < task->blob_count; c++) {
        const struct content *slice = &scratch_of(node, &task->blobs[c])->content;
        CHECK(&node->actor, slice->kind == CONTENT_SLICE && slice->count == shard.count,
              "reduces a blob that is no slice of its share");
        CHECK(&node->actor, !slice->flawed, "reduces NaN");
        examples += plan->contributors[c].examples;
        for (size_t i = 0; i < shard.count; i++) {
            sums[i] += plan->contributors[c].examples * slice->values[i];
        }
    }
    CHECK(&node->actor, examples > 0, "reduces nothing");
    for (size_t i = 0; i < shard.count; i++) {
        shard.values[i] = (uint32_t)(sums[i] / examples);
    }
    chore->gives[0] = blob_make(node->swarm, shard);
}

static struct model_refs found(struct swarm *swarm, const struct blob *founding)
{
    struct content weights = founding->content;
    weights.kind = CONTENT_WEIGHTS;
    struct model_refs model = {.layout = layout_of(swarm, founding)->ref};
    model.weights = blob_make(swarm, weights)->ref;
    if (swarm->scenario.frozen) {
        struct content frozen = {.kind = CONTENT_FROZEN, .count = 1, .values = {weights.values[0]}};
        model.frozen = blob_make(swarm, frozen)->ref;
    }
    return model;
}

static void assemble(struct node *node, struct chore *chore, const struct peer_task *task)
{
    struct swarm *swarm = node->swarm;
    const struct plan *plan = task->plan;
    const struct decree *last = node->life.saved.decided;
    struct model_refs model;
    if (plan->round == 0) {
        const struct blob *founding = scratch_of(node, &task->blobs[0]);
        CHECK(&node->actor, founding->content.kind == CONTENT_FOUNDING && !founding->content.flawed,
              "starts the run from a blob that cannot");
        model = found(swarm, founding);
    } else {
        CHECK(&node->actor, last != NULL && last->run.started && last->run.round + 1 == plan->round,
              "assembles round %u without having saved the round before", plan->round);
        struct content mean = {.shape =
                                   blob_find(swarm, &last->run.model.layout.digest)->content.shape};
        for (size_t i = 0; i < task->blob_count; i++) {
            const struct content *shard = &scratch_of(node, &task->blobs[i])->content;
            CHECK(&node->actor, shard->kind == CONTENT_SHARD && mean.count + shard->count <= WIDTH,
                  "assembles a blob that is no shard of its plan");
            memcpy(mean.values + mean.count, shard->values, shard->count * sizeof *mean.values);
            mean.count += shard->count;
        }
        CHECK(&node->actor, mean.count == WIDTH, "assembles shards that leave a gap");
        model = model_step(swarm, &last->run.model, &mean);
    }
    const struct blob_ref *parts[] = {&model.layout, &model.frozen, &model.weights, &model.state};
    for (chore->give_count = 0; chore->give_count < COUNT_OF(parts); chore->give_count++) {
        chore->gives[chore->give_count] = blob_find(swarm, &parts[chore->give_count]->digest);
    }
}

static void compute(struct node *node, struct chore *chore, const struct peer_task *task)
{
    struct swarm *swarm = node->swarm;
    struct world *world = &swarm->world;
    if (task->kind == PEER_TASK_CUT) {
        cut(node, chore, task->plan);
    } else if (task->kind == PEER_TASK_REDUCE) {
        reduce(node, chore, task);
    } else {
        assemble(node, chore, task);
    }
    if (task->plan->round > 0 && task->plan->round == swarm->planned_round &&
        !digest_equal(&task->plan->id, &swarm->plan_id)) {
        swarm_meet(swarm, TRAP_REPLANNED);
    }
    swarm->planned_round = task->plan->round;
    swarm->plan_id = task->plan->id;
    mishap_in_plan(node);
    if (world->now_ms < node->disk.full_until_ms ||
        world_chance(world, world->weather.failed_write / 4)) {
        chore->status = STATUS_NO_SPACE;
        chore->text = "the disk is full";
    }
    bool syncs = task->kind == PEER_TASK_ASSEMBLE;
    after(node, chore, syncs ? disk_delay_ms(&node->disk) : world_between(world, 0, 10), on_end);
}

static struct chore *receiver_of(struct node *node, uint32_t place, const struct blob_ref *ref)
{
    for (size_t i = 0; i < node->life.chore_count; i++) {
        struct chore *chore = &node->life.chores[i];
        if (chore->open && !chore->cancelled && chore->kind == PEER_TASK_RECEIVE &&
            chore->other == place && blob_ref_equal(&chore->ref, ref)) {
            return chore;
        }
    }
    return NULL;
}

/* Whether `other` would take, or give, the chore's blob now. */
static enum status probe(struct node *node, const struct chore *chore, struct node *other)
{
    TRY(link_probe(node, other,
                   peer_contact_address(node->life.core, node_contact(node, other->place))));
    const struct blob *shard = other->life.shard;
    bool there = chore->kind == PEER_TASK_SEND
                     ? receiver_of(other, node->place, &chore->ref) != NULL
                     : (shard != NULL && blob_ref_equal(&shard->ref, &chore->ref)) ||
                           shelf_find(&other->folder.stored, &chore->ref) != NULL;
    return there && node->actor.world->now_ms >= other->choked_until_ms ? STATUS_OK
                                                                        : STATUS_NOT_FOUND;
}

/* How fast the sources that work would move the blob together, or 0 if none does. */
static int64_t probe_all(struct node *node, struct chore *chore, int64_t *out_failure_ms)
{
    int64_t bytes_per_ms = 0;
    unsigned working = 0;
    *out_failure_ms = node->actor.world->latency_ms;
    for (uint32_t place = 0; place < node->swarm->scenario.places; place++) {
        struct node *other = &node->swarm->nodes[place];
        enum status status =
            chore->sources >> place & 1 ? probe(node, chore, other) : STATUS_NOT_FOUND;
        bytes_per_ms += status == STATUS_OK ? other->role->bytes_per_ms : 0;
        working += status == STATUS_OK;
        *out_failure_ms = status == STATUS_TIMEOUT ? LIMIT_STALL_MS : *out_failure_ms;
    }
    if (working > 1) {
        swarm_meet(node->swarm, TRAP_MANY_SOURCES);
    }
    return bytes_per_ms < node->role->bytes_per_ms ? bytes_per_ms : node->role->bytes_per_ms;
}

static void on_moved(struct actor *actor, void *parcel)
{
    struct node *node = (struct node *)actor;
    struct world *world = actor->world;
    struct chore *chore = chore_of(node, *(const uint64_t *)parcel);
    int64_t failure_ms;
    if (chore == NULL || chore->status != STATUS_OK) {
        return;
    }
    if (probe_all(node, chore, &failure_ms) == 0 || world_chance(world, world->weather.cut / 2)) {
        fail_after(node, chore, failure_ms, STATUS_UNREACHABLE, "the transfer failed");
        return;
    }
    const struct blob *blob = blob_find(node->swarm, &chore->ref.digest);
    if (chore->kind != PEER_TASK_SEND) {
        chore->gives[chore->give_count++] = blob;
        bool full = world->now_ms < node->disk.full_until_ms;
        finish(node, chore, full ? STATUS_NO_SPACE : STATUS_OK, full ? "the disk is full" : "");
        return;
    }
    struct node *other = &node->swarm->nodes[chore->other];
    struct chore *receiver = receiver_of(other, node->place, &chore->ref);
    receiver->gives[receiver->give_count++] = blob;
    finish(other, receiver, STATUS_OK, "");
    /* The last range has arrived, but its answer may not. */
    bool lost = world_chance(world, world->weather.loss);
    finish(node, chore, lost ? STATUS_UNREACHABLE : STATUS_OK, lost ? "the transfer failed" : "");
}

static void transfer(struct node *node, struct chore *chore, const struct peer_task *task)
{
    struct world *world = node->actor.world;
    if (task->kind == PEER_TASK_SEND) {
        scratch_of(node, &task->blob);
    }
    for (size_t i = 0; task->kind == PEER_TASK_FETCH && i < task->source_count; i++) {
        chore->sources |= 1U << node_place(node, task->sources[i]);
    }
    chore->sources |= task->kind == PEER_TASK_FETCH ? 0 : 1U << chore->other;
    CHECK(&node->actor, chore->sources != 0 && (chore->sources >> node->place & 1) == 0,
          "starts a %s with nobody else", task_names[task->kind]);
    if (task->kind == PEER_TASK_FETCH) {
        check_fetch(node, &task->blob);
    }
    int64_t failure_ms;
    int64_t bytes_per_ms = probe_all(node, chore, &failure_ms);
    if (bytes_per_ms == 0) {
        fail_after(node, chore, failure_ms, STATUS_UNREACHABLE, "the transfer failed");
        return;
    }
    bool late = world_chance(world, world->weather.delay);
    int64_t delay_ms = world_between(world, 1, late ? LONGEST_DELAY_MS : 2 * world->latency_ms);
    after(node, chore, delay_ms + (int64_t)task->blob.size / bytes_per_ms, on_moved);
}

void chore_start(struct node *node, const struct peer_task *task)
{
    struct life *life = &node->life;
    size_t free_at = life->chore_count;
    for (size_t i = life->chore_count; i-- > 0;) {
        const struct chore *other = &life->chores[i];
        bool single = task->kind == PEER_TASK_SAVE || task->kind == PEER_TASK_FETCH;
        CHECK(&node->actor,
              !other->open ||
                  (other->ticket != task->ticket && !(single && other->kind == task->kind)),
              "starts a second %s", task_names[task->kind]);
        free_at = other->open ? free_at : i;
    }
    CHECK(&node->actor, free_at < MOST_CHORES, "piles up tasks");
    life->chore_count += free_at == life->chore_count;
    struct chore *chore = &life->chores[free_at];
    *chore = (struct chore){
        .open = true, .kind = task->kind, .ticket = task->ticket, .ref = task->blob, .text = ""};
    bool paired = task->kind == PEER_TASK_SEND || task->kind == PEER_TASK_RECEIVE ||
                  task->kind == PEER_TASK_GATHER;
    chore->other = paired ? node_place(node, task->contact) : node->place;
    TRACE(&node->actor, "%s #%u starts with %c, blob %02x", task_names[task->kind],
          (unsigned)task->ticket, 'a' + chore->other, task->blob.digest.bytes[0]);
    if (task->kind == PEER_TASK_SAVE) {
        start_save(node, chore, &task->votes);
    } else if (!paired && task->kind != PEER_TASK_FETCH) {
        compute(node, chore, task);
    } else if (task->kind != PEER_TASK_RECEIVE) {
        transfer(node, chore, task);
    }
}
