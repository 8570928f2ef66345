/* What a transport asks of the node behind it: take a message, take a range, give a range.
 *
 * The transport calls these on its own threads, several at once, and only for callers that have
 * proved their invite. None may wait for long. The status and text of a failure reach the caller.
 */
#ifndef ROUNDEL_NET_SERVICE_H
#define ROUNDEL_NET_SERVICE_H

#include "base/blob.h"
#include "base/tags.h"
#include "base/text.h"
#include "net/intake.h"
#include "net/invite.h"

struct caller {
    char name[NAME_SIZE];
    char invite_id[INVITE_ID_SIZE];
    uint64_t serial;  /* Of the invite. */
    struct tags tags; /* Likewise. */
    /* Given to a process when it first joins, and kept when it joins again. A later process has a
     * higher one. The transport refuses all but a name's highest with STATUS_SUPERSEDED. */
    uint64_t instance;
};

/* The way back to a caller that waits for the answer to its message. */
struct reply {
    /* The transport's. For a failure, the body is its text. */
    void (*finish)(struct reply *reply, enum status status, const char *body, size_t size);
};

/* Exactly one of these, once, from any thread, before the transport is closed. Harmless if the
 * caller has gone. */
void reply_send(struct reply *reply, const char *body, size_t size);
void reply_fail(struct reply *reply, enum status status, const struct error *why);

struct service {
    void *context;

    /* At each join and review: STATUS_REFUSED if the invite has been revoked or replaced. */
    enum status (*admit)(void *context, const struct caller *caller, struct error *err);

    void (*message)(void *context, const struct caller *caller, const char *body, size_t size,
                    struct reply *reply);

    /* A new reference to a blob that this caller may read, or STATUS_NOT_FOUND. */
    enum status (*blob)(void *context, const struct caller *caller, const struct digest *digest,
                        struct blob **out, struct error *err);

    /* A new reference to the intake for a blob that this caller has announced and been asked for,
     * or STATUS_NOT_FOUND. */
    enum status (*intake)(void *context, const struct caller *caller, const struct digest *digest,
                          struct intake **out, struct error *err);

    /* Optional. So many bytes of a blob have come from the caller, or are about to go to it. */
    void (*moving)(void *context, const struct caller *caller, uint64_t in_bytes,
                   uint64_t out_bytes);
};

#endif
