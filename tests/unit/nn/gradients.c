/* Every layer's and each loss's gradient against finite differences. */
#include "samples.h"

#include "nn/layer.h"
#include "nn/loss.h"

/* Layers are linear between their kinks, and inputs keep further than this from any kink. */
#define NUDGE 0x1p-4F

struct probe {
    struct layer layer;
    struct pass pass;
    size_t out_count;
    float *in;
    float *out;
    float *out_gradient;
};

/* The function whose gradient at the layer's output is `out_gradient`. */
static double objective(struct probe *probe)
{
    *probe->pass.dropout = (struct rng){7};
    probe->layer.type->forward(&probe->layer, &probe->pass, probe->in, probe->out);
    double sum = 0;
    for (size_t i = 0; i < probe->out_count; i++) {
        sum += (double)probe->out[i] * probe->out_gradient[i];
    }
    return sum;
}

static void check_slopes(struct probe *probe, float *values, const float *gradients, size_t count)
{
    /* A large tensor is sampled, at a prime step that reaches every lane, column and row. */
    for (size_t i = 0; i < count; i += count > 400 ? 11 : 1) {
        float value = values[i];
        values[i] = value + NUDGE;
        double above = objective(probe);
        values[i] = value - NUDGE;
        double below = objective(probe);
        values[i] = value;
        ASSERT_NEAR(gradients[i], (above - below) / (2 * NUDGE), 1e-3);
    }
}

/* Different values, none near zero or near another. */
static void spread_out(struct rng *rng, float *values, size_t count)
{
    uint32_t *ranks = calloc(count, sizeof *ranks);
    REQUIRE(ranks != NULL, "out of memory");
    for (size_t i = 0; i < count; i++) {
        ranks[i] = (uint32_t)i;
    }
    rng_shuffle(rng, ranks, count);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(ranks[i] + 1) * (ranks[i] % 2 == 0 ? 2.0F : -2.0F) * NUDGE;
    }
    free(ranks);
}

static void check_layer_with(const struct kernels *kernels, const struct layer_spec *spec,
                             const struct shape *shape, size_t lanes)
{
    struct error err;
    struct rng rng = {lanes};
    struct rng dropout;
    struct probe probe = {.pass = {.kernels = kernels, .lanes = lanes, .dropout = &dropout}};
    struct layer *layer = &probe.layer;
    ASSERT_OK(layer_fit(layer, spec, 0, shape, &err));
    ASSERT_OK(layer_open(layer, lanes, &err));
    size_t in_count = shape_size(shape) * lanes;
    size_t bias_count = layer->fan_in > 0 ? layer->out.channels : 0;
    size_t weight_count = layer->fan_in * bias_count;
    probe.out_count = shape_size(&layer->out) * lanes;
    float *in_gradient;
    float *buffers[] = {
        probe.in = random_floats(&rng, in_count),
        in_gradient = random_floats(&rng, in_count),
        probe.out = random_floats(&rng, probe.out_count),
        probe.out_gradient = random_floats(&rng, probe.out_count),
        layer->weights = random_floats(&rng, weight_count),
        layer->weight_gradients = random_floats(&rng, weight_count),
        layer->biases = random_floats(&rng, bias_count),
        layer->bias_gradients = random_floats(&rng, bias_count),
    };
    if (layer->fan_in == 0) {
        spread_out(&rng, probe.in, in_count);
    }
    assert_true(objective(&probe) != 0);
    layer->type->backward(layer, &probe.pass, probe.in, probe.out_gradient, in_gradient);
    check_slopes(&probe, probe.in, in_gradient, in_count);
    check_slopes(&probe, layer->weights, layer->weight_gradients, weight_count);
    check_slopes(&probe, layer->biases, layer->bias_gradients, bias_count);
    layer_close(layer);
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        free(buffers[i]);
    }
}

static void check_layer(struct layer_spec spec, struct shape shape)
{
    for (size_t i = 0; kernels_at(i) != NULL; i++) {
        check_layer_with(kernels_at(i), &spec, &shape, 1);
        check_layer_with(kernels_at(i), &spec, &shape, 19);
    }
}

static const struct shape row = {false, 13, 1, 1};
static const struct shape image = {true, 2, 5, 6};

static void dense(void **state)
{
    (void)state;
    check_layer((struct layer_spec){.kind = LAYER_DENSE, .outputs = 9}, row);
    check_layer((struct layer_spec){.kind = LAYER_DENSE, .outputs = 1}, row);
    /* Whole quads of inputs and of lanes. */
    check_layer_with(kernels_at(0), &(struct layer_spec){.kind = LAYER_DENSE, .outputs = 6},
                     &(struct shape){false, 12, 1, 1}, 20);
}

static void conv(void **state)
{
    (void)state;
    static const uint32_t windows[][3] = {{3, 1, 0}, {3, 1, 1}, {1, 1, 0}, {5, 1, 0},
                                          {3, 2, 1}, {2, 3, 0}, {2, 2, 2}};
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        check_layer((struct layer_spec){.kind = LAYER_CONV,
                                        .outputs = 3,
                                        .kernel = windows[i][0],
                                        .stride = windows[i][1],
                                        .padding = windows[i][2]},
                    image);
    }
}

static void relu(void **state)
{
    (void)state;
    check_layer((struct layer_spec){.kind = LAYER_RELU}, image);
}

static void max_pool(void **state)
{
    (void)state;
    const struct shape even = {true, 2, 4, 6};
    check_layer((struct layer_spec){.kind = LAYER_MAX_POOL, .kernel = 2, .stride = 2}, even);
    check_layer((struct layer_spec){.kind = LAYER_MAX_POOL, .kernel = 2, .stride = 2}, image);
    check_layer((struct layer_spec){.kind = LAYER_MAX_POOL, .kernel = 3, .stride = 1}, image);
    check_layer((struct layer_spec){.kind = LAYER_MAX_POOL, .kernel = 2, .stride = 3}, image);
}

static void dropout(void **state)
{
    (void)state;
    check_layer((struct layer_spec){.kind = LAYER_DROPOUT, .rate = 0.5}, image);
}

static double loss_of(const struct guesses *guesses, const struct dataset *data)
{
    struct score score = {0};
    loss_add(guesses, data, 0, NULL, &score);
    return score.loss;
}

static void check_loss(const struct dataset *data)
{
    enum { OUTPUTS = 3, LANES = 2 };
    const uint32_t indices[LANES] = {1, 0};
    float values[OUTPUTS * LANES] = {0.5F, -1, 2, 0.25F, -0.75F, 1.5F};
    float gradients[OUTPUTS * LANES];
    struct guesses guesses = {values, OUTPUTS, LANES, indices};
    struct score score = {0};
    loss_add(&guesses, data, 0.5, gradients, &score);
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        values[i] += 0x1p-7F;
        double above = loss_of(&guesses, data);
        values[i] -= 0x1p-6F;
        double below = loss_of(&guesses, data);
        values[i] += 0x1p-7F;
        ASSERT_NEAR(gradients[i], 0.5 * (above - below) / 0x1p-6, 1e-4);
    }
}

static void losses(void **state)
{
    (void)state;
    check_loss(&(struct dataset){.count = 2, .labels = (uint32_t[]){2, 0}});
    check_loss(&(struct dataset){.count = 2, .targets = (float[]){1, 2, 3, -1, 0, 0.5F}});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dense),    cmocka_unit_test(conv),    cmocka_unit_test(relu),
        cmocka_unit_test(max_pool), cmocka_unit_test(dropout), cmocka_unit_test(losses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
