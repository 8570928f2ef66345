/* Works out what a chosen decree ought to say from what the scripts did, without plan or shard. */
#include <math.h>
#include <string.h>

#include "swarm.h"

static bool same_model(const struct model_refs *a, const struct model_refs *b)
{
    return blob_ref_equal(&a->layout, &b->layout) && blob_ref_equal(&a->frozen, &b->frozen) &&
           blob_ref_equal(&a->weights, &b->weights) && blob_ref_equal(&a->state, &b->state);
}

static struct member_record member_of(const struct decree *decree, uint32_t place)
{
    for (size_t i = 0; i < decree->run.members.count; i++) {
        if (place_of(decree->run.members.items[i].name) == place) {
            return decree->run.members.items[i];
        }
    }
    return (struct member_record){0};
}

/* The update for which `decree` gives that place a receipt. */
static const struct blob *update_of(const struct node *node, const struct decree *decree,
                                    uint32_t place, const struct blob *base)
{
    const struct swarm *swarm = node->swarm;
    struct receipt receipt = member_of(decree, place).receipt;
    CHECK(&node->actor, receipt.round == decree->run.round, "%c counts without a receipt",
          'a' + place);
    for (size_t i = swarm->deed_count; i-- > 0;) {
        const struct deed *deed = &swarm->deeds[i];
        if (deed->place == place && deed->round == receipt.round && deed->base == base &&
            digest_equal(&deed->job, &decree->job) &&
            digest_equal(&deed->update->ref.digest, &receipt.update)) {
            CHECK(&node->actor, !deed->update->content.flawed, "round %u includes NaN from %c",
                  receipt.round, 'a' + place);
            return deed->update;
        }
    }
    actor_fail(&node->actor, "round %u includes what %c did not make of that model under that job",
               receipt.round, 'a' + place);
}

/* Returns a bit for each place that counts. */
static uint32_t check_tally(const struct node *node, const struct tally *tally,
                            const struct blob *base)
{
    uint32_t counted = 0;
    double losses = 0;
    double examples = 0;
    for (size_t i = 0; i < tally->count; i++) {
        const struct contribution *item = &tally->items[i];
        uint32_t place = place_of(item->site);
        CHECK(&node->actor, i == 0 || place > place_of(item[-1].site), "%s is out of name order",
              item->site);
        if (item->excluded == NULL) {
            CHECK(&node->actor, item->examples == scenario_examples(place, base),
                  "%s counts with the examples of another model", item->site);
            counted |= 1U << place;
            losses += (double)item->examples * scenario_loss(place, base);
            examples += (double)item->examples;
        } else if (strstr(item->excluded, "NaN") != NULL) {
            swarm_meet(node->swarm, TRAP_NAN_LEFT_OUT);
        }
    }
    const struct metric *mean = metrics_find(tally->means, "loss");
    CHECK(&node->actor,
          counted == 0 || (mean != NULL &&
                           (isnan(losses) ? isnan(mean->value) : mean->value == losses / examples)),
          "the mean loss is not that of those who count");
    return counted;
}

/* The default quorum is a majority of those who have no excuse. */
static uint32_t least_updates(const struct swarm *swarm, const struct decree *decree,
                              uint32_t counted)
{
    const struct rules *rules = &swarm->scenario.rules;
    uint32_t excused = swarm->ever_revoked | swarm->ever_retired;
    for (size_t i = 0; i < decree->tally.count; i++) {
        const struct contribution *item = &decree->tally.items[i];
        bool skipped = item->excluded != NULL && strstr(item->excluded, "skipped") != NULL;
        excused |= (uint32_t)skipped << place_of(item->site);
    }
    int asked = (int)(rules->per_round > 0 ? rules->per_round : rules->sites) -
                __builtin_popcount(excused & ~(counted & ~swarm->ever_revoked));
    return rules->quorum > 0 ? rules->quorum : (uint32_t)(asked > 0 ? asked / 2 + 1 : 1);
}

