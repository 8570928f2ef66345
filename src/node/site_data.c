#include "node/site_data.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/site_name.h"
#include "data/shares.h"
#include "nn/trainer.h"
#include "node/inputs.h"
#include "store/history.h"
#include "store/names.h"

#define NO_PART UINT32_MAX

static bool is_partitioned(const struct job *job)
{
    return job->data.partition.kind != PARTITION_NONE;
}

/* With `like`, reads evaluation data, which must have its columns and shape. */
static enum status read_examples(const struct job *job, const char *path,
                                 const struct dataset *like, const struct logger *logger,
                                 struct dataset **out, struct error *err)
{
    struct data_request request = {
        .path = path,
        .part = like != NULL ? DATA_TEST : DATA_TRAIN,
        .spec = &job->data,
        .answers = job->train.task == TASK_REGRESSION ? ANSWERS_VALUES : ANSWERS_CLASSES,
        .outputs = network_outputs(&job->network),
        .logger = *logger,
    };
    enum partition_kind kind = job->data.partition.kind;
    if (job->network.layer_count == 0 && kind != PARTITION_DIRICHLET && kind != PARTITION_LABELS) {
        request.answers = ANSWERS_NONE; /* A script may predict anything; only the count matters. */
    }
    if (like != NULL) {
        request.columns = like->columns;
    }
    TRY(dataset_read(&request, out, err));
    return like != NULL ? inputs_match(like, "the training data", *out, path, err) : STATUS_OK;
}

/* Replaces `*data` with some of its examples. */
static enum status narrow(struct dataset **data, const uint32_t *indices, size_t count,
                          struct error *err)
{
    struct dataset *some;
    TRY(dataset_select(*data, indices, count, &some, err));
    dataset_destroy(*data);
    *data = some;
    return STATUS_OK;
}

static uint32_t *count_up(size_t first, size_t count)
{
    uint32_t *indices = calloc(count, sizeof *indices);
    for (size_t i = 0; indices != NULL && i < count; i++) {
        indices[i] = (uint32_t)(first + i);
    }
    return indices;
}

/* Leaves `*out` NULL if there are more sites than examples, and this one gets none. */
static enum status select_even_share(const struct job *job, uint32_t part,
                                     const struct dataset *data, struct dataset **out,
                                     struct error *err)
{
    size_t first = (uint64_t)data->count * part / job->rules.sites;
    size_t end = (uint64_t)data->count * (part + 1) / job->rules.sites;
    if (first == end) {
        return STATUS_OK;
    }
    uint32_t *indices = count_up(first, end - first);
    enum status status =
        indices != NULL ? dataset_select(data, indices, end - first, out, err) : FAIL_MEMORY(err);
    free(indices);
    return status;
}

static enum status hold_out(const struct job *job, struct site_data *data, struct error *err)
{
    assert(data->train != NULL);
    size_t count = data->train->count;
    if (count < 2) {
        return STATUS_OK;
    }
    double wanted = round(job->data.holdout * (double)count);
    size_t held = (size_t)fmax(1, fmin(wanted, (double)(count - 1)));
    uint32_t *indices = count_up(0, count);
    if (indices == NULL) {
        return FAIL_MEMORY(err);
    }
    struct rng rng = rng_derive(job->rules.seed, "holdout", 0);
    rng_shuffle(&rng, indices, count);
    enum status status = dataset_select(data->train, indices, held, &data->test, err);
    if (status == STATUS_OK) {
        status = narrow(&data->train, indices + held, count - held, err);
    }
    free(indices);
    return status;
}

/* The file to evaluate on, or NULL if the examples are held out or there are none. */
static const char *test_source(const struct job *job, const char *path, const char *test_path)
{
    if (test_path != NULL || job->data.holdout > 0) {
        return test_path;
    }
    return dataset_has_test_part(path) ? path : NULL;
}

