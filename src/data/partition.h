/* Splitting one data set among sites, to try things on one machine. Any thread. */
#ifndef ROUNDEL_DATA_PARTITION_H
#define ROUNDEL_DATA_PARTITION_H

#include "base/error.h"
#include "base/random.h"
#include "data/spec.h"

/* Part p is indices[starts[p]] up to, but without, indices[starts[p + 1]], ascending. */
struct partition {
    uint32_t parts;
    size_t *starts;
    uint32_t *indices;
};

/* `labels` has `count` class numbers, or is NULL, which the label-based kinds refuse. The same
 * arguments always give the same parts, and parts may be empty. */
enum status partition_create(const struct partition_spec *spec, const uint32_t *labels,
                             size_t count, uint32_t parts, uint64_t seed, struct partition **out,
                             struct error *err);

/* For partitions with sizes: a part for each class that occurs, or for `iid` one in all. These
 * parts are shuffled instead of ascending. */
enum status partition_by_class(const struct partition_spec *spec, const uint32_t *labels,
                               size_t count, uint64_t seed, struct partition **out,
                               struct error *err);

/* The logarithm of a Gamma(alpha) draw. */
double partition_log_gamma(struct rng *rng, double alpha);

void partition_destroy(struct partition *partition); /* NULL is fine. */

#endif
