/* One thread of the server, with a libmicrohttpd daemon and an epoll set of its own.
 *
 * The loop is ours rather than the library's thread pool, so that the gate decides who gets in and
 * on which thread, and so that only this thread ever touches its connections. */
#ifndef ROUNDEL_NET_WORKER_H
#define ROUNDEL_NET_WORKER_H

#include "net/routes.h"

struct worker;

/* Both as PEM, or both NULL for plain HTTP. They must outlive the worker. */
struct worker_tls {
    char *key;
    char *certificate;
};

enum status worker_open(struct routes *routes, const struct worker_tls *tls, struct worker **out,
                        struct error *err);

/* Drops its connections. Every hold must have been released. NULL is fine. */
void worker_close(struct worker *worker);

/* Any thread. */
void worker_adopt(struct worker *worker, struct guest *guest);

/* Lower is better for a new connection. Any thread. */
uint64_t worker_load(const struct worker *worker);

struct routes *worker_routes(const struct worker *worker);

/* On the worker's thread, one of these for every request: it has a good proof, or it has not. */
void worker_trust(struct worker *worker, struct MHD_Connection *connection, size_t pass,
                  bool carries_blobs);
void worker_suspect(struct worker *worker, struct MHD_Connection *connection);

/* A request that waits for another thread. Starts as all zero. */
struct hold {
    struct MHD_Connection *suspended;
    bool released;
    struct hold *next;
};

/* On the worker's thread. Suspends the connection and returns true, unless the hold has been
 * released already. After the release, the request's handler is called again. */
bool worker_hold(struct worker *worker, struct hold *hold, struct MHD_Connection *connection);

/* Any thread. The hold may be gone by the time this returns. */
void worker_release(struct worker *worker, struct hold *hold);

#endif
