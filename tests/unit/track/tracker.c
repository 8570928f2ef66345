/* What goes into a tracker comes out of the readers. */
#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json_text.h"
#include "track/chart.h"
#include "track/runs.h"
#include "track/scrub.h"
#include "track/tracking.h"

/* Spikes, NaN and infinities among noise; the steps start again once. */
static struct mark mark_at(size_t i, double *out_value)
{
    *out_value = sin((double)i) + (i % 7919 == 0 ? 1e300 : 0);
    *out_value = i % 10007 == 5 ? NAN : (i % 30011 == 9 ? -INFINITY : *out_value);
    return (struct mark){.name = "loss",
                         .step = (int64_t)(i % 90000),
                         .time_s = 1e9 + (double)i * (double)i / 1e6,
                         .simulated_s = (double)i / 4,
                         .simulated = i > 1000};
}

static void check_chart(const char *dir, const struct gathered *all, enum axis axis, double from,
                        double to)
{
    enum { BUCKETS = 32 };
    struct error err;
    struct bucket buckets[BUCKETS];
    struct chart chart = {axis, from, to, buckets, BUCKETS};
    ASSERT_OK(chart_fill(dir, &(struct series_key){.name = "loss"}, &chart, &err));
    struct {
        uint64_t count, odd;
        double low, high;
        long double sum;
        struct point first, last;
    } plain[BUCKETS] = {{0}};
    for (const struct point *point = all->points; point < all->points + all->count; point++) {
        double x = point_position(point, axis);
        assert_false((isnan(from) && x < chart.from) || (isnan(to) && x > chart.to));
        if (x >= chart.from && x <= chart.to) {
            size_t at =
                (size_t)fmin((x - chart.from) / (chart.to - chart.from) * BUCKETS, BUCKETS - 1);
            bool fresh = plain[at].count == plain[at].odd;
            plain[at].first = plain[at].count++ == 0 ? *point : plain[at].first;
            plain[at].last = *point;
            if (isfinite(point->value)) {
                plain[at].low = fresh ? point->value : fmin(plain[at].low, point->value);
                plain[at].high = fresh ? point->value : fmax(plain[at].high, point->value);
                plain[at].sum += point->value;
            } else {
                plain[at].odd++;
            }
        }
    }
    for (size_t at = 0; at < BUCKETS; at++) {
        assert_true(plain[at].count > 0 && buckets[at].count == plain[at].count);
        assert_int_equal(buckets[at].non_finite, plain[at].odd);
        assert_true(plain[at].odd == 0 || !isfinite(buckets[at].odd.value));
        assert_true(buckets[at].lowest.value == plain[at].low);
        assert_true(buckets[at].highest.value == plain[at].high);
        assert_memory_equal(&buckets[at].first, &plain[at].first, sizeof(struct point));
        assert_memory_equal(&buckets[at].last, &plain[at].last, sizeof(struct point));
        double mean = (double)(plain[at].sum / (plain[at].count - plain[at].odd));
        assert_true(fabs(buckets[at].mean - mean) <= 1e-9 * fmax(1, fabs(mean)));
    }
}

static void a_continued_series_reads_and_charts_exactly(void **state)
{
    static const size_t ends[] = {1, 3, 511, 512, 600, 1023, 70000, 140001};
    size_t i = 0;
    double value;
    for (size_t turn = 0; turn < COUNT_OF(ends); turn++) {
        struct tracker *tracker = open_tracker(HOME_TRACKED, *state, NULL);
        for (; i < ends[turn]; i++) {
            struct mark mark = mark_at(i, &value);
            tracker_scalar(tracker, &mark, value);
        }
        assert_true(tracker_close(tracker, NULL));
    }
    struct gathered all = gather(*state, (struct series_key){.name = "loss"}, 0);
    assert_int_equal(all.count, i);
    for (i = 0; i < all.count; i++) {
        struct mark mark = mark_at(i, &value);
        struct point point = {mark.step, value, mark.time_s,
                              mark.simulated ? mark.simulated_s : NAN};
        assert_memory_equal(&all.points[i], &point, sizeof point);
    }
    struct gathered rest = gather(*state, (struct series_key){.name = "loss"}, 66000);
    assert_int_equal(rest.count, all.count - 66000);
    assert_memory_equal(rest.points, all.points + 66000, rest.count * sizeof *rest.points);
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        check_chart(*state, &all, axis, NAN, NAN);
    }
    check_chart(*state, &all, AXIS_STEP, 300, 700);
    check_chart(*state, &all, AXIS_SIMULATED, 2000, NAN);
    free(all.points);
    free(rest.points);
}

