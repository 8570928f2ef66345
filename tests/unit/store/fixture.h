/* Small runs for the store's tests. */
#ifndef ROUNDEL_TESTS_STORE_FIXTURE_H
#define ROUNDEL_TESTS_STORE_FIXTURE_H

#include "support.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/folder.h"
#include "store/store.h"

#define JOB "{\"name\":\"test\",\"rounds\":5}"

struct path {
    char text[PATH_MAX];
};

static inline struct path path_of(const char *dir, const char *name)
{
    struct error err;
    struct path path;
    ASSERT_OK(path_join(path.text, dir, name, &err));
    return path;
}

static inline bool exists(const char *dir, const char *name)
{
    struct path path = path_of(dir, name);
    struct stat info;
    return lstat(path.text, &info) == 0;
}

static inline void put_file(const char *dir, const char *name, const char *text)
{
    struct error err;
    struct path path = path_of(dir, name);
    ASSERT_OK(file_replace(path.text, text, strlen(text), 0600, FILE_ATOMIC, &err));
}

static inline void assert_file(const char *dir, const char *name, const char *text)
{
    struct error err;
    struct path path = path_of(dir, name);
    char *bytes;
    size_t size;
    ASSERT_OK(file_read(path.text, MIB, &bytes, &size, &err));
    assert_string_equal(bytes, text);
    free(bytes);
}

static inline int count_entries(const char *dir, const char *name)
{
    struct path path = path_of(dir, name);
    DIR *folder = opendir(path.text);
    REQUIRE(folder != NULL, "cannot list %s", path.text);
    int count = -2;
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

static inline void make_run(const char *dir)
{
    struct error err;
    bool created;
    ASSERT_OK(folder_create(dir, JOB, "key", &created, &err));
}

static inline struct store *begin_run(const char *dir, uint32_t keep)
{
    struct error err;
    struct store *store;
    uint32_t turn;
    make_run(dir);
    ASSERT_OK(store_open(dir, keep, &store, &err));
    ASSERT_OK(store_begin(store, JOB, &turn, &err));
    return store;
}

static inline enum status write_text(void *text, const struct sink *sink, struct error *err)
{
    return sink->write(sink->context, text, strlen(text), err);
}

static inline enum status write_model(struct store *store, const char *text,
                                      struct stored_model *out, struct error *err)
{
    struct stored_blob layout;
    TRY(store_write(store, &(struct blob_source){write_text, "layout"}, &layout, err));
    TRY(store_write(store, &(struct blob_source){write_text, (void *)text}, &out->whole, err));
    out->refs = (struct model_refs){.layout = layout.ref, .weights = out->whole.ref};
    return STATUS_OK;
}

/* The model of round N is the text "model N". */
static inline enum status commit_round(struct store *store, uint32_t number, struct error *err)
{
    static const struct metrics none;
    char text[32];
    struct stored_model model;
    (void)snprintf(text, sizeof text, "model %u", number);
    TRY(write_model(store, text, &model, err));
    struct contribution update = {.site = "a", .examples = 1, .metrics = &none};
    struct round_record round = {.number = number, .updates = {&update, number > 0, &none}};
    return store_commit(store, &round, &model, err);
}

/* Locks are between processes, and only another process can be killed. */
struct child {
    pid_t pid;
    int ready;
};

/* Returns once `work` has called child_ready. */
static inline struct child child_start(void (*work)(const char *dir, int ready), const char *dir)
{
    int ends[2];
    REQUIRE(pipe(ends) == 0, "no pipe");
    pid_t pid = fork();
    REQUIRE(pid >= 0, "no fork");
    if (pid == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        alarm(60);
        work(dir, ends[1]);
        _exit(0);
    }
    close(ends[1]);
    char byte;
    REQUIRE(read(ends[0], &byte, 1) == 1, "the child failed");
    return (struct child){pid, ends[0]};
}

static inline void child_ready(int ready)
{
    REQUIRE(write(ready, "", 1) == 1, "the parent is gone");
}

static inline void child_kill(struct child child)
{
    kill(child.pid, SIGKILL);
    waitpid(child.pid, NULL, 0);
    close(child.ready);
}

static inline void child_join(struct child child)
{
    int status;
    assert_int_equal(waitpid(child.pid, &status, 0), child.pid);
    assert_int_equal(status, 0);
    close(child.ready);
}

#endif
