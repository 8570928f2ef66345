#include "net/server.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "base/thread.h"
#include "net/post.h"
#include "net/tether.h"
#include "net/worker.h"

#define FAREWELL_MS 1000

struct server {
    int listen_fd;
    uint16_t port;
    struct post *post;
    struct worker_tls tls;
    struct routes routes;
    struct worker *workers[LIMIT_SERVER_THREADS];
    size_t worker_count;
};

enum status server_open(const struct endpoint *listen, struct server **out, struct error *err)
{
    struct server *server = calloc(1, sizeof *server);
    if (server == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = STATUS_OK;
    server->listen_fd = -1;
    if (listen != NULL) {
        status = gate_listen(listen, "--listen", &server->listen_fd, &server->port, err);
    }
    if (listen != NULL && status == STATUS_OK && !tether_add(server->listen_fd)) {
        close(server->listen_fd);
        status = FAIL_MEMORY(err);
    }
    if (status != STATUS_OK) {
        free(server);
        return status;
    }
    pthread_rwlock_init(&server->routes.serving, NULL);
    *out = server;
    return STATUS_OK;
}

uint16_t server_port(const struct server *server)
{
    return server->port;
}

static void on_arrival(void *context, struct guest *guest)
{
    struct server *server = context;
    struct worker *idlest = server->workers[0];
    for (size_t i = 1; i < server->worker_count; i++) {
        if (worker_load(server->workers[i]) < worker_load(idlest)) {
            idlest = server->workers[i];
        }
    }
    worker_adopt(idlest, guest);
}

/* A quarter of the descriptors stay free for spools and databases. */
static size_t connection_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur / 4 * 3 > LIMIT_CONNECTIONS) {
        return LIMIT_CONNECTIONS;
    }
    return files.rlim_cur / 4 * 3;
}

static enum status door_make(struct routes *routes, const struct invite *invite, struct error *err)
{
    const uint8_t *key = key_public(invite_site_key(invite));
    hex_format(key, KEY_BYTES, routes->key);
    routes->credential = json_print(invite_credential(invite), JSON_COMPACT);
    return routes->credential != NULL && knock_make(invite_run_key(invite), key, routes->knock)
               ? STATUS_OK
               : FAIL_MEMORY(err);
}

enum status server_start(struct server *server, const struct server_options *options,
                         struct error *err)
{
    struct routes *routes = &server->routes;
    const struct invite *invite = options->invite;
    assert(routes->roster == NULL && (invite == NULL) != (options->run_key == NULL));
    assert(invite == NULL || !options->plain);
    assert(options->broker == NULL || (invite == NULL && !options->plain));
    const struct key *key = invite != NULL ? invite_site_key(invite) : options->run_key;
    uint64_t first_instance = options->first_instance;
    routes->service = options->service;
    routes->logger = options->logger;
    if (invite != NULL) {
        TRY(door_make(routes, invite, err));
        first_instance = first_instance != 0 ? first_instance : (uint64_t)(clock_wall_s() * 1e6);
    }
    TRY(roster_create(key, invite != NULL ? invite_run_key(invite) : key_public(key),
                      first_instance, options->welcome != NULL ? options->welcome : "{}",
                      &options->service, &routes->roster, err));
    if (!options->plain) {
        TRY(key_to_pem(key, &server->tls.key, err));
        TRY(key_certificate(key, &server->tls.certificate, err));
    }
    size_t processors = thread_processors();
    size_t most = invite != NULL ? LIMIT_PEER_SERVER_THREADS : LIMIT_SERVER_THREADS;
    while (server->worker_count < processors && server->worker_count < most) {
        TRY(worker_open(routes, &server->tls, &server->workers[server->worker_count], err));
        server->worker_count++;
    }
    size_t limit = connection_limit();
    struct gate_options gate = {
        .listen_fd = server->listen_fd,
        .connection_limit = limit,
        .stranger_limit = limit / 3 < LIMIT_STRANGERS ? limit / 3 : LIMIT_STRANGERS,
        .stranger_ms = LIMIT_STRANGER_MS,
        .arrive = on_arrival,
        .context = server,
        .logger = options->logger,
    };
    TRY(gate_open(&gate, &routes->gate, err));
    return options->broker != NULL
               ? post_open(options->broker, key, routes->gate, &options->logger, &server->post, err)
               : STATUS_OK;
}

enum status server_rewelcome(struct server *server, const char *welcome, struct error *err)
{
    return roster_rewelcome(server->routes.roster, welcome, err);
}

void server_review(struct server *server)
{
    if (server->routes.roster != NULL) {
        roster_review(server->routes.roster);
    }
}

void server_drain(struct server *server)
{
    if (server != NULL) {
        routes_drain(&server->routes);
    }
}

void server_close(struct server *server)
{
    if (server == NULL) {
        return;
    }
    struct routes *routes = &server->routes;
    routes_drain(routes);
    post_stop(server->post);
    gate_stop(routes->gate);
    if (server->listen_fd >= 0) {
        close(server->listen_fd);
    }
    int64_t until_ms = clock_now_ms() + FAREWELL_MS;
    while (routes->in_progress > 0 && clock_now_ms() < until_ms) {
        clock_sleep_ms(1);
    }
    for (size_t i = 0; i < server->worker_count; i++) {
        worker_close(server->workers[i]);
    }
    post_close(server->post);
    gate_close(routes->gate);
    roster_destroy(routes->roster);
    free(routes->credential);
    pthread_rwlock_destroy(&routes->serving);
    if (server->tls.key != NULL) {
        explicit_bzero(server->tls.key, strlen(server->tls.key));
    }
    free(server->tls.key);
    free(server->tls.certificate);
    free(server);
}
