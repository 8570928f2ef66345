/* A look at all the sites' data before a run. Any thread. */
#ifndef ROUNDEL_NODE_SITE_SURVEY_H
#define ROUNDEL_NODE_SITE_SURVEY_H

#include "base/log.h"
#include "job/job.h"

/* Finds, before anything is made, what would stop the sites of `roundel run`: reads every file that
 * the job names, fits the network, tries the partition, and checks that the files agree in columns
 * and shape and that `best` has something to go by. Fine for a job that names no data. If
 * the run in `dir` has a model, the files must suit that too; `dir` may be NULL. Not for the run's
 * owner. */
enum status site_survey_run(const struct job *job, const char *dir, const struct logger *logger,
                            struct error *err);

#endif
