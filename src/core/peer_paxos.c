/* Single-decree Paxos for the slot after the last saved decree, among the voters that it names. A
 * voter's bulletin shows only its saved votes, so every promise and acceptance that anyone counts
 * is durable. */
#include <assert.h>

#include "core/peer_state.h"

enum {
    RANKS = 1 << 16, /* A ballot is a count times this, plus its proposer's place. */
    BALKED_MS = 30000,
};

void paxos_abandon(struct peer *core)
{
    core->phase = BALLOT_NONE;
    core->self->said.ballot = 0;
    decree_replace(&core->proposal, NULL);
}

void paxos_learn(struct peer *core, const struct decree *decree)
{
    /* A peer that is heard has the last word on its own address, and so has an invite until the
     * swarm tells of a change. */
    for (size_t i = 0; i < decree->peer_count; i++) {
        const struct decree_peer *entry = &decree->peers[i];
        const struct decree_peer *before =
            core->known != NULL && i < core->known->peer_count ? &core->known->peers[i] : NULL;
        struct contact *contact = contact_find_or_add(core, entry->name);
        if (contact != NULL && !contact->alive &&
            (before == NULL || !process_equal(&before->process, &entry->process)) &&
            (before != NULL || contact->address[0] == '\0')) {
            contact_set_address(core, contact, entry->address);
        }
    }
    if (decree->kind != DECREE_PEERS || next_round_of(decree) != next_round_of(core->known)) {
        core->progress_ms = core->now_ms;
    }
    decree_replace(&core->known, decree);
    core->self->said.known = decree->slot;
    core->self->said.origin = decree->origin;
    if (slot_of(core->proposal) <= decree->slot) {
        paxos_abandon(core);
    }
    core->moved = true;
}

static void accept(struct peer *core, uint64_t ballot)
{
    assert(ballot >= core->wanted.promised && holdings_cover(core, core->proposal));
    core->wanted.promised = core->wanted.accepted = ballot;
    decree_replace(&core->wanted.value, core->proposal);
    core->moved = true;
}

static bool may_vote(const struct peer *core)
{
    if (core->wanted.decided == NULL) {
        return core->self->founder != NO_INDEX;
    }
    const struct decree_peer *entry = decree_find(core->wanted.decided, core->self->name);
    return entry != NULL && entry->voter && entry->process.folder == core->self->said.from.folder;
}

static void vote(struct peer *core, const struct bulletin *leader)
{
    if (leader->value != NULL && leader->value->slot > slot_of(core->known)) {
        decree_replace(&core->proposal, leader->value);
    }
    if (core->proposal != NULL && !digest_equal(&core->proposal->id, &leader->value_id)) {
        decree_replace(&core->proposal, NULL);
    }
    /* Only a peer that holds the previous decree knows whether it is a voter. */
    if (leader->ballot == 0 || leader->ballot < core->wanted.promised ||
        leader->slot != slot_of(core->wanted.decided) || !may_vote(core)) {
        return;
    }
    core->wanted.promised = leader->ballot;
    if (core->proposal != NULL && core->wanted.accepted < leader->ballot &&
        holdings_cover(core, core->proposal)) {
        accept(core, leader->ballot);
    }
}

/* Whether its bulletin tells of its votes on our slot. One that leads tells of its proposal. */
static bool is_acceptor(const struct peer *core, const struct contact *voter)
{
    return voter != core->self && election_is_voter(core, voter) && !voter->said.leads &&
           voter->said.slot == core->self->said.slot;
}

static void tell_voters(struct peer *core)
{
    for (uint32_t i = 0; i < core->voter_count; i++) {
        core->voters[i]->news = true;
    }
    core->moved = true;
}

static void start_ballot(struct peer *core)
{
    uint64_t highest = core->wanted.promised;
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct contact *voter = core->voters[i];
        if (is_acceptor(core, voter) && voter->said.promised > highest) {
            highest = voter->said.promised;
        }
    }
    uint32_t place = core->saved.decided != NULL ? core->self->place : core->self->founder;
    paxos_abandon(core);
    core->phase = BALLOT_PREPARING;
    core->wanted.promised = core->self->said.ballot = (highest / RANKS + 1) * RANKS + place;
    tell_voters(core);
}

