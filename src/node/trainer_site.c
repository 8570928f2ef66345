#include "node/trainer_site.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "nn/trainer.h"
#include "node/inputs.h"

/* Examples evaluated between two looks at whether to go on. */
enum { EVALUATION_SLICE = 4096 };

struct trainee {
    struct site *site;
    const struct site_data *data;
    struct trainer *trainer;
};

static enum status declare_model(const struct trainee *trainee, struct error *err)
{
    size_t count;
    const struct trainer_tensor *tensors = trainer_model(trainee->trainer, &count);
    for (const struct trainer_tensor *t = tensors; t < tensors + count; t++) {
        TRY(site_add_tensor(trainee->site, t->name, t->dtype, t->shape, t->rank, t->role, t->data,
                            err));
    }
    const char *key;
    char *value;
    TRY(inputs_to_note(trainee->data->train, &key, &value, err));
    enum status status = site_add_note(trainee->site, key, value, err);
    free(value);
    return status;
}

static bool averages_optimizer(const struct trainee *trainee)
{
    return site_job(trainee->site)->optimizer_state == OPTIMIZER_STATE_AVERAGE;
}

static enum status declare_slots(const struct trainee *trainee, struct error *err)
{
    size_t count;
    const struct trainer_tensor *tensors = trainer_optimizer(trainee->trainer, &count);
    for (const struct trainer_tensor *t = tensors; t < tensors + count; t++) {
        char name[NAME_SIZE] = "";
        text_append(name, sizeof name, "optimizer/%s", t->name);
        TRY(site_add_tensor(trainee->site, name, t->dtype, t->shape, t->rank, ROLE_SLOT, t->data,
                            err));
    }
    return STATUS_OK;
}

static bool keeps_optimizer(const struct trainee *trainee)
{
    return site_job(trainee->site)->optimizer_state == OPTIMIZER_STATE_KEEP;
}

/* From the shelf even if this process has just trained, as that update may not have counted. */
static enum status restore_optimizer(const struct trainee *trainee, struct error *err)
{
    const struct named_array *saved = NULL;
    size_t saved_count = 0;
    if (keeps_optimizer(trainee)) {
        TRY(site_read(trainee->site, SHELF_STATE, &saved, &saved_count, err));
    }
    size_t count;
    const struct trainer_tensor *tensors = trainer_optimizer(trainee->trainer, &count);
    for (const struct trainer_tensor *t = tensors; t < tensors + count; t++) {
        memset(t->data, 0, t->bytes);
        for (size_t i = 0; i < saved_count; i++) {
            if (strcmp(saved[i].name, t->name) == 0 && saved[i].dtype == t->dtype &&
                saved[i].rank == 1 && saved[i].shape[0] == t->shape[0]) {
                memcpy(t->data, saved[i].data, t->bytes);
            }
        }
    }
    return STATUS_OK;
}

static enum status save_optimizer(const struct trainee *trainee, struct error *err)
{
    struct named_array arrays[OPTIMIZER_TENSORS_MAX];
    size_t count;
    const struct trainer_tensor *t = trainer_optimizer(trainee->trainer, &count);
    assert(count <= COUNT_OF(arrays));
    for (size_t i = 0; i < count; i++) {
        arrays[i] = (struct named_array){t[i].name, t[i].dtype, t[i].shape, t[i].rank, t[i].data};
    }
    return site_write(trainee->site, SHELF_STATE, arrays, count, err);
}

static bool is_interrupted(struct site *site)
{
    const struct site_hooks *hooks = site_hooks(site);
    return hooks->keep_waiting != NULL && !hooks->keep_waiting(hooks->wait_context);
}

static bool carry_on(void *site)
{
    return !is_interrupted(site) && site_is_wanted(site);
}

/* In the order of the trainer's model. */
static enum status find_corrections(const struct trainee *trainee, const float **out,
                                    struct error *err)
{
    const struct named_array *arrays;
    size_t array_count;
    TRY(site_read(trainee->site, SHELF_CORRECTION, &arrays, &array_count, err));
    size_t count;
    const struct trainer_tensor *tensors = trainer_model(trainee->trainer, &count);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < array_count; j++) {
            out[i] = strcmp(arrays[j].name, tensors[i].name) == 0 ? arrays[j].data : out[i];
        }
    }
    return STATUS_OK;
}

