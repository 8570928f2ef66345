#include "support.h"

#include <sys/stat.h>
#include <unistd.h>

static void paths_join_and_split(void **state)
{
    (void)state;
    static const char *const joins[][3] = {
        {"a", "b", "a/b"}, {"a/", "b", "a/b"}, {"", "b", "b"}, {"a", "/b", "/b"}};
    static const char *const parents[][2] = {
        {"a/b", "a"}, {"a/b//", "a"}, {"a", "."}, {"/a", "/"}, {"/", "/"}};
    struct error err;
    char out[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(joins); i++) {
        ASSERT_OK(path_join(out, joins[i][0], joins[i][1], &err));
        assert_string_equal(out, joins[i][2]);
    }
    for (size_t i = 0; i < COUNT_OF(parents); i++) {
        path_parent(out, parents[i][0]);
        assert_string_equal(out, parents[i][1]);
    }
    char name[PATH_MAX] = "";
    ASSERT_FAILS(path_join(out, "a", memset(name, 'n', PATH_MAX - 2), &err), STATUS_INVALID,
                 "too long");
}

static void replaces_whole_files(void **state)
{
    struct error err;
    char path[PATH_MAX];
    char *bytes;
    size_t size;
    struct stat info;
    ASSERT_OK(path_join(path, *state, "file", &err));
    ASSERT_FAILS(file_read(path, 9, &bytes, &size, &err), STATUS_NOT_FOUND, "check the path");
    ASSERT_OK(file_replace(path, "a longer text", 13, 0644, FILE_ATOMIC, &err));
    ASSERT_OK(file_replace(path, "key", 3, 0600, FILE_DURABLE, &err));
    ASSERT_FAILS(file_read(path, 2, &bytes, &size, &err), STATUS_INVALID, "limit of 2 B");
    ASSERT_OK(file_read(path, 3, &bytes, &size, &err));
    assert_string_equal(bytes, "key");
    assert_int_equal(size, 3);
    assert_true(stat(path, &info) == 0 && (info.st_mode & 0777) == 0600);
    free(bytes);
}

static void a_failed_replacement_leaves_no_draft(void **state)
{
    struct error err;
    char parent[PATH_MAX];
    char folder[PATH_MAX];
    ASSERT_OK(path_join(parent, *state, "parent", &err));
    ASSERT_OK(path_join(folder, parent, "folder", &err));
    ASSERT_OK(dir_create(folder, &err));
    ASSERT_FAILS(file_replace(folder, "x", 1, 0600, FILE_DURABLE, &err), STATUS_INVALID,
                 "cannot write");
    assert_true(rmdir(folder) == 0 && rmdir(parent) == 0);
}

static void removing_a_folder_follows_no_link(void **state)
{
    struct error err;
    char kept[PATH_MAX];
    char doomed[PATH_MAX];
    char path[PATH_MAX];
    ASSERT_OK(path_join(kept, *state, "kept/file", &err));
    path_parent(path, kept);
    ASSERT_OK(dir_create(path, &err));
    ASSERT_OK(file_replace(kept, "x", 1, 0600, FILE_ATOMIC, &err));
    ASSERT_FAILS(dir_create(kept, &err), STATUS_INVALID, "is not a folder");
    ASSERT_OK(path_join(doomed, *state, "doomed", &err));
    ASSERT_OK(path_join(path, doomed, "a//b/", &err));
    ASSERT_OK(dir_create(path, &err));
    ASSERT_OK(path_join(path, doomed, "link", &err));
    assert_int_equal(symlink("../kept", path), 0);
    ASSERT_OK(dir_remove(doomed, &err));
    ASSERT_OK(dir_remove(doomed, &err));
    assert_true(access(doomed, F_OK) != 0 && access(kept, F_OK) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_join_and_split),
        SCRATCH_TEST(replaces_whole_files),
        SCRATCH_TEST(a_failed_replacement_leaves_no_draft),
        SCRATCH_TEST(removing_a_folder_follows_no_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
