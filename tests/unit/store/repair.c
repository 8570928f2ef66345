#include "store/fixture.h"

#include "store/history.h"
#include "store/repair.h"

static const struct metrics none;
static char said[8192];

static void note(void *context, enum log_level level, const char *site, const char *line)
{
    (void)context;
    (void)level;
    (void)site;
    text_append(said, sizeof said, "%s\n", line);
}

static enum status repair(const char *dir, struct repair_outcome *out, struct error *err)
{
    said[0] = '\0';
    return repair_run(dir, &(struct logger){.write = note}, out, err);
}

static void assert_repaired(const char *dir, uint32_t round, const char *words)
{
    struct error err;
    struct repair_outcome outcome;
    ASSERT_OK(repair(dir, &outcome, &err));
    REQUIRE(strstr(said, words) != NULL, "it said:\n%s", said);
    assert_true(outcome.changed);
    assert_int_equal(outcome.round, round);
    ASSERT_OK(repair(dir, &outcome, &err));
    REQUIRE(!outcome.changed, "a second repair said:\n%s", said);
}

/* Rounds 1 to `last`, each with a receipt and an evaluation; round 2 is the best. */
static void make_history(const char *dir, uint32_t last, uint32_t keep)
{
    struct error err;
    struct store *store = begin_run(dir, keep);
    ASSERT_OK(commit_round(store, 0, &err));
    for (uint32_t number = 1; number <= last; number++) {
        char text[32];
        struct stored_model model;
        (void)snprintf(text, sizeof text, "model %u", number);
        ASSERT_OK(write_model(store, text, &model, &err));
        struct contribution item = {.site = "a", .examples = number, .metrics = &none};
        struct member_record member = {.name = "a", .receipt = {number, {{(uint8_t)number}}}};
        struct round_record round = {
            .number = number, .took_ms = 5, .updates = {&item, 1, &none}, .members = {&member, 1}};
        ASSERT_OK(store_commit(store, &round, &model, &err));
        uint32_t best = number < 2 ? number : 2;
        struct evaluation_record evaluation = {{&item, 1, &none},
                                               {.evaluated_round = number,
                                                .best_round = best,
                                                .best_value = 0.25,
                                                .misses = number - best}};
        ASSERT_OK(store_evaluate(store, &evaluation, &err));
    }
    store_close(store);
}

static struct path blob_of(const char *dir, const char *text)
{
    char name[64] = "blobs/";
    struct digest digest = digest_of(text, strlen(text));
    digest_format(&digest, name + strlen(name));
    return path_of(dir, name);
}

