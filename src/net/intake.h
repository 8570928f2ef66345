/* A blob on its way in, from any transport. Ranges count only once they are whole and verified, a
 * transfer resumes after the last such range, and the blob exists only once all of it matches its
 * digest. Counted references; any thread. */
#ifndef ROUNDEL_NET_INTAKE_H
#define ROUNDEL_NET_INTAKE_H

#include "base/blob.h"

struct intake;

struct intake_options {
    /* Where the bytes go: `place.memory`, which is writable and holds `place.ref.size` bytes, or
     * else `place.fd`. `place.release` is called once neither the intake nor its blob is in use,
     * also if intake_create fails. */
    struct blob_parts place;

    /* Optional. Called at most once, on the thread that brought the last range, with a reference to
     * the blob, or with NULL and the reason: STATUS_DAMAGED if good ranges made a wrong whole, or
     * why the bytes could not be stored. Never called after intake_cancel has returned. */
    void (*done)(void *context, struct blob *blob, enum status status, const struct error *why);
    void *context;
};

enum status intake_create(const struct intake_options *options, struct intake **out,
                          struct error *err);
struct intake *intake_retain(struct intake *intake);
void intake_release(struct intake *intake); /* NULL is fine. */

/* Refuses all further bytes with STATUS_NOT_FOUND. */
void intake_cancel(struct intake *intake);

uint64_t intake_verified_bytes(struct intake *intake);

/* A new reference to the blob, or NULL while it is not whole. */
struct blob *intake_blob(struct intake *intake);

#endif
