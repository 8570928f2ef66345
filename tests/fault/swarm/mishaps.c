#include <stdio.h>

#include "swarm.h"

void folder_make(struct node *node)
{
    node->folder = (struct folder){.owner.folder = ++node->swarm->folders};
    node->finished = false;
}

void node_kill(struct node *node, bool cuts_power)
{
    const struct folder *folder = &node->folder;
    actor_end(&node->actor, cuts_power ? "lost power" : "killed");
    if (cuts_power) {
        struct votes written = folder->cached;
        disk_lose_power(&node->disk);
        check_synced(node);
        node->dark = true;
        if (written.promised > folder->synced.promised ||
            written.accepted > folder->synced.accepted) {
            swarm_meet(node->swarm, TRAP_VOTE_LOST);
        }
    }
}

/* Whether a majority of its voters would be left without the places of `lost`. Those behind NAT
 * count only while no other is lost, which may have been the only one to hand out a model. */
static bool outlasts(const struct swarm *swarm, const struct decree *decree, uint32_t lost)
{
    uint32_t left = 0;
    uint32_t walled = 0;
    uint32_t dialable = 0;
    for (size_t i = 0; i < decree->peer_count; i++) {
        const struct node *node = &swarm->nodes[place_of(decree->peers[i].name)];
        dialable += decree->peers[i].voter && !node->role->walled;
    }
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        bool stays = (lost >> place & 1) == 0 && decree_has_voter(decree, &swarm->nodes[place]);
        *(swarm->nodes[place].role->walled ? &walled : &left) += stays;
    }
    return 2 * (left + (left == dialable ? walled : 0)) > decree_voter_count(decree);
}

/* The voters that matter are those of the last decision that a remaining folder holds, of every
 * later one, and of whatever may yet be adopted. */
static bool survives(const struct swarm *swarm, uint32_t lost)
{
    uint64_t held = 0;
    bool good = true;
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        const struct node *node = &swarm->nodes[place];
        const struct votes *votes = &node->folder.synced;
        if ((lost >> place & 1) == 0 && !node->role->walled && slot_of(votes->decided) > held) {
            held = slot_of(votes->decided);
        }
    }
    for (uint64_t slot = held > 0 ? held : 1; slot <= swarm->slot; slot++) {
        good &= outlasts(swarm, swarm->chosen[slot].value, lost);
    }
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        const struct decree *value = swarm->nodes[place].folder.cached.value;
        good &= slot_of(value) <= swarm->slot || outlasts(swarm, value, lost);
    }
    return good;
}

bool swarm_is_doomed(const struct swarm *swarm)
{
    return !survives(swarm, swarm->banished);
}

static void empty_folder(struct node *node)
{
    struct swarm *swarm = node->swarm;
    uint32_t bit = 1U << node->place;
    /* Founders that have all forgotten the swarm found another, if no peer tells them in time. */
    bool remembered = swarm->slot == 0 || !node->role->founder;
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        const struct node *other = &swarm->nodes[place];
        remembered |= other != node && other->role->founder && other->folder.synced.decided != NULL;
    }
    if (!remembered || !survives(swarm, swarm->banished | bit)) {
        return;
    }
    actor_end(&node->actor, "killed, and its folder emptied");
    for (size_t i = 0; swarm->slot == 0 && i < swarm->poll_count; i++) {
        swarm->polls[i].orphaned = true;
    }
    if (swarm->slot == 0 && node->folder.synced.promised > 0) {
        swarm_meet(swarm, TRAP_EMPTIED_FOUNDER);
    }
    if (swarm->slot > 0 && decree_has_voter(swarm_decree(swarm), node)) {
        swarm->emptied |= bit;
    }
    folder_make(node);
}

