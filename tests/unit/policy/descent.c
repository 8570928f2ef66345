#include "course.h"

#include "base/metrics.h"
#include "policy/descent.h"

enum { VALUES = 3, ROUNDS = 5, ROW_OF_W = 1 };

/* What torch.optim and Keras 3 make of (1, -2, 0.5) in five steps with the gradients of
 * `take_round`, where the settings that are not given have their defaults. */
static const struct reference {
    const char *optimizer;
    double after[VALUES];
    struct metric settings[STRATEGY_SETTINGS_MAX];
} references[] = {
    {.optimizer = "sgd", .after = {0.995502374281, -1.99350474841, 0.495001187313}},
    {"sgd",
     {-0.0268969308908, -0.110238081016, -0.193883602523},
     {{"lr", 0.1}, {"momentum", 0.9}, {"dampening", 0.25}, {"weight_decay", 0.01}}},
    {"sgd",
     {2.72616829459, -4.98183582058, 1.88063499276},
     {{"lr", 0.1}, {"momentum", 0.9}, {"nesterov", 1}, {"maximize", 1}}},
    {.optimizer = "adam", .after = {0.995785903509, -1.99627540749, 0.495517479876}},
    {"adam",
     {0.578192346154, -1.62265044718, 0.0521857876009},
     {{"lr", 0.1}, {"beta1", 0.8}, {"beta2", 0.9}, {"eps", 0.01}, {"weight_decay", 0.1}}},
    {"adam",
     {0.545009537807, -1.54336767298, 0.0410141270529},
     {{"lr", 0.1}, {"weight_decay", 0.1}, {"decoupled", 1}}},
    {"amsgrad", {0.641269783408, -1.69684918082, 0.128375466419}, {{"lr", 0.1}, {"beta2", 0.5}}},
    {.optimizer = "rmsprop", .after = {0.766060320495, -1.83746340387, 0.109996816886}},
    {"rmsprop",
     {-0.285517191418, -1.00230560616, -1.57067562605},
     {{"lr", 0.1}, {"alpha", 0.9}, {"momentum", 0.5}, {"centered", 1}, {"weight_decay", 0.1}}},
    {.optimizer = "adagrad", .after = {0.976290169035, -1.98357170983, 0.460434937344}},
    {"adagrad",
     {0.820763379291, -1.8515024315, 0.295610657914},
     {{"lr", 0.1}, {"lr_decay", 0.2}, {"initial_accumulator_value", 0.5}, {"weight_decay", 0.1}}},
    {.optimizer = "keras_sgd", .after = {0.95523673, -1.9354734, 0.4501186}},
    {"keras_sgd",
     {-0.38515648, 0.25691283, -0.7573185},
     {{"lr", 0.1}, {"momentum", 0.9}, {"nesterov", 1}, {"weight_decay", 0.1}}},
    {.optimizer = "keras_adam", .after = {0.99578595, -1.9962754, 0.49551755}},
    {"keras_adam",
     {0.60314143, -1.5695362, 0.17505035},
     {{"lr", 0.1}, {"eps", 0.01}, {"weight_decay", 0.1}}},
};

#define MODEL(table_name, w, table)                                                                \
    SPECS({VECTOR("w", DTYPE_F64, VALUES), .values = (w)},                                         \
          {VECTOR(table_name, DTYPE_F64, (uint64_t)2 * DESCENT_COLUMNS), .values = (table),        \
           .role = ROLE_SLOT})

static struct descent_row row_of(const struct course *course, const struct reference *reference)
{
    const struct tensor *table;
    const struct strategy *optimizer = descent_find(course->layout, &table);
    struct descent_row rows[2];
    course_read(course, table->name, rows);
    struct descent_row row = {.used = 1, .steps = ceil(rows[ROW_OF_W].steps) + 1};
    for (size_t i = 0; i < optimizer->setting_count; i++) {
        assert_true(text_to_double(optimizer->settings[i].fallback, &row.settings[i]));
        for (const struct metric *given = reference->settings; given->name != NULL; given++) {
            if (strcmp(given->name, optimizer->settings[i].key) == 0) {
                row.settings[i] = given->value;
            }
        }
    }
    return row;
}

/* Of a quarter of the examples, one site has the gradient. The other has none. */
static void take_round(struct course *course, const char *name, struct descent_row row, int round)
{
    static const double offsets[VALUES] = {0.3, -0.1, 0.7};
    double gradient[VALUES];
    course_read(course, "w", gradient);
    for (size_t i = 0; i < VALUES; i++) {
        gradient[i] = 4 * (gradient[i] * (round == 1 ? 2 : 0.25) + offsets[i] * (round - 2));
    }
    struct descent_row with[2] = {[ROW_OF_W] = row};
    struct descent_row without[2] = {[ROW_OF_W].steps = row.steps - 1};
    COURSE_ROUND(course, {"a", 1, MODEL(name, gradient, with)},
                 {"b", 3, MODEL(name, NULL, without)});
    /* A round in which nobody has one changes nothing. */
    without[ROW_OF_W].steps = row.steps;
    COURSE_ROUND(course, {"b", 3, MODEL(name, NULL, without)});
}

static void steps_equal_those_of_torch_and_keras(void **state)
{
    (void)state;
    static const double start[VALUES] = {1, -2, 0.5};
    for (size_t r = 0; r < COUNT_OF(references); r++) {
        const struct reference *reference = &references[r];
        char name[NAME_SIZE];
        (void)snprintf(name, sizeof name, DESCENT_PREFIX "%s", reference->optimizer);
        struct course course =
            course_of((struct method){.strategy = &strategy_fedavg, .gradients = true},
                      MODEL(name, start, NULL));
        course.cuts[0] = WHOLE / 2; /* Through the row. */
        for (int round = 1; round <= ROUNDS; round++) {
            take_round(&course, name, row_of(&course, reference), round);
        }
        double after[VALUES];
        double allowed = strncmp(reference->optimizer, "keras", 5) == 0 ? 3e-6 : 1e-10;
        course_read(&course, "w", after);
        for (size_t i = 0; i < VALUES; i++) {
            REQUIRE(fabs(after[i] - reference->after[i]) < allowed, "case %zu: %.12g is not %.12g",
                    r, after[i], reference->after[i]);
        }
        course_clear(&course);
    }
}

static void every_table_row_fits(void **state)
{
    (void)state;
    const struct strategy *(*const tables[])(size_t) = {strategy_at, descent_at};
    for (size_t t = 0; t < COUNT_OF(tables); t++) {
        for (size_t i = 0; tables[t](i) != NULL; i++) {
            const struct strategy *row = tables[t](i);
            assert_true(row->setting_count <= STRATEGY_SETTINGS_MAX);
            assert_true(row->slots <= STRATEGY_SLOTS_MAX);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_equal_those_of_torch_and_keras),
        cmocka_unit_test(every_table_row_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
