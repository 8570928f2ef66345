#include "node/site_survey.h"

#include "nn/trainer.h"
#include "node/inputs.h"
#include "node/site_data_private.h"
#include "node/site_pool.h"
#include "store/history.h"
#include "store/names.h"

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
    TRY(examples_read(job, path, NULL, survey->logger, &survey->first, err));
    examples_warn_of_large_targets(survey->first, path, survey->logger);
    struct trainer *trainer;
    enum status status =
        trainer_create(&job->network, &job->train, survey->first, 0, &trainer, err);
    if (status != STATUS_OK) {
        return FAIL(err, status, "%s does not suit the job: %s", path, err->message);
    }
    trainer_destroy(trainer);
    if (examples_are_split(job)) {
        struct shares *shares;
        TRY(examples_split(job, survey->first, survey->logger, &shares, err));
        shares_destroy(shares);
    }
    return STATUS_OK;
}

static enum status check_other(struct survey *survey, const char *path, struct error *err)
{
    struct dataset *data;
    TRY(examples_read(survey->job, path, NULL, survey->logger, &data, err));
    enum status status = inputs_match(survey->first, survey->job->data_paths[0], data, path, err);
    survey->can_evaluate |= survey->job->data.holdout > 0 && data->count > 1;
    dataset_destroy(data);
    return status;
}

static enum status check_test(struct survey *survey, const char *path, struct error *err)
{
    struct dataset *data = NULL;
    enum status status =
        examples_read(survey->job, path, survey->first, survey->logger, &data, err);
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
        if (examples_test_source(job, job->data_paths[i], NULL) != NULL) {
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

enum status site_survey_run(const struct job *job, const char *dir, const struct logger *logger,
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
