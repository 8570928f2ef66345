/* The test keeps its own tally of what is on the disks. A value is chosen once a majority of the
 * last decree's voters have synced it in one ballot, or every founder if it is the first. No peer
 * may take anything else for decided. */
#include <string.h>

#include "base/array.h"
#include "swarm.h"

bool decree_has_voter(const struct decree *decree, const struct node *node)
{
    const struct decree_peer *peer = decree_find(decree, node->name);
    return peer != NULL && peer->voter && peer->process.folder == node->folder.owner.folder;
}

uint32_t decree_voter_count(const struct decree *decree)
{
    uint32_t count = 0;
    for (size_t i = 0; i < decree->peer_count; i++) {
        count += decree->peers[i].voter;
    }
    return count;
}

void check_blobs_held(const struct node *node, const struct decree *decree, const char *doing)
{
    struct blob_ref refs[DECREE_BLOBS];
    for (size_t i = decree != NULL ? decree_blobs(decree, refs) : 0; i-- > 0;) {
        CHECK(&node->actor, shelf_find(&node->folder.stored, &refs[i]) != NULL,
              "%s without a blob of decree %u", doing, (unsigned)decree->slot);
    }
}

static void check_chosen(const struct node *node, const struct decree *decree)
{
    const struct swarm *swarm = node->swarm;
    if (decree == NULL) {
        return;
    }
    CHECK(&node->actor, decree->slot <= swarm->slot,
          "takes decree %u for decided, but no majority of its voters holds it",
          (unsigned)decree->slot);
    CHECK(&node->actor, digest_equal(&decree->id, &swarm->chosen[decree->slot].id),
          "decides another decree for slot %u than the voters chose", (unsigned)decree->slot);
}

static void check_adoption(const struct node *node, const struct poll *chosen,
                           const struct poll *poll)
{
    CHECK(&node->actor,
          poll->ballot < chosen->ballot || poll->orphaned || digest_equal(&poll->id, &chosen->id),
          "slot %u has a chosen value, and a higher ballot proposes another", (unsigned)poll->slot);
}

static uint32_t majority_for(const struct swarm *swarm, uint64_t slot)
{
    return slot > 1 ? decree_voter_count(swarm->chosen[slot - 1].value) / 2 + 1
                    : swarm->scenario.rules.sites;
}

static uint64_t *promises_for(const struct node *node, uint64_t slot)
{
    struct swarm *swarm = node->swarm;
    CHECK(&node->actor,
          array_reserve((void *)&swarm->promises, &swarm->promise_capacity, slot + 1,
                        sizeof *swarm->promises),
          "out of memory");
    while (swarm->promise_count <= slot) {
        memset(swarm->promises[swarm->promise_count++], 0, sizeof *swarm->promises);
    }
    return swarm->promises[slot];
}

/* The rule that makes Paxos safe, which a bug breaks far more often than it forks a run: some
 * majority has promised the ballot, and has accepted nothing before it, or this value last. */
static void check_grounds(const struct node *node, const struct poll *proposal)
{
    const struct swarm *swarm = node->swarm;
    const uint64_t *promises = promises_for(node, proposal->slot);
    uint64_t latest[MOST_PLACES] = {0}; /* The ballot that each has accepted last before. */
    uint64_t allowed = 0;               /* The highest of them that had this value. */
    for (size_t i = 0; i < swarm->poll_count; i++) {
        const struct poll *poll = &swarm->polls[i];
        if (poll->slot != proposal->slot || poll->ballot >= proposal->ballot) {
            continue;
        }
        for (uint32_t place = 0; place < swarm->scenario.places; place++) {
            if ((poll->accepted_by >> place & 1) == 0 || promises[place] < proposal->ballot) {
                continue;
            }
            latest[place] = poll->ballot > latest[place] ? poll->ballot : latest[place];
            if (poll->ballot > allowed && digest_equal(&poll->id, &proposal->id)) {
                allowed = poll->ballot;
            }
        }
    }
    uint32_t promisers = 0;
    uint32_t agreeing = 0;
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        promisers += promises[place] >= proposal->ballot;
        agreeing += promises[place] >= proposal->ballot && latest[place] <= allowed;
    }
    uint32_t majority = majority_for(swarm, proposal->slot);
    CHECK(&node->actor, promisers >= majority, "proposes without the promises of a majority");
    CHECK(&node->actor, agreeing >= majority,
          "proposes another value than the highest that its promisers have accepted");
}

