/* The median of each element. Only the job's own weights count, since a site may claim any number
 * of examples. */
#include "policy/cohort.h"
#include "policy/ranking.h"

static enum status reduce_median(const struct reduction *reduction, const struct block *block,
                                 void *out, struct error *err)
{
    return reduction->cohort->round->method->weight_count > 0
               ? reduce_weighted_median(reduction, block, out, err)
               : reduce_middle(reduction, (reduction->count - 1) / 2, block, out, err);
}

const struct strategy strategy_median = {.name = "median", .reduce = reduce_median};
