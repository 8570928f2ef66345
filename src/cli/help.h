/* What the commands' tables say, printed on standard output for people and for shells. */
#ifndef ROUNDEL_CLI_HELP_H
#define ROUNDEL_CLI_HELP_H

#include "cli/args.h"

enum { HELP_LABEL_SIZE = 64, HELP_USAGE_SIZE = 1024 };

/* "--dir DIR" */
const char *help_label(const struct option_spec *option, char out[HELP_LABEL_SIZE]);

/* What follows the command's name, with a space before each part: " JOB [--dir DIR]". */
const char *help_usage(const struct command *command, char out[HELP_USAGE_SIZE]);

void help_print_overview(void);
void help_print_command(const struct command *command);

void help_print_man_page(void);

void help_print_bash_completion(void);
void help_print_zsh_completion(void);
void help_print_fish_completion(void);

#endif
