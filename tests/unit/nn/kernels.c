/* Every set of kernels that this processor runs, against plain loops in double precision. */
#include "samples.h"

#include <float.h>

enum { TERMS = 7, SPAN = 128 };

static void random_terms(struct rng *rng, struct term *terms, size_t count, size_t bound)
{
    for (size_t i = 0; i < count; i++) {
        terms[i].a = (uint32_t)rng_below(rng, bound);
        terms[i].b = (uint32_t)rng_below(rng, bound);
    }
}

static double plain_product(const struct product *p, size_t i, size_t j, double before)
{
    double sum = p->start == START_C ? before : 0;
    sum += p->start == START_BIAS ? p->bias[i] : 0;
    for (size_t t = 0; t < p->term_count; t++) {
        sum += (double)p->a[i * p->a_stride + p->terms[t].a] * p->b[p->terms[t].b + j];
    }
    return sum;
}

static void check_product(const struct kernels *kernels, struct rng *rng, size_t rows,
                          size_t columns)
{
    struct term terms[TERMS];
    random_terms(rng, terms, TERMS, 9);
    size_t c_stride = columns + 2;
    float *a = random_floats(rng, rows * 3 + 9);
    float *b = random_floats(rng, columns + 8);
    float *bias = random_floats(rng, rows);
    float *before = random_floats(rng, rows * c_stride);
    float *c = copy_floats(before, rows * c_stride);
    struct product p = {
        .rows = rows,
        .columns = columns,
        .terms = terms,
        .term_count = rng_below(rng, TERMS + 1),
        .a = a,
        .a_stride = 3,
        .b = b,
        .c = c,
        .c_stride = c_stride,
        .start = (enum product_start)rng_below(rng, 3),
        .bias = bias,
    };
    kernels->multiply(&p);
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < c_stride; j++) {
            double old = before[i * c_stride + j];
            ASSERT_NEAR(c[i * c_stride + j], j < columns ? plain_product(&p, i, j, old) : old,
                        1e-5);
        }
    }
    free(a);
    free(b);
    free(bias);
    free(before);
    free(c);
}

static void products_of_every_tile_size(void **state)
{
    const struct kernels *kernels = *state;
    struct rng rng = {1};
    for (size_t rows = 1; rows <= 18; rows++) {
        for (size_t columns = 1; columns <= 100; columns++) {
            check_product(kernels, &rng, rows, columns);
        }
    }
}

static void check_quad_product(const struct kernels *kernels, struct rng *rng, size_t rows,
                               size_t inputs, size_t lanes)
{
    float *weights = random_floats(rng, rows * inputs);
    float *bias = random_floats(rng, rows);
    float *in = random_floats(rng, inputs * lanes);
    float *in_rows = random_floats(rng, inputs * lanes);
    float *quads = random_floats(rng, inputs * lanes);
    float *again = random_floats(rng, inputs * lanes);
    float *c = random_floats(rng, rows * lanes);
    floats_transpose(in, inputs, lanes, in_rows);
    floats_lanes_to_quads(in, inputs, lanes, quads);
    floats_rows_to_quads(in_rows, inputs, lanes, again);
    assert_memory_equal(quads, again, (inputs * lanes + 1) * sizeof *quads);
    kernels->multiply_quads(&(struct quad_product){rows, inputs, lanes, weights, bias, quads, c});
    for (size_t at = 0; at < rows * lanes; at++) {
        double sum = bias[at / lanes];
        for (size_t k = 0; k < inputs; k++) {
            sum += (double)weights[at / lanes * inputs + k] * in[k * lanes + at % lanes];
        }
        ASSERT_NEAR(c[at], sum, 1e-4);
    }
    assert_true(isnan(c[rows * lanes]));
    free(weights);
    free(bias);
    free(in);
    free(in_rows);
    free(quads);
    free(again);
    free(c);
}

static void quad_products_of_every_tile_size(void **state)
{
    const struct kernels *kernels = *state;
    struct rng rng = {8};
    for (size_t rows = 1; kernels->multiply_quads != NULL && rows <= 11; rows++) {
        for (size_t lanes = 4; lanes <= 64; lanes += 4) {
            check_quad_product(kernels, &rng, rows, 4 * (1 + rng_below(&rng, 250)), lanes);
        }
    }
}

