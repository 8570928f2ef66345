#include "track/feed.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "track/tracker_state.h"

#define MAGIC "logged1"
#define POSITION_MAX (INT64_C(1) << 60)
#define DROPS_MAX (INT64_C(1) << 40)

struct opening {
    char magic[sizeof MAGIC];
    uint64_t receiver; /* That holds what was sent before; 0 if all of that is safe. */
    uint64_t mood;
};

enum feed_need feed_need(struct tracker *tracker)
{
    if (tracker->feed.sent < tracker->outbound.end || tracker->outbound.dropped > 0) {
        return FEED_SENDING;
    }
    return queue_is_empty(&tracker->outbound) ? FEED_NOTHING : FEED_CONFIRMATION;
}

/* The first entries of `all` that fit, and with `eager` the first in any case. */
static struct piece cut(struct piece all, size_t budget_bytes, bool eager)
{
    size_t size = 0;
    struct piece rest = all;
    for (struct entry entry; entry_take(&rest, &entry); eager = false) {
        if (!eager && all.size - rest.size > budget_bytes) {
            break;
        }
        size = all.size - rest.size;
    }
    return (struct piece){all.bytes, size};
}

enum status feed_compose(struct tracker *tracker, const char *site, size_t budget_bytes,
                         enum feed_mood mood, struct feed_message *out, struct error *err)
{
    const struct feed_state *feed = &tracker->feed;
    bool relays = tracker->home == HOME_NONE;
    char id[2 * sizeof tracker->id + 1];
    hex_format(&tracker->id, sizeof tracker->id, id);
    queue_append_drops(&tracker->outbound);
    *out = (struct feed_message){malloc(LIMIT_FEED_BYTES), sizeof(struct opening), feed->sent};
    if (out->bytes == NULL) {
        return FAIL_MEMORY(err);
    }
    struct opening opening = {MAGIC, feed->sent > tracker->outbound.start ? feed->receiver : 0,
                              mood};
    memcpy(out->bytes, &opening, sizeof opening);
    budget_bytes = budget_bytes < LIMIT_FEED_BYTES ? budget_bytes : LIMIT_FEED_BYTES;
    for (;;) {
        struct entry batch = {
            .kind = ENTRY_BATCH, .name = id, .site = site, .point.step = (int64_t)out->end};
        size_t used = out->size + (relays ? 0 : entry_size(&batch));
        batch.body = cut(queue_peek(&tracker->outbound, out->end),
                         used < budget_bytes ? budget_bytes - used : 0, out->end == feed->sent);
        if (batch.body.size == 0) {
            return STATUS_OK;
        }
        if (relays) {
            memcpy(out->bytes + out->size, batch.body.bytes, batch.body.size);
        } else {
            entry_write(&batch, out->bytes + out->size);
        }
        out->size = used + batch.body.size;
        out->end += batch.body.size;
    }
}

enum status feed_hear(struct tracker *tracker, const struct feed_message *message,
                      const void *bytes, size_t size, struct error *err)
{
    struct feed_state *feed = &tracker->feed;
    struct queue *queue = &tracker->outbound;
    struct feed_answer answer;
    if (size < sizeof answer) {
        return FAIL(err, STATUS_FAILED, "cannot read the answer to a batch of metrics");
    }
    memcpy(&answer, bytes, sizeof answer);
    if (answer.receiver != feed->receiver) {
        bool outstanding = feed->sent > queue->start;
        struct feed_claim safe = {queue->start, 0};
        *feed = (struct feed_state){queue->start, answer.receiver, safe, safe};
        if (outstanding) {
            return STATUS_OK; /* What the old one had not saved goes again. */
        }
    }
    if (answer.taken != 0 && message->end > feed->sent) {
        feed->sent = message->end;
        feed->newest = (struct feed_claim){message->end, answer.ticket};
    }
    /* Two claims are enough: the older stays put until it is met, so some claim always will be. */
    if (answer.saved >= feed->oldest.ticket) {
        queue_release(queue,
                      (answer.saved >= feed->newest.ticket ? feed->newest : feed->oldest).position);
        feed->oldest = feed->newest;
    }
    return answer.taken != 0 ? STATUS_OK : FAIL(err, STATUS_BUSY, "there is no room for metrics");
}

bool feed_is_message(const void *bytes, size_t size)
{
    return size >= sizeof(struct opening) && memcmp(bytes, MAGIC, sizeof MAGIC) == 0;
}

bool feed_is_last(const void *bytes, size_t size)
{
    struct opening opening = {0};
    memcpy(&opening, bytes, size < sizeof opening ? size : sizeof opening);
    return opening.mood == FEED_LAST;
}

static bool is_sound_value(const struct entry *entry)
{
    if (entry->kind == ENTRY_DROPPED) {
        return entry->point.step > 0 && entry->point.step <= DROPS_MAX;
    }
    return entry->kind == VALUE_SCALAR && entry->body.size == 0 &&
           entry_name_is_valid(entry->name) && isfinite(entry->point.time_s) &&
           isnan(entry->point.simulated_s);
}

static bool is_sound(struct piece batches)
{
    for (struct entry batch; entry_take(&batches, &batch);) {
        uint64_t id;
        bool sound = batch.kind == ENTRY_BATCH && name_is_valid(batch.site) &&
                     hex_parse(batch.name, &id, sizeof id) && batch.point.step >= 0 &&
                     batch.point.step <= POSITION_MAX;
        for (struct entry entry; sound && entry_take(&batch.body, &entry);) {
            sound = is_sound_value(&entry);
        }
        if (!sound || batch.body.size > 0) {
            return false;
        }
    }
    return batches.size == 0;
}

enum status feed_accept(struct tracker *tracker, const struct feed_sender *sender,
                        const void *bytes, size_t size, struct feed_answer *out, struct error *err)
{
    struct opening opening;
    if (!feed_is_message(bytes, size) || size > LIMIT_FEED_BYTES ||
        !is_sound((struct piece){(const char *)bytes + sizeof opening, size - sizeof opening})) {
        return FAIL(err, STATUS_INVALID, "cannot read a batch of metrics");
    }
    memcpy(&opening, bytes, sizeof opening);
    struct piece batches = {(const char *)bytes + sizeof opening, size - sizeof opening};
    struct queue *queue = tracker->home == HOME_NONE ? &tracker->outbound : &tracker->queue;
    /* Taking what follows a batch that an earlier process has lost would leave a gap. */
    bool taken = opening.receiver == 0 || opening.receiver == tracker->id;
    for (struct entry batch; taken && entry_take(&batches, &batch);) {
        taken = !sender->speaks_for(sender->context, batch.site) ||
                queue_append(queue, &batch, LIMIT_TRACK_QUEUE_BYTES);
    }
    if (tracker->home != HOME_NONE && !queue_is_empty(queue)) {
        tracker_wake(tracker, opening.mood != FEED_STEADY);
    }
    *out = (struct feed_answer){tracker->id, taken, queue->end, queue->start};
    tracker_deliver(tracker);
    return STATUS_OK;
}
