/* Carries the scalars that a site logs to the coordinator, through any relays. The sender keeps
 * each until it is on the coordinator's disk, and the coordinator saves each once; so either may
 * be cut off or restarted at any moment. docs/protocol.md gives the messages. */
#ifndef ROUNDEL_TRACK_FEED_H
#define ROUNDEL_TRACK_FEED_H

#include <stddef.h>

#include "track/tracker.h"

/* Sending, for a tracker with `feeds`. One thread at a time. */

enum feed_need { FEED_NOTHING, FEED_CONFIRMATION, FEED_SENDING };

enum feed_need feed_need(struct tracker *tracker);

/* These numbers are sent. */
enum feed_mood {
    FEED_STEADY,
    FEED_URGENT, /* The sender waits to end, so save at once. */
    FEED_LAST,   /* No more will come. */
};

struct feed_message {
    char *bytes; /* The caller frees them. */
    size_t size;
    uint64_t end; /* Of what it carries, in the sender's queue. */
};

/* A message with about `budget_bytes` at most, or with nothing but the question what is saved. */
enum status feed_compose(struct tracker *tracker, const char *site, size_t budget_bytes,
                         enum feed_mood mood, struct feed_message *out, struct error *err);

/* Takes the answer to `message`. STATUS_BUSY if the receiver has not taken the message. */
enum status feed_hear(struct tracker *tracker, const struct feed_message *message,
                      const void *bytes, size_t size, struct error *err);

/* Receiving, for HOME_OWNED and HOME_NONE. Any thread; it never waits for the disk. */

bool feed_is_message(const void *bytes, size_t size);
bool feed_is_last(const void *bytes, size_t size);

struct feed_answer {
    uint64_t receiver; /* Tells one process from the next. */
    uint64_t taken;    /* 0 or 1. */
    uint64_t ticket;   /* All that it has taken is safe once `saved` has reached this. */
    uint64_t saved;
};

struct feed_sender {
    bool (*speaks_for)(void *context, const char *site);
    void *context;
};

/* STATUS_INVALID for anything that a well-behaved sender would not have written. Batches of sites
 * that the sender does not speak for are passed over. */
enum status feed_accept(struct tracker *tracker, const struct feed_sender *sender,
                        const void *bytes, size_t size, struct feed_answer *out, struct error *err);

#endif