static void check_round(struct node *node, const struct decree *before, const struct decree *decree)
{
    struct swarm *swarm = node->swarm;
    uint32_t round = decree->run.round;
    const struct blob *base = blob_find(swarm, &before->run.model.weights.digest);
    uint32_t counted = check_tally(node, &decree->tally, base);
    uint32_t count = (uint32_t)__builtin_popcount(counted);
    CHECK(&node->actor, count >= least_updates(swarm, decree, counted),
          "counts round %u with %u updates, which is below quorum", round, count);
    CHECK(&node->actor, !swarm->scenario.calm || count == decree->tally.count,
          "round %u leaves a site out though nothing went wrong", round);
    if (count > LIMIT_VOTERS) {
        swarm_meet(swarm, TRAP_BEYOND_VOTERS);
    }
    uint64_t sums[WIDTH] = {0};
    uint64_t examples = 0;
    for (uint32_t place = 0; place < swarm->scenario.places; place++) {
        const struct role *role = &swarm->scenario.roles[place];
        if ((counted >> place & 1) == 0) {
            CHECK(&node->actor,
                  member_of(decree, place).receipt.round == member_of(before, place).receipt.round,
                  "round %u changes the receipt of %c, which does not count", round, 'a' + place);
            continue;
        }
        const struct blob *update = update_of(node, decree, place, base);
        uint64_t weight = scenario_examples(place, base);
        examples += weight;
        for (size_t i = 0; i < WIDTH; i++) {
            sums[i] += weight * update->content.values[i];
        }
        swarm->traps |= (unsigned)role->walled << TRAP_WALLED_CONTRIBUTOR;
        swarm->traps |= (unsigned)!role->founder << TRAP_NEWCOMER;
    }
    struct content mean = base->content;
    for (size_t i = 0; examples > 0 && i < WIDTH; i++) {
        mean.values[i] = (uint32_t)(sums[i] / examples);
    }
    struct model_refs due = model_step(swarm, &before->run.model, &mean);
    CHECK(&node->actor, same_model(&due, &decree->run.model),
          "model %u is not the weighted mean of its contributors", round);
    swarm->totals->rounds++;
}

static void check_evaluation(const struct node *node, const struct decree *before,
                             const struct decree *decree)
{
    const struct swarm *swarm = node->swarm;
    const struct best_rule *rule = &swarm->scenario.rules.best;
    const struct standing *was = &before->run.standing;
    const struct standing *is = &decree->run.standing;
    CHECK(&node->actor,
          was->evaluated_round < is->evaluated_round && is->evaluated_round == decree->run.round,
          "evaluates round %u out of turn", is->evaluated_round);
    check_tally(node, &decree->tally, blob_find(swarm, &decree->run.model.weights.digest));
    const struct metric *mean = metrics_find(decree->tally.means, rule->metric);
    bool better = mean != NULL && !isnan(mean->value) &&
                  (was->best_round == 0 || (rule->maximize ? mean->value > was->best_value
                                                           : mean->value < was->best_value));
    CHECK(&node->actor, is->best_round == (better ? decree->run.round : was->best_round),
          "takes round %u for the best", is->best_round);
}

static void check_peers(struct node *node, const struct decree *before, const struct decree *decree)
{
    struct swarm *swarm = node->swarm;
    uint32_t voters = decree_voter_count(decree);
    CHECK(&node->actor, voters >= 1 && voters <= LIMIT_VOTERS, "decides on %u voters", voters);
    CHECK(&node->actor, before == NULL || before->peer_count <= decree->peer_count,
          "drops a peer from the list");
    bool dialable = false;
    for (size_t i = 0; i < decree->peer_count; i++) {
        const struct decree_peer *peer = &decree->peers[i];
        const struct node *other = &swarm->nodes[place_of(peer->name)];
        bool listed = before != NULL && i < before->peer_count;
        CHECK(&node->actor, !listed || strcmp(before->peers[i].name, peer->name) == 0,
              "moves %s in the list", peer->name);
        CHECK(&node->actor, !peer->voter || !other->role->addressless,
              "makes %s a voter, which nobody can dial", peer->name);
        dialable |= peer->voter && !other->role->walled;
        if ((swarm->emptied >> other->place & 1) != 0 && decree_has_voter(decree, other)) {
            swarm_meet(swarm, TRAP_READMITTED);
        }
        if (listed && before->peers[i].voter != peer->voter && decree->kind == DECREE_PEERS &&
            decree->run.started && decree->run.round < decree->rounds) {
            swarm_meet(swarm, TRAP_VOTERS_ONLY);
        }
    }
    CHECK(&node->actor, dialable, "decides on voters of which none can be dialled");
}

static void check_ending(const struct node *node, const struct decree *decree)
{
    const struct swarm *swarm = node->swarm;
    const struct best_rule *rule = &swarm->scenario.rules.best;
    bool impatient = rule->patience > 0 && decree->run.standing.misses >= rule->patience;
    if (decree->ending == RUN_FINISHED) {
        CHECK(&node->actor,
              decree->run.started &&
                  (decree->run.round >= decree->rounds || impatient || swarm->ever_retired != 0),
              "finishes after round %u of %u without cause", decree->run.round, decree->rounds);
    } else {
        CHECK(&node->actor, decree->reason[0] != '\0', "ends the run without a reason");
        CHECK(&node->actor, decree->ending != RUN_STOPPED || swarm->ever_stopped,
              "stops the run unasked");
    }
}

