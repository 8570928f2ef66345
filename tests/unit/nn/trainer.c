#include "samples.h"

#include "nn/trainer.h"

#define DENSE(units) {.kind = LAYER_DENSE, .outputs = (units)}
#define CONV(channels, size)                                                                       \
    {.kind = LAYER_CONV, .outputs = (channels), .kernel = (size), .stride = 1}
#define MAX_POOL {.kind = LAYER_MAX_POOL, .kernel = 2, .stride = 2}
#define DROPOUT {.kind = LAYER_DROPOUT, .rate = 0.25}
#define RELU {.kind = LAYER_RELU}
#define FLATTEN {.kind = LAYER_FLATTEN}
#define STANDARDIZE {.kind = LAYER_STANDARDIZE}
#define NETWORK(...)                                                                               \
    (struct network_spec)                                                                          \
    {                                                                                              \
        (struct layer_spec[]){__VA_ARGS__}, COUNT_OF(((struct layer_spec[]){__VA_ARGS__}))         \
    }

enum { EXAMPLES = 150, WIDTH = 36 };

/* Examples whose class is the sign of their first value, which is also their target. */
struct fixture {
    float values[EXAMPLES * WIDTH];
    uint32_t labels[EXAMPLES];
    float targets[EXAMPLES];
    struct dataset table;
    struct dataset images;
    struct train_spec train;
    struct trainer *trainer;
    struct metrics metrics;
};

static int setup(void **state)
{
    struct fixture *f = calloc(1, sizeof *f);
    if (f == NULL) {
        return -1;
    }
    struct rng rng = {1};
    for (size_t i = 0; i < COUNT_OF(f->values); i++) {
        f->values[i] = (float)rng_normal(&rng);
    }
    for (size_t i = 0; i < EXAMPLES; i++) {
        f->targets[i] = f->values[i * WIDTH];
        f->labels[i] = f->targets[i] > 0;
    }
    f->table = (struct dataset){.count = EXAMPLES, .rank = 1, .shape = {WIDTH}, .width = WIDTH};
    f->table.values = f->values;
    f->table.labels = f->labels;
    f->images = f->table;
    f->images.rank = 3;
    memcpy(f->images.shape, (uint32_t[]){1, 6, 6}, sizeof f->images.shape);
    f->train = (struct train_spec){.lr = 0.1, .lr_decay = 1, .batch = 20, .epochs = 1};
    *state = f;
    return 0;
}

static int teardown(void **state)
{
    struct fixture *f = *state;
    trainer_destroy(f->trainer);
    metrics_clear(&f->metrics);
    free(f);
    return 0;
}

static enum status try_create(struct fixture *f, const struct network_spec *network,
                              const struct dataset *like, struct error *err)
{
    trainer_destroy(f->trainer);
    f->trainer = NULL;
    return trainer_create(network, &f->train, like, 1, &f->trainer, err);
}

static void create(struct fixture *f, const struct network_spec *network,
                   const struct dataset *like)
{
    struct error err;
    ASSERT_OK(try_create(f, network, like, &err));
}

static void train(struct fixture *f, struct training training)
{
    struct error err;
    training.round += training.round == 0;
    ASSERT_OK(trainer_train(f->trainer, &training, &f->metrics, &err));
}

static double evaluate(struct fixture *f, const struct dataset *data, const char *name)
{
    struct error err;
    ASSERT_OK(trainer_evaluate(f->trainer, data, &f->metrics, &err));
    const struct metric *metric = metrics_find(&f->metrics, name);
    REQUIRE(metric != NULL, "no %s", name);
    return metric->value;
}

static const struct trainer_tensor *tensor(const struct fixture *f, const char *name)
{
    size_t count;
    const struct trainer_tensor *tensors = trainer_model(f->trainer, &count);
    size_t i = 0;
    while (i < count && strcmp(tensors[i].name, name) != 0) {
        i++;
    }
    REQUIRE(i < count, "no tensor %s", name);
    return &tensors[i];
}

static int64_t steps_taken(const struct fixture *f)
{
    size_t count;
    return *(const int64_t *)trainer_optimizer(f->trainer, &count)[0].data;
}

static void tensors_start_as_in_torch(void **state)
{
    struct fixture *f = *state;
    struct network_spec network = NETWORK(CONV(40, 3), RELU, MAX_POOL, FLATTEN, DENSE(2));
    create(f, &network, &f->images);
    const struct trainer_tensor *filters = tensor(f, "0.weight");
    assert_int_equal(filters->rank, 4);
    assert_memory_equal(filters->shape, ((uint64_t[]){40, 1, 3, 3}), 4 * sizeof(uint64_t));
    assert_memory_equal(tensor(f, "4.weight")->shape, ((uint64_t[]){2, 160}), 2 * sizeof(uint64_t));
    float lowest = 0;
    float highest = 0;
    for (size_t i = 0; i < 360; i++) {
        lowest = fminf(lowest, ((const float *)filters->data)[i]);
        highest = fmaxf(highest, ((const float *)filters->data)[i]);
    }
    ASSERT_NEAR(lowest, -0.328, 0.0054);
    ASSERT_NEAR(highest, 0.328, 0.0054);
}

