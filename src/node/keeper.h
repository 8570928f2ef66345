/* A small process that starts the sites of `roundel run` and outlives its parent just long enough
 * to kill them, and everything that they have started, however the parent ends. */
#ifndef ROUNDEL_NODE_KEEPER_H
#define ROUNDEL_NODE_KEEPER_H

#include <stddef.h>
#include <stdint.h>

struct keeper_child {
    char *const *argv;
    char *const *environment;
    int output_fds[2]; /* Become its standard output and error. */
};

/* Sent to the parent for each child that ends. */
struct keeper_exit {
    uint32_t index;
    int wait_status;
};

/* Call it in a child of a process that has one thread. `parent_fd` is a packet socket. A byte on it
 * sends every child's process group SIGTERM; its end kills all and exits. */
_Noreturn void keeper_main(const struct keeper_child *children, size_t count, int parent_fd);

#endif
