#include "net/gate.h"

#include <assert.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/digest.h"
#include "base/thread.h"
#include "net/tether.h"

/* When there is no room, a stranger makes way once it has had a fair chance to join. That chance is
 * shorter if many strangers come from its address, so a flood mostly displaces itself. */
#define FAIR_CHANCE_MS 3000
#define CROWD_CHANCE_MS 250
#define CROWD 16
#define ORIGINS 1024

#define SWEEP_MS 250
#define PAUSE_MS 10
#define WARNING_GAP_MS 60000

struct gate {
    struct gate_options options;
    pthread_t thread;
    bool running;
    int stop_fd;
    _Atomic int64_t quiet_until_ms;

    pthread_mutex_t mutex;
    size_t connections;
    size_t strangers; /* With those that are still arriving. */
    struct guest *oldest;
    struct guest *newest;
    unsigned strangers_from[ORIGINS];
    struct guest **holders; /* Of each pass, or NULL. */
    size_t pass_count;
    size_t pass_capacity;
};

/* -1, with errno set, if it fails. */
static int socket_listen(const struct sockaddr *address, socklen_t size)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        return -1;
    }
    const int on = 1;
    const int off = 0;
    /* Accepted sockets inherit TCP_NODELAY. */
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        (address->sa_family == AF_INET6 &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) != 0) ||
        bind(fd, address, size) != 0 || listen(fd, LIMIT_CONNECTIONS) != 0) {
        int number = errno;
        close(fd);
        errno = number;
        return -1;
    }
    return fd;
}

static int listen_everywhere(uint16_t port)
{
    struct sockaddr_in6 both = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket_listen((struct sockaddr *)&both, sizeof both);
    if (fd < 0 && errno != EADDRINUSE) {
        fd = socket_listen((struct sockaddr *)&four, sizeof four);
    }
    return fd;
}

/* A port in use ends the search, or two servers could share a name that has two addresses. */
static int listen_on_first(const struct addrinfo *found)
{
    int fd = -1;
    errno = EADDRNOTAVAIL;
    for (; found != NULL && fd < 0 && errno != EADDRINUSE; found = found->ai_next) {
        fd = socket_listen(found->ai_addr, found->ai_addrlen);
    }
    return fd;
}

static enum status fail_listen(const char *where, const char *flag, int number, struct error *err)
{
    switch (number) {
    case EADDRINUSE:
        return FAIL(err, STATUS_BUSY,
                    "cannot listen on %s: the address is in use; stop what is using it, or choose "
                    "another port with %s",
                    where, flag);
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
        return FAIL(err, STATUS_INVALID,
                    "cannot listen on %s: this machine has no such address; give one of its own "
                    "with %s, or 0.0.0.0 for all",
                    where, flag);
    case EACCES:
        return FAIL(err, STATUS_INVALID,
                    "cannot listen on %s: the port needs privileges; choose one above 1023 with "
                    "%s",
                    where, flag);
    default:
        errno = number;
        return FAIL_ERRNO(err, "cannot listen on %s", where);
    }
}

enum status gate_listen(const struct endpoint *endpoint, const char *flag, int *out_fd,
                        uint16_t *out_port, struct error *err)
{
    char where[ENDPOINT_TEXT_SIZE];
    char port[8];
    struct addrinfo *found = NULL;
    (void)snprintf(port, sizeof port, "%u", endpoint->port);
    if (endpoint->host[0] == '\0') {
        (void)snprintf(where, sizeof where, "port %s", port);
    } else {
        struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
        int failure = getaddrinfo(endpoint->host, port, &hints, &found);
        endpoint_format(endpoint, where);
        if (failure == EAI_MEMORY) {
            return FAIL_MEMORY(err);
        }
        if (failure != 0) {
            return FAIL(err, STATUS_INVALID,
                        "cannot listen on %s: %s; give an address of this machine with %s", where,
                        gai_strerror(failure), flag);
        }
    }
    int fd = found != NULL ? listen_on_first(found) : listen_everywhere(endpoint->port);
    int number = errno;
    if (found != NULL) {
        freeaddrinfo(found);
    }
    if (fd < 0) {
        return fail_listen(where, flag, number, err);
    }
    struct sockaddr_in6 bound = {0}; /* The port lies at the same place in both families. */
    socklen_t size = sizeof bound;
    if (getsockname(fd, (struct sockaddr *)&bound, &size) != 0) {
        number = errno;
        close(fd);
        return fail_listen(where, flag, number, err);
    }
    *out_fd = fd;
    *out_port = ntohs(bound.sin6_port);
    return STATUS_OK;
}

