/* What cannot work with what; docs/combinations.md shows the table. Any thread. */
#ifndef ROUNDEL_JOB_COMBINATIONS_H
#define ROUNDEL_JOB_COMBINATIONS_H

#include "job/job.h"

/* STATUS_INVALID, naming both features and the reason. No job says whether its run has relays;
 * reading one checks it without. */
enum status job_check_combinations(const struct job *job, bool with_relays, struct error *err);

/* Likewise for `roundel simulate`. */
enum status job_check_simulation(const struct job *job, struct error *err);

#endif