static enum status count_series(void *count, const struct series_info *info, struct error *err)
{
    (void)err;
    assert_true(info->count == 2 && info->last.step == 1 && info->key.site != NULL);
    ++*(size_t *)count;
    return STATUS_OK;
}

static void many_series_count_their_own_steps(void **state)
{
    enum { SITES = 5000 };
    struct error err;
    struct tracker *tracker = open_tracker(HOME_TRACKED, *state, NULL);
    for (int i = 0; i < 2 * SITES; i++) {
        char site[NAME_SIZE];
        (void)snprintf(site, sizeof site, "site-%d", i % SITES);
        tracker_scalar(tracker, &(struct mark){.name = "x", .site = site, .step = STEP_NEXT}, i);
    }
    assert_true(tracker_close(tracker, NULL));
    size_t count = 0;
    ASSERT_OK(series_list(*state, SERIES_OWN, count_series, &count, &err));
    assert_int_equal(count, 0);
    ASSERT_OK(series_list(*state, SERIES_ALL, count_series, &count, &err));
    assert_int_equal(count, SITES);
}

static void a_card_follows_its_run(void **state)
{
    struct error err;
    struct run_card card;
    struct tracker *tracker;
    json_t *config = json_pack("{si ss}", "lr", 1, "data", "s3://me:secret@host/x");
    struct tracker_options options = {
        .home = HOME_TRACKED, .dir = *state, .label = {"<b>", "demo", .config = config}};
    ASSERT_OK(tracker_open(&options, &tracker, &err));
    ASSERT_FAILS(tracker_open(&options, &(struct tracker *){NULL}, &err), STATUS_BUSY, "live run");
    ASSERT_OK(run_card_read(*state, &card, &err));
    assert_true(card.tracked && card.state == RUN_RUNNING && card.step == -1);
    run_card_clear(&card);
    uint64_t stamp = run_stamp(*state);
    tracker_scalar(tracker, &(struct mark){.name = "loss", .step = 7}, 0.5);
    tracker_scalar(tracker, &(struct mark){.name = USAGE_PREFIX "cpu", .step = 9}, 1);
    assert_true(tracker_close(tracker, NULL));
    assert_true(run_stamp(*state) != stamp);

    json_decref(config);
    options.label = (struct run_label){"<b>", .config = config = json_pack("{si}", "lr", 2)};
    ASSERT_OK(tracker_open(&options, &tracker, &err));
    assert_true(tracker_close(tracker, &(struct tracker_ending){RUN_FAILED, "it\nbroke", 0}));
    ASSERT_OK(run_card_read(*state, &card, &err));
    assert_true(card.state == RUN_FAILED && card.step == 7 && card.last.count == 1);
    assert_string_equal(card.project, "demo");
    assert_string_equal(card.reason, "it\\nbroke");
    json_decref(config);
    config = json_pack("{si ss}", "lr", 2, "data", "s3://host/x");
    assert_true(json_equal(card.config, config));
    json_decref(config);
    run_card_clear(&card);
}

static void unusable_values_warn_once_each(void **state)
{
    size_t warnings = 0;
    struct tracker *tracker = open_tracker(HOME_TRACKED, *state, &warnings);
    struct error err;
    char file[PATH_MAX];
    ASSERT_OK(path_join(file, *state, "sound.txt", &err));
    ASSERT_OK(file_replace(file, "a", 1, 0600, FILE_ATOMIC, &err));
    for (int i = 0; i < 3; i++) {
        tracker_scalar(tracker, &(struct mark){.name = "\xff"}, 1);
        tracker_item(tracker, &(struct mark){.name = "a"}, VALUE_IMAGE, "<svg/>", 6);
        tracker_item(tracker, &(struct mark){.name = "b"}, VALUE_TABLE, "{\"rows\":[]}", 11);
        tracker_pixels(tracker, &(struct mark){.name = "c"}, NULL, UINT32_MAX, UINT32_MAX, 4);
        tracker_save(tracker, &(struct mark){.name = "../d"}, file);
        tracker_save(tracker, &(struct mark){.name = "e"}, *state);
    }
    assert_true(tracker_close(tracker, NULL));
    assert_int_equal(warnings, 6);
}

