/* One subcommand: its help, its arguments and what it does. Each lives in a file of its own, and
 * is listed in commands.c. */
#ifndef ROUNDEL_CLI_ARGS_H
#define ROUNDEL_CLI_ARGS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

enum { ARGS_OPTIONS_MAX = 8, ARGS_OPERANDS_MAX = 2 };

struct option_spec {
    const char *name;  /* "--dir" */
    const char *value; /* "DIR", or NULL for a switch. Shells complete by this label. */
    const char *help;
    bool required;
    bool repeats;
};

struct args;

struct command {
    const char *name;
    const char *summary;                     /* For the list of commands. */
    const char *operands[ARGS_OPERANDS_MAX]; /* All required. */
    const char *further; /* Any number of these may follow, as in "[DIR...]"; or NULL. */
    struct option_spec options[ARGS_OPTIONS_MAX];
    bool takes_command; /* After "--". */
    const char *description;
    const char *example;
    /* main prints the error, and turns the status into the exit status: 2 for STATUS_INVALID,
     * STATUS_NOT_FOUND, STATUS_BUSY, STATUS_MISMATCH and STATUS_REFUSED, 3 for STATUS_TIMEOUT, and
     * 1 for any other failure. */
    enum status (*run)(const struct args *args, struct error *err);
};

size_t command_operand_count(const struct command *command);
size_t command_option_count(const struct command *command);

size_t args_operand_count(const struct args *args);
const char *args_operand(const struct args *args, size_t index);

/* The option's value, "" for a switch, or NULL if it was not given. */
const char *args_option(const struct args *args, const char *name);

/* The same for the `index`th use of an option that repeats. */
const char *args_option_at(const struct args *args, const char *name, size_t index);

/* What follows "--", ending in NULL; NULL if there is nothing. */
char *const *args_command(const struct args *args);

/* Parses what follows the command's name and runs it, or prints its help. */
enum status command_execute(const struct command *command, int argc, char **argv,
                            struct error *err);

#endif
