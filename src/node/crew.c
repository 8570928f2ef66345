#include "node/crew.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lines.h"
#include "node/crew_plan.h"
#include "node/keeper.h"

enum { STREAMS = 2, TERMINATE_MS = 3000, BAD_INPUT = 2 };

struct stream {
    struct crew *crew;
    const char *site;
    bool is_error;
    struct line_splitter splitter;
};

struct hand {
    struct crew_plan plan;
    struct stream streams[STREAMS];
    bool running;
    int wait_status;
};

struct crew {
    const struct crew_options *options;
    const struct host *host;
    uint32_t count;
    struct hand *hands;
    struct pollfd *fds; /* Each hand's streams, then the keeper's line. Closed ones are -1. */
    pid_t keeper;
    bool dismissed; /* Exits from now on are our doing. */
};

static struct pollfd *keeper_line(const struct crew *crew)
{
    return &crew->fds[(size_t)crew->count * STREAMS];
}

static void on_line(void *context, const char *line)
{
    const struct stream *stream = context;
    const struct crew_options *options = stream->crew->options;
    const struct host *host = stream->crew->host;
    options->print(options->context, stream->site, stream->is_error, line);
    if (line[0] != '\0') {
        host->calls->record_output(host->self, stream->site, line);
    }
}

static enum status prepare_hand(struct crew *crew, uint32_t index, struct keeper_child *child,
                                struct error *err)
{
    struct hand *hand = &crew->hands[index];
    TRY(crew_plan_init(&hand->plan, crew->options, crew->host, index, err));
    child->argv = hand->plan.argv;
    child->environment = hand->plan.environment;
    for (int i = 0; i < STREAMS; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0) {
            return FAIL_ERRNO(err, "cannot start %s", hand->plan.name);
        }
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        crew->fds[index * STREAMS + i].fd = ends[0];
        child->output_fds[i] = ends[1];
        hand->streams[i] = (struct stream){
            crew, hand->plan.name, i == 1, {.emit = on_line, .context = &hand->streams[i]}};
    }
    return STATUS_OK;
}

static enum status start_keeper(struct crew *crew, const struct keeper_child *children,
                                struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return FAIL_ERRNO(err, "cannot start the sites");
    }
    keeper_line(crew)->fd = ends[0];
    crew->keeper = fork();
    if (crew->keeper == 0) {
        keeper_main(children, crew->count, ends[1]);
    }
    enum status status = crew->keeper > 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot start the sites");
    close(ends[1]);
    for (uint32_t i = 0; i < crew->count; i++) {
        crew->hands[i].running = status == STATUS_OK;
    }
    return status;
}

static enum status start_all(struct crew *crew, struct error *err)
{
    struct keeper_child *children = calloc(crew->count, sizeof *children);
    enum status status = children != NULL ? STATUS_OK : FAIL_MEMORY(err);
    for (uint32_t i = 0; status == STATUS_OK && i < crew->count; i++) {
        status = prepare_hand(crew, i, &children[i], err);
    }
    /* The observer of a swarm dials the loopback as its sites do. */
    if (status == STATUS_OK &&
        setenv("no_proxy", strchr(crew->hands[0].plan.no_proxy_variable, '=') + 1, 1) != 0) {
        status = FAIL_MEMORY(err);
    }
    if (status == STATUS_OK) {
        status = start_keeper(crew, children, err);
    }
    for (size_t i = 0; children != NULL && i < (size_t)crew->count * STREAMS; i++) {
        if (crew->fds[i].fd >= 0) {
            close(children[i / STREAMS].output_fds[i % STREAMS]);
        }
    }
    free(children);
    return status;
}