static struct poll *poll_of(struct node *node, uint64_t slot, uint64_t ballot,
                            const struct digest *id)
{
    struct swarm *swarm = node->swarm;
    for (size_t i = swarm->poll_count; i-- > 0;) {
        struct poll *poll = &swarm->polls[i];
        bool same = digest_equal(&poll->id, id);
        if (poll->slot == slot && poll->ballot == ballot) {
            if (same) {
                return poll;
            }
            CHECK(&node->actor, poll->orphaned, "ballot %u of slot %u has two values",
                  (unsigned)ballot, (unsigned)slot);
        }
    }
    CHECK(&node->actor,
          array_reserve(&swarm->polls, &swarm->poll_capacity, swarm->poll_count + 1,
                        sizeof *swarm->polls),
          "out of memory");
    for (size_t i = 0; i < swarm->poll_count; i++) {
        const struct poll *other = &swarm->polls[i];
        if (other->slot == slot && other->accepted_by != 0 && digest_equal(&other->id, id)) {
            swarm_meet(swarm, TRAP_ADOPTED);
        }
    }
    struct poll *poll = &swarm->polls[swarm->poll_count++];
    *poll = (struct poll){.slot = slot, .ballot = ballot, .id = *id};
    if (slot > 1 || swarm->folders == swarm->scenario.places) {
        check_grounds(node, poll); /* Founders that lose their folders forget their votes. */
    }
    if (slot <= swarm->slot) {
        check_adoption(node, &swarm->chosen[slot], poll);
    }
    return poll;
}

static void choose(struct node *node, const struct poll *poll)
{
    struct swarm *swarm = node->swarm;
    TRACE(&node->actor, "CHOOSES decree %u of kind %d, at round %u, with %u voters",
          (unsigned)poll->slot, poll->value->kind, poll->value->run.round,
          decree_voter_count(poll->value));
    for (size_t i = 0; i < swarm->poll_count; i++) {
        const struct poll *other = &swarm->polls[i];
        if (other->slot == poll->slot) {
            check_adoption(node, poll, other);
            if (other->accepted_by != 0 && !digest_equal(&other->id, &poll->id)) {
                swarm_meet(swarm, TRAP_RIVAL_VALUES);
            }
        }
    }
    check_decree(node, swarm_decree(swarm), poll->value);
    CHECK(&node->actor,
          array_reserve(&swarm->chosen, &swarm->chosen_capacity, poll->slot + 1,
                        sizeof *swarm->chosen),
          "out of memory");
    swarm->slot = poll->slot;
    swarm->chosen[swarm->slot] = *poll;
}

void check_synced(struct node *node)
{
    struct swarm *swarm = node->swarm;
    const struct votes *votes = &node->folder.synced;
    const struct decree *before = votes->decided;
    if (!(before != NULL ? decree_has_voter(before, node) : node->role->founder)) {
        CHECK(&node->actor, votes->promised == 0, "votes though its folder is not that of a voter");
        return;
    }
    promises_for(node, slot_of(before) + 1)[node->place] = votes->promised;
    if (votes->value == NULL) {
        return;
    }
    struct poll *poll = poll_of(node, votes->value->slot, votes->accepted, &votes->value->id);
    poll->value = votes->value;
    poll->accepted_by |= 1U << node->place;
    if ((uint32_t)__builtin_popcount(poll->accepted_by) < majority_for(swarm, poll->slot)) {
        return;
    }
    if (poll->slot > swarm->slot) {
        choose(node, poll);
    }
    check_chosen(node, poll->value);
}

