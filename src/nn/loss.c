#include "nn/loss.h"

#include <assert.h>
#include <math.h>

static size_t largest_at(const float *values, size_t count, size_t stride)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++) {
        best = values[i * stride] > values[best * stride] ? i : best;
    }
    return best;
}

/* Of the values less their largest, so that nothing overflows. */
static double sum_of_exponentials(const float *values, size_t count, size_t stride, float largest)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += expf(values[i * stride] - largest);
    }
    return sum;
}

static void add_cross_entropy(const struct guesses *guesses, size_t lane, size_t label,
                              double weight, float *gradient, struct score *score)
{
    assert(label < guesses->outputs);
    size_t stride = guesses->lanes;
    const float *logits = guesses->values + lane;
    size_t best = largest_at(logits, guesses->outputs, stride);
    float largest = logits[best * stride];
    double sum = sum_of_exponentials(logits, guesses->outputs, stride, largest);
    score->loss += log(sum) - ((double)logits[label * stride] - largest);
    score->merit += best == label;
    for (size_t i = 0; gradient != NULL && i < guesses->outputs; i++) {
        double probability = expf(logits[i * stride] - largest) / sum;
        gradient[i * stride + lane] = (float)((probability - (i == label)) * weight);
    }
}

static void add_squared_error(const struct guesses *guesses, size_t lane, const float *targets,
                              double weight, float *gradient, struct score *score)
{
    double share = 1 / (double)guesses->outputs;
    for (size_t i = 0; i < guesses->outputs; i++) {
        size_t at = i * guesses->lanes + lane;
        double error = (double)guesses->values[at] - targets[i];
        score->loss += error * error * share;
        score->merit += fabs(error) * share;
        if (gradient != NULL) {
            gradient[at] = (float)(2 * error * share * weight);
        }
    }
}

void loss_add(const struct guesses *guesses, const struct dataset *data, double weight,
              float *gradient, struct score *score)
{
    for (size_t lane = 0; lane < guesses->lanes; lane++) {
        size_t example = guesses->indices[lane];
        double before = score->loss;
        if (data->labels != NULL) {
            add_cross_entropy(guesses, lane, data->labels[example], weight, gradient, score);
        } else {
            const float *targets = data->targets + example * guesses->outputs;
            add_squared_error(guesses, lane, targets, weight, gradient, score);
        }
        score->squared_loss += (score->loss - before) * (score->loss - before);
    }
    score->examples += guesses->lanes;
}

void loss_softmax(float *values, size_t count)
{
    float largest = values[largest_at(values, count, 1)];
    double sum = sum_of_exponentials(values, count, 1, largest);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(expf(values[i] - largest) / sum);
    }
}