static enum status train(const struct trainee *trainee, struct metrics *out, struct error *err)
{
    if (!averages_optimizer(trainee)) {
        TRY(restore_optimizer(trainee, err));
    }
    const struct method *method = &site_job(trainee->site)->method;
    const float *corrections[2 * LIMIT_LAYERS] = {0};
    struct step_tally effort = {0};
    TRY(find_corrections(trainee, corrections, err));
    struct training training = {
        .data = trainee->data->train,
        .round = site_round(trainee->site),
        .seed = site_seed(trainee->site),
        .carry_on = carry_on,
        .context = trainee->site,
        .chore = method->strategy->part != NULL ? method->strategy->part->chore : CHORE_NONE,
        .pull = method->settings[0],
        .corrections = corrections,
        .effort = &effort,
    };
    enum status status = trainer_train(trainee->trainer, &training, out, err);
    if (status == STATUS_FAILED) {
        site_fail(trainee->site, "Diverged", err->message, NULL);
    }
    TRY(status);
    TRY(site_set_effort(trainee->site, &effort, err));
    return keeps_optimizer(trainee) ? save_optimizer(trainee, err) : STATUS_OK;
}

static enum status add_share(struct metrics *sums, const struct metrics *part, double share,
                             struct error *err)
{
    for (size_t i = 0; i < part->count; i++) {
        const struct metric *before = metrics_find(sums, part->items[i].name);
        double sum = (before != NULL ? before->value : 0) + share * part->items[i].value;
        TRY(metrics_set(sums, part->items[i].name, sum, err));
    }
    return STATUS_OK;
}

static enum status evaluate(const struct trainee *trainee, struct metrics *out, struct error *err)
{
    const struct dataset *data = trainee->data->test;
    struct metrics part = {0};
    enum status status = STATUS_OK;
    for (size_t first = 0; status == STATUS_OK && first < data->count; first += EVALUATION_SLICE) {
        struct dataset slice = dataset_slice(data, first, EVALUATION_SLICE);
        status = carry_on(trainee->site) ? trainer_evaluate(trainee->trainer, &slice, &part, err)
                                         : FAIL(err, STATUS_CANCELLED, "evaluation was stopped");
        if (status == STATUS_OK) {
            status = add_share(out, &part, (double)slice.count / (double)data->count, err);
        }
    }
    metrics_clear(&part);
    return status;
}

static void report(struct site *site, const char *verb, size_t examples, int64_t took_ms,
                   const struct metrics *metrics)
{
    char figures[256] = "";
    for (size_t i = 0; i < metrics->count; i++) {
        text_append(figures, sizeof figures, ", %s %.4g", metrics->items[i].name,
                    metrics->items[i].value);
    }
    char took[DURATION_TEXT_SIZE];
    log_write(&site_hooks(site)->logger, LOG_INFO, NULL,
              "round %" PRIu32 ": %s %zu example%s in %s%s", site_round(site), verb, examples,
              examples == 1 ? "" : "s", duration_format(took_ms, took), figures);
}

static enum status do_task(const struct trainee *trainee, enum site_task task, struct error *err)
{
    struct site *site = trainee->site;
    bool training = task == SITE_TRAIN;
    const struct dataset *data = training ? trainee->data->train : trainee->data->test;
    assert(data != NULL);
    if (data->count == 0) {
        return site_skip(site, "it has no examples", err);
    }
    struct metrics metrics = {0};
    int64_t start_ms = clock_now_ms();
    enum status status = (training ? train : evaluate)(trainee, &metrics, err);
    if (status == STATUS_OK) {
        if (site_index(site) < 0) {
            report(site, training ? "trained on" : "evaluated on", data->count,
                   clock_now_ms() - start_ms, &metrics);
        }
        status = site_submit(site, data->count, &metrics, err);
    } else if (status == STATUS_CANCELLED && !is_interrupted(site)) {
        status = training ? site_skip(site, "the run moved on", err)
                          : site_submit(site, 0, &(struct metrics){0}, err);
    }
    metrics_clear(&metrics);
    return status;
}

static enum status take_part(const struct trainee *trainee, struct error *err)
{
    TRY(declare_model(trainee, err));
    if (averages_optimizer(trainee)) {
        TRY(declare_slots(trainee, err));
    }
    if (trainee->data->test != NULL) {
        site_offer_evaluation(trainee->site);
    }
    site_offer_chore(trainee->site);
    TRY(site_join(trainee->site, err));
    for (;;) {
        enum site_task task;
        TRY(site_next(trainee->site, &task, err));
        if (task == SITE_DONE) {
            return STATUS_OK;
        }
        TRY(do_task(trainee, task, err));
    }
}

enum status trainer_site_run(struct site *site, const struct site_data *data, struct error *err)
{
    const struct job *job = site_job(site);
    struct trainee trainee = {.site = site, .data = data};
    TRY(trainer_create(&job->network, &job->train, data->train, job->rules.seed, &trainee.trainer,
                       err));
    enum status status = take_part(&trainee, err);
    trainer_destroy(trainee.trainer);
    return status;
}
