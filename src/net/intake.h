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
     * why the bytes could not be stored. Never called after intake_cancel has returned, so
     * intake_cancel waits for it: do not cancel while holding a lock that `done` takes. */
    void (*done)(void *context, struct blob *blob, enum status status, const struct error *why);
    /* Optional, and only for a file. Is shown whatever is written there, one piece at a time, also
     * of ranges that turn out not to count. Never called after `done` or intake_cancel. */
    void (*glance)(void *context, uint64_t offset, const void *bytes, size_t size);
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

const struct blob_ref *intake_ref(const struct intake *intake);

/* The rest is for transports: one range on its way into an intake. One thread at a time. */
struct inflow;

/* Starts the `size` bytes at `offset`, and takes over from any range that is still open, whose
 * sender may be long gone. `*out` is NULL if the intake does not need this range: it is empty, or
 * does not start at intake_verified_bytes. Fails if the intake was cancelled or has failed. */
enum status inflow_open(struct intake *intake, uint64_t offset, uint64_t size, struct inflow **out,
                        struct error *err);

/* At most the bytes that the range still lacks. STATUS_UNREACHABLE once another has taken over. */
enum status inflow_write(struct inflow *inflow, const void *bytes, size_t size, struct error *err);

/* Once every byte is written: their digest, and, if the sender's is the same, making them count. */
struct digest inflow_digest(const struct inflow *inflow);
enum status inflow_commit(struct inflow *inflow, struct error *err);

void inflow_close(struct inflow *inflow); /* NULL is fine. */

#endif