static void layers_that_do_not_fit_are_named(void **state)
{
    struct fixture *f = *state;
    const struct {
        struct network_spec network;
        const struct dataset *data;
        const char *words;
    } cases[] = {
        {NETWORK(CONV(2, 3), DENSE(2)), &f->images,
         "[1] (dense) needs rows, but gets images of 2x4x4"},
        {NETWORK(DENSE(2)), &f->images, "add \"flatten\" before it"},
        {NETWORK(CONV(2, 3), FLATTEN, DENSE(2)), &f->table, "[0] (conv) needs images"},
        {NETWORK(MAX_POOL, CONV(2, 4), FLATTEN, DENSE(2)), &f->images, "images of only 3x3"},
        {NETWORK(DENSE(4), STANDARDIZE, DENSE(2)), &f->table, "make it the first layer"},
        {NETWORK(RELU), &f->table, "has no dense layer"},
        {NETWORK(DENSE(1)), &f->table, "give it 2 or more"},
        {NETWORK(DENSE(40000), DENSE(40000)), &f->table, "[1] (dense) takes the network past"},
        {NETWORK({LAYER_CONV, UINT32_MAX, UINT32_MAX, 1, UINT32_MAX, 0}, FLATTEN, DENSE(2)),
         &f->images, "[0] (conv) takes the network past"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        ASSERT_FAILS(try_create(f, &cases[i].network, cases[i].data, &err), STATUS_INVALID,
                     cases[i].words);
    }
}

/* One step on all examples takes several passes, and moves each weight by the loss's slope. */
static void a_step_follows_the_whole_networks_gradient(void **state)
{
    struct fixture *f = *state;
    struct network_spec network =
        NETWORK(STANDARDIZE, CONV(2, 3), RELU, MAX_POOL, FLATTEN, DENSE(3), RELU, DENSE(2));
    static const char *const names[] = {"1.weight", "1.bias", "5.weight", "7.weight", "7.bias"};
    f->train.batch = EXAMPLES;
    f->train.lr = 2;
    f->train.lr_decay = 0.5;
    for (size_t n = 0; n < COUNT_OF(names); n++) {
        create(f, &network, &f->images);
        *(double *)tensor(f, "0.mean_square")->data = 0.25;
        float *weight = (float *)tensor(f, names[n])->data + 1;
        float before = *weight;
        *weight = before + 0x1p-10F;
        double above = evaluate(f, &f->images, "loss");
        *weight = before - 0x1p-10F;
        double below = evaluate(f, &f->images, "loss");
        *weight = before;
        train(f, (struct training){.data = &f->images, .round = 2});
        assert_true(fabs(above - below) > 1e-3 * 0x1p-9);
        ASSERT_NEAR(before - *weight, (above - below) / 0x1p-9, 2e-4);
    }
}

/* A momentum that is 0 as a float changes no number, but makes the optimizer take the step. */
static void a_step_on_the_way_back_is_the_optimizers(void **state)
{
    struct fixture *f = *state;
    struct network_spec network =
        NETWORK(CONV(3, 5), RELU, MAX_POOL, FLATTEN, DENSE(9), RELU, DENSE(2));
    create(f, &network, &f->images);
    train(f, (struct training){.data = &f->images});
    assert_int_equal(steps_taken(f), 8);
    struct trainer *fused = f->trainer;
    f->trainer = NULL;
    f->train.momentum = 1e-300;
    create(f, &network, &f->images);
    train(f, (struct training){.data = &f->images});
    size_t count;
    const struct trainer_tensor *tensors = trainer_model(fused, &count);
    for (const struct trainer_tensor *t = tensors; t < tensors + count; t++) {
        assert_memory_equal(t->data, tensor(f, t->name)->data, t->bytes);
    }
    trainer_destroy(fused);
}

static void epochs_and_steps_use_the_short_batch(void **state)
{
    struct fixture *f = *state;
    struct network_spec network = NETWORK(DENSE(2));
    f->train.epochs = 3;
    f->train.lr = 0;
    create(f, &network, &f->table);
    double loss = evaluate(f, &f->table, "loss");
    train(f, (struct training){.data = &f->table});
    assert_int_equal(steps_taken(f), 3 * 8);
    ASSERT_NEAR(metrics_find(&f->metrics, "loss")->value, loss, 1e-6);

    f->train = (struct train_spec){.lr = 0.1, .lr_decay = 1, .batch = 20, .steps = 10};
    for (f->table.count = 1; f->table.count <= 41; f->table.count += 20) {
        create(f, &network, &f->table);
        loss = evaluate(f, &f->table, "loss");
        train(f, (struct training){.data = &f->table});
        assert_int_equal(steps_taken(f), 10);
        assert_true(evaluate(f, &f->table, "loss") < loss);
    }
}

static void the_seed_alone_decides(void **state)
{
    struct fixture *f = *state;
    struct network_spec network = NETWORK(DENSE(16), RELU, DROPOUT, DENSE(2));
    const uint64_t seeds[] = {5, 5, 6};
    double losses[COUNT_OF(seeds)];
    f->train.epochs = 20;
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        create(f, &network, &f->table);
        if (i == 1) {
            evaluate(f, &f->table, "loss"); /* Leaves other values in every buffer. */
        }
        train(f, (struct training){.data = &f->table, .seed = seeds[i]});
        losses[i] = evaluate(f, &f->table, "loss");
        assert_true(evaluate(f, &f->table, "accuracy") > 0.95);
    }
    assert_true(losses[0] == losses[1] && losses[0] != losses[2]);
}

