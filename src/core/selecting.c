/* What the selector is told, and what it decides. */
#include <math.h>
#include <stdlib.h>

#include "core/coordinator_state.h"
#include "policy/selector.h"

/* Above any real utility, and low enough that no sum of them overflows. */
#define UTILITY_MAX 1e100

void selecting_on_tags(struct coordinator *core, uint32_t site, const struct tags *tags)
{
    const struct selector *selector = selector_of(&core->rules);
    struct member *member = &core->members[site];
    /* Of a crowd, only those with the tags are ever summoned. */
    bool passed_over = selector->admits != NULL && !crowd_is_on(core) &&
                       !selector->admits(&core->rules.selector, tags);
    if (passed_over && !member->record.passed_over) {
        core_log(core, LOG_INFO, site,
                 "its invite lacks a tag of \"selector\", so no round asks it");
    }
    member->dirty |= member->record.passed_over != passed_over;
    member->record.passed_over = passed_over;
}

static bool is_free(const struct coordinator *core, const struct member *member)
{
    if (crowd_is_on(core)) {
        return member->summoned;
    }
    /* In a buffer's place, one that is not back yet would only keep another waiting. */
    bool there =
        buffering_is_on(core) ? member->presence == PRESENCE_ALIVE : member_is_reachable(member);
    return there && member->admitted && !member->record.left && !member->record.passed_over &&
           member->seat == NO_SEAT && member->working_on == 0;
}

static void choose(struct coordinator *core, struct selection *selection)
{
    const struct selector *selector = selector_of(&core->rules);
    struct experience *sites = NULL;
    struct error ignored;
    if (selector->learn != NULL) {
        sites = core_allocate(core, core->member_count, sizeof *sites);
        if (sites == NULL) {
            return;
        }
        for (uint32_t site = 0; site < core->member_count; site++) {
            sites[site] = core->members[site].record.experience;
        }
    }
    selection->sites = sites;
    core->out_of_memory |= selector->choose(selection, &ignored) != STATUS_OK;
    free(sites);
}

static void ask_own_selector(struct coordinator *core, struct selection *selection)
{
    struct own_draw *draw = &core->draw;
    free(draw->candidates);
    *draw = (struct own_draw){.round = selection->round,
                              .seed = (uint32_t)(rng_next(&selection->rng) >> 32),
                              .candidates =
                                  core_allocate(core, selection->count, sizeof *draw->candidates),
                              .count = selection->count,
                              .wanted = selection->wanted,
                              .state = core->memory.state};
    if (draw->candidates == NULL) {
        return;
    }
    for (size_t i = 0; i < draw->count; i++) {
        const struct member_record *record = &core->members[selection->candidates[i]].record;
        draw->candidates[i] = (struct own_candidate){.experience = record->experience,
                                                     .site = selection->candidates[i]};
        text_copy(draw->candidates[i].name, NAME_SIZE, record->name);
    }
    core_write(core, &(struct coordinator_action){.kind = ACTION_SELECT, .draw = draw});
}

uint32_t selecting_take_answer(struct coordinator *core)
{
    const struct own_draw *draw = &core->draw;
    uint32_t chosen = 0;
    for (size_t i = 0; i < draw->count; i++) {
        if (draw->candidates[i].chosen) {
            round_invite(core, draw->candidates[i].site);
            chosen++;
        }
    }
    core->memory.state = draw->next_state;
    if (core->attempt == 0 && chosen == 0) {
        core_log(core, LOG_WARNING, NO_SITE,
                 "the job's selector chose nobody for round %u; asking it again until \"give_up\"",
                 draw->round);
    }
    if (core->attempt == 0) {
        uint32_t all = chosen > core->rules.sites ? chosen : core->rules.sites;
        uint32_t places = chosen < draw->wanted ? chosen : all;
        core->unfilled = places < core->rules.per_round ? core->rules.per_round - places : 0;
    }
    return chosen;
}

/* The draw depends on the seed, the round, `attempt`, what has been committed and who is free;
 * never on the order in which they came. */
uint32_t selecting_draw(struct coordinator *core, uint32_t wanted, uint32_t attempt)
{
    if (crowd_is_on(core)) {
        crowd_summon(core, wanted);
    }
    uint32_t round = core->committed + 1;
    struct selection selection = {
        .rule = &core->rules.selector,
        .memory = &core->memory,
        .site_count = core->member_count,
        .round = round,
        .rng = rng_derive(core->rules.seed, "selection", (uint64_t)attempt << 32 | round),
        .candidates = core_allocate(core, core->member_count, sizeof *selection.candidates)};
    for (uint32_t i = 0; selection.candidates != NULL && i < core->member_count; i++) {
        if (is_free(core, &core->members[core->by_name[i]])) {
            selection.candidates[selection.count++] = core->by_name[i];
        }
    }
    selection.wanted = selection.count < wanted ? selection.count : wanted;
    if (selection.wanted > 0 && core->rules.selector.chosen == &selector_python) {
        ask_own_selector(core, &selection);
        selection.wanted = 0;
    } else if (selection.wanted > 0) {
        choose(core, &selection);
    }
    for (size_t i = 0; i < selection.wanted; i++) {
        round_invite(core, selection.candidates[i]);
    }
    free(selection.candidates);
    return (uint32_t)selection.wanted;
}

static double utility_of(struct coordinator *core, const struct seat *seat)
{
    const struct metric *utility = metrics_find(&seat->update.metrics, UTILITY_METRIC);
    const struct metric *loss = metrics_find(&seat->update.metrics, "loss");
    double examples = (double)seat->update.examples;
    if (utility != NULL && isfinite(utility->value)) {
        return fmin(fmax(utility->value, 0), UTILITY_MAX);
    }
    if (loss != NULL && isfinite(loss->value)) {
        return fmin(examples * fabs(loss->value), UTILITY_MAX);
    }
    if (!core->warned_of_utility && core->rules.selector.chosen != &selector_python) {
        core_log(core, LOG_WARNING, seat->site,
                 "its update has no finite metric \"" UTILITY_METRIC "\" or \"loss\", so the "
                 "selector goes by its examples alone; have the sites submit one");
    }
    core->warned_of_utility = true;
    return examples;
}

/* A commit either succeeds or ends this core, so the members may change before it has. */
void selecting_learn(struct coordinator *core)
{
    const struct selector *selector = selector_of(&core->rules);
    if (selector->learn == NULL) {
        return;
    }
    struct outcome *outcomes = core_allocate(core, core->seat_count, sizeof *outcomes);
    size_t count = 0;
    for (uint32_t i = 0; outcomes != NULL && i < core->member_count; i++) {
        struct member *member = &core->members[core->by_name[i]];
        const struct seat *seat = seat_of(core, core->by_name[i]);
        if (seat == NULL || seat->update.duty == DUTY_NONE) {
            continue;
        }
        struct outcome *outcome = &outcomes[count++];
        *outcome = (struct outcome){.site = &member->record.experience,
                                    .included = seat->update.duty == DUTY_DONE,
                                    .took_ms = seat->overdue ? core->now_ms - seat->asked_ms : 0};
        if (outcome->included) {
            outcome->utility = utility_of(core, seat);
            outcome->took_ms = seat->update.took_ms > 0 ? seat->update.took_ms : 1;
        }
        member->dirty = true;
    }
    selector->learn(&core->rules.selector, &core->memory, core->committed + 1, outcomes, count);
    free(outcomes);
}
