/* Who owns a run. The lock is an fcntl lock, so it ends with its process and no child inherits it;
 * but closing any descriptor of the file drops it, so nothing else may open that file. */
#ifndef ROUNDEL_STORE_LOCK_H
#define ROUNDEL_STORE_LOCK_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/file.h"

struct owner {
    uint32_t ticket; /* Tells one owner from the next; 0 if there is none. */
    pid_t pid;       /* Not positive if it lives in another container or machine. */
};

/* STATUS_BUSY names the holder, which may be this process. */
enum status lock_take(const char *dir, int *out_fd, uint32_t *out_ticket, struct error *err);
void lock_release(int fd);

/* The owner may be this process. */
enum status lock_probe(const char *dir, struct owner *out, struct error *err);

/* The empty file whose existence asks something of the owner with that ticket. `prefix` says what:
 * RUN_STOP_PREFIX or RUN_YIELD_PREFIX. */
enum status lock_request_path(char out[PATH_MAX], const char *dir, const char *prefix,
                              uint32_t ticket, struct error *err);

/* Whether `path` still names the open file. */
bool lock_is_at(int fd, const char *path);

#endif
