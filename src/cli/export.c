#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/progress.h"
#include "exchange/exchange.h"

static enum status execute(const struct args *args, struct error *err)
{
    struct exchange_outcome outcome;
    TRY(exchange_export(args_operand(args, 0), args_option(args, "--to"),
                        &(struct logger){progress_log, NULL}, &outcome, err));
    printf("exported %" PRIu64 " item%s to %s", outcome.written, outcome.written == 1 ? "" : "s",
           outcome.place);
    if (outcome.present > 0) {
        printf(", which already had %" PRIu64, outcome.present);
    }
    printf("\n");
    return STATUS_OK;
}

const struct command command_export = {
    .name = "export",
    .summary = "Copy a run to TensorBoard, MLflow or ClearML",
    .operands = {"DIR"},
    .options = {{.name = "--to",
                 .value = "tensorboard:FOLDER|mlflow:URL|clearml:FILE",
                 .help = "A folder of this run's own, a server's address, or a zip.",
                 .required = true}},
    .description = "Copies the metrics, config and whatever else the target takes of the run in "
                   "DIR, which may be live. Standard error lists what was left out. Repeat it to "
                   "catch up, or after an interruption: it adds no duplicates. MLflow's login "
                   "comes from MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
                   "MLFLOW_TRACKING_TOKEN.",
    .example = "roundel export runs/fashion-mnist --to mlflow:http://localhost:5000",
    .run = execute,
};
