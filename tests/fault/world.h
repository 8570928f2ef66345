/* A clock, a network and disks, all derived from one seed. It knows nothing of any protocol.
 *
 * Draw at most one random number in an expression or an initializer: C leaves their order open, and
 * a seed must replay under any compiler. */
#ifndef ROUNDEL_TESTS_FAULT_WORLD_H
#define ROUNDEL_TESTS_FAULT_WORLD_H

#include <stdbool.h>

#include "base/error.h"
#include "base/random.h"

/* Chances are in thousandths. All zero is a healed world. */
struct weather {
    unsigned loss;
    unsigned repeat;
    unsigned delay; /* By up to LONGEST_DELAY_MS, which also reorders. */
    unsigned cut;   /* A range of a blob ends early, */
    unsigned flip;  /* or has a bit flipped. */
    unsigned slow_write;
    unsigned failed_write;
};

enum { LONGEST_DELAY_MS = 10000, SLOWEST_WRITE_MS = 4000 };

struct world {
    struct rng rng;
    struct weather weather;
    int64_t latency_ms;
    int64_t now_ms;
    bool tracing;
    uint64_t scheduled;
    struct event *queue; /* A binary heap. */
    size_t queue_count;
    size_t queue_capacity;
};

/* A machine. */
struct host {
    int64_t deaf_until_ms;
    int64_t mute_until_ms;
};

/* Cuts it off for a while, in one direction or in both. */
void host_part(struct world *world, struct host *host);

/* A process, again and again. Whatever was meant for one life never reaches the next. */
struct actor {
    struct world *world;
    struct host *host;
    char name[16];
    bool alive;
    uint32_t life;
    int64_t born_ms;
    uint32_t fuse; /* Unless 0, it crashes at so many more calls of actor_survives. */
};

/* `parcel` is a copy of what was sent, if anything was. */
typedef void handler(struct actor *actor, void *parcel);

void world_clear(struct world *world);

/* Handles the next event. False if there is none. */
bool world_step(struct world *world);

bool world_chance(struct world *world, unsigned thousandths);
int64_t world_between(struct world *world, int64_t least, int64_t most);
/* A chance for one kind of fault: mostly 0, and otherwise up to `most`. When everything goes wrong
 * at once, a run gets nowhere and its later steps are never tried. */
unsigned world_sometimes(struct world *world, unsigned most);
void world_draw_weather(struct world *world);
/* A number that depends on both, and on their order. */
uint64_t world_mix(uint64_t a, uint64_t b);

void actor_start(struct actor *actor);
void actor_end(struct actor *actor, const char *how);
/* A point at which the actor may crash. False if it is dead. */
bool actor_survives(struct actor *actor);
/* Each life has a clock of its own, from 0. */
int64_t actor_now_ms(const struct actor *actor);
void actor_after(struct actor *actor, int64_t delay_ms, handler *handle, const void *parcel,
                 size_t size);

/* Delivers the parcel never, once or twice, at the earliest after `extra_ms`, and returns how
 * often. The sender is a host, because a kernel also speaks for processes that are dead. */
int network_send(const struct host *from, struct actor *to, int64_t extra_ms, handler *handle,
                 const void *parcel, size_t size);
/* Damages a range of a blob, if the weather has it so. Returns how many bytes arrive. */
size_t network_mangle(struct world *world, uint8_t *bytes, size_t size);

/* One record of `size` bytes, which a write replaces as a whole. The owner provides both copies. */
struct disk {
    struct world *world;
    void *cached; /* Survives a crash, */
    void *synced; /* and a loss of power. */
    size_t size;
    int64_t full_until_ms;
};

int64_t disk_delay_ms(struct disk *disk);
/* A write that fails may have reached the cache all the same. */
enum status disk_write(struct disk *disk, const void *record);
void disk_sync(struct disk *disk);
void disk_lose_power(struct disk *disk);

void actor_trace(const struct actor *actor, const char *format, ...) PRINTF_LIKE(2, 3);
#define TRACE(actor, ...) ((actor)->world->tracing ? actor_trace((actor), __VA_ARGS__) : (void)0)

_Noreturn void actor_fail(const struct actor *actor, const char *format, ...) PRINTF_LIKE(2, 3);
#define CHECK(actor, condition, ...) ((condition) ? (void)0 : actor_fail((actor), __VA_ARGS__))

#endif
