#include <string.h>

#include "federation.h"

static const char *const order_names[ORDER_COUNT] = {"wait",     "describe", "found",  "train",
                                                     "finished", "stopped",  "failed", "unfit"};

static struct slot *enrol(struct hub *hub, uint32_t place)
{
    struct slot *slot = &hub->slots[place];
    struct error err;
    CHECK(&hub->actor,
          coordinator_enrol(hub->core, hub->federation->places[place].name, &slot->site, &err) ==
              STATUS_OK,
          "%s", err.message);
    hub->places[slot->site] = place;
    return slot;
}

static void turn_away(struct slot *slot)
{
    if (slot->caller != NULL) {
        post_failure(slot->caller, slot->caller_life, slot->sequence, STATUS_UNREACHABLE);
        slot->caller = NULL;
    }
}

struct verdict {
    uint32_t place;
    uint64_t ticket;
    enum status status;
    struct content content;
};

/* Like the real check, it cannot tell which model an update was trained from. */
static void on_examined(struct actor *actor, void *parcel)
{
    struct hub *hub = (struct hub *)actor;
    const struct verdict *verdict = parcel;
    struct slot *slot = &hub->slots[verdict->place];
    const struct content *content = &verdict->content;
    struct coordinator_event event = {.kind = COORDINATOR_CHECKED,
                                      .site = slot->site,
                                      .ticket = verdict->ticket,
                                      .status = verdict->status,
                                      .text = "the blob could not be taken"};
    bool founding = content->round == 0;
    bool misfit = founding && hub->federation->plan.from_file && content->value != 0;
    if (event.status == STATUS_OK && (content->flawed || misfit)) {
        event.status = STATUS_MISMATCH;
    }
    bool current = slot->receiving && slot->ticket == verdict->ticket;
    if (event.status == STATUS_OK && founding) {
        struct content layout = {.kind = CONTENT_LAYOUT, .value = content->value};
        event.layout = content_ref(&layout);
        hub->proposed_layout = current ? layout : hub->proposed_layout;
    }
    slot->checked |= current && event.status == STATUS_OK;
    TRACE(actor, "the blob of %c is checked: status %d", 'a' + verdict->place, event.status);
    hub_step(hub, event);
}

static void on_arrival(void *context, struct blob *blob, enum status status,
                       const struct error *why)
{
    struct slot *slot = context;
    struct verdict verdict = {slot->place, slot->ticket, status, slot->spool};
    (void)why;
    blob_release(blob);
    actor_after(&slot->hub->actor, disk_delay_ms(&slot->hub->federation->disk), on_examined,
                &verdict, sizeof verdict);
}

static void receive(struct hub *hub, struct slot *slot, const struct coordinator_action *action)
{
    struct error err;
    CHECK(&hub->actor, !slot->receiving, "holds two blobs of %c", 'a' + slot->place);
    slot->receiving = true;
    slot->ticket = action->ticket;
    slot->round = action->base;
    slot->announced = action->blob;
    slot->spool = (struct content){0};
    if (hub->actor.world->now_ms < hub->federation->disk.full_until_ms) {
        on_arrival(slot, NULL, STATUS_NO_SPACE, NULL);
        return;
    }
    struct intake_options options = {
        .place = {.ref = action->blob, .name = "the update", .memory = &slot->spool},
        .done = on_arrival,
        .context = slot};
    CHECK(&hub->actor, intake_create(&options, &slot->intake, &err) == STATUS_OK, "%s",
          err.message);
}

static void discard(struct slot *slot)
{
    intake_release(slot->intake);
    slot->intake = NULL;
    slot->receiving = slot->checked = false;
}

static void fill_model(const struct federation *federation, const struct folder *folder,
                       struct content model[PART_COUNT])
{
    model[PART_LAYOUT] = (struct content){.kind = CONTENT_LAYOUT, .value = folder->shape};
    model[PART_FROZEN] = (struct content){.kind = federation->plan.frozen ? CONTENT_FROZEN : 0};
    model[PART_WEIGHTS] = content_of_weights(folder, folder->round);
}

