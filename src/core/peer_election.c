/* Only Paxos keeps decisions safe. This keeps proposers from duelling: a voter starts a ballot only
 * while a majority follows it, and voters stay with a leader for as long as it answers. */
#include <assert.h>
#include <string.h>

#include "core/peer_state.h"

enum {
    RANK_MS = 400,   /* For each live voter whose name comes earlier. */
    CLAIM_MS = 4000, /* To win a majority, and then before claiming again. */
    /* A lone founder with an empty folder has nobody to ask whether the swarm exists. If it does,
     * its peers call within this time. */
    LONE_FOUNDER_MS = 2 * HEARTBEAT_MS + HEARTBEAT_MS / 2,
};

/* The first decree needs every founder, by name: it is what fixes their folders' ids. */
void election_seat_voters(struct peer *core)
{
    const struct decree *decree = core->saved.decided;
    core->voter_count = 0;
    for (uint32_t i = 0; i < core->contact_count; i++) {
        struct contact *contact = core->contacts[i];
        const struct decree_peer *entry = decree_find(decree, contact->name);
        contact->place =
            decree != NULL && entry != NULL ? (uint32_t)(entry - decree->peers) : NO_INDEX;
        if (decree == NULL ? contact->founder != NO_INDEX : entry != NULL && entry->voter) {
            core->voters[core->voter_count++] = contact;
        }
    }
    core->majority = decree == NULL ? core->voter_count : core->voter_count / 2 + 1;
}

/* A peer that has lost its folder has forgotten its votes, and is no longer the voter. */
bool election_is_voter(const struct peer *core, const struct contact *contact)
{
    if (core->saved.decided == NULL) {
        return contact->founder != NO_INDEX;
    }
    if (contact->place == NO_INDEX) {
        return false;
    }
    const struct decree_peer *entry = &core->saved.decided->peers[contact->place];
    return entry->voter && entry->process.folder == contact->said.from.folder;
}

bool election_has_leader(const struct peer *core)
{
    return core->leader != NULL && core->leader->said.outlook != NULL;
}

static void follow(struct peer *core, struct contact *leader)
{
    struct bulletin *me = &core->self->said;
    chair_dissolve(core);
    paxos_abandon(core);
    counted_release(me->outlook);
    me->outlook = NULL;
    me->leads = me->in_step = leader == core->self;
    me->follows = me->leads ? FOLLOWS_YOU : FOLLOWS_NOBODY;
    contacts_tell_leader(core);
    core->leader = leader;
    contacts_tell_leader(core);
    if (election_is_voter(core, core->self)) {
        contacts_tell_all(core);
    }
    core->backed_ms = core->now_ms;
    core->vacant_ms = TIME_NEVER;
    core->moved = true;
}

void election_resign(struct peer *core)
{
    if (core->leader != NULL) {
        contacts_tell_all(core);
        core->claim_ms = core->now_ms + CLAIM_MS;
        follow(core, NULL);
    }
}

/* Of two that claim to lead, the one with a majority wins. Otherwise a follower stays where it is,
 * and the later name gives way to the earlier. */
static bool outranks(const struct peer *core, const struct contact *a, const struct contact *b)
{
    if ((a->said.outlook != NULL) != (b->said.outlook != NULL)) {
        return a->said.outlook != NULL;
    }
    if (core->leader != core->self && (a == core->leader || b == core->leader)) {
        return a == core->leader;
    }
    return strcmp(a->name, b->name) < 0;
}

static struct contact *best_claimant(const struct peer *core)
{
    struct contact *best = NULL;
    for (uint32_t i = 0; i < core->contact_count; i++) {
        struct contact *contact = core->contacts[i];
        if (contact->said.leads && contact_is_active(contact) && contact->dialled &&
            (best == NULL || outranks(core, contact, best))) {
            best = contact;
        }
    }
    return best;
}

static bool is_fit_to_lead(const struct peer *core)
{
    return election_is_voter(core, core->self) && core->save != STEP_WAITING;
}

static void lead(struct peer *core)
{
    struct bulletin *me = &core->self->said;
    uint32_t backers = 0;
    for (uint32_t i = 0; i < core->voter_count; i++) {
        backers += election_is_voter(core, core->voters[i]) && contact_follows_us(core->voters[i]);
    }
    if (!is_fit_to_lead(core)) {
        election_resign(core);
    } else if (backers >= core->majority) {
        core->backed_ms = core->now_ms;
        if (me->outlook == NULL) {
            peer_log(core, LOG_INFO, core->self->name, "proposes from now on");
            outlook_publish(core);
            contacts_tell_all(core);
        }
    } else {
        counted_release(me->outlook);
        me->outlook = NULL;
        if (peer_is_due(core, core->backed_ms + CLAIM_MS)) {
            election_resign(core);
        }
    }
}

static void consider_claim(struct peer *core)
{
    uint32_t available = 1;
    uint32_t rank = 0;
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct contact *voter = core->voters[i];
        if (voter != core->self && election_is_voter(core, voter) && contact_is_active(voter)) {
            available += voter->said.dials_you && voter->said.follows != FOLLOWS_ANOTHER;
            rank += strcmp(voter->name, core->self->name) < 0;
        }
    }
    const struct bulletin *me = &core->self->said;
    bool alone = me->known == 0 && core->founder_count == 1;
    if (!is_fit_to_lead(core) || me->slot < me->known || available < core->majority ||
        !peer_is_due(core, core->claim_ms) ||
        (alone && !peer_is_due(core, core->started_ms + LONE_FOUNDER_MS))) {
        core->vacant_ms = TIME_NEVER;
        return;
    }
    if (core->vacant_ms == TIME_NEVER) {
        core->vacant_ms = core->now_ms;
    }
    if (peer_is_due(core, core->vacant_ms + (int64_t)rank * RANK_MS)) {
        follow(core, core->self);
    }
}

void election_advance(struct peer *core)
{
    struct contact *best = best_claimant(core);
    assert(core->self != NULL);
    if (best != core->leader) {
        follow(core, best);
    }
    struct bulletin *me = &core->self->said;
    if (core->leader == core->self) {
        lead(core);
    } else if (core->leader == NULL) {
        consider_claim(core);
    } else if (!me->in_step && me->next_round == next_round_of(core->known) &&
               me->known >= core->leader->said.known) {
        me->in_step = true;
        contacts_tell_leader(core);
    }
}
