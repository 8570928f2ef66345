/* Takes a tracker's feed up a link, in the pauses between reports; see track/feed.h. A message
 * shrinks until it takes only a moment, so that it cannot keep a heartbeat waiting. One thread at a
 * time, which has the link's lane for messages. */
#ifndef ROUNDEL_NODE_COURIER_H
#define ROUNDEL_NODE_COURIER_H

#include "net/link.h"
#include "track/feed.h"

/* Set the first three, and zero the rest. Without a link or a tracker it does nothing. */
struct courier {
    struct link *link;
    struct tracker *tracker;
    const char *name;

    size_t budget_bytes;
    int64_t next_ms;
    bool used;
    bool parted;
    bool shut_out; /* The other end takes no metrics from us. */
};

/* How long until courier_go has something to do, or should look again. */
int64_t courier_wait_ms(const struct courier *courier);

/* True once, for a site that logs. Its farewell lets the coordinator go, which may have restarted
 * since it last heard a message; so one has to come first, to make it wait for the rest. */
bool courier_precedes_farewell(struct courier *courier);

/* One message and its answer. */
void courier_go(struct courier *courier);

/* Delivers what is left, for as long as that makes progress, and says that no more will come. */
void courier_finish(struct courier *courier);

#endif
