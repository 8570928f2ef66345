#include "nn/trainer.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bounds.h"
#include "base/limits.h"
#include "base/text.h"
#include "nn/loss.h"
#include "nn/network.h"
#include "nn/optimizer.h"
#include "nn/standardize.h"
#include "policy/selector.h"

enum { TENSORS_MAX = 2 * LIMIT_LAYERS, TENSOR_NAME_SIZE = 24 };

struct trainer {
    const struct train_spec *spec;
    const struct kernels *kernels;
    struct network network;
    struct optimizer optimizer;
    struct standardizer standardizer; /* Without channels if there is no such layer. */
    float *rows;                      /* The examples of one pass. */

    struct trainer_tensor model[TENSORS_MAX];
    char names[TENSORS_MAX][TENSOR_NAME_SIZE];
    size_t model_count;
    struct trainer_tensor state[OPTIMIZER_TENSORS_MAX];
    size_t state_count;
};

uint32_t network_outputs(const struct network_spec *network)
{
    for (size_t i = network->layer_count; i-- > 0;) {
        if (network->layers[i].kind == LAYER_DENSE) {
            return network->layers[i].outputs;
        }
    }
    return 0;
}

static struct trainer_tensor flat_tensor(const char *name, enum dtype dtype, enum role role,
                                         void *data, size_t count)
{
    return (struct trainer_tensor){
        .name = name,
        .dtype = dtype,
        .rank = 1,
        .shape = {count},
        .role = role,
        .data = data,
        .bytes = count * dtype_width(dtype),
    };
}

static void list_tensor(struct trainer *trainer, size_t index, struct trainer_tensor tensor)
{
    assert(trainer->model_count < TENSORS_MAX);
    char *name = trainer->names[trainer->model_count];
    (void)snprintf(name, TENSOR_NAME_SIZE, "%zu.%s", index, tensor.name);
    tensor.name = name;
    trainer->model[trainer->model_count++] = tensor;
}

static void list_model(struct trainer *trainer)
{
    const struct standardizer *s = &trainer->standardizer;
    if (s->channels > 0) {
        list_tensor(trainer, 0, flat_tensor("mean", DTYPE_F64, ROLE_BUFFER, s->mean, s->channels));
        list_tensor(
            trainer, 0,
            flat_tensor("mean_square", DTYPE_F64, ROLE_BUFFER, s->mean_square, s->channels));
    }
    for (size_t i = 0; i < trainer->network.layer_count; i++) {
        const struct layer *layer = &trainer->network.layers[i];
        size_t outputs = layer->out.channels;
        if (layer->fan_in == 0) {
            continue;
        }
        struct trainer_tensor weight = flat_tensor("weight", DTYPE_F32, ROLE_PARAMETER,
                                                   layer->weights, outputs * layer->fan_in);
        weight.rank = layer->in.image ? 4 : 2;
        weight.shape[0] = outputs;
        weight.shape[1] = layer->in.channels;
        weight.shape[2] = weight.shape[3] = layer->spec->kernel;
        list_tensor(trainer, layer->index, weight);
        list_tensor(trainer, layer->index,
                    flat_tensor("bias", DTYPE_F32, ROLE_PARAMETER, layer->biases, outputs));
    }
}

static void list_state(struct trainer *trainer)
{
    struct optimizer *o = &trainer->optimizer;
    struct trainer_tensor *next = trainer->state;
    *next++ = flat_tensor("steps", DTYPE_I64, ROLE_LOCAL, &o->steps, 1);
    if (o->first != NULL) {
        *next++ = flat_tensor("first", DTYPE_F32, ROLE_LOCAL, o->first, o->count);
    }
    if (o->second != NULL) {
        *next++ = flat_tensor("second", DTYPE_F32, ROLE_LOCAL, o->second, o->count);
    }
    trainer->state_count = (size_t)(next - trainer->state);
}