void check_save(struct node *node, const struct votes *votes)
{
    const struct actor *actor = &node->actor;
    const struct votes *last = &node->life.saved;
    uint64_t slot = slot_of(votes->decided);
    TRACE(actor, "saves slot %u, promised %u, accepted %u, value %02x%s", (unsigned)slot,
          (unsigned)votes->promised, (unsigned)votes->accepted,
          votes->value != NULL ? votes->value->id.bytes[0] : 0,
          votes->concluded ? ", concluded" : "");
    check_chosen(node, votes->decided);
    check_blobs_held(node, votes->decided, "saves a decision");
    check_blobs_held(node, votes->value, "accepts");
    CHECK(actor, slot >= slot_of(last->decided), "goes back to slot %u", (unsigned)slot);
    CHECK(actor,
          (votes->value != NULL) == (votes->accepted > 0) && votes->accepted <= votes->promised,
          "saves votes that make no sense");
    CHECK(actor, votes->value == NULL || votes->value->slot == slot + 1,
          "accepts a value without holding the decision before it");
    CHECK(actor, !votes->concluded || (slot > 0 && votes->decided->kind == DECREE_ENDING),
          "concludes a run that has not ended");
    if (slot == slot_of(last->decided)) {
        CHECK(actor, votes->promised >= last->promised && votes->accepted >= last->accepted,
              "takes back a vote");
        CHECK(actor, votes->accepted == last->accepted || votes->accepted >= last->promised,
              "accepts below its promise");
    }
}

static void check_proposal(struct node *node, const struct bulletin *bulletin)
{
    struct life *life = &node->life;
    const struct digest none = {0};
    if (life->lacked.size > 0 && bulletin->ballot > life->ballot && life->ballot > 0 &&
        shelf_find(&node->folder.stored, &life->lacked) == NULL) {
        swarm_meet(node->swarm, TRAP_VALUE_OUT_OF_REACH);
    }
    life->lacked = bulletin->ballot == life->ballot ? life->lacked : (struct blob_ref){0};
    life->ballot = bulletin->ballot;
    if (bulletin->ballot > 0 && !digest_equal(&bulletin->value_id, &none)) {
        poll_of(node, bulletin->slot + 1, bulletin->ballot, &bulletin->value_id);
    }
}

void check_bulletin(struct node *node, uint32_t to, const struct bulletin *bulletin)
{
    const struct actor *actor = &node->actor;
    const struct votes *disk = &node->folder.synced;
    struct life *life = &node->life;
    CHECK(actor, bulletin->sequence > life->sequences[to], "numbers its bulletins out of order");
    life->sequences[to] = bulletin->sequence;
    CHECK(actor, bulletin->slot == slot_of(disk->decided), "shows slot %u, but its disk has %u",
          (unsigned)bulletin->slot, (unsigned)slot_of(disk->decided));
    CHECK(actor, bulletin->known <= node->swarm->slot,
          "announces decree %u, but no majority of its voters holds it", (unsigned)bulletin->known);
    check_chosen(node, bulletin->decided);
    CHECK(actor, bulletin->promised <= disk->promised, "shows a promise that is not on its disk");
    CHECK(actor,
          bulletin->accepted == disk->accepted &&
              (disk->value == NULL || bulletin->leads ||
               digest_equal(&bulletin->value_id, &disk->value->id)),
          "shows another acceptance than is on its disk");
    check_proposal(node, bulletin);
}

/* Only counts the traps. */
void check_heard(struct node *node, const struct bulletin *bulletin)
{
    struct swarm *swarm = node->swarm;
    if (!bulletin->leads && bulletin->value != NULL && bulletin->promised == node->life.ballot) {
        node->life.lacked = bulletin->value->run.model.weights;
    }
    if (bulletin->ballot == 0 || bulletin->slot == 0 || bulletin->slot > swarm->slot) {
        return;
    }
    const struct decree *decree = swarm->chosen[bulletin->slot].value;
    if (decree_has_voter(decree, node)) {
        if (bulletin->slot > 1 && slot_of(node->life.saved.decided) < bulletin->slot &&
            !decree_has_voter(swarm->chosen[bulletin->slot - 1].value, node)) {
            swarm_meet(swarm, TRAP_NEW_VOTER_BEHIND);
        }
    } else if (decree_find(decree, node->name) != NULL && decree_find(decree, node->name)->voter) {
        swarm_meet(swarm, TRAP_EMPTIED_VOTER);
    }
}