static uint32_t part_of(const struct job *job, const char *name)
{
    uint32_t index;
    return site_name_parse(name, &index) && index < job->rules.sites ? index : NO_PART;
}

static void warn_of_large_targets(const struct dataset *data, const char *path,
                                  const struct logger *logger)
{
    if (trainer_targets_are_large(data, data->target_width)) {
        log_write(logger, LOG_WARNING, NULL,
                  "%s: the values to predict are in the thousands or more, so training may diverge "
                  "or crawl; " LARGE_TARGETS_REMEDY,
                  path);
    }
}

struct site_pool {
    const struct job *job;
    struct site_data whole; /* For a script, at most the labels matter. */
    struct shares *shares;  /* NULL without a partition. */
    bool test_is_central;   /* The clients have no share of it, but their holdouts. */
};

static enum status read_whole(const struct job *job, const char *path, const char *test_path,
                              const struct logger *logger, struct site_data *out, struct error *err)
{
    TRY(read_examples(job, path, NULL, logger, &out->train, err));
    warn_of_large_targets(out->train, path, logger);
    const char *source = test_source(job, path, test_path);
    return source != NULL ? read_examples(job, source, out->train, logger, &out->test, err)
                          : STATUS_OK;
}

static enum status split(const struct job *job, const struct dataset *data,
                         const struct logger *logger, struct shares **out, struct error *err)
{
    return shares_create(&job->data.partition, data, job->rules.sites, job->rules.seed, logger, out,
                         err);
}

/* Without the examples, unless the partition needs them. `path` may be NULL for a map. */
static enum status split_only(struct site_pool *pool, const char *path, const struct logger *logger,
                              struct error *err)
{
    const struct job *job = pool->job;
    if (job->data.partition.kind != PARTITION_MAP) {
        TRY(read_examples(job, path, NULL, logger, &pool->whole.train, err));
    }
    return split(job, pool->whole.train, logger, &pool->shares, err);
}

static void pool_clear(struct site_pool *pool)
{
    site_data_clear(&pool->whole);
    shares_destroy(pool->shares);
}

static enum status fill_pool(struct site_pool *pool, const struct logger *logger, struct error *err)
{
    const struct job *job = pool->job;
    const char *path = job->data_path_count > 0 ? job->data_paths[0] : NULL;
    if (job->network.layer_count == 0 || path == NULL) {
        return is_partitioned(job) ? split_only(pool, path, logger, err) : STATUS_OK;
    }
    const char *test_path = job->test_path_count > 0 ? job->test_paths[0] : NULL;
    pool->test_is_central = job->simulation.evaluate == EVALUATE_BOTH && job->data.holdout > 0;
    if (pool->test_is_central && test_path == NULL && dataset_has_test_part(path)) {
        test_path = path;
    }
    TRY(read_whole(job, path, test_path, logger, &pool->whole, err));
    return is_partitioned(job) ? split(job, pool->whole.train, logger, &pool->shares, err)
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
        pool_clear(pool);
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
    if (pool->shares == NULL) {
        return STATUS_OK;
    }
    size_t count = shares_size(pool->shares, index);
    uint32_t *indices = calloc(count + 1, sizeof *indices);
    enum status status =
        indices != NULL ? shares_fill(pool->shares, index, indices, err) : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        free(indices);
        return status;
    }
    *out = indices;
    *out_count = count;
    return STATUS_OK;
}

static enum status select_all(const struct dataset *data, struct dataset **out, struct error *err)
{
    uint32_t *indices = count_up(0, data->count);
    enum status status =
        indices != NULL ? dataset_select(data, indices, data->count, out, err) : FAIL_MEMORY(err);
    free(indices);
    return status;
}