void check_decree(struct node *node, const struct decree *before, const struct decree *decree)
{
    static const struct decree nothing;
    struct swarm *swarm = node->swarm;
    const struct actor *actor = &node->actor;
    const struct checkpoint *run = &decree->run;
    check_peers(node, before, decree);
    before = before != NULL ? before : &nothing;
    swarm->totals->decrees++;
    if (decree->kind == DECREE_ROUND) {
        CHECK(actor,
              run->started && run->round == swarm->next_round && run->round <= decree->rounds,
              "decides round %u where round %u is next", run->round, swarm->next_round);
        CHECK(actor, swarm->finished_with < decree->rounds, "goes on with a run that has finished");
        if (run->round > 0) {
            check_round(node, before, decree);
        }
        swarm->models[swarm->next_round++] = run->model;
        swarm->traps |= (unsigned)swarm->was_stopped << TRAP_RESUMED;
    } else {
        CHECK(actor,
              run->started == before->run.started && run->round == before->run.round &&
                  same_model(&run->model, &before->run.model),
              "changes the model without a round");
    }
    if (decree->kind == DECREE_EVALUATION) {
        check_evaluation(node, before, decree);
    } else {
        CHECK(actor,
              run->standing.best_round == before->run.standing.best_round &&
                  run->standing.evaluated_round == before->run.standing.evaluated_round,
              "changes the best round without an evaluation");
    }
    struct blob_ref best = run->standing.best_round > 0
                               ? swarm->models[run->standing.best_round].weights
                               : (struct blob_ref){0};
    CHECK(actor, blob_ref_equal(&decree->best, &best), "keeps other weights than the best");
    if (decree->kind == DECREE_ENDING) {
        check_ending(node, decree);
        swarm->was_stopped |= decree->ending == RUN_STOPPED;
        swarm->finished_with =
            decree->ending == RUN_FINISHED ? decree->rounds : swarm->finished_with;
    }
}

/* A site hears only of what has been chosen, and never of an earlier round than before. */
void check_order(struct node *node, const struct order *order)
{
    const struct actor *actor = &node->actor;
    struct swarm *swarm = node->swarm;
    TRACE(actor, "orders %d on model %u%s%s: %s", order->kind, order->committed,
          order->evaluate ? ", evaluate" : "", order->wanted ? ", send" : "", order->why);
    CHECK(actor, order->answers == node->life.trainer.report.sequence, "answers an old report");
    uint32_t next_round = order->model.weights.size > 0 ? order->committed + 1 : 0;
    CHECK(actor,
          next_round == 0 ||
              (next_round <= swarm->next_round &&
               blob_ref_equal(&order->model.weights, &swarm->models[order->committed].weights)),
          "tells its site of a model %u that was not chosen", order->committed);
    /* A peer that stops alone gives its site what it has, which the proposer may have passed. */
    const struct decree *saved = node->life.saved.decided;
    uint32_t held = saved != NULL && saved->run.started ? saved->run.round + 1 : 0;
    CHECK(actor, next_round >= (node->life.ended ? held : node->life.told_round),
          "takes its site back to round %u", order->committed);
    node->life.told_round = next_round;
    if (order->kind == ORDER_TRAIN) {
        uint32_t *steps = &swarm->steps[order->committed];
        CHECK(actor, *steps == 0 || *steps == order->schedule.steps,
              "sites are given different intervals for round %u", next_round);
        *steps = order->schedule.steps;
    }
    CHECK(actor, order->kind != ORDER_FINISHED || swarm->finished_with > 0,
          "tells its site of an ending that was not chosen");
}

/* Gathering the shards moves a model once. Fetching it after all would move it twice. But the
 * shards go once the next plan begins, which need not wait for this peer. */
void check_fetch(const struct node *node, const struct blob_ref *ref)
{
    const struct swarm *swarm = node->swarm;
    const struct decree *last = swarm_decree(swarm);
    uint32_t round = last->run.round;
    CHECK(&node->actor,
          !swarm->scenario.calm || round == 0 || swarm->scenario.idle ||
              swarm->planned_round > round || member_of(last, node->place).receipt.round < round ||
              !blob_ref_equal(ref, &last->run.model.weights),
          "fetches model %u, to which it has contributed, though nothing went wrong", round);
}

void check_weights(const struct node *node, const struct blob *weights, uint32_t round)
{
    const struct swarm *swarm = node->swarm;
    CHECK(&node->actor,
          weights != NULL && round < swarm->next_round &&
              blob_ref_equal(&weights->ref, &swarm->models[round].weights),
          "its site holds weights that are not those of round %u", round);
    CHECK(&node->actor, weights->content.shape == node->life.trainer.shape,
          "its site works with a model that is not the run's");
}
