/* The rules of torch.optim and of keras.optimizers, with their defaults. */
#include "policy/descent.h"

#include <math.h>
#include <stdio.h>

#include "base/limits.h"
#include "base/text.h"

#define AMOUNT(key, fallback) {key, fallback, .max = LIMIT_RATE}
#define FRACTION(key, fallback) {key, fallback, .max = 1, .below_max = true}
#define FLAG(key) {key, "0", .max = 1}

/* Every optimizer's first settings. Keras has no `maximize`. */
enum { RATE, DECAY, MAXIMIZE, OWN };
#define COMMON(rate) AMOUNT("lr", rate), AMOUNT("weight_decay", "0"), FLAG("maximize")

static bool is_set(const struct step *step, size_t flag)
{
    return step->settings[flag] >= 0.5;
}

/* The gradient to descend along, with `decay` times the value added. */
static double slope(const struct step *step, size_t i, double decay)
{
    return (is_set(step, MAXIMIZE) ? -step->reduced[i] : step->reduced[i]) + decay * step->x[i];
}

/* By squaring, since `pow` differs between C libraries. */
static double power(double base, uint64_t exponent)
{
    double result = 1;
    for (; exponent > 0; exponent /= 2) {
        result *= exponent % 2 == 1 ? base : 1;
        base *= base;
    }
    return result;
}

/* Zero for a value that has never had a gradient, also if `eps` is zero. */
static double ratio(double top, double bottom)
{
    return top != 0 ? top / bottom : 0;
}

enum { SGD_MOMENTUM = OWN, SGD_NESTEROV, SGD_DAMPENING };
static const struct setting sgd_settings[] = {COMMON("1e-3"), AMOUNT("momentum", "0"),
                                              FLAG("nesterov"), AMOUNT("dampening", "0")};

static void step_sgd(const struct step *step)
{
    const double *set = step->settings;
    double momentum = set[SGD_MOMENTUM];
    double gain = step->number == 1 ? 1 : 1 - set[SGD_DAMPENING];
    for (size_t i = 0; i < step->count; i++) {
        double change = slope(step, i, set[DECAY]);
        if (momentum != 0) {
            step->state[i] = momentum * step->state[i] + gain * change;
            change =
                is_set(step, SGD_NESTEROV) ? change + momentum * step->state[i] : step->state[i];
        }
        step->x[i] -= set[RATE] * change;
    }
}

static const struct setting keras_sgd_settings[] = {COMMON("0.01"), AMOUNT("momentum", "0"),
                                                    FLAG("nesterov")};

/* Keras keeps the rate inside the momentum, and its weight decay is always decoupled. */
static void step_keras_sgd(const struct step *step)
{
    const double *set = step->settings;
    double momentum = set[SGD_MOMENTUM];
    for (size_t i = 0; i < step->count; i++) {
        double change = -set[RATE] * slope(step, i, 0);
        step->state[i] = momentum * step->state[i] + change;
        step->x[i] *= 1 - set[RATE] * set[DECAY];
        step->x[i] +=
            is_set(step, SGD_NESTEROV) ? momentum * step->state[i] + change : step->state[i];
    }
}

enum { ADAM_BETA1 = OWN, ADAM_BETA2, ADAM_EPS, ADAM_DECOUPLED };
static const struct setting adam_settings[] = {COMMON("1e-3"), FRACTION("beta1", "0.9"),
                                               FRACTION("beta2", "0.999"), AMOUNT("eps", "1e-8"),
                                               FLAG("decoupled")};
static const struct setting keras_adam_settings[] = {
    COMMON("1e-3"), FRACTION("beta1", "0.9"), FRACTION("beta2", "0.999"), AMOUNT("eps", "1e-7")};

/* A third slot is AMSGrad's maximum. Keras adds `eps` before it corrects the bias. */
static void step_any_adam(const struct step *step, size_t slots, bool keras)
{
    const double *set = step->settings;
    bool decoupled = keras || is_set(step, ADAM_DECOUPLED);
    double root = sqrt(1 - power(set[ADAM_BETA2], step->number));
    double rate = set[RATE] * root / (1 - power(set[ADAM_BETA1], step->number));
    double eps = keras ? set[ADAM_EPS] : set[ADAM_EPS] * root;
    for (size_t i = 0; i < step->count; i++) {
        double *state = step->state + i * slots;
        double gradient = slope(step, i, decoupled ? 0 : set[DECAY]);
        state[0] += (1 - set[ADAM_BETA1]) * (gradient - state[0]);
        state[1] = set[ADAM_BETA2] * state[1] + (1 - set[ADAM_BETA2]) * gradient * gradient;
        state[slots - 1] = state[1] > state[slots - 1] ? state[1] : state[slots - 1];
        step->x[i] *= decoupled ? 1 - set[RATE] * set[DECAY] : 1;
        step->x[i] -= rate * ratio(state[0], sqrt(state[slots - 1]) + eps);
    }
}

