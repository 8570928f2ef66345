/* A job's data, read once for all the clients of a simulation. Immutable; any thread. */
#ifndef ROUNDEL_NODE_SITE_POOL_H
#define ROUNDEL_NODE_SITE_POOL_H

#include "data/shares.h"
#include "node/site_data.h"

struct site_pool;

/* `job` must outlive the pool. It may be a script's, and need not name any data. */
enum status site_pool_create(const struct job *job, const struct logger *logger,
                             struct site_pool **out, struct error *err);
void site_pool_destroy(struct site_pool *pool); /* NULL is fine. */

/* How many examples client `index`, from 0, has before any are held out; perhaps none. Also 0 for a
 * script's job without a partition. With a path for each site, it is the first one's. */
size_t site_pool_size(const struct site_pool *pool, uint32_t index);

/* The client's place, from 0, before the size filters. FedScale hands out devices by it. */
uint32_t site_pool_origin(const struct site_pool *pool, uint32_t index);

/* As site_data_indices, and as site_data_load for "site-<index + 1>". A client without examples has
 * a `train` with a count of 0. */
enum status site_pool_indices(const struct site_pool *pool, uint32_t index, uint32_t **out,
                              size_t *out_count, struct error *err);
enum status site_pool_load(const struct site_pool *pool, uint32_t index, struct site_data *out,
                           struct error *err);

/* For a job with layers: all examples of the first path, and its test data or NULL. Borrowed. */
const struct site_data *site_pool_whole(const struct site_pool *pool);

/* NULL without a partition. Borrowed. */
const struct shares *site_pool_shares(const struct site_pool *pool);

#endif
