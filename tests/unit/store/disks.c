/* Full, read-only and linkless disks. Each is a small file system in the test's scratch folder,
 * which only this process sees; the tests are skipped where user namespaces are off. */
#include "store/fixture.h"

#include <errno.h>
#include <sched.h>
#include <sys/mount.h>

#include "store/history.h"

static bool can_mount;

static bool write_setting(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    bool written = write(fd, text, strlen(text)) > 0;
    close(fd);
    return written;
}

/* Gives this process mounts of its own, which nobody else sees. Call it before any thread starts.
 */
static bool enter_private_mounts(void)
{
    char users[32];
    char groups[32];
    (void)snprintf(users, sizeof users, "0 %u 1", getuid());
    (void)snprintf(groups, sizeof groups, "0 %u 1", getgid());
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 &&
           write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/uid_map", users) &&
           write_setting("/proc/self/gid_map", groups);
}

static void mount_disk(const char *dir)
{
    if (!can_mount || mount("none", dir, "tmpfs", 0, "size=4m") != 0) {
        skip();
    }
}

static int unmount_disk(void **state)
{
    if (can_mount) {
        (void)umount2(*state, MNT_DETACH);
    }
    return scratch_teardown(state);
}

/* Returns the nameless file that takes all but `spare_bytes`. */
static int fill_disk(const char *dir, off_t spare_bytes)
{
    static const char page[4096];
    int fd = open(dir, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0, "cannot fill %s", dir);
    while (write(fd, page, sizeof page) > 0) {
    }
    assert_int_equal(errno, ENOSPC);
    assert_int_equal(ftruncate(fd, lseek(fd, 0, SEEK_END) - spare_bytes), 0);
    return fd;
}

static void creation_on_a_full_disk_leaves_nothing(void **state)
{
    mount_disk(*state);
    struct error err;
    struct path dir = path_of(*state, "run");
    bool created = false;
    for (off_t spare = 0; !created; spare += 4096) {
        int filler = fill_disk(*state, spare);
        enum status status = folder_create(dir.text, JOB, "key", &created, &err);
        if (!created) {
            ASSERT_FAILS(status, STATUS_NO_SPACE, "disk is full");
            assert_false(exists(*state, "run"));
        }
        close(filler);
    }
}

static void a_commit_succeeds_once_space_is_freed(void **state)
{
    mount_disk(*state);
    struct error err;
    struct store *store = begin_run(*state, 2);
    int database_failures = 0;
    for (uint32_t round = 0; round < 16; round++) {
        int filler = fill_disk(*state, (off_t)round * 4096);
        enum status status = commit_round(store, round, &err);
        close(filler);
        if (status != STATUS_OK) {
            ASSERT_FAILS(status, STATUS_NO_SPACE, "disk is full");
            assert_false(exists(*state, "blobs/draft"));
            database_failures += strstr(err.message, "run.db") != NULL;
            ASSERT_OK(commit_round(store, round, &err));
        }
    }
    assert_true(database_failures > 0);
    assert_file(*state, "model.safetensors", "model 15");
    assert_int_equal(count_entries(*state, "blobs"), 3);

    struct blob_parts parts;
    struct blob_ref ref = {.size = 5 * MIB};
    ASSERT_FAILS(store_spool(store, &ref, "update of a", &parts, &err), STATUS_NO_SPACE, "of a");
    store_close(store);

    int filler = fill_disk(*state, 0);
    struct run_summary summary;
    ASSERT_OK(history_summary(*state, &summary, &err));
    assert_int_equal(summary.round, 15);
    ASSERT_FAILS(store_open(*state, 2, &store, &err), STATUS_NO_SPACE, "disk is full");
    close(filler);
    ASSERT_OK(folder_remove(*state, &err));
    assert_int_equal(count_entries(*state, "."), 0);
}

static void commit_and_vanish(const char *dir, int ready)
{
    struct error err;
    struct store *store = begin_run(dir, 2);
    ASSERT_OK(commit_round(store, 0, &err));
    ASSERT_OK(commit_round(store, 1, &err));
    child_ready(ready);
}

static void a_read_only_run_can_be_read(void **state)
{
    mount_disk(*state);
    struct error err;
    struct path dirs[] = {path_of(*state, "closed"), path_of(*state, "crashed")};
    child_join(child_start(commit_and_vanish, dirs[0].text));
    child_join(child_start(commit_and_vanish, dirs[1].text));
    store_close(begin_run(dirs[0].text, 2));
    assert_int_equal(mount("none", *state, "tmpfs", MS_REMOUNT | MS_RDONLY, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(dirs); i++) {
        struct run_summary summary;
        ASSERT_OK(history_summary(dirs[i].text, &summary, &err));
        assert_int_equal(summary.round, 1);
    }
}

/* Takes the C library's place in this program, as a file system such as FAT would answer. */
int link(const char *from, const char *to)
{
    (void)from;
    (void)to;
    errno = EPERM;
    return -1;
}

static void models_are_copied_where_links_fail(void **state)
{
    struct error err;
    struct store *store = begin_run(*state, 2);
    ASSERT_OK(commit_round(store, 0, &err));
    ASSERT_OK(commit_round(store, 1, &err));
    store_close(store);
    assert_file(*state, "model.safetensors", "model 1");
    struct path model = path_of(*state, "model.safetensors");
    struct stat info;
    assert_true(stat(model.text, &info) == 0 && info.st_nlink == 1);
}

#define DISK_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_setup, unmount_disk)

int main(void)
{
    can_mount = enter_private_mounts();
    const struct CMUnitTest tests[] = {
        DISK_TEST(creation_on_a_full_disk_leaves_nothing),
        DISK_TEST(a_commit_succeeds_once_space_is_freed),
        DISK_TEST(a_read_only_run_can_be_read),
        SCRATCH_TEST(models_are_copied_where_links_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
