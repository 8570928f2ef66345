#include "node/predictor.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "node/inputs.h"
#include "node/run_setup.h"
#include "store/folder.h"
#include "store/history.h"
#include "store/names.h"
#include "store/site_folder.h"

static enum status read_job(const char *dir, struct job **out, bool *out_of_site, struct error *err)
{
    json_t *view;
    enum status status = site_folder_read_job(dir, &view, err);
    *out_of_site = status == STATUS_OK;
    if (status == STATUS_OK) {
        status = job_from_site_view(view, dir, out, err);
        json_decref(view);
        return status;
    }
    if (status != STATUS_NOT_FOUND) {
        return status;
    }
    TRY(folder_check(dir, err));
    return run_read_job(dir, out, err);
}

/* Before its first round, a run's model file holds only the random start. */
static enum status check_trained(const char *dir, struct error *err)
{
    struct run_summary summary;
    TRY(history_summary(dir, &summary, err));
    bool trained = summary.round > 0;
    run_summary_clear(&summary);
    if (summary.kind == FOLDER_INVITER) {
        return FAIL(err, STATUS_INVALID, "%s has no model: " INVITER_ADVICE, dir);
    }
    return trained ? STATUS_OK : STATUS_NOT_FOUND;
}

static enum status open_model(const struct job *job, const char *dir, bool best, bool of_site,
                              struct blob **out, struct error *err)
{
    if (best && job->rules.best.metric[0] == '\0') {
        return FAIL(err, STATUS_INVALID,
                    "the job of %s has no \"best\", so no best model is kept; leave out --best",
                    dir);
    }
    if (best && of_site) {
        return FAIL(err, STATUS_INVALID,
                    "%s is a site's folder, which has only the final model; leave out --best, or "
                    "name the run's folder",
                    dir);
    }
    enum status status = of_site ? site_folder_open_model(dir, out, err) : check_trained(dir, err);
    if (status == STATUS_OK && !of_site) {
        status = history_open_model(dir, best ? RUN_BEST : RUN_MODEL, out, err);
    }
    if (status == STATUS_NOT_FOUND) {
        const char *event = best ? "an evaluation" : "the first round";
        return FAIL(err, status, "%s has no %smodel yet; try again after %s", dir,
                    best ? "best " : "", of_site ? "the run has ended" : event);
    }
    return status;
}

static enum status load_weights(struct trainer *trainer, const struct blob *file,
                                const struct manifest *manifest, struct error *err)
{
    size_t count;
    const struct trainer_tensor *tensors = trainer_model(trainer, &count);
    for (const struct trainer_tensor *t = tensors; t < tensors + count; t++) {
        const struct tensor *found = manifest_find(manifest, t->name);
        if (found == NULL || found->dtype != t->dtype || found->rank != t->rank ||
            memcmp(found->shape, t->shape, t->rank * sizeof *t->shape) != 0) {
            struct tensor wanted = {.dtype = t->dtype, .rank = t->rank, .shape = t->shape};
            char text[TENSOR_TEXT_SIZE];
            return FAIL(err, STATUS_MISMATCH,
                        "%s has no tensor %s of %s, which the job's layers need; put back the "
                        "model that this run made",
                        blob_name(file), t->name, tensor_describe(&wanted, text));
        }
        TRY(blob_read(file, found->offset, t->data, t->bytes, err));
    }
    return STATUS_OK;
}

static enum status load(struct predictor *predictor, const struct blob *file,
                        const struct manifest *manifest, struct error *err)
{
    const struct job *job = predictor->job;
    TRY(inputs_from_note(manifest, blob_name(file), &predictor->inputs, err));
    TRY(trainer_create(&job->network, &job->train, predictor->inputs, 0, &predictor->trainer, err));
    return load_weights(predictor->trainer, file, manifest, err);
}

enum status predictor_open(struct predictor *predictor, const char *dir, bool best,
                           struct error *err)
{
    *predictor = (struct predictor){0};
    bool of_site;
    TRY(read_job(dir, &predictor->job, &of_site, err));
    if (predictor->job->network.layer_count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job of %s has no model.layers, so the built-in trainer cannot run its "
                    "model; load " RUN_MODEL " in the program that trained it",
                    dir);
    }
    struct blob *file;
    TRY(open_model(predictor->job, dir, best, of_site, &file, err));
    struct manifest *manifest = NULL;
    enum status status = manifest_read(file, &manifest, err);
    if (status == STATUS_OK) {
        status = load(predictor, file, manifest, err);
    }
    manifest_destroy(manifest);
    blob_release(file);
    return status;
}

void predictor_close(struct predictor *predictor)
{
    trainer_destroy(predictor->trainer);
    dataset_destroy(predictor->inputs);
    job_destroy(predictor->job);
}

enum status predictor_read(const struct predictor *predictor, const char *path,
                           const struct logger *logger, struct dataset **out, struct error *err)
{
    struct data_request request = {
        .path = path,
        .part = DATA_TEST,
        .spec = &predictor->job->data,
        .answers = ANSWERS_NONE,
        .outputs = network_outputs(&predictor->job->network),
        .columns = predictor->inputs->columns,
        .logger = *logger,
    };
    struct dataset *data;
    TRY(dataset_read(&request, &data, err));
    struct dataset wanted = *predictor->inputs;
    if (data->columns.count == 0 && predictor->job->data.features.count > 0) {
        wanted.columns.count = 0; /* The job gives the order, so an array needs no names. */
    }
    enum status status = inputs_match(&wanted, "the training data", data, path, err);
    if (status != STATUS_OK) {
        dataset_destroy(data);
        return status;
    }
    *out = data;
    return STATUS_OK;
}
