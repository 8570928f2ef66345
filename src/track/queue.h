/* Entries that wait. A position counts the bytes ever appended. Any thread may append; one at a
 * time peeks and releases. */
#ifndef ROUNDEL_TRACK_QUEUE_H
#define ROUNDEL_TRACK_QUEUE_H

#include <pthread.h>
#include <stdatomic.h>

#include "track/entry.h"

struct queue {
    pthread_mutex_t mutex; /* Never held for longer than a copy takes. */
    struct block *first;
    struct block *last;
    _Atomic uint64_t start; /* Everything before it has been released. */
    _Atomic uint64_t end;
    _Atomic uint64_t dropped; /* For appenders to raise; not yet told of in the queue. */
};

void queue_init(struct queue *queue);
void queue_clear(struct queue *queue);

/* False if more than `limit_bytes` would then wait, or memory is short. */
bool queue_append(struct queue *queue, const struct entry *entry, uint64_t limit_bytes);

/* Turns `dropped` into an entry, whatever the limit. */
void queue_append_drops(struct queue *queue);

/* Whole entries from `position` on: at least one, if there is one. Valid until released. */
struct piece queue_peek(struct queue *queue, uint64_t position);

void queue_release(struct queue *queue, uint64_t position);

/* How many values wait or are dropped, those in batches included. */
uint64_t queue_count(struct queue *queue);

static inline bool queue_is_empty(struct queue *queue)
{
    return queue->start == queue->end && queue->dropped == 0;
}

#endif
