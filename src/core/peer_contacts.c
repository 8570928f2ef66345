#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "core/peer_state.h"

/* A peer that nobody dials has to ask for news: often while things happen, and then less and less.
 */
enum { FIRST_POLL_MS = 10, SLOWEST_POLL_MS = 500, FIRST_RETRY_MS = 50 };

/* Peers that start together must find each other before a short run is over. */
enum { EAGER_RETRY_MS = 200, EAGER_FOR_MS = 30000 };

static struct contact *contact_find(const struct peer *core, const char *name)
{
    for (uint32_t i = 0; i < core->contact_count; i++) {
        if (strcmp(core->contacts[i]->name, name) == 0) {
            return core->contacts[i];
        }
    }
    return NULL;
}

struct contact *contact_find_or_add(struct peer *core, const char *name)
{
    struct contact *contact = contact_find(core, name);
    if (contact != NULL) {
        return contact;
    }
    contact = malloc(sizeof *contact);
    if (contact == NULL || !array_reserve((void *)&core->contacts, &core->contact_capacity,
                                          core->contact_count + 1, sizeof(struct contact *))) {
        free(contact);
        core->out_of_memory = true;
        return NULL;
    }
    *contact = (struct contact){.number = core->contact_count,
                                .founder = NO_INDEX,
                                .place = NO_INDEX,
                                .heard_ms = core->now_ms,
                                .contributor = NO_INDEX,
                                .reducer = NO_INDEX};
    text_copy(contact->name, sizeof contact->name, name);
    core->contacts[core->contact_count++] = contact;
    return contact;
}

void contact_destroy(struct contact *contact)
{
    bulletin_release(&contact->said);
    counted_release(contact->report);
    free(contact);
}

enum status peer_enrol(struct peer *core, const char *name, uint32_t *out_contact,
                       struct error *err)
{
    assert(name_is_valid(name));
    if (core->contact_count >= LIMIT_PEERS && contact_find(core, name) == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "a swarm takes at most %d names; invite this peer under one that is no longer "
                    "in use",
                    LIMIT_PEERS);
    }
    const struct contact *contact = contact_find_or_add(core, name);
    if (contact == NULL) {
        return FAIL_MEMORY(err);
    }
    *out_contact = contact->number;
    return STATUS_OK;
}

uint32_t peer_contact_count(const struct peer *core)
{
    return core->contact_count;
}

const char *peer_contact_name(const struct peer *core, uint32_t contact)
{
    return core->contacts[contact]->name;
}

const char *peer_contact_address(const struct peer *core, uint32_t contact)
{
    return core->contacts[contact]->address;
}

void contact_set_address(struct peer *core, struct contact *contact, const char *address)
{
    if (contact != NULL && contact != core->self && strcmp(contact->address, address) != 0) {
        text_copy(contact->address, sizeof contact->address, address);
        contact->dialled = false;
        contact->call_ms = core->now_ms;
    }
}

void contacts_tell_all(struct peer *core)
{
    for (uint32_t i = 1; i < core->contact_count; i++) {
        core->contacts[i]->news = true;
    }
}

void contacts_tell_leader(struct peer *core)
{
    if (core->leader != NULL) {
        core->leader->news = true;
    }
}

/* Founders that have all lost their folders found anew, knowing no better. Two histories must never
 * be mixed. */
static enum stranger judge(struct peer *core, const struct contact *contact,
                           const struct bulletin *bulletin)
{
    const struct bulletin *me = &core->self->said;
    if (!digest_equal(&bulletin->job, &me->job)) {
        return STRANGER_JOB;
    }
    if (bulletin->known == 0 || me->known == 0 || digest_equal(&bulletin->origin, &me->origin)) {
        return STRANGER_NO;
    }
    if (contact->stranger != STRANGER_ORIGIN) {
        peer_log(core, LOG_ERROR, contact->name,
                 "is refused: its swarm and this one were founded apart; remove the folders of the "
                 "peers on one side, and start those again");
    }
    return STRANGER_ORIGIN;
}

