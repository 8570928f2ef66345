/* One peer's part in an all-reduce: cut, send, receive, reduce, gather and assemble. */
#include <assert.h>
#include <stdlib.h>

#include "core/peer_state.h"

enum { TRIES = 3, TRY_AGAIN_MS = 300 };

/* Every shard of a proposed model has been made, and is heard of within this time. */
enum { SHARD_NEWS_MS = 2 * HEARTBEAT_MS };

static void meter_add(struct meter *meter, const struct strand *strand, int64_t now_ms)
{
    uint64_t bytes_per_s = strand->blob.size * 1000 / (uint64_t)(now_ms - strand->next_ms + 1);
    if (meter->bytes == 0 || strand->next_ms < meter->began_ms) {
        meter->began_ms = strand->next_ms;
    }
    meter->bytes += strand->blob.size;
    meter->ended_ms = now_ms;
    if (bytes_per_s > meter->best_bytes_per_s) {
        meter->best_bytes_per_s = bytes_per_s;
    }
}

/* Transfers share the link, and a slow partner holds one up, so both figures err on the low side. 0
 * if too little has moved to tell. */
static uint64_t meter_read(const struct meter *meter)
{
    if (meter->bytes < TIMED_BYTES) {
        return 0;
    }
    uint64_t overall = meter->bytes * 1000 / (uint64_t)(meter->ended_ms - meter->began_ms + 1);
    return overall > meter->best_bytes_per_s ? overall : meter->best_bytes_per_s;
}

/* One bad moment only halves the estimate. */
static void note_bandwidth(struct peer *core)
{
    uint64_t up = meter_read(&core->work.up);
    uint64_t down = meter_read(&core->work.down);
    uint64_t slower = up == 0 || (down > 0 && down < up) ? down : up;
    uint64_t *estimate = &core->self->said.bytes_per_s;
    if (slower > 0) {
        *estimate = slower > *estimate / 2 ? slower : *estimate / 2;
    }
}

static bool is_named_by(const struct work *work, const struct decree *decree)
{
    return decree != NULL && work->plan != NULL && digest_equal(&decree->plan, &work->plan->id);
}

static void clear_scratch(struct peer *core)
{
    core->leftover = (struct leftover){0};
    peer_act(core, &(struct peer_action){.kind = PEER_ACTION_CLEAR});
}

void work_drop(struct peer *core)
{
    struct bulletin *me = &core->self->said;
    if (core->work.plan == NULL) {
        return;
    }
    note_bandwidth(core);
    for (uint32_t i = 0; i < core->contact_count; i++) {
        core->contacts[i]->contributor = core->contacts[i]->reducer = NO_INDEX;
    }
    if (is_named_by(&core->work, core->saved.decided)) {
        core->leftover = (struct leftover){me->plan_id, me->shard};
    }
    plan_release(core->work.plan);
    free(core->work.arrivals);
    core->work = (struct work){0};
    me->plan_id = (struct digest){0};
    me->shard = (struct blob_ref){0};
    me->blame[0] = '\0';
    if (core->leftover.shard.size == 0) {
        clear_scratch(core);
    }
    core->moved = true;
}

bool work_is_owed(const struct peer *core, const struct contact *contact)
{
    return core->leftover.shard.size > 0 && contact_is_active(contact) &&
           digest_equal(&contact->said.plan_id, &core->leftover.plan);
}

/* A majority decides while the others still gather. Without its shard they would have to fetch the
 * whole model. */
void work_tidy(struct peer *core)
{
    if (core->leftover.shard.size == 0) {
        return;
    }
    for (uint32_t i = 1; i < core->contact_count; i++) {
        if (work_is_owed(core, core->contacts[i])) {
            return;
        }
    }
    clear_scratch(core);
}

