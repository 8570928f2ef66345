/* These checks see only what a driver sees, and work out for themselves what ought to be written.
 */
#include <math.h>
#include <string.h>

#include "federation.h"

static bool starts_with(const char *text, const char *start)
{
    return text != NULL && strncmp(text, start, strlen(start)) == 0;
}

static bool same_number(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

/* The round whose model the record says that a site worked on. */
static uint32_t base_of(const struct hub *hub, const struct contribution *item, uint32_t last)
{
    const struct metric *staleness = metrics_find(item->metrics, STALENESS_METRIC);
    uint32_t age = staleness != NULL ? (uint32_t)staleness->value : 0;
    CHECK(&hub->actor, age <= hub->rules.async.staleness && age <= last,
          "%s counts with a model that is %u rounds old", item->site, age);
    return last - age;
}

/* Returns the mean loss, or NULL if nobody counts. */
static const struct metric *check_tally(const struct hub *hub, const struct tally *tally)
{
    const struct folder *folder = &hub->federation->synced;
    const struct actor *actor = &hub->actor;
    double sum = 0;
    double examples = 0;
    for (size_t i = 0; i < tally->count; i++) {
        const struct contribution *item = &tally->items[i];
        uint32_t place = (uint32_t)(item->site[0] - 'a');
        int order = i > 0 ? strcmp(tally->items[i - 1].site, item->site) : -1;
        CHECK(actor, order != 0, "%s counts twice", item->site);
        CHECK(actor, order < 0, "%s is out of name order", item->site);
        if (item->excluded != NULL) {
            CHECK(actor, item->excluded[0] != '\0', "%s is left out without a reason", item->site);
            continue;
        }
        uint64_t weights = folder->weights[base_of(hub, item, folder->round)];
        CHECK(actor, item->examples == plan_examples(place, weights) && item->took_ms >= 0,
              "%s counts with numbers that are not of this model", item->site);
        sum += (double)item->examples * plan_loss(place, weights);
        examples += (double)item->examples;
    }
    const struct metric *mean = metrics_find(tally->means, "loss");
    CHECK(actor,
          examples == 0 ? mean == NULL : mean != NULL && same_number(mean->value, sum / examples),
          "the mean is not that of those who count");
    return mean;
}

static uint32_t least_updates(const struct hub *hub, const struct tally *tally)
{
    const struct rules *rules = &hub->rules;
    if (rules->quorum > 0 || hub_is_private(hub)) {
        return rules->quorum;
    }
    int64_t voters = rules->per_round > 0 ? rules->per_round : rules->sites;
    bool excused[MOST_PLACES] = {false};
    bool included[MOST_PLACES] = {false};
    for (size_t i = 0; i < tally->count; i++) {
        excused[tally->items[i].site[0] - 'a'] = starts_with(tally->items[i].excluded, "skipped");
        included[tally->items[i].site[0] - 'a'] = tally->items[i].excluded == NULL;
    }
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        const struct slot *slot = &hub->slots[place];
        voters -= !included[place] && (excused[place] || slot->retired || slot->revoked);
    }
    return voters > 0 ? (uint32_t)voters / 2 + 1 : 1;
}

/* Nobody is dropped who is alive and still has time. */
static void check_exclusion(const struct hub *hub, const struct round_record *round,
                            const struct contribution *item)
{
    const struct actor *actor = &hub->actor;
    const struct slot *slot = &hub->slots[item->site[0] - 'a'];
    int64_t now_ms = actor->world->now_ms;
    if (starts_with(item->excluded, "too stale")) {
        CHECK(actor,
              slot->told_round + hub->rules.async.staleness < round->number ||
                  !hub->federation->plan.calm,
              "%s is dropped before it is too stale", item->site);
        return;
    }
    /* One that was dropped as too stale may be asked again before it has said that it is busy. */
    static const char busy[] = "alive, still at work on round ";
    uint64_t working_on;
    if (hub->rules.async.buffer > 0 && starts_with(item->excluded, busy) &&
        text_to_u64(item->excluded + strlen(busy), &working_on) &&
        working_on + hub->rules.async.staleness < round->number) {
        return;
    }
    CHECK(actor, !hub->federation->plan.calm, "%s is left out though nothing went wrong: %s",
          item->site, item->excluded);
    if (starts_with(item->excluded, "missed the deadline")) {
        int64_t allowed_ms = hub->rules.deadline_ms > 0 ? hub->rules.deadline_ms : 60000;
        /* A seat of an asynchronous run may be older than the round. */
        int64_t open_ms = hub->rules.async.buffer > 0 ? actor_now_ms(actor) : round->took_ms;
        CHECK(actor, open_ms >= allowed_ms || open_ms >= hub->rules.give_up_ms,
              "%s is dropped before its deadline", item->site);
    } else if (starts_with(item->excluded, "silent")) {
        CHECK(actor, hub->repeating || now_ms - slot->heard_ms >= SILENCE_MS,
              "%s is taken for dead too early", item->site);
    } else if (starts_with(item->excluded, "alive")) {
        CHECK(actor, strstr(item->excluded, "still at work") != NULL, "%s is dropped while %s",
              item->site, item->excluded);
    }
}

