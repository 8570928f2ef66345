/* Accepts connections on a thread of its own, and keeps strangers from crowding out sites.
 *
 * A connection is a stranger's until gate_trust. Strangers get a bounded share of the connections
 * and a bounded time, however busy they keep the line. The gate ends a connection by shutting its
 * socket down; closing it is left to whoever serves it.
 *
 * A trusted connection holds a pass, and each site has only a few, so no site can crowd out the
 * others either. */
#ifndef ROUNDEL_NET_GATE_H
#define ROUNDEL_NET_GATE_H

#include <stdbool.h>
#include <sys/socket.h>

#include "base/address.h"
#include "base/log.h"

/* A socket that listens. An empty host means every interface. `flag` is the option that errors tell
 * the user to change. */
enum status gate_listen(const struct endpoint *endpoint, const char *flag, int *out_fd,
                        uint16_t *out_port, struct error *err);

/* One accepted connection. */
struct guest {
    int fd;
    struct sockaddr_storage address;
    socklen_t address_size;

    /* The gate's own. */
    enum { GUEST_ARRIVING, GUEST_STRANGER, GUEST_TRUSTED, GUEST_EVICTED } standing;
    int64_t since_ms;
    unsigned origin;
    size_t pass; /* While it is trusted. */
    struct guest *older;
    struct guest *newer;
};

struct gate_options {
    int listen_fd; /* Or -1. */
    size_t connection_limit;
    size_t stranger_limit;
    int64_t stranger_ms;
    /* On the gate's thread. Each guest must end in gate_leave. */
    void (*arrive)(void *context, struct guest *guest);
    void *context;
    struct logger logger;
};

struct gate;

enum status gate_open(const struct gate_options *options, struct gate **out, struct error *err);

/* Takes over a local socket, unless there is no room for it. Those with the same `origin` count as
 * coming from one address. Any thread, before gate_stop; `arrive` is called on it. */
bool gate_admit(struct gate *gate, int fd, const void *origin, size_t origin_size);

/* After gate_stop nobody arrives; gate_close needs every guest to have left. NULL is fine. */
void gate_stop(struct gate *gate);
void gate_close(struct gate *gate);

/* Any thread. gate_suspect starts a stranger's time unless it runs already; from the first such
 * call until gate_leave the descriptor must stay open. gate_leave frees the guest. */
void gate_suspect(struct gate *gate, struct guest *guest);
void gate_leave(struct gate *gate, struct guest *guest);

/* Any thread, after gate_suspect. Passes are numbered densely from 0. The connection that held this
 * one before is a stranger's again. */
void gate_trust(struct gate *gate, struct guest *guest, size_t pass);

#endif
