/* What the commands that take JOB and --dir have in common. */
#ifndef ROUNDEL_CLI_JOB_ARGS_H
#define ROUNDEL_CLI_JOB_ARGS_H

#include "base/file.h"
#include "cli/args.h"
#include "job/job.h"

#define DIR_OPTION                                                                                 \
    {.name = "--dir",                                                                              \
     .value = "DIR",                                                                               \
     .help = "The run folder. The default is runs/ and the job's name."}

#define SET_OPTION                                                                                 \
    {.name = "--set",                                                                              \
     .value = "KEY=VALUE",                                                                         \
     .help = "Change a key of the job, as in --set train.lr=0.1. An empty value removes it.",      \
     .repeats = true}

/* Reads JOB with the changes of --set, and shows its caution. */
enum status job_from_args(const struct args *args, struct job **out, struct error *err);

/* Reads the job, calls `body` with it and the run folder, and frees it. */
enum status with_job(const struct args *args,
                     enum status (*body)(const struct args *args, struct job *job, const char *dir,
                                         struct error *err),
                     struct error *err);

/* For a command that coordinates: a reader that goes away must not end the run, and neither must
 * the usual limit of 1,024 descriptors, of which each site takes several. */
void prepare_to_coordinate(void);

#endif
