/* One HTTPS connection to a node, dialled again whenever it is needed. One thread at a time, except
 * for cancelling. */
#ifndef ROUNDEL_NET_CHANNEL_H
#define ROUNDEL_NET_CHANNEL_H

#include "net/invite.h"
#include "net/range.h"

struct channel;

struct destination {
    const struct invite *invite;
    const char *_Atomic address; /* Any thread may point it elsewhere, for the next query. */
    bool is_peer;     /* Then each query says whom TLS must lead to; otherwise the invite does. */
    const char *noun; /* "peer" or "relay", if it is such a node. */
};

/* `bulk` asks for large buffers. `to` must outlive the channel. */
enum status channel_create(const struct destination *to, bool bulk, struct channel **out,
                           struct error *err);
void channel_destroy(struct channel *channel); /* NULL is fine. */

void channel_cancel(struct channel *channel, bool cancelled);

/* A call is any number of queries. It is STATUS_CANCELLED if the channel has been at any moment
 * since the call began. */
enum status channel_begin(struct channel *channel, struct error *err);
enum status channel_check(const struct channel *channel, struct error *err);

/* Whether the running query still waits for anybody to take its connection. Any thread. */
bool channel_is_ringing(const struct channel *channel);

/* When to give up; either may be TIME_NEVER. */
struct patience {
    int64_t deadline_ms;
    int64_t silence_ms;
};

struct query {
    const char *path;
    const uint8_t *peer_key;         /* With NULL, a peer's channel talks to anybody. */
    const char *proof;               /* Or NULL. */
    const char *body;                /* Makes it a POST. */
    size_t size;                     /* Of the body. */
    struct range_sender *sender;     /* Makes it a PUT. */
    struct range_receiver *receiver; /* Gets the answer's body if the verdict is good. */
    size_t answer_limit;             /* For any other body. */
    struct patience patience;
};

enum fault {
    FAULT_NONE,
    FAULT_DIAL,      /* Nothing was sent. */
    FAULT_UNTRUSTED, /* TLS led to somebody else. */
    FAULT_CUT,
    FAULT_SILENCE,
};

struct answer {
    long code;
    char protocol[8]; /* The headers of net/http.h; empty if absent. */
    char verdict[VERDICT_TEXT_SIZE];
    bool streamed; /* The body went to the receiver. */
    char *body;    /* Otherwise here, with a NUL added. The caller frees it in every case. */
    size_t size;
    enum fault fault; /* With STATUS_UNREACHABLE. */
    bool reused;      /* The connection had served before. */
};

/* STATUS_OK means that a whole HTTP answer came, from whomever and with whatever code. */
enum status channel_ask(struct channel *channel, const struct query *query, struct answer *out,
                        struct error *err);

#endif
