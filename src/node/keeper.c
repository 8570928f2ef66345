#include "node/keeper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

enum { CANNOT_START = 127 };

_Noreturn static void become(const struct keeper_child *child, pid_t keeper)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    (void)signal(SIGPIPE, SIG_DFL);
    setpgid(0, 0);
    /* In case the keeper is killed together with its parent. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (getppid() == keeper && nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
        dup2(child->output_fds[0], STDOUT_FILENO) >= 0 &&
        dup2(child->output_fds[1], STDERR_FILENO) >= 0) {
        execvpe(child->argv[0], child->argv, child->environment);
        dprintf(STDERR_FILENO, "cannot start %s: %s\n", child->argv[0], strerror(errno));
    }
    _exit(CANNOT_START);
}

/* Calls `visit` with each entry of `path` that is a number. */
static void each_number(const char *path, void (*visit)(int number, const int *keep),
                        const int *keep)
{
    DIR *listing = opendir(path);
    if (listing == NULL) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        char *end;
        long number = strtol(entry->d_name, &end, 10);
        if (*end == '\0' && (keep == NULL || number != dirfd(listing))) {
            visit((int)number, keep);
        }
    }
    closedir(listing);
}

static void close_unless_kept(int fd, const int *keep)
{
    if (fd != *keep) {
        close(fd);
    }
}

static void kill_if_child(int pid, const int *unused)
{
    char text[512] = {0};
    (void)unused;
    (void)snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return;
    }
    ssize_t got = read(fd, text, sizeof text - 1);
    close(fd);
    text[got > 0 ? got : 0] = '\0';
    /* "PID (NAME) STATE PARENT ...", where NAME may hold anything. */
    const char *after_name = strrchr(text, ')');
    if (after_name != NULL && strlen(after_name) > 4 &&
        strtol(after_name + 4, NULL, 10) == getpid()) {
        kill(pid, SIGKILL);
    }
}

static void signal_groups(const pid_t *pids, size_t count, int number)
{
    for (size_t i = 0; i < count; i++) {
        if (pids[i] > 0) {
            kill(-pids[i], number);
        }
    }
}

/* As the subreaper we inherit each orphan, so killing our children over and over reaches every
 * descendant, also those that have left their process group. */
static void kill_descendants(const pid_t *pids, size_t count)
{
    enum { PAUSE_MS = 5, PATIENCE_MS = 5000 };
    signal_groups(pids, count, SIGKILL);
    for (int64_t until_ms = clock_now_ms() + PATIENCE_MS; clock_now_ms() < until_ms;) {
        pid_t pid = waitpid(-1, NULL, WNOHANG);
        if (pid < 0) {
            return;
        }
        if (pid == 0) {
            each_number("/proc", kill_if_child, NULL);
            clock_sleep_ms(PAUSE_MS);
        }
    }
}

static void report_exit(int parent_fd, size_t index, int wait_status)
{
    struct keeper_exit record = {(uint32_t)index, wait_status};
    while (write(parent_fd, &record, sizeof record) < 0 && errno == EINTR) {
    }
}

static void reap(pid_t *pids, size_t count, int parent_fd)
{
    int wait_status;
    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
        for (size_t i = 0; i < count; i++) {
            if (pids[i] == pid) {
                pids[i] = 0;
                report_exit(parent_fd, i, wait_status);
            }
        }
    }
}

static void watch(pid_t *pids, size_t count, int parent_fd)
{
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    struct pollfd fds[] = {{.fd = parent_fd, .events = POLLIN},
                           {.fd = signalfd(-1, &child_ended, SFD_NONBLOCK), .events = POLLIN}};
    for (;;) {
        struct signalfd_siginfo info;
        char byte;
        reap(pids, count, parent_fd);
        poll(fds, 2, 1000);
        while (fds[1].revents != 0 && read(fds[1].fd, &info, sizeof info) > 0) {
        }
        if (fds[0].revents != 0) {
            if (read(parent_fd, &byte, 1) <= 0) {
                return;
            }
            signal_groups(pids, count, SIGTERM);
        }
    }
}

_Noreturn void keeper_main(const struct keeper_child *children, size_t count, int parent_fd)
{
    /* Out of reach of what is sent to the parent's terminal or process group. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    (void)signal(SIGCHLD, SIG_DFL);
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "roundel-keeper");

    pid_t keeper = getpid();
    pid_t *pids = calloc(count + 1, sizeof *pids);
    if (pids == NULL) {
        _exit(1);
    }
    for (size_t i = 0; i < count; i++) {
        pids[i] = fork();
        if (pids[i] == 0) {
            become(&children[i], keeper);
        }
    }
    /* The parent's port and pipes must close when the parent ends, not when we do. */
    each_number("/proc/self/fd", close_unless_kept, &parent_fd);
    for (size_t i = 0; i < count; i++) {
        if (pids[i] < 0) {
            report_exit(parent_fd, i, W_EXITCODE(CANNOT_START, 0));
        }
    }
    watch(pids, count, parent_fd);
    kill_descendants(pids, count);
    _exit(0);
}
