#include "track/queue.h"

#include <stdlib.h>

enum { BLOCK_BYTES = 63 * 1024 };

/* Entries never move, so the reader needs no lock while it works on them. */
struct block {
    struct block *next;
    uint64_t start;
    size_t used;
    size_t capacity;
    char bytes[];
};

void queue_init(struct queue *queue)
{
    *queue = (struct queue){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

static void free_blocks(struct block *block, const struct block *until)
{
    while (block != until) {
        struct block *next = block->next;
        free(block);
        block = next;
    }
}

void queue_clear(struct queue *queue)
{
    free_blocks(queue->first, NULL);
    pthread_mutex_destroy(&queue->mutex);
}

/* With the mutex held. */
static struct block *find_room(struct queue *queue, size_t size)
{
    struct block *last = queue->last;
    if (last != NULL && last->capacity - last->used >= size) {
        return last;
    }
    /* A large entry gets a block to its measure, so that little room is left unused. */
    size_t capacity = size > BLOCK_BYTES / 8 ? size : BLOCK_BYTES;
    if (last != NULL && last->capacity != BLOCK_BYTES && capacity == BLOCK_BYTES) {
        capacity = BLOCK_BYTES / 8;
    }
    struct block *block = malloc(sizeof *block + capacity);
    if (block != NULL) {
        *block = (struct block){.start = queue->end, .capacity = capacity};
        *(last != NULL ? &last->next : &queue->first) = block;
        queue->last = block;
    }
    return block;
}

bool queue_append(struct queue *queue, const struct entry *entry, uint64_t limit_bytes)
{
    size_t size = entry_size(entry);
    pthread_mutex_lock(&queue->mutex);
    uint64_t end = queue->end + size;
    struct block *block = end - queue->start <= limit_bytes ? find_room(queue, size) : NULL;
    if (block != NULL) {
        entry_write(entry, block->bytes + block->used);
        block->used += size;
        atomic_store_explicit(&queue->end, end, memory_order_release);
    }
    pthread_mutex_unlock(&queue->mutex);
    return block != NULL;
}

void queue_append_drops(struct queue *queue)
{
    uint64_t count = atomic_exchange(&queue->dropped, 0);
    struct entry entry = {
        .kind = ENTRY_DROPPED, .name = "", .site = "", .point.step = (int64_t)count};
    if (count > 0 && !queue_append(queue, &entry, UINT64_MAX)) {
        queue->dropped += count;
    }
}

struct piece queue_peek(struct queue *queue, uint64_t position)
{
    struct piece piece = {0};
    pthread_mutex_lock(&queue->mutex);
    for (const struct block *block = queue->first; block != NULL; block = block->next) {
        if (position < block->start + block->used) {
            size_t offset = (size_t)(position - block->start);
            piece = (struct piece){block->bytes + offset, block->used - offset};
            break;
        }
    }
    pthread_mutex_unlock(&queue->mutex);
    return piece;
}

void queue_release(struct queue *queue, uint64_t position)
{
    pthread_mutex_lock(&queue->mutex);
    struct block *spent = queue->first;
    struct block *kept = spent;
    while (kept != NULL && kept->start + kept->used <= position) {
        if (kept == queue->last && kept->capacity == BLOCK_BYTES) {
            /* Used again, so that a steady logger meets neither malloc nor a page fault. */
            kept->start += kept->used;
            kept->used = 0;
            break;
        }
        kept = kept->next;
    }
    queue->first = kept;
    queue->last = kept != NULL ? queue->last : NULL;
    queue->start = position;
    pthread_mutex_unlock(&queue->mutex);
    free_blocks(spent, kept);
}

static uint64_t count_values(struct piece entries)
{
    uint64_t count = 0;
    for (struct entry entry; entry_take(&entries, &entry);) {
        if (entry.kind == ENTRY_BATCH) {
            for (struct entry inner; entry_take(&entry.body, &inner);) {
                count += inner.kind == ENTRY_DROPPED ? (uint64_t)inner.point.step : 1;
            }
        } else {
            count += entry.kind == ENTRY_DROPPED ? (uint64_t)entry.point.step : 1;
        }
    }
    return count;
}

uint64_t queue_count(struct queue *queue)
{
    pthread_mutex_lock(&queue->mutex);
    uint64_t count = queue->dropped;
    for (const struct block *block = queue->first; block != NULL; block = block->next) {
        size_t offset = queue->start > block->start ? (size_t)(queue->start - block->start) : 0;
        count += count_values((struct piece){block->bytes + offset, block->used - offset});
    }
    pthread_mutex_unlock(&queue->mutex);
    return count;
}
