#include "node/site_data.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "data/partition.h"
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
    if (job->network.layer_count == 0 && (kind == PARTITION_IID || kind == PARTITION_QUANTITY)) {
        request.answers = ANSWERS_NONE; /* A script may predict anything; only the count matters. */
    }
    if (like != NULL) {
        request.columns = like->columns;
    }
    TRY(dataset_read(&request, out, err));
    return like != NULL ? inputs_match(like, "the training data", *out, path, err) : STATUS_OK;
}

static enum status split(const struct job *job, const struct dataset *data, struct partition **out,
                         struct error *err)
{
    return partition_create(&job->data.partition, data->labels, data->count, job->rules.sites,
                            job->rules.seed, out, err);
}

/* Replaces `*data` with some of its examples. */
static enum status narrow(struct dataset **data, const uint32_t *indices, size_t count,
                          struct error *err)
{
    struct dataset *some;
    assert(count > 0);
    TRY(dataset_select(*data, indices, count, &some, err));
    dataset_destroy(*data);
    *data = some;
    return STATUS_OK;
}

static uint32_t *count_up(size_t count)
{
    uint32_t *indices = calloc(count, sizeof *indices);
    for (size_t i = 0; indices != NULL && i < count; i++) {
        indices[i] = (uint32_t)i;
    }
    return indices;
}

static enum status take_part(const struct job *job, uint32_t part, struct dataset **data,
                             struct error *err)
{
    struct partition *partition;
    TRY(split(job, *data, &partition, err));
    size_t first = partition->starts[part];
    enum status status =
        narrow(data, partition->indices + first, partition->starts[part + 1] - first, err);
    partition_destroy(partition);
    return status;
}

static enum status take_even_share(const struct job *job, uint32_t part, struct dataset **data,
                                   struct error *err)
{
    uint64_t count = (*data)->count;
    size_t first = count * part / job->rules.sites;
    size_t end = count * (part + 1) / job->rules.sites;
    if (first == end) { /* There are more sites than examples. */
        dataset_destroy(*data);
        *data = NULL;
        return STATUS_OK;
    }
    uint32_t *indices = count_up(count);
    if (indices == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = narrow(data, indices + first, end - first, err);
    free(indices);
    return status;
}

static enum status hold_out(const struct job *job, struct site_data *data, struct error *err)
{
    size_t count = data->train->count;
    if (count < 2) {
        return STATUS_OK;
    }
    double wanted = round(job->data.holdout * (double)count);
    size_t held = (size_t)fmax(1, fmin(wanted, (double)(count - 1)));
    uint32_t *indices = count_up(count);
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

/* K - 1 for "site-K", spelled as `roundel run` does. */
static uint32_t part_of(const struct job *job, const char *name)
{
    static const char prefix[] = "site-";
    if (strncmp(name, prefix, strlen(prefix)) != 0) {
        return NO_PART;
    }
    const char *digits = name + strlen(prefix);
    uint64_t number;
    if (digits[0] == '0' || !text_to_u64(digits, &number) || number > job->rules.sites) {
        return NO_PART;
    }
    return (uint32_t)(number - 1);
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

static enum status load(const struct job *job, const char *path, const char *test_path,
                        uint32_t part, const struct logger *logger, struct site_data *data,
                        struct error *err)
{
    TRY(read_examples(job, path, NULL, logger, &data->train, err));
    warn_of_large_targets(data->train, path, logger);
    if (part != NO_PART) {
        TRY(take_part(job, part, &data->train, err));
    }
    const char *source = test_source(job, path, test_path);
    if (source == NULL) {
        return job->data.holdout > 0 ? hold_out(job, data, err) : STATUS_OK;
    }
    TRY(read_examples(job, source, data->train, logger, &data->test, err));
    return part != NO_PART ? take_even_share(job, part, &data->test, err) : STATUS_OK;
}

enum status site_data_load(const struct job *job, const char *path, const char *test_path,
                           const char *name, const struct logger *logger, struct site_data *out,
                           struct error *err)
{
    uint32_t part = is_partitioned(job) ? part_of(job, name) : NO_PART;
    if (is_partitioned(job) && part == NO_PART) {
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

static enum status read_and_split(const struct job *job, const char *path,
                                  const struct logger *logger, struct partition **out,
                                  struct error *err)
{
    struct dataset *data;
    TRY(read_examples(job, path, NULL, logger, &data, err));
    enum status status = split(job, data, out, err);
    dataset_destroy(data);
    return status;
}

enum status site_data_indices(const struct job *job, const char *path, uint32_t index,
                              uint32_t **out, size_t *out_count, struct error *err)
{
    *out = NULL;
    *out_count = 0;
    if (!is_partitioned(job)) {
        return STATUS_OK;
    }
    if (index >= job->rules.sites) {
        return FAIL(err, STATUS_INVALID,
                    "the job splits its data among %" PRIu32 " sites, so site number %" PRIu64
                    " has no part; raise \"sites\"",
                    job->rules.sites, (uint64_t)index + 1);
    }
    struct partition *partition;
    TRY(read_and_split(job, path, &(struct logger){0}, &partition, err));
    size_t count = partition->starts[index + 1] - partition->starts[index];
    *out = calloc(count + 1, sizeof **out);
    if (*out != NULL) {
        memcpy(*out, partition->indices + partition->starts[index], count * sizeof **out);
        *out_count = count;
    }
    partition_destroy(partition);
    return *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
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
        struct partition *partition;
        TRY(split(job, survey->first, &partition, err));
        partition_destroy(partition);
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
    if (job->data_path_count == 0) {
        return STATUS_OK;
    }
    if (job->network.layer_count == 0) {
        /* A script reads its own data, in any format. We only ever open it to split it. */
        struct partition *partition = NULL;
        if (is_partitioned(job)) {
            TRY(read_and_split(job, job->data_paths[0], logger, &partition, err));
        }
        partition_destroy(partition);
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
