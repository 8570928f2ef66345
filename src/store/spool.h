/* Room for the updates of the open round. Any thread. */
#ifndef ROUNDEL_STORE_SPOOL_H
#define ROUNDEL_STORE_SPOOL_H

#include "base/blob.h"
#include "base/limits.h"

struct spool;

/* `dir` is the run folder. */
enum status spool_create(const char *dir, struct spool **out, struct error *err);

/* Room that is still taken stays usable until it is released. NULL is fine. */
void spool_destroy(struct spool *spool);

/* See store_spool. */
enum status spool_take(struct spool *spool, const struct blob_ref *ref, const char *name,
                       struct blob_parts *out, struct error *err);

/* Reserves a file's blocks, which finds a full disk before a transfer rather than during it. False
 * sets errno. */
bool spool_resize(int fd, uint64_t from, uint64_t to);

#endif
