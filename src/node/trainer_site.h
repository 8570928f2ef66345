/* A site that trains with the built-in trainer. One thread at a time. */
#ifndef ROUNDEL_NODE_TRAINER_SITE_H
#define ROUNDEL_NODE_TRAINER_SITE_H

#include "node/site.h"
#include "node/site_data.h"

/* Declares the job's network, joins, and trains and evaluates until the run is over. `site` is
 * fresh from site_create, and afterwards can only be destroyed. Its `keep_waiting` hook is also
 * asked between batches, and its logger hears one line a task unless `roundel run` started it. A
 * network that does not suit the data fails before anybody is dialled. */
enum status trainer_site_run(struct site *site, const struct site_data *data, struct error *err);

#endif
