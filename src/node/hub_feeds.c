/* What sites log: a coordinator saves it, and a relay holds it for its own courier. */
#include <string.h>

#include "node/hub_state.h"
#include "track/feed.h"

enum { LOOK_EVERY_MS = 10 };

enum status hub_open_tracker(struct hub *hub, struct error *err)
{
    struct tracker_options options = {.home = hub->relay != NULL ? HOME_NONE : HOME_OWNED,
                                      .dir = hub->dir,
                                      .feeds = hub->relay != NULL,
                                      .complaints = {hub_log, hub}};
    return tracker_open(&options, &hub->tracker, err);
}

struct speaker {
    const char *name;
    json_t *below; /* A relay's: the names that it may speak for. */
};

static bool speaks_for(void *context, const char *site)
{
    const struct speaker *speaker = context;
    return strcmp(site, speaker->name) == 0 || json_object_get(speaker->below, site) != NULL;
}

void hub_take_feed(struct hub *hub, const struct caller *caller, const char *body, size_t size,
                   struct reply *reply)
{
    struct error err;
    struct feed_answer answer;
    struct speaker speaker = {caller->name, NULL};
    uint32_t site;
    pthread_mutex_lock(&hub->lock);
    enum status status = hub_enrol(hub, caller->name, &site, &err);
    if (status == STATUS_OK) {
        struct slot *slot = &hub->slots[site];
        slot->fed_ms = feed_is_last(body, size) ? 0 : clock_now_ms();
        speaker.below = json_incref(json_object_get(slot->invites, "names"));
    }
    pthread_mutex_unlock(&hub->lock);
    if (status == STATUS_OK) {
        status = feed_accept(hub->tracker, &(struct feed_sender){speaks_for, &speaker}, body, size,
                             &answer, &err);
    }
    json_decref(speaker.below);
    if (status == STATUS_OK) {
        reply_send(reply, (const char *)&answer, sizeof answer);
    } else {
        reply_fail(reply, status, &err);
    }
}

/* With the lock. Only a site that has taken its leave is about to finish. */
static bool expects_more(const struct hub *hub, int64_t since_ms)
{
    for (uint32_t site = 0; site < hub->slot_count; site++) {
        const struct slot *slot = &hub->slots[site];
        int64_t heard_ms = slot->fed_ms > since_ms ? slot->fed_ms : since_ms;
        if (slot->fed_ms != 0 && slot->alive_until_ms == 0 &&
            clock_now_ms() < heard_ms + LIMIT_TRACK_FLUSH_MS) {
            return true;
        }
    }
    return false;
}

void hub_await_feeds(struct hub *hub)
{
    int64_t since_ms = clock_now_ms();
    pthread_mutex_lock(&hub->lock);
    while (hub->ended && hub->end_state != RUN_FAILED && expects_more(hub, since_ms) &&
           clock_now_ms() < since_ms + LIMIT_TRACK_CLOSE_MS) {
        pthread_mutex_unlock(&hub->lock);
        clock_sleep_ms(LOOK_EVERY_MS);
        pthread_mutex_lock(&hub->lock);
    }
    for (uint32_t site = 0; site < hub->slot_count; site++) {
        hub->slots[site].fed_ms = 0;
    }
    pthread_mutex_unlock(&hub->lock);
}
