/* A site's way to the node that its invite names, or a peer's way to another: send a message, put
 * a blob, get a blob.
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

#include "net/service.h"

struct link;

enum lane { LANE_MESSAGES, LANE_BLOBS, LANE_COUNT };

/* Dials nobody yet. `invite` must outlive the link. */
enum status link_create(const struct invite *invite, struct link **out, struct error *err);

/* Whom a peer's link is to. */
struct link_target {
    const char *address; /* As address_parse takes it. */
    const char *name;    /* Or NULL for any peer of the run but this one. */
    /* Optional. Asked before the link says who it is, and again before every request, on the
     * calling thread and with no lock held: STATUS_REFUSED if that invite is barred. */
    enum status (*admit)(void *context, const struct caller *peer, struct error *err);
    void *context;
    bool is_relay; /* Only the wording of failures differs. */
};

/* Like link_create, to a peer's server; the strings are copied. Whoever is false, barred or of
 * another name is only STATUS_UNREACHABLE, and is told nothing. So STATUS_REFUSED and
 * STATUS_SUPERSEDED are always the word of a genuine peer. The link follows a peer that is invited
 * again or loses its folder.
 *
 * A timeout counts anew for each step of joining, and not while other links are joining.
 *
 * To a server, each link that joins is a process, and supersedes the one before it. So use one at
 * a time for each peer. */
enum status link_create_to(const struct invite *invite, const struct link_target *target,
                           struct link **out, struct error *err);

/* Later requests go to this address, from the same instance. Any thread, also during calls. */
enum status link_move(struct link *link, const char *address, struct error *err);

/* Finds out which peer is at the address, on the lane for messages. It neither joins nor says who
 * asks, so it disturbs no other link. `out->instance` is 0. */
enum status link_identify(struct link *link, int64_t timeout_ms, struct caller *out,
                          struct error *err);

/* The peer that the link last joined; false if there is none. Any thread. */
bool link_reached(struct link *link, struct caller *out);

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
