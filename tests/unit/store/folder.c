#include "store/fixture.h"

#include "base/random.h"

static void makes_a_private_run_with_its_parents(void **state)
{
    struct error err;
    struct path dir = path_of(*state, "a/file:b?c%20#/");
    bool created;
    ASSERT_FAILS(folder_check(dir.text, &err), STATUS_NOT_FOUND, "no run");
    ASSERT_OK(folder_create(dir.text, JOB, "first", &created, &err));
    assert_true(created);
    ASSERT_OK(folder_create(dir.text, "{}", "second", &created, &err));
    assert_false(created);
    char *text;
    ASSERT_OK(folder_read_key(dir.text, &text, &err));
    assert_string_equal(text, "first");
    free(text);
    ASSERT_OK(folder_read_job(dir.text, &text, &err));
    assert_string_equal(text, JOB);
    free(text);

    struct store *store = begin_run(dir.text, 2);
    ASSERT_OK(commit_round(store, 0, &err));
    const char *names[] = {".",     "key.pem", "job.json", "run.db",           "run.db-wal",
                           "blobs", "spool",   "invites",  "model.safetensors"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct path path = path_of(dir.text, names[i]);
        struct stat info;
        assert_int_equal(stat(path.text, &info), 0);
        assert_int_equal(info.st_mode & 077, 0);
    }
    store_close(store);
}

static void leaves_other_folders_alone(void **state)
{
    struct error err;
    bool created;
    put_file(*state, "job.json", "mine");
    ASSERT_FAILS(folder_create(*state, JOB, "key", &created, &err), STATUS_INVALID, "not a run");
    ASSERT_FAILS(folder_remove(*state, &err), STATUS_INVALID, "not a run");
    struct path file = path_of(*state, "job.json");
    ASSERT_FAILS(folder_create(file.text, JOB, "key", &created, &err), STATUS_INVALID, "is a file");
    assert_file(*state, "job.json", "mine");
    assert_int_equal(count_entries(*state, "."), 1);
}

static void refuses_a_newer_format(void **state)
{
    struct error err;
    struct store *store;
    make_run(*state);
    put_file(*state, "roundel-run", "roundel run folder, format 2\n");
    ASSERT_FAILS(store_open(*state, 2, &store, &err), STATUS_INVALID, "use a newer one");
    ASSERT_FAILS(folder_remove(*state, &err), STATUS_INVALID, "format 2");
}

static void create_with_own_key(const char *dir, int ready)
{
    struct error err;
    char key[32];
    bool created;
    (void)snprintf(key, sizeof key, "%d", (int)getpid());
    child_ready(ready);
    ASSERT_OK(folder_create(dir, JOB, key, &created, &err));
    char *stored;
    ASSERT_OK(folder_read_key(dir, &stored, &err));
    assert_int_equal(strcmp(stored, key) == 0, created);
    free(stored);
}

static void one_of_several_creators_wins(void **state)
{
    struct path dir = path_of(*state, "runs/a");
    struct child children[6];
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        children[i] = child_start(create_with_own_key, dir.text);
    }
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        child_join(children[i]);
    }
    assert_int_equal(count_entries(dir.text, "."), 9);
}

static void creation_survives_a_kill(void **state)
{
    struct error err;
    struct rng rng = {1};
    struct path dir = path_of(*state, "run");
    for (int i = 0; i < 20; i++) {
        struct child child = child_start(create_with_own_key, dir.text);
        usleep((useconds_t)rng_below(&rng, 8000));
        child_kill(child);
        store_close(begin_run(dir.text, 2));
        ASSERT_OK(folder_remove(dir.text, &err));
        assert_false(exists(*state, "run"));
    }
}

static void note_name(void *text, const char *name)
{
    text_append(text, 64, "%s ", name);
}

static void assert_standing(const char *dir, const char *name, const char *id,
                            enum invite_standing expected)
{
    struct error err;
    enum invite_standing standing;
    ASSERT_OK(folder_check_invite(dir, name, id, &standing, &err));
    assert_int_equal(standing, expected);
}

static void keeps_one_invite_for_each_name(void **state)
{
    struct error err;
    const char *names[] = {"a.", "a", "A", "a.1-0.tmp", "b"};
    make_run(*state);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ASSERT_OK(folder_invite(*state, names[i], "old", &err));
    }
    put_file(*state, "invites/63.12-0.tmp", "left by a crash");
    ASSERT_OK(folder_invite(*state, "a", "new", &err));
    ASSERT_OK(folder_revoke(*state, "b", &err));
    ASSERT_OK(folder_revoke(*state, "b", &err));
    assert_standing(*state, "a", "new", INVITE_GOOD);
    assert_standing(*state, "a", "old", INVITE_REPLACED);
    assert_standing(*state, "A", "old", INVITE_GOOD);
    assert_standing(*state, "b", "old", INVITE_REVOKED);
    assert_standing(*state, "b", NULL, INVITE_REVOKED);
    assert_standing(*state, "c", NULL, INVITE_UNKNOWN);
    assert_standing(*state, "../key.pem", "key", INVITE_UNKNOWN);
    char list[64] = "";
    ASSERT_OK(folder_list_invites(*state, note_name, list, &err));
    assert_string_equal(list, "A a a. a.1-0.tmp ");
    ASSERT_FAILS(folder_revoke(*state, "c", &err), STATUS_INVALID, "A, a, a., a.1-0.tmp");
    ASSERT_FAILS(folder_invite(*state, "a/b", "id", &err), STATUS_INVALID, "not a site's name");
}

