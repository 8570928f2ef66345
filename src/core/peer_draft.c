#include <stdlib.h>
#include <string.h>

#include "core/peer_state.h"

enum { FEWEST_VOTERS = 3, METRIC_BYTES = 32 };

static bool has_new_folder(const struct contact *contact, const struct decree_peer *entry)
{
    return contact->alive && contact->said.from.folder != entry->process.folder;
}

/* Its site must have been admitted, so that a peer with the wrong model, which leaves at once,
 * never becomes a voter. */
static bool could_vote(const struct peer *core, const struct contact *contact)
{
    const struct checkpoint *run = &core->saved.decided->run;
    if (!contact_follows_us(contact) || !contact->dialled || contact->said.address[0] == '\0' ||
        contact->said.next_round != core->self->said.next_round) {
        return false;
    }
    return decree_member(core->saved.decided, contact->name) != NULL ||
           (!run->started && contact->founder != NO_INDEX);
}

/* A voter that cannot be dialled can vote, but neither propose nor hand out a model. Like a dead
 * one, it only keeps a seat that would be empty. */
enum merit { MERIT_LIVE_VOTER, MERIT_CANDIDATE, MERIT_WALLED_VOTER, MERIT_DEAD_VOTER, MERIT_NONE };

static bool is_walled(const struct peer *core, const struct contact *contact)
{
    int64_t since_ms = contact->first_heard_ms > contact->answered_ms ? contact->first_heard_ms
                                                                      : contact->answered_ms;
    return contact->alive && !contact->dialled && core->now_ms - since_ms >= SILENCE_MS;
}

static enum merit merit_of(const struct peer *core, const struct contact *contact)
{
    if (contact->place == NO_INDEX || contact->revoked) {
        return MERIT_NONE;
    }
    const struct decree_peer *entry = &core->saved.decided->peers[contact->place];
    if (entry->voter && !has_new_folder(contact, entry)) {
        return contact->dead ? MERIT_DEAD_VOTER
                             : (is_walled(core, contact) ? MERIT_WALLED_VOTER : MERIT_LIVE_VOTER);
    }
    return could_vote(core, contact) ? MERIT_CANDIDATE : MERIT_NONE;
}

/* Marks the next voters by their places, and says whether any is new or has gone.
 *
 * An even number tolerates no more losses than the odd one below, and needs as many votes as the
 * odd one above. So a seat is added only together with another, and a dead voter keeps its seat
 * where that costs nothing, since it may come back. */
static bool choose_voters(const struct peer *core, bool chosen[LIMIT_PEERS])
{
    uint8_t merits[LIMIT_PEERS];
    size_t places = core->saved.decided->peer_count;
    uint32_t live = 0;
    memset(merits, MERIT_NONE, places);
    memset(chosen, 0, places);
    for (uint32_t i = 0; i < core->contact_count; i++) {
        enum merit merit = merit_of(core, core->contacts[i]);
        if (merit != MERIT_NONE) {
            merits[core->contacts[i]->place] = (uint8_t)merit;
            live += merit <= MERIT_CANDIDATE && live < LIMIT_VOTERS;
        }
    }
    uint32_t seats = core->voter_count;
    if (live > seats) {
        seats = (live - 1) | 1;
    } else if ((live | 1) < seats && seats > FEWEST_VOTERS) {
        seats = live > FEWEST_VOTERS ? live | 1 : FEWEST_VOTERS;
    }
    bool changed = false;
    uint32_t filled = 0;
    for (unsigned merit = 0; merit < MERIT_NONE; merit++) {
        for (size_t place = 0; place < places && filled < seats; place++) {
            if (merits[place] == merit) {
                chosen[place] = true;
                changed |= merit == MERIT_CANDIDATE;
                filled++;
            }
        }
    }
    return changed || filled != core->voter_count;
}

bool draft_is_needed(struct peer *core)
{
    const struct decree *last = core->saved.decided;
    if (last == NULL) {
        return true;
    }
    for (uint32_t i = 0; i < core->contact_count; i++) {
        const struct contact *contact = core->contacts[i];
        if (contact_follows_us(contact) &&
            (contact->place == NO_INDEX
                 ? last->peer_count < LIMIT_PEERS
                 : strcmp(last->peers[contact->place].address, contact->said.address) != 0)) {
            return true;
        }
    }
    bool chosen[LIMIT_PEERS];
    return choose_voters(core, chosen);
}

static void describe(const struct contact *contact, struct decree_peer *entry)
{
    text_copy(entry->name, sizeof entry->name, contact->name);
    text_copy(entry->address, sizeof entry->address, contact->said.address);
    entry->process = contact->said.from;
}

/* Of too many founders, those that can be dialled come first. */
static void choose_first_voters(const struct peer *core, bool chosen[LIMIT_PEERS])
{
    uint32_t filled = 1;
    memset(chosen, 0, core->founder_count);
    chosen[core->self->founder] = true;
    for (int dialled = 1; dialled >= 0; dialled--) {
        for (uint32_t i = 0; i < core->voter_count && filled < LIMIT_VOTERS; i++) {
            const struct contact *founder = core->voters[i];
            if (founder != core->self && founder->dialled == dialled) {
                chosen[founder->founder] = true;
                filled++;
            }
        }
    }
}