static void flip(struct path path, off_t offset, int bit)
{
    unsigned char byte = 0;
    int fd = open(path.text, O_RDWR | O_CLOEXEC);
    REQUIRE(fd >= 0 && pread(fd, &byte, 1, offset) == 1, "cannot read %s", path.text);
    byte ^= 1U << bit;
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

static void erase(struct path path)
{
    assert_int_equal(unlink(path.text), 0);
}

static enum status describe(void *text, const struct past_result *result, struct error *err)
{
    (void)err;
    if (result->site != NULL) {
        text_append(text, 1024, "%u%s ", result->round, result->evaluation ? "e" : "");
    }
    return STATUS_OK;
}

static void assert_history(const char *dir, const char *expected)
{
    struct error err;
    char text[1024] = "";
    ASSERT_OK(history_results(dir, 1, UINT32_MAX, describe, text, &err));
    assert_string_equal(text, expected);
}

static void assert_checkpoint(struct store *store, uint32_t round, uint32_t best)
{
    struct error err;
    struct checkpoint run;
    char text[32];
    (void)snprintf(text, sizeof text, "model %u", round);
    struct blob_ref weights = {digest_of(text, strlen(text)), strlen(text)};
    ASSERT_OK(store_checkpoint(store, &run, &err));
    assert_true(run.round == round && blob_ref_equal(&run.model.weights, &weights));
    assert_true(run.standing.evaluated_round == round && run.standing.best_round == best);
    assert_true(best == 0 || (run.standing.best_value == 0.25 && run.standing.misses == round - 2));
    assert_int_equal(run.members.count, 1);
    assert_int_equal(run.members.items[0].receipt.round, round);
    assert_int_equal(run.members.items[0].receipt.update.bytes[0], round);
}

static void assert_resumes(const char *dir, uint32_t round, uint32_t best)
{
    struct error err;
    struct store *store;
    uint32_t turn;
    char text[32];
    (void)snprintf(text, sizeof text, "model %u", round);
    assert_file(dir, "model.safetensors", text);
    ASSERT_OK(store_open(dir, 2, &store, &err));
    assert_checkpoint(store, round, best);
    ASSERT_OK(store_begin(store, JOB, &turn, &err));
    assert_int_equal(turn, 2);
    ASSERT_OK(commit_round(store, round + 1, &err));
    store_close(store);
}

static void goes_back_past_each_damaged_model(void **state)
{
    make_history(*state, 6, 3);
    assert_int_equal(count_entries(*state, "snapshots"), 3);
    flip(blob_of(*state, "model 6"), 0, 0);
    erase(blob_of(*state, "model 5"));
    assert_repaired(*state, 4, "round 5 cannot be resumed from");
    assert_history(*state, "1 1e 2 2e 3 3e 4 4e ");
    assert_file(*state, "best.safetensors", "model 2");
    assert_resumes(*state, 4, 2);
}

static void a_model_file_stands_in_for_its_blob(void **state)
{
    make_history(*state, 4, 1);
    erase(blob_of(*state, "model 4"));
    erase(blob_of(*state, "model 2"));
    assert_repaired(*state, 4, "restored it from best.safetensors");
    assert_false(exists(*state, "run.db.damaged"));
    assert_resumes(*state, 4, 2);
}

static void a_lost_best_model_is_forgotten(void **state)
{
    make_history(*state, 5, 2);
    flip(path_of(*state, "best.safetensors"), 6, 0);
    assert_repaired(*state, 5, "the best model, of round 2, is lost");
    assert_false(exists(*state, "best.safetensors"));
    assert_resumes(*state, 5, 0);
}

static void with_no_whole_round_it_names_a_model_and_removes_nothing(void **state)
{
    struct error err;
    struct repair_outcome outcome;
    make_history(*state, 4, 2);
    flip(blob_of(*state, "layout"), 0, 0);
    int entries = count_entries(*state, ".");
    ASSERT_FAILS(repair(*state, &outcome, &err), STATUS_DAMAGED, "/model.safetensors\"");
    flip(blob_of(*state, "model 4"), 0, 0);
    ASSERT_FAILS(repair(*state, &outcome, &err), STATUS_DAMAGED, "/best.safetensors\"");
    flip(blob_of(*state, "model 2"), 0, 0);
    ASSERT_FAILS(repair(*state, &outcome, &err), STATUS_DAMAGED, "no kept round");
    assert_null(strstr(err.message, "safetensors"));
    assert_int_equal(count_entries(*state, "."), entries);
    assert_int_equal(count_entries(*state, "snapshots"), 2);
}

static void a_lost_record_comes_back_from_the_newest_sound_snapshot(void **state)
{
    make_history(*state, 6, 4);
    erase(path_of(*state, "run.db"));
    flip(path_of(*state, "snapshots/6"), 60, 0);
    assert_int_equal(truncate(path_of(*state, "snapshots/5").text, 0), 0);
    assert_repaired(*state, 4, "the results of 4 rounds could not be read");
    assert_history(*state, "");
    assert_resumes(*state, 4, 2);
}

static void a_run_that_has_not_started_gets_a_new_record(void **state)
{
    make_run(*state);
    put_file(*state, "run.db", "not a database, nor even long enough for one");
    put_file(*state, "track.db", "nor is this");
    assert_repaired(*state, 0, "the run starts a new log");
    assert_file(*state, "track.db.damaged", "nor is this");
    store_close(begin_run(*state, 2));
}

static void commit_and_vanish(const char *dir, int ready)
{
    struct error err;
    ASSERT_OK(commit_round(begin_run(dir, 2), 4, &err));
    child_ready(ready);
}

static void a_lost_wal_is_noticed(void **state)
{
    struct error err;
    struct store *store;
    make_history(*state, 3, 2);
    child_join(child_start(commit_and_vanish, *state));
    erase(path_of(*state, "run.db-wal"));
    ASSERT_FAILS(store_open(*state, 2, &store, &err), STATUS_DAMAGED, "lacks the last rounds");
    assert_repaired(*state, 4, "the results of 1 round could not");
    assert_history(*state, "1 1e 2 2e 3 3e ");
}

/* One bit of each byte that is not zero, or is in a page's header: in all the rest nothing lives.
 */
static void no_flipped_bit_of_the_record_is_believed(void **state)
{
    enum { PAGE_BYTES = 4096, HEADER_BYTES = 12, FILE_HEADER_BYTES = 100, REPAIR_EVERY = 40 };
    struct error err;
    struct path path = path_of(*state, "run.db");
    char *sound;
    size_t size;
    make_history(*state, 3, 2);
    ASSERT_OK(file_read(path.text, MIB, &sound, &size, &err));
    size_t stride = getenv("ROUNDEL_FULL_SIZE") != NULL ? 1 : 5;
    int noticed = 0;
    for (size_t at = 0; at < size; at++) {
        bool in_header = at % PAGE_BYTES < HEADER_BYTES || at < FILE_HEADER_BYTES + HEADER_BYTES;
        if (!in_header && (sound[at] == 0 || at % stride != 0)) {
            continue;
        }
        ASSERT_OK(file_replace(path.text, sound, size, 0600, FILE_ATOMIC, &err));
        flip(path, (off_t)at, (int)(at % 8));
        struct store *store;
        enum status status = store_open(*state, 2, &store, &err);
        if (status == STATUS_OK) {
            uint32_t turn;
            assert_checkpoint(store, 3, 2);
            ASSERT_OK(store_begin(store, JOB, &turn, &err));
            store_close(store);
            assert_history(*state, "1 1e 2 2e 3 3e ");
            continue;
        }
        REQUIRE(status == STATUS_DAMAGED && strstr(err.message, "roundel repair") != NULL,
                "byte %zu: %s", at, err.message);
        if (noticed++ % REPAIR_EVERY == 0) {
            assert_repaired(*state, 3, "run.db is damaged");
        }
    }
    assert_true(noticed > 300);
    free(sound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(goes_back_past_each_damaged_model),
        SCRATCH_TEST(a_model_file_stands_in_for_its_blob),
        SCRATCH_TEST(a_lost_best_model_is_forgotten),
        SCRATCH_TEST(with_no_whole_round_it_names_a_model_and_removes_nothing),
        SCRATCH_TEST(a_lost_record_comes_back_from_the_newest_sound_snapshot),
        SCRATCH_TEST(a_run_that_has_not_started_gets_a_new_record),
        SCRATCH_TEST(a_lost_wal_is_noticed),
        SCRATCH_TEST(no_flipped_bit_of_the_record_is_believed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
