#include "node/own_child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "core/message.h"

enum { LINE_FD = 3, POLL_MS = 100, FAREWELL_MS = 1000, STACK_MS = 300, CANNOT_START = 127 };

/* The command carries the script, so the interpreter needs NumPy and not Roundel's package. */
static const unsigned char host_script[] = {
#include <own_host.inc>
};

/* What the new process gets. The last tells why it could not become Python. */
enum { END_SCRIPT, END_OUTPUT, END_LINE, END_VERDICT, END_COUNT };

/* Other threads may have held locks at the fork, so this allocates nothing. */
_Noreturn static void become(char *const *argv, char *const *environment, const int ends[END_COUNT],
                             pid_t parent)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid(); /* Ctrl-C is for the parent. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int high[END_COUNT];
    for (int i = 0; i < END_COUNT; i++) {
        high[i] = fcntl(ends[i], F_DUPFD_CLOEXEC, LINE_FD + 1);
    }
    if (getppid() == parent && dup2(high[END_SCRIPT], STDIN_FILENO) >= 0 &&
        dup2(high[END_OUTPUT], STDOUT_FILENO) >= 0 && dup2(high[END_OUTPUT], STDERR_FILENO) >= 0 &&
        dup2(high[END_LINE], LINE_FD) >= 0) {
        execvpe(argv[0], argv, environment);
    }
    int number = errno;
    _exit(write(high[END_VERDICT], &number, sizeof number) > 0 ? CANNOT_START : 1);
}

/* The order of a set of strings must not change with a restart. The caller frees the list. */
static char **fix_hashes(void)
{
    size_t count = 0;
    while (environ[count] != NULL) {
        count++;
    }
    char **list = (char **)calloc(count + 2, sizeof *list);
    if (list != NULL) {
        memcpy((void *)list, (void *)environ, count * sizeof *list);
        list[count] = getenv("PYTHONHASHSEED") == NULL ? "PYTHONHASHSEED=0" : NULL;
    }
    return list;
}

static enum status open_ends(int ours[END_COUNT], int theirs[END_COUNT], struct error *err)
{
    theirs[END_SCRIPT] = memfd_create("roundel", MFD_CLOEXEC);
    if (theirs[END_SCRIPT] < 0) {
        return FAIL_ERRNO(err, "cannot start Python");
    }
    for (int i = END_OUTPUT; i < END_COUNT; i++) {
        int pair[2];
        /* A pipe, since a socket cannot be opened as /dev/stdout. */
        if ((i == END_LINE ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)
                           : pipe2(pair, O_CLOEXEC)) != 0) {
            return FAIL_ERRNO(err, "cannot start Python");
        }
        ours[i] = pair[0];
        theirs[i] = pair[1];
    }
    fcntl(ours[END_OUTPUT], F_SETFL, O_NONBLOCK);
    return file_write_at(theirs[END_SCRIPT], "Python's input", 0, host_script, sizeof host_script,
                         err);
}

static void close_ends(const int ends[END_COUNT])
{
    for (int i = 0; i < END_COUNT; i++) {
        if (ends[i] >= 0) {
            close(ends[i]);
        }
    }
}

static enum status spawn(char *python, const int ends[END_COUNT], pid_t *out, struct error *err)
{
    /* No __pycache__, no modules from the working folder, no buffering; the last word is for ps. */
    char *const argv[] = {python, "-B", "-P", "-u", "-", "roundel-own-code", NULL};
    char **environment = fix_hashes();
    if (environment == NULL) {
        return FAIL_MEMORY(err);
    }
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        become(argv, environment, ends, parent);
    }
    enum status status = pid > 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot start Python");
    free((void *)environment);
    *out = pid > 0 ? pid : 0;
    return status;
}

static void on_line(void *context, const char *line)
{
    const struct own_child *child = context;
    if (line[0] != '\0') {
        log_write(&child->logger, LOG_INFO, NULL, "%s", line);
    }
}

enum status own_child_start(struct own_child *child, struct error *err)
{
    char *python = getenv("ROUNDEL_PYTHON");
    python = python != NULL && python[0] != '\0' ? python : "python3";
    int ours[END_COUNT] = {-1, -1, -1, -1};
    int theirs[END_COUNT] = {-1, -1, -1, -1};
    enum status status = open_ends(ours, theirs, err);
    if (status == STATUS_OK) {
        status = spawn(python, theirs, &child->pid, err);
    }
    close_ends(theirs);
    if (status != STATUS_OK) {
        close_ends(ours);
        return status;
    }
    child->line_fd = ours[END_LINE];
    child->output_fd = ours[END_OUTPUT];
    child->output = (struct line_splitter){.emit = on_line, .context = child};
    int number = 0;
    while (read(ours[END_VERDICT], &number, sizeof number) < 0 && errno == EINTR) {
    }
    close(ours[END_VERDICT]);
    if (number != 0) {
        own_child_stop(child, false);
        return FAIL(
            err, STATUS_INVALID,
            "cannot start %.300s for the job's own code: %s; set ROUNDEL_PYTHON to a Python "
            "3.11 or later that has NumPy",
            python, strerror(number));
    }
    return STATUS_OK;
}

/* A pipe's worth at most, so that endless printing cannot stop the timer. */
static void read_output(struct own_child *child)
{
    char bytes[64 * KIB];
    ssize_t got = child->output_fd >= 0 ? read(child->output_fd, bytes, sizeof bytes) : -1;
    if (got > 0) {
        line_splitter_feed(&child->output, bytes, (size_t)got);
    } else if (got == 0) {
        close(child->output_fd);
        child->output_fd = -1;
    }
}