static unsigned origin_from(const void *bytes, size_t size)
{
    struct digest digest = digest_of(bytes, size);
    return (digest.bytes[0] * 256U + digest.bytes[1]) % ORIGINS;
}

/* One owner commonly has a whole /64 of IPv6. */
static unsigned origin_of(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET) {
        return origin_from(&((const struct sockaddr_in *)address)->sin_addr, 4);
    }
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return origin_from(six, IN6_IS_ADDR_V4MAPPED(six) ? 16 : 8);
}

/* The next four need the lock. */

static void guest_forget(struct gate *gate, struct guest *guest)
{
    if (guest->standing == GUEST_STRANGER) {
        *(guest->older != NULL ? &guest->older->newer : &gate->oldest) = guest->newer;
        *(guest->newer != NULL ? &guest->newer->older : &gate->newest) = guest->older;
        gate->strangers_from[guest->origin]--;
    }
    if (guest->standing == GUEST_STRANGER || guest->standing == GUEST_ARRIVING) {
        gate->strangers--;
    }
    if (guest->standing == GUEST_TRUSTED) {
        gate->holders[guest->pass] = NULL;
    }
}

static void stranger_evict(struct gate *gate, struct guest *guest)
{
    guest_forget(gate, guest);
    guest->standing = GUEST_EVICTED;
    shutdown(guest->fd, SHUT_RDWR);
}

static void make_room(struct gate *gate, int64_t now_ms)
{
    for (struct guest *guest = gate->oldest;
         guest != NULL && now_ms - guest->since_ms >= CROWD_CHANCE_MS; guest = guest->newer) {
        if (gate->strangers_from[guest->origin] >= CROWD ||
            now_ms - guest->since_ms >= FAIR_CHANCE_MS) {
            stranger_evict(gate, guest);
            return;
        }
    }
}

static void stranger_add(struct gate *gate, struct guest *guest)
{
    guest_forget(gate, guest);
    gate->strangers++;
    gate->strangers_from[guest->origin]++;
    guest->standing = GUEST_STRANGER;
    guest->since_ms = clock_now_ms();
    guest->older = gate->newest;
    guest->newer = NULL;
    *(gate->newest != NULL ? &gate->newest->newer : &gate->oldest) = guest;
    gate->newest = guest;
}

void gate_suspect(struct gate *gate, struct guest *guest)
{
    pthread_mutex_lock(&gate->mutex);
    if (guest->standing == GUEST_ARRIVING || guest->standing == GUEST_TRUSTED) {
        stranger_add(gate, guest);
    }
    pthread_mutex_unlock(&gate->mutex);
}

/* The last holder is not cut off at once: behind a proxy it may be about to serve another site. */
void gate_trust(struct gate *gate, struct guest *guest, size_t pass)
{
    pthread_mutex_lock(&gate->mutex);
    if (array_reserve((void *)&gate->holders, &gate->pass_capacity, pass + 1,
                      sizeof *gate->holders)) {
        for (; gate->pass_count <= pass; gate->pass_count++) {
            gate->holders[gate->pass_count] = NULL;
        }
        guest_forget(gate, guest);
        if (gate->holders[pass] != NULL) {
            stranger_add(gate, gate->holders[pass]);
        }
        gate->holders[pass] = guest;
        guest->standing = GUEST_TRUSTED;
        guest->pass = pass;
    }
    pthread_mutex_unlock(&gate->mutex);
}

void gate_leave(struct gate *gate, struct guest *guest)
{
    pthread_mutex_lock(&gate->mutex);
    guest_forget(gate, guest);
    gate->connections--;
    pthread_mutex_unlock(&gate->mutex);
    free(guest);
}

static void warn_full(struct gate *gate, size_t connections, int64_t now_ms)
{
    if (now_ms >= gate->quiet_until_ms) {
        gate->quiet_until_ms = now_ms + WARNING_GAP_MS;
        log_write(&gate->options.logger, LOG_WARNING, NULL,
                  "new connections must wait, since %zu are open and there is room for no more; "
                  "raise the limit on open files with `ulimit -n`",
                  connections);
    }
}

