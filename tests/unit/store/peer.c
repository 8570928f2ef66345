#include "store/decisions.h"

#include <pthread.h>

#include "store/bars.h"
#include "store/history.h"
#include "store/peer_files.h"
#include "store/repair.h"

static struct store *begin_peer(const char *dir, uint32_t keep)
{
    struct error err;
    bool created;
    ASSERT_OK(folder_create(dir, JOB, NULL, &created, &err));
    if (created) {
        ASSERT_OK(peer_files_create(dir, "run", "a", &err));
    }
    return begin_run(dir, keep);
}

static struct checkpoint checkpoint_of(struct store *store)
{
    struct error err;
    struct checkpoint checkpoint;
    ASSERT_OK(store_checkpoint(store, &checkpoint, &err));
    return checkpoint;
}

static void a_jump_brings_both_model_files(void **state)
{
    struct store *store = begin_peer(*state, 2);
    adopt(store, (struct decision){.framed = true});
    struct decision far = {40, OF_PEERS, .evaluated_round = 39, .best_round = 17, .framed = true};
    for (int repeat = 0; repeat < 2; repeat++) {
        adopt(store, far);
        assert_file(*state, "model.safetensors", "[model 40]");
        assert_file(*state, "best.safetensors", "[model 17]");
        /* The layout, one state, and two models with their weights. */
        assert_int_equal(count_entries(*state, "blobs"), 6);
    }
    store_close(store);

    store = begin_peer(*state, 2);
    struct checkpoint run = checkpoint_of(store);
    struct blob_ref wanted = ref_of("state 40");
    assert_int_equal(run.round, 40);
    assert_true(blob_ref_equal(&run.model.state, &wanted));
    assert_int_equal(run.standing.sync_steps, 78);
    assert_int_equal(run.standing.sync_steps_before, 39);
    assert_true(run.standing.sync_value == 13);
    assert_int_equal(run.members.items[0].receipt.round, 40);
    store_close(store);
}

static void the_best_round_keeps_no_state(void **state)
{
    struct store *store = begin_peer(*state, 1);
    adopt(store, (struct decision){1, OF_EVALUATION, .evaluated_round = 1, .best_round = 1});
    adopt(store, (struct decision){2, .evaluated_round = 1, .best_round = 1});
    assert_true(is_stored(*state, "model 1"));
    assert_false(is_stored(*state, "state 1"));
    store_close(store);
}

static void the_record_follows_a_decision_back(void **state)
{
    struct error err;
    struct store *store = begin_peer(*state, 2);
    adopt(store, (struct decision){5, .evaluated_round = 4, .best_round = 4});
    adopt(store, (struct decision){.round = 2});
    store_close(store);
    store = begin_peer(*state, 2);
    assert_file(*state, "model.safetensors", "model 2");
    assert_false(exists(*state, "best.safetensors"));

    ASSERT_OK(store_adopt(store, &(struct adoption){.run = &(struct checkpoint){0}}, &err));
    assert_false(checkpoint_of(store).started);
    assert_false(exists(*state, "model.safetensors"));
    assert_int_equal(count_entries(*state, "blobs"), 0);
    store_close(store);
}

static void a_held_blob_stays_until_its_last_hold_goes(void **state)
{
    struct error err;
    struct blob *blob;
    uint32_t turn;
    struct store *store = begin_peer(*state, 1);
    struct blob_ref ref = hold_text(store, "accepted", 1);
    hold_text(store, "forgotten", 1);
    store_close(store);
    put_file(*state, "blobs/draft-7", "half");

    ASSERT_OK(store_open(*state, 1, &store, &err));
    ASSERT_OK(store_hold(store, &ref, true, &err));
    ASSERT_OK(store_hold(store, &ref, false, &err));
    ASSERT_OK(store_begin(store, JOB, &turn, &err));
    assert_int_equal(count_entries(*state, "blobs"), 1);
    store_let_go(store, &ref);
    store_tidy(store);
    ASSERT_OK(store_find(store, &ref.digest, &blob, &err));
    assert_true(blob_ref_equal(blob_ref(blob), &ref));
    blob_release(blob);

    store_let_go(store, &ref);
    store_tidy(store);
    assert_int_equal(store_find(store, &ref.digest, &blob, &err), STATUS_NOT_FOUND);
    ASSERT_FAILS(store_hold(store, &ref, false, &err), STATUS_DAMAGED, "missing");
    store_close(store);
}

