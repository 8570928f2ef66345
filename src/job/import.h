/* Turning another framework's job into ours. Any thread. */
#ifndef ROUNDEL_JOB_IMPORT_H
#define ROUNDEL_JOB_IMPORT_H

#include "base/log.h"

/* Reads a FedScale job, a Flame worker's config, or a file of a Flame job with those beside it.
 * Gives YAML that job_read accepts, which the caller frees. Only then does `logger` hear of each
 * setting that differs or was left out. */
enum status job_import(const char *path, const struct logger *logger, char **out,
                       struct error *err);

#endif
