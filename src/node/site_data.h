/* Which examples a site trains and evaluates on, as its job says. Any thread. */
#ifndef ROUNDEL_NODE_SITE_DATA_H
#define ROUNDEL_NODE_SITE_DATA_H

#include "data/dataset.h"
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

#endif
