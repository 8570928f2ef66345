/* FedNova (Wang et al., 2020): a site's change counts per step, so that more steps give it no more
 * say. */
#include <math.h>

#include "policy/cohort.h"

enum { LENGTH };

/* How many times in all the gradients count in the change. */
static void claim(const double *settings, const struct step_tally *effort, double out[CLAIMS])
{
    (void)settings;
    double steps = (double)effort->steps;
    double rho = effort->momentum;
    out[LENGTH] = (steps - rho * (1 - pow(rho, steps)) / (1 - rho)) / (1 - rho);
}

/* One step has the length 1, but for rounding. */
static bool is_sound(const double claims[CLAIMS])
{
    return claims[LENGTH] > 0.5 && claims[LENGTH] < 0x1p64;
}

static enum status weigh_fednova(const struct reduction *reduction, struct error *err)
{
    struct cohort *cohort = reduction->cohort;
    double mean_length = 0;
    for (size_t i = 0; i < reduction->count; i++) {
        double claims[CLAIMS];
        TRY(method_read_claims(cohort->round->method, reduction->terms[i].update, claims, err));
        double share = (double)reduction->terms[i].weight / (double)reduction->total;
        mean_length += share * claims[LENGTH];
        cohort->shares[i] = share / claims[LENGTH];
    }
    cohort_share_changes(cohort, mean_length);
    return STATUS_OK;
}

static const struct site_part part = {CHORE_STEPS, .claim = claim, .is_sound = is_sound};

const struct strategy strategy_fednova = {
    .name = "fednova", .weigh = weigh_fednova, .reduce = reduce_shares, .part = &part};