static enum status take_part(const struct site_pool *pool, uint32_t part, struct site_data *out,
                             struct error *err)
{
    const struct site_data *whole = &pool->whole;
    if (pool->shares == NULL) {
        TRY(select_all(whole->train, &out->train, err));
    } else {
        uint32_t *indices;
        size_t count;
        TRY(site_pool_indices(pool, part, &indices, &count, err));
        enum status status = dataset_select(whole->train, indices, count, &out->train, err);
        free(indices);
        TRY(status);
    }
    if (whole->test == NULL || pool->test_is_central) {
        return pool->job->data.holdout > 0 ? hold_out(pool->job, out, err) : STATUS_OK;
    }
    return pool->shares != NULL ? select_even_share(pool->job, part, whole->test, &out->test, err)
                                : select_all(whole->test, &out->test, err);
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
    enum status status = take_part(pool, index, out, err);
    if (status != STATUS_OK) {
        site_data_clear(out);
    }
    return status;
}

static enum status load(const struct job *job, const char *path, const char *test_path,
                        uint32_t part, const struct logger *logger, struct site_data *data,
                        struct error *err)
{
    if (part == NO_PART) {
        TRY(read_whole(job, path, test_path, logger, data, err));
        return data->test == NULL && job->data.holdout > 0 ? hold_out(job, data, err) : STATUS_OK;
    }
    struct site_pool pool = {.job = job};
    enum status status = read_whole(job, path, test_path, logger, &pool.whole, err);
    if (status == STATUS_OK) {
        status = split(job, pool.whole.train, &(struct logger){0}, &pool.shares, err);
    }
    if (status == STATUS_OK) {
        status = take_part(&pool, part, data, err);
    }
    pool_clear(&pool);
    return status;
}

enum status site_data_load(const struct job *job, const char *path, const char *test_path,
                           const char *name, const struct logger *logger, struct site_data *out,
                           struct error *err)
{
    uint32_t part = is_partitioned(job) ? part_of(job, name) : NO_PART;
    if (job->data.partition.from_file && job->data.partition.path == NULL) {
        part = NO_PART;
        log_write(logger, LOG_INFO, NULL,
                  "%s takes all of %s; the job's partition is for `roundel run` and simulations",
                  name, path);
    } else if (is_partitioned(job) && part == NO_PART) {
        log_write(logger, LOG_INFO, NULL,
                  "%s takes all of %s; the job's partition is for site-1 to site-%" PRIu32, name,
                  path, job->rules.sites);
    }
    *out = (struct site_data){0};
    enum status status = load(job, path, test_path, part, logger, out, err);
    if (status != STATUS_OK) {
        site_data_clear(out);
    }
    return status;
}

void site_data_clear(struct site_data *data)
{
    dataset_destroy(data->train);
    dataset_destroy(data->test);
    *data = (struct site_data){0};
}

enum status site_data_indices(const struct job *job, const char *path, uint32_t index,
                              uint32_t **out, size_t *out_count, struct error *err)
{
    const struct partition_spec *partition = &job->data.partition;
    *out = NULL;
    *out_count = 0;
    if (!is_partitioned(job) || (partition->from_file && partition->path == NULL) ||
        (path == NULL && partition->kind != PARTITION_MAP)) {
        return STATUS_OK;
    }
    if (index >= job->rules.sites) {
        return FAIL(err, STATUS_INVALID,
                    "the job splits its data among %" PRIu32 " sites, so site number %" PRIu64
                    " has no part; raise \"sites\"",
                    job->rules.sites, (uint64_t)index + 1);
    }
    struct site_pool pool = {.job = job};
    enum status status = split_only(&pool, path, &(struct logger){0}, err);
    if (status == STATUS_OK) {
        status = site_pool_indices(&pool, index, out, out_count, err);
    }
    pool_clear(&pool);
    return status;
}

/* A check in progress. It holds the first file, and one other at a time. */
struct survey {
    const struct job *job;
    const struct logger *logger;
    struct dataset *first;
    bool can_evaluate;
};

