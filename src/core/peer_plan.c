/* The proposer's side of an all-reduce. */
#include <stdlib.h>
#include <string.h>

#include "core/peer_state.h"

enum {
    LEAST_SHARD_BYTES = 64 * KIB,
    /* Links within this factor of the median count as equal, since measurements vary as much. */
    ALIKE = 4,
    SHUNNED_MS = 5 * 60 * 1000,
};

struct candidate {
    const struct contact *contact;
    double speed;
};

/* Every contributor follows the proposer, and so reaches it. */
static bool could_reduce(struct peer *core, const struct contact *contact, const struct plan *plan)
{
    if (contact == core->self) {
        return true;
    }
    if (plan->round == 0 || !contact_follows_us(contact) || !contact->dialled ||
        contact->place == NO_INDEX || contact->said.next_round != plan->round ||
        core->now_ms < contact->shunned_until_ms) {
        return false;
    }
    for (size_t i = 0; i < plan->contributor_count; i++) {
        const struct contact *sender = contact_find_or_add(core, plan->contributors[i].name);
        if (sender != core->self && sender != contact &&
            (sender->said.reaches[contact->place / 8] >> contact->place % 8 & 1) == 0) {
            return false;
        }
    }
    return true;
}

/* The fastest first, and of equals the proposer. */
static int compare_candidates(const void *a, const void *b)
{
    const struct candidate *left = a;
    const struct candidate *right = b;
    if (left->speed != right->speed) {
        return left->speed > right->speed ? -1 : 1;
    }
    return left->contact->number < right->contact->number ? -1 : 1;
}

static void level_speeds(struct candidate *candidates, size_t count)
{
    qsort(candidates, count, sizeof *candidates, compare_candidates);
    size_t measured = 0;
    while (measured < count && candidates[measured].speed > 0) {
        measured++;
    }
    double median = measured > 0 ? candidates[(measured - 1) / 2].speed : 1;
    for (size_t i = 0; i < count; i++) {
        double speed = candidates[i].speed;
        if (speed == 0 || (speed * ALIKE >= median && speed <= median * ALIKE)) {
            candidates[i].speed = median;
        }
    }
    qsort(candidates, count, sizeof *candidates, compare_candidates);
}

/* Among n contributors, a peer that reduces the share f moves 1 + (n - 2) f models each way. The
 * shares make that take the same time at every reducer, and a link that needs longer for its one
 * model alone gets none. Returns the number of reducers. */
static size_t divide(const struct candidate *candidates, size_t count, size_t contributors,
                     struct plan_reducer *out)
{
    double others = contributors > 3 ? (double)contributors - 2 : 1;
    double total_speed = candidates[0].speed;
    size_t used = 1;
    for (; used < count; used++) {
        double speed = candidates[used].speed;
        double time = (others + (double)used + 1) / (total_speed + speed);
        if ((time * speed - 1) / others * SHARE_WHOLE < 2) {
            break;
        }
        total_speed += speed;
    }
    double time = (others + (double)used) / total_speed;
    double sum = 0;
    for (size_t i = 0; i < used; i++) {
        sum += (time * candidates[i].speed - 1) / others;
        text_copy(out[i].name, sizeof out[i].name, candidates[i].contact->name);
        out[i].begin = i > 0 ? out[i - 1].end : 0;
        out[i].end = i + 1 < used ? (uint32_t)(sum * SHARE_WHOLE) : SHARE_WHOLE;
    }
    return used;
}

void plan_begin(struct peer *core, uint32_t round, const struct plan_contributor *contributors,
                size_t count)
{
    struct candidate *candidates = peer_allocate(core, core->contact_count, sizeof *candidates);
    struct plan_reducer *reducers = peer_allocate(core, core->contact_count, sizeof *reducers);
    struct plan draft = {peer_new_id(core), round, contributors, count, reducers, 0};
    if (candidates != NULL && reducers != NULL) {
        size_t found = 0;
        for (uint32_t i = 0; i < core->contact_count; i++) {
            const struct contact *contact = core->contacts[i];
            if (could_reduce(core, contact, &draft)) {
                candidates[found++] =
                    (struct candidate){contact, (double)contact->said.bytes_per_s};
            }
        }
        level_speeds(candidates, found);
        uint64_t most = core->saved.decided->run.model.weights.size / LEAST_SHARD_BYTES + 1;
        draft.reducer_count = divide(candidates, found < most ? found : most, count, reducers);
        const struct plan *plan = peer_check(core, plan_create(&draft));
        if (plan != NULL) {
            work_begin(core, plan);
            contacts_tell_all(core);
        }
        plan_release(plan);
    }
    free(reducers);
    free(candidates);
}

static void shun(struct peer *core, struct contact *contact)
{
    contact->shunned_until_ms = core->now_ms + SHUNNED_MS;
}

/* The next plan must not fail in the same way: it goes without that reducer, or if that is no help,
 * without the update. */
static void take_blame(struct peer *core, struct contact *accuser)
{
    for (size_t i = 0; i < core->work.plan->reducer_count; i++) {
        struct contact *reducer = core->work.shards[i].contact;
        if (reducer != core->self && strcmp(reducer->name, accuser->said.blame) == 0) {
            shun(core, reducer);
            return;
        }
    }
    accuser->bounced = true;
}

static const char *fault_of(struct peer *core, const struct strand *strand)
{
    struct contact *contact = strand->contact;
    if (!contact_follows_us(contact)) {
        return "is not there";
    }
    if (contact->generation != strand->generation) {
        return "has started again";
    }
    if (contact->said.blame[0] != '\0' &&
        digest_equal(&contact->said.plan_id, &core->work.plan->id)) {
        take_blame(core, contact);
        return "cannot do its part";
    }
    return NULL;
}

static void call_off(struct peer *core, const struct contact *contact, const char *fault)
{
    peer_log(core, LOG_WARNING, NULL, "round %u is reduced anew, because %s %s",
             core->work.plan->round, contact->name, fault);
    chair_dissolve(core);
}

/* Shards of different plans are never mixed: any loss ends the plan, and the next starts afresh. */
void plan_watch(struct peer *core)
{
    const struct work *work = &core->work;
    if (strcmp(core->self->said.blame, core->self->name) == 0) {
        election_resign(core);
        return;
    }
    if (work->withholder != NULL) {
        shun(core, work->withholder);
        call_off(core, work->withholder, "does not hand over its shard");
        return;
    }
    if (work->shards_missing == 0) {
        return;
    }
    size_t contributors = work->plan->contributor_count;
    for (size_t i = 0; i < contributors + work->plan->reducer_count; i++) {
        const struct strand *strand =
            i < contributors ? &work->arrivals[i] : &work->shards[i - contributors];
        const char *fault = fault_of(core, strand);
        if (fault == NULL && i < contributors &&
            !digest_equal(&strand->contact->said.offer.blob, &work->plan->contributors[i].update)) {
            fault = "no longer has its update";
        }
        if (fault != NULL) {
            call_off(core, strand->contact, fault);
            return;
        }
    }
}
