/* The strategy's part at a site: the corrections for the program's optimizer, and what the site
 * remembers and sends beside its weights. Without such a part, these calls do nothing. One thread
 * at a time.
 *
 * What the site remembers lies on its state shelf, out of the program's sight, and so counts only
 * if the update is included. */
#ifndef ROUNDEL_NODE_SITE_STRATEGY_H
#define ROUNDEL_NODE_SITE_STRATEGY_H

#include "node/bundle.h"
#include "policy/site_part.h"

struct site;

struct site_strategy {
    bool offered;       /* The program has said that it does its chore. */
    struct blob *start; /* The weights that the open training task began with. */
    struct step_tally effort;
};

/* Before the model is sealed. Refuses a program that has not offered. */
enum status site_strategy_prepare(struct site *site, struct error *err);

/* Once the task's weights and state are loaded. */
enum status site_strategy_begin(struct site *site, bool training, struct error *err);

/* Why the round's training cannot count, or NULL. */
const char *site_strategy_objection(const struct site *site);

/* Adds to what the program has written on its shelves. May be repeated. `sent` is NULL, or the
 * update that leaves in the place of the program's weights; the site then remembers that one's
 * change. */
enum status site_strategy_finish(struct site *site, const struct blob *sent, struct error *err);

/* When the task is over. */
void site_strategy_end(struct site *site);

#endif
