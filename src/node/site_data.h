/* Which examples a site trains and evaluates on, as its job says. Any thread. */
#ifndef ROUNDEL_NODE_SITE_DATA_H
#define ROUNDEL_NODE_SITE_DATA_H

#include "data/shares.h"
#include "job/job.h"

struct site_data {
    struct dataset *train; /* Under a partition it can be empty. */
    struct dataset *test;  /* NULL if there is nothing to evaluate on. */
};

/* Reads the data of the site `name` for a job with layers. `test_path` may be NULL.
 *
 * Where the job has a partition, site-K takes part K - 1 of the training data and an even share of
 * the test data, so that the sites' weighted mean is the figure on all of it. A site with another
 * name takes the whole file, and says so.
 *
 * The evaluation data is the first of: `test_path`, the job's `holdout` of the site's own examples,
 * and the test part found beside the training data. */
enum status site_data_load(const struct job *job, const char *path, const char *test_path,
                           const char *name, const struct logger *logger, struct site_data *out,
                           struct error *err);
void site_data_clear(struct site_data *data); /* All zero is fine. */

/* Part `index`, counted from 0, of the job's partition of the data at `path`, ascending. The job
 * need not have layers. Without a partition it gives NULL and 0. A map needs no `path`. The
 * caller frees `*out`. */
enum status site_data_indices(const struct job *job, const char *path, uint32_t index,
                              uint32_t **out, size_t *out_count, struct error *err);

/* Finds, before anything is made, what would stop the sites of `roundel run`: reads every file that
 * the job names, fits the network, tries the partition, and checks that the files agree in columns
 * and shape and that `best` has something to go by. Fine for a job that names no data. If
 * the run in `dir` has a model, the files must suit that too; `dir` may be NULL. Not for the run's
 * owner. */
enum status site_data_check(const struct job *job, const char *dir, const struct logger *logger,
                            struct error *err);

/* A job's data, read once for all the clients of a simulation. Immutable; any thread. */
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
