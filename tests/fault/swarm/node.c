#include <string.h>

#include "swarm.h"

enum { INTRODUCE_EVERY_MS = 1000, SITE_GRACE_MS = 3000, MOST_TURNS = 1000 };

uint32_t node_contact(struct node *node, uint32_t place)
{
    uint32_t *contact = &node->life.contacts[place];
    const char *name = node->swarm->nodes[place].name;
    struct error err;
    CHECK(&node->actor,
          *contact != 0 || peer_enrol(node->life.core, name, contact, &err) == STATUS_OK, "%s",
          err.message);
    return *contact;
}

uint32_t node_place(const struct node *node, uint32_t contact)
{
    CHECK(&node->actor, contact < peer_contact_count(node->life.core), "names no contact");
    return place_of(peer_contact_name(node->life.core, contact));
}

static void answer_site(struct node *node, const struct peer_action *action)
{
    struct trainer *trainer = &node->life.trainer;
    CHECK(&node->actor, trainer->unanswered, "answers its site unasked");
    trainer->unanswered = false;
    if (action->order == NULL) {
        TRACE(&node->actor, "turns its site down: %s", action->text);
        CHECK(&node->actor, action->text[0] != '\0', "turns its site down without a reason");
        trainer->turned_down = true;
        return;
    }
    check_order(node, action->order);
    trainer->order = *action->order;
    text_copy(trainer->why, sizeof trainer->why, action->order->why);
    trainer->order.why = trainer->why;
    trainer->order.rejection = action->order->rejection != NULL ? "rejected" : NULL;
    trainer->has_order = true;
}

static void perform(struct node *node, const struct peer_action *action)
{
    struct life *life = &node->life;
    switch (action->kind) {
    case PEER_ACTION_CALL:
        call_start(node, action->contact);
        break;
    case PEER_ACTION_ANSWER:
        answer_site(node, action);
        break;
    case PEER_ACTION_START:
        chore_start(node, &action->task);
        break;
    case PEER_ACTION_CANCEL:
        chores_cancel(node, action->task.ticket);
        break;
    case PEER_ACTION_CLEAR:
        chores_cancel(node, 0);
        life->scratch.count = 0;
        life->shard = NULL;
        break;
    case PEER_ACTION_DROP_OFFER:
        life->offered = NULL;
        break;
    case PEER_ACTION_LET_GO:
        node_let_go(node, &action->task.blob);
        break;
    case PEER_ACTION_LOG:
        TRACE(&node->actor, "\"%s%s%s\"", action->site, *action->site ? ": " : "", action->text);
        break;
    case PEER_ACTION_END:
        TRACE(&node->actor, "ends in state %d: %s", action->state, action->text);
        CHECK(&node->actor, !life->ended, "ends twice");
        CHECK(&node->actor, action->state == RUN_FINISHED || action->text[0] != '\0',
              "ends without a reason");
        life->ended = true;
        life->state = action->state;
        break;
    case PEER_ACTION_EXIT:
        CHECK(&node->actor, life->ended && !life->exited, "exits out of turn");
        life->exited = true;
        life->exited_ms = node->actor.world->now_ms;
        break;
    }
}

void node_step(struct node *node, struct peer_event event)
{
    struct actor *actor = &node->actor;
    struct peer_actions actions;
    struct error err;
    if (!actor_survives(actor)) {
        return;
    }
    event.now_ms = actor_now_ms(actor);
    CHECK(actor, peer_step(node->life.core, &event, &actions, &err) == STATUS_OK, "%s",
          err.message);
    node->swarm->totals->steps++;
    node->life.wake_ms =
        actions.wake_ms == TIME_NEVER ? TIME_NEVER : actor->born_ms + actions.wake_ms;
    for (size_t i = 0; i < actions.count && actor_survives(actor); i++) {
        perform(node, &actions.items[i]);
    }
    if (actor->alive) {
        check_step(node, &event, &actions);
    }
}

void node_leave(struct node *node, enum status status, const char *text)
{
    if (node->actor.alive && !node->life.leaving) {
        TRACE(&node->actor, "leaves: %s", text);
        node->life.leaving = true;
        node_step(node, (struct peer_event){.kind = PEER_LEAVE, .status = status, .text = text});
    }
}

static int64_t earlier(int64_t a_ms, int64_t b_ms)
{
    return a_ms < b_ms ? a_ms : b_ms;
}

/* One timer stands for the core's, the calls' and the site's. */
static void on_timer(struct actor *actor, void *parcel)
{
    struct node *node = (struct node *)actor;
    int64_t now_ms = actor->world->now_ms;
    (void)parcel;
    if (now_ms != node->life.timer_ms) {
        return;
    }
    node->life.timer_ms = TIME_NEVER;
    if (now_ms >= node->life.overdue_ms) {
        calls_expire(node);
    }
    if (now_ms >= node->life.wake_ms) {
        node_step(node, (struct peer_event){.kind = PEER_TICK});
    }
    node_settle(node);
}

