#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cells.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "node/predictor.h"

enum { ROWS_AT_ONCE = 64 };

static void print_note(void *context, enum log_level level, const char *site, const char *line)
{
    (void)context;
    (void)level;
    (void)site;
    (void)fprintf(stderr, "%s\n", line);
}

static void print_class(const struct job *job, size_t index)
{
    if (job->data.classes.count > 0) {
        csv_write_text(stdout, job->data.classes.names[index]);
    } else {
        printf("%zu", index);
    }
}

static void print_header(const struct job *job, size_t outputs)
{
    bool classes = job->train.task == TASK_CLASSIFICATION;
    printf(classes || outputs == 1 ? "row,prediction" : "row");
    for (size_t i = 0; outputs > 1 && i < outputs; i++) {
        char title[LIMIT_LOG_LINE_BYTES] = "";
        if (job->data.classes.count > 0) {
            text_append(title, sizeof title, "p_%s", job->data.classes.names[i]);
        } else {
            text_append(title, sizeof title, "%s_%zu", classes ? "p" : "prediction", i);
        }
        putchar(',');
        csv_write_text(stdout, title);
    }
    putchar('\n');
}

static void print_row(const struct job *job, size_t number, const float *values, size_t outputs)
{
    printf("%zu", number);
    if (job->train.task == TASK_CLASSIFICATION) {
        size_t best = 0;
        for (size_t i = 1; i < outputs; i++) {
            best = values[i] > values[best] ? i : best;
        }
        putchar(',');
        if (!isnan(values[best])) { /* Inputs so large that they overflow have no class. */
            print_class(job, best);
        }
    }
    for (size_t i = 0; i < outputs; i++) {
        char text[DOUBLE_TEXT_SIZE];
        if (isfinite(values[i])) {
            printf(",%.7g", (double)values[i]); /* The command never leaves the C locale. */
        } else {
            printf(",%s", text_from_double(values[i], text));
        }
    }
    putchar('\n');
}

static enum status print_predictions(const struct predictor *predictor, const struct dataset *data,
                                     struct error *err)
{
    size_t outputs = network_outputs(&predictor->job->network);
    float *values = calloc(ROWS_AT_ONCE * outputs, sizeof *values);
    if (values == NULL) {
        return FAIL_MEMORY(err);
    }
    print_header(predictor->job, outputs);
    enum status status = STATUS_OK;
    for (size_t first = 0; status == STATUS_OK && first < data->count; first += ROWS_AT_ONCE) {
        size_t count = data->count - first < ROWS_AT_ONCE ? data->count - first : ROWS_AT_ONCE;
        trainer_predict(predictor->trainer, data, first, count, values);
        for (size_t i = 0; i < count; i++) {
            print_row(predictor->job, first + i + 1, values + i * outputs, outputs);
        }
        status = output_check(err);
    }
    free(values);
    return status;
}

static enum status run_predict(const struct args *args, struct error *err)
{
    struct predictor predictor;
    struct dataset *data = NULL;
    bool best = args_option(args, "--best") != NULL;
    enum status status = predictor_open(&predictor, args_operand(args, 0), best, err);
    if (status == STATUS_OK) {
        status = predictor_read(&predictor, args_option(args, "--data"),
                                &(struct logger){.write = print_note}, &data, err);
    }
    if (status == STATUS_OK) {
        status = print_predictions(&predictor, data, err);
    }
    dataset_destroy(data);
    predictor_close(&predictor);
    return status;
}

const struct command command_predict = {
    .name = "predict",
    .summary = "Score data with the built-in trainer's model",
    .operands = {"DIR"},
    .options = {{.name = "--data",
                 .value = "PATH",
                 .help = "The examples, which need no labels. Of an IDX folder or an npz with "
                         "both parts, the test part is scored.",
                 .required = true},
                {.name = "--best", .help = "Use the run's best model instead of its latest."}},
    .description = "Prints CSV with a row for each example: its number from 1, and the predicted "
                   "class with each class's probability, or the predicted values. DIR is a run's "
                   "folder or a site's. A table's columns are matched by name.",
    .example = "roundel predict runs/breast-cancer --data patients.csv > predictions.csv",
    .run = run_predict,
};
