/* Krum and Multi-Krum (Blanchard et al., 2017): the k updates that lie closest to their neighbours,
 * given that f may be bad. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/limits.h"
#include "policy/cohort.h"

enum { BAD, KEPT };

static const struct setting settings[] = {
    [BAD] = {"f", "1", .max = LIMIT_KRUM_UPDATES, .whole = true},
    [KEPT] = {"k", "1", .min = 1, .max = LIMIT_KRUM_UPDATES, .whole = true},
};

static uint32_t fewest_for_krum(const double *set)
{
    return (uint32_t)fmax(2 * set[BAD] + 3, set[KEPT]);
}

static void add_distances(void *context, const struct changes *changes)
{
    double *table = context;
    size_t length = changes->length;
    for (size_t i = 0; i < changes->count; i++) {
        for (size_t j = 0; j < i; j++) {
            double part =
                squared_distance(changes->rows + i * length, changes->rows + j * length, length);
            table[i * changes->count + j] += isnan(part) ? INFINITY : part;
            table[j * changes->count + i] = table[i * changes->count + j];
        }
    }
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the row, which puts the update's distance from itself first. */
static double score(double *row, size_t count, size_t neighbours)
{
    qsort(row, count, sizeof *row, compare_numbers);
    double sum = 0;
    for (size_t i = 1; i <= neighbours; i++) {
        sum += row[i];
    }
    return sum;
}

static void choose(const struct reduction *reduction, double *table)
{
    struct cohort *cohort = reduction->cohort;
    size_t count = reduction->count;
    double *scores = cohort->room;
    for (size_t i = 0; i < count; i++) {
        scores[i] = score(table + i * count, count, count - (size_t)reduction->settings[BAD] - 2);
    }
    size_t kept = (size_t)reduction->settings[KEPT];
    cohort->divisor = 0;
    for (size_t i = 0; i < count; i++) {
        size_t ahead = 0;
        for (size_t j = 0; j < count; j++) {
            ahead += scores[j] < scores[i] || (scores[j] == scores[i] && j < i);
        }
        if (ahead < kept) {
            cohort->shares[i] = kept > 1 ? (double)reduction->terms[i].weight : 1;
            cohort->divisor += cohort->shares[i];
        }
    }
}

static enum status weigh_krum(const struct reduction *reduction, struct error *err)
{
    size_t count = reduction->count;
    assert(count >= fewest_for_krum(reduction->settings));
    if (count > LIMIT_KRUM_UPDATES) {
        return FAIL(err, STATUS_FAILED,
                    "krum takes at most %d updates, but the round has %zu; revoke some sites, or "
                    "start a new run with a lower \"per_round\"",
                    LIMIT_KRUM_UPDATES, count);
    }
    double *table = calloc(count * count, sizeof *table);
    enum status status =
        table != NULL ? cohort_scan(reduction, add_distances, table, err) : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        choose(reduction, table);
    }
    free(table);
    return status;
}

const struct strategy strategy_krum = {"krum",
                                       SETTINGS(settings),
                                       .weigh = weigh_krum,
                                       .reduce = reduce_shares,
                                       .fewest = fewest_for_krum,
                                       .most = LIMIT_KRUM_UPDATES};
