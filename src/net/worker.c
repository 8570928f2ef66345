#include "net/worker.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "net/parking.h"

/* libmicrohttpd reads into half of this, which should hold the headers and a whole TLS record. It
 * clears all of it after each request, so more would only cost time and resident memory. */
#define CONNECTION_BYTES (40 * KIB)
#define IDLE_S 30

/* MHD_USE_NO_THREAD_SAFETY. Without it, version 1.0 takes up an added connection in some later
 * turn, and tells nobody if it cannot. Older versions take it up at once, and ignore the flag; it
 * is spelt out because a program built with their header may run with a newer library. */
#define ONE_THREAD_ONLY (1U << 19)

/* X25519 first, because clients guess it and a wrong guess costs a round trip. */
#define TLS_PRIORITIES                                                                             \
    "NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL:+AES-128-GCM:+AES-256-GCM:+CHACHA20-POLY1305:"      \
    "-GROUP-ALL:+GROUP-X25519:+GROUP-SECP256R1:+GROUP-SECP384R1:%SERVER_PRECEDENCE"

/* One connection. */
struct seat {
    struct guest *guest;
    struct seat *queued;
    bool light; /* It last carried a message. */
    struct parker parker;
};

struct worker {
    struct routes *routes;
    struct MHD_Daemon *daemon;
    pthread_t thread;
    bool running;
    int wake_fd;
    struct parking parking;
    struct seat *adding;
    size_t suspended;
    atomic_uint connections;
    atomic_uint heavy; /* Connections that carry blobs, or may yet. */

    atomic_bool has_news;
    pthread_mutex_t mutex;
    struct seat *arrivals;
    struct hold *releases;
    bool stopping;
};

struct routes *worker_routes(const struct worker *worker)
{
    return worker->routes;
}

uint64_t worker_load(const struct worker *worker)
{
    return (uint64_t)worker->heavy << 32 | worker->connections;
}

/* Needs the lock. */
static void worker_wake(struct worker *worker)
{
    if (!atomic_exchange(&worker->has_news, true)) {
        (void)eventfd_write(worker->wake_fd, 1);
    }
}

void worker_adopt(struct worker *worker, struct guest *guest)
{
    struct seat *seat = calloc(1, sizeof *seat);
    if (seat == NULL) {
        close(guest->fd);
        gate_leave(worker->routes->gate, guest);
        return;
    }
    seat->guest = guest;
    worker->connections++;
    worker->heavy++;
    pthread_mutex_lock(&worker->mutex);
    seat->queued = worker->arrivals;
    worker->arrivals = seat;
    worker_wake(worker);
    pthread_mutex_unlock(&worker->mutex);
}

static void seat_leave(struct worker *worker, struct seat *seat)
{
    worker->connections--;
    worker->heavy -= !seat->light;
    parking_remove(&seat->parker);
    gate_leave(worker->routes->gate, seat->guest);
    free(seat);
}

/* The library reports a connection as closed before it closes the descriptor. */
static void on_connection(void *context, struct MHD_Connection *connection, void **slot,
                          enum MHD_ConnectionNotificationCode event)
{
    struct worker *worker = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        struct seat *seat = worker->adding;
        assert(seat != NULL);
        worker->adding = NULL;
        *slot = seat;
        gate_suspect(worker->routes->gate, seat->guest);
        parking_add(&worker->parking, &seat->parker, connection, seat->guest->fd);
    } else if (*slot != NULL) {
        seat_leave(worker, *slot);
        *slot = NULL;
    }
}

static void seat_add(struct worker *worker, struct seat *seat)
{
    const struct guest *guest = seat->guest;
    worker->adding = seat;
    /* If this fails, it closes the descriptor. */
    (void)MHD_add_connection(worker->daemon, guest->fd, (const struct sockaddr *)&guest->address,
                             guest->address_size);
    if (worker->adding != NULL) {
        worker->adding = NULL;
        seat_leave(worker, seat);
    }
}

/* Only for a connection that has brought a request, so its handshake is over. */
static struct seat *seat_asking(struct MHD_Connection *connection)
{
    struct seat *seat =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    parking_remove(&seat->parker);
    return seat;
}

void worker_trust(struct worker *worker, struct MHD_Connection *connection, size_t pass,
                  bool carries_blobs)
{
    struct seat *seat = seat_asking(connection);
    worker->heavy += (unsigned)carries_blobs - !seat->light;
    seat->light = !carries_blobs;
    gate_trust(worker->routes->gate, seat->guest, pass);
}

void worker_suspect(struct worker *worker, struct MHD_Connection *connection)
{
    gate_suspect(worker->routes->gate, seat_asking(connection)->guest);
}

bool worker_hold(struct worker *worker, struct hold *hold, struct MHD_Connection *connection)
{
    pthread_mutex_lock(&worker->mutex);
    bool waits = !hold->released;
    hold->suspended = waits ? connection : NULL;
    pthread_mutex_unlock(&worker->mutex);
    if (waits) {
        worker->suspended++;
        MHD_suspend_connection(connection);
    }
    return waits;
}

void worker_release(struct worker *worker, struct hold *hold)
{
    pthread_mutex_lock(&worker->mutex);
    hold->released = true;
    if (hold->suspended != NULL) {
        hold->next = worker->releases;
        worker->releases = hold;
        worker_wake(worker);
    }
    pthread_mutex_unlock(&worker->mutex);
}

