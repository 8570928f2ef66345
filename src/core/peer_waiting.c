#include <string.h>

#include "core/peer_state.h"

enum { NAMED_AT_MOST = 4 };

#define SAY(core, ...) text_append((core)->why, PEER_WHY_SIZE, __VA_ARGS__)

static void begin(struct peer *core)
{
    core->why[0] = '\0';
    core->outlook = (struct outlook){.waiting_for = core->waiting_for, .why = core->why};
}

/* `doing` describes it if it is there. */
static void add_awaited(struct peer *core, const struct contact *contact, const char *doing)
{
    size_t count = core->outlook.waiting_count;
    if (count == LIMIT_PEERS) {
        return;
    }
    core->waiting_for[core->outlook.waiting_count++] = contact->name;
    if (count >= NAMED_AT_MOST) {
        SAY(core, "%s", count == NAMED_AT_MOST ? " and others" : "");
        return;
    }
    char silence[DURATION_TEXT_SIZE];
    SAY(core, "%s %s (", count > 0 ? "," : " for", contact->name);
    if (contact->revoked) {
        SAY(core, "revoked)");
    } else if (contact->stranger != STRANGER_NO) {
        SAY(core, contact->stranger == STRANGER_JOB ? "it runs another job)" : "founded apart)");
    } else if (contact->said.leaving || (contact->alive && contact->said.ended)) {
        SAY(core, "gone)");
    } else if (core->supervised && contact->generation == 0) {
        SAY(core, "starting)");
    } else if (contact->failing && (contact->generation == 0 || contact->alive)) {
        SAY(core, "%s)", contact->failure);
    } else if (contact->generation == 0) {
        SAY(core, "not heard yet)");
    } else if (core->now_ms - contact->heard_ms >=
                   contact_heartbeat_ms(core, contact) + 2 * HEARTBEAT_MS &&
               contact != core->self) {
        SAY(core, "silent for %s)", duration_format(core->now_ms - contact->heard_ms, silence));
    } else {
        SAY(core, "%s)", doing);
    }
}

static void explain_vacancy(struct peer *core)
{
    uint32_t present = 0;
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct contact *voter = core->voters[i];
        present += contact_is_active(voter) && election_is_voter(core, voter) && voter->dialled;
    }
    if (core->saved.decided == NULL) {
        SAY(core, "%u of the %u founders can be reached; waiting", present, core->voter_count);
    } else {
        SAY(core, "%u of the %u voters can be reached, and it takes %u; waiting", present,
            core->voter_count, core->majority);
    }
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct contact *voter = core->voters[i];
        if (!contact_is_active(voter) || !voter->dialled) {
            add_awaited(core, voter, "it cannot be dialled");
        } else if (!election_is_voter(core, voter)) {
            add_awaited(core, voter, "it has lost its folder, and with it its vote");
        }
    }
    for (uint32_t i = 0; core->outlook.waiting_count == 0 && i < core->voter_count; i++) {
        if (core->voters[i] != core->self || core->voter_count == 1) {
            add_awaited(core, core->voters[i], "choosing who proposes");
        }
    }
}

static void explain_fetch(struct peer *core)
{
    SAY(core, "catching up with round %u: waiting", core->known->run.round);
    for (uint32_t i = 1; i < core->contact_count; i++) {
        const struct contact *contact = core->contacts[i];
        if (contact->said.slot > core->self->said.slot) {
            add_awaited(core, contact, "it has the model");
        }
    }
    if (core->outlook.waiting_count == 0) {
        add_awaited(core, core->self, "storing the model");
    }
    if (core->fetch_failure[0] != '\0') {
        SAY(core, "; %s", core->fetch_failure);
    }
}

static void explain_vote(struct peer *core)
{
    const struct bulletin *me = &core->self->said;
    SAY(core, "voting: waiting");
    for (uint32_t i = 0; i < core->voter_count; i++) {
        const struct contact *voter = core->voters[i];
        uint64_t vote =
            core->phase == BALLOT_PROPOSING ? voter->said.accepted : voter->said.promised;
        if (voter != core->self && me->ballot > 0 &&
            (voter->said.slot != me->slot || vote != me->ballot)) {
            add_awaited(core, voter, "storing its vote");
        }
    }
    if (core->outlook.waiting_count == 0) {
        add_awaited(core, core->self, "storing the decision");
    }
}

