#include "node/arena.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/text.h"

struct region {
    struct arena *home; /* NULL if it is not to be kept. */
    void *memory;
    size_t size;
    struct region *next; /* Among the spares. */
};

static void region_destroy(struct region *region)
{
    if (region != NULL) {
        munmap(region->memory, region->size);
        free(region);
    }
}

static void destroy_all(struct region *region)
{
    for (struct region *next; region != NULL; region = next) {
        next = region->next;
        region_destroy(region);
    }
}

static void region_release(void *context)
{
    struct region *region = context;
    struct arena *arena = region->home;
    if (arena == NULL) {
        region_destroy(region);
        return;
    }
    pthread_mutex_lock(&arena->lock);
    region->next = arena->spares;
    arena->spares = region;
    uint64_t kept_bytes = region->size;
    while (region->next != NULL && kept_bytes + region->next->size <= arena->spare_limit_bytes) {
        region = region->next;
        kept_bytes += region->size;
    }
    struct region *excess = region->next;
    region->next = NULL;
    pthread_mutex_unlock(&arena->lock);
    destroy_all(excess);
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

/* The one that is nearest in size, or NULL. */
static struct region *take_spare(struct arena *arena, uint64_t size)
{
    pthread_mutex_lock(&arena->lock);
    struct region **nearest = &arena->spares;
    for (struct region **at = nearest; *at != NULL; at = &(*at)->next) {
        nearest = distance((*at)->size, size) < distance((*nearest)->size, size) ? at : nearest;
    }
    struct region *region = *nearest;
    if (region != NULL) {
        *nearest = region->next;
    }
    pthread_mutex_unlock(&arena->lock);
    return region;
}

/* Keeps the pages that it has. A little too much is left as it is. */
static bool region_fit(struct region *region, size_t size)
{
    if (size <= region->size && size >= region->size - region->size / 4) {
        return true;
    }
    void *memory = mremap(region->memory, region->size, size, MREMAP_MAYMOVE);
    if (memory != MAP_FAILED) {
        region->memory = memory;
        region->size = size;
    }
    return memory != MAP_FAILED;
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

void arena_init(struct arena *arena, uint64_t spare_limit_bytes)
{
    *arena =
        (struct arena){.lock = PTHREAD_MUTEX_INITIALIZER, .spare_limit_bytes = spare_limit_bytes};
}

void arena_clear(struct arena *arena)
{
    destroy_all(arena->spares);
    arena->spares = NULL;
}

enum status arena_take(struct arena *arena, bool reuse, struct blob_parts *parts, struct error *err)
{
    struct region *region = take_spare(arena, parts->ref.size);
    if (region == NULL || !region_fit(region, parts->ref.size)) {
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
