/* Where a site's reports and blobs go: over a link to a coordinator, or to the site's own peer in
 * this process. Calls block, fail and share threads as those of net/link.h. */
#ifndef ROUNDEL_NODE_SITE_UPLINK_H
#define ROUNDEL_NODE_SITE_UPLINK_H

#include "node/arena.h"
#include "node/peer_site.h"
#include "track/tracker.h"

struct uplink {
    struct link *link; /* One of these two. */
    struct peer_node *peer;
    struct tracker *tracker; /* Borrowed. Its feed goes up the link. May be NULL. */

    uint64_t welcome_version;
    struct intake *partial; /* A fetch that broke off, to go on with. */
};

/* Makes the link to the coordinator or relay that `invite` is for, which must outlive it. */
enum status uplink_dial(struct uplink *uplink, const struct invite *invite, struct error *err);

/* Closes the link or the peer. No call may be running. */
void uplink_close(struct uplink *uplink);

/* The caller frees the answer, which is text. */
enum status uplink_message(struct uplink *uplink, const char *body, char **out_answer,
                           size_t *out_size, struct error *err);

/* The parts of the job that may change when a coordinator restarts. */
struct welcome {
    json_t *config; /* A new reference, or NULL if there is no news. */
    int64_t give_up_ms;
};

enum status uplink_welcome(struct uplink *uplink, struct welcome *out, struct error *err);

/* Takes any memory that it needs from `arena`, with `reuse`. */
enum status uplink_get(struct uplink *uplink, const struct blob_ref *ref, struct arena *arena,
                       bool reuse, struct blob **out, struct error *err);
enum status uplink_put(struct uplink *uplink, const struct result *result, struct blob *blob,
                       struct error *err);

void uplink_cancel(struct uplink *uplink, enum lane lane);
void uplink_resume(struct uplink *uplink, enum lane lane);

/* After a call has given `status`: whether trying again cannot help. */
bool uplink_is_lost(struct uplink *uplink, enum status status);

#endif
