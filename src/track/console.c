#include "track/console.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lines.h"
#include "base/thread.h"

enum { COPY_FD = 3, SPARE_FD = 10, STREAMS = 2, DRAIN_MS = 1000, RESIZE_MS = 1000 };

static pid_t holder; /* The process in which a run has the console, under `holder_mutex`. */
static pthread_mutex_t holder_mutex = PTHREAD_MUTEX_INITIALIZER;

/* The way from one or both of the standard descriptors through a tee. All -1 if unused. */
struct channel {
    int original;
    int inlet;    /* Until it has taken the original's place. */
    int copy;     /* From the tee. */
    int terminal; /* The master, if the inlet is a pseudo-terminal. */
    pid_t tee;
    struct stat inlet_info;
    struct line_splitter splitter;
};

struct console {
    struct channel channels[STREAMS];
    int originals[STREAMS]; /* Of standard output and error; -1 if one was closed. */
    bool shared;            /* Both went to one place, so the first channel keeps their order. */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct tracker *tracker; /* NULL once stopped. */
    bool drained;
    unsigned references;
};

static void close_fd(int *fd)
{
    if (*fd >= 0) {
        close(*fd);
    }
    *fd = -1;
}

/* Out of the way of the numbers that the tee gets. */
static int move_up(int fd)
{
    int moved = fd >= 0 ? fcntl(fd, F_DUPFD_CLOEXEC, SPARE_FD) : -1;
    close_fd(&fd);
    return moved;
}

static bool open_pipe(int *out_reading, int *out_writing)
{
    int ends[2] = {-1, -1};
    (void)!pipe2(ends, O_CLOEXEC);
    *out_reading = move_up(ends[0]);
    *out_writing = move_up(ends[1]);
    return *out_reading >= 0 && *out_writing >= 0;
}

static void pass_size(const struct channel *channel)
{
    struct winsize size;
    if (channel->terminal >= 0 && ioctl(channel->original, TIOCGWINSZ, &size) == 0) {
        (void)ioctl(channel->terminal, TIOCSWINSZ, &size);
    }
}

static bool open_terminal(struct channel *channel)
{
    char name[64];
    struct termios modes;
    channel->terminal = move_up(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    if (channel->terminal < 0 || unlockpt(channel->terminal) != 0 ||
        ptsname_r(channel->terminal, name, sizeof name) != 0 ||
        tcgetattr(channel->original, &modes) != 0) {
        return false;
    }
    channel->inlet = move_up(open(name, O_RDWR | O_NOCTTY | O_CLOEXEC));
    modes.c_oflag &= ~(tcflag_t)OPOST; /* The real terminal does that. */
    pass_size(channel);
    return channel->inlet >= 0 && tcsetattr(channel->inlet, TCSANOW, &modes) == 0;
}

/* With every signal blocked, it ends only when its input does. Returns an errno value. */
static int spawn_tee(struct channel *channel, int source, int copy)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    bool ready =
        posix_spawn_file_actions_adddup2(&actions, source, STDIN_FILENO) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, channel->original, STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, copy, COPY_FD) == 0 &&
        posix_spawn_file_actions_addclosefrom_np(&actions, COPY_FD + 1) == 0;
    int number = ready ? posix_spawnp(&channel->tee, "tee", &actions, &attributes,
                                      (char *[]){"tee", "/proc/self/fd/3", NULL}, (char *[]){NULL})
                       : ENOMEM;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return number;
}

static enum status open_channel(struct channel *channel, int original, struct error *err)
{
    int source = -1;
    int copy = -1;
    channel->original = original;
    bool opened =
        (isatty(original) ? open_terminal(channel) : open_pipe(&source, &channel->inlet)) &&
        open_pipe(&channel->copy, &copy) && fstat(channel->inlet, &channel->inlet_info) == 0;
    int number =
        opened ? spawn_tee(channel, source >= 0 ? source : channel->terminal, copy) : errno;
    close_fd(&source);
    close_fd(&copy);
    errno = number;
    return number == 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot start tee");
}

static void console_release(struct console *console)
{
    pthread_mutex_lock(&console->mutex);
    bool last = --console->references == 0;
    pthread_mutex_unlock(&console->mutex);
    if (!last) {
        return;
    }
    for (size_t i = 0; i < STREAMS; i++) {
        close_fd(&console->originals[i]);
        close_fd(&console->channels[i].copy);
        close_fd(&console->channels[i].terminal);
    }
    pthread_cond_destroy(&console->changed);
    pthread_mutex_destroy(&console->mutex);
    free(console);
}

/* With the mutex held. */
static void keep_line(void *context, const char *line)
{
    const struct console *console = context;
    if (console->tracker != NULL) {
        tracker_line(console->tracker, LOG_INFO, line);
    }
}

static void reap(struct console *console)
{
    for (size_t i = 0; i < STREAMS; i++) {
        if (console->channels[i].tee > 0) {
            (void)waitpid(console->channels[i].tee, NULL, 0);
        }
    }
}

