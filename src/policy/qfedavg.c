/* q-FedAvg (Li et al., 2020): sites that the model serves badly count for more. */
#include <math.h>

#include "base/limits.h"
#include "policy/cohort.h"

enum { Q };
enum { SLOPE, CURVATURE };

static const struct setting settings[] = {[Q] = {"q", "0.2", .max = LIMIT_FAIRNESS}};

/* The site takes the power, whose last bit depends on the C library. */
static void claim(const double *set, const struct step_tally *effort, double out[CLAIMS])
{
    double loss = effort->loss + 1e-10;
    out[SLOPE] = effort->loss >= 0 ? pow(loss, set[Q]) / effort->rate : NAN;
    out[CURVATURE] = set[Q] * out[SLOPE] / loss / effort->rate;
}

static bool is_sound(const double claims[CLAIMS])
{
    return claims[SLOPE] > 0 && claims[CURVATURE] >= 0;
}

static void add_squares(void *context, const struct changes *changes)
{
    double *squares = context;
    for (size_t i = 0; i < changes->length; i++) {
        changes->spare[i] = 0;
    }
    for (size_t i = 0; i < changes->count; i++) {
        squares[i] +=
            squared_distance(changes->rows + i * changes->length, changes->spare, changes->length);
    }
}

static enum status weigh_qfedavg(const struct reduction *reduction, struct error *err)
{
    struct cohort *cohort = reduction->cohort;
    TRY(cohort_scan(reduction, add_squares, cohort->shares, err));
    double total = 0;
    for (size_t i = 0; i < reduction->count; i++) {
        double claims[CLAIMS];
        TRY(method_read_claims(cohort->round->method, reduction->terms[i].update, claims, err));
        total += claims[CURVATURE] * cohort->shares[i] + claims[SLOPE];
        cohort->shares[i] = claims[SLOPE];
    }
    cohort_share_changes(cohort, 1 / total);
    return STATUS_OK;
}

static const struct site_part part = {CHORE_LOSS, .claim = claim, .is_sound = is_sound};

const struct strategy strategy_qfedavg = {
    "qfedavg",     SETTINGS(settings), .weigh = weigh_qfedavg, .reduce = reduce_shares,
    .part = &part, .unweighted = true};
