/* A site's scalars arrive once each and in order, whatever is lost or restarted on the way. */

#include "track/feed.h"
#include "track/tracking.h"

static bool is_site_a(void *context, const char *site)
{
    (void)context;
    return strcmp(site, "a") == 0;
}

static const struct feed_sender sender = {is_site_a, NULL};

static unsigned draw(unsigned *seed, unsigned choices)
{
    return (unsigned)rand_r(seed) % choices;
}

/* One time in four the message is lost, and as often the answer. */
static void exchange(struct tracker *from, const char *name, struct tracker *to, unsigned *seed)
{
    struct error err;
    struct feed_message message;
    struct feed_answer answer;
    unsigned fate = draw(seed, 4);
    ASSERT_OK(feed_compose(from, name, draw(seed, 20000), FEED_URGENT, &message, &err));
    if (fate > 0) {
        ASSERT_OK(feed_accept(to, &sender, message.bytes, message.size, &answer, &err));
    }
    if (fate > 1) {
        ASSERT_OK(feed_hear(from, &message, &answer, sizeof answer, &err));
    }
    free(message.bytes);
}

static void each_scalar_is_saved_once(void **state)
{
    enum { COUNT = 20000 };
    struct error err;
    char site_dir[PATH_MAX];
    char absent[PATH_MAX];
    unsigned seed = 1;
    ASSERT_OK(path_join(site_dir, *state, "site", &err));
    ASSERT_OK(path_join(absent, *state, "absent", &err));
    struct tracker *site = open_tracker(HOME_SITE, site_dir, NULL);
    struct tracker *relay = open_tracker(HOME_NONE, NULL, NULL);
    struct tracker *hub = open_tracker(HOME_OWNED, *state, NULL);
    for (int logged = 0; logged < COUNT || feed_need(site) != FEED_NOTHING;) {
        for (unsigned burst = draw(&seed, 60); burst > 0 && logged < COUNT; burst--) {
            tracker_scalar(site, &(struct mark){.name = "x", .site = "a", .step = STEP_NEXT},
                           logged++);
        }
        exchange(site, "a", relay, &seed);
        exchange(relay, "relay", hub, &seed);
        if (logged < COUNT && draw(&seed, 40) == 0) {
            (void)tracker_close(relay, NULL);
            relay = open_tracker(HOME_NONE, NULL, NULL);
        }
        /* One that cannot save loses all that it has taken, as a killed one may. */
        if (logged < COUNT ? draw(&seed, 30) == 0 : strcmp(tracker_dir(hub), absent) == 0) {
            (void)tracker_close(hub, NULL);
            hub = open_tracker(HOME_OWNED, logged < COUNT && draw(&seed, 2) == 0 ? absent : *state,
                               NULL);
        }
    }
    struct gathered all = gather(*state, (struct series_key){.name = "x", .site = "a"}, 0);
    assert_int_equal(all.count, COUNT);
    for (int i = 0; i < COUNT; i++) {
        assert_true(all.points[i].step == i && all.points[i].value == i);
    }
    free(all.points);
    assert_true(tracker_close(site, NULL) && tracker_close(relay, NULL) &&
                tracker_close(hub, NULL));
}

static void nobody_logs_in_anothers_name(void **state)
{
    struct error err;
    struct feed_message message;
    struct feed_answer answer;
    struct tracker *site = open_tracker(HOME_SITE, *state, NULL);
    struct tracker *relay = open_tracker(HOME_NONE, NULL, NULL);
    tracker_scalar(site, &(struct mark){.name = "x"}, 1);
    ASSERT_OK(feed_compose(site, "b", KIB, FEED_STEADY, &message, &err));
    ASSERT_OK(feed_accept(relay, &sender, message.bytes, message.size, &answer, &err));
    assert_int_equal(feed_need(relay), FEED_NOTHING);
    ASSERT_FAILS(feed_accept(relay, &sender, message.bytes, message.size - 1, &answer, &err),
                 STATUS_INVALID, "cannot read");
    free(message.bytes);
    assert_true(tracker_close(site, NULL) && tracker_close(relay, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_scalar_is_saved_once),
        SCRATCH_TEST(nobody_logs_in_anothers_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
