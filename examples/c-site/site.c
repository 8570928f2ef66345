/* A site in C: fits y = w * x + b to points that only this process has.
 *
 *     roundel run examples/c-site/job.yaml -- build/example-site
 */
#include <roundel.h>
#include <stdio.h>

enum { POINTS = 100, STEPS = 20 };

static float line[2]; /* w and b: the model. */

/* Each site sees its own stretch of y = 3x + 1. Returns the mean squared error. */
static double train(int64_t index)
{
    double loss = 0;
    for (int step = 0; step < STEPS; step++) {
        double slope[2] = {0, 0};
        loss = 0;
        for (int i = 0; i < POINTS; i++) {
            double x = (double)(index % 3 - 1) + (double)i / POINTS - 0.5;
            double error = line[0] * x + line[1] - (3 * x + 1);
            slope[0] += error * x / POINTS;
            slope[1] += error / POINTS;
            loss += error * error / POINTS;
        }
        line[0] -= (float)(0.3 * slope[0]);
        line[1] -= (float)(0.3 * slope[1]);
    }
    return loss;
}

static enum roundel_status take_part(struct roundel_site *site, struct roundel_error *err)
{
    enum roundel_status status = roundel_site_add_tensor(site, "line", ROUNDEL_F32, (uint64_t[]){2},
                                                         1, ROUNDEL_PARAMETER, line, err);
    if (status == ROUNDEL_OK) {
        status = roundel_site_join(site, err);
    }
    while (status == ROUNDEL_OK) {
        enum roundel_task task;
        status = roundel_site_next(site, &task, err); /* `line` now holds the global model. */
        if (status != ROUNDEL_OK || task == ROUNDEL_DONE) {
            break;
        }
        struct roundel_metric loss = {"loss", train(roundel_site_index(site))};
        status = roundel_site_submit(site, POINTS, &loss, 1, err);
    }
    return status;
}

int main(void)
{
    struct roundel_site *site;
    struct roundel_error err;
    enum roundel_status status = roundel_site_create(NULL, NULL, &site, &err);
    if (status == ROUNDEL_OK) {
        status = take_part(site, &err);
    }
    roundel_site_destroy(site);
    if (status != ROUNDEL_OK) {
        (void)fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    printf("y = %.3f x + %.3f\n", line[0], line[1]);
    return 0;
}
