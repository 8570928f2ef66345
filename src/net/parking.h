/* Sets aside new connections that have nothing to read. One worker's thread only.
 *
 * With epoll, libmicrohttpd (0.9.75 at least) never notes that a socket has run dry during a TLS
 * handshake, and retries without pause. Every site would cost a core for a round trip, and a
 * stranger's single byte would for as long as it may stay. So until its first request, a connection
 * that stays dry is suspended, and watched here instead. */
#ifndef ROUNDEL_NET_PARKING_H
#define ROUNDEL_NET_PARKING_H

#include <microhttpd.h>
#include <stdbool.h>
#include <sys/queue.h>

struct parker {
    LIST_ENTRY(parker) neighbours;
    struct MHD_Connection *connection; /* NULL unless it is in one of the lists. */
    int fd;
    unsigned dry_turns;
};

struct parking {
    int epoll_fd; /* The owner's to open and close. Readable when parking_wake has work. */
    LIST_HEAD(, parker) awake;
    LIST_HEAD(, parker) parked;
};

void parking_add(struct parking *parking, struct parker *parker, struct MHD_Connection *connection,
                 int fd);

/* For a connection that the library is serving, and so is not parked. Twice is fine. */
void parking_remove(struct parker *parker);

/* Before and after each turn of the library. */
void parking_wake(struct parking *parking);
void parking_review(struct parking *parking);

/* The library cannot stop while a connection is suspended. */
void parking_wake_all(struct parking *parking);

#endif
