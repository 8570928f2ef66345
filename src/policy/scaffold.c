/* SCAFFOLD (Karimireddy et al., 2020): each step is corrected by how the site's mean gradient
 * differs from that of all sites, which is the control. */
#include "policy/cohort.h"

static void drift(const struct site_values *values)
{
    for (size_t i = 0; i < values->count; i++) {
        values->correction[i] = values->control[i] - values->own[i];
    }
}

/* The control goes back with the change of the site's own added. */
static void estimate(const struct site_values *values)
{
    double length = (double)values->effort->steps * values->effort->rate;
    for (size_t i = 0; i < values->count; i++) {
        double sent = -values->change[i] / length;
        values->own[i] += sent - values->control[i];
        values->control[i] = sent;
    }
}

/* Moves by the sum of those changes over the number of all sites, also the absent. */
static enum status reduce_control(const struct reduction *reduction, const struct block *block,
                                  void *out, struct error *err)
{
    struct cohort *cohort = reduction->cohort;
    double turnout = method_turnout(cohort->round->method, reduction->count);
    for (size_t i = 0; i < reduction->count; i++) {
        cohort->shares[i] = turnout / (double)reduction->count;
    }
    cohort->start_share = 1 - turnout;
    return reduce_shares(reduction, block, out, err);
}

static const struct site_part part = {CHORE_DRIFT, .correct = drift, .remember = estimate};

const struct strategy strategy_scaffold = {.name = "scaffold",
                                           .reduce = reduce_equally,
                                           .reduce_control = reduce_control,
                                           .part = &part,
                                           .unweighted = true};
