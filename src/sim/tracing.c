#include "sim/tracing.h"

#include "track/timeline.h"

struct timeline *tracing_open(const char *dir, int64_t now_ms)
{
    struct timeline *timeline = timeline_open(dir);
    timeline_add(timeline, (struct moment){.kind = MOMENT_SIMULATED_START, .at_ms = now_ms});
    return timeline;
}

void tracing_add_engagement(struct timeline *timeline, const struct engagement *engagement,
                            struct workday day, bool offline, int64_t now_ms)
{
    char name[NAME_SIZE];
    const struct {
        enum site_state state;
        int64_t after_ms;
    } stages[] = {{SITE_FETCHING, 0},
                  {SITE_TRAINING, day.fetch_ms},
                  {SITE_SENDING, day.total_ms - day.send_ms}};
    struct moment moment = {.kind = MOMENT_SITE, .site = client_name(engagement->client, name)};
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        moment.state = stages[i].state;
        moment.at_ms = engagement->asked_ms + stages[i].after_ms;
        if (moment.at_ms < now_ms) {
            timeline_add(timeline, moment);
        }
    }
    moment.state = offline ? SITE_GONE : SITE_IDLE;
    moment.at_ms = now_ms;
    timeline_add(timeline, moment);
}

void tracing_add_round(struct timeline *timeline, uint32_t round, int64_t now_ms)
{
    timeline_add(timeline, (struct moment){.kind = MOMENT_ROUND, .at_ms = now_ms, .round = round});
}

void tracing_flush(struct timeline *timeline, int64_t now_ms)
{
    if (timeline_flush(timeline)) {
        timeline_add(timeline, (struct moment){.kind = MOMENT_SIMULATED_START, .at_ms = now_ms});
    }
}

void tracing_close(struct timeline *timeline, bool flush, int64_t now_ms)
{
    timeline_add(timeline, (struct moment){.kind = MOMENT_END, .at_ms = now_ms});
    if (flush) {
        (void)timeline_flush(timeline);
    }
    timeline_close(timeline);
}
