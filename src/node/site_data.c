#include "node/site_data.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/site_name.h"
#include "nn/trainer.h"
#include "node/inputs.h"
#include "node/site_data_private.h"

#define NO_PART UINT32_MAX

enum status examples_read(const struct job *job, const char *path, const struct dataset *like,
                          const struct logger *logger, struct dataset **out, struct error *err)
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

const char *examples_test_source(const struct job *job, const char *path, const char *test_path)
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

void examples_warn_of_large_targets(const struct dataset *data, const char *path,
                                    const struct logger *logger)
{
    if (trainer_targets_are_large(data, data->target_width)) {
        log_write(logger, LOG_WARNING, NULL,
                  "%s: the values to predict are in the thousands or more, so training may diverge "
                  "or crawl; " LARGE_TARGETS_REMEDY,
                  path);
    }
}

enum status examples_read_whole(const struct job *job, const char *path, const char *test_path,
                                const struct logger *logger, struct site_data *out,
                                struct error *err)
{
    TRY(examples_read(job, path, NULL, logger, &out->train, err));
    examples_warn_of_large_targets(out->train, path, logger);
    const char *source = examples_test_source(job, path, test_path);
    return source != NULL ? examples_read(job, source, out->train, logger, &out->test, err)
                          : STATUS_OK;
}

enum status examples_split(const struct job *job, const struct dataset *data,
                           const struct logger *logger, struct shares **out, struct error *err)
{
    return shares_create(&job->data.partition, data, job->rules.sites, job->rules.seed, logger, out,
                         err);
}

enum status examples_split_file(const struct job *job, const char *path,
                                const struct logger *logger, struct dataset **out_data,
                                struct shares **out, struct error *err)
{
    if (job->data.partition.kind != PARTITION_MAP) {
        TRY(examples_read(job, path, NULL, logger, out_data, err));
    }
    return examples_split(job, *out_data, logger, out, err);
}

enum status examples_list_part(const struct shares *shares, uint32_t index, uint32_t **out,
                               size_t *out_count, struct error *err)
{
    size_t count = shares_size(shares, index);
    uint32_t *indices = calloc(count + 1, sizeof *indices);
    enum status status =
        indices != NULL ? shares_fill(shares, index, indices, err) : FAIL_MEMORY(err);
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

enum status examples_take_part(const struct job *job, const struct site_data *whole,
                               const struct shares *shares, uint32_t part, struct site_data *out,
                               struct error *err)
{
    if (shares == NULL) {
        TRY(select_all(whole->train, &out->train, err));
    } else {
        uint32_t *indices;
        size_t count;
        TRY(examples_list_part(shares, part, &indices, &count, err));
        enum status status = dataset_select(whole->train, indices, count, &out->train, err);
        free(indices);
        TRY(status);
    }
    if (whole->test == NULL) {
        return job->data.holdout > 0 ? hold_out(job, out, err) : STATUS_OK;
    }
    return shares != NULL ? select_even_share(job, part, whole->test, &out->test, err)
                          : select_all(whole->test, &out->test, err);
}

static enum status load(const struct job *job, const char *path, const char *test_path,
                        uint32_t part, const struct logger *logger, struct site_data *data,
                        struct error *err)
{
    if (part == NO_PART) {
        TRY(examples_read_whole(job, path, test_path, logger, data, err));
        return data->test == NULL && job->data.holdout > 0 ? hold_out(job, data, err) : STATUS_OK;
    }
    struct site_data whole = {0};
    struct shares *shares = NULL;
    enum status status = examples_read_whole(job, path, test_path, logger, &whole, err);
    if (status == STATUS_OK) {
        status = examples_split(job, whole.train, &(struct logger){0}, &shares, err);
    }
    if (status == STATUS_OK) {
        status = examples_take_part(job, &whole, shares, part, data, err);
    }
    site_data_clear(&whole);
    shares_destroy(shares);
    return status;
}

enum status site_data_load(const struct job *job, const char *path, const char *test_path,
                           const char *name, const struct logger *logger, struct site_data *out,
                           struct error *err)
{
    uint32_t part = examples_are_split(job) ? part_of(job, name) : NO_PART;
    if (job->data.partition.from_file && job->data.partition.path == NULL) {
        part = NO_PART;
        log_write(logger, LOG_INFO, NULL,
                  "%s takes all of %s; the job's partition is for `roundel run` and simulations",
                  name, path);
    } else if (examples_are_split(job) && part == NO_PART) {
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
    if (!examples_are_split(job) || (partition->from_file && partition->path == NULL) ||
        (path == NULL && partition->kind != PARTITION_MAP)) {
        return STATUS_OK;
    }
    if (index >= job->rules.sites) {
        return FAIL(err, STATUS_INVALID,
                    "the job splits its data among %" PRIu32 " sites, so site number %" PRIu64
                    " has no part; raise \"sites\"",
                    job->rules.sites, (uint64_t)index + 1);
    }
    struct dataset *data = NULL;
    struct shares *shares = NULL;
    enum status status = examples_split_file(job, path, &(struct logger){0}, &data, &shares, err);
    if (status == STATUS_OK) {
        status = examples_list_part(shares, index, out, out_count, err);
    }
    dataset_destroy(data);
    shares_destroy(shares);
    return status;
}