static bool brings_news(const struct bulletin *old, const struct bulletin *new)
{
    return old->known != new->known || old->slot != new->slot || old->ballot != new->ballot ||
           old->leads != new->leads || old->wants_slice != new->wants_slice ||
           old->shard.size != new->shard.size || !digest_equal(&old->plan_id, &new->plan_id) ||
           !digest_equal(&old->value_id, &new->value_id);
}

static void on_new_process(struct peer *core, struct contact *contact)
{
    if (contact->alive) {
        peer_log(core, LOG_INFO, contact->name, "joined with a new process");
    }
    contact->generation++;
    contact->revoked = false;
    contact->call_ms = core->now_ms;
    counted_release(contact->report);
    contact->report = NULL;
}

static void hear(struct peer *core, struct contact *contact, const struct bulletin *bulletin)
{
    struct bulletin *said = &contact->said;
    bool same = process_equal(&bulletin->from, &said->from);
    if (same
            ? bulletin->sequence <= said->sequence || contact->revoked
            : bulletin->from.folder == said->from.folder && bulletin->from.turn < said->from.turn) {
        return;
    }
    if (!same) {
        on_new_process(core, contact);
    }
    if (!contact->failing && brings_news(said, bulletin)) {
        contact->pause_ms = 0;
    }
    if (bulletin->slot != said->slot) {
        contact->caught_up_ms = core->now_ms;
    }
    contact->heard_ms = core->now_ms;
    contact->stranger = judge(core, contact, bulletin);
    bulletin_release(said);
    if (contact->stranger != STRANGER_NO) {
        *said = (struct bulletin){.from = bulletin->from, .sequence = bulletin->sequence};
        return;
    }
    *said = bulletin_retain(bulletin);
    if (said->report != NULL) {
        counted_release(contact->report);
        contact->report = counted_retain(said->report);
    }
    /* An address that works is kept: a peer may be known here by another than it gives out. */
    if (!contact->dialled && (said->address[0] != '\0' || !contact->calling)) {
        contact_set_address(core, contact, said->address);
    }
    if (slot_of(said->decided) > slot_of(core->known) && !core->self->said.ended) {
        /* Somebody else has decided, so this peer's coordinator is out of date. */
        if (core->leader == core->self) {
            election_resign(core);
        }
        paxos_learn(core, said->decided);
    }
}

static bool must_poll(const struct peer *core, const struct contact *contact)
{
    return !contact->said.dials_you && contact->alive &&
           (contact == core->leader ||
            (core->leader == NULL && contact_heartbeat_ms(core, contact) == HEARTBEAT_MS) ||
            (contact->reducer != NO_INDEX && core->work.gathers));
}

static int64_t doubled(int64_t pause_ms, int64_t first_ms, int64_t most_ms)
{
    return pause_ms < first_ms ? first_ms : (2 * pause_ms < most_ms ? 2 * pause_ms : most_ms);
}

/* All call all, so a large swarm would spend its time on heartbeats. News never waits for one. */
int64_t contact_heartbeat_ms(const struct peer *core, const struct contact *contact)
{
    int64_t pause_ms = (int64_t)core->contact_count * (HEARTBEAT_MS / 5);
    if (pause_ms < HEARTBEAT_MS || contact == core->leader || core->self == core->leader) {
        return HEARTBEAT_MS;
    }
    return pause_ms < SILENCE_MS / 3 ? pause_ms : SILENCE_MS / 3;
}

static void on_answered(struct peer *core, struct contact *contact, const struct bulletin *bulletin)
{
    if (!contact->dialled) {
        contact->news = true;
        contacts_tell_leader(core);
    }
    contact->pause_ms = contact->failing ? 0 : contact->pause_ms;
    contact->calling = contact->failing = false;
    contact->dialled = true;
    contact->answered_ms = core->now_ms;
    hear(core, contact, bulletin);
    contact->pause_ms = doubled(contact->pause_ms, FIRST_POLL_MS, SLOWEST_POLL_MS);
    contact->call_ms = core->now_ms + contact_heartbeat_ms(core, contact);
}