static enum status build(struct trainer *trainer, const struct network_spec *spec,
                         const struct dataset *like, uint64_t seed, struct error *err)
{
    struct network *network = &trainer->network;
    struct shape in = {.channels = like->width, .height = 1, .width = 1};
    if (like->rank == 3) {
        in = (struct shape){true, like->shape[0], like->shape[1], like->shape[2]};
    }
    TRY(network_open(network, spec, &in, seed, err));
    if (trainer->spec->task == TASK_CLASSIFICATION && network->outputs < 2) {
        return FAIL(err, STATUS_INVALID,
                    "the last dense layer has 1 unit, but classification needs one for each "
                    "class; give it 2 or more, or set train.task to regression");
    }
    TRY(optimizer_open(&trainer->optimizer, trainer->spec, network->parameter_count, err));
    if (spec->layers[0].kind == LAYER_STANDARDIZE) {
        TRY(standardizer_open(&trainer->standardizer, in.channels, in.height * in.width, err));
    }
    trainer->rows = floats_create(network->inputs * network->lanes);
    if (trainer->rows == NULL) {
        return FAIL_MEMORY(err);
    }
    list_model(trainer);
    list_state(trainer);
    return STATUS_OK;
}

enum status trainer_create(const struct network_spec *network, const struct train_spec *train,
                           const struct dataset *like, uint64_t seed, struct trainer **out,
                           struct error *err)
{
    struct trainer *trainer = calloc(1, sizeof *trainer);
    if (trainer == NULL) {
        return FAIL_MEMORY(err);
    }
    trainer->spec = train;
    trainer->kernels = kernels_at(0);
    enum status status = build(trainer, network, like, seed, err);
    if (status != STATUS_OK) {
        trainer_destroy(trainer);
        return status;
    }
    *out = trainer;
    return STATUS_OK;
}

void trainer_destroy(struct trainer *trainer)
{
    if (trainer == NULL) {
        return;
    }
    network_close(&trainer->network);
    optimizer_close(&trainer->optimizer);
    standardizer_close(&trainer->standardizer);
    free(trainer->rows);
    free(trainer);
}

const struct trainer_tensor *trainer_model(const struct trainer *trainer, size_t *out_count)
{
    *out_count = trainer->model_count;
    return trainer->model;
}

const struct trainer_tensor *trainer_optimizer(const struct trainer *trainer, size_t *out_count)
{
    *out_count = trainer->state_count;
    return trainer->state;
}

static struct guesses guess(struct trainer *trainer, const struct pass *pass,
                            const struct dataset *data, const uint32_t *indices)
{
    assert(data->width == trainer->network.inputs);
    dataset_gather(data, indices, pass->lanes, trainer->rows);
    standardizer_apply(&trainer->standardizer, trainer->rows, pass->lanes);
    return (struct guesses){
        .values = network_forward(&trainer->network, pass, trainer->rows),
        .outputs = trainer->network.outputs,
        .lanes = pass->lanes,
        .indices = indices,
    };
}

/* One round's training in progress. */
struct lesson {
    const struct training *training;
    double rate;
    struct rng dropout;
    struct score score;
    uint64_t steps;
};

/* to += factor * (plus - minus), in rows that the compiler turns into vectors. */
static void add_gap(float *restrict to, float factor, const float *restrict plus,
                    const float *restrict minus, size_t count)
{
    static const float zeros[8];
    size_t first = 0;
    for (; first + COUNT_OF(zeros) <= count; first += COUNT_OF(zeros)) {
        const float *row = plus != NULL ? plus + first : zeros;
        for (size_t i = 0; i < COUNT_OF(zeros); i++) {
            to[first + i] += factor * (row[i] - minus[first + i]);
        }
    }
    for (; first < count; first++) {
        to[first] += factor * ((plus != NULL ? plus[first] : 0) - minus[first]);
    }
}

/* Does the strategy's chore, if it is that one. */
static void correct(struct trainer *trainer, const struct lesson *lesson, enum chore_kind chore)
{
    const struct training *training = lesson->training;
    struct network *network = &trainer->network;
    for (size_t i = 0; training->chore == chore && i < trainer->model_count; i++) {
        const float *correction = training->corrections[i];
        float *values = trainer->model[i].data;
        size_t count = trainer->model[i].bytes / sizeof *values;
        if (correction != NULL && chore == CHORE_PULL) {
            add_gap(network->gradients + (values - network->parameters), (float)training->pull,
                    values, correction, count);
        } else if (correction != NULL) {
            add_gap(values, (float)lesson->rate, NULL, correction, count);
        }
    }
}

