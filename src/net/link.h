/* A site's way to the node that its invite names: send a message, put a blob, get a blob.
 *
 * Calls block. Messages and blobs use separate connections, so one thread may send messages while
 * another moves blobs. Any call joins first if the link has no live session. Failures:
 *   STATUS_UNREACHABLE  names the address and the cause; try again later
 *   STATUS_REFUSED      the invite is not good here, or the other end is not this run; final
 *   STATUS_SUPERSEDED   a newer process has the name; final
 *   STATUS_NOT_FOUND    the other end does not have, or does not want, this blob
 *   STATUS_CANCELLED    see link_cancel
 * and whatever the service or the intake fails with. Once a link has joined, finding somebody else
 * at the address is only STATUS_UNREACHABLE. A message may be delivered more than once. */
#ifndef ROUNDEL_NET_LINK_H
#define ROUNDEL_NET_LINK_H

#include "net/intake.h"
#include "net/invite.h"

struct link;

enum lane { LANE_MESSAGES, LANE_BLOBS, LANE_COUNT };

/* Dials nobody yet. `invite` must outlive the link. */
enum status link_create(const struct invite *invite, struct link **out, struct error *err);
void link_destroy(struct link *link); /* NULL is fine. No call may be running. */

/* One request and its answer, which the caller frees and which ends in a NUL. */
enum status link_message(struct link *link, const char *body, size_t size, int64_t timeout_ms,
                         char **out_answer, size_t *out_size, struct error *err);

/* The welcome of the current session, which the caller frees, if it is newer than `*version`; else
 * NULL. Start with a version of 0. Any thread. */
enum status link_welcome(struct link *link, uint64_t *version, char **out, struct error *err);

/* Each moves what the other side still lacks, in ranges, and fails once the transfer stalls. Call
 * it again to resume. */
enum status link_get(struct link *link, struct intake *intake, struct error *err);
enum status link_put(struct link *link, const struct blob *blob, struct error *err);

/* Any thread. Makes the lane's running call, and all later ones, return STATUS_CANCELLED at once,
 * until link_resume. */
void link_cancel(struct link *link, enum lane lane);
void link_resume(struct link *link, enum lane lane);

#endif