static bool is_preempted(const struct peer *core)
{
    uint64_t ballot = core->self->said.ballot;
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct bulletin *said = &core->voters[i]->said;
        if (!is_acceptor(core, core->voters[i]) || !contact_follows_us(core->voters[i])) {
            continue;
        }
        /* The second can only come of a founder that has lost its folder, and so its ballots. */
        if (said->promised > ballot ||
            (said->accepted == ballot &&
             (core->proposal == NULL || !digest_equal(&said->value_id, &core->proposal->id)))) {
            return true;
        }
    }
    return false;
}

/* Whether a majority is left without the voters that could not hand over their value. */
static bool can_do_without_balked(const struct peer *core)
{
    uint32_t willing = 0;
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct contact *voter = core->voters[i];
        willing += election_is_voter(core, voter) && contact_follows_us(voter) &&
                   core->now_ms >= voter->balked_until_ms;
    }
    return willing >= core->majority;
}

/* This peer's own promise must be among them, or after a crash it could use the ballot again. */
static void count_promises(struct peer *core)
{
    uint64_t ballot = core->self->said.ballot;
    if (core->saved.promised != ballot) {
        return;
    }
    bool choosy = can_do_without_balked(core);
    uint32_t promises = 1;
    uint64_t highest = core->saved.accepted;
    const struct decree *value = core->saved.value;
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct contact *voter = core->voters[i];
        const struct bulletin *said = &voter->said;
        if (!is_acceptor(core, voter) || !voter->alive || said->promised != ballot ||
            (said->accepted > 0 && said->value == NULL) ||
            (choosy && core->now_ms < voter->balked_until_ms)) {
            continue;
        }
        promises++;
        if (said->accepted > highest) {
            highest = said->accepted;
            value = said->value;
        }
    }
    if (promises >= core->majority) {
        /* Until they hear of it, these send their value in place of their site's report. */
        for (uint32_t i = 0; i < core->voter_count; i++) {
            core->voters[i]->news |= core->voters[i]->said.accepted > 0;
        }
        decree_replace(&core->proposal, value);
        core->phase = value != NULL ? BALLOT_ADOPTING : BALLOT_OPEN;
        core->moved = true;
    }
}

void paxos_propose(struct peer *core, const struct decree *decree)
{
    assert(core->phase == BALLOT_OPEN || decree == core->proposal);
    assert(decree->slot == core->self->said.slot + 1);
    decree_replace(&core->proposal, decree);
    core->phase = BALLOT_PROPOSING;
    accept(core, core->self->said.ballot);
    tell_voters(core);
}

/* The value may have been decided, so this ballot must not propose another. If a majority of other
 * voters has not accepted it, it was not. */
void paxos_on_unfetchable(struct peer *core)
{
    if (core->phase != BALLOT_ADOPTING) {
        return;
    }
    for (uint32_t i = 0; i < core->voter_count; i++) {
        struct contact *voter = core->voters[i];
        if (is_acceptor(core, voter) && digest_equal(&voter->said.value_id, &core->proposal->id)) {
            voter->balked_until_ms = core->now_ms + BALKED_MS;
        }
    }
    if (can_do_without_balked(core)) {
        start_ballot(core);
    } else {
        election_resign(core);
    }
}

static void count_acceptances(struct peer *core)
{
    uint64_t ballot = core->self->said.ballot;
    uint32_t acceptances = core->saved.accepted == ballot;
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct bulletin *said = &core->voters[i]->said;
        acceptances += is_acceptor(core, core->voters[i]) && said->accepted == ballot &&
                       digest_equal(&said->value_id, &core->proposal->id);
    }
    if (acceptances >= core->majority) {
        paxos_learn(core, core->proposal);
        contacts_tell_all(core);
    }
}

void paxos_advance(struct peer *core)
{
    if (core->leader != core->self) {
        if (core->leader != NULL) {
            vote(core, &core->leader->said);
        }
        return;
    }
    const struct bulletin *me = &core->self->said;
    if (me->slot < me->known || !election_has_leader(core)) {
        return;
    }
    /* Promises are collected at once, so that a value finds them waiting. */
    if (core->phase == BALLOT_NONE || is_preempted(core)) {
        start_ballot(core);
    } else if (core->phase == BALLOT_PREPARING) {
        count_promises(core);
    } else if (core->phase == BALLOT_ADOPTING && holdings_cover(core, core->proposal)) {
        paxos_propose(core, core->proposal);
    } else if (core->phase == BALLOT_PROPOSING) {
        count_acceptances(core);
    }
}