void work_begin(struct peer *core, const struct plan *plan)
{
    struct work *work = &core->work;
    work_drop(core);
    if (core->leftover.shard.size > 0) {
        clear_scratch(core);
    }
    for (size_t i = 0; i < plan->contributor_count + plan->reducer_count; i++) {
        contact_find_or_add(core, i < plan->contributor_count
                                      ? plan->contributors[i].name
                                      : plan->reducers[i - plan->contributor_count].name);
    }
    struct strand *strands =
        peer_allocate(core, plan->contributor_count + 2 * plan->reducer_count, sizeof *strands);
    if (core->out_of_memory || strands == NULL) {
        free(strands);
        return;
    }
    *work = (struct work){.plan = plan_retain(plan),
                          .arrivals = strands,
                          .slices = strands + plan->contributor_count,
                          .shards = strands + plan->contributor_count + plan->reducer_count,
                          .shards_missing = plan->reducer_count,
                          .named_ms = core->now_ms};
    for (uint32_t i = 0; i < plan->contributor_count; i++) {
        struct contact *contact = contact_find_or_add(core, plan->contributors[i].name);
        contact->contributor = i;
        work->arrivals[i] = (struct strand){.contact = contact, .generation = contact->generation};
    }
    for (uint32_t i = 0; i < plan->reducer_count; i++) {
        struct contact *contact = contact_find_or_add(core, plan->reducers[i].name);
        contact->reducer = i;
        work->slices[i] = (struct strand){.contact = contact, .generation = contact->generation};
        work->shards[i] = work->slices[i];
    }
    /* The others are in no hurry, and fetch the model once it is decided. */
    const struct contact *self = core->self;
    work->gathers = plan->round == 0 || self->contributor != NO_INDEX ||
                    self->reducer != NO_INDEX || election_is_voter(core, self);
    core->self->said.plan_id = plan->id;
    core->moved = true;
}

static void blame(struct peer *core, const struct contact *culprit, const char *why)
{
    struct bulletin *me = &core->self->said;
    if (me->blame[0] == '\0' || culprit == core->self) {
        peer_log(core, LOG_WARNING, culprit != core->self ? culprit->name : NULL, "round %u: %s",
                 core->work.plan->round, why);
        text_copy(me->blame, sizeof me->blame, culprit->name);
        contacts_tell_leader(core);
    }
    /* A slice may have arrived though its sending failed, and then the plan goes on. */
    core->work.broken |= culprit == core->self;
    core->moved = true;
}

static bool shares_plan(const struct peer *core, const struct contact *contact)
{
    return digest_equal(&contact->said.plan_id, &core->work.plan->id);
}

static void start_transfer(struct peer *core, struct strand *strand, enum peer_task_kind kind)
{
    strand->next_ms = core->now_ms;
    strand->ticket = peer_start(core, &(struct peer_task){.kind = kind,
                                                          .contact = strand->contact->number,
                                                          .blob = strand->blob});
}

static void start_step(struct peer *core, struct work_step *step, enum peer_task_kind kind,
                       const struct strand *inputs, size_t count)
{
    struct blob_ref blobs[LIMIT_PEERS];
    assert(count <= LIMIT_PEERS);
    for (size_t i = 0; i < count; i++) {
        blobs[i] = inputs[i].blob;
    }
    step->state = STEP_RUNNING;
    step->ticket = peer_start(core, &(struct peer_task){.kind = kind,
                                                        .plan = core->work.plan,
                                                        .reducer = core->self->reducer,
                                                        .blobs = count > 0 ? blobs : NULL,
                                                        .blob_count = count});
}

static void contribute(struct peer *core)
{
    struct work *work = &core->work;
    const struct offer *offer = &core->self->said.offer;
    if (work->cut.state == STEP_WAITING) {
        const struct plan_contributor *own = &work->plan->contributors[core->self->contributor];
        if (offer->round == work->plan->round && !offer->unfit &&
            digest_equal(&offer->blob, &own->update)) {
            start_step(core, &work->cut, PEER_TASK_CUT, NULL, 0);
        }
    }
    for (size_t i = 0; work->cut.state == STEP_DONE && i < work->plan->reducer_count; i++) {
        struct strand *slice = &work->slices[i];
        const struct contact *reducer = slice->contact;
        uint64_t request = shares_plan(core, reducer) ? reducer->said.wants_slice : 0;
        /* A reducer that was without the proposer for a moment has begun the plan afresh. */
        slice->done &= request == 0 || request == slice->request;
        if (slice->done || slice->ticket != 0 || core->self->said.blame[0] != '\0') {
            continue;
        }
        if (!reducer->dialled) {
            blame(core, reducer, "cannot be dialled to take its slice");
        } else if (request != 0 && peer_is_due(core, slice->next_ms)) {
            slice->request = request;
            start_transfer(core, slice, PEER_TASK_SEND);
        }
    }
}

