/* Plain sockets to this process's own servers on loopback. */
#ifndef ROUNDEL_TESTS_NET_WIRE_H
#define ROUNDEL_TESTS_NET_WIRE_H

#include "fixture.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

/* -1 if nobody listens. */
static inline int wire_dial(uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static inline bool wire_send(int fd, const void *bytes, size_t size)
{
    return fd >= 0 && (size == 0 || send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size);
}

static inline void bytes_add(struct buffer *buffer, const void *bytes, size_t size)
{
    struct error err;
    ASSERT_OK(buffer_sink(buffer).write(buffer, bytes, size, &err));
}

/* Reads until the other end hangs up, and closes. Adds a NUL, which the size does not count. */
static inline struct buffer wire_finish(int fd)
{
    struct buffer all = {0};
    char piece[65536];
    for (ssize_t got = read(fd, piece, sizeof piece); got > 0;
         got = read(fd, piece, sizeof piece)) {
        bytes_add(&all, piece, (size_t)got);
    }
    close(fd);
    bytes_add(&all, "", 1);
    all.size--;
    return all;
}

/* Whether the other end has hung up, without waiting. */
static inline bool wire_is_cut(int fd)
{
    struct pollfd watched = {.fd = fd, .events = POLLRDHUP};
    return poll(&watched, 1, 0) == 1;
}

#endif
