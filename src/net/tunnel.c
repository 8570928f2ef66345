#include <errno.h>
#include <sched.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/text.h"
#include "base/thread.h"
#include "net/tether.h"
#include "net/tunnel_state.h"

enum {
    SWEEP_MS = 100,
    FAREWELL_MS = 500,
    ACCEPT_PAUSE_MS = 10,
    NAME_BYTES = 8,
    MESSAGE_FRAME_BYTES = 16 * KIB,
};

/* Both ends' topics are equally long, so what passes to one passes to the other. */
void tunnel_topic(const struct tunnel *tunnel, const uint8_t *site, char out[TOPIC_NAME_SIZE])
{
    const struct tunnel_options *options = &tunnel->options;
    char run[2 * NAME_BYTES + 1];
    char name[2 * NAME_BYTES + 1] = "coordinator-side";
    hex_format(options->invite != NULL ? invite_run_key(options->invite)
                                       : key_public(options->run_key),
               NAME_BYTES, run);
    if (site != NULL) {
        hex_format(site, NAME_BYTES, name);
    }
    out[0] = '\0';
    text_append(out, TOPIC_NAME_SIZE, "%s/%s/%s", run, name, options->bulk ? "blobs" : "messages");
}

static void trouble_set(struct tunnel *tunnel, enum status status, const struct error *why)
{
    pthread_mutex_lock(&tunnel->mutex);
    tunnel->trouble = status;
    if (status != STATUS_OK) {
        tunnel->why = *why;
    }
    pthread_cond_broadcast(&tunnel->settled);
    pthread_mutex_unlock(&tunnel->mutex);
    if (tunnel->options.report != NULL) {
        tunnel->options.report(tunnel->options.context, status != STATUS_OK ? why : NULL);
    }
}

void tunnel_note_silence(struct tunnel *tunnel, bool silent)
{
    /* Only this thread writes `trouble`. */
    if (silent != (tunnel->trouble != STATUS_OK)) {
        struct error why;
        error_format(
            &why,
            "the broker at %s is up, but the coordinator does not answer through it; check "
            "that the run is being served, with this broker as its job's \"address\", and "
            "from the folder that made the invite",
            tunnel->address);
        trouble_set(tunnel, silent ? STATUS_UNREACHABLE : STATUS_OK, &why);
    }
}

/* Streams outlive a lost connection to the broker. Once an attempt fails, a site's are hung up, so
 * that their users learn why. */
static void broker_attend(struct tunnel *tunnel, short events)
{
    struct error why;
    bool was_ready = broker_message_bytes(tunnel->broker) > 0;
    enum status status = broker_turn(tunnel->broker, events, tunnel->now_ms, &why);
    if (status != STATUS_OK || (!was_ready && broker_message_bytes(tunnel->broker) > 0)) {
        trouble_set(tunnel, status, &why);
    }
    if (status != STATUS_OK && tunnel->options.invite != NULL) {
        pipes_close_all(tunnel);
    }
}

/* Anybody on this machine can dial an abstract socket. */
static void mouth_accept(struct tunnel *tunnel)
{
    struct ucred caller;
    socklen_t size = sizeof caller;
    int fd = tether_accept(tunnel->mouth_fd, NULL, NULL);
    if (fd < 0) {
        clock_sleep_ms(ACCEPT_PAUSE_MS); /* Out of descriptors, and the caller still waits. */
    } else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &size) == 0 &&
               caller.pid == getpid()) {
        pipes_dial(tunnel, fd);
    } else {
        close(fd);
    }
}

/* One end of a socket pair would be simpler, but libcurl 7.88 connects whatever it is handed. Bound
 * without a name, the socket gets a free one. */
static bool mouth_open(struct tunnel *tunnel)
{
    struct sockaddr *address = (struct sockaddr *)&tunnel->mouth;
    socklen_t size = sizeof tunnel->mouth;
    tunnel->mouth.sun_family = AF_UNIX;
    tunnel->mouth_fd = tether_socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    return tunnel->mouth_fd >= 0 && bind(tunnel->mouth_fd, address, sizeof(sa_family_t)) == 0 &&
           listen(tunnel->mouth_fd, SOMAXCONN) == 0 &&
           getsockname(tunnel->mouth_fd, address, &size) == 0;
}

const char *tunnel_mouth(const struct tunnel *tunnel)
{
    return tunnel->mouth.sun_path + 1;
}

static bool has_last_words(const struct tunnel *tunnel)
{
    return broker_message_bytes(tunnel->broker) > 0 &&
           (tunnel->pipe_count > 0 || !broker_is_idle(tunnel->broker));
}