static void reduce(struct peer *core)
{
    struct work *work = &core->work;
    size_t arrived = 0;
    for (size_t i = 0; i < work->plan->contributor_count; i++) {
        struct strand *arrival = &work->arrivals[i];
        struct contact *sender = arrival->contact;
        arrived += arrival->done;
        if (arrival->blob.size == 0 && sender != core->self && shares_plan(core, sender) &&
            sender->said.slice.size > 0) {
            arrival->blob = sender->said.slice;
            start_transfer(core, arrival, PEER_TASK_RECEIVE);
            sender->news = true;
        }
    }
    if (arrived == work->plan->contributor_count) {
        start_step(core, &work->reduce, PEER_TASK_REDUCE, work->arrivals, arrived);
    }
}

static void give_up_shard(struct peer *core, struct contact *reducer)
{
    core->work.withholder = reducer;
    core->work.broken = true;
    core->moved = true;
}

static void gather(struct peer *core)
{
    struct work *work = &core->work;
    for (size_t i = 0; i < work->plan->reducer_count && !work->broken; i++) {
        struct strand *shard = &work->shards[i];
        const struct contact *reducer = shard->contact;
        if (shard->done || shard->ticket != 0 || reducer == core->self) {
            continue;
        }
        if (shard->blob.size == 0 && shares_plan(core, reducer)) {
            shard->blob = reducer->said.shard;
        }
        if (!reducer->dialled && reducer->alive) {
            give_up_shard(core, shard->contact);
        } else if (shard->blob.size > 0 && peer_is_due(core, shard->next_ms)) {
            start_transfer(core, shard, PEER_TASK_GATHER);
        }
    }
}

static void assemble(struct peer *core)
{
    struct work *work = &core->work;
    const struct chair *chair = &core->chair;
    if (work->plan->round > 0) {
        start_step(core, &work->assemble, PEER_TASK_ASSEMBLE, work->shards,
                   work->plan->reducer_count);
    } else if (chair->writing && chair->write.kind == ACTION_COMMIT) {
        start_step(core, &work->assemble, PEER_TASK_ASSEMBLE, work->arrivals, 1);
    }
}

bool work_will_make(const struct peer *core, const struct decree *decree)
{
    const struct work *work = &core->work;
    if (!is_named_by(work, decree) || !work->gathers || work->broken || work->plan->round == 0 ||
        work->assemble.state == STEP_DONE) {
        return false;
    }
    for (size_t i = 0; i < work->plan->reducer_count; i++) {
        const struct strand *shard = &work->shards[i];
        const struct contact *reducer = shard->contact;
        if (shard->blob.size == 0 &&
            (reducer == core->self || !reducer->alive || !shares_plan(core, reducer) ||
             core->now_ms - work->named_ms >= SHARD_NEWS_MS)) {
            return false;
        }
    }
    return true;
}

/* A plan whose model may be decided is seen through, whoever leads. */
static void follow_plan(struct peer *core)
{
    static const struct bulletin nothing;
    const struct bulletin *leader = core->leader != NULL ? &core->leader->said : &nothing;
    const struct work *work = &core->work;
    const struct bulletin *me = &core->self->said;
    if (work->plan != NULL &&
        (work->plan->round != me->next_round ||
         (!digest_equal(&leader->plan_id, &me->plan_id) && !is_named_by(work, core->known) &&
          !is_named_by(work, core->proposal)))) {
        work_drop(core);
    }
    if (leader->plan != NULL && leader->plan->round == me->next_round &&
        me->next_round == next_round_of(core->known) &&
        !digest_equal(&leader->plan->id, &me->plan_id)) {
        work_begin(core, leader->plan);
    }
}

