#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/job_args.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "node/site_pool.h"

struct census {
    const struct job *job;
    bool csv;
    struct site_pool *pool;
    struct dataset *labelled; /* Where the pool has no need of labels, but the data has some. */
    const uint32_t *labels;   /* For each example, or NULL. */
    uint32_t classes;
    const char **names; /* For each class; NULL for one that goes by its number. */
    size_t *counts;     /* For each class, of one site. */
};

/* A script may predict anything, so labels that cannot be read are no error. */
static void find_labels(struct census *census)
{
    const struct job *job = census->job;
    const struct client_list *list = shares_list(site_pool_shares(census->pool));
    const struct dataset *data = site_pool_whole(census->pool)->train;
    if (data == NULL) {
        census->labels = list->labels;
        census->classes = (uint32_t)json_object_size(list->label_names);
        return;
    }
    struct data_request request = {
        .path = job->data_paths[0], .spec = &job->data, .answers = ANSWERS_CLASSES};
    struct error ignored;
    if (data->labels == NULL && job->network.layer_count == 0 &&
        dataset_read(&request, &census->labelled, &ignored) == STATUS_OK &&
        census->labelled->count == data->count) {
        data = census->labelled;
    }
    census->labels = data->labels;
    for (size_t i = 0; data->labels != NULL && i < data->count; i++) {
        census->classes = data->labels[i] < census->classes ? census->classes : data->labels[i] + 1;
    }
}

static enum status name_classes(struct census *census, struct error *err)
{
    census->names = (const char **)calloc(census->classes + 1, sizeof *census->names);
    census->counts = calloc(census->classes + 1, sizeof *census->counts);
    if (census->names == NULL || census->counts == NULL) {
        return FAIL_MEMORY(err);
    }
    const struct client_list *list = shares_list(site_pool_shares(census->pool));
    if (census->labels != NULL && census->labels == list->labels) {
        const char *name;
        json_t *number;
        json_object_foreach (list->label_names, name, number) {
            census->names[json_integer_value(number)] = name;
        }
        return STATUS_OK;
    }
    const struct name_list *listed = &census->job->data.classes;
    for (size_t i = 0; i < listed->count && i < census->classes; i++) {
        census->names[i] = listed->names[i];
    }
    return STATUS_OK;
}

static void print_class(const struct census *census, uint32_t number)
{
    char name[LIMIT_LABEL_BYTES] = "";
    if (census->names[number] == NULL) {
        printf("%" PRIu32, number);
    } else if (census->csv) {
        csv_write_text(stdout, census->names[number]);
    } else {
        text_clean(name, sizeof name, census->names[number]);
        printf("%s", name);
    }
}

static void print_header(const struct census *census, int width)
{
    if (!census->csv) {
        printf("%-*s  examples%s\n", width, "site", census->labels != NULL ? "  labels" : "");
        return;
    }
    printf("site,examples");
    for (uint32_t i = 0; i < census->classes; i++) {
        putchar(',');
        print_class(census, i);
    }
    putchar('\n');
}

static enum status print_site(const struct census *census, uint32_t index, int width,
                              struct error *err)
{
    uint32_t *indices = NULL;
    size_t count = site_pool_size(census->pool, index);
    if (census->labels != NULL) {
        TRY(site_pool_indices(census->pool, index, &indices, &count, err));
        for (size_t i = 0; i < count; i++) {
            census->counts[census->labels[indices[i]]]++;
        }
        free(indices);
    }
    if (census->csv) {
        printf("site-%" PRIu32 ",%zu", index + 1, count);
    } else {
        printf("site-%-*" PRIu32 "  %8zu", width - 5, index + 1, count);
    }
    for (uint32_t i = 0; i < census->classes; i++) {
        if (census->csv) {
            printf(",%zu", census->counts[i]);
        } else if (census->counts[i] > 0) {
            printf("  ");
            print_class(census, i);
            printf(":%zu", census->counts[i]);
        }
        census->counts[i] = 0;
    }
    putchar('\n');
    return output_check(err);
}

static enum status print_census(struct census *census, struct error *err)
{
    uint32_t sites = census->job->rules.sites;
    int width = snprintf(NULL, 0, "site-%" PRIu32, sites);
    find_labels(census);
    TRY(name_classes(census, err));
    print_header(census, width);
    uint64_t total = 0;
    size_t least = SIZE_MAX;
    size_t most = 0;
    for (uint32_t index = 0; index < sites; index++) {
        TRY(print_site(census, index, width, err));
        size_t size = site_pool_size(census->pool, index);
        total += size;
        least = size < least ? size : least;
        most = size > most ? size : most;
    }
    if (!census->csv) {
        printf("%" PRIu64 " examples at %" PRIu32 " site%s, from %zu to %zu each\n", total, sites,
               sites == 1 ? "" : "s", least, most);
    }
    return STATUS_OK;
}

static enum status show(const struct args *args, struct job *job, const char *dir,
                        struct error *err)
{
    (void)dir;
    if (job->data.partition.kind == PARTITION_NONE) {
        return FAIL(err, STATUS_INVALID,
                    "%s does not split any data; add \"data.partition\", or try one with "
                    "--set data.partition=iid",
                    args_operand(args, 0));
    }
    struct census census = {.job = job, .csv = args_option(args, "--csv") != NULL};
    TRY(site_pool_create(job, &(struct logger){progress_log, NULL}, &census.pool, err));
    enum status status = print_census(&census, err);
    free((void *)census.names);
    free(census.counts);
    dataset_destroy(census.labelled);
    site_pool_destroy(census.pool);
    return status;
}

static enum status execute(const struct args *args, struct error *err)
{
    return with_job(args, show, err);
}

const struct command command_partition = {
    .name = "partition",
    .summary = "Show how a job splits its data among the sites",
    .operands = {"JOB"},
    .options = {{.name = "--csv", .help = "Print CSV, with a column for each label."}, SET_OPTION},
    .description = "Prints each site's number of examples and how many have each label, as "
                   "`roundel run` and `roundel simulate` deal them. It trains and changes nothing.",
    .example = "roundel partition job.yaml --set data.partition.alpha=0.1",
    .run = execute,
};