/* Of a peer that is not heard, the invite may have the newer address, or the last decree may. */
static void try_other_address(struct peer *core, struct contact *contact)
{
    const struct decree_peer *entry = decree_find(core->known, contact->name);
    if (entry == NULL || entry->address[0] == '\0') {
        return;
    }
    if (strcmp(entry->address, contact->address) != 0) {
        text_copy(contact->other_address, sizeof contact->other_address, contact->address);
        contact_set_address(core, contact, entry->address);
    } else if (contact->other_address[0] != '\0') {
        contact_set_address(core, contact, contact->other_address);
    }
}

static void on_missed(struct peer *core, struct contact *contact, const char *why)
{
    if (!contact->alive) {
        try_other_address(core, contact);
    }
    bool eager = contact->generation == 0 && core->now_ms - core->started_ms < EAGER_FOR_MS;
    contact->pause_ms = doubled(contact->failing ? contact->pause_ms : 0, FIRST_RETRY_MS,
                                eager ? EAGER_RETRY_MS : HEARTBEAT_MS);
    contact->call_ms = core->now_ms + contact->pause_ms;
    contact->calling = false;
    contact->failing = true;
    text_copy(contact->failure, sizeof contact->failure, why != NULL ? why : "");
}

void contacts_on_event(struct peer *core, const struct peer_event *event)
{
    struct contact *contact = core->contacts[event->contact];
    if (contact == core->self) {
        return;
    }
    core->was_called |= event->kind == PEER_CALLED;
    core->was_answered |= event->kind == PEER_ANSWERED;
    if (event->kind == PEER_CALLED) {
        hear(core, contact, event->bulletin);
    } else if (event->kind == PEER_ANSWERED) {
        on_answered(core, contact, event->bulletin);
    } else if (event->kind == PEER_MISSED) {
        on_missed(core, contact, event->text);
    } else if (event->kind == PEER_INTRODUCED) {
        if (!contact->dialled) {
            contact_set_address(core, contact, event->text);
        }
    } else if (!contact->revoked) {
        contact->revoked = true;
        peer_log(core, LOG_INFO, contact->name, "its invite was revoked");
    }
}

static void announce(struct peer *core, const struct contact *contact)
{
    char silence[DURATION_TEXT_SIZE];
    if (core->self->said.ended || contact->revoked || contact->stranger != STRANGER_NO) {
        return;
    }
    if (contact->alive) {
        peer_log(core, LOG_INFO, contact->name, "joined");
    } else if (contact->said.leaving) {
        peer_log(core, LOG_INFO, contact->name, "has gone");
    } else if (!contact->said.ended) {
        peer_log(core, LOG_WARNING, contact->name, "silent for %s; taken for dead until it is back",
                 duration_format(core->now_ms - contact->heard_ms, silence));
    }
}

/* Calls have failed so often that the pause is at its longest. Timeouts would take much longer. */
static bool has_exited(const struct peer *core, const struct contact *contact)
{
    return core->supervised && contact->generation > 0 && contact->failing &&
           contact->pause_ms == HEARTBEAT_MS &&
           core->now_ms - contact->heard_ms >= 2 * HEARTBEAT_MS;
}

void contacts_review(struct peer *core)
{
    for (uint32_t i = 1; i < core->contact_count; i++) {
        struct contact *contact = core->contacts[i];
        bool was_alive = contact->alive;
        contact->dead = contact->revoked || contact->stranger != STRANGER_NO ||
                        contact->said.leaving || has_exited(core, contact) ||
                        peer_is_due(core, contact->heard_ms + SILENCE_MS);
        contact->alive = !contact->dead && contact->generation > 0;
        contact->dialled &= core->now_ms - contact->answered_ms < SILENCE_MS;
        if (contact->alive != was_alive) {
            contact->first_heard_ms = core->now_ms;
            announce(core, contact);
        }
    }
}

/* A revoked peer is dialled too. The transport turns its old invite away, and with a new one it may
 * have no way to dial this peer. */