static void check_held(const struct hub *hub, const struct slot *slot, uint32_t round)
{
    const struct actor *actor = &hub->actor;
    struct blob_ref ref = content_ref(&slot->spool);
    char name = (char)('a' + slot->place);
    CHECK(actor, slot->receiving && blob_ref_equal(&ref, &slot->announced),
          "round %u includes a short or damaged blob of %c", round, name);
    CHECK(actor, slot->checked && !slot->spool.flawed,
          "round %u includes a blob of %c that did not pass the check", round, name);
    CHECK(actor, slot->spool.round == round && slot->spool.place == slot->place,
          "round %u includes what %c made for round %u", round, name, (unsigned)slot->spool.round);
}

void check_round(const struct hub *hub, const struct coordinator_action *action)
{
    const struct actor *actor = &hub->actor;
    const struct folder *folder = &hub->federation->synced;
    const struct round_record *round = action->round;
    CHECK(actor, round->number == (folder->started ? folder->round + 1 : 0),
          "commits round %u on top of round %u", round->number, folder->round);
    CHECK(actor, round->number <= hub->rules.rounds && folder->finished_with < hub->rules.rounds,
          "commits round %u of a run that has finished", round->number);
    if (round->number == 0) {
        CHECK(actor, action->site_count == 1 && round->members.count >= hub->rules.sites,
              "starts with %zu sites", round->members.count);
        check_held(hub, &hub->slots[hub->places[action->sites[0]]], 0);
        return;
    }
    check_tally(hub, &round->updates);
    size_t included = 0;
    for (size_t i = 0; i < round->updates.count; i++) {
        const struct contribution *item = &round->updates.items[i];
        const struct slot *slot = &hub->slots[item->site[0] - 'a'];
        if (item->excluded != NULL) {
            check_exclusion(hub, round, item);
            continue;
        }
        CHECK(actor, included < action->site_count && action->sites[included] == slot->site,
              "the blobs of round %u are not those of its record", round->number);
        included++;
        CHECK(actor, hub->repeating || !slot->revoked, "includes %s, which is revoked", item->site);
        uint32_t made_for = base_of(hub, item, folder->round) + 1;
        check_held(hub, slot, made_for);
        CHECK(actor, made_for > folder->included[slot->place].round,
              "includes a second update that %s made for round %u", item->site, made_for);
    }
    CHECK(actor, hub->rules.async.buffer == 0 || included == hub->rules.async.buffer,
          "buffer %u holds %zu updates", round->number, included);
    CHECK(actor, included == action->site_count, "round %u has more blobs than names",
          round->number);
    CHECK(actor, hub->repeating || included >= least_updates(hub, &round->updates),
          "counts round %u with %zu updates, which is below quorum", round->number, included);
}

/* The model that the blobs gave is the one that the included names alone give. */
void check_model(const struct hub *hub, const struct round_record *round, uint64_t weights)
{
    const struct folder *cached = &hub->federation->cached;
    CHECK(&hub->actor,
          !cached->started || cached->round < round->number ||
              cached->weights[cached->round] == weights,
          "round %u is written twice, with two models", round->number);
    if (round->number == 0) {
        return;
    }
    uint64_t expected = 0;
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        for (size_t i = 0; i < round->updates.count; i++) {
            const struct contribution *item = &round->updates.items[i];
            if (item->excluded == NULL && item->site[0] == (char)('a' + place)) {
                uint64_t before =
                    hub->federation->synced.weights[base_of(hub, item, round->number - 1)];
                expected =
                    plan_fold(expected, plan_update(place, before), plan_examples(place, before));
            }
        }
    }
    CHECK(&hub->actor, weights == expected, "model %u is not that of its updates", round->number);
}

