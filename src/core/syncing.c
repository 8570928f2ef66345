/* When the sites' steps make a round. The coordinator only says how things stand; each site decides
 * for itself (site_pacing.c), so one that is cut off for a while still ends its round. */
#include <math.h>

#include "core/coordinator_state.h"

/* Sites evaluate model N just before they train round N + 1. So that none has to wait for the
 * others' evaluations, the outcome counts from round N + 2. */
static uint32_t steps_of_open_round(const struct coordinator *core)
{
    const struct standing *standing = &core->standing;
    uint32_t adapted = standing->evaluated_round == core->committed ? standing->sync_steps_before
                                                                    : standing->sync_steps;
    return adapted > 0 ? adapted : core->rules.sync.steps;
}

void syncing_adapt(struct coordinator *core, const struct metrics *means, struct standing *standing)
{
    const struct adaptive_rule *rule = &core->rules.sync.adaptive;
    const struct metric *metric = metrics_find(means, rule->metric);
    if (rule->metric[0] == '\0') {
        return;
    }
    standing->sync_steps_before = standing->sync_steps;
    if (metric == NULL) {
        if (!core->warned_of_sync) {
            core_log(core, LOG_WARNING, NO_SITE,
                     "no evaluation of round %u holds \"%s\", which `sync.adaptive` goes by; have "
                     "the sites evaluate and return it",
                     core->committed, rule->metric);
        }
        core->warned_of_sync = true;
        return;
    }
    double worst = rule->maximize ? -INFINITY : INFINITY;
    double value = isfinite(metric->value) ? metric->value : worst;
    uint64_t steps = standing->sync_steps;
    if (steps == 0) {
        steps = core->rules.sync.steps; /* There is nothing to compare with yet. */
    } else {
        bool better = rule->maximize ? value > standing->sync_value : value < standing->sync_value;
        steps = better ? steps + (steps + 1) / 2 : steps / 2;
        steps = steps < rule->least ? rule->least : (steps > rule->most ? rule->most : steps);
    }
    if (standing->sync_steps != 0 && steps != standing->sync_steps &&
        core->committed + 2 <= core->rules.rounds) {
        core_log(core, LOG_INFO, NO_SITE,
                 "%s went from %.4g to %.4g: a sync every %u step%s from round %u", rule->metric,
                 standing->sync_value, value, (uint32_t)steps, steps == 1 ? "" : "s",
                 core->committed + 2);
    }
    standing->sync_steps = (uint32_t)steps;
    standing->sync_value = value;
}

/* One that has not begun is taken to begin now. If it does not, the next order says so again, and
 * the others make up for it. */
static struct forecast forecast_of(const struct coordinator *core, const struct seat *seat)
{
    const struct member *member = &core->members[seat->site];
    const struct headway *progress = &member->progress;
    if (seat->update.duty == DUTY_RECEIVING || seat->update.duty == DUTY_DONE) {
        return (struct forecast){.examples = (double)seat->update.examples};
    }
    int64_t age_ms = core->now_ms - member->heard_ms;
    bool training = member->activity == ACTIVITY_TRAINING;
    if (seat->update.duty != DUTY_ASKED || !seat_is_pending(core, seat) ||
        (training && age_ms > 2 * (HEARTBEAT_MS + roster_pause_ms(core)))) {
        return (struct forecast){0};
    }
    return (struct forecast){
        .examples = training ? progress->examples + progress->per_s * (double)age_ms / 1000 : 0,
        .per_s = progress->per_s,
        .unmeasured = progress->per_s == 0 && progress->examples == 0};
}

static struct forecast forecast_others(struct coordinator *core, const struct seat *own)
{
    /* A crowd's answers share one sum for a moment, or their cost would grow with its square. */
    enum { SEATS_PER_MS = 100 };
    struct forecast *all = &core->forecast;
    if (core->now_ms >= core->forecast_until_ms) {
        core->forecast_until_ms = core->now_ms + core->seat_count / SEATS_PER_MS;
        *all = (struct forecast){0};
        for (uint32_t i = 0; i < core->seat_count; i++) {
            struct seat *seat = &core->seats[i];
            seat->forecast = forecast_of(core, seat);
            all->examples += seat->forecast.examples;
            all->per_s += seat->forecast.per_s;
            all->unmeasured += seat->forecast.unmeasured;
        }
    }
    return (struct forecast){fmin(all->examples - own->forecast.examples, (double)LIMIT_EXAMPLES),
                             fmin(all->per_s - own->forecast.per_s, (double)LIMIT_EXAMPLES),
                             all->unmeasured - own->forecast.unmeasured};
}

struct schedule syncing_schedule(struct coordinator *core, const struct seat *seat)
{
    const struct sync_rule *rule = &core->rules.sync;
    struct schedule schedule = {.steps = steps_of_open_round(core),
                                .examples = rule->examples,
                                .interval_ms = rule->interval_ms};
    if (rule->examples > 0) {
        schedule.others = forecast_others(core, seat);
    }
    return schedule;
}