static void a_draft_is_kept_or_leaves_nothing(void **state)
{
    struct error err;
    struct store *store = begin_peer(*state, 1);
    struct blob_ref ref = ref_of("fetched");
    struct blob_parts drafts[2];
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(store_draft(store, &ref, &drafts[i], &err));
        ASSERT_OK(file_write_at(drafts[i].fd, "draft", 0, "fetched", ref.size, &err));
    }
    ASSERT_OK(store_keep_draft(store, &drafts[0], &err));
    for (int i = 0; i < 2; i++) {
        drafts[i].release(drafts[i].context);
    }
    store_tidy(store);
    assert_int_equal(count_entries(*state, "blobs"), 1);
    ASSERT_OK(store_hold(store, &ref, true, &err));
    store_close(store);
}

static void *hold_and_read(void *store)
{
    struct error err;
    for (int i = 0; i < 100; i++) {
        struct blob_ref ref;
        struct blob *blob;
        if (store_write_held(store, &(struct blob_source){write_text, "model 1"}, &ref, &err) !=
                STATUS_OK ||
            store_blob(store, &ref, true, &blob, &err) != STATUS_OK) {
            return store;
        }
        blob_release(blob);
        store_let_go(store, &ref);
    }
    return NULL;
}

static void a_hold_wins_the_race_with_a_removal(void **state)
{
    struct store *store = begin_peer(*state, 1);
    pthread_t thread;
    void *failure;
    assert_int_equal(pthread_create(&thread, NULL, hold_and_read, store), 0);
    while (pthread_tryjoin_np(thread, &failure) != 0) {
        store_tidy(store);
    }
    assert_null(failure);
    store_close(store);
}

static void bars_only_rise(void **state)
{
    struct error err;
    json_t *bars = json_pack("{si si si}", "b", 7, "A", 9, "a.", 100);
    make_run(*state);
    ASSERT_OK(folder_invite(*state, "b", "id", &err));
    ASSERT_OK(bars_raise(*state, "b", 10, &err));
    ASSERT_OK(bars_raise(*state, "a.", 99, &err));
    ASSERT_OK(bars_merge(*state, bars, &err));
    json_decref(bars);
    ASSERT_FAILS(bars_raise(*state, "../x", 1, &err), STATUS_INVALID, "not a peer's name");
    ASSERT_FAILS(bars_merge(*state, json_null(), &err), STATUS_INVALID, "must be a map");
    ASSERT_OK(bars_read(*state, &bars, &err));
    char *text = json_dumps(bars, JSON_COMPACT);
    assert_string_equal(text, "{\"A\":9,\"a.\":100,\"b\":10}");
    assert_int_equal(count_entries(*state, "invites"), 4);
    free(text);
    json_decref(bars);
}

static void a_folder_is_one_peers(void **state)
{
    struct error err;
    assert_int_equal(peer_files_check(*state, "run", "a", &err), STATUS_NOT_FOUND);
    store_close(begin_peer(*state, 1));
    ASSERT_OK(peer_files_check(*state, "run", "a", &err));
    ASSERT_FAILS(peer_files_check(*state, "other", "a", &err), STATUS_INVALID, "another run");
    ASSERT_FAILS(peer_files_check(*state, "run", "b", &err), STATUS_INVALID, "the peer a;");
}

static void probe_live(const char *dir, int ready)
{
    struct error err;
    bool live;
    ASSERT_OK(folder_is_live(dir, &live, &err));
    assert_true(live);
    child_ready(ready);
}

static void one_process_cannot_own_a_folder_twice(void **state)
{
    struct error err;
    struct store *second;
    struct store *store = begin_peer(*state, 1);
    ASSERT_FAILS(store_open(*state, 1, &second, &err), STATUS_BUSY, "this very process");
    ASSERT_FAILS(folder_displace_owner(*state, 1, &err), STATUS_BUSY, "has not given way");
    assert_false(store_poll(store).yield);
    child_join(child_start(probe_live, *state));
    store_close(store);
}