void node_settle(struct node *node)
{
    struct life *life = &node->life;
    struct actor *actor = &node->actor;
    int64_t now_ms = actor->world->now_ms;
    for (unsigned turns = 0; actor->alive && trainer_run(node); turns++) {
        CHECK(actor, turns < MOST_TURNS, "it and its site talk without end");
    }
    int64_t at_ms = earlier(earlier(life->wake_ms, life->overdue_ms), trainer_wake_ms(node));
    if (actor->alive && life->exited) {
        bool has_model = life->state == RUN_FINISHED || life->state == RUN_STOPPED;
        int64_t last_ms =
            has_model && !life->leaving ? TIME_NEVER : life->exited_ms + SITE_GRACE_MS;
        if (life->trainer.program == PROGRAM_OVER || now_ms >= last_ms) {
            operator_on_exit(node);
        }
        at_ms = earlier(at_ms, last_ms);
    }
    at_ms = at_ms > now_ms ? at_ms : now_ms + 1;
    if (at_ms < life->timer_ms) {
        life->timer_ms = at_ms;
        actor_after(actor, at_ms - now_ms, on_timer, NULL, 0);
    }
}

void node_introduce(struct node *node, const struct node *other)
{
    if (node->actor.alive && !node->life.exited && other != node &&
        link_probe(node, other, other->address) == STATUS_OK) {
        TRACE(&node->actor, "is introduced to %s", other->name);
        node->life.introduced_ms = node->actor.world->now_ms;
        node_step(node, (struct peer_event){.kind = PEER_INTRODUCED,
                                            .contact = node_contact(node, other->place),
                                            .text = other->address});
        node_settle(node);
    }
}

/* Dials the one address that the operator gave it, until somebody answers there. */
static void on_introduce(struct actor *actor, void *parcel)
{
    struct node *node = (struct node *)actor;
    struct swarm *swarm = node->swarm;
    struct node *other = &swarm->nodes[world_between(actor->world, 0, swarm->scenario.places - 1)];
    (void)parcel;
    node_introduce(node, other);
    if (node->life.introduced_ms == 0 && !node->life.exited) {
        actor_after(actor, world_between(actor->world, 1, INTRODUCE_EVERY_MS), on_introduce, NULL,
                    0);
    }
}

void node_clear(struct node *node)
{
    peer_destroy(node->life.core);
    node->life.core = NULL;
}

/* Takes the next turn, which syncs what the last owner wrote, and sweeps away what no vote names.
 */
static void open_folder(struct node *node)
{
    struct folder *folder = &node->folder;
    struct shelf *shelf = &folder->stored;
    folder->owner.turn++;
    disk_sync(&node->disk);
    check_synced(node);
    check_blobs_held(node, folder->synced.decided, "starts");
    check_blobs_held(node, folder->synced.value, "starts");
    size_t kept = 0;
    for (size_t i = 0; i < shelf->count; i++) {
        if (votes_name_blob(&folder->synced, &shelf->items[i].blob->ref)) {
            shelf->items[kept].blob = shelf->items[i].blob;
            shelf->items[kept++].holds = 1;
        }
    }
    shelf->count = kept;
}

static void create_core(struct node *node)
{
    const struct scenario *scenario = &node->swarm->scenario;
    struct decree_peer founders[MOST_PLACES];
    struct peer_setup setup = {.name = node->name,
                               .address = node->role->addressless ? "" : node->address,
                               .process = node->folder.owner,
                               .rules = scenario->rules,
                               .job = node->life.job,
                               .founders = founders,
                               .supervised = scenario->supervised,
                               .votes = node->folder.synced};
    for (uint32_t place = 0; place < scenario->places; place++) {
        char letter = (char)('a' + place);
        if (scenario->roles[place].founder) {
            founders[setup.founder_count++] =
                (struct decree_peer){.name = {letter}, .address = {letter, ':', '1'}};
        }
    }
    struct error err;
    CHECK(&node->actor, peer_create(&setup, &node->life.core, &err) == STATUS_OK, "%s",
          err.message);
}

void node_start(struct node *node, struct digest job, uint32_t shape)
{
    struct swarm *swarm = node->swarm;
    struct life *life = &node->life;
    int64_t now_ms = swarm->world.now_ms;
    node_clear(node);
    actor_start(&node->actor);
    node->dark = false;
    open_folder(node);
    memset(life, 0, offsetof(struct life, chores));
    life->job = job;
    life->serial = node->serial;
    life->saved = node->folder.synced;
    life->overdue_ms = life->timer_ms = TIME_NEVER;
    life->progress_ms = life->spoke_ms = now_ms;
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        life->heard_ms[place] = now_ms;
    }
    TRACE(&node->actor, "has folder %u at slot %u, address %s%s",
          (unsigned)node->folder.owner.folder, (unsigned)slot_of(life->saved.decided),
          node->address, digest_equal(&job, &swarm->job) ? "" : ", and another job");
    swarm->totals->starts++;
    create_core(node);
    trainer_start(node, shape);
    node_step(node, (struct peer_event){.kind = PEER_TICK});
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        if (place != node->place && node->folder.bars[place] > node->folder.serials[place]) {
            node_step(node, (struct peer_event){.kind = PEER_REVOKED,
                                                .contact = node_contact(node, place)});
        }
    }
    if (swarm->moved || (!node->role->founder && !node->role->observer)) {
        actor_after(&node->actor, 0, on_introduce, NULL, 0);
    }
    node_settle(node);
}
