/* One blob on its way in from several links at once. Each source is handed a range whenever it is
 * free, so fast ones do more, and a range that is overdue is asked of another as well. Ranges count
 * only once they are whole and verified, and the blob exists only once all of it matches its
 * digest. One thread at a time, except where noted. */
#ifndef ROUNDEL_NET_HARVEST_H
#define ROUNDEL_NET_HARVEST_H

#include "net/link.h"

struct harvest;

/* The bytes go to `place->memory`, which is writable and holds `place->ref.size` bytes, or else to
 * `place->fd`, which is also readable. `place->release` is called once neither the harvest nor its
 * blob is in use, also if this fails. */
enum status harvest_create(const struct blob_parts *place, struct harvest **out, struct error *err);
void harvest_destroy(struct harvest *harvest); /* NULL is fine. */

/* Gets what is still missing, and gives a new reference to the blob. It blocks, and runs a thread
 * and a connection of its own for each of at most LIMIT_SOURCES links at a time, taken in order. So
 * the links' lanes stay free, and link_cancel has no effect. No link may be destroyed meanwhile, or
 * serve two harvests at once.
 *
 * Fails once every source has, with the last one's status and text (STATUS_DAMAGED if its copy is),
 * or at once if the bytes cannot be stored. Call it again, with any sources, to resume. */
enum status harvest_run(struct harvest *harvest, struct link *const *sources, size_t count,
                        struct blob **out, struct error *err);

/* Any thread. Makes the running call, and all later ones, return STATUS_CANCELLED at once, until
 * harvest_resume. What has arrived is kept. */
void harvest_cancel(struct harvest *harvest);
void harvest_resume(struct harvest *harvest);

uint64_t harvest_verified_bytes(struct harvest *harvest); /* Any thread. */

#endif
