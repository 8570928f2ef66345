/* A C site that fits y = w.x + b step by step, in whichever way the job's `sync` asks for.
 *
 *   learner BATCH [STEP_MS [OPTIMIZER [SETTING VALUE]]]
 *
 * Its examples are in the file SITE.rows, as doubles: x, then y. Each round starts at row
 * BATCH * (round - 1). Its own steps are SGD with momentum. For gradients it names OPTIMIZER
 * (adam), with a rate that falls by the round, and for w a weight decay or else SETTING. A round R
 * waits while the file hold-R exists. Its folder is SITE, unless `roundel run` gives it one. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "roundel.h"

enum { INPUTS = 3, COLUMNS = INPUTS + 1, ROWS = 64 };

static struct roundel_site *site;
static struct roundel_error err;
static double rows[ROWS][COLUMNS];
static float model[COLUMNS]; /* w, then b */
static float momentum[COLUMNS];
static uint64_t batch;
static int64_t step_ms;
static struct roundel_metric extra = {"weight_decay", 0.1};

static void check(enum roundel_status status)
{
    if (status != ROUNDEL_OK) {
        (void)fprintf(stderr, "learner: %s\n", err.message);
        roundel_site_destroy(site);
        exit(status == ROUNDEL_FAILED ? 1 : 2);
    }
}

/* Half of the mean squared error over `count` rows, and its gradient. */
static double measure(uint64_t first, uint64_t count, float gradient[COLUMNS])
{
    double loss = 0;
    double sums[COLUMNS] = {0};
    for (uint64_t r = first; r < first + count; r++) {
        const double *row = rows[r % ROWS];
        double error = model[INPUTS] - row[INPUTS];
        for (size_t i = 0; i < INPUTS; i++) {
            error += model[i] * row[i];
        }
        for (size_t i = 0; i < COLUMNS; i++) {
            sums[i] += error * (i < INPUTS ? row[i] : 1);
        }
        loss += error * error / 2;
    }
    for (size_t i = 0; i < COLUMNS; i++) {
        gradient[i] = (float)(sums[i] / (double)count);
    }
    return loss / (double)count;
}

static void train(void)
{
    char hold[32];
    uint32_t round = roundel_site_round(site);
    bool sends_gradients = roundel_site_averaging(site) == ROUNDEL_AVERAGE_GRADIENTS;
    printf("train %u\n", round);
    (void)snprintf(hold, sizeof hold, "hold-%u", round);
    while (access(hold, F_OK) == 0) {
        clock_sleep_ms(5);
    }
    float gradient[COLUMNS];
    uint64_t first = batch * (round - 1);
    uint64_t steps = 0;
    for (uint32_t left = 1; left > 0; left = roundel_site_steps_left(site, steps, steps * batch)) {
        for (; left > 0; left--, steps++) {
            measure(first + steps * batch, batch, gradient);
            for (size_t i = 0; !sends_gradients && i < COLUMNS; i++) {
                momentum[i] = 0.5F * momentum[i] + gradient[i];
                model[i] -= 0.05F * momentum[i];
            }
            clock_sleep_ms(step_ms);
        }
    }
    if (sends_gradients) {
        struct roundel_metric settings[] = {{"lr", 0.1 * pow(0.8, round - 1)}, extra};
        measure(first, steps * batch, gradient);
        check(roundel_site_set_gradient(site, 0, gradient, settings, 2, &err));
        check(roundel_site_set_gradient(site, 1, gradient + INPUTS, settings, 1, &err));
    }
    struct roundel_metric metrics[] = {{"steps", (double)steps},
                                       {"examples", (double)(steps * batch)},
                                       {"every", roundel_site_sync_steps(site)}};
    check(roundel_site_submit(site, steps * batch, metrics, 3, &err));
}

static void evaluate(void)
{
    float gradient[COLUMNS];
    struct roundel_metric loss = {"loss", measure(0, ROWS, gradient)};
    check(roundel_site_submit(site, ROWS, &loss, 1, &err));
}

static void add(const char *name, uint64_t count, enum roundel_role role, float *data)
{
    check(roundel_site_add_tensor(site, name, ROUNDEL_F32, &count, 1, role, data, &err));
}

static void open_site(void)
{
    char name[80];
    check(roundel_site_create(NULL, NULL, &site, &err));
    if (roundel_site_index(site) < 0) {
        (void)snprintf(name, sizeof name, "%s", roundel_site_name(site));
        roundel_site_destroy(site);
        check(roundel_site_create(NULL, name, &site, &err));
    }
    (void)snprintf(name, sizeof name, "%s.rows", roundel_site_name(site));
    FILE *file = fopen(name, "rb");
    bool whole = file != NULL && fread(rows, sizeof rows, 1, file) == 1;
    if (file != NULL) {
        (void)fclose(file);
    }
    (void)snprintf(err.message, sizeof err.message, "cannot read %s", name);
    check(whole ? ROUNDEL_OK : ROUNDEL_INVALID);
}

int main(int argc, char **argv)
{
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    batch = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
    step_ms = argc > 2 ? strtoll(argv[2], NULL, 10) : 0;
    extra = argc > 5 ? (struct roundel_metric){argv[4], strtod(argv[5], NULL)} : extra;
    open_site();
    add("w", INPUTS, ROUNDEL_PARAMETER, model);
    add("b", 1, ROUNDEL_PARAMETER, model + INPUTS);
    if (roundel_site_averaging(site) == ROUNDEL_AVERAGE_OPTIMIZER) {
        add("momentum", COLUMNS, ROUNDEL_SLOT, momentum);
    } else if (roundel_site_averaging(site) == ROUNDEL_AVERAGE_GRADIENTS || argc > 3) {
        check(roundel_site_use_optimizer(site, argc > 3 ? argv[3] : "adam", &err));
    }
    roundel_site_offer_evaluation(site);
    check(roundel_site_join(site, &err));
    printf("joined\n");
    for (enum roundel_task task;;) {
        check(roundel_site_next(site, &task, &err));
        if (task == ROUNDEL_DONE) {
            break;
        }
        task == ROUNDEL_TRAIN ? train() : evaluate();
    }
    roundel_site_destroy(site);
    return 0;
}