static void own_for_ever(const char *dir, int ready)
{
    (void)begin_run(dir, 2);
    child_ready(ready);
    pause();
}

static void a_live_run_has_one_owner(void **state)
{
    struct error err;
    struct store *store;
    struct child child = child_start(own_for_ever, *state);
    char holder[32];
    bool live;
    (void)snprintf(holder, sizeof holder, "process %d", (int)child.pid);
    ASSERT_FAILS(store_open(*state, 2, &store, &err), STATUS_BUSY, holder);
    ASSERT_FAILS(folder_remove(*state, &err), STATUS_BUSY, holder);
    ASSERT_OK(folder_is_live(*state, &live, &err));
    assert_true(live);

    ASSERT_OK(folder_request_stop(*state, &err));
    child_kill(child);
    ASSERT_OK(folder_is_live(*state, &live, &err));
    assert_false(live);
    store = begin_run(*state, 2);
    assert_false(store_poll(store).stop);
    store_close(store);
    assert_int_equal(count_entries(*state, "."), 9);
}

static void request_stop(const char *dir, int ready)
{
    struct error err;
    ASSERT_OK(folder_request_stop(dir, &err));
    child_ready(ready);
}

static void an_early_stop_request_is_kept(void **state)
{
    struct error err;
    struct store *store;
    uint32_t turn;
    make_run(*state);
    ASSERT_OK(store_open(*state, 2, &store, &err));
    child_join(child_start(request_stop, *state));
    ASSERT_OK(store_begin(store, JOB, &turn, &err));
    assert_true(store_poll(store).stop);
    store_close(store);
}

static void the_owner_hears_of_invites(void **state)
{
    struct error err;
    struct store *store = begin_run(*state, 2);
    assert_true(store_poll(store).invites);
    clock_sleep_ms(20);
    ASSERT_OK(folder_invite(*state, "a", "id", &err));
    assert_true(store_poll(store).invites);
    assert_false(store_poll(store).invites);
    store_close(store);
}

static void removal_follows_only_the_link_it_was_given(void **state)
{
    struct error err;
    struct path dir = path_of(*state, "run");
    struct path inner = path_of(dir.text, "parent");
    struct path link = path_of(*state, "link");
    struct path slashed = path_of(*state, "link//");
    make_run(dir.text);
    put_file(*state, "precious", "mine");
    assert_int_equal(symlink("..", inner.text), 0);
    assert_int_equal(symlink("run", link.text), 0);
    ASSERT_OK(folder_remove(slashed.text, &err));
    assert_int_equal(count_entries(*state, "."), 1);
    assert_file(*state, "precious", "mine");
}

static void an_interrupted_removal_can_be_repeated(void **state)
{
    struct error err;
    struct store *store;
    struct path dir = path_of(*state, "run");
    struct path marker = path_of(dir.text, "roundel-run");
    struct path tombstone = path_of(dir.text, "roundel-run.removed");
    make_run(dir.text);
    assert_int_equal(rename(marker.text, tombstone.text), 0);
    ASSERT_FAILS(store_open(dir.text, 2, &store, &err), STATUS_INVALID, "partly removed");
    ASSERT_OK(folder_remove(dir.text, &err));
    assert_false(exists(*state, "run"));
}

static void the_current_directory_can_be_a_run(void **state)
{
    struct error err;
    assert_int_equal(chdir(*state), 0);
    store_close(begin_run(".", 2));
    ASSERT_OK(folder_remove(".", &err));
    assert_int_equal(count_entries(*state, "."), 0);
    assert_int_equal(chdir("/"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(makes_a_private_run_with_its_parents),
        SCRATCH_TEST(leaves_other_folders_alone),
        SCRATCH_TEST(refuses_a_newer_format),
        SCRATCH_TEST(one_of_several_creators_wins),
        SCRATCH_TEST(creation_survives_a_kill),
        SCRATCH_TEST(keeps_one_invite_for_each_name),
        SCRATCH_TEST(a_live_run_has_one_owner),
        SCRATCH_TEST(an_early_stop_request_is_kept),
        SCRATCH_TEST(the_owner_hears_of_invites),
        SCRATCH_TEST(removal_follows_only_the_link_it_was_given),
        SCRATCH_TEST(an_interrupted_removal_can_be_repeated),
        SCRATCH_TEST(the_current_directory_can_be_a_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