/* Returns false once it is time to stop. */
static bool take_news(struct worker *worker)
{
    eventfd_t ignored;
    pthread_mutex_lock(&worker->mutex);
    (void)eventfd_read(worker->wake_fd, &ignored);
    struct seat *seat = worker->arrivals;
    struct hold *hold = worker->releases;
    bool stopping = worker->stopping;
    worker->arrivals = NULL;
    worker->releases = NULL;
    worker->has_news = false;
    pthread_mutex_unlock(&worker->mutex);

    for (; hold != NULL; hold = hold->next) {
        worker->suspended--;
        MHD_resume_connection(hold->suspended);
    }
    while (seat != NULL) {
        struct seat *next = seat->queued;
        seat_add(worker, seat);
        seat = next;
    }
    return !stopping;
}

/* One turn gives every ready connection one TLS record, so bulk cannot keep a message waiting. */
static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    int epoll_fd = MHD_get_daemon_info(worker->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    for (bool going = true; going;) {
        MHD_UNSIGNED_LONG_LONG wait_ms = 0;
        bool timed = MHD_get_timeout(worker->daemon, &wait_ms) == MHD_YES;
        if (!timed || wait_ms > 0) {
            struct pollfd watched[] = {{.fd = epoll_fd, .events = POLLIN},
                                       {.fd = worker->parking.epoll_fd, .events = POLLIN},
                                       {.fd = worker->wake_fd, .events = POLLIN}};
            (void)poll(watched, COUNT_OF(watched), timed ? (int)wait_ms : -1);
        }
        going = !worker->has_news || take_news(worker);
        parking_wake(&worker->parking);
        (void)MHD_run(worker->daemon);
        parking_review(&worker->parking);
    }
    parking_wake_all(&worker->parking);
    (void)MHD_run(worker->daemon);
    assert(worker->suspended == 0);
    MHD_stop_daemon(worker->daemon); /* Here, where no signal can come of it. */
    return NULL;
}

static struct MHD_Daemon *daemon_start(struct worker *worker, const struct worker_tls *tls)
{
    struct MHD_OptionItem secure[] = {{MHD_OPTION_HTTPS_MEM_KEY, 0, tls->key},
                                      {MHD_OPTION_HTTPS_MEM_CERT, 0, tls->certificate},
                                      {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
                                      {MHD_OPTION_END, 0, NULL}};
    struct MHD_OptionItem common[] = {{MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES, NULL},
                                      {MHD_OPTION_CONNECTION_LIMIT, LIMIT_CONNECTIONS, NULL},
                                      {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_S, NULL},
                                      {MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1, NULL},
                                      {MHD_OPTION_ARRAY, 0, secure + (tls->key != NULL ? 0 : 3)},
                                      {MHD_OPTION_END, 0, NULL}};
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                     MHD_USE_SUPPRESS_DATE_NO_CLOCK | ONE_THREAD_ONLY |
                     (tls->key != NULL ? MHD_USE_TLS : 0);
    return MHD_start_daemon(flags, 0, NULL, NULL, routes_handle, worker, MHD_OPTION_ARRAY, common,
                            MHD_OPTION_NOTIFY_COMPLETED, routes_complete, worker,
                            MHD_OPTION_NOTIFY_CONNECTION, on_connection, worker, MHD_OPTION_END);
}

enum status worker_open(struct routes *routes, const struct worker_tls *tls, struct worker **out,
                        struct error *err)
{
    struct worker *worker = calloc(1, sizeof *worker);
    if (worker == NULL) {
        return FAIL_MEMORY(err);
    }
    worker->routes = routes;
    pthread_mutex_init(&worker->mutex, NULL);
    worker->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    worker->parking.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    bool has_files = worker->wake_fd >= 0 && worker->parking.epoll_fd >= 0;
    worker->daemon = has_files ? daemon_start(worker, tls) : NULL;
    enum status status;
    if (!has_files) {
        status = FAIL_ERRNO(err, "cannot start the server");
    } else if (worker->daemon == NULL) {
        status = FAIL(err, STATUS_FAILED,
                      "cannot start the server; check the free memory, `ulimit -n`, and that "
                      "libmicrohttpd was built with TLS and epoll");
    } else {
        status = thread_start(&worker->thread, worker_main, worker, err);
    }
    worker->running = status == STATUS_OK;
    if (status != STATUS_OK) {
        worker_close(worker);
        return status;
    }
    *out = worker;
    return STATUS_OK;
}

void worker_close(struct worker *worker)
{
    if (worker == NULL) {
        return;
    }
    if (worker->running) {
        pthread_mutex_lock(&worker->mutex);
        worker->stopping = true;
        worker_wake(worker);
        pthread_mutex_unlock(&worker->mutex);
        pthread_join(worker->thread, NULL);
    } else if (worker->daemon != NULL) {
        MHD_stop_daemon(worker->daemon);
    }
    if (worker->wake_fd >= 0) {
        close(worker->wake_fd);
    }
    if (worker->parking.epoll_fd >= 0) {
        close(worker->parking.epoll_fd);
    }
    pthread_mutex_destroy(&worker->mutex);
    free(worker);
}
