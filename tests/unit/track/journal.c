#include "support.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "track/journal.h"

struct tally {
    uint64_t lines;
    uint64_t dropped;
    char last[128];
};

static enum status count_line(void *context, const struct journal_line *line, struct error *err)
{
    (void)err;
    struct tally *tally = context;
    if (line->is_gap) {
        tally->dropped += strtoull(line->text, NULL, 10);
    } else {
        tally->lines++;
        (void)snprintf(tally->last, sizeof tally->last, "%d %s %s", line->level,
                       line->site != NULL ? line->site : "-", line->text);
    }
    return STATUS_OK;
}

static struct tally read_tally(const char *dir)
{
    struct error err;
    struct tally tally = {0};
    ASSERT_OK(journal_read(dir, count_line, &tally, &err));
    return tally;
}

static void count_complaint(void *count, enum log_level level, const char *site, const char *line)
{
    (void)level;
    (void)site;
    *(atomic_int *)count += strstr(line, "track.db") != NULL;
}

static struct journal *open_journal(const char *dir, atomic_int *complaints)
{
    struct error err;
    struct journal *journal;
    struct logger logger = {complaints != NULL ? count_complaint : NULL, complaints};
    ASSERT_OK(journal_open(dir, &logger, &journal, &err));
    return journal;
}

static void lines_are_readable_live_and_across_owners(void **state)
{
    assert_int_equal(read_tally(*state).lines, 0);
    struct journal *journal = open_journal(*state, NULL);
    journal_write(journal, LOG_INFO, NULL, "first");
    for (int i = 0; i < 3000 && read_tally(*state).lines == 0; i++) {
        clock_sleep_ms(10);
    }
    assert_int_equal(read_tally(*state).lines, 1);
    journal_close(journal);
    journal = open_journal(*state, NULL);
    journal_write(journal, LOG_ERROR, "a", "'); DROP TABLE log; --");
    journal_close(journal);
    struct tally tally = read_tally(*state);
    assert_int_equal(tally.lines, 2);
    assert_string_equal(tally.last, "3 a '); DROP TABLE log; --");
}

static void a_flood_is_counted_and_spares_the_runs_own_lines(void **state)
{
    enum { FLOOD = 100000 };
    struct journal *journal = open_journal(*state, NULL);
    for (int i = 0; i < FLOOD; i++) {
        journal_write(journal, LOG_INFO, "a", "again");
    }
    journal_write(journal, LOG_WARNING, NULL, "heard");
    journal_close(journal);
    struct tally tally = read_tally(*state);
    assert_true(tally.dropped > 0 && tally.lines > LIMIT_LOG_BURST_LINES);
    assert_int_equal(tally.lines + tally.dropped, FLOOD + 1);
    assert_string_equal(tally.last, "2 - heard");
}

static void the_oldest_lines_make_room(void **state)
{
    enum { OWNERS = 10, LINES = 1900 };
    static char line[4000];
    memset(line, 'x', sizeof line - 1);
    for (int owner = 0; owner < OWNERS; owner++) {
        struct journal *journal = open_journal(*state, NULL);
        for (int i = 0; i < LINES; i++) {
            journal_write(journal, LOG_INFO, NULL, line);
        }
        journal_close(journal);
    }
    struct tally tally = read_tally(*state);
    assert_true(tally.dropped > 0);
    assert_int_equal(tally.lines + tally.dropped, OWNERS * LINES);
    assert_in_range(tally.lines * sizeof line, LIMIT_LOG_DISK_BYTES / 2, LIMIT_LOG_DISK_BYTES);
}

static void trouble_is_told_once_and_loses_nothing(void **state)
{
    struct error err;
    char path[PATH_MAX];
    ASSERT_OK(path_join(path, *state, "track.db", &err));
    ASSERT_OK(file_replace(path, "not a database", 14, 0600, FILE_ATOMIC, &err));
    atomic_int complaints = 0;
    struct journal *journal = open_journal(*state, &complaints);
    journal_write(journal, LOG_INFO, NULL, "held");
    journal_close(journal);
    assert_int_equal(complaints, 1);
    ASSERT_FAILS(journal_read(*state, count_line, &(struct tally){0}, &err), STATUS_DAMAGED, path);

    journal = open_journal(*state, &complaints);
    journal_write(journal, LOG_INFO, NULL, "held");
    for (int i = 0; i < 3000 && complaints < 2; i++) {
        clock_sleep_ms(10);
    }
    assert_int_equal(unlink(path), 0);
    journal_close(journal);
    assert_int_equal(complaints, 2);
    assert_int_equal(read_tally(*state).lines, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(lines_are_readable_live_and_across_owners),
        SCRATCH_TEST(a_flood_is_counted_and_spares_the_runs_own_lines),
        SCRATCH_TEST(the_oldest_lines_make_room),
        SCRATCH_TEST(trouble_is_told_once_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