static void an_artifact_is_only_read_inside_its_folder(void **state)
{
    struct error err;
    char dir[PATH_MAX];
    char path[PATH_MAX];
    ASSERT_OK(path_join(dir, *state, "run", &err));
    ASSERT_OK(path_join(path, *state, "a.txt", &err));
    ASSERT_OK(file_replace(path, "hello", 5, 0600, FILE_ATOMIC, &err));
    struct tracker *tracker = open_tracker(HOME_TRACKED, dir, NULL);
    tracker_save(tracker, &(struct mark){0}, path);
    assert_true(tracker_close(tracker, NULL));
    int fd;
    uint64_t size;
    struct series_key key = {.name = "a.txt", .kind = VALUE_ARTIFACT};
    ASSERT_OK(series_artifact(dir, &key, &fd, &size, &err));
    assert_int_equal(size, 5);
    close(fd);
    char link[PATH_MAX];
    ASSERT_OK(path_join(link, dir, "artifacts/link", &err));
    assert_int_equal(symlink(path, link), 0);
    const char *const names[] = {"link", "../run.json", "..", "", path};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        key.name = names[i];
        ASSERT_FAILS(series_artifact(dir, &key, &fd, &size, &err), STATUS_NOT_FOUND, "no artifact");
    }
}

static void a_changed_value_is_damage(void **state)
{
    struct error err;
    char path[PATH_MAX];
    char *bytes;
    size_t size;
    double value = 1234.5678;
    struct tracker *tracker = open_tracker(HOME_TRACKED, *state, NULL);
    tracker_scalar(tracker, &(struct mark){.name = "x"}, value);
    assert_true(tracker_close(tracker, NULL));
    ASSERT_OK(path_join(path, *state, "metrics.db", &err));
    ASSERT_OK(file_read(path, MIB, &bytes, &size, &err));
    for (char *at; (at = memmem(bytes, size, &value, sizeof value)) != NULL;) {
        *at ^= 1;
    }
    ASSERT_OK(file_replace(path, bytes, size, 0600, FILE_ATOMIC, &err));
    free(bytes);
    struct run_card card;
    ASSERT_FAILS(run_card_read(*state, &card, &err), STATUS_DAMAGED, "metrics.db is damaged");
    run_card_clear(&card);
    ASSERT_FAILS(
        series_points(*state, &(struct series_key){.name = "x"}, 0, gather_points, NULL, &err),
        STATUS_DAMAGED, "metrics.db is damaged");
}

static void credentials_leave_urls(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"https://me:pw@h/a@b", "https://h/a@b"},
        {"--x=git+ssh://tok@h:22/r y", "--x=git+ssh://h:22/r y"},
        {"pg://me:p@ss@h/db", "pg://h/db"},
        {"s3://id:ab/c#d@bucket/k", "s3://bucket/k"},
        {"http://h:80/@me, me@h", "http://h:80/@me, me@h"},
        {"http://[::1]:80/@me", "http://[::1]:80/@me"},
        {"'https://h/?v=1&X-Amz-Signature=ab&api_key=c' ?key=1",
         "'https://h/?v=1&X-Amz-Signature=&api_key=' ?key=1"},
        {"a://", "a://"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *clean = scrub_string(cases[i][0], strlen(cases[i][0]));
        assert_string_equal(json_string_value(clean), cases[i][1]);
        json_decref(clean);
    }
}

static void named_secrets_leave_lines_and_diffs(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        /* As given, as output, and in a diff. */
        {"+Namespace(lr=0.1, db_password='a\\'b', n=2)", "+Namespace(lr=0.1, db_password='', n=2)",
         "+Namespace(lr=0.1, db_password='', n=2)"},
        {"+{\"HF_TOKEN\": \"hf_0123456789abcdef\"}", "+{\"HF_TOKEN\": \"\"}",
         "+{\"HF_TOKEN\": \"\"}"},
        {"+login(api_key=args.key) or 1", "+login(api_key= or 1", NULL},
        {" API_KEY = 'x'", " API_KEY = ''", NULL},
        {"  Authorization: Bearer x y", "  Authorization: ", NULL},
        {"+eos_token='</s>' max_tokens=12345678901234567890 key: 'a' token=the", NULL, NULL},
        {"+wrong password: try again; password == 1", NULL, NULL},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        char text[128];
        const char *const *texts = cases[i / 2];
        text_copy(text, sizeof text, texts[0]);
        text[(i % 2 == 0 ? scrub_line : scrub_diff)(text, strlen(text))] = '\0';
        assert_string_equal(text, texts[1 + i % 2] != NULL ? texts[1 + i % 2] : texts[0]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_continued_series_reads_and_charts_exactly),
        SCRATCH_TEST(many_series_count_their_own_steps),
        SCRATCH_TEST(a_card_follows_its_run),
        SCRATCH_TEST(unusable_values_warn_once_each),
        SCRATCH_TEST(an_artifact_is_only_read_inside_its_folder),
        SCRATCH_TEST(a_changed_value_is_damage),
        cmocka_unit_test(credentials_leave_urls),
        cmocka_unit_test(named_secrets_leave_lines_and_diffs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
