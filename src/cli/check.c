#include <stdio.h>

#include "cli/commands.h"
#include "cli/job_args.h"
#include "cli/progress.h"
#include "node/run_setup.h"
#include "node/site_data.h"

static enum status check_files(const struct job *job, struct error *err)
{
    struct blob *model;
    TRY(run_open_model_file(job, &model, err));
    blob_release(model);
    return site_data_check(job, NULL, &(struct logger){progress_log, NULL}, err);
}

static enum status execute(const struct args *args, struct error *err)
{
    struct job *job;
    TRY(job_read(args_operand(args, 0), &job, err));
    show_caution(job);
    enum status status = check_files(job, err);
    if (status == STATUS_OK) {
        const struct rules *rules = &job->rules;
        printf("%s is valid: %u round%s of %s with %u site%s\n", job->name, rules->rounds,
               rules->rounds == 1 ? "" : "s", job->method.strategy->name, rules->sites,
               rules->sites == 1 ? "" : "s");
    }
    job_destroy(job);
    return status;
}

const struct command command_check = {
    .name = "check",
    .summary = "Validate a job and the files that it names",
    .operands = {"JOB"},
    .description = "Reads the job, its model file and its data, and changes nothing.",
    .example = "roundel check job.yaml",
    .run = execute,
};