/* It outlives the run for as long as some child of the program holds an inlet. */
static void *reader_main(void *argument)
{
    struct console *console = argument;
    struct pollfd copies[STREAMS] = {{console->channels[0].copy, POLLIN, 0},
                                     {console->channels[1].copy, POLLIN, 0}};
    char bytes[32768];
    while (copies[0].fd >= 0 || copies[1].fd >= 0) {
        bool any = poll(copies, STREAMS, RESIZE_MS) > 0;
        for (size_t i = 0; i < STREAMS; i++) {
            pass_size(&console->channels[i]);
            if (any && copies[i].revents != 0) {
                ssize_t got = read(copies[i].fd, bytes, sizeof bytes);
                copies[i].fd = got > 0 ? copies[i].fd : -1;
                pthread_mutex_lock(&console->mutex);
                line_splitter_feed(&console->channels[i].splitter, bytes,
                                   got > 0 ? (size_t)got : 0);
                pthread_mutex_unlock(&console->mutex);
            }
        }
    }
    pthread_mutex_lock(&console->mutex);
    console->drained = true;
    pthread_cond_broadcast(&console->changed);
    pthread_mutex_unlock(&console->mutex);
    reap(console);
    console_release(console);
    return NULL;
}

static bool is_open_on(int fd, const struct stat *file)
{
    struct stat info;
    return fstat(fd, &info) == 0 && info.st_dev == file->st_dev && info.st_ino == file->st_ino;
}

static struct channel *channel_of(struct console *console, int stream)
{
    return &console->channels[console->shared ? 0 : stream];
}

static enum status divert(struct console *console, struct error *err)
{
    struct stat output;
    console->shared = fstat(STDOUT_FILENO, &output) == 0 && is_open_on(STDERR_FILENO, &output);
    for (int stream = 0; stream < STREAMS; stream++) {
        int original = fcntl(STDOUT_FILENO + stream, F_DUPFD_CLOEXEC, SPARE_FD);
        console->originals[stream] = original;
        if (original >= 0 && channel_of(console, stream)->original < 0) {
            TRY(open_channel(channel_of(console, stream), original, err));
        }
    }
    pthread_t thread;
    console->references = 2;
    enum status status = thread_start(&thread, reader_main, console, err);
    if (status != STATUS_OK) {
        console->references = 1;
        return status;
    }
    pthread_detach(thread);
    (void)fflush(stdout);
    for (int stream = 0; stream < STREAMS; stream++) {
        if (console->originals[stream] >= 0) {
            (void)dup2(channel_of(console, stream)->inlet, STDOUT_FILENO + stream);
        }
    }
    return STATUS_OK;
}

/* Returns whether this process had the console before. */
static bool set_held(bool held)
{
    pthread_mutex_lock(&holder_mutex);
    bool before = holder == getpid();
    holder = held ? getpid() : 0;
    pthread_mutex_unlock(&holder_mutex);
    return before;
}

enum status console_start(struct tracker *tracker, struct console **out, struct error *err)
{
    *out = NULL;
    struct console *console = malloc(sizeof *console);
    if (console == NULL || set_held(true)) {
        free(console);
        return console == NULL ? FAIL_MEMORY(err) : STATUS_OK;
    }
    *console = (struct console){.originals = {-1, -1},
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER,
                                .tracker = tracker,
                                .references = 1};
    for (size_t i = 0; i < STREAMS; i++) {
        console->channels[i] =
            (struct channel){.original = -1,
                             .inlet = -1,
                             .copy = -1,
                             .terminal = -1,
                             .splitter = {.emit = keep_line, .context = console}};
    }
    enum status status = divert(console, err);
    for (size_t i = 0; i < STREAMS; i++) {
        close_fd(&console->channels[i].inlet);
    }
    if (status != STATUS_OK) {
        for (size_t i = 0; i < STREAMS; i++) {
            if (console->channels[i].tee > 0) {
                kill(console->channels[i].tee, SIGKILL);
            }
        }
        reap(console);
        console_release(console);
        (void)set_held(false);
        return status;
    }
    *out = console;
    return STATUS_OK;
}

void console_stop(struct console *console)
{
    if (console == NULL) {
        return;
    }
    (void)fflush(stdout);
    for (int stream = 0; stream < STREAMS; stream++) {
        /* Unless the program has put something else there since. */
        if (console->originals[stream] >= 0 &&
            is_open_on(STDOUT_FILENO + stream, &channel_of(console, stream)->inlet_info)) {
            (void)dup2(console->originals[stream], STDOUT_FILENO + stream);
        }
    }
    pthread_mutex_lock(&console->mutex);
    (void)thread_await_flag(&console->changed, &console->mutex, &console->drained, DRAIN_MS);
    for (size_t i = 0; i < STREAMS; i++) {
        line_splitter_flush(&console->channels[i].splitter);
    }
    console->tracker = NULL;
    pthread_mutex_unlock(&console->mutex);
    console_release(console);
    (void)set_held(false);
}