static void step_adam(const struct step *step)
{
    step_any_adam(step, 2, false);
}

static void step_amsgrad(const struct step *step)
{
    step_any_adam(step, 3, false);
}

static void step_keras_adam(const struct step *step)
{
    step_any_adam(step, 2, true);
}

enum { RMS_ALPHA = OWN, RMS_EPS, RMS_MOMENTUM, RMS_CENTERED };
static const struct setting rmsprop_settings[] = {COMMON("0.01"), FRACTION("alpha", "0.99"),
                                                  AMOUNT("eps", "1e-8"), AMOUNT("momentum", "0"),
                                                  FLAG("centered")};

static void step_rmsprop(const struct step *step)
{
    const double *set = step->settings;
    for (size_t i = 0; i < step->count; i++) {
        double *state = step->state + i * 3;
        double gradient = slope(step, i, set[DECAY]);
        state[0] = set[RMS_ALPHA] * state[0] + (1 - set[RMS_ALPHA]) * gradient * gradient;
        state[1] += is_set(step, RMS_CENTERED) ? (1 - set[RMS_ALPHA]) * (gradient - state[1]) : 0;
        double variance = state[0] - state[1] * state[1];
        state[2] = set[RMS_MOMENTUM] * state[2] +
                   ratio(gradient, sqrt(variance > 0 ? variance : 0) + set[RMS_EPS]);
        step->x[i] -= set[RATE] * state[2];
    }
}

enum { ADAGRAD_RATE_DECAY = OWN, ADAGRAD_START, ADAGRAD_EPS };
static const struct setting adagrad_settings[] = {COMMON("0.01"), AMOUNT("lr_decay", "0"),
                                                  AMOUNT("initial_accumulator_value", "0"),
                                                  AMOUNT("eps", "1e-10")};

static void step_adagrad(const struct step *step)
{
    const double *set = step->settings;
    double rate = set[RATE] / (1 + (double)(step->number - 1) * set[ADAGRAD_RATE_DECAY]);
    for (size_t i = 0; i < step->count; i++) {
        double gradient = slope(step, i, set[DECAY]);
        step->state[i] += gradient * gradient;
        step->x[i] -=
            rate * ratio(gradient, sqrt(set[ADAGRAD_START] + step->state[i]) + set[ADAGRAD_EPS]);
    }
}

static const struct strategy optimizers[] = {
    {"sgd", SETTINGS(sgd_settings), .step = step_sgd, .slots = 1},
    {"adam", SETTINGS(adam_settings), .step = step_adam, .slots = 2},
    {"amsgrad", SETTINGS(adam_settings), .step = step_amsgrad, .slots = 3},
    {"rmsprop", SETTINGS(rmsprop_settings), .step = step_rmsprop, .slots = 3},
    {"adagrad", SETTINGS(adagrad_settings), .step = step_adagrad, .slots = 1},
    {"keras_sgd", SETTINGS(keras_sgd_settings), .step = step_keras_sgd, .slots = 1},
    {"keras_adam", SETTINGS(keras_adam_settings), .step = step_keras_adam, .slots = 2},
};

const struct strategy *descent_at(size_t index)
{
    return index < COUNT_OF(optimizers) ? &optimizers[index] : NULL;
}

const struct strategy *descent_find(const struct layout *layout, const struct tensor **out_table)
{
    const struct manifest *weights = layout_weights(layout);
    for (size_t i = 0; i < COUNT_OF(optimizers); i++) {
        char name[sizeof DESCENT_PREFIX + NAME_SIZE];
        (void)snprintf(name, sizeof name, DESCENT_PREFIX "%s", optimizers[i].name);
        const struct tensor *table = manifest_find(weights, name);
        if (table != NULL && table->dtype == DTYPE_F64 &&
            table->elements == manifest_count(weights) * DESCENT_COLUMNS) {
            *out_table = table;
            return &optimizers[i];
        }
    }
    return NULL;
}