void check_evaluation(const struct hub *hub, const struct evaluation_record *record)
{
    const struct folder *folder = &hub->federation->synced;
    const struct best_rule *rule = &hub->rules.best;
    const struct standing *got = &record->standing;
    struct standing due = folder->standing;
    CHECK(&hub->actor, got->evaluated_round == folder->round && due.evaluated_round < folder->round,
          "records evaluation %u at round %u, after evaluation %u", got->evaluated_round,
          folder->round, due.evaluated_round);
    const struct metric *mean = check_tally(hub, &record->evaluations);
    if (mean != NULL && strcmp(rule->metric, "loss") == 0) {
        double gain = (mean->value - due.best_value) * (rule->maximize ? 1 : -1);
        if (due.best_round == 0 ? !isnan(mean->value) : gain > 0) {
            due = (struct standing){.best_round = folder->round, .best_value = mean->value};
        } else {
            due.misses++;
        }
    }
    CHECK(&hub->actor,
          got->best_round == due.best_round && got->best_value == due.best_value &&
              got->misses == due.misses,
          "has round %u as the best with %u misses, not round %u with %u", got->best_round,
          got->misses, due.best_round, due.misses);
}

void check_ending(const struct hub *hub, const struct ending_record *ending)
{
    const struct folder *folder = &hub->federation->synced;
    const struct rules *rules = &hub->rules;
    if (ending->state != RUN_FINISHED) {
        CHECK(&hub->actor, ending->reason[0] != '\0', "ends without a reason");
        return;
    }
    bool impatient = rules->best.patience > 0 && folder->standing.misses >= rules->best.patience;
    CHECK(&hub->actor,
          folder->started && (folder->round == rules->rounds || impatient || hub->was_deserted ||
                              budget_is_spent(hub) || folder->finished_with == rules->rounds),
          "finishes after round %u of %u without cause", folder->round, rules->rounds);
}

/* Whatever a site is told would survive a loss of power. */
void check_order(const struct hub *hub, uint32_t place, const struct order *order)
{
    const struct actor *actor = &hub->actor;
    const struct folder *folder = &hub->acknowledged;
    const struct receipt *receipt = &folder->included[place];
    bool in_range = order->committed <= folder->round &&
                    folder->round - order->committed <= hub->rules.async.staleness;
    struct blob_ref weights = folder->model.weights;
    if (in_range && order->committed < folder->round) {
        struct content earlier = content_of_weights(folder, order->committed);
        weights = content_ref(&earlier);
    }
    CHECK(actor, in_range && blob_ref_equal(&order->model.weights, &weights),
          "announces round %u while the disk holds round %u", order->committed, folder->round);
    CHECK(actor,
          order->receipt.round == receipt->round &&
              digest_equal(&order->receipt.update, &receipt->update),
          "gives %c a receipt for round %u, but it was last included in round %u", 'a' + place,
          order->receipt.round, receipt->round);
    if (order->kind >= ORDER_FINISHED && order->kind <= ORDER_FAILED) {
        CHECK(actor, order->committed == folder->round, "ends with an earlier model");
        enum run_state told = order->kind == ORDER_FINISHED
                                  ? RUN_FINISHED
                                  : (order->kind == ORDER_STOPPED ? RUN_STOPPED : RUN_FAILED);
        CHECK(actor, hub->federation->synced.state == told,
              "announces an ending that is not on disk");
    }
}

/* What a program is given is a whole, committed model, and the one that it is said to be. */
void check_weights(const struct process *process, const struct content *weights, uint32_t round)
{
    const struct folder *folder = &process->federation->synced;
    struct blob_ref frozen = content_ref(&process->parts[PART_FROZEN]);
    bool committed =
        folder->started && round <= folder->round && weights->value == folder->weights[round];
    for (size_t i = 0; i < process->federation->undone_count; i++) {
        committed |= memcmp(weights, &process->federation->undone[i], sizeof *weights) == 0;
    }
    CHECK(&process->actor, committed && weights->kind == CONTENT_WEIGHTS && weights->round == round,
          "holds weights that are not those of round %u", round);
    CHECK(&process->actor,
          process->shape == folder->shape && blob_ref_equal(&frozen, &folder->model.frozen),
          "works with a model that is not the run's");
}