/* A batch of any size goes through in passes of a few examples, so memory does not depend on it. */
static void take_step(struct trainer *trainer, struct lesson *lesson, const uint32_t *batch,
                      size_t count)
{
    struct network *network = &trainer->network;
    const struct dataset *data = lesson->training->data;
    struct pass pass = {.kernels = trainer->kernels, .dropout = &lesson->dropout};
    /* A step that needs nothing but one pass's gradients is taken as they arise. */
    if (count <= network->lanes && trainer->optimizer.first == NULL &&
        trainer->spec->weight_decay == 0 && lesson->training->chore != CHORE_PULL) {
        pass.rate = (float)lesson->rate;
    }
    uint64_t saved = denormals_flush();
    for (size_t done = 0; done < count; done += pass.lanes) {
        pass.lanes = min_u64(count - done, network->lanes);
        pass.accumulate = done > 0;
        struct guesses guesses = guess(trainer, &pass, data, batch + done);
        loss_add(&guesses, data, 1 / (double)count, network_output_gradient(network),
                 &lesson->score);
        network_backward(network, &pass);
    }
    if (pass.rate != 0) {
        network_finish_step(network, &pass);
        trainer->optimizer.steps++;
    } else {
        correct(trainer, lesson, CHORE_PULL);
        optimizer_step(&trainer->optimizer, trainer->kernels, lesson->rate, network->parameters,
                       network->gradients);
    }
    correct(trainer, lesson, CHORE_DRIFT);
    lesson->steps++;
    denormals_restore(saved);
}

/* Stops early once the loss is not finite. */
static enum status take_steps(struct trainer *trainer, struct lesson *lesson, struct error *err)
{
    const struct train_spec *spec = trainer->spec;
    const struct training *training = lesson->training;
    size_t count = training->data->count;
    uint32_t *order = malloc(count * sizeof *order);
    if (order == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        order[i] = (uint32_t)i;
    }
    uint64_t batches = (count + spec->batch - 1) / spec->batch;
    uint64_t steps = spec->steps > 0 ? spec->steps : spec->epochs * batches;
    struct rng rng = rng_derive(training->seed, "batches", 0);
    enum status status = STATUS_OK;
    for (uint64_t step = 0; step < steps && isfinite(lesson->score.loss); step++) {
        if (training->carry_on != NULL && !training->carry_on(training->context)) {
            status = FAIL(err, STATUS_CANCELLED, "training was stopped");
            break;
        }
        size_t first = step % batches * spec->batch;
        if (first == 0) {
            rng_shuffle(&rng, order, count);
        }
        take_step(trainer, lesson, order + first, min_u64(count - first, spec->batch));
    }
    free(order);
    return status;
}

bool trainer_targets_are_large(const struct dataset *data, size_t outputs)
{
    if (data->targets == NULL) {
        return false;
    }
    double sum = 0;
    for (size_t i = 0; i < data->count * outputs; i++) {
        sum += fabsf(data->targets[i]);
    }
    return sum > 1000 * (double)(data->count * outputs);
}

static enum status check_finite(const struct trainer *trainer, const struct lesson *lesson,
                                struct error *err)
{
    const struct network *network = &trainer->network;
    float sum = trainer->kernels->sum(network->parameters, network->parameter_count);
    if (isfinite(lesson->score.loss) && isfinite(sum)) {
        return STATUS_OK;
    }
    const struct dataset *data = lesson->training->data;
    const char *remedy = "";
    if (trainer_targets_are_large(data, network->outputs)) {
        remedy = ", and " LARGE_TARGETS_REMEDY;
    } else if (data->values != NULL && trainer->standardizer.channels == 0) {
        remedy = ", or make \"standardize\" the first layer";
    }
    return FAIL(err, STATUS_FAILED,
                "training diverged in round %u: the %s finite; lower train.lr%s, in a new run",
                (unsigned)lesson->training->round,
                isfinite(lesson->score.loss) ? "weights are not" : "loss is not", remedy);
}