static void check_sparse_product(const struct kernels *kernels, struct rng *rng, size_t columns)
{
    enum { ROWS = 6, ROOM = 19 + SPARSE_WIDTH_MAX };
    size_t lanes = 1 + rng_below(rng, 19);
    float *a = random_floats(rng, ROWS * lanes);
    float *b = random_floats(rng, lanes * columns);
    float *before = random_floats(rng, ROWS * columns);
    float *c = copy_floats(before, ROWS * columns + 1);
    for (size_t i = 0; i < ROWS * lanes; i++) {
        a[i] *= (float)(i >= lanes && rng_below(rng, 3) > 0);
    }
    float factors[ROWS][ROOM];
    uint32_t places[ROWS][ROOM];
    struct sparse_row rows[ROWS];
    for (uint32_t r = 0; r < ROWS; r++) {
        rows[r] = (struct sparse_row){ROWS - 1 - r, 0, factors[r], places[r]};
        kernels->sparse->list_row(a + rows[r].index * lanes, lanes, (uint32_t)columns, &rows[r]);
    }
    assert_int_equal(rows[ROWS - 1].count, 0);
    struct sparse_product p = {rows, ROWS, columns, b, c, .add = rng_below(rng, 2), .scale = -2};
    kernels->multiply_sparse(&p);
    for (size_t at = 0; at < ROWS * columns; at++) {
        double sum = 0;
        for (size_t n = 0; n < lanes; n++) {
            sum += (double)a[at / columns * lanes + n] * b[n * columns + at % columns];
        }
        ASSERT_NEAR(c[at], p.add ? before[at] - 2 * sum : sum, 1e-5);
    }
    assert_true(isnan(c[ROWS * columns]));
    free(a);
    free(b);
    free(before);
    free(c);
}

static void sparse_products_of_every_width(void **state)
{
    struct rng rng = {7};
    for (size_t columns = 1; columns <= 400; columns++) {
        check_sparse_product(*state, &rng, columns);
    }
}

static double plain_correlation(const struct correlation *p, size_t i, size_t j)
{
    double sum = 0;
    for (size_t r = 0; r < p->run_count; r++) {
        for (size_t n = 0; n < p->run_length; n++) {
            sum += (double)p->a[i * p->a_stride + p->runs[r].a + n] *
                   p->b[p->taps[j].b + p->runs[r].b + n];
        }
    }
    return sum;
}

static void check_correlation(const struct kernels *kernels, struct rng *rng, size_t rows,
                              size_t columns)
{
    struct term taps[SPAN];
    struct term runs[3];
    random_terms(rng, taps, columns, 20);
    random_terms(rng, runs, COUNT_OF(runs), 20);
    float *a = random_floats(rng, rows * SPAN);
    float *b = random_floats(rng, SPAN);
    float *before = random_floats(rng, rows * columns);
    float *c = copy_floats(before, rows * columns);
    struct correlation p = {
        .rows = rows,
        .columns = columns,
        .taps = taps,
        .runs = runs,
        .run_count = COUNT_OF(runs),
        .run_length = 1 + rng_below(rng, 50),
        .a = a,
        .a_stride = SPAN,
        .b = b,
        .c = c,
    };
    kernels->correlate(&p);
    for (size_t at = 0; at < rows * columns; at++) {
        ASSERT_NEAR(c[at], before[at] + plain_correlation(&p, at / columns, at % columns), 1e-4);
    }
    free(a);
    free(b);
    free(before);
    free(c);
}

static void correlations_of_every_tile_size(void **state)
{
    struct rng rng = {2};
    for (size_t rows = 1; rows <= 10; rows++) {
        for (size_t columns = 1; columns <= 14; columns++) {
            check_correlation(*state, &rng, rows, columns);
        }
    }
}

static void sums_and_gates_of_every_length(void **state)
{
    const struct kernels *kernels = *state;
    struct rng rng = {3};
    for (size_t count = 1; count <= 70; count++) {
        float *gates = random_floats(&rng, count);
        float *in = random_floats(&rng, count);
        float *out = random_floats(&rng, count);
        gates[count / 2] = 0;
        kernels->gate(gates, in, out, count);
        double sum = 0;
        for (size_t i = 0; i < count; i++) {
            ASSERT_NEAR(out[i], gates[i] > 0 ? in[i] : 0, 0);
            sum += in[i];
        }
        assert_true(isnan(out[count]));
        ASSERT_NEAR(kernels->sum(in, count), sum, 1e-5);
        free(gates);
        free(in);
        free(out);
    }
}

static void thinning_drops_its_share_independently(void **state)
{
    enum { COUNT = 40003 };
    const struct kernels *kernels = *state;
    struct rng rng = {4};
    float *in = random_floats(&rng, COUNT);
    float *out = random_floats(&rng, COUNT);
    float *other = random_floats(&rng, COUNT);
    struct thinning thinning = {.key = rng_next(&rng), .threshold = 1U << 30, .scale = 2};
    kernels->thin(&thinning, in, out, COUNT);
    kernels_portable.thin(&thinning, in, other, COUNT);
    assert_memory_equal(out, other, (COUNT + 1) * sizeof *out);

    thinning.key = rng_next(&rng);
    kernels->thin(&thinning, in, other, COUNT);
    double dropped = 0;
    double with_neighbour = 0;
    double under_both_keys = 0;
    for (size_t i = 0; i < COUNT; i++) {
        assert_true(out[i] == 0 || out[i] == 2 * in[i]);
        dropped += out[i] == 0;
        with_neighbour += out[i] == 0 && out[i + 1] == 0;
        under_both_keys += out[i] == 0 && other[i] == 0;
    }
    ASSERT_NEAR(dropped / COUNT, 0.25, 0.01);
    ASSERT_NEAR(with_neighbour / COUNT, 0.0625, 0.006);
    ASSERT_NEAR(under_both_keys / COUNT, 0.0625, 0.006);
    free(in);
    free(out);
    free(other);
}

