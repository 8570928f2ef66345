#include "net/parking.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* Enough for the library to refuse a malformed request by itself. */
#define DRY_TURNS 4
#define WAKES_PER_TURN 16

void parking_add(struct parking *parking, struct parker *parker, struct MHD_Connection *connection,
                 int fd)
{
    *parker = (struct parker){.connection = connection, .fd = fd};
    LIST_INSERT_HEAD(&parking->awake, parker, neighbours);
}

void parking_remove(struct parker *parker)
{
    if (parker->connection != NULL) {
        LIST_REMOVE(parker, neighbours);
        parker->connection = NULL;
    }
}

static void parker_wake(struct parking *parking, struct parker *parker)
{
    (void)epoll_ctl(parking->epoll_fd, EPOLL_CTL_DEL, parker->fd, NULL);
    LIST_REMOVE(parker, neighbours);
    parking_add(parking, parker, parker->connection, parker->fd);
    MHD_resume_connection(parker->connection);
}

void parking_wake(struct parking *parking)
{
    struct epoll_event events[WAKES_PER_TURN];
    int count =
        LIST_EMPTY(&parking->parked) ? 0 : epoll_wait(parking->epoll_fd, events, WAKES_PER_TURN, 0);
    for (int i = 0; i < count; i++) {
        parker_wake(parking, events[i].data.ptr);
    }
}

void parking_wake_all(struct parking *parking)
{
    while (!LIST_EMPTY(&parking->parked)) {
        parker_wake(parking, LIST_FIRST(&parking->parked));
    }
}

void parking_review(struct parking *parking)
{
    struct parker *next;
    for (struct parker *parker = LIST_FIRST(&parking->awake); parker != NULL; parker = next) {
        next = LIST_NEXT(parker, neighbours);
        char byte;
        bool dry = recv(parker->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN;
        parker->dry_turns = dry ? parker->dry_turns + 1 : 0;
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = parker};
        if (parker->dry_turns >= DRY_TURNS &&
            epoll_ctl(parking->epoll_fd, EPOLL_CTL_ADD, parker->fd, &event) == 0) {
            MHD_suspend_connection(parker->connection);
            LIST_REMOVE(parker, neighbours);
            LIST_INSERT_HEAD(&parking->parked, parker, neighbours);
        }
    }
}
