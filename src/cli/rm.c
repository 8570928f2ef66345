#include <limits.h>
#include <stdio.h>

#include "cli/commands.h"
#include "store/folder.h"

static enum status run_rm(const struct args *args, struct error *err)
{
    const char *dir = args_operand(args, 0);
    TRY(folder_remove(dir, err));
    char shown[PATH_MAX];
    text_clean(shown, sizeof shown, dir);
    printf("removed the run in %s\n", shown);
    return STATUS_OK;
}

const struct command command_rm = {
    .name = "rm",
    .summary = "Delete a run that is not live",
    .operands = {"DIR"},
    .description = "Deletes the run folder DIR and everything in it, models included; its invites "
                   "stop working. It refuses a live run, and any folder that is not a run. If it "
                   "is interrupted, run it again.",
    .example = "roundel rm runs/fashion-mnist",
    .run = run_rm,
};