/* Now and then for good, if the default quorum and the voters can do without it. */
static void revoke(struct node *node, struct node *by)
{
    struct swarm *swarm = node->swarm;
    const struct rules *rules = &swarm->scenario.rules;
    uint32_t bit = 1U << node->place;
    if (by == node || by->revoked || node->role->observer) {
        return;
    }
    uint32_t others = 0;
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        others += place != node->place && !swarm->nodes[place].role->walled;
    }
    if (world_chance(&swarm->world, 400) && swarm->banished == 0 && swarm->next_round > 0 &&
        rules->quorum == 0 && rules->sites > 2 && others > 0 && survives(swarm, bit)) {
        TRACE(&swarm->admin, "for good");
        swarm->banished = bit;
    }
    node->revoked = true;
    swarm->ever_revoked |= bit;
    node_bar(by, node->place, node->serial + 1);
    node_settle(by);
}

static void cut(struct node *from, uint32_t to, int64_t until_ms)
{
    from->cut_until_ms[to] = until_ms > from->cut_until_ms[to] ? until_ms : from->cut_until_ms[to];
}

/* Between the places of `side` and those of `other`, in one direction or in both. */
static void split(struct swarm *swarm, uint32_t side, uint32_t other)
{
    struct world *world = &swarm->world;
    int64_t until_ms = world->now_ms + world_between(world, 100, 30000);
    bool both_ways = world_chance(world, 600);
    TRACE(&swarm->admin, "cuts %03x from %03x%s until %.3f", side, other,
          both_ways ? "" : ", one way", (double)until_ms / 1000);
    for (uint32_t a = 0; a < swarm->scenario.places; a++) {
        for (uint32_t b = 0; b < swarm->scenario.places; b++) {
            if ((side >> a & other >> b & 1) != 0) {
                cut(&swarm->nodes[a], b, until_ms);
                cut(&swarm->nodes[b], a, both_ways ? until_ms : 0);
            }
        }
    }
}

/* The places of `dark` lose their power too. */
static void blackout(struct swarm *swarm, uint32_t dark)
{
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        node_kill(&swarm->nodes[place], dark >> place & 1);
    }
}

/* Everyone crashes. The others are back first, but some cannot promise yet, so the next proposer
 * may need the promise of this peer, which then does not hand over its blobs. */
static void strand_value(struct node *node)
{
    struct swarm *swarm = node->swarm;
    struct world *world = &swarm->world;
    TRACE(&swarm->admin, "strands the value of %s", node->name);
    blackout(swarm, 0);
    const struct decree *last = node->life.saved.decided;
    uint32_t spared = decree_voter_count(last) / 2;
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        struct node *other = &swarm->nodes[place];
        other->return_ms = world->now_ms;
        if (other != node && decree_has_voter(last, other) && spared > 0) {
            spared--;
        } else if (other != node) {
            other->disk.full_until_ms = world->now_ms + world_between(world, 1000, 5000);
        }
    }
    node->return_ms += world_between(world, 500, 2000);
    node->choked_until_ms = world->now_ms + world_between(world, 2000, 8000);
}

/* The worst moment: a value that only this peer may hold. */
void mishap_after_vote(struct node *node)
{
    struct world *world = node->actor.world;
    const struct habits *habits = &node->swarm->scenario.habits;
    const struct decree *value = node->life.saved.value;
    if (value->kind == DECREE_ROUND && value->slot > node->swarm->slot &&
        world_chance(world, habits->strand)) {
        strand_value(node);
    } else if (!world_chance(world, habits->mid_vote)) {
        return;
    } else if (world_chance(world, 300)) {
        blackout(node->swarm, 0);
    } else if (world_chance(world, 400)) {
        split(node->swarm, 1U << node->place, ~(1U << node->place));
    } else if (world_chance(world, 500)) {
        node_kill(node, false);
    } else {
        node->actor.fuse = (uint32_t)world_between(world, 1, 12);
    }
}

static struct node *draw_node(struct swarm *swarm)
{
    return &swarm->nodes[world_between(&swarm->world, 0, swarm->scenario.places - 1)];
}

