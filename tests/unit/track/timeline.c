#include "track/timeline.h"

#include "base/file.h"
#include "support.h"

struct tally {
    size_t count;
    int64_t first_ms;
    int64_t last_ms;
    uint32_t round;
    enum site_state state;
};

static enum status count_moment(void *context, const struct moment *moment, struct error *err)
{
    struct tally *tally = context;
    (void)err;
    tally->first_ms = tally->count++ == 0 ? moment->at_ms : tally->first_ms;
    tally->last_ms = moment->at_ms;
    tally->round = moment->kind == MOMENT_ROUND ? moment->round : tally->round;
    tally->state = moment->kind == MOMENT_SITE ? moment->state : tally->state;
    return STATUS_OK;
}

static struct tally read_back(const char *dir)
{
    struct error err;
    struct tally tally = {0};
    ASSERT_OK(timeline_read(dir, count_moment, &tally, &err));
    return tally;
}

static void add(struct timeline *timeline, int64_t at_ms)
{
    timeline_add(timeline, (struct moment){MOMENT_SITE, at_ms, "a-site-with-a-rather-long-name",
                                           SITE_SENDING, 0});
}

static void the_oldest_lines_go_and_the_rest_have_no_gap(void **state)
{
    enum { LINES = 300000, LINE_BYTES = 47 };
    struct timeline *timeline = timeline_open(*state);
    size_t new_files = 0;
    for (int64_t i = 1; i <= LINES; i++) {
        add(timeline, 1000000 + i);
        new_files += i % 1000 == 0 && timeline_flush(timeline);
    }
    timeline_close(timeline);
    struct tally tally = read_back(*state);
    assert_int_equal(new_files, LINES * LINE_BYTES / LIMIT_TIMELINE_BYTES);
    assert_int_equal(tally.last_ms, 1000000 + LINES);
    assert_int_equal(tally.count, tally.last_ms - tally.first_ms + 1);
    assert_in_range(tally.count * LINE_BYTES, LIMIT_TIMELINE_BYTES, 2 * LIMIT_TIMELINE_BYTES);
}

static void the_queue_is_bounded(void **state)
{
    struct timeline *timeline = timeline_open(*state);
    for (int64_t i = 0; i < 100000; i++) {
        add(timeline, 1000000);
    }
    assert_int_equal(read_back(*state).count, 0);
    (void)timeline_flush(timeline);
    timeline_close(timeline);
    assert_in_range(read_back(*state).count * 47, LIMIT_TIMELINE_QUEUE_BYTES - 1000,
                    LIMIT_TIMELINE_QUEUE_BYTES);
}

static void a_line_that_was_cut_short_is_never_taken(void **state)
{
    static const char left[] = "5 :round 11\n\n6 a dancing\n7 <b> idle\n8 :round 1";
    char path[PATH_MAX];
    struct error err;
    ASSERT_OK(path_join(path, *state, "timeline", &err));
    ASSERT_OK(file_replace(path, left, sizeof left - 1, 0600, FILE_ATOMIC, &err));
    struct timeline *timeline = timeline_open(*state);
    add(timeline, 9);
    (void)timeline_flush(timeline);
    timeline_close(timeline);
    struct tally tally = read_back(*state);
    assert_int_equal(tally.count, 2);
    assert_int_equal(tally.round, 11);
    assert_int_equal(tally.state, SITE_SENDING);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_oldest_lines_go_and_the_rest_have_no_gap),
        SCRATCH_TEST(the_queue_is_bounded),
        SCRATCH_TEST(a_line_that_was_cut_short_is_never_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