void work_advance(struct peer *core)
{
    struct work *work = &core->work;
    if (core->chair.coordinator == NULL) {
        follow_plan(core);
    }
    if (work->plan == NULL) {
        return;
    }
    if (!is_named_by(work, core->known) && !is_named_by(work, core->proposal)) {
        work->named_ms = core->now_ms;
    }
    if (core->self->contributor != NO_INDEX) {
        contribute(core);
    }
    if (core->self->reducer != NO_INDEX && work->reduce.state == STEP_WAITING) {
        reduce(core);
    }
    if (work->gathers) {
        gather(core);
    }
    if (work->shards_missing == 0 && work->assemble.state == STEP_WAITING) {
        assemble(core);
    }
}

static struct strand *find_strand(const struct work *work, uint64_t ticket)
{
    size_t count = work->plan->contributor_count + 2 * work->plan->reducer_count;
    for (size_t i = 0; i < count; i++) {
        if (work->arrivals[i].ticket == ticket) {
            return &work->arrivals[i];
        }
    }
    return NULL;
}

static void on_transferred(struct peer *core, enum peer_task_kind kind,
                           const struct peer_event *event)
{
    struct work *work = &core->work;
    struct strand *strand = find_strand(work, event->ticket);
    if (strand == NULL) {
        return;
    }
    strand->ticket = 0;
    strand->done = event->status == STATUS_OK;
    if (strand->done) {
        work->shards_missing -= kind == PEER_TASK_GATHER;
        if (kind != PEER_TASK_RECEIVE) {
            meter_add(kind == PEER_TASK_SEND ? &work->up : &work->down, strand, core->now_ms);
        }
        return;
    }
    strand->next_ms = core->now_ms + TRY_AGAIN_MS;
    /* Every site needs the layout, and has no other way to it. */
    bool persists = kind == PEER_TASK_GATHER && work->plan->round == 0;
    if (kind == PEER_TASK_RECEIVE ||
        (kind == PEER_TASK_GATHER && !persists && event->status == STATUS_NO_SPACE)) {
        blame(core, core->self, event->text);
    } else if (++strand->failures < TRIES || persists) {
        return;
    } else if (kind == PEER_TASK_SEND) {
        blame(core, strand->contact, event->text);
    } else {
        give_up_shard(core, strand->contact);
    }
}

static void on_cut(struct peer *core, const struct peer_event *event)
{
    struct work *work = &core->work;
    assert(event->blob_count == work->plan->reducer_count);
    for (size_t i = 0; i < event->blob_count; i++) {
        struct strand *slice = &work->slices[i];
        slice->blob = event->blobs[i];
        slice->contact->news = true;
        if (slice->contact == core->self) {
            slice->done = true;
            work->arrivals[core->self->contributor].blob = slice->blob;
            work->arrivals[core->self->contributor].done = true;
        }
    }
}

static void on_reduced(struct peer *core, const struct peer_event *event)
{
    struct work *work = &core->work;
    struct strand *shard = &work->shards[core->self->reducer];
    assert(event->blob_count == 1);
    core->self->said.shard = shard->blob = event->blobs[0];
    shard->done = true;
    work->shards_missing--;
    contacts_tell_all(core);
}

void work_on_done(struct peer *core, enum peer_task_kind kind, const struct peer_event *event)
{
    struct work *work = &core->work;
    if (kind == PEER_TASK_ASSEMBLE && event->status == STATUS_OK) {
        holdings_add(core, &event->model.layout);
        holdings_add(core, &event->model.frozen);
        holdings_add(core, &event->model.weights);
        holdings_add(core, &event->model.state);
    }
    if (work->plan == NULL) {
        return;
    }
    struct work_step *step = kind == PEER_TASK_CUT
                                 ? &work->cut
                                 : (kind == PEER_TASK_REDUCE ? &work->reduce : &work->assemble);
    if (step->ticket != event->ticket) {
        on_transferred(core, kind, event);
    } else if (event->status == STATUS_OK) {
        step->state = STEP_DONE;
        if (kind == PEER_TASK_CUT) {
            on_cut(core, event);
        } else if (kind == PEER_TASK_REDUCE) {
            on_reduced(core, event);
        } else {
            work->model = event->model;
        }
    } else if (kind == PEER_TASK_REDUCE && work->plan->round == 0 &&
               event->status == STATUS_MISMATCH) {
        step->state = STEP_DONE;
        text_copy(work->unfit, sizeof work->unfit, event->text);
    } else {
        blame(core, core->self, event->text);
    }
}
