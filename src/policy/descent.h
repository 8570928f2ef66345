/* Averaging gradients: the sites' own optimizer runs as the method's step. Any thread.
 *
 * Such a run has one more slot tensor, DESCENT_PREFIX and the optimizer's name, so that sites with
 * different optimizers have different layouts. It is a table of F64 with a row for each tensor of
 * layout_weights, in which a site says with what settings it would take the step. Being averaged
 * like any slot, those reach every peer, and follow the sites' schedulers from round to round. */
#ifndef ROUNDEL_POLICY_DESCENT_H
#define ROUNDEL_POLICY_DESCENT_H

#include "policy/strategy.h"

#define DESCENT_PREFIX "roundel.optimizer/"

struct descent_row {
    /* 1 from a site that has a gradient for the tensor. Any other sends zeros but for `steps`, so
     * the mean of a setting is to be divided by the mean of this. */
    double used;
    /* Taken so far, with this round's if the site has a gradient. Rounded up, the mean thus counts
     * a step for which any site had one. */
    double steps;
    double settings[STRATEGY_SETTINGS_MAX];
};

enum { DESCENT_COLUMNS = sizeof(struct descent_row) / sizeof(double) };

/* The table of optimizers, of which only the settings and the step count. NULL past its end. */
const struct strategy *descent_at(size_t index);

/* The optimizer that a layout names, and its table; NULL if it has none of the right shape. */
const struct strategy *descent_find(const struct layout *layout, const struct tensor **out_table);

#endif
