/* Rounds under central privacy: the secret draw, the budget, and what the driver needs for the
 * noise. Draws and noise go by the count of releases, not by the round's number, which a repair can
 * take back. */
#include <assert.h>

#include "core/coordinator_state.h"

bool sampling_is_on(const struct coordinator *core)
{
    return core->rules.privacy.clip > 0;
}

void sampling_restore(struct coordinator *core, const struct coordinator_setup *setup)
{
    const struct privacy_rule *rule = &core->rules.privacy;
    struct sampling *sampling = &core->sampling;
    if (!sampling_is_on(core)) {
        return;
    }
    assert(setup->secrets != NULL);
    sampling->secrets = *setup->secrets;
    sampling->account = setup->checkpoint.privacy;
    if (sampling->account.clip == 0) {
        sampling->account.clip = rule->clip;
    }
    accountant_init(&sampling->accountant, rule->sampling, rule->noise, rule->delta);
}

static double next_epsilon(const struct sampling *sampling)
{
    return accountant_epsilon(&sampling->accountant, sampling->account.releases + 1);
}

bool sampling_is_spent(const struct coordinator *core, char out_reason[WHY_SIZE])
{
    double budget = core->rules.privacy.budget;
    if (budget == 0 || next_epsilon(&core->sampling) <= budget) {
        return false;
    }
    out_reason[0] = '\0';
    text_append(out_reason, WHY_SIZE,
                "the privacy budget of %g allows no further round; epsilon is %.4g", budget,
                core->sampling.account.epsilon);
    return true;
}

static bool attends(const struct member *member)
{
    return member->admitted && !member->record.left && member->presence == PRESENCE_ALIVE;
}

static bool anyone_attends(const struct coordinator *core)
{
    for (uint32_t site = 0; site < core->member_count; site++) {
        if (attends(&core->members[site])) {
            return true;
        }
    }
    return false;
}

void sampling_open(struct coordinator *core)
{
    struct sampling *sampling = &core->sampling;
    if (!sampling_is_on(core)) {
        return;
    }
    keystream_destroy(sampling->draw);
    sampling->draw = privacy_draw(&sampling->secrets, sampling->account.releases);
    core->out_of_memory |= sampling->draw == NULL;
    sampling->stalled = !crowd_is_on(core) && !anyone_attends(core);
}

/* The budget is not spent while every site is away. But that is judged before anybody is asked, and
 * from then on the round counts even with nobody: if a model came only of a draw that delivered,
 * its coming would tell of the draw. */
uint32_t sampling_quorum(const struct coordinator *core)
{
    return core->sampling.stalled;
}

/* Each name has a lot of its own, so nobody's coming or going changes another's. */
bool sampling_includes(const struct coordinator *core, uint32_t site)
{
    struct keystream *draw = core->sampling.draw;
    return !sampling_is_on(core) || crowd_is_on(core) ||
           (draw != NULL && keystream_uniform_for(draw, core->members[site].record.name) <
                                core->rules.privacy.sampling);
}

/* The first to be back after all were away. The others get as long to follow as after a restart, or
 * the rounds would race on without them and use the budget up. */
void sampling_on_report(struct coordinator *core, uint32_t site)
{
    if (!core->sampling.stalled || crowd_is_on(core) || !attends(&core->members[site])) {
        return;
    }
    core->sampling.stalled = false;
    core_log(core, LOG_INFO, NO_SITE, "a site is back, so round %u goes on", core->committed + 1);
    for (uint32_t other = 0; other < core->member_count; other++) {
        struct member *member = &core->members[other];
        if (member->presence == PRESENCE_SILENT && member->admitted) {
            member->presence = PRESENCE_EXPECTED;
            member->heard_ms = core->now_ms;
        }
    }
    for (uint32_t i = 0; i < core->seat_count; i++) {
        core->seats[i].overdue = false;
        core->seats[i].clock_ms = core->now_ms;
    }
}

static void note_mean(struct coordinator *core, const char *name, double value)
{
    struct error ignored;
    core->out_of_memory |= metrics_set(&core->ledger.means, name, value, &ignored) != STATUS_OK;
}

void sampling_charge(struct coordinator *core)
{
    const struct sampling *sampling = &core->sampling;
    struct ledger *ledger = &core->ledger;
    if (!sampling_is_on(core)) {
        return;
    }
    ledger->release = (struct release){&core->rules.privacy, .clip = sampling->account.clip};
    core->out_of_memory |= !secret_derive(&sampling->secrets.noise, "noise",
                                          sampling->account.releases, &ledger->release.noise);
    ledger->round.release = &ledger->release;
    ledger->round.privacy = (struct privacy_account){.releases = sampling->account.releases + 1,
                                                     .epsilon = next_epsilon(sampling),
                                                     .clip = sampling->account.clip};
    note_mean(core, EPSILON_METRIC, ledger->round.privacy.epsilon);
    if (core->rules.privacy.adaptive.rate > 0) {
        note_mean(core, CLIP_METRIC, ledger->release.clip);
    }
}

void sampling_on_committed(struct coordinator *core, double clip)
{
    if (core->ledger.round.release != NULL) {
        assert(clip > 0);
        core->sampling.account = core->ledger.round.privacy;
        core->sampling.account.clip = clip;
    }
}

/* Sampling protects only while nobody else knows who was drawn, and every site may read this. */
const char *sampling_why(const struct coordinator *core)
{
    return sampling_is_on(core) && core->rules.privacy.sampling < 1 && core->started
               ? "waiting for the sites that were drawn, whom the job's privacy keeps secret"
               : core->why;
}
