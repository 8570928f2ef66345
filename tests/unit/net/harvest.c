/* One blob from several peers at once. */
#include "fixture.h"

#include <fcntl.h>

#include "base/thread.h"
#include "net/harvest.h"
#include "net/spans.h"

#define SOURCES (LIMIT_SOURCES + 1)
#define BLOB_BYTES (6 * MIB + 5)

struct world {
    struct key *run_key;
    struct invite *a;
    struct blob *blob;
    struct node nodes[SOURCES];
    struct link *links[SOURCES];
    size_t count;
    struct harvest *harvest;
};

static void harvest_renew(struct world *world, enum place place)
{
    struct error err;
    struct intake_options options = intake_options_for(blob_ref(world->blob), place);
    harvest_destroy(world->harvest);
    ASSERT_OK(harvest_create(&options.place, &world->harvest, &err));
}

static void sources_start(struct world *world, size_t count)
{
    for (; world->count < count; world->count++) {
        struct node *node = &world->nodes[world->count];
        const char name[] = {(char)('b' + world->count), '\0'};
        node->invite = invite_of(world->run_key, name, 1);
        node->offered = blob_retain(world->blob);
        node_start(node, "127.0.0.1", false, "{}");
        world->links[world->count] =
            link_to(world->a, node->port, (struct link_target){.name = name});
    }
}

static int world_setup(void **state)
{
    struct error err;
    struct world *world = calloc(1, sizeof *world);
    REQUIRE(world != NULL, "out of memory");
    ASSERT_OK(key_generate(&world->run_key, &err));
    world->a = invite_of(world->run_key, "a", 1);
    world->blob = blob_random(BLOB_BYTES, 7);
    sources_start(world, 3);
    harvest_renew(world, IN_FILE);
    *state = world;
    return 0;
}

static int world_teardown(void **state)
{
    struct world *world = *state;
    harvest_destroy(world->harvest);
    for (size_t i = 0; i < world->count; i++) {
        world->nodes[i].stuck = false;
        link_destroy(world->links[i]);
        node_destroy(&world->nodes[i]);
    }
    blob_release(world->blob);
    invite_destroy(world->a);
    key_destroy(world->run_key);
    free(world);
    return 0;
}

static enum status fetch(struct world *world, size_t first, size_t count, struct error *err)
{
    struct blob *copy;
    TRY(harvest_run(world->harvest, world->links + first, count, &copy, err));
    assert_copies(copy, world->blob);
    return STATUS_OK;
}

/* Its ranges get good seals, as those of a file that rotted on disk would. */
static void source_rot(struct world *world, size_t source, size_t offset)
{
    struct error err;
    struct blob *rotten;
    char *bytes = malloc(BLOB_BYTES);
    REQUIRE(bytes != NULL, "out of memory");
    memcpy(bytes, blob_memory(world->blob), BLOB_BYTES);
    bytes[offset] ^= 1;
    struct blob_parts parts = {*blob_ref(world->blob), "the blob", bytes, -1, free, bytes};
    ASSERT_OK(blob_create(&parts, &rotten, &err));
    blob_release(atomic_exchange(&world->nodes[source].offered, rotten));
}

struct errand {
    struct world *world;
    pthread_t thread;
    enum status status;
    struct error err;
    struct blob *copy;
};

static void *errand_main(void *argument)
{
    struct errand *errand = argument;
    errand->status =
        harvest_run(errand->world->harvest, errand->world->links, 3, &errand->copy, &errand->err);
    return NULL;
}

/* Returns once each of three sources has been asked for a range, and keeps it waiting. */
static void errand_start(struct errand *errand, struct world *world)
{
    struct error err;
    *errand = (struct errand){.world = world};
    for (size_t i = 0; i < 3; i++) {
        world->nodes[i].stuck = true;
    }
    ASSERT_OK(thread_start(&errand->thread, errand_main, errand, &err));
    AWAIT(world->nodes[0].ranges > 0 && world->nodes[1].ranges > 0 && world->nodes[2].ranges > 0);
}

static void every_place_is_filled(void **state)
{
    struct world *world = *state;
    struct error err;
    for (enum place place = IN_MEMORY; place <= IN_FILE; place++) {
        harvest_renew(world, place);
        ASSERT_OK(fetch(world, 0, 3, &err));
        assert_int_equal(harvest_verified_bytes(world->harvest), BLOB_BYTES);
        ASSERT_OK(fetch(world, 0, 0, &err));
    }
}

/* The stuck ones would give up only after LIMIT_STALL_MS, and then be asked again. */
static void stuck_sources_hold_up_neither_the_end_nor_their_lanes(void **state)
{
    struct world *world = *state;
    struct error err;
    struct errand errand;
    errand_start(&errand, world);
    world->nodes[2].stuck = false;
    ASSERT_OK(say(world->links[2], "hello", &err));
    pthread_join(errand.thread, NULL);
    assert_int_equal(errand.status, STATUS_OK);
    assert_copies(errand.copy, world->blob);
    assert_int_equal(world->nodes[0].ranges + world->nodes[1].ranges, 2);
    assert_int_equal(world->nodes[2].admissions, 1);
}

