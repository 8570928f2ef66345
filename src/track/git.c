#include "track/git.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"
#include "track/scrub.h"

enum { SILENCE_MS = 60000, WORDS_MAX = 24, READ_BYTES = 65536 };

void git_setting_init(struct git_setting *setting, const char *dir)
{
    static const char *const names[] = {"PATH", "HOME", "XDG_CONFIG_HOME"};
    *setting = (struct git_setting){0};
    text_copy(setting->dir, sizeof setting->dir, dir);
    for (size_t i = 0, count = 0; i < COUNT_OF(names); i++) {
        const char *value = getenv(names[i]);
        char *pair;
        if (value != NULL && asprintf(&pair, "%s=%s", names[i], value) >= 0) {
            setting->environment[count++] = pair;
        }
    }
}

void git_setting_clear(struct git_setting *setting)
{
    for (size_t i = 0; i < COUNT_OF(setting->environment); i++) {
        free(setting->environment[i]);
    }
}

/* Through env, since posix_spawnp would look at this process's environment. */
static bool spawn(const struct git_setting *setting, const char *const *question, int out_fd,
                  pid_t *out_pid)
{
    const char *words[WORDS_MAX] = {"env",
                                    "git",
                                    "--no-optional-locks",
                                    "-C",
                                    setting->dir,
                                    "-c",
                                    "core.fsmonitor=false",
                                    "-c",
                                    "diff.autoRefreshIndex=false"};
    size_t count = 0;
    while (words[count] != NULL) {
        count++;
    }
    while (*question != NULL) {
        words[count++] = *question++;
    }
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0) {
        return false;
    }
    bool spawned =
        posix_spawn_file_actions_adddup2(&actions, out_fd, STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
        posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1) == 0 &&
        posix_spawn(out_pid, "/usr/bin/env", &actions, NULL, (char *const *)words,
                    setting->environment) == 0;
    posix_spawn_file_actions_destroy(&actions);
    return spawned;
}

/* What git prints, up to LIMIT_RECORD_BYTES; NULL if that is nothing. The caller frees it. Its exit
 * status is not asked for, since a program that ignores SIGCHLD never gets one. */
static char *ask(const struct git_setting *setting, const char *const *question, size_t *out_size)
{
    int ends[2];
    pid_t pid;
    *out_size = 0;
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return NULL;
    }
    bool spawned = spawn(setting, question, ends[1], &pid);
    close(ends[1]);
    char *text = NULL;
    size_t capacity = 0;
    bool ended = !spawned;
    while (!ended && *out_size < LIMIT_RECORD_BYTES &&
           array_reserve(&text, &capacity, *out_size + READ_BYTES, 1)) {
        /* A child that the program forked meanwhile may hold the pipe open after git has gone. */
        int waited_ms = 0;
        bool ready = false;
        for (; !ready && spawned && waited_ms < SILENCE_MS; waited_ms += 100) {
            ready = poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 100) > 0;
            spawned = ready || waitpid(pid, NULL, WNOHANG) == 0;
        }
        ready = ready || poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 0) > 0;
        ssize_t got = ready ? read(ends[0], text + *out_size, READ_BYTES) : -1;
        if (got < 0) {
            break;
        }
        *out_size += (size_t)got;
        ended = got == 0;
    }
    close(ends[0]);
    if (spawned && waitpid(pid, NULL, ended ? 0 : WNOHANG) == 0) {
        kill(pid, SIGKILL);
        (void)waitpid(pid, NULL, 0);
    }
    if (*out_size == 0) {
        free(text);
        return NULL;
    }
    return text;
}

static bool add_line(json_t *object, const char *key, const struct git_setting *setting,
                     const char *const *question)
{
    size_t size;
    char *line = ask(setting, question, &size);
    bool added =
        line != NULL && json_object_set_new(object, key, scrub_string(line, size - 1)) == 0;
    free(line);
    return added;
}

json_t *git_describe(const struct git_setting *setting, char **out_diff, size_t *out_diff_bytes)
{
    static const char *const commit[] = {"rev-parse", "--quiet", "--verify", "HEAD", NULL};
    static const char *const branch[] = {"symbolic-ref", "--quiet", "--short", "HEAD", NULL};
    static const char *const remote[] = {"config", "--get", "remote.origin.url", NULL};
    /* Files named like .env hold environment variables. */
    static const char *const diff[] = {"diff",
                                       "--no-color",
                                       "--no-ext-diff",
                                       "--no-textconv",
                                       "--no-relative",
                                       "--src-prefix=a/",
                                       "--dst-prefix=b/",
                                       "HEAD",
                                       "--",
                                       ":/",
                                       ":(top,exclude,glob)**/.env*",
                                       ":(top,exclude,glob)**/*.env",
                                       NULL};
    json_t *git = json_object();
    *out_diff = NULL;
    if (!add_line(git, "commit", setting, commit)) {
        json_decref(git);
        return NULL;
    }
    (void)add_line(git, "branch", setting, branch);
    (void)add_line(git, "remote", setting, remote);
    size_t size;
    *out_diff = ask(setting, diff, &size);
    if (size >= LIMIT_RECORD_BYTES) {
        /* At a line's end, so that no password loses the "@" by which it is known. */
        const char *end = memrchr(*out_diff, '\n', LIMIT_RECORD_BYTES);
        size = end != NULL ? (size_t)(end + 1 - *out_diff) : 0;
        json_object_set_new(git, "diff_is_cut", json_true());
    }
    *out_diff_bytes = scrub_diff(*out_diff, size);
    return git;
}