static void put_members(struct folder *folder, const struct member_changes *members)
{
    for (size_t i = 0; i < members->count; i++) {
        folder->members[members->items[i].name[0] - 'a'] = members->items[i];
    }
}

static void put_round(struct hub *hub, struct folder *folder)
{
    const struct coordinator_action *action = &hub->write;
    const struct round_record *round = action->round;
    uint64_t weights = 0;
    if (round->number == 0) {
        const struct content *first = &hub->slots[hub->places[action->sites[0]]].spool;
        folder->shape = first->value;
        weights = hub->rules.seed + (hub->federation->plan.from_file ? 0 : first->place);
    }
    for (size_t i = 0, used = 0; i < round->updates.count; i++) {
        const struct contribution *item = &round->updates.items[i];
        if (item->excluded == NULL) {
            const struct slot *slot = &hub->slots[hub->places[action->sites[used++]]];
            weights = plan_fold(weights, slot->spool.value, item->examples);
            folder->included[slot->place] =
                (struct receipt){(uint32_t)slot->spool.round, slot->announced.digest};
        }
    }
    check_model(hub, round, weights);
    folder->started = true;
    folder->state = RUN_RUNNING;
    folder->round = round->number;
    folder->weights[round->number] = weights;
    folder->memory = round->memory;
    folder->privacy = round->privacy;
    folder->privacy.clip = clip_after(round);
    put_members(folder, &round->members);
    struct content model[PART_COUNT];
    fill_model(hub->federation, folder, model);
    folder->model = (struct model_refs){.layout = content_ref(&model[PART_LAYOUT]),
                                        .frozen = content_ref(&model[PART_FROZEN]),
                                        .weights = content_ref(&model[PART_WEIGHTS])};
}

static void on_written(struct actor *actor, void *parcel)
{
    struct hub *hub = (struct hub *)actor;
    struct federation *federation = hub->federation;
    enum status status = *(const enum status *)parcel;
    TRACE(actor, "the write ends with status %d", status);
    if (status == STATUS_OK) {
        disk_sync(&federation->disk);
        hub->progressed = hub->write.kind != ACTION_RECORD_EVALUATION && !hub->ending;
        hub->ending |= hub->write.kind == ACTION_RECORD_ENDING;
    }
    if (status == STATUS_OK && hub->write.kind == ACTION_COMMIT) {
        fill_model(federation, &federation->synced, hub->model);
        hub->acknowledged = federation->synced;
        federation->totals->rounds += federation->synced.round > 0;
    }
    federation->totals->failed_writes += status != STATUS_OK;
    hub->writing = false;
    hub->repeating = status != STATUS_OK;
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_WRITTEN,
                                             .status = status,
                                             .text = "the disk is in trouble",
                                             .clip = federation->synced.privacy.clip,
                                             .model = federation->synced.model});
}

/* The record is read only now, as by the real writer's thread: the core must have kept it. */
static void on_write_due(struct actor *actor, void *parcel)
{
    struct hub *hub = (struct hub *)actor;
    struct federation *federation = hub->federation;
    const struct coordinator_action *action = &hub->write;
    struct folder folder = federation->cached;
    (void)parcel;
    federation->snapshots[folder.round] = folder;
    if (action->kind == ACTION_COMMIT) {
        put_round(hub, &folder);
    } else if (action->kind == ACTION_RECORD_EVALUATION) {
        check_evaluation(hub, action->evaluation);
        folder.standing = action->evaluation->standing;
    } else {
        folder.state = action->ending->state;
        folder.finished_with =
            folder.state == RUN_FINISHED ? folder.job_rounds : folder.finished_with;
        put_members(&folder, &action->ending->members);
    }
    if (actor_survives(actor)) {
        enum status status = disk_write(&federation->disk, &folder);
        actor_after(actor, disk_delay_ms(&federation->disk), on_written, &status, sizeof status);
    }
    actor_survives(actor);
}