void own_child_flush(struct own_child *child)
{
    read_output(child);
    line_splitter_flush(&child->output);
}

/* Leaves the process to be reaped, so that its number still names its group. */
static bool has_exited(const struct own_child *child, siginfo_t *out)
{
    *out = (siginfo_t){0};
    return waitid(P_PID, (id_t)child->pid, out, WEXITED | WNOHANG | WNOWAIT) == 0 ? out->si_pid != 0
                                                                                  : errno == ECHILD;
}

static bool await_exit(struct own_child *child, int64_t most_ms, siginfo_t *out)
{
    for (int64_t until_ms = clock_now_ms() + most_ms;
         !has_exited(child, out) && clock_now_ms() < until_ms;) {
        read_output(child);
        clock_sleep_ms(2);
    }
    own_child_flush(child);
    return has_exited(child, out);
}

void own_child_stop(struct own_child *child, bool idle)
{
    siginfo_t unused;
    if (child->pid == 0) {
        return;
    }
    shutdown(child->line_fd, SHUT_RDWR);
    if (idle) {
        (void)await_exit(child, FAREWELL_MS, &unused);
    }
    kill(-child->pid, SIGKILL);
    while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR) {
    }
    close_ends((int[END_COUNT]){child->line_fd, child->output_fd, -1, -1});
    child->pid = 0;
}

void own_child_begin(struct own_child *child, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(child->task, sizeof child->task, format, arguments);
    va_end(arguments);
    child->began_ms = awake_clock_read(&child->clock);
    child->remind_ms = child->began_ms + FIRST_REMINDER_MS;
}

static enum status fail_ended(struct own_child *child, struct error *err)
{
    siginfo_t end;
    char how[128] = "";
    if (!await_exit(child, FAREWELL_MS, &end)) {
        text_append(how, sizeof how, "closed its line to Roundel");
    } else if (end.si_code == CLD_KILLED || end.si_code == CLD_DUMPED) {
        text_append(how, sizeof how, "was ended by signal %d (%s)%s", end.si_status,
                    strsignal(end.si_status),
                    end.si_status == SIGKILL ? ", perhaps for want of memory" : "");
    } else {
        text_append(how, sizeof how, "exited with status %d", end.si_status);
    }
    return FAIL(err, STATUS_FAILED, "%s gave no answer: its Python process %s", child->task, how);
}

static enum status fail_stuck(struct own_child *child, struct error *err)
{
    char waited[DURATION_TEXT_SIZE];
    siginfo_t unused;
    kill(child->pid, SIGUSR1); /* It prints where it is. */
    (void)await_exit(child, STACK_MS, &unused);
    return FAIL(err, STATUS_FAILED,
                "%s gave no answer in %s, and its Python process was killed; mend it, or raise "
                "\"give_up\"",
                child->task, duration_format(child->patience_ms, waited));
}

static enum status watch_timer(struct own_child *child, struct error *err)
{
    int64_t now_ms = awake_clock_read(&child->clock);
    int64_t left_ms = child->began_ms + child->patience_ms - now_ms;
    if (child->cancelled) {
        return FAIL(err, STATUS_CANCELLED, "%s was cut off", child->task);
    }
    if (left_ms <= 0) {
        return fail_stuck(child, err);
    }
    if (now_ms >= child->remind_ms) {
        char waited[DURATION_TEXT_SIZE];
        char left[DURATION_TEXT_SIZE];
        child->remind_ms = now_ms + REMINDER_EVERY_MS;
        log_write(&child->logger, LOG_INFO, NULL,
                  "waiting for %s (process %d, at work for %s); giving up in %s", child->task,
                  (int)child->pid,
                  duration_format((now_ms - child->began_ms) / 1000 * 1000, waited),
                  duration_format((left_ms + 999) / 1000 * 1000, left));
    }
    return STATUS_OK;
}

static enum status await_line(struct own_child *child, short events, struct error *err)
{
    for (;;) {
        struct pollfd fds[] = {{.fd = child->line_fd, .events = events},
                               {.fd = child->output_fd, .events = POLLIN}};
        siginfo_t unused;
        TRY(watch_timer(child, err));
        poll(fds, COUNT_OF(fds), POLL_MS);
        if (fds[1].revents != 0) {
            read_output(child);
        }
        if (fds[0].revents != 0) {
            return STATUS_OK;
        }
        /* A process that it has forked can hold the line open. */
        if (has_exited(child, &unused) && poll(fds, 1, 0) <= 0) {
            return fail_ended(child, err);
        }
    }
}

static bool has_hung_up(ssize_t moved)
{
    return moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR);
}

static enum status write_all(void *context, const void *bytes, size_t size, struct error *err)
{
    struct own_child *child = context;
    for (size_t done = 0; done < size;) {
        TRY(await_line(child, POLLOUT, err));
        ssize_t sent = send(child->line_fd, (const char *)bytes + done, size - done,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (has_hung_up(sent)) {
            return fail_ended(child, err);
        }
        done += sent > 0 ? (size_t)sent : 0;
    }
    return STATUS_OK;
}

struct sink own_child_sink(struct own_child *child)
{
    return (struct sink){write_all, child};
}

enum status own_child_read(struct own_child *child, void *out, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        TRY(await_line(child, POLLIN, err));
        ssize_t got = recv(child->line_fd, (char *)out + done, size - done, MSG_DONTWAIT);
        if (has_hung_up(got)) {
            return fail_ended(child, err);
        }
        done += got > 0 ? (size_t)got : 0;
    }
    return STATUS_OK;
}
