#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/progress.h"
#include "job/import.h"

static enum status import_job(const char *path, struct error *err)
{
    char *yaml;
    TRY(job_import(path, &(struct logger){progress_log, NULL}, &yaml, err));
    printf("%s", yaml);
    free(yaml);
    return STATUS_OK;
}

static enum status execute(const struct args *args, struct error *err)
{
    return import_job(args_operand(args, 0), err);
}

const struct command command_import = {
    .name = "import",
    .summary = "Convert a Flame or FedScale job",
    .operands = {"FILE"},
    .description = "Prints a Roundel job for a FedScale job, a Flame worker's config, or Flame's "
                   "job.json with the files beside it. Standard error lists each setting that "
                   "differs or was left out, and what remains to do.",
    .example = "roundel import femnist.yml > job.yaml",
    .run = execute,
};
