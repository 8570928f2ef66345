#include "sim/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "node/keeper.h"

enum { LINE, OUTPUT, ERRORS };

_Noreturn void process_keep(char *const *command)
{
    int line = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    /* A launcher's or MPI's descriptors are none of the script's business. */
    if (line > STDERR_FILENO + 1) {
        line = dup3(line, STDERR_FILENO + 1, O_CLOEXEC);
    }
    closefrom(line + 1);
    keeper_main(&(struct keeper_child){command, environ, {STDOUT_FILENO, STDERR_FILENO}}, 1, line);
}

/* The caller has threads, much memory and perhaps MPI, none of which goes well with fork. So the
 * keeper is this command again. `ends` become its standard descriptors. */
static enum status spawn(struct process *process, char *const *command, char *const *environment,
                         const int ends[PROCESS_FDS], struct error *err)
{
    size_t count = 0;
    while (command[count] != NULL) {
        count++;
    }
    char **argv = (char **)calloc(count + 2, sizeof *argv);
    if (argv == NULL) {
        return FAIL_MEMORY(err);
    }
    argv[0] = PROCESS_KEEPER_NAME;
    memcpy((void *)(argv + 1), (const void *)command, count * sizeof *argv);
    posix_spawn_file_actions_t actions;
    int number = posix_spawn_file_actions_init(&actions);
    for (int i = 0; number == 0 && i < PROCESS_FDS; i++) {
        number = posix_spawn_file_actions_adddup2(&actions, ends[i], i);
    }
    if (number == 0) {
        number = posix_spawn(&process->keeper, "/proc/self/exe", &actions, NULL, argv, environment);
    }
    posix_spawn_file_actions_destroy(&actions);
    free((void *)argv);
    errno = number;
    return number == 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot start a worker");
}

enum status process_start(struct process *process, char *const *command, char *const *environment,
                          struct error *err)
{
    int theirs[PROCESS_FDS] = {-1, -1, -1};
    enum status status = STATUS_OK;
    process->keeper = 0;
    process->exited = false;
    text_copy(process->how, sizeof process->how, "left");
    for (int i = 0; i < PROCESS_FDS; i++) {
        int ends[2] = {-1, -1};
        if ((i == LINE ? socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)
                       : pipe2(ends, O_CLOEXEC)) != 0) {
            status = FAIL_ERRNO(err, "cannot start a worker");
        } else {
            fcntl(ends[0], F_SETFL, O_NONBLOCK);
        }
        process->fds[i] = (struct pollfd){.fd = ends[0], .events = POLLIN};
        theirs[i] = ends[1];
    }
    if (status == STATUS_OK) {
        status = spawn(process, command, environment, theirs, err);
    }
    for (int i = 0; i < PROCESS_FDS; i++) {
        if (theirs[i] >= 0) {
            close(theirs[i]);
        }
    }
    return status;
}

static void hang_up(struct pollfd *line)
{
    if (line->fd >= 0) {
        close(line->fd);
    }
    *line = (struct pollfd){.fd = -1};
}

/* A pipe's worth, which is all that was written before the call. */
static void read_stream(struct process *process, int stream)
{
    char bytes[64 * KIB];
    int fd = process->fds[stream].fd;
    ssize_t got = fd >= 0 ? read(fd, bytes, sizeof bytes) : -1;
    if (got > 0) {
        line_splitter_feed(&process->splitters[stream - OUTPUT], bytes, (size_t)got);
    } else if (got == 0) {
        hang_up(&process->fds[stream]);
    }
}

static void read_keeper(struct process *process)
{
    struct keeper_exit record;
    ssize_t got = read(process->fds[LINE].fd, &record, sizeof record);
    if (process->exited || (got < 0 && (errno == EAGAIN || errno == EINTR))) {
        return;
    }
    /* If the keeper was killed, its child has died with it. */
    int wait_status = got == sizeof record ? record.wait_status : W_EXITCODE(0, SIGKILL);
    process->exited = true;
    process->failed = wait_status != 0;
    process->terminated = WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGTERM;
    process->how[0] = '\0';
    if (WIFSIGNALED(wait_status)) {
        int number = WTERMSIG(wait_status);
        text_append(process->how, sizeof process->how, "was ended by signal %d (%s)%s", number,
                    strsignal(number), number == SIGKILL ? ", as when memory runs out" : "");
    } else {
        text_append(process->how, sizeof process->how, "exited with status %d",
                    WEXITSTATUS(wait_status));
    }
}

void process_hear(struct process *process)
{
    for (int stream = OUTPUT; stream <= ERRORS; stream++) {
        if (process->fds[stream].revents != 0) {
            read_stream(process, stream);
        }
    }
    if (process->fds[LINE].revents != 0) {
        read_keeper(process);
    }
}

void process_end(struct process *process)
{
    hang_up(&process->fds[LINE]);
    while (process->keeper > 0 && waitpid(process->keeper, NULL, 0) < 0 && errno == EINTR) {
    }
    process->keeper = 0;
    for (int stream = OUTPUT; stream <= ERRORS; stream++) {
        read_stream(process, stream);
        line_splitter_flush(&process->splitters[stream - OUTPUT]);
        hang_up(&process->fds[stream]);
    }
}
