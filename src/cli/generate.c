#include <string.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/help.h"

static const struct {
    const char *name;
    void (*print)(void);
} forms[] = {
    {"man", help_print_man_page},
    {"bash", help_print_bash_completion},
    {"zsh", help_print_zsh_completion},
    {"fish", help_print_fish_completion},
};

static enum status execute(const struct args *args, struct error *err)
{
    const char *name = args_operand(args, 0);
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (strcmp(forms[i].name, name) == 0) {
            forms[i].print();
            return STATUS_OK;
        }
    }
    return FAIL(err, STATUS_INVALID, "cannot generate \"%.80s\"; choose one of %s", name,
                command_generate.operands[0]);
}

const struct command command_generate = {
    .name = "generate",
    .summary = "Print the man page, or completion for a shell",
    .operands = {"man|bash|zsh|fish"},
    .description = "Prints the man page, or a script that lets that shell complete commands, "
                   "options and paths. Both are also installed under share/, beside the command's "
                   "bin/. If your shell does not look there, load the script in its start-up file.",
    .example = "roundel generate man | man -l -\n"
               "source <(roundel generate bash)    # or zsh, after compinit\n"
               "roundel generate fish | source",
    .run = execute,
};
