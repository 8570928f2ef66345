/* The sites of round N + 1 first evaluate model N. After the last round, its own sites do. */
#include <math.h>

#include "core/coordinator_state.h"

bool evaluation_is_due(const struct coordinator *core, uint32_t round)
{
    uint32_t every = core->rules.evaluate_every;
    return every > 0 && round > core->standing.evaluated_round &&
           (round % every == 0 || round >= core->rules.rounds);
}

void evaluation_ask(struct coordinator *core, struct seat *seat)
{
    if (core->evaluating && core->members[seat->site].evaluates) {
        seat->evaluation.duty = DUTY_ASKED;
    }
}

void evaluation_on_report(struct coordinator *core, uint32_t site, const struct report *report)
{
    struct seat *seat = seat_of(core, site);
    if (!core->evaluating || seat == NULL || seat->evaluation.duty != DUTY_ASKED) {
        return;
    }
    struct share *share = &seat->evaluation;
    const struct evaluation *evaluation = &report->evaluation;
    if (!report->evaluates) {
        share->duty = DUTY_NONE; /* Asked after a restart, when nobody knew. */
    } else if (evaluation->round != core->committed ||
               !digest_equal(&evaluation->base, &core->model.weights.digest)) {
        return;
    } else if (evaluation->failure != NULL) {
        share->duty = DUTY_EXCLUDED;
        core_set_text(core, &share->reason, evaluation->failure);
        core_log(core, LOG_WARNING, site, "could not evaluate round %u: %s", core->committed,
                 evaluation->failure);
    } else if (evaluation->examples == 0) {
        share->duty = DUTY_SKIPPED;
        core_set_text(core, &share->reason, "skipped: no examples");
    } else {
        struct error ignored;
        share->duty = DUTY_DONE;
        share->examples = evaluation->examples;
        share->took_ms = core->now_ms - seat->asked_ms;
        core->out_of_memory |=
            metrics_copy(&share->metrics, &evaluation->metrics, &ignored) != STATUS_OK;
    }
}

/* Everyone asked has answered. One that is dead keeps the evaluation open as long as the round is,
 * because it may come back. */
bool evaluation_is_complete(const struct coordinator *core)
{
    bool anyone = false;
    for (uint32_t i = core->seat_count; i-- > 0;) {
        if (core->seats[i].evaluation.duty == DUTY_ASKED) {
            return false;
        }
        anyone |= core->seats[i].evaluation.duty != DUTY_NONE;
    }
    return anyone;
}

static struct standing rank(struct coordinator *core, const struct metrics *means)
{
    const struct best_rule *rule = &core->rules.best;
    struct standing standing = core->standing;
    standing.evaluated_round = core->committed;
    if (rule->metric[0] == '\0') {
        return standing;
    }
    const struct metric *metric = metrics_find(means, rule->metric);
    if (metric == NULL) {
        if (!core->warned_of_best) {
            core_log(core, LOG_WARNING, NO_SITE,
                     "no evaluation of round %u holds \"%s\", which `best` goes by; have the sites "
                     "evaluate and return it",
                     core->committed, rule->metric);
        }
        core->warned_of_best = true;
        return standing;
    }
    bool better =
        rule->maximize ? metric->value > standing.best_value : metric->value < standing.best_value;
    if (isfinite(metric->value) && (better || standing.best_round == 0)) {
        standing.best_round = core->committed;
        standing.best_value = metric->value;
        standing.misses = 0;
    } else {
        standing.misses++;
    }
    return standing;
}

/* Starts a write, unless nobody was asked. */
void evaluation_close(struct coordinator *core)
{
    struct ledger *ledger = &core->ledger;
    struct tally tally = ledger_take_tally(core, true);
    ledger->evaluation = (struct evaluation_record){tally, rank(core, tally.means)};
    syncing_adapt(core, tally.means, &ledger->evaluation.standing);
    core->evaluating = false;
    if (tally.count > 0) {
        core_write(core, &(struct coordinator_action){.kind = ACTION_RECORD_EVALUATION,
                                                      .evaluation = &ledger->evaluation});
    }
}

bool evaluation_lost_patience(const struct coordinator *core)
{
    return core->rules.best.patience > 0 && core->standing.misses >= core->rules.best.patience;
}

void evaluation_begin_last(struct coordinator *core)
{
    seats_clear(core);
    core->phase = PHASE_LAST_EVALUATION;
    core->evaluating =
        core->rules.evaluate_every > 0 && core->committed > core->standing.evaluated_round;
    core_note_progress(core);
    if (crowd_is_on(core)) {
        crowd_seat_evaluators(core);
        return;
    }
    bool draws =
        core->rules.per_round > 0 || (sampling_is_on(core) && core->rules.privacy.sampling < 1);
    for (uint32_t site = 0; core->evaluating && site < core->member_count; site++) {
        const struct member *member = &core->members[site];
        bool own = !draws || member->record.receipt.round == core->committed;
        if (own && member->admitted && member->evaluates && !member->record.dismissed &&
            member->presence != PRESENCE_REVOKED && !member->record.passed_over) {
            struct seat *seat = seat_add(core, site);
            if (seat != NULL) {
                evaluation_ask(core, seat);
            }
        }
    }
}