/* A peer at round 3 that has accepted a fourth. */
static uint64_t make_voter(const char *dir)
{
    struct error err;
    struct ballot_box box;
    struct store *store = begin_peer(dir, 1);
    adopt(store, (struct decision){3, .evaluated_round = 2});
    ASSERT_OK(ballot_box_read(dir, &box, &err));
    box.votes = json_pack("{si}", "promised", 12);
    box.blobs[box.blob_count++] = ref_of("model 3");
    box.blobs[box.blob_count++] = hold_text(store, "model", 4);
    ASSERT_OK(ballot_box_write(dir, &box, &err));
    json_decref(box.votes);
    store_close(store);
    return box.folder;
}

static void assert_repair_leaves(const char *dir, uint64_t id, bool votes_stand, uint32_t round)
{
    struct error err;
    struct ballot_box box;
    struct repair_outcome outcome;
    ASSERT_OK(repair_run(dir, &(struct logger){0}, &outcome, &err));
    assert_true(outcome.changed);
    assert_int_equal(outcome.round, round);
    ASSERT_OK(ballot_box_read(dir, &box, &err));
    assert_int_equal(box.folder == id, votes_stand);
    assert_int_equal(box.votes != NULL, votes_stand);
    json_decref(box.votes);
    ASSERT_OK(repair_run(dir, &(struct logger){0}, &outcome, &err));
    assert_false(outcome.changed);
    store_close(begin_peer(dir, 1));
}

static void no_changed_byte_of_the_votes_is_believed(void **state)
{
    struct error err;
    struct ballot_box box;
    char *text;
    size_t size;
    uint64_t id = make_voter(*state);
    struct path path = path_of(*state, "votes.json");
    ASSERT_OK(file_read(path.text, MIB, &text, &size, &err));
    for (size_t at = 0; at < size - strlen("}\n"); at++) {
        text[at] ^= 1;
        put_file(*state, "votes.json", text);
        ASSERT_FAILS(ballot_box_read(*state, &box, &err), STATUS_DAMAGED, "votes.json is damaged");
        text[at] ^= 1;
    }
    free(text);
    assert_repair_leaves(*state, id, false, 3);
    assert_file(*state, "before-repair.safetensors", "model 3");
}

static void damage(const char *dir, const char *text)
{
    char name[64] = "blobs/";
    struct blob_ref ref = ref_of(text);
    digest_format(&ref.digest, name + strlen(name));
    put_file(dir, name, "rubbish");
}

static void a_voter_that_lacks_what_it_accepted_gets_a_new_id(void **state)
{
    uint64_t id = make_voter(*state);
    damage(*state, "model 4");
    assert_repair_leaves(*state, id, false, 3);
}

static void a_voter_without_a_whole_round_starts_empty(void **state)
{
    uint64_t id = make_voter(*state);
    damage(*state, "model 3");
    put_file(*state, "model.safetensors", "rubbish");
    assert_repair_leaves(*state, id, false, 0);
    assert_false(exists(*state, "model.safetensors"));
}

static void a_lost_record_costs_no_votes(void **state)
{
    uint64_t id = make_voter(*state);
    put_file(*state, "run.db", "rubbish");
    assert_repair_leaves(*state, id, true, 3);
    struct store *store = begin_peer(*state, 1);
    assert_int_equal(checkpoint_of(store).standing.sync_steps, 4);
    assert_int_equal(checkpoint_of(store).model.state.size, strlen("state 3"));
    store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_jump_brings_both_model_files),
        SCRATCH_TEST(the_best_round_keeps_no_state),
        SCRATCH_TEST(the_record_follows_a_decision_back),
        SCRATCH_TEST(a_held_blob_stays_until_its_last_hold_goes),
        SCRATCH_TEST(a_draft_is_kept_or_leaves_nothing),
        SCRATCH_TEST(a_hold_wins_the_race_with_a_removal),
        SCRATCH_TEST(bars_only_rise),
        SCRATCH_TEST(a_folder_is_one_peers),
        SCRATCH_TEST(one_process_cannot_own_a_folder_twice),
        SCRATCH_TEST(no_changed_byte_of_the_votes_is_believed),
        SCRATCH_TEST(a_voter_that_lacks_what_it_accepted_gets_a_new_id),
        SCRATCH_TEST(a_voter_without_a_whole_round_starts_empty),
        SCRATCH_TEST(a_lost_record_costs_no_votes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