static void *tunnel_main(void *argument)
{
    struct tunnel *tunnel = argument;
    int64_t sweep_ms = 0;
    int64_t until_ms = TIME_NEVER;
    if (tunnel->options.bulk) {
        /* Or it would interrupt a writer after each TLS record, and send that as a frame. */
        (void)pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    }
    while (until_ms == TIME_NEVER || (tunnel->now_ms < until_ms && has_last_words(tunnel))) {
        struct pollfd watched[] = {
            {.fd = -1},
            {.fd = tunnel->epoll_fd, .events = POLLIN},
            {.fd = until_ms == TIME_NEVER ? tunnel->close_fd : -1, .events = POLLIN},
            {.fd = tunnel->mouth_fd, .events = POLLIN}};
        bool at_once = broker_watch(tunnel->broker, &watched[0]);
        (void)poll(watched, COUNT_OF(watched), at_once ? 0 : SWEEP_MS);
        tunnel->now_ms = awake_clock_read(&tunnel->clock);
        if (watched[2].revents != 0) {
            until_ms = tunnel->now_ms + FAREWELL_MS;
        }
        if (watched[3].revents != 0) {
            mouth_accept(tunnel);
        }
        if (watched[1].revents != 0) {
            pipes_take_events(tunnel);
        }
        broker_attend(tunnel, watched[0].revents);
        if (tunnel->now_ms >= sweep_ms) {
            sweep_ms = tunnel->now_ms + SWEEP_MS;
            pipes_sweep(tunnel);
        }
        pipes_send(tunnel);
    }
    pipes_close_all(tunnel);
    broker_destroy(tunnel->broker); /* Here, where no signal can come of it. */
    tunnel->broker = NULL;
    return NULL;
}

static enum status tunnel_start(struct tunnel *tunnel, struct error *err)
{
    const struct invite *invite = tunnel->options.invite;
    char inbox[TOPIC_NAME_SIZE];
    tunnel->close_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    tunnel->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (tunnel->close_fd < 0 || tunnel->epoll_fd < 0 || (invite != NULL && !mouth_open(tunnel))) {
        return FAIL_ERRNO(err, "cannot use the broker at %s", tunnel->address);
    }
    if (invite != NULL) {
        memcpy(tunnel->own.site, key_public(invite_site_key(invite)), KEY_BYTES);
        memcpy(tunnel->own.secret, invite_frame_secret(invite), SECRET_BYTES);
        tunnel_topic(tunnel, NULL, tunnel->own.topic);
    }
    tunnel_topic(tunnel, invite != NULL ? tunnel->own.site : NULL, inbox);
    struct broker_options broker = {
        .address = tunnel->address,
        .inbox = inbox,
        .message_bytes = tunnel->options.bulk ? LIMIT_FRAME_BYTES : MESSAGE_FRAME_BYTES,
        .receive = pipes_receive,
        .context = tunnel,
    };
    TRY(broker_create(&broker, &tunnel->broker, err));
    return thread_start(&tunnel->thread, tunnel_main, tunnel, err);
}

enum status tunnel_open(const struct tunnel_options *options, struct tunnel **out,
                        struct error *err)
{
    struct tunnel *tunnel = calloc(1, sizeof *tunnel);
    if (tunnel == NULL) {
        return FAIL_MEMORY(err);
    }
    tunnel->options = *options;
    tunnel->serial = (uint64_t)(clock_wall_s() * 1e6);
    tunnel->mouth_fd = -1;
    tunnel->trouble =
        FAIL(&tunnel->why, STATUS_TIMEOUT,
             "the broker at %s has not answered yet; check the address and any firewall",
             options->address);
    text_copy(tunnel->address, sizeof tunnel->address, options->address);
    TAILQ_INIT(&tunnel->busy);
    pthread_mutex_init(&tunnel->mutex, NULL);
    pthread_cond_init(&tunnel->settled, NULL);
    enum status status = tunnel_start(tunnel, err);
    tunnel->running = status == STATUS_OK;
    if (status != STATUS_OK) {
        tunnel_close(tunnel);
        return status;
    }
    *out = tunnel;
    return STATUS_OK;
}

void tunnel_stop(struct tunnel *tunnel)
{
    if (tunnel != NULL) {
        pthread_mutex_lock(&tunnel->mutex);
        tunnel->stopped = true;
        pthread_mutex_unlock(&tunnel->mutex);
    }
}

static void party_free(void *party)
{
    explicit_bzero(party, sizeof(struct party));
    free(party);
}

void tunnel_close(struct tunnel *tunnel)
{
    if (tunnel == NULL) {
        return;
    }
    if (tunnel->running) {
        (void)eventfd_write(tunnel->close_fd, 1);
        pthread_join(tunnel->thread, NULL);
    }
    broker_destroy(tunnel->broker);
    tdestroy(tunnel->parties, party_free);
    const int fds[] = {tunnel->close_fd, tunnel->epoll_fd, tunnel->mouth_fd};
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        if (fds[i] >= 0) {
            close(fds[i]);
        }
    }
    pthread_cond_destroy(&tunnel->settled);
    pthread_mutex_destroy(&tunnel->mutex);
    explicit_bzero(&tunnel->own, sizeof tunnel->own);
    free(tunnel);
}

enum status tunnel_check(struct tunnel *tunnel, int64_t timeout_ms, struct error *err)
{
    int64_t until_ms = clock_now_ms() + timeout_ms;
    pthread_mutex_lock(&tunnel->mutex);
    while (tunnel->trouble == STATUS_TIMEOUT && clock_now_ms() < until_ms) {
        thread_wait_ms(&tunnel->settled, &tunnel->mutex, until_ms - clock_now_ms());
    }
    enum status status = tunnel->trouble;
    if (status != STATUS_OK) {
        *err = tunnel->why;
    }
    pthread_mutex_unlock(&tunnel->mutex);
    return status == STATUS_TIMEOUT ? STATUS_UNREACHABLE : status;
}
