/* The listening end of the HTTPS transport. Open and close it on one thread. */
#ifndef ROUNDEL_NET_SERVER_H
#define ROUNDEL_NET_SERVER_H

#include "base/address.h"
#include "base/log.h"
#include "net/service.h"

struct server;

/* Binds and listens, but answers nobody yet, so that a port in use (STATUS_BUSY, naming it) is
 * found before anything is changed. An empty host means every interface, IPv4 and IPv6. With
 * `listen` NULL it has no port, and is reached only through a broker. */
enum status server_open(const struct endpoint *listen, struct server **out, struct error *err);

/* The port that was bound, or 0. */
uint16_t server_port(const struct server *server);

struct server_options {
    /* One of these two: a coordinator's server has the run's key, and a peer's has its invite. */
    const struct key *run_key;
    const struct invite *invite;
    bool plain; /* No TLS: behind a proxy that ends it. Not for a peer. */
    /* Or NULL. Sites can also come through the MQTT broker at this address. Not for a peer, nor
     * with `plain`. A broker that refuses us fails the start; one that is down is waited for. */
    const char *broker;
    /* Above every instance that an earlier process gave out. A peer, which may have lost its
     * folder, leaves it at 0, and the wall clock is used. */
    uint64_t first_instance;
    const char *welcome; /* JSON text, handed to each caller when it joins. */
    struct service service;
    struct logger logger; /* Called on the server's threads, at a bounded rate. */
};

/* The key or invite, and the contexts, must outlive the server; the rest is copied. */
enum status server_start(struct server *server, const struct server_options *options,
                         struct error *err);

/* Replaces the welcome. Each caller joins again for it with its next request. Any thread. */
enum status server_rewelcome(struct server *server, const char *welcome, struct error *err);

/* Calls `admit` for every session, on this thread, and ends those that it refuses. */
void server_review(struct server *server);

/* Lets answers that are on their way go out, for a moment at most, then drops every connection.
 * Messages that arrive from the start of server_drain on are refused by the server itself, and no
 * service call runs once it returns: answer every reply between the two. NULL is fine. */
void server_drain(struct server *server);
void server_close(struct server *server);

#endif
