#include <stdio.h>

#include "cli/commands.h"
#include "store/folder.h"

static enum status run_revoke(const struct args *args, struct error *err)
{
    const char *name = args_operand(args, 1);
    TRY(folder_revoke(args_operand(args, 0), name, err));
    printf("revoked the invite of %s; `roundel invite` makes a new one\n", name);
    return STATUS_OK;
}

const struct command command_revoke = {
    .name = "revoke",
    .summary = "Cancel a site's invite",
    .operands = {"DIR", "NAME"},
    .description = "Cancels the invite of the site NAME to the run in DIR. A live run shuts the "
                   "site out within 5 seconds. Rounds that it has already taken part in stay as "
                   "they are.",
    .example = "roundel revoke runs/fashion-mnist clinic-b",
    .run = run_revoke,
};
