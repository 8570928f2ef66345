#include "sim/board.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "node/hatch.h"

void board_init(struct board *board)
{
    *board = (struct board){.mutex = PTHREAD_MUTEX_INITIALIZER, .fd = -1};
}

void board_clear(struct board *board)
{
    if (board->fd >= 0) {
        close(board->fd);
    }
    board->fd = -1;
    board->ref = (struct blob_ref){0};
}

static enum status pin_up(struct board *board, const struct blob *blob, int *out_fd,
                          struct error *err)
{
    if (!blob_ref_equal(&board->ref, blob_ref(blob))) {
        board_clear(board);
        TRY(hatch_share(blob, &board->fd, err));
        board->ref = *blob_ref(blob);
    }
    *out_fd = fcntl(board->fd, F_DUPFD_CLOEXEC, 0);
    return *out_fd >= 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot share the model with a worker");
}

enum status board_lend(struct board *board, const struct blob *blob, struct blob_ref *had,
                       int *out_fd, struct error *err)
{
    if (blob == NULL || blob_ref_equal(had, blob_ref(blob))) {
        return STATUS_OK;
    }
    *had = *blob_ref(blob);
    pthread_mutex_lock(&board->mutex);
    enum status status = pin_up(board, blob, out_fd, err);
    pthread_mutex_unlock(&board->mutex);
    return status;
}