static void the_first_of_equal_pixels_wins(void **state)
{
    const struct kernels *kernels = *state;
    const struct term taps[] = {{0, 0}, {0, 1}, {0, 2}};
    const float in[] = {1, 5, 5};
    float winner;
    float out;
    float gradients[] = {9, 9, 9};
    struct pooling pooling = {
        .windows = 1, .lanes = 1, .taps = taps, .tap_count = 3, .winners = &winner};
    kernels->pool(&pooling, in, &out);
    kernels->unpool(&pooling, &out, gradients, false);
    assert_true(gradients[0] == 0 && gradients[1] == 5 && gradients[2] == 0);
}

static void check_descent(const struct kernels *kernels, bool adam)
{
    enum { COUNT = 37 };
    struct rng rng = {5};
    float *before = random_floats(&rng, (size_t)4 * COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        before[3 * COUNT + i] = fabsf(before[3 * COUNT + i]);
    }
    float *after = copy_floats(before, (size_t)4 * COUNT);
    struct descent d = {
        .count = COUNT,
        .weights = after,
        .gradients = after + COUNT,
        .first = after + 2 * COUNT,
        .second = after + 3 * COUNT,
        .rate = 0.5F,
        .weight_decay = 0.125F,
        .momentum = 0.75F,
        .first_gain = 0.25F,
        .second_keep = 0.875F,
        .second_gain = 0.125F,
        .root_scale = 2,
        .eps = 0.0625F,
    };
    (adam ? kernels->adam : kernels->sgd)(&d);
    for (size_t i = 0; i < COUNT; i++) {
        double gradient = before[COUNT + i] + 0.125 * before[i];
        double first = 0.75 * before[2 * COUNT + i] + (adam ? 0.25 : 1) * gradient;
        double second = before[3 * COUNT + i];
        second = adam ? 0.875 * second + 0.125 * gradient * gradient : second;
        double step = adam ? first / (2 * sqrt(second) + 0.0625) : first;
        ASSERT_NEAR(d.weights[i], before[i] - 0.5 * step, 1e-6);
        ASSERT_NEAR(d.gradients[i], before[COUNT + i], 0);
        ASSERT_NEAR(d.first[i], first, 1e-6);
        ASSERT_NEAR(d.second[i], second, 1e-6);
    }
    free(before);
    free(after);
}

static void optimizer_steps(void **state)
{
    check_descent(*state, false);
    check_descent(*state, true);
}

static void transposing(void **state)
{
    (void)state;
    struct rng rng = {6};
    for (size_t rows = 1; rows <= 10; rows++) {
        for (size_t columns = 1; columns <= 10; columns++) {
            float *in = random_floats(&rng, rows * columns);
            float *out = random_floats(&rng, rows * columns);
            floats_transpose(in, rows, columns, out);
            for (size_t at = 0; at < rows * columns; at++) {
                ASSERT_NEAR(out[at % columns * rows + at / columns], in[at], 0);
            }
            free(in);
            free(out);
        }
    }
}

static void denormals_are_flushed_only_for_a_while(void **state)
{
    (void)state;
#if !defined(__x86_64__) && !defined(__aarch64__)
    skip();
#endif
    volatile float smallest = FLT_MIN;
    uint64_t saved = denormals_flush();
    volatile float during = smallest / 4;
    denormals_restore(saved);
    volatile float after = smallest / 4;
    assert_true(during == 0 && after > 0);
}

int main(void)
{
    const struct CMUnitTest shared[] = {
        cmocka_unit_test(transposing),
        cmocka_unit_test(denormals_are_flushed_only_for_a_while),
    };
    int failures = cmocka_run_group_tests(shared, NULL, NULL);
    for (size_t i = 0; kernels_at(i) != NULL; i++) {
        void *kernels = (void *)kernels_at(i);
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(products_of_every_tile_size, kernels),
            cmocka_unit_test_prestate(quad_products_of_every_tile_size, kernels),
            cmocka_unit_test_prestate(sparse_products_of_every_width, kernels),
            cmocka_unit_test_prestate(correlations_of_every_tile_size, kernels),
            cmocka_unit_test_prestate(sums_and_gates_of_every_length, kernels),
            cmocka_unit_test_prestate(thinning_drops_its_share_independently, kernels),
            cmocka_unit_test_prestate(the_first_of_equal_pixels_wins, kernels),
            cmocka_unit_test_prestate(optimizer_steps, kernels),
        };
        failures += cmocka_run_group_tests_name(kernels_at(i)->name, tests, NULL, NULL);
    }
    return failures;
}