enum status crew_start(const struct crew_options *options, const struct host *host,
                       struct crew **out, struct error *err)
{
    uint32_t count = options->job->rules.sites;
    TRY(host_check_quorum(options->job, err));
    struct crew *crew = calloc(1, sizeof *crew);
    struct hand *hands = calloc(count, sizeof *hands);
    struct pollfd *fds = calloc((size_t)count * STREAMS + 1, sizeof *fds);
    if (crew == NULL || hands == NULL || fds == NULL) {
        free(crew);
        free(hands);
        free(fds);
        return FAIL_MEMORY(err);
    }
    *crew = (struct crew){options, host, count, hands, fds, 0, false};
    for (size_t i = 0; i <= (size_t)count * STREAMS; i++) {
        fds[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    }
    enum status status = start_all(crew, err);
    if (status != STATUS_OK) {
        crew_destroy(crew);
        return status;
    }
    *out = crew;
    return STATUS_OK;
}

static void hang_up(struct pollfd *line)
{
    if (line->fd >= 0) {
        close(line->fd);
        line->fd = -1;
    }
}

/* Reads a pipe's worth at most, so that one chatty site cannot keep us from the others. */
static void read_stream(struct crew *crew, size_t at)
{
    char bytes[64 * KIB];
    struct line_splitter *splitter = &crew->hands[at / STREAMS].streams[at % STREAMS].splitter;
    ssize_t got = crew->fds[at].fd >= 0 ? read(crew->fds[at].fd, bytes, sizeof bytes) : 0;
    if (got > 0) {
        line_splitter_feed(splitter, bytes, (size_t)got);
    } else if (got == 0) {
        line_splitter_flush(splitter);
        hang_up(&crew->fds[at]);
    }
}

static void on_exit_of(struct crew *crew, uint32_t index, int wait_status)
{
    struct hand *hand = &crew->hands[index];
    hand->running = false;
    for (int i = 0; i < STREAMS; i++) {
        read_stream(crew,
                    (size_t)index * STREAMS + i); /* Its last words come before the verdict. */
        line_splitter_flush(&hand->streams[i].splitter);
    }
    if (crew->dismissed) {
        return;
    }
    char how[96] = "";
    hand->wait_status = wait_status;
    if (WIFSIGNALED(wait_status)) {
        text_append(how, sizeof how, "its process was ended by signal %d (%s)",
                    WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    } else {
        text_append(how, sizeof how, "its process exited with status %d", WEXITSTATUS(wait_status));
    }
    crew->host->calls->site_exited(
        crew->host->self, &(struct site_exit){hand->plan.name, index, wait_status != 0, how});
}

static void read_keeper(struct crew *crew)
{
    struct keeper_exit record;
    ssize_t got = recv(keeper_line(crew)->fd, &record, sizeof record, MSG_DONTWAIT);
    if (got == sizeof record) {
        on_exit_of(crew, record.index, record.wait_status);
    } else if (got >= 0 || (errno != EAGAIN && errno != EINTR)) {
        hang_up(keeper_line(crew)); /* The keeper was killed, and its children die with it. */
        for (uint32_t i = 0; i < crew->count; i++) {
            if (crew->hands[i].running) {
                on_exit_of(crew, i, W_EXITCODE(0, SIGKILL));
            }
        }
    }
}

void crew_pump(struct crew *crew, int64_t timeout_ms)
{
    size_t streams = (size_t)crew->count * STREAMS;
    if (poll(crew->fds, streams + 1, (int)timeout_ms) <= 0) {
        return;
    }
    for (size_t at = 0; at < streams; at++) {
        if (crew->fds[at].revents != 0) {
            read_stream(crew, at);
        }
    }
    if (keeper_line(crew)->revents != 0) {
        read_keeper(crew);
    }
}

struct crew_status crew_status(const struct crew *crew)
{
    struct crew_status status = {0};
    for (uint32_t i = crew->count; i-- > 0;) {
        const struct hand *hand = &crew->hands[i];
        if (hand->running) {
            status.running++;
            status.first_running = hand->plan.name;
            status.any_released = status.any_released || crew->host->calls->site_is_released(
                                                             crew->host->self, hand->plan.name);
        } else if (hand->wait_status != 0) {
            status.failed++;
            status.first_failed = hand->plan.name;
            status.bad_input |=
                crew->options->command == NULL && hand->wait_status == W_EXITCODE(BAD_INPUT, 0);
        }
    }
    return status;
}

static void end_keeper(struct crew *crew)
{
    hang_up(keeper_line(crew));
    while (crew->keeper > 0 && waitpid(crew->keeper, NULL, 0) < 0 && errno == EINTR) {
    }
    crew->keeper = 0;
}

void crew_dismiss(struct crew *crew)
{
    crew->dismissed = true;
    send(keeper_line(crew)->fd, "", 1, MSG_NOSIGNAL);
    int64_t until_ms = clock_now_ms() + TERMINATE_MS;
    while (crew_status(crew).running > 0 && clock_now_ms() < until_ms) {
        crew_pump(crew, 50);
    }
    end_keeper(crew);
    for (uint32_t i = 0; i < crew->count; i++) {
        on_exit_of(crew, i, 0);
    }
}

void crew_destroy(struct crew *crew)
{
    if (crew == NULL) {
        return;
    }
    end_keeper(crew);
    for (size_t at = 0; at < (size_t)crew->count * STREAMS; at++) {
        hang_up(&crew->fds[at]);
    }
    for (uint32_t i = 0; i < crew->count; i++) {
        crew_plan_clear(&crew->hands[i].plan);
    }
    free(crew->fds);
    free(crew->hands);
    free(crew);
}
