/* The latest version of a model's part in shared memory, so that all workers map one copy. Any
 * thread. */
#ifndef ROUNDEL_SIM_BOARD_H
#define ROUNDEL_SIM_BOARD_H

#include <pthread.h>

#include "base/blob.h"

struct board {
    pthread_mutex_t mutex;
    struct blob_ref ref;
    int fd;
};

void board_init(struct board *board);
void board_clear(struct board *board);

/* Gives a descriptor of `blob`, which the caller closes, and notes it in `had`; unless `blob` is
 * NULL or the worker had that one last. */
enum status board_lend(struct board *board, const struct blob *blob, struct blob_ref *had,
                       int *out_fd, struct error *err);

#endif
