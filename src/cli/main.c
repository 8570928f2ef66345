#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/commands.h"
#include "sim/process.h"

static const struct command *const commands[] = {
    &command_run,    &command_simulate, &command_serve,   &command_invite,  &command_revoke,
    &command_site,   &command_relay,    &command_predict, &command_check,   &command_partition,
    &command_import, &command_ls,       &command_status,  &command_wait,    &command_stop,
    &command_rm,     &command_repair,   &command_logs,    &command_metrics, &command_ui,
};

static void print_overview(void)
{
    printf("Roundel trains one model across machines that keep their data.\n\n"
           "Usage: roundel COMMAND [ARGUMENT...]\n\nCommands:\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        printf("  %-9s %s\n", commands[i]->name, commands[i]->summary);
    }
    printf("\n`roundel COMMAND --help` explains one; `roundel --version` prints the version.\n"
           "Exit status: 0 finished, 1 failed, 2 wrong call or bad input, 3 `wait` timed out.\n\n"
           "Example:\n  roundel run examples/fashion-mnist/job.yaml\n");
}

static enum status find_command(const char *name, const struct command **out, struct error *err)
{
    const char *names[COUNT_OF(commands) + 3] = {"help", "--help", "--version"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i]->name, name) == 0) {
            *out = commands[i];
            return STATUS_OK;
        }
        names[i + 3] = commands[i]->name;
    }
    const char *nearest = text_nearest(name, names, COUNT_OF(names));
    if (nearest != NULL) {
        return FAIL(err, STATUS_INVALID, "unknown command \"%.80s\"; did you mean \"%s\"?", name,
                    nearest);
    }
    return FAIL(err, STATUS_INVALID, "unknown command \"%.80s\"; see `roundel --help`", name);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static enum status dispatch(int argc, char **argv, struct error *err)
{
    const struct command *command;
    if (argc < 2 || (asks_for_help(argv[1]) && (argc == 2 || asks_for_help(argv[2])))) {
        print_overview();
        return argc < 2 ? STATUS_INVALID : STATUS_OK;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("roundel %s\n", ROUNDEL_VERSION);
        return STATUS_OK;
    }
    if (asks_for_help(argv[1])) {
        TRY(find_command(argv[2], &command, err));
        return command_execute(command, 1, (char *[]){"--help", NULL}, err);
    }
    TRY(find_command(argv[1], &command, err));
    return command_execute(command, argc - 2, argv + 2, err);
}

/* If we were started with a standard descriptor closed, the next file opened would take its number
 * and receive our messages. Writes to the stand-in fail, as they would have. */
static void hold_standard_descriptors(void)
{
    int fd;
    do {
        fd = open("/dev/null", O_RDONLY);
    } while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0) {
        close(fd);
    }
}

static int exit_status(enum status status)
{
    switch (status) {
    case STATUS_OK:
        return 0;
    case STATUS_INVALID:
    case STATUS_NOT_FOUND:
    case STATUS_BUSY:
    case STATUS_MISMATCH:
    case STATUS_REFUSED:
        return 2;
    case STATUS_TIMEOUT:
        return 3;
    default:
        return 1;
    }
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[0], PROCESS_KEEPER_NAME) == 0) {
        process_keep(argv + 1);
    }
    hold_standard_descriptors();
    struct error err = {{0}};
    enum status status = dispatch(argc, argv, &err);
    bool flushed = fflush(stdout) == 0;
    if (status == STATUS_OK && !flushed) {
        error_format_errno(&err, errno, "cannot write to standard output");
        status = STATUS_FAILED;
    } else if (status == STATUS_OK && ferror(stdout)) {
        status = FAIL(&err, STATUS_FAILED, "cannot write to standard output; some of it is lost");
    }
    if (status != STATUS_OK && err.message[0] != '\0') {
        (void)fprintf(stderr, "roundel: %s\n", err.message);
    }
    return exit_status(status);
}