/* NULL if there is no room. */
static struct guest *guest_create(struct gate *gate, int64_t now_ms)
{
    const struct gate_options *options = &gate->options;
    pthread_mutex_lock(&gate->mutex);
    size_t connections = gate->connections;
    bool full = connections >= options->connection_limit;
    bool full_of_sites = full && gate->strangers < connections / 8;
    if (full || gate->strangers >= options->stranger_limit) {
        make_room(gate, now_ms);
    }
    bool room = !full && gate->strangers < options->stranger_limit;
    pthread_mutex_unlock(&gate->mutex);
    if (full_of_sites) {
        warn_full(gate, connections, now_ms);
    }
    return room ? calloc(1, sizeof(struct guest)) : NULL;
}

static void guest_arrive(struct gate *gate, struct guest *guest)
{
    pthread_mutex_lock(&gate->mutex);
    gate->connections++;
    gate->strangers++;
    pthread_mutex_unlock(&gate->mutex);
    gate->options.arrive(gate->options.context, guest);
}

bool gate_admit(struct gate *gate, int fd, const void *origin, size_t origin_size)
{
    struct guest *guest = guest_create(gate, clock_now_ms());
    if (guest == NULL) {
        return false;
    }
    guest->fd = fd;
    guest->address.ss_family = AF_UNIX;
    guest->address_size = sizeof(struct sockaddr_un);
    guest->origin = origin_from(origin, origin_size);
    guest_arrive(gate, guest);
    return true;
}

/* False if the newcomer has to wait in the kernel's queue. */
static bool admit_one(struct gate *gate, int64_t now_ms)
{
    const struct gate_options *options = &gate->options;
    struct guest *guest = guest_create(gate, now_ms);
    if (guest == NULL) {
        return false;
    }
    guest->address_size = sizeof guest->address;
    guest->fd =
        tether_accept(options->listen_fd, (struct sockaddr *)&guest->address, &guest->address_size);
    if (guest->fd < 0) {
        int number = errno;
        free(guest);
        if (number == EMFILE || number == ENFILE) {
            pthread_mutex_lock(&gate->mutex);
            make_room(gate, now_ms);
            size_t connections = gate->connections;
            pthread_mutex_unlock(&gate->mutex);
            warn_full(gate, connections, now_ms);
        }
        return number == EAGAIN || number == ECONNABORTED;
    }
    guest->origin = origin_of(&guest->address);
    guest_arrive(gate, guest);
    return true;
}

static void *gate_main(void *argument)
{
    struct gate *gate = argument;
    for (bool paused = false;;) {
        struct pollfd watched[] = {{.fd = gate->stop_fd, .events = POLLIN},
                                   {.fd = gate->options.listen_fd, .events = POLLIN}};
        (void)poll(watched, paused ? 1 : 2, paused ? PAUSE_MS : SWEEP_MS);
        if (watched[0].revents != 0) {
            return NULL;
        }
        int64_t now_ms = clock_now_ms();
        pthread_mutex_lock(&gate->mutex);
        while (gate->oldest != NULL &&
               now_ms - gate->oldest->since_ms >= gate->options.stranger_ms) {
            stranger_evict(gate, gate->oldest);
        }
        pthread_mutex_unlock(&gate->mutex);
        paused = watched[1].revents != 0 && !admit_one(gate, now_ms);
    }
}

enum status gate_open(const struct gate_options *options, struct gate **out, struct error *err)
{
    struct gate *gate = calloc(1, sizeof *gate);
    if (gate == NULL) {
        return FAIL_MEMORY(err);
    }
    gate->options = *options;
    pthread_mutex_init(&gate->mutex, NULL);
    gate->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    *out = gate; /* The first guest may need it before this returns. */
    enum status status = gate->stop_fd < 0 ? FAIL_ERRNO(err, "cannot start the server")
                                           : thread_start(&gate->thread, gate_main, gate, err);
    gate->running = status == STATUS_OK;
    if (status != STATUS_OK) {
        gate_close(gate);
        *out = NULL;
    }
    return status;
}

void gate_stop(struct gate *gate)
{
    if (gate != NULL && gate->running) {
        (void)eventfd_write(gate->stop_fd, 1);
        pthread_join(gate->thread, NULL);
        gate->running = false;
    }
}

void gate_close(struct gate *gate)
{
    if (gate == NULL) {
        return;
    }
    gate_stop(gate);
    assert(gate->connections == 0);
    if (gate->stop_fd >= 0) {
        close(gate->stop_fd);
    }
    pthread_mutex_destroy(&gate->mutex);
    free((void *)gate->holders);
    free(gate);
}
