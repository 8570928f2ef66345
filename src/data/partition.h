/* Splitting one data set among sites, to try things on one machine. Any thread. */
#ifndef ROUNDEL_DATA_PARTITION_H
#define ROUNDEL_DATA_PARTITION_H

#include "base/error.h"
#include "data/spec.h"

/* Part p is indices[starts[p]] up to, but without, indices[starts[p + 1]], ascending. */
struct partition {
    uint32_t parts;
    size_t *starts;
    uint32_t *indices;
};

/* `labels` has `count` class numbers, or is NULL, which the label-based kinds refuse. The same
 * arguments always give the same parts. */
enum status partition_create(const struct partition_spec *spec, const uint32_t *labels,
                             size_t count, uint32_t parts, uint64_t seed, struct partition **out,
                             struct error *err);
void partition_destroy(struct partition *partition); /* NULL is fine. */

#endif