static size_t list_peers(const struct peer *core, struct decree_peer *peers)
{
    const struct decree *last = core->saved.decided;
    size_t count = last != NULL ? last->peer_count : core->founder_count;
    bool chosen[LIMIT_PEERS];
    if (last != NULL) {
        memcpy(peers, last->peers, count * sizeof *peers);
        choose_voters(core, chosen);
    } else {
        choose_first_voters(core, chosen);
    }
    for (uint32_t i = 0; i < core->contact_count; i++) {
        const struct contact *contact = core->contacts[i];
        uint32_t place = last != NULL ? contact->place : contact->founder;
        if (place != NO_INDEX) {
            peers[place].voter = chosen[place];
        } else if (contact_is_active(contact) && count < LIMIT_PEERS) {
            place = (uint32_t)count++;
        }
        if (place != NO_INDEX && (contact->alive || last == NULL)) {
            describe(contact, &peers[place]);
        }
    }
    return count;
}

/* Both lists end up as one, in name order. */
static size_t merge_members(struct member_record *members, size_t count,
                            const struct member_changes *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        const struct member_record *change = &changes->items[i];
        size_t at = 0;
        while (at < count && strcmp(members[at].name, change->name) < 0) {
            at++;
        }
        if (at == count || strcmp(members[at].name, change->name) != 0) {
            memmove(members + at + 1, members + at, (count++ - at) * sizeof *members);
        }
        members[at] = *change;
    }
    return count;
}

static struct member_changes
take_write(const struct peer *core, const struct coordinator_action *write, struct decree *draft)
{
    if (write->kind == ACTION_COMMIT) {
        draft->kind = DECREE_ROUND;
        draft->run.started = true;
        draft->run.round = write->round->number;
        draft->run.model = core->work.model;
        draft->run.memory = write->round->memory;
        draft->plan = core->work.plan->id;
        draft->tally = write->round->updates;
        draft->took_ms = write->round->took_ms + core->now_ms - core->chair.write_ms;
        draft->evaluation_follows = write->evaluation_follows;
        return write->round->members;
    }
    if (write->kind == ACTION_RECORD_EVALUATION) {
        draft->kind = DECREE_EVALUATION;
        draft->tally = write->evaluation->evaluations;
        draft->run.standing = write->evaluation->standing;
        if (draft->run.standing.best_round == draft->run.round) {
            draft->best = draft->run.model.weights;
        }
        return (struct member_changes){0};
    }
    draft->kind = DECREE_ENDING;
    draft->ending = write->ending->state;
    draft->reason = write->ending->reason;
    return write->ending->members;
}

/* `items` has room for the tally's. */
static void fit_tally(struct tally *tally, struct contribution *items)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < tally->count; i++) {
        items[i] = tally->items[i];
        for (size_t m = 0; m < items[i].metrics->count; m++) {
            bytes += strlen(items[i].metrics->items[m].name) + METRIC_BYTES;
        }
        items[i].metrics = NULL;
    }
    if (bytes > LIMIT_DECREE_METRICS_BYTES) {
        tally->items = items;
    }
}

/* For a job whose `rounds` has been raised, as the coordinator's own record would be. */
static void reopen(const struct peer *core, struct decree *draft, struct member_record *members)
{
    uint32_t patience = core->rules.best.patience;
    if (patience > 0 && draft->run.standing.misses >= patience) {
        draft->run.standing.misses = 0;
    }
    for (size_t i = 0; i < draft->run.members.count; i++) {
        members[i].left = false;
    }
}

const struct decree *draft_decree(struct peer *core, const struct coordinator_action *write)
{
    const struct decree *last = core->saved.decided;
    struct decree draft = {.slot = slot_of(last) + 1,
                           .id = peer_new_id(core),
                           .job = core->self->said.job,
                           .rounds = core->rules.rounds};
    draft.origin = last != NULL ? last->origin : draft.id;
    if (last != NULL) {
        draft.run = last->run;
        draft.plan = last->plan;
        draft.best = last->best;
    }
    /* Every member and every peer is a contact. */
    struct decree_peer *peers = peer_allocate(core, core->contact_count, sizeof *peers);
    struct member_record *members = peer_allocate(core, core->contact_count, sizeof *members);
    struct contribution *items = peer_allocate(core, core->contact_count, sizeof *items);
    const struct decree *decree = NULL;
    if (peers != NULL && members != NULL && items != NULL) {
        draft.peer_count = list_peers(core, peers);
        draft.peers = peers;
        size_t count = merge_members(members, 0, &draft.run.members);
        if (last != NULL && core->rules.rounds > last->rounds) {
            reopen(core, &draft, members);
        }
        if (write != NULL) {
            struct member_changes changes = take_write(core, write, &draft);
            count = merge_members(members, count, &changes);
            fit_tally(&draft.tally, items);
        }
        draft.run.members = (struct member_changes){members, count};
        decree = peer_check(core, decree_create(&draft));
    }
    free(items);
    free(members);
    free(peers);
    return decree;
}
