#include "cli/help.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cli/commands.h"

enum { HELP_COLUMNS = 80 };

const char *help_label(const struct option_spec *option, char out[HELP_LABEL_SIZE])
{
    (void)snprintf(out, HELP_LABEL_SIZE, "%s%s%s", option->name, option->value != NULL ? " " : "",
                   option->value != NULL ? option->value : "");
    return out;
}

/* Prints lines of text from column `indent` on. Wrapping breaks long lines between words. */
static void print_block(const char *text, int indent, bool wrap)
{
    size_t width = (size_t)(HELP_COLUMNS - indent);
    for (bool first = true; *text != '\0'; first = false) {
        size_t length = strcspn(text, "\n");
        const char *space = wrap && length > width ? memrchr(text, ' ', width + 1) : NULL;
        length = space != NULL ? (size_t)(space - text) : length;
        printf("%*s%.*s\n", first || length == 0 ? 0 : indent, "", (int)length, text);
        text += length + (text[length] != '\0');
    }
}

const char *help_usage(const struct command *command, char out[HELP_USAGE_SIZE])
{
    out[0] = '\0';
    for (size_t i = 0; i < command_operand_count(command); i++) {
        text_append(out, HELP_USAGE_SIZE, " %s", command->operands[i]);
    }
    if (command->further != NULL) {
        text_append(out, HELP_USAGE_SIZE, " [%s...]", command->further);
    }
    for (size_t i = 0; i < command_option_count(command); i++) {
        const struct option_spec *option = &command->options[i];
        char label[HELP_LABEL_SIZE];
        text_append(out, HELP_USAGE_SIZE, option->required ? " %s%s" : " [%s]%s",
                    help_label(option, label), option->repeats ? "..." : "");
    }
    text_append(out, HELP_USAGE_SIZE, "%s", command->takes_command ? " [-- COMMAND...]" : "");
    return out;
}

void help_print_overview(void)
{
    printf("Roundel trains one model across machines that keep their data.\n\n"
           "Usage: roundel COMMAND [ARGUMENT...]\n");
    for (const struct command_group *group = command_groups; group->title != NULL; group++) {
        printf("\n%s:\n", group->title);
        for (size_t i = 0; group->members[i] != NULL; i++) {
            printf("  %-9s  %s\n", group->members[i]->name, group->members[i]->summary);
        }
    }
    printf("\n`roundel COMMAND --help` explains one, and `man roundel` all, with a first job.\n"
           "`roundel --version` prints the version.\n"
           "Exit status: 0 finished, 1 failed, 2 wrong call or bad input, 3 `wait` timed out.\n\n"
           "Example:\n  roundel run job.yaml -- python train.py\n");
}

void help_print_command(const struct command *command)
{
    static const char help_option[] = "-h, --help";
    char label[HELP_LABEL_SIZE];
    int width = (int)strlen(help_option);
    for (size_t i = 0; i < command_option_count(command); i++) {
        int length = (int)strlen(help_label(&command->options[i], label));
        width = length > width ? length : width;
    }
    char usage[HELP_USAGE_SIZE];
    printf("Usage: roundel %s%s\n\n", command->name, help_usage(command, usage));
    print_block(command->description, 0, true);
    printf("\nOptions:\n");
    for (size_t i = 0; i < command_option_count(command); i++) {
        printf("  %-*s  ", width, help_label(&command->options[i], label));
        print_block(command->options[i].help, width + 4, true);
    }
    printf("  %-*s  Show this help.\n\nExample:\n  ", width, help_option);
    print_block(command->example, 2, false);
}
