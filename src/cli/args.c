#include "cli/args.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/help.h"

struct given_option {
    const struct option_spec *spec;
    const char *value;
};

struct args {
    const struct command *command;
    const char **operands;
    size_t operand_count;
    struct given_option *options;
    size_t option_count;
    char *const *rest;
};

size_t command_option_count(const struct command *command)
{
    size_t count = 0;
    while (count < ARGS_OPTIONS_MAX && command->options[count].name != NULL) {
        count++;
    }
    return count;
}

size_t command_operand_count(const struct command *command)
{
    size_t count = 0;
    while (count < ARGS_OPERANDS_MAX && command->operands[count] != NULL) {
        count++;
    }
    return count;
}

size_t args_operand_count(const struct args *args)
{
    return args->operand_count;
}

const char *args_operand(const struct args *args, size_t index)
{
    assert(index < args->operand_count);
    return args->operands[index];
}

const char *args_option_at(const struct args *args, const char *name, size_t index)
{
    for (size_t i = 0; i < args->option_count; i++) {
        if (strcmp(args->options[i].spec->name, name) == 0 && index-- == 0) {
            return args->options[i].value;
        }
    }
    return NULL;
}

const char *args_option(const struct args *args, const char *name)
{
    return args_option_at(args, name, 0);
}

char *const *args_command(const struct args *args)
{
    return args->rest;
}

static enum status find_option(const struct command *command, const char *name,
                               const struct option_spec **out, struct error *err)
{
    const char *names[ARGS_OPTIONS_MAX + 1];
    size_t count = command_option_count(command);
    bool takes_set = false;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(command->options[i].name, name) == 0) {
            *out = &command->options[i];
            return STATUS_OK;
        }
        takes_set |= strcmp(command->options[i].name, "--set") == 0;
        names[i] = command->options[i].name + 2; /* The dashes would make every word look close. */
    }
    names[count] = "help";
    const char *nearest = text_nearest(name + strspn(name, "-"), names, count + 1);
    if (nearest != NULL) {
        return FAIL(err, STATUS_INVALID, "%s has no option \"%s\"; did you mean \"--%s\"?",
                    command->name, name, nearest);
    }
    return FAIL(
        err, STATUS_INVALID, "%s has no option \"%s\"; %ssee `roundel %s --help`", command->name,
        name, takes_set ? "change a key of the job with --set KEY=VALUE, or " : "", command->name);
}

/* Takes the option at `argv[*at]`, and moves `*at` to its last word. */
static enum status parse_option(struct args *args, int argc, char **argv, int *at,
                                struct error *err)
{
    const char *word = argv[*at];
    const char *equals = strchr(word, '=');
    char name[HELP_LABEL_SIZE];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    const struct option_spec *spec;
    TRY(find_option(args->command, name, &spec, err));
    if (!spec->repeats && args_option(args, name) != NULL) {
        return FAIL(err, STATUS_INVALID, "%s is given twice; give it once", name);
    }
    const char *value = "";
    if (equals != NULL && spec->value == NULL) {
        return FAIL(err, STATUS_INVALID, "%s takes no value; leave out \"%.80s\"", name, equals);
    }
    if (equals != NULL) {
        value = equals + 1;
    } else if (spec->value != NULL && *at + 1 < argc && strncmp(argv[*at + 1], "--", 2) != 0) {
        value = argv[++*at];
    }
    if (spec->value != NULL && value[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "%s needs a value; write %s %s", name, name, spec->value);
    }
    args->options[args->option_count++] = (struct given_option){spec, value};
    return STATUS_OK;
}

static enum status parse_operand(struct args *args, const char *word, struct error *err)
{
    const struct command *command = args->command;
    const char *label = args->operand_count < command_operand_count(command)
                            ? command->operands[args->operand_count]
                            : command->further;
    if (label == NULL) {
        return FAIL(err, STATUS_INVALID, "%s does not expect \"%.200s\"; %ssee `roundel %s --help`",
                    command->name, word,
                    command->takes_command ? "put \"--\" before a command, and " : "",
                    command->name);
    }
    if (word[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "%s is empty; see `roundel %s --help`", label,
                    command->name);
    }
    args->operands[args->operand_count++] = word;
    return STATUS_OK;
}

static enum status check_complete(const struct args *args, struct error *err)
{
    const struct command *command = args->command;
    char label[HELP_LABEL_SIZE];
    const char *missing = NULL;
    if (args->operand_count < command_operand_count(command)) {
        missing = command->operands[args->operand_count];
    }
    for (size_t i = 0; missing == NULL && i < command_option_count(command); i++) {
        if (command->options[i].required && args_option(args, command->options[i].name) == NULL) {
            missing = help_label(&command->options[i], label);
        }
    }
    return missing == NULL ? STATUS_OK
                           : FAIL(err, STATUS_INVALID, "%s needs %s; see `roundel %s --help`",
                                  command->name, missing, command->name);
}

static enum status parse(struct args *args, int argc, char **argv, struct error *err)
{
    bool options_ended = false;
    for (int at = 0; at < argc; at++) {
        const char *word = argv[at];
        if (options_ended || word[0] != '-' || word[1] == '\0') {
            TRY(parse_operand(args, word, err));
        } else if (strcmp(word, "--") != 0) {
            TRY(parse_option(args, argc, argv, &at, err));
        } else if (args->command->takes_command) {
            args->rest = at + 1 < argc ? argv + at + 1 : NULL;
            break;
        } else {
            options_ended = true;
        }
    }
    return check_complete(args, err);
}

enum status command_execute(const struct command *command, int argc, char **argv, struct error *err)
{
    for (int at = 0; at < argc && strcmp(argv[at], "--") != 0; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            help_print_command(command);
            return STATUS_OK;
        }
    }
    struct given_option *options = calloc((size_t)argc + 1, sizeof *options);
    const char **operands = (const char **)calloc((size_t)argc + 1, sizeof *operands);
    struct args args = {.command = command, .operands = operands, .options = options};
    enum status status =
        options != NULL && operands != NULL ? parse(&args, argc, argv, err) : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        status = command->run(&args, err);
    }
    free((void *)operands);
    free(options);
    return status;
}
