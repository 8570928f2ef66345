/* A convolution and pooling as one, against the two layers in turn. */
#include "samples.h"

#include "nn/conv_pool.h"

enum { MOST_LANES = 32 };

struct results {
    float *out;
    float *in_gradient;
    float *weight_gradients;
    float *bias_gradients;
};

static void assert_close(const float *got, const float *wanted, size_t count, double tolerance)
{
    for (size_t i = 0; i < count; i++) {
        ASSERT_NEAR(got[i], wanted[i], tolerance);
    }
    assert_true(isnan(got[count]));
}

static void check_pass(struct conv_pool *pair, struct layer *conv, struct layer *pool,
                       const struct pass *pass, bool lowest)
{
    struct rng rng = {pass->lanes};
    size_t in_count = shape_size(&conv->in) * pass->lanes;
    size_t out_count = shape_size(&pool->out) * pass->lanes;
    size_t filters = conv->out.channels;
    float *in = random_floats(&rng, in_count);
    float *between = random_floats(&rng, shape_size(&conv->out) * pass->lanes);
    float *out_gradient = random_floats(&rng, out_count);
    /* A blank start makes ties, and a ReLU would leave zeros. */
    memset(in, 0, in_count / 2 * sizeof *in);
    for (size_t i = 0; i < out_count; i++) {
        out_gradient[i] *= (float)rng_below(&rng, 2);
    }
    struct results both[2];
    for (size_t fused = 0; fused < 2; fused++) {
        struct rng same = {1};
        struct results *r = &both[fused];
        r->out = random_floats(&same, out_count);
        r->in_gradient = random_floats(&same, in_count);
        conv->weight_gradients = r->weight_gradients = random_floats(&same, filters * conv->fan_in);
        conv->bias_gradients = r->bias_gradients = random_floats(&same, filters);
        float *in_gradient = lowest ? NULL : r->in_gradient;
        if (fused) {
            memset(pool->scratch, 0xFF, out_count * sizeof(float));
            conv_pool_forward(pair, pass, in, between, r->out);
            conv_pool_backward(pair, pass, in, out_gradient, in_gradient);
        } else {
            conv->type->forward(conv, pass, in, between);
            pool->type->forward(pool, pass, between, r->out);
            pool->type->backward(pool, pass, NULL, out_gradient, between);
            conv->type->backward(conv, pass, in, between, in_gradient);
        }
    }
    assert_close(both[1].out, both[0].out, out_count, 0);
    assert_close(both[1].in_gradient, both[0].in_gradient, in_count, 1e-4);
    assert_close(both[1].weight_gradients, both[0].weight_gradients, filters * conv->fan_in, 1e-4);
    assert_close(both[1].bias_gradients, both[0].bias_gradients, filters, 1e-4);
    for (size_t i = 0; i < 2; i++) {
        free(both[i].out);
        free(both[i].in_gradient);
        free(both[i].weight_gradients);
        free(both[i].bias_gradients);
    }
    free(in);
    free(between);
    free(out_gradient);
}

static void check_pair(struct shape in, uint32_t filters, uint32_t kernel, uint32_t padding)
{
    static const size_t lanes[] = {MOST_LANES, 1, 8, 8, 15, 19, 30};
    const struct layer_spec specs[] = {
        {.kind = LAYER_CONV, .outputs = filters, .kernel = kernel, .stride = 1, .padding = padding},
        {.kind = LAYER_MAX_POOL, .kernel = 2, .stride = 2},
    };
    struct error err;
    struct layer conv;
    struct layer pool;
    ASSERT_OK(layer_fit(&conv, &specs[0], 0, &in, &err));
    ASSERT_OK(layer_fit(&pool, &specs[1], 1, &conv.out, &err));
    ASSERT_OK(layer_open(&conv, MOST_LANES, &err));
    ASSERT_OK(layer_open(&pool, MOST_LANES, &err));
    assert_true(conv_pool_suits(&conv, &pool));
    struct conv_pool *pair = conv_pool_create(&conv, &pool);
    REQUIRE(pair != NULL, "out of memory");
    struct rng rng = {filters};
    for (size_t k = 0; kernels_at(k) != NULL; k++) {
        for (size_t i = 0; i < COUNT_OF(lanes); i++) {
            struct pass pass = {kernels_at(k), lanes[i], .accumulate = i % 2 == 1};
            conv.weights = random_floats(&rng, filters * conv.fan_in);
            conv.biases = random_floats(&rng, filters);
            check_pass(pair, &conv, &pool, &pass, i == 2);
            free(conv.weights);
            free(conv.biases);
        }
    }
    conv_pool_destroy(pair);
    layer_close(&conv);
    layer_close(&pool);
}

static void channels_that_fill_vectors_or_not(void **state)
{
    (void)state;
    static const size_t channels[] = {1, 2, 3, 6, 8, 11};
    for (uint32_t i = 0; i < COUNT_OF(channels); i++) {
        check_pair((struct shape){true, channels[i], 8, 10}, 7 - i, 5, 0);
    }
}

static void padding_and_ragged_edges(void **state)
{
    (void)state;
    check_pair((struct shape){true, 3, 5, 7}, 1, 3, 1);
    check_pair((struct shape){true, 6, 4, 3}, 16, 2, 2);
    check_pair((struct shape){true, 17, 3, 3}, 4, 1, 0);
}

static void an_image_narrower_than_a_vector(void **state)
{
    (void)state;
    check_pair((struct shape){true, 1, 7, 5}, 2, 4, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(channels_that_fill_vectors_or_not),
        cmocka_unit_test(padding_and_ragged_edges),
        cmocka_unit_test(an_image_narrower_than_a_vector),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