static void explain_work(struct peer *core)
{
    const struct work *work = &core->work;
    SAY(core, "round %u: waiting", work->plan->round);
    for (size_t i = 0; i < work->plan->contributor_count; i++) {
        const struct strand *arrival = &work->arrivals[i];
        bool behind = core->self->reducer != NO_INDEX ? !arrival->done : arrival->contact->failing;
        if (behind && work->shards_missing > 0) {
            add_awaited(core, arrival->contact, "sending its update");
        }
    }
    bool sending = core->outlook.waiting_count > 0;
    for (size_t i = 0; !sending && i < work->plan->reducer_count; i++) {
        if (!work->shards[i].done) {
            add_awaited(core, work->shards[i].contact, "reducing its shard");
        }
    }
    if (core->outlook.waiting_count == 0) {
        add_awaited(core, core->self, "assembling the model");
    }
}

static void copy_outlook(struct peer *core, const struct outlook *from)
{
    for (size_t i = 0; i < from->waiting_count && i < LIMIT_PEERS; i++) {
        core->waiting_for[core->outlook.waiting_count++] = from->waiting_for[i];
    }
    text_copy(core->why, PEER_WHY_SIZE, from->why);
}

void outlook_publish(struct peer *core)
{
    const struct chair *chair = &core->chair;
    struct coordinator_view view = {0};
    begin(core);
    if (chair->coordinator != NULL) {
        view = coordinator_view(chair->coordinator);
    }
    if (chair->writing && chair->written == NULL && core->work.plan != NULL) {
        explain_work(core);
    } else if (chair->coordinator == NULL || chair->writing || view.why[0] == '\0') {
        explain_vote(core);
    } else {
        copy_outlook(core, &(struct outlook){.waiting_for = view.waiting_for,
                                             .waiting_count = view.waiting_count,
                                             .why = view.why});
    }
    core->outlook.open_round = view.open_round;
    core->outlook.asked = view.asked;
    core->outlook.answered = view.answered;
    struct bulletin *me = &core->self->said;
    counted_release(me->outlook);
    me->outlook = peer_check(core, outlook_create(&core->outlook));
}

static void explain_linger(struct peer *core)
{
    SAY(core, "handing out the last model: waiting");
    for (uint32_t i = 1; i < core->contact_count; i++) {
        if (farewell_awaits(core, core->contacts[i])) {
            add_awaited(core, core->contacts[i], "fetching it");
        }
    }
    if (core->outlook.waiting_count == 0) {
        core->why[0] = '\0';
    }
}

const struct outlook *peer_outlook(struct peer *core)
{
    const struct bulletin *me = &core->self->said;
    begin(core);
    if (me->ended) {
        explain_linger(core);
    } else if (me->next_round < next_round_of(core->known) && core->work.plan == NULL) {
        explain_fetch(core);
    } else if (election_has_leader(core)) {
        const struct outlook *leaders = core->leader->said.outlook;
        if (core->leader->failing) {
            SAY(core, "no word from the proposer: waiting");
            add_awaited(core, core->leader, "alive");
        } else {
            copy_outlook(core, leaders);
        }
        core->outlook.open_round = leaders->open_round;
        core->outlook.asked = leaders->asked;
        core->outlook.answered = leaders->answered;
    } else {
        explain_vacancy(core);
    }
    if (core->trouble[0] != '\0') {
        SAY(core, "; %s", core->trouble);
    }
    return &core->outlook;
}

/* A site that waits says so itself, but not while new orders keep coming for models that its peer
 * cannot get. */
void outlook_remind(struct peer *core)
{
    const struct bulletin *me = &core->self->said;
    if (core->self->report != NULL && !me->ended && me->next_round == next_round_of(core->known)) {
        core->remind_ms = core->now_ms + FIRST_REMINDER_MS;
    } else if (!core->exited && peer_is_due(core, core->remind_ms)) {
        core->remind_ms = core->now_ms + REMINDER_EVERY_MS;
        if (peer_outlook(core)->why[0] != '\0') {
            peer_log(core, LOG_INFO, NULL, "%s", core->why);
        }
    }
}
