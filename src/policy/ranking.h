/* Sorting the updates' values for each element, many elements at a time. Private to this folder. */
#ifndef ROUNDEL_POLICY_RANKING_H
#define ROUNDEL_POLICY_RANKING_H

#include "policy/strategy.h"

/* For each element, the unweighted mean without the `dropped` lowest and the `dropped` highest
 * values: summed upwards in float64, and rounded once. At least one value must remain. */
enum status reduce_middle(const struct reduction *reduction, size_t dropped,
                          const struct block *block, void *out, struct error *err);

/* For each element, the lowest value at which the weights reach half of their total; at just half,
 * the mean of that and the next. */
enum status reduce_weighted_median(const struct reduction *reduction, const struct block *block,
                                   void *out, struct error *err);

#endif
