#include "node/watch.h"

#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "track/timeline.h"

static const enum site_state states[ACTIVITY_COUNT] = {
    [ACTIVITY_IDLE] = SITE_IDLE,           [ACTIVITY_FETCHING] = SITE_FETCHING,
    [ACTIVITY_ELSEWHERE] = SITE_ELSEWHERE, [ACTIVITY_EVALUATING] = SITE_EVALUATING,
    [ACTIVITY_TRAINING] = SITE_TRAINING,   [ACTIVITY_SENDING] = SITE_SENDING,
    [ACTIVITY_STALLED] = SITE_STALLED};

struct watched {
    char name[NAME_SIZE];
    enum site_state state; /* SITE_STATE_COUNT at first. */
    int64_t since_ms;
    int64_t heard_ms;
    uint64_t sequence;
};

struct watch {
    struct timeline *timeline;
    int64_t
        epoch_ms; /* Added to the monotonic clock, so that no change of the date bends a span. */
    pthread_mutex_t lock;
    int64_t opened_ms;
    json_t *numbers; /* By name. */
    struct watched *sites;
    size_t count;
    size_t capacity;
};

static int64_t now_of(const struct watch *watch)
{
    return watch->epoch_ms + clock_now_ms();
}

struct watch *watch_open(const char *dir)
{
    struct watch *watch = calloc(1, sizeof *watch);
    if (watch == NULL) {
        return NULL;
    }
    watch->timeline = timeline_open(dir);
    watch->epoch_ms = (int64_t)(clock_wall_s() * 1000) - clock_now_ms();
    watch->opened_ms = now_of(watch);
    watch->numbers = json_object();
    pthread_mutex_init(&watch->lock, NULL);
    timeline_add(watch->timeline, (struct moment){.kind = MOMENT_START, .at_ms = watch->opened_ms});
    return watch;
}

static struct watched *find_or_add(struct watch *watch, const char *name)
{
    const json_t *number = json_object_get(watch->numbers, name);
    if (number != NULL) {
        return &watch->sites[json_integer_value(number)];
    }
    if (!array_reserve(&watch->sites, &watch->capacity, watch->count + 1, sizeof *watch->sites) ||
        json_object_set_new(watch->numbers, name, json_integer((json_int_t)watch->count)) != 0) {
        return NULL;
    }
    struct watched *site = &watch->sites[watch->count++];
    *site = (struct watched){.state = SITE_STATE_COUNT, .since_ms = watch->opened_ms};
    text_copy(site->name, sizeof site->name, name);
    return site;
}

static void state_again(struct watch *watch, const struct watched *site)
{
    timeline_add(watch->timeline, (struct moment){.kind = MOMENT_SITE,
                                                  .at_ms = site->since_ms,
                                                  .site = site->name,
                                                  .state = site->state});
}

static void change(struct watch *watch, struct watched *site, enum site_state state, int64_t at_ms)
{
    if (state != site->state) {
        site->state = state;
        site->since_ms = at_ms > site->since_ms ? at_ms : site->since_ms;
        state_again(watch, site);
    }
}

static void take_report(struct watch *watch, struct watched *site, const struct report *report)
{
    for (size_t i = 0; report->sequence != site->sequence && i < report->shifts.count; i++) {
        const struct shift *shift = &report->shifts.items[i];
        change(watch, site, states[shift->activity], site->heard_ms - shift->ago_ms);
    }
    site->sequence = report->sequence;
    enum site_state parting = report->farewell == FAREWELL_DONE ? SITE_DONE : SITE_GONE;
    change(watch, site, report->farewell == FAREWELL_NONE ? states[report->activity] : parting,
           site->heard_ms);
}

void watch_hear(struct watch *watch, const char *name, const struct report *report)
{
    if (watch == NULL) {
        return;
    }
    pthread_mutex_lock(&watch->lock);
    struct watched *site = find_or_add(watch, name);
    if (site != NULL) {
        site->heard_ms = now_of(watch);
        if (report != NULL) {
            take_report(watch, site, report);
        } else {
            change(watch, site, SITE_ALIVE, site->heard_ms);
        }
    }
    pthread_mutex_unlock(&watch->lock);
}

void watch_lose(struct watch *watch, const char *name, bool in_good_order)
{
    if (watch == NULL) {
        return;
    }
    pthread_mutex_lock(&watch->lock);
    struct watched *site = find_or_add(watch, name);
    if (site != NULL && site->state != SITE_DONE) {
        change(watch, site, in_good_order ? SITE_DONE : SITE_GONE, now_of(watch));
    }
    pthread_mutex_unlock(&watch->lock);
}

void watch_commit(struct watch *watch, uint32_t round)
{
    if (watch != NULL) {
        timeline_add(watch->timeline,
                     (struct moment){.kind = MOMENT_ROUND, .at_ms = now_of(watch), .round = round});
    }
}

void watch_tick(struct watch *watch)
{
    if (watch == NULL) {
        return;
    }
    bool anew = timeline_flush(watch->timeline);
    pthread_mutex_lock(&watch->lock);
    int64_t now_ms = now_of(watch);
    for (size_t i = 0; i < watch->count; i++) {
        struct watched *site = &watch->sites[i];
        /* The more peers a swarm has, the more seldom they call each other. */
        int64_t slack_ms = site->state == SITE_ALIVE ? (int64_t)watch->count * HEARTBEAT_MS / 4 : 0;
        if (site->state < SITE_SILENT && now_ms - site->heard_ms > SILENCE_MS + slack_ms) {
            change(watch, site, SITE_SILENT, site->heard_ms);
        } else if (anew) {
            state_again(watch, site);
        }
    }
    pthread_mutex_unlock(&watch->lock);
}

void watch_close(struct watch *watch, bool folder_lost)
{
    if (watch == NULL) {
        return;
    }
    if (!folder_lost) {
        timeline_add(watch->timeline, (struct moment){.kind = MOMENT_END, .at_ms = now_of(watch)});
        (void)timeline_flush(watch->timeline);
    }
    timeline_close(watch->timeline);
    pthread_mutex_destroy(&watch->lock);
    json_decref(watch->numbers);
    free(watch->sites);
    free(watch);
}
