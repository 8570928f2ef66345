#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "sim/process.h"

enum { NAMES_MAX = 32 };

/* Words that people try. The command that is spelt most alike would mislead: "revoke" for "resume".
 */
static const struct {
    const char *word;
    const char *advice;
} guesses[] = {
    {"resume", "repeat the command that started the run"},
    {"init", "a job is a YAML file with \"name\" and \"rounds\"; `man roundel` has one"},
    {"join", "start your script with ROUNDEL_INVITE set, or use `roundel site`"},
    {"start", "use `roundel run` on one machine, or `roundel serve`"},
    {"list", "use `roundel ls`"},
    {"remove", "use `roundel rm` for a run, or `roundel revoke` for a site"},
    {"dashboard", "use `roundel ui`"},
    {"completion", "use `roundel generate`"},
    {"man", "use `roundel generate man`"},
};

static enum status find_command(const char *name, const struct command **out, struct error *err)
{
    const char *names[NAMES_MAX] = {"help", "--help", "--version"};
    size_t count = 3;
    for (size_t i = 0; (*out = command_at(i)) != NULL; i++) {
        if (strcmp((*out)->name, name) == 0) {
            return STATUS_OK;
        }
        assert(count < NAMES_MAX);
        names[count++] = (*out)->name;
    }
    for (size_t i = 0; i < COUNT_OF(guesses); i++) {
        if (strcmp(guesses[i].word, name) == 0) {
            return FAIL(err, STATUS_INVALID, "unknown command \"%s\"; %s", name, guesses[i].advice);
        }
    }
    const char *nearest = text_nearest(name, names, count);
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
        help_print_overview();
        return argc < 2 ? STATUS_INVALID : STATUS_OK;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("roundel %s\n", ROUNDEL_VERSION);
        return STATUS_OK;
    }
    if (asks_for_help(argv[1])) {
        TRY(find_command(argv[2], &command, err));
        help_print_command(command);
        return STATUS_OK;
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
