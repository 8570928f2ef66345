/* Which examples each site or client has, under any partition. Immutable; any thread.
 *
 * Where the partition gives sizes, a client's examples are drawn only when they are asked for, so a
 * client costs nothing until then. */
#ifndef ROUNDEL_DATA_SHARES_H
#define ROUNDEL_DATA_SHARES_H

#include "data/client_list.h"
#include "data/dataset.h"

struct shares;

/* `data` may be NULL for a map. `spec` must outlive the result. `logger` hears of clients that are
 * filtered out or have nothing, and of examples that are used twice. */
enum status shares_create(const struct partition_spec *spec, const struct dataset *data,
                          uint32_t clients, uint64_t seed, const struct logger *logger,
                          struct shares **out, struct error *err);
void shares_destroy(struct shares *shares); /* NULL is fine. */

size_t shares_size(const struct shares *shares, uint32_t client);

/* The client's place, from 0, before the size filters. */
uint32_t shares_origin(const struct shares *shares, uint32_t client);

/* Writes shares_size indices, ascending. */
enum status shares_fill(const struct shares *shares, uint32_t client, uint32_t *out,
                        struct error *err);

/* The partition's file; all zero if it has none. */
const struct client_list *shares_list(const struct shares *shares);

#endif
