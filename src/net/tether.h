/* Keeps sockets out of forked children. A data loader's worker that outlives a killed peer would
 * otherwise hold its port against a restart, and leave the other peers talking to nobody.
 *
 * In a child, each tethered descriptor is a socket that leads nowhere. Close one like any other.
 * Any thread. */
#ifndef ROUNDEL_NET_TETHER_H
#define ROUNDEL_NET_TETHER_H

#include <stdbool.h>
#include <sys/socket.h>

/* Like socket and accept, closed on exec; an accepted socket does not block. No fork comes between
 * making the socket and tethering it. */
int tether_socket(int family, int type, int protocol);
int tether_accept(int listen_fd, struct sockaddr *address, socklen_t *size);

/* Two connected local sockets that do not block. */
bool tether_pair(int out[2]);

/* For a socket that exists already. False if memory is short. */
bool tether_add(int fd);

#endif