static void begin_write(struct hub *hub, const struct coordinator_action *action)
{
    struct actor *actor = &hub->actor;
    CHECK(actor, !hub->writing, "started a second write");
    if (action->kind == ACTION_COMMIT) {
        TRACE(actor, "COMMITS round %u with %zu", action->round->number, action->site_count);
        check_round(hub, action);
        check_release(hub, action->round);
    } else if (action->kind == ACTION_RECORD_ENDING) {
        TRACE(actor, "records ending %d: %s", action->ending->state, action->ending->reason);
        check_ending(hub, action->ending);
    } else {
        TRACE(actor, "records evaluation %u", action->evaluation->standing.evaluated_round);
    }
    hub->writing = true;
    hub->write = *action;
    actor_after(actor, disk_delay_ms(&hub->federation->disk), on_write_due, NULL, 0);
    if (world_chance(actor->world, hub->federation->plan.habits.mid_write)) {
        actor->fuse = (uint32_t)world_between(actor->world, 1, 6);
    }
}

static void answer(struct hub *hub, struct slot *slot, const struct order *order)
{
    TRACE(&hub->actor, "to %c #%u: %s%s, model %u, wanted %u, spent %u", 'a' + slot->place,
          (unsigned)order->answers, order_names[order->kind], order->evaluate ? ", evaluate" : "",
          order->committed, (unsigned)order->wanted, (unsigned)order->spent);
    check_order(hub, slot->place, order);
    check_secrecy(hub, slot->place, order);
    slot->told_round = order->committed;
    if (slot->caller != NULL) {
        post_order(slot->caller, slot->caller_life, order);
        slot->caller = NULL;
    }
}

static bool is_being_committed(const struct hub *hub, uint32_t site)
{
    bool committing = hub->writing && hub->write.kind == ACTION_COMMIT;
    bool included = hub->rules.async.buffer == 0;
    for (size_t i = 0; committing && i < hub->write.site_count; i++) {
        included |= hub->write.sites[i] == site;
    }
    return committing && included;
}

static void act(struct hub *hub, const struct coordinator_action *action)
{
    struct actor *actor = &hub->actor;
    struct slot *slot = &hub->slots[hub->places[action->site == NO_SITE ? 0 : action->site]];
    switch (action->kind) {
    case ACTION_ANSWER:
        answer(hub, slot, &action->order);
        break;
    case ACTION_RECEIVE:
        receive(hub, slot, action);
        break;
    case ACTION_DISCARD:
        CHECK(actor, !is_being_committed(hub, action->site),
              "dropped the blob of %c during a commit", 'a' + slot->place);
        discard(slot);
        break;
    case ACTION_COMMIT:
    case ACTION_RECORD_EVALUATION:
    case ACTION_RECORD_ENDING:
        begin_write(hub, action);
        break;
    case ACTION_SELECT:
        CHECK(actor, false, "asked for a selector that the job lacks");
        break;
    case ACTION_LOG:
        TRACE(actor, "\"%c: %s\"", action->site == NO_SITE ? '-' : 'a' + slot->place, action->text);
        break;
    case ACTION_EXIT:
        hub->exited = true;
        hub->exit_state = action->state;
        break;
    }
}

void hub_step(struct hub *hub, struct coordinator_event event)
{
    struct actor *actor = &hub->actor;
    struct coordinator_actions actions;
    struct error err;
    if (!actor->alive || (event.kind != COORDINATOR_TICK && !actor_survives(actor))) {
        return;
    }
    event.now_ms = actor_now_ms(actor);
    check_hub_event(hub, &event);
    CHECK(actor, coordinator_step(hub->core, &event, &actions, &err) == STATUS_OK, "%s",
          err.message);
    hub->federation->totals->events++;
    const char *reason = "";
    for (size_t i = 0; i < actions.count; i++) {
        if (!actor_survives(actor)) {
            return;
        }
        act(hub, &actions.items[i]);
        reason = actions.items[i].kind == ACTION_EXIT ? actions.items[i].text : reason;
    }
    if (!hub->exited) {
        check_hub_step(hub, &event, &actions);
        return;
    }
    check_hub_exit(hub);
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        turn_away(&hub->slots[place]);
    }
    operator_on_hub_exit(hub->federation, reason);
}

