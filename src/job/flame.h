/* What the two halves of the Flame importer share. Private to this folder. */
#ifndef ROUNDEL_JOB_FLAME_H
#define ROUNDEL_JOB_FLAME_H

#include "job/draft.h"

/* Takes the hyperparameters, optimizer, selector and the like out of a worker's config or a
 * modelSpec.json. Comes after the topology has set `mode` and `sites`. */
void flame_take_settings(struct draft *draft, json_t *settings);

#endif