static enum status check_first(struct survey *survey, struct error *err)
{
    const struct job *job = survey->job;
    const char *path = job->data_paths[0];
    TRY(read_examples(job, path, NULL, survey->logger, &survey->first, err));
    warn_of_large_targets(survey->first, path, survey->logger);
    struct trainer *trainer;
    enum status status =
        trainer_create(&job->network, &job->train, survey->first, 0, &trainer, err);
    if (status != STATUS_OK) {
        return FAIL(err, status, "%s does not suit the job: %s", path, err->message);
    }
    trainer_destroy(trainer);
    if (is_partitioned(job)) {
        struct shares *shares;
        TRY(split(job, survey->first, survey->logger, &shares, err));
        shares_destroy(shares);
    }
    return STATUS_OK;
}

static enum status check_other(struct survey *survey, const char *path, struct error *err)
{
    struct dataset *data;
    TRY(read_examples(survey->job, path, NULL, survey->logger, &data, err));
    enum status status = inputs_match(survey->first, survey->job->data_paths[0], data, path, err);
    survey->can_evaluate |= survey->job->data.holdout > 0 && data->count > 1;
    dataset_destroy(data);
    return status;
}

static enum status check_test(struct survey *survey, const char *path, struct error *err)
{
    struct dataset *data = NULL;
    enum status status =
        read_examples(survey->job, path, survey->first, survey->logger, &data, err);
    survey->can_evaluate = true;
    dataset_destroy(data);
    return status;
}

static enum status check_files(struct survey *survey, struct error *err)
{
    const struct job *job = survey->job;
    TRY(check_first(survey, err));
    survey->can_evaluate = job->data.holdout > 0 && survey->first->count > 1;
    for (size_t i = 1; i < job->data_path_count; i++) {
        TRY(check_other(survey, job->data_paths[i], err));
    }
    for (size_t i = 0; i < job->test_path_count; i++) {
        TRY(check_test(survey, job->test_paths[i], err));
    }
    for (size_t i = 0; job->test_path_count == 0 && i < job->data_path_count; i++) {
        if (test_source(job, job->data_paths[i], NULL) != NULL) {
            TRY(check_test(survey, job->data_paths[i], err));
        }
    }
    if (job->rules.best.metric[0] != '\0' && !survey->can_evaluate) {
        return FAIL(err, STATUS_INVALID,
                    "\"best\" goes by evaluations, but no site has data to evaluate on; set "
                    "data.holdout or data.test, or remove \"best\"");
    }
    return STATUS_OK;
}

/* Whatever keeps the model from being read is for the run's owner to name. */
static enum status check_against_run(const struct survey *survey, const char *dir,
                                     struct error *err)
{
    struct error ignored;
    struct blob *model = NULL;
    struct manifest *manifest = NULL;
    struct dataset *inputs = NULL;
    bool known = history_open_model(dir, RUN_MODEL, &model, &ignored) == STATUS_OK &&
                 manifest_read(model, &manifest, &ignored) == STATUS_OK &&
                 inputs_from_note(manifest, RUN_MODEL, &inputs, &ignored) == STATUS_OK;
    enum status status = known ? inputs_match(inputs, blob_name(model), survey->first,
                                              survey->job->data_paths[0], err)
                               : STATUS_OK;
    dataset_destroy(inputs);
    manifest_destroy(manifest);
    blob_release(model);
    return status;
}

enum status site_data_check(const struct job *job, const char *dir, const struct logger *logger,
                            struct error *err)
{
    if (job->network.layer_count == 0 || job->data_path_count == 0) {
        /* A script reads its own data, in any format. We only ever open it to split it. */
        struct site_pool *pool;
        TRY(site_pool_create(job, logger, &pool, err));
        site_pool_destroy(pool);
        return STATUS_OK;
    }
    struct survey survey = {.job = job, .logger = logger};
    enum status status = check_files(&survey, err);
    if (status == STATUS_OK && dir != NULL) {
        status = check_against_run(&survey, dir, err);
    }
    dataset_destroy(survey.first);
    return status;
}
