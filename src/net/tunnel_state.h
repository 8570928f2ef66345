/* The inside of a tunnel. tunnel.c keeps its thread, and tunnel_pipes.c its connections. */
#ifndef ROUNDEL_NET_TUNNEL_STATE_H
#define ROUNDEL_NET_TUNNEL_STATE_H

#include <pthread.h>
#include <sys/queue.h>
#include <sys/un.h>

#include "base/clock.h"
#include "net/broker.h"
#include "net/stream.h"
#include "net/tunnel.h"

/* One invite, and its connections. A site has its own; a coordinator has those that it has heard.
 */
struct party {
    uint8_t site[KEY_BYTES];
    uint8_t secret[SECRET_BYTES];
    char topic[TOPIC_NAME_SIZE]; /* Where the other end listens. */
    uint64_t newest_serial;
    int64_t humoured_ms; /* When a frame that may be a replay was last answered. */
    struct pipe *pipes[LIMIT_STREAMS_PER_SITE]; /* The oldest first. */
    size_t pipe_count;
};

/* A stream, joined to a local socket. */
struct pipe {
    struct party *party;
    uint8_t id[STREAM_ID_BYTES];
    struct stream stream;
    int fd;
    bool readable;
    bool writable;
    bool opening;   /* A site's, not yet answered. */
    bool read_out;  /* The socket has ended, */
    bool far_ended; /* or the stream has. */
    int64_t heard_ms;
    int64_t asked_ms;
    int64_t moved_ms; /* When bytes last came or went. */
    bool is_busy;
    TAILQ_ENTRY(pipe) busy_neighbours;
    LIST_ENTRY(pipe) neighbours;
};

struct tunnel {
    struct tunnel_options options;
    char address[ADDRESS_SIZE];
    pthread_t thread;
    bool running;
    int close_fd; /* Readable once it is time to close. */
    int mouth_fd; /* Or -1. */
    struct sockaddr_un mouth;
    int epoll_fd; /* Of the pipes. */

    /* These belong to the thread. */
    struct broker *broker;
    struct awake_clock clock;
    int64_t now_ms;
    uint64_t serial;
    struct party own; /* A site's. */
    void *parties;    /* A coordinator's, for tsearch. */
    LIST_HEAD(, pipe) pipes;
    TAILQ_HEAD(, pipe) busy; /* Those that may have a frame to send, which take turns. */
    size_t pipe_count;
    uint8_t message[LIMIT_FRAME_BYTES];

    pthread_mutex_t mutex;
    pthread_cond_t settled;
    bool stopped;
    enum status trouble; /* STATUS_TIMEOUT until the first attempt has ended. */
    struct error why;
};

/* With `site` NULL, the coordinator's. */
void tunnel_topic(const struct tunnel *tunnel, const uint8_t *site, char out[TOPIC_NAME_SIZE]);

/* The rest is for the tunnel's thread. */

/* At a site: the coordinator has been silent for long, or has spoken. */
void tunnel_note_silence(struct tunnel *tunnel, bool silent);

void pipes_dial(struct tunnel *tunnel, int fd);                         /* Takes over `fd`. */
void pipes_receive(void *context, const uint8_t *message, size_t size); /* The tunnel. */
void pipes_take_events(struct tunnel *tunnel);
void pipes_send(struct tunnel *tunnel);
void pipes_sweep(struct tunnel *tunnel); /* A few times a second. */
void pipes_close_all(struct tunnel *tunnel);

#endif
