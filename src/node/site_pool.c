#include "node/site_pool.h"

#include <assert.h>
#include <stdlib.h>

#include "base/site_name.h"
#include "node/site_data_private.h"

struct site_pool {
    const struct job *job;
    struct site_data whole; /* For a script, at most the labels matter. */
    struct shares *shares;  /* NULL without a partition. */
    bool test_is_central;   /* The clients have no share of it, but their holdouts. */
};

static enum status fill_pool(struct site_pool *pool, const struct logger *logger, struct error *err)
{
    const struct job *job = pool->job;
    const char *path = job->data_path_count > 0 ? job->data_paths[0] : NULL;
    if (job->network.layer_count == 0 || path == NULL) {
        return examples_are_split(job)
                   ? examples_split_file(job, path, logger, &pool->whole.train, &pool->shares, err)
                   : STATUS_OK;
    }
    const char *test_path = job->test_path_count > 0 ? job->test_paths[0] : NULL;
    pool->test_is_central = job->simulation.evaluate == EVALUATE_BOTH && job->data.holdout > 0;
    if (pool->test_is_central && test_path == NULL && dataset_has_test_part(path)) {
        test_path = path;
    }
    TRY(examples_read_whole(job, path, test_path, logger, &pool->whole, err));
    return examples_are_split(job)
               ? examples_split(job, pool->whole.train, logger, &pool->shares, err)
               : STATUS_OK;
}

enum status site_pool_create(const struct job *job, const struct logger *logger,
                             struct site_pool **out, struct error *err)
{
    struct site_pool *pool = calloc(1, sizeof *pool);
    if (pool == NULL) {
        return FAIL_MEMORY(err);
    }
    pool->job = job;
    enum status status = fill_pool(pool, logger, err);
    if (status != STATUS_OK) {
        site_pool_destroy(pool);
        return status;
    }
    *out = pool;
    return STATUS_OK;
}

void site_pool_destroy(struct site_pool *pool)
{
    if (pool != NULL) {
        site_data_clear(&pool->whole);
        shares_destroy(pool->shares);
        free(pool);
    }
}

size_t site_pool_size(const struct site_pool *pool, uint32_t index)
{
    if (pool->shares != NULL) {
        return shares_size(pool->shares, index);
    }
    return pool->whole.train != NULL ? pool->whole.train->count : 0;
}

uint32_t site_pool_origin(const struct site_pool *pool, uint32_t index)
{
    return pool->shares != NULL ? shares_origin(pool->shares, index) : index;
}

const struct site_data *site_pool_whole(const struct site_pool *pool)
{
    return &pool->whole;
}

const struct shares *site_pool_shares(const struct site_pool *pool)
{
    return pool->shares;
}

enum status site_pool_indices(const struct site_pool *pool, uint32_t index, uint32_t **out,
                              size_t *out_count, struct error *err)
{
    *out = NULL;
    *out_count = 0;
    return pool->shares != NULL ? examples_list_part(pool->shares, index, out, out_count, err)
                                : STATUS_OK;
}

enum status site_pool_load(const struct site_pool *pool, uint32_t index, struct site_data *out,
                           struct error *err)
{
    const struct job *job = pool->job;
    assert(job->network.layer_count > 0 && job->data_path_count > 0);
    if (job->data_path_count > 1 || job->test_path_count > 1) {
        char name[NAME_SIZE];
        site_name_of(index, name);
        const char *test_path = job->test_path_count > 0 && !pool->test_is_central
                                    ? job->test_paths[index % job->test_path_count]
                                    : NULL;
        return site_data_load(job, job->data_paths[index % job->data_path_count], test_path, name,
                              &(struct logger){0}, out, err);
    }
    *out = (struct site_data){0};
    struct site_data shared = {pool->whole.train, pool->test_is_central ? NULL : pool->whole.test};
    enum status status = examples_take_part(job, &shared, pool->shares, index, out, err);
    if (status != STATUS_OK) {
        site_data_clear(out);
    }
    return status;
}
