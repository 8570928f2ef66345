/* The steps by which site_data.c reads and splits examples. site_pool.c and site_survey.c take the
 * same ones, so that they find what a site would. What a failed step has filled in is still the
 * caller's to free. */
#ifndef ROUNDEL_NODE_SITE_DATA_PRIVATE_H
#define ROUNDEL_NODE_SITE_DATA_PRIVATE_H

#include "data/shares.h"
#include "node/site_data.h"

static inline bool examples_are_split(const struct job *job)
{
    return job->data.partition.kind != PARTITION_NONE;
}

/* With `like`, reads evaluation data, which must have its columns and shape. */
enum status examples_read(const struct job *job, const char *path, const struct dataset *like,
                          const struct logger *logger, struct dataset **out, struct error *err);

void examples_warn_of_large_targets(const struct dataset *data, const char *path,
                                    const struct logger *logger);

/* The file to evaluate on, or NULL if the examples are held out or there are none. */
const char *examples_test_source(const struct job *job, const char *path, const char *test_path);

/* Reads the training data and that file. Holds nothing out. */
enum status examples_read_whole(const struct job *job, const char *path, const char *test_path,
                                const struct logger *logger, struct site_data *out,
                                struct error *err);

/* By the job's partition. */
enum status examples_split(const struct job *job, const struct dataset *data,
                           const struct logger *logger, struct shares **out, struct error *err);

/* Likewise, after reading `path` into `*out_data`, which starts as NULL. A map needs neither. */
enum status examples_split_file(const struct job *job, const char *path,
                                const struct logger *logger, struct dataset **out_data,
                                struct shares **out, struct error *err);

/* Ascending. The caller frees `*out`. */
enum status examples_list_part(const struct shares *shares, uint32_t index, uint32_t **out,
                               size_t *out_count, struct error *err);

/* Copies one site's examples, or all without `shares`. If `whole` has no test data, the site gets
 * the job's holdout of its own. */
enum status examples_take_part(const struct job *job, const struct site_data *whole,
                               const struct shares *shares, uint32_t part, struct site_data *out,
                               struct error *err);

#endif
