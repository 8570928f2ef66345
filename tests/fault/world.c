#include "world.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"

struct event {
    int64_t at_ms;
    uint64_t number; /* Orders the events of one instant. */
    struct actor *actor;
    uint32_t life;
    handler *handle;
    void *parcel; /* NULL for a small one, which saves most events their malloc. */
    alignas(uint64_t) char small[8];
};

void world_clear(struct world *world)
{
    for (size_t i = 0; i < world->queue_count; i++) {
        free(world->queue[i].parcel);
    }
    free(world->queue);
}

static bool is_earlier(const struct event *a, const struct event *b)
{
    return a->at_ms != b->at_ms ? a->at_ms < b->at_ms : a->number < b->number;
}

void actor_after(struct actor *actor, int64_t delay_ms, handler *handle, const void *parcel,
                 size_t size)
{
    struct world *world = actor->world;
    if (!actor->alive) {
        return;
    }
    struct event event = {
        world->now_ms + delay_ms, ++world->scheduled, actor, actor->life, handle, NULL, {0}};
    if (size > 0 && size <= sizeof event.small) {
        memcpy(event.small, parcel, size);
    } else if (size > 0) {
        event.parcel = malloc(size);
        CHECK(actor, event.parcel != NULL, "out of memory");
        memcpy(event.parcel, parcel, size);
    }
    CHECK(
        actor,
        array_reserve(&world->queue, &world->queue_capacity, world->queue_count + 1, sizeof event),
        "out of memory");
    size_t at = world->queue_count++;
    for (; at > 0 && is_earlier(&event, &world->queue[(at - 1) / 2]); at = (at - 1) / 2) {
        world->queue[at] = world->queue[(at - 1) / 2];
    }
    world->queue[at] = event;
}

bool world_step(struct world *world)
{
    if (world->queue_count == 0) {
        return false;
    }
    struct event *queue = world->queue;
    struct event event = queue[0];
    size_t count = --world->queue_count;
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_earlier(&queue[child + 1], &queue[child]);
        if (is_earlier(&queue[count], &queue[child])) {
            break;
        }
        queue[at] = queue[child];
    }
    queue[at] = queue[count];
    world->now_ms = event.at_ms;
    if (event.actor->alive && event.actor->life == event.life) {
        event.handle(event.actor, event.parcel != NULL ? event.parcel : event.small);
    }
    free(event.parcel);
    return true;
}

bool world_chance(struct world *world, unsigned thousandths)
{
    return thousandths > 0 && rng_next(&world->rng) % 1000 < thousandths;
}

int64_t world_between(struct world *world, int64_t least, int64_t most)
{
    return least + (int64_t)(rng_next(&world->rng) % (uint64_t)(most - least + 1));
}

unsigned world_sometimes(struct world *world, unsigned most)
{
    return world_chance(world, 300) ? (unsigned)world_between(world, 1, most) : 0;
}

void world_draw_weather(struct world *world)
{
    struct weather *weather = &world->weather;
    weather->loss = world_sometimes(world, 100);
    weather->repeat = world_sometimes(world, 300);
    weather->delay = world_sometimes(world, 150);
    weather->cut = world_sometimes(world, 400);
    weather->flip = world_sometimes(world, 400);
    weather->slow_write = world_sometimes(world, 700);
    weather->failed_write = world_sometimes(world, 250);
}

uint64_t world_mix(uint64_t a, uint64_t b)
{
    struct rng rng = {a};
    rng.state = rng_next(&rng) ^ b;
    return rng_next(&rng);
}

void host_part(struct world *world, struct host *host)
{
    int64_t until_ms = world->now_ms + world_between(world, 100, 30000);
    int64_t ways = world_between(world, 1, 3);
    host->deaf_until_ms = ways & 1 ? until_ms : 0;
    host->mute_until_ms = ways & 2 ? until_ms : 0;
}

void actor_start(struct actor *actor)
{
    actor->alive = true;
    actor->life++;
    actor->born_ms = actor->world->now_ms;
    actor->fuse = 0;
    TRACE(actor, "STARTS");
}

void actor_end(struct actor *actor, const char *how)
{
    if (actor->alive) {
        TRACE(actor, "ENDS: %s", how);
    }
    actor->alive = false;
}

bool actor_survives(struct actor *actor)
{
    if (actor->fuse == 1) {
        actor_end(actor, "crashed");
    }
    actor->fuse -= actor->fuse > 0;
    return actor->alive;
}

int64_t actor_now_ms(const struct actor *actor)
{
    return actor->world->now_ms - actor->born_ms;
}

int network_send(const struct host *from, struct actor *to, int64_t extra_ms, handler *handle,
                 const void *parcel, size_t size)
{
    struct world *world = to->world;
    if (world->now_ms < from->mute_until_ms || world->now_ms < to->host->deaf_until_ms ||
        world_chance(world, world->weather.loss)) {
        TRACE(to, "a packet to it is lost");
        return 0;
    }
    int copies = 1 + world_chance(world, world->weather.repeat);
    for (int i = 0; i < copies; i++) {
        bool late = world_chance(world, world->weather.delay);
        int64_t delay_ms = world_between(world, 1, late ? LONGEST_DELAY_MS : world->latency_ms);
        actor_after(to, extra_ms + delay_ms, handle, parcel, size);
    }
    return copies;
}

size_t network_mangle(struct world *world, uint8_t *bytes, size_t size)
{
    if (size > 0 && world_chance(world, world->weather.flip)) {
        int64_t bit = world_between(world, 0, 8 * (int64_t)size - 1);
        bytes[bit / 8] ^= 1U << bit % 8;
    }
    if (size > 0 && world_chance(world, world->weather.cut)) {
        return (size_t)world_between(world, 0, (int64_t)size - 1);
    }
    return size;
}

int64_t disk_delay_ms(struct disk *disk)
{
    bool slow = world_chance(disk->world, disk->world->weather.slow_write);
    return world_between(disk->world, 1, slow ? SLOWEST_WRITE_MS : 30);
}

enum status disk_write(struct disk *disk, const void *record)
{
    struct world *world = disk->world;
    enum status status = STATUS_OK;
    if (world->now_ms < disk->full_until_ms) {
        status = STATUS_NO_SPACE;
    } else if (world_chance(world, world->weather.failed_write)) {
        status = world_chance(world, 500) ? STATUS_NO_SPACE : STATUS_FAILED;
    }
    if (status == STATUS_OK || world_chance(world, 300)) {
        memcpy(disk->cached, record, disk->size);
    }
    return status;
}

void disk_sync(struct disk *disk)
{
    memcpy(disk->synced, disk->cached, disk->size);
}

void disk_lose_power(struct disk *disk)
{
    if (world_chance(disk->world, 250)) {
        disk_sync(disk); /* The kernel had just written it back. */
    }
    memcpy(disk->cached, disk->synced, disk->size);
}

PRINTF_LIKE(3, 0)
static void print(const struct actor *actor, const char *prefix, const char *format,
                  va_list arguments)
{
    printf("%9.3f %-11s %s", (double)actor->world->now_ms / 1000, actor->name, prefix);
    vprintf(format, arguments);
    putchar('\n');
    (void)fflush(stdout);
}

void actor_trace(const struct actor *actor, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print(actor, "", format, arguments);
    va_end(arguments);
}

void actor_fail(const struct actor *actor, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print(actor, "BROKEN: ", format, arguments);
    va_end(arguments);
    _exit(1);
}