/* A link that is down for about SILENCE_MS makes one end give the other up, but not both. */
void mishap_in_plan(struct node *node)
{
    struct swarm *swarm = node->swarm;
    struct world *world = &swarm->world;
    if (!world_chance(world, swarm->scenario.habits.mid_plan)) {
        return;
    }
    if (world_chance(world, 500)) {
        node->actor.fuse = (uint32_t)world_between(world, 1, 20);
        return;
    }
    struct node *other = draw_node(swarm);
    int64_t until_ms = world->now_ms + world_between(world, SILENCE_MS / 3, SILENCE_MS + 2000);
    TRACE(&swarm->admin, "cuts %s from %s until %.3f", other->name, node->name,
          (double)until_ms / 1000);
    cut(other, node->place, until_ms);
}

static void strike(struct swarm *swarm, enum mishap mishap, struct node *node)
{
    struct world *world = &swarm->world;
    uint32_t side = (uint32_t)rng_next(&world->rng);
    switch (mishap) {
    case MISHAP_CRASH:
        node->actor.fuse = (uint32_t)world_between(world, 1, 60);
        break;
    case MISHAP_CUT_POWER:
        node_kill(node, true);
        break;
    case MISHAP_BLACKOUT:
        blackout(swarm, side);
        break;
    case MISHAP_SHUT_DOWN:
        trainer_fail(node, STATUS_CANCELLED, "was shut down");
        break;
    case MISHAP_ISOLATE:
        host_part(world, &node->host);
        break;
    case MISHAP_SPLIT:
        split(swarm, side & 0xfff, ~side & 0xfff);
        break;
    case MISHAP_CUT_LINK:
        split(swarm, 1U << node->place, 1U << draw_node(swarm)->place);
        break;
    case MISHAP_CHOKE:
        node->choked_until_ms = world->now_ms + world_between(world, 100, 15000);
        break;
    case MISHAP_FILL_DISK:
        node->disk.full_until_ms = world->now_ms + world_between(world, 100, 15000);
        break;
    case MISHAP_EMPTY_FOLDER:
        empty_folder(node);
        break;
    case MISHAP_MOVE:
        if (swarm->slot > 0 && !node->role->walled) {
            node_kill(node, false);
            swarm->moved = true;
            (void)snprintf(node->address, sizeof node->address, "%s:%u", node->name,
                           2 + side % 60000);
        }
        break;
    case MISHAP_STOP:
        swarm->ever_stopped = true;
        node_step(node, (struct peer_event){.kind = PEER_STOP});
        break;
    default:
        revoke(node, draw_node(swarm));
        break;
    }
    node_settle(node);
}

static void on_mishap(struct actor *actor, void *parcel)
{
    static const char *const names[MISHAP_COUNT] = {
        "crash", "cut the power", "blackout",     "shut down", "isolate", "split", "cut link",
        "choke", "fill the disk", "empty folder", "move",      "stop",    "revoke"};
    struct swarm *swarm = (struct swarm *)actor->world;
    const struct scenario *scenario = &swarm->scenario;
    (void)parcel;
    if (swarm->healed_ms != TIME_NEVER) {
        return;
    }
    enum mishap mishap = (enum mishap)world_between(actor->world, 0, MISHAP_COUNT - 1);
    while ((scenario->mishaps >> mishap & 1) == 0) {
        mishap = (mishap + 1) % MISHAP_COUNT;
    }
    struct node *node = draw_node(swarm);
    TRACE(actor, "%s (%s)", names[mishap], node->name);
    strike(swarm, mishap, node);
    actor_after(actor, world_between(actor->world, 1, 2 * scenario->mishap_every_ms), on_mishap,
                NULL, 0);
}

void mishaps_start(struct swarm *swarm)
{
    if (swarm->scenario.mishaps != 0) {
        int64_t first_ms = world_between(&swarm->world, 0, swarm->scenario.mishap_every_ms);
        actor_after(&swarm->admin, first_ms, on_mishap, NULL, 0);
    }
}
