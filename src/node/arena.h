/* Model-sized memory that is used again, which spares the kernel clearing fresh pages every round.
 * A site needs the global weights and its own update in turn, so handing one buffer back and forth
 * keeps it at one copy of the model. A peer does the same with slices and shards. Any thread. */
#ifndef ROUNDEL_NODE_ARENA_H
#define ROUNDEL_NODE_ARENA_H

#include <pthread.h>

#include "base/blob.h"

struct arena {
    pthread_mutex_t lock;
    struct region *spares;
    uint64_t spare_limit_bytes;
};

/* It keeps the buffer that was released last, and others up to `spare_limit_bytes` in all. */
void arena_init(struct arena *arena, uint64_t spare_limit_bytes);

/* Everything that was taken must have been released. */
void arena_clear(struct arena *arena);

/* Fills in `memory`, which is writable, and how to release it. Only with `reuse` is it kept for the
 * next taker. */
enum status arena_take(struct arena *arena, bool reuse, struct blob_parts *parts,
                       struct error *err);

#endif