enum status hub_admit(struct hub *hub, uint32_t place, uint64_t instance)
{
    struct slot *slot = &hub->slots[place];
    if (instance < slot->admitted) {
        return STATUS_SUPERSEDED;
    }
    /* A session outlives its invite until the next poll. */
    bool in_session = instance == slot->admitted && !slot->shut_out;
    if (!in_session && instance <= hub->federation->places[place].revoked_up_to) {
        return STATUS_REFUSED;
    }
    slot->admitted = instance;
    return STATUS_OK;
}

void hub_on_report(struct hub *hub, struct process *caller, uint32_t life, uint64_t instance,
                   const struct report *report)
{
    const struct place *place = &hub->federation->places[caller->place];
    if (instance == 0 && (caller->actor.life != life || !caller->actor.alive)) {
        return; /* Joining takes an exchange. */
    }
    if (instance == 0 && caller->instance == 0 && !place->revoked) {
        caller->instance = hub->next_instance++;
    }
    instance = instance != 0 ? instance : caller->instance;
    enum status status = instance == 0 ? STATUS_REFUSED : hub_admit(hub, caller->place, instance);
    struct slot *slot = enrol(hub, caller->place);
    if (status == STATUS_OK && instance == slot->instance && report->sequence < slot->sequence) {
        status = STATUS_UNREACHABLE;
    }
    TRACE(&hub->actor,
          "from %s #%u: activity %d, working on %u, result %d #%u of round %u, evaluation %u, "
          "retired %d, farewell %d; status %d",
          caller->actor.name, (unsigned)report->sequence, report->activity, report->working_on,
          report->result.kind, (unsigned)report->result.serial, report->result.round,
          report->evaluation.round, report->retired, report->farewell, status);
    if (status != STATUS_OK) {
        post_failure(caller, life, report->sequence, status);
        return;
    }
    turn_away(slot);
    slot->instance = instance;
    slot->sequence = report->sequence;
    slot->caller = caller;
    slot->caller_life = life;
    slot->heard_ms = hub->actor.world->now_ms;
    slot->retired = report->retired;
    hub->attended = true;
    slot->said_farewell = report->farewell != FAREWELL_NONE;
    slot->named_dead = slot->shut_out = slot->revoked = false;
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_REPORT,
                                             .site = slot->site,
                                             .instance = instance,
                                             .report = report});
}

void hub_on_site_exit(struct hub *hub, uint32_t place)
{
    struct slot *slot = &hub->slots[place];
    if (!slot->exited) {
        slot->exited = true;
        hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_SITE_EXITED,
                                                 .site = slot->site,
                                                 .text = "its process exited"});
    }
}

static void poll_invite(struct hub *hub, uint32_t place)
{
    const struct place *invite = &hub->federation->places[place];
    struct slot *slot = &hub->slots[place];
    if (slot->site == NO_SITE) {
        enrol(hub, place);
    }
    if (invite->revoked || (slot->admitted > 0 && slot->admitted <= invite->revoked_up_to)) {
        slot->shut_out = true;
        turn_away(slot);
    }
    if (invite->revoked && !slot->revoked) {
        slot->revoked = true;
        hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_REVOKED, .site = slot->site});
    }
}

static void on_tick(struct actor *actor, void *parcel)
{
    struct hub *hub = (struct hub *)actor;
    (void)parcel;
    for (uint32_t place = hub->federation->plan.places; place-- > 0;) {
        poll_invite(hub, place);
    }
    if (hub->stop_requested) {
        hub->stop_requested = false;
        hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_STOP});
    }
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_TICK});
    actor_after(actor, world_between(actor->world, TICK_MS / 2, TICK_MS), on_tick, NULL, 0);
}

