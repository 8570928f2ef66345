/* Carries one lane's connections through an MQTT broker, on a thread and a broker connection of its
 * own. Each connection is a local socket at both ends, over which TLS runs as it would over TCP.
 * See docs/protocol.md. Open and close it on one thread; the other calls are for any. */
#ifndef ROUNDEL_NET_TUNNEL_H
#define ROUNDEL_NET_TUNNEL_H

#include "net/invite.h"

struct tunnel;

struct tunnel_options {
    const char *address;
    bool bulk;
    /* One of these two: a site dials, and a coordinator accepts. It must outlive the tunnel. */
    const struct invite *invite;
    const struct key *run_key;

    /* A coordinator's, called on the tunnel's thread. `accept` takes over `fd` if it returns true.
     * `report` gets each failed attempt to reach the broker, and NULL for each success. */
    bool (*accept)(void *context, int fd, const uint8_t site[KEY_BYTES]);
    void (*report)(void *context, const struct error *trouble);
    void *context;
};

enum status tunnel_open(const struct tunnel_options *options, struct tunnel **out,
                        struct error *err);

/* After tunnel_stop nobody is accepted. tunnel_close gives what has been written a moment to
 * arrive. NULL is fine. */
void tunnel_stop(struct tunnel *tunnel);
void tunnel_close(struct tunnel *tunnel);

/* At a site: the name of an abstract Unix socket, for this process only. A connection to it leads
 * to the coordinator, or is hung up if it cannot. */
const char *tunnel_mouth(const struct tunnel *tunnel);

/* What is known to be in the way: STATUS_REFUSED if a setting has to change, STATUS_UNREACHABLE if
 * waiting may help. Waits up to `timeout_ms` for the first attempt to reach the broker to end. */
enum status tunnel_check(struct tunnel *tunnel, int64_t timeout_ms, struct error *err);

#endif