void contacts_call(struct peer *core, uint32_t except)
{
    for (uint32_t i = 1; !core->exited && i < core->contact_count; i++) {
        struct contact *contact = core->contacts[i];
        if (contact->calling || contact->address[0] == '\0') {
            continue;
        }
        /* The caller gets its news with the answer. */
        bool due = contact->news && !contact->failing && i != except;
        if (due) {
            contact->pause_ms = 0;
        } else if (!contact->failing && must_poll(core, contact)) {
            due = peer_is_due(core, contact->answered_ms + contact->pause_ms);
        }
        if (due || peer_is_due(core, contact->call_ms)) {
            contact->calling = true;
            peer_act(core, &(struct peer_action){.kind = PEER_ACTION_CALL, .contact = i});
        }
    }
}

static void add_votes(const struct peer *core, const struct contact *contact, struct bulletin *out)
{
    const struct bulletin *said = &contact->said;
    out->promised = core->saved.promised;
    out->accepted = core->saved.accepted;
    const struct decree *value = core->saved.value;
    const struct digest *theirs = &said->value_id;
    bool needed = contact == core->leader && said->slot == out->slot && said->prepares;
    if (out->leads) {
        out->prepares = core->phase == BALLOT_PREPARING;
        /* Nobody can fetch from a voter behind NAT, so it must never be the only one to hold a
         * value that the next ballot may have to adopt. */
        bool safe = contact->dialled || core->saved.accepted == out->ballot;
        value = core->phase == BALLOT_PROPOSING && safe ? core->proposal : NULL;
        theirs = &said->proposal_id;
        needed = election_is_voter(core, contact) && contact_follows_us(contact);
    } else if (core->proposal != NULL) {
        out->proposal_id = core->proposal->id;
    }
    if (value != NULL) {
        out->value_id = value->id;
        /* Two decrees might not fit in a message. */
        needed &= out->decided == NULL && !digest_equal(theirs, &value->id);
        out->value = needed ? value : NULL;
    }
}

static void add_work(const struct peer *core, const struct contact *contact, struct bulletin *out)
{
    const struct work *work = &core->work;
    if (work_is_owed(core, contact)) {
        out->plan_id = core->leftover.plan;
        out->shard = core->leftover.shard;
    }
    if (out->leads && !digest_equal(&contact->said.plan_id, &out->plan_id)) {
        out->plan = work->plan;
    }
    if (contact->reducer != NO_INDEX) {
        out->slice = work->slices[contact->reducer].blob;
    }
    if (contact->contributor != NO_INDEX) {
        out->wants_slice = work->arrivals[contact->contributor].ticket;
    }
}

static void add_site(const struct peer *core, const struct contact *contact, struct bulletin *out)
{
    /* Everybody hears why a site has failed, since the next proposer is not known yet. */
    const struct report *report = core->self->report;
    bool failed = report != NULL && report->farewell == FAREWELL_GONE;
    bool relayed = contact == core->leader && out->in_step;
    if ((failed || relayed) && out->decided == NULL && out->value == NULL) {
        out->report = report;
    }
    for (uint32_t i = 0; relayed && i < core->contact_count; i++) {
        const struct contact *other = core->contacts[i];
        if (other->dialled && other->place != NO_INDEX) {
            out->reaches[other->place / 8] |= (uint8_t)(1U << other->place % 8);
        }
    }
    if (contact->attendance.generation == contact->generation) {
        out->order = contact->attendance.order;
    }
}

struct bulletin peer_bulletin(struct peer *core, uint32_t number)
{
    struct contact *contact = core->contacts[number];
    contact->news = false;
    core->self->said.sequence++;
    struct bulletin out = core->self->said;
    out.to = contact->said.from;
    out.dials_you = contact->dialled;
    out.your_slot = contact->said.slot;
    out.follows = core->leader == NULL ? FOLLOWS_NOBODY
                                       : (core->leader == contact ? FOLLOWS_YOU : FOLLOWS_ANOTHER);
    if (contact->alive && contact->said.known < out.known) {
        out.decided = core->known;
    }
    add_votes(core, contact, &out);
    add_work(core, contact, &out);
    add_site(core, contact, &out);
    return bulletin_retain(&out);
}