static enum status report(const struct score *score, const char *merit, struct metrics *out,
                          struct error *err)
{
    double examples = (double)score->examples;
    TRY(metrics_set(out, "loss", score->loss / examples, err));
    return merit != NULL ? metrics_set(out, merit, score->merit / examples, err) : STATUS_OK;
}

static struct score score_all(struct trainer *trainer, const struct dataset *data);

enum status trainer_train(struct trainer *trainer, const struct training *training,
                          struct metrics *out, struct error *err)
{
    const struct train_spec *spec = trainer->spec;
    struct standardizer *standardizer = &trainer->standardizer;
    assert(training->data->count > 0 && training->round > 0 && spec->batch > 0);
    bool pooled = standardizer_is_set(standardizer);
    if (standardizer->channels > 0 && !pooled) {
        standardizer_measure(standardizer, training->data, trainer->rows);
    }
    standardizer_prepare(standardizer);
    uint32_t decays = (training->round - 1) / (spec->lr_decay_every > 0 ? spec->lr_decay_every : 1);
    struct lesson lesson = {
        .training = training,
        .rate = fmax(spec->lr * pow(spec->lr_decay, decays), spec->lr_min),
        .dropout = rng_derive(training->seed, "dropout", 0),
    };
    double loss = training->chore == CHORE_LOSS
                      ? score_all(trainer, training->data).loss / (double)training->data->count
                      : 0;
    TRY(take_steps(trainer, &lesson, err));
    if (training->effort != NULL) {
        *training->effort = (struct step_tally){lesson.steps, lesson.rate, spec->momentum, loss};
    }
    TRY(check_finite(trainer, &lesson, err));
    if (pooled) {
        standardizer_measure(standardizer, training->data, trainer->rows);
    }
    if (spec->gives_utility) {
        double seen = (double)lesson.score.examples;
        double utility =
            fmin(seen, (double)training->data->count) * sqrt(lesson.score.squared_loss / seen);
        TRY(metrics_set(out, UTILITY_METRIC, utility, err));
    }
    return report(&lesson.score, spec->task == TASK_CLASSIFICATION ? "accuracy" : NULL, out, err);
}

/* One pass without dropout over the examples from `first` on, `left` at most. */
static struct guesses guess_next(struct trainer *trainer, const struct dataset *data, size_t first,
                                 size_t left, uint32_t indices[LIMIT_LANES])
{
    struct pass pass = {.kernels = trainer->kernels,
                        .lanes = min_u64(left, trainer->network.lanes)};
    for (size_t lane = 0; lane < pass.lanes; lane++) {
        indices[lane] = (uint32_t)(first + lane);
    }
    uint64_t saved = denormals_flush();
    struct guesses guesses = guess(trainer, &pass, data, indices);
    denormals_restore(saved);
    return guesses;
}

static struct score score_all(struct trainer *trainer, const struct dataset *data)
{
    struct score score = {0};
    while (score.examples < data->count) {
        uint32_t indices[LIMIT_LANES];
        struct guesses guesses =
            guess_next(trainer, data, score.examples, data->count - score.examples, indices);
        loss_add(&guesses, data, 0, NULL, &score);
    }
    return score;
}

enum status trainer_evaluate(struct trainer *trainer, const struct dataset *data,
                             struct metrics *out, struct error *err)
{
    standardizer_prepare(&trainer->standardizer);
    struct score score = score_all(trainer, data);
    return report(&score, trainer->spec->task == TASK_CLASSIFICATION ? "accuracy" : "mae", out,
                  err);
}

void trainer_predict(struct trainer *trainer, const struct dataset *data, size_t first,
                     size_t count, float *out)
{
    size_t outputs = trainer->network.outputs;
    standardizer_prepare(&trainer->standardizer);
    for (size_t done = 0; done < count;) {
        uint32_t indices[LIMIT_LANES];
        struct guesses guesses = guess_next(trainer, data, first + done, count - done, indices);
        floats_transpose(guesses.values, outputs, guesses.lanes, out + done * outputs);
        done += guesses.lanes;
    }
    for (size_t i = 0; trainer->spec->task == TASK_CLASSIFICATION && i < count; i++) {
        loss_softmax(out + i * outputs, outputs);
    }
}
