#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/commands.h"
#include "store/repair.h"

static void print_line(void *context, enum log_level level, const char *site, const char *line)
{
    (void)context;
    (void)level;
    (void)site;
    printf("%s\n", line);
}

static enum status run_repair(const struct args *args, struct error *err)
{
    const char *dir = args_operand(args, 0);
    struct repair_outcome outcome;
    TRY(repair_run(dir, &(struct logger){.write = print_line}, &outcome, err));
    char shown[PATH_MAX];
    text_clean(shown, sizeof shown, dir);
    if (outcome.changed) {
        printf("repaired %s: it stands at round %u, and the command that ran it carries on\n",
               shown, outcome.round);
    } else {
        printf("found no damage in %s\n", shown);
    }
    return STATUS_OK;
}

const struct command command_repair = {
    .name = "repair",
    .summary = "Take a damaged run back to its last good model",
    .operands = {"DIR"},
    .description =
        "Checks the record, the last and the best model, and the log of a run that is not live, "
        "and mends what is damaged. If the last model is lost, the run goes back to the newest "
        "kept round that is whole, and trains the later ones again when it resumes. Sites that "
        "are waiting can stay up. A sound run is left as it is.",
    .example = "roundel repair runs/fashion-mnist",
    .run = run_repair,
};