static bool three_times(void *context)
{
    return ++*(int *)context <= 3;
}

static void training_stops_when_told(void **state)
{
    struct fixture *f = *state;
    struct error err;
    struct network_spec network = NETWORK(DENSE(2));
    create(f, &network, &f->table);
    int asked = 0;
    struct training training = {
        .data = &f->table, .round = 1, .seed = 0, .carry_on = three_times, .context = &asked};
    assert_int_equal(trainer_train(f->trainer, &training, &f->metrics, &err), STATUS_CANCELLED);
    assert_int_equal(steps_taken(f), 3);
}

static void standardizing_takes_any_scale(void **state)
{
    struct fixture *f = *state;
    struct network_spec network = NETWORK(STANDARDIZE, DENSE(2));
    for (size_t i = 0; i < EXAMPLES; i++) {
        f->values[i * WIDTH + 1] = 0.1F;
    }
    create(f, &network, &f->table);
    train(f, (struct training){.data = &f->table});
    double plain_loss = evaluate(f, &f->table, "loss");

    for (float *row = f->values; row < f->values + COUNT_OF(f->values); row += WIDTH) {
        row[0] *= 1e-30F;
        row[1] = 3e37F;
        row[2] *= 1e30F;
        row[3] += 10000;
    }
    create(f, &network, &f->table);
    train(f, (struct training){.data = &f->table});
    ASSERT_NEAR(evaluate(f, &f->table, "loss"), plain_loss, 1e-4);
    f->values[1] = -5;
    ASSERT_NEAR(evaluate(f, &f->table, "loss"), plain_loss, 1e-4);
}

static void training_applies_pooled_moments_and_leaves_its_own(void **state)
{
    struct fixture *f = *state;
    struct network_spec network = NETWORK(STANDARDIZE, FLATTEN, DENSE(2));
    f->train.lr = 0;
    create(f, &network, &f->images);
    double *mean = tensor(f, "0.mean")->data;
    double *mean_square = tensor(f, "0.mean_square")->data;
    *mean = 3;
    *mean_square = 10;
    double pooled_loss = evaluate(f, &f->images, "loss");
    train(f, (struct training){.data = &f->images});
    ASSERT_NEAR(metrics_find(&f->metrics, "loss")->value, pooled_loss, 1e-6);
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < COUNT_OF(f->values); i++) {
        sum += f->values[i];
        squares += (double)f->values[i] * f->values[i];
    }
    ASSERT_NEAR(*mean, sum / (EXAMPLES * WIDTH), 1e-13);
    ASSERT_NEAR(*mean_square, squares / (EXAMPLES * WIDTH), 1e-13);
}

static void regression_fits_or_says_what_to_change(void **state)
{
    struct fixture *f = *state;
    struct error err;
    struct network_spec network = NETWORK(DENSE(1));
    f->table.labels = NULL;
    f->table.targets = f->targets;
    f->train.task = TASK_REGRESSION;
    f->train.epochs = 30;
    create(f, &network, &f->table);
    train(f, (struct training){.data = &f->table});
    assert_true(evaluate(f, &f->table, "mae") < 1e-3);
    float predicted[EXAMPLES - 5];
    trainer_predict(f->trainer, &f->table, 5, COUNT_OF(predicted), predicted);
    for (size_t i = 0; i < COUNT_OF(predicted); i++) {
        ASSERT_NEAR(predicted[i], f->targets[i + 5], 1e-2);
    }

    f->train.lr = 100;
    struct training training = {.data = &f->table, .round = 1};
    ASSERT_FAILS(trainer_train(f->trainer, &training, &f->metrics, &err), STATUS_FAILED,
                 "lower train.lr, or make \"standardize\"");
    f->targets[0] = 3e8F;
    ASSERT_FAILS(trainer_train(f->trainer, &training, &f->metrics, &err), STATUS_FAILED,
                 "a unit that brings them near 1");
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(tensors_start_as_in_torch),
        TEST(layers_that_do_not_fit_are_named),
        TEST(a_step_follows_the_whole_networks_gradient),
        TEST(a_step_on_the_way_back_is_the_optimizers),
        TEST(epochs_and_steps_use_the_short_batch),
        TEST(the_seed_alone_decides),
        TEST(training_stops_when_told),
        TEST(standardizing_takes_any_scale),
        TEST(training_applies_pooled_moments_and_leaves_its_own),
        TEST(regression_fits_or_says_what_to_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