void hub_clear(struct hub *hub)
{
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        discard(&hub->slots[place]);
    }
    coordinator_destroy(hub->core);
    hub->core = NULL;
}

static void create_core(struct hub *hub, bool extended)
{
    const struct federation *federation = hub->federation;
    const struct folder *folder = &federation->synced;
    struct member_record members[MOST_PLACES];
    size_t count = 0;
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        const struct member_record *member = &folder->members[place];
        hub->slots[place] = (struct slot){.hub = hub,
                                          .place = place,
                                          .site = NO_SITE,
                                          .heard_ms = hub->actor.born_ms,
                                          .retired = member->left && !extended};
        if (member->name[0] != '\0') {
            hub->slots[place].site = (uint32_t)count;
            hub->places[count] = place;
            members[count++] = *member;
        }
    }
    struct blob_ref earlier[MOST_ROUNDS];
    struct coordinator_setup setup = {
        .rules = hub->rules, .extended = extended, .earlier = earlier, .secrets = &hub->secrets};
    hub->secrets = privacy_secrets_of_seed(hub->rules.seed);
    hub->secrets.noise = secret_of_seed(hub->rules.seed, "process", folder->turn);
    hub->attended = false;
    if (folder->started) {
        setup.checkpoint = (struct checkpoint){.started = true,
                                               .round = folder->round,
                                               .model = folder->model,
                                               .standing = folder->standing,
                                               .members = {members, count},
                                               .memory = folder->memory,
                                               .privacy = folder->privacy};
        while (setup.earlier_count < hub->rules.async.staleness &&
               setup.earlier_count < folder->round) {
            struct content weights =
                content_of_weights(folder, folder->round - 1 - setup.earlier_count);
            earlier[setup.earlier_count++] = content_ref(&weights);
        }
        fill_model(federation, folder, hub->model);
    } else if (federation->plan.from_file) {
        hub->model[PART_LAYOUT] = (struct content){.kind = CONTENT_LAYOUT};
        setup.file_layout = content_ref(&hub->model[PART_LAYOUT]);
    }
    struct error err;
    CHECK(&hub->actor, coordinator_create(&setup, &hub->core, &err) == STATUS_OK, "%s",
          err.message);
}

/* As store_reopen does. The core is still given the checkpoint from before. */
static void reopen(struct folder *folder, uint32_t patience)
{
    if (patience > 0 && folder->standing.misses >= patience) {
        folder->standing.misses = 0;
    }
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        folder->members[place].left = folder->members[place].dismissed = false;
    }
}

void hub_start(struct hub *hub)
{
    struct federation *federation = hub->federation;
    struct folder *folder = &federation->cached;
    int64_t now_ms = federation->world.now_ms;
    hub_clear(hub);
    actor_start(&hub->actor);
    *hub = (struct hub){.actor = hub->actor,
                        .federation = federation,
                        .rules = federation->plan.rules,
                        .next_instance = (uint64_t)++folder->turn << 32 | 1,
                        .progress_ms = now_ms,
                        .spoke_ms = now_ms};
    bool extended = folder->job_rounds > 0 && hub->rules.rounds > folder->job_rounds;
    folder->job_rounds = hub->rules.rounds;
    folder->state = folder->started ? RUN_RUNNING : RUN_WAITING;
    disk_sync(&federation->disk);
    hub->acknowledged = federation->synced;
    create_core(hub, extended);
    if (extended) {
        reopen(folder, hub->rules.best.patience);
        disk_sync(&federation->disk);
    }
    for (uint32_t place = 0; federation->plan.supervised && place < hub->rules.sites; place++) {
        coordinator_expect(hub->core, enrol(hub, place)->site);
    }
    federation->totals->hub_starts++;
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_TICK});
    actor_after(&hub->actor, world_between(&federation->world, 1, 50), on_tick, NULL, 0);
}
