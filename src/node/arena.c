#include "node/arena.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/text.h"

struct region {
    struct arena *home; /* NULL if it is not to be kept. */
    void *memory;
    size_t size;
};

static void region_destroy(struct region *region)
{
    if (region != NULL) {
        munmap(region->memory, region->size);
        free(region);
    }
}

static struct region *swap_spare(struct arena *arena, struct region *region)
{
    pthread_mutex_lock(&arena->lock);
    struct region *spare = arena->spare;
    arena->spare = region;
    pthread_mutex_unlock(&arena->lock);
    return spare;
}

static void region_release(void *context)
{
    struct region *region = context;
    region_destroy(region->home != NULL ? swap_spare(region->home, region) : region);
}

static struct region *region_create(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return NULL;
    }
    struct region *region = malloc(sizeof *region);
    if (region == NULL) {
        munmap(memory, size);
        return NULL;
    }
    /* A forked data loader would otherwise pin the old pages as we overwrite them. */
    madvise(memory, size, MADV_DONTFORK);
    madvise(memory, size, MADV_HUGEPAGE);
    *region = (struct region){.memory = memory, .size = size};
    return region;
}

void arena_init(struct arena *arena)
{
    *arena = (struct arena){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void arena_clear(struct arena *arena)
{
    region_destroy(swap_spare(arena, NULL));
}

enum status arena_take(struct arena *arena, bool reuse, struct blob_parts *parts, struct error *err)
{
    struct region *region = swap_spare(arena, NULL);
    if (region == NULL || region->size < parts->ref.size) {
        region_destroy(region);
        region = region_create(parts->ref.size);
    }
    if (region == NULL) {
        char size[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_NO_MEMORY, "out of memory for %s (%s); free some and try again",
                    parts->name, text_from_bytes(parts->ref.size, size));
    }
    region->home = reuse ? arena : NULL;
    parts->memory = region->memory;
    parts->fd = -1;
    parts->release = region_release;
    parts->context = region;
    return STATUS_OK;
}
