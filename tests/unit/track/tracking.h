/* Opening trackers and reading back what they kept. */
#ifndef ROUNDEL_TESTS_TRACKING_H
#define ROUNDEL_TESTS_TRACKING_H

#include "base/array.h"
#include "support.h"
#include "track/series.h"
#include "track/tracker.h"

static inline void count_warning(void *count, enum log_level level, const char *site,
                                 const char *line)
{
    (void)site;
    (void)line;
    if (count != NULL && level == LOG_WARNING) {
        ++*(size_t *)count;
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the logger counts in it. */
static inline struct tracker *open_tracker(enum tracker_home home, const char *dir,
                                           size_t *warnings)
{
    struct error err;
    struct tracker *tracker;
    struct tracker_options options = {.home = home,
                                      .dir = dir,
                                      .label.name = "test",
                                      .feeds = home == HOME_SITE || home == HOME_NONE,
                                      .complaints = {count_warning, warnings}};
    ASSERT_OK(tracker_open(&options, &tracker, &err));
    return tracker;
}

struct gathered {
    struct point *points;
    size_t count;
    size_t capacity;
};

static inline enum status gather_points(void *context, const struct point *points, size_t count,
                                        struct error *err)
{
    struct gathered *all = context;
    if (!array_reserve(&all->points, &all->capacity, all->count + count, sizeof *points)) {
        return FAIL_MEMORY(err);
    }
    memcpy(all->points + all->count, points, count * sizeof *points);
    all->count += count;
    return STATUS_OK;
}

static inline struct gathered gather(const char *dir, struct series_key key, uint64_t skip)
{
    struct error err;
    struct gathered all = {0};
    ASSERT_OK(series_points(dir, &key, skip, gather_points, &all, &err));
    REQUIRE(all.points != NULL, "%s has no points", key.name);
    return all;
}

#endif
