#include "store/fixture.h"

#include "base/random.h"
#include "store/spool.h"

static const struct metrics none;

static enum status make_best(struct store *store, uint32_t round, struct error *err)
{
    struct evaluation_record record = {
        {.means = &none},
        {.evaluated_round = round, .best_round = round, .best_value = 0.1 * round, .misses = 2}};
    return store_evaluate(store, &record, err);
}

static enum status write_million(void *context, const struct sink *sink, struct error *err)
{
    static const size_t sizes[] = {1, 0, 262143, 262144, 7, 400000, 75705};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        TRY(sink->write(sink->context, context, sizes[i], err));
    }
    return STATUS_OK;
}

static void hashes_what_it_writes(void **state)
{
    struct error err;
    struct store *store = begin_run(*state, 2);
    static char letters[1000000];
    memset(letters, 'a', sizeof letters);
    struct stored_blob stored;
    ASSERT_OK(store_write(store, &(struct blob_source){write_million, letters}, &stored, &err));
    char sha256[65];
    hex_format(stored.sha256, sizeof stored.sha256, sha256);
    /* The long example of FIPS 180-2. */
    assert_string_equal(sha256, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
    struct blob_ref expected = {digest_of(letters, sizeof letters), sizeof letters};
    assert_true(blob_ref_equal(&stored.ref, &expected));
    struct blob *blob;
    ASSERT_OK(store_blob(store, &stored.ref, true, &blob, &err));
    blob_release(blob);
    store_close(store);
}

static void a_later_owner_carries_on(void **state)
{
    struct error err;
    struct checkpoint checkpoint;
    struct store *store = begin_run(*state, 2);
    ASSERT_OK(store_checkpoint(store, &checkpoint, &err));
    assert_false(checkpoint.started);
    ASSERT_OK(commit_round(store, 0, &err));
    struct member_record members[] = {{.name = "b", .pace_ms = 7, .receipt = {1, {{9}}}},
                                      {.name = "a"}};
    struct round_record round = {.number = 1, .updates.means = &none, .members = {members, 2}};
    struct stored_model model;
    ASSERT_OK(write_model(store, "model 1", &model, &err));
    ASSERT_OK(store_commit(store, &round, &model, &err));
    ASSERT_OK(store_commit(store, &round, &model, &err));
    ASSERT_OK(make_best(store, 1, &err));
    members[1].left = members[1].dismissed = true;
    ASSERT_OK(store_end(store, &(struct ending_record){RUN_STOPPED, "", {&members[1], 1}}, &err));
    store_close(store);

    put_file(*state, "model.safetensors", "model 0");
    put_file(*state, "blobs/draft", "half");
    put_file(*state, "blobs/00112233445566778899aabbccddeeff", "never committed");
    uint32_t turn;
    ASSERT_OK(store_open(*state, 1, &store, &err));
    ASSERT_OK(store_checkpoint(store, &checkpoint, &err));
    assert_true(checkpoint.started && checkpoint.round == 1);
    assert_true(blob_ref_equal(&checkpoint.model.weights, &model.refs.weights));
    assert_true(blob_ref_equal(&checkpoint.model.layout, &model.refs.layout));
    assert_int_equal(checkpoint.model.frozen.size, 0);
    assert_true(checkpoint.standing.best_value == 0.1 && checkpoint.standing.misses == 2);
    assert_int_equal(checkpoint.members.count, 2);
    const struct member_record *found = checkpoint.members.items;
    assert_true(strcmp(found[0].name, "a") == 0 && found[0].left && found[0].dismissed);
    assert_true(found[1].pace_ms == 7 && found[1].receipt.update.bytes[0] == 9 && !found[1].left);
    ASSERT_OK(store_begin(store, "{\"rounds\":9}", &turn, &err));
    assert_int_equal(turn, 2);
    assert_file(*state, "model.safetensors", "model 1");
    assert_file(*state, "job.json", "{\"rounds\":9}");
    assert_int_equal(count_entries(*state, "blobs"), 2);

    for (uint32_t patience = 3; patience >= 2; patience--) {
        ASSERT_OK(store_reopen(store, patience, &err));
        store_close(store);
        ASSERT_OK(store_open(*state, 1, &store, &err));
        ASSERT_OK(store_checkpoint(store, &checkpoint, &err));
        assert_int_equal(checkpoint.standing.misses, patience == 2 ? 0 : 2);
        assert_false(checkpoint.members.items[0].left || checkpoint.members.items[0].dismissed);
    }
    store_close(store);
}

static void keeps_the_last_models_and_the_best(void **state)
{
    struct error err;
    struct store *store = begin_run(*state, 2);
    int descriptors = count_entries("/proc/self", "fd");
    for (uint32_t round = 0; round <= 120; round++) {
        ASSERT_OK(commit_round(store, round, &err));
        if (round == 3) {
            ASSERT_OK(make_best(store, 3, &err));
        }
    }
    assert_file(*state, "model.safetensors", "model 120");
    assert_file(*state, "best.safetensors", "model 3");
    assert_int_equal(count_entries(*state, "blobs"), 4); /* With the layout. */
    assert_int_equal(count_entries("/proc/self", "fd"), descriptors);
    struct path wal = path_of(*state, "run.db-wal");
    struct stat info;
    assert_true(stat(wal.text, &info) == 0 && (uint64_t)info.st_size < 2 * MIB);
    ASSERT_OK(make_best(store, 120, &err));
    assert_int_equal(count_entries(*state, "blobs"), 3);
    ASSERT_FAILS(commit_round(store, 122, &err), STATUS_FAILED, "round 122");
    store_close(store);
}

static void pruning_spares_shared_and_waiting_blobs(void **state)
{
    struct error err;
    struct stored_model model;
    struct store *store = begin_run(*state, 1);
    ASSERT_OK(commit_round(store, 0, &err));
    ASSERT_OK(commit_round(store, 1, &err));
    ASSERT_OK(make_best(store, 1, &err));
    ASSERT_OK(commit_round(store, 2, &err));
    /* Round 3 returns to the old best, which the evaluation of round 2 is about to drop. */
    ASSERT_OK(write_model(store, "model 1", &model, &err));
    ASSERT_OK(make_best(store, 2, &err));
    for (uint32_t number = 3; number <= 5; number++) {
        struct round_record round = {.number = number, .updates.means = &none};
        ASSERT_OK(store_commit(store, &round, &model, &err));
    }
    assert_file(*state, "model.safetensors", "model 1");
    assert_int_equal(count_entries(*state, "blobs"), 3);
    store_close(store);
}

static void damage_is_named_and_never_published(void **state)
{
    struct error err;
    struct store *store = begin_run(*state, 2);
    ASSERT_OK(commit_round(store, 0, &err));
    store_close(store);
    char name[64] = "blobs/";
    struct digest digest = digest_of("model 0", 7);
    digest_format(&digest, name + strlen(name));
    put_file(*state, name, "model X");
    uint32_t turn;
    ASSERT_OK(store_open(*state, 2, &store, &err));
    ASSERT_FAILS(store_begin(store, JOB, &turn, &err), STATUS_DAMAGED, name);
    store_close(store);
    assert_file(*state, "model.safetensors", "model 0");

    struct path database = path_of(*state, "run.db");
    for (off_t size = 12288; size >= 0; size -= 6144) {
        assert_int_equal(truncate(database.text, size), 0);
        ASSERT_FAILS(store_open(*state, 2, &store, &err), STATUS_DAMAGED, database.text);
    }
}

/* Sends a byte for each round that it has committed. */
static void commit_for_ever(const char *dir, int ready)
{
    struct error err;
    struct checkpoint checkpoint;
    struct store *store = begin_run(dir, 1);
    ASSERT_OK(store_checkpoint(store, &checkpoint, &err));
    child_ready(ready);
    for (uint32_t round = checkpoint.round + 1;; round++) {
        ASSERT_OK(commit_round(store, round, &err));
        child_ready(ready);
    }
}

static void a_kill_loses_no_committed_round(void **state)
{
    struct error err;
    struct rng rng = {2};
    struct store *store = begin_run(*state, 1);
    ASSERT_OK(commit_round(store, 0, &err));
    store_close(store);
    for (uint32_t i = 0, committed = 0; i < 20; i++) {
        struct child child = child_start(commit_for_ever, *state);
        usleep((useconds_t)rng_below(&rng, 10000));
        kill(child.pid, SIGKILL);
        for (char byte; read(child.ready, &byte, 1) == 1;) {
            committed++;
        }
        child_kill(child);
        struct checkpoint checkpoint;
        store = begin_run(*state, 1);
        ASSERT_OK(store_checkpoint(store, &checkpoint, &err));
        assert_in_range(checkpoint.round, committed, committed + 1);
        committed = checkpoint.round;
        char text[32];
        (void)snprintf(text, sizeof text, "model %u", committed);
        assert_file(*state, "model.safetensors", text);
        assert_int_equal(count_entries(*state, "blobs"), 2);
        store_close(store);
    }
}

static void the_spool_bounds_memory_and_reuses_files(void **state)
{
    enum { UPDATES = 40, IN_MEMORY = LIMIT_SPOOL_ARENA_BYTES / MIB };
    struct error err;
    struct store *store = begin_run(*state, 2);
    int descriptors = count_entries("/proc/self", "fd");
    for (uint64_t round = 0; round < 3; round++) {
        struct blob_parts parts[UPDATES];
        struct blob_ref ref = {.size = MIB - round};
        for (size_t i = 0; i < UPDATES; i++) {
            ASSERT_OK(store_spool(store, &ref, "an update", &parts[i], &err));
            assert_int_equal(parts[i].memory != NULL, i < IN_MEMORY);
        }
        ASSERT_OK(file_write_at(parts[UPDATES - 1].fd, "spool", ref.size - 1, "x", 1, &err));
        assert_int_equal(lseek(parts[UPDATES - 1].fd, 0, SEEK_END), ref.size);
        assert_int_equal(count_entries("/proc/self", "fd"), descriptors + UPDATES - IN_MEMORY);
        assert_int_equal(count_entries(*state, "spool"), 0);
        for (size_t i = 0; i < UPDATES; i++) {
            parts[i].release(parts[i].context);
        }
    }
    store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(hashes_what_it_writes),
        SCRATCH_TEST(a_later_owner_carries_on),
        SCRATCH_TEST(keeps_the_last_models_and_the_best),
        SCRATCH_TEST(pruning_spares_shared_and_waiting_blobs),
        SCRATCH_TEST(damage_is_named_and_never_published),
        SCRATCH_TEST(a_kill_loses_no_committed_round),
        SCRATCH_TEST(the_spool_bounds_memory_and_reuses_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
