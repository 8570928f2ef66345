#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/progress.h"
#include "exchange/exchange.h"
#include "job/import.h"

static enum status import_job(const char *path, struct error *err)
{
    char *yaml;
    TRY(job_import(path, &(struct logger){progress_log, NULL}, &yaml, err));
    printf("%s", yaml);
    free(yaml);
    return STATUS_OK;
}

static enum status import_run(const char *path, const char *dir, struct error *err)
{
    struct exchange_outcome outcome;
    TRY(exchange_import(path, dir, &(struct logger){progress_log, NULL}, &outcome, err));
    printf("imported %" PRIu64 " item%s into %s\n", outcome.written,
           outcome.written == 1 ? "" : "s", outcome.place);
    return STATUS_OK;
}

static enum status execute(const struct args *args, struct error *err)
{
    const char *path = args_operand(args, 0);
    const char *dir = args_option(args, "--dir");
    if (dir == NULL && exchange_recognises(path)) {
        return FAIL(err, STATUS_INVALID,
                    "%s looks like a run of ClearML or TensorBoard; add --dir and a new folder",
                    path);
    }
    return dir != NULL ? import_run(path, dir, err) : import_job(path, err);
}

const struct command command_import = {
    .name = "import",
    .summary = "Convert another project's job or run",
    .operands = {"FILE"},
    .options = {{.name = "--dir", .value = "DIR", .help = "Make a run in this new folder."}},
    .description = "Prints a Roundel job for a FedScale job, a Flame worker's config, or Flame's "
                   "job.json with the files beside it. Standard error lists each setting that "
                   "differs or was left out, and what remains to do. With --dir, FILE is ClearML's "
                   "offline zip or a TensorBoard folder, and becomes a run.",
    .example = "roundel import femnist.yml > job.yaml",
    .run = execute,
};