static void cancelling_is_prompt_and_resumable(void **state)
{
    struct world *world = *state;
    struct error err;
    struct errand errand;
    errand_start(&errand, world);
    harvest_cancel(world->harvest);
    pthread_join(errand.thread, NULL);
    assert_int_equal(errand.status, STATUS_CANCELLED);
    ASSERT_FAILS(fetch(world, 0, 3, &err), STATUS_CANCELLED, "was cancelled");
    harvest_resume(world->harvest);
    world->nodes[1].stuck = false;
    ASSERT_OK(fetch(world, 1, 1, &err));
}

static void another_source_goes_on_where_one_ended(void **state)
{
    struct world *world = *state;
    struct error err;
    ASSERT_FAILS(fetch(world, 0, 0, &err), STATUS_NOT_FOUND, "no peer is known to hold");
    world->nodes[0].last_range = 1;
    ASSERT_FAILS(fetch(world, 0, 1, &err), STATUS_NOT_FOUND, "no such blob");
    uint64_t held = harvest_verified_bytes(world->harvest);
    assert_in_range(held, 1, BLOB_BYTES - 1);
    source_rot(world, 1, held - 1); /* Harmless unless it is fetched again. */
    ASSERT_OK(fetch(world, 1, 1, &err));
}

static void a_source_waits_for_a_free_thread(void **state)
{
    struct world *world = *state;
    struct error err;
    sources_start(world, SOURCES);
    for (size_t i = 0; i + 1 < SOURCES; i++) {
        node_stop(&world->nodes[i]);
    }
    ASSERT_FAILS(fetch(world, 0, SOURCES - 1, &err), STATUS_UNREACHABLE, "cannot reach");
    ASSERT_OK(fetch(world, 0, SOURCES, &err));
}

static void a_damaged_copy_is_named_and_mended_by_another(void **state)
{
    struct world *world = *state;
    struct error err;
    source_rot(world, 0, 100);
    source_rot(world, 1, BLOB_BYTES - 1);
    ASSERT_FAILS(fetch(world, 0, 1, &err), STATUS_DAMAGED, "the copy at https://127.0.0.1:");
    world->nodes[2].last_range = 1; /* Enough, since the damage lies in the first. */
    ASSERT_OK(fetch(world, 2, 1, &err));

    world->nodes[2].last_range = 0;
    harvest_renew(world, IN_MEMORY);
    ASSERT_FAILS(fetch(world, 1, 1, &err), STATUS_DAMAGED, "does not match its digest");
    ASSERT_OK(fetch(world, 0, 3, &err));
}

static void a_place_that_cannot_be_written_ends_the_call(void **state)
{
    struct world *world = *state;
    struct error err;
    struct intake_options options = intake_options_for(blob_ref(world->blob), IN_FILE);
    int full = open("/dev/full", O_RDWR | O_CLOEXEC);
    REQUIRE(full >= 0 && options.place.fd >= 0, "cannot open /dev/full");
    assert_int_equal(dup2(full, options.place.fd), options.place.fd);
    close(full);
    harvest_destroy(world->harvest);
    ASSERT_OK(harvest_create(&options.place, &world->harvest, &err));
    ASSERT_FAILS(fetch(world, 0, 3, &err), STATUS_NO_SPACE, "the copy");
    assert_int_equal(harvest_verified_bytes(world->harvest), 0);
}

static void spans_agree_with_a_bitmap(void **state)
{
    (void)state;
    struct rng rng = {3};
    for (int trial = 0; trial < 200; trial++) {
        struct spans spans = {0};
        uint64_t bits = 0;
        for (int step = 0; step < 12; step++) {
            uint64_t start = rng_next(&rng) % 56;
            struct byte_span span = {start, start + 1 + rng_next(&rng) % 7};
            struct byte_span gap = spans_gap(&spans, span);
            uint64_t wanted = (UINT64_C(1) << span.end) - (UINT64_C(1) << span.start);
            uint64_t missing = wanted & ~bits;
            uint64_t first_run = missing & ~(missing + (missing & -missing));
            assert_int_equal((UINT64_C(1) << gap.end) - (UINT64_C(1) << gap.start), first_run);
            assert_true(spans_add(&spans, span));
            bits |= wanted;
            assert_int_equal(spans.bytes, __builtin_popcountll(bits));
            assert_int_equal(spans.count, __builtin_popcountll(bits & ~(bits << 1)));
        }
        free(spans.items);
    }
}

#define IN_WORLD(test) cmocka_unit_test_setup_teardown(test, world_setup, world_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORLD(every_place_is_filled),
        IN_WORLD(stuck_sources_hold_up_neither_the_end_nor_their_lanes),
        IN_WORLD(cancelling_is_prompt_and_resumable),
        IN_WORLD(another_source_goes_on_where_one_ended),
        IN_WORLD(a_source_waits_for_a_free_thread),
        IN_WORLD(a_damaged_copy_is_named_and_mended_by_another),
        IN_WORLD(a_place_that_cannot_be_written_ends_the_call),
        cmocka_unit_test(spans_agree_with_a_bitmap),
    };
    return cmocka_run_group_tests(tests, proxies_forget, NULL);
}
