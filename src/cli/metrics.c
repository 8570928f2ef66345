#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/cells.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "store/folder.h"
#include "store/history.h"
#include "track/series.h"

#define FULL_NAME_SIZE (sizeof EVALUATION_PREFIX + LIMIT_METRIC_NAME_BYTES)

struct record {
    char name[FULL_NAME_SIZE];
    long long step;
    double value;
    const char *site; /* NULL for a mean, or a tracked script's own. */
    bool by_round;
    double time_s;
    double simulated_s; /* NAN for a real run. */
};

struct format {
    const char *opening;
    enum status (*print)(const struct record *record, bool first, struct error *err);
    const char *closing;
};

static enum status print_json(const struct record *record, bool first, struct error *err)
{
    printf("%s{\"name\": ", first ? "" : ",\n ");
    TRY(json_write_text(stdout, record->name, err));
    printf(", \"step\": %lld, \"value\": ", record->step);
    json_write_number(stdout, record->value);
    printf(", \"site\": ");
    TRY(json_write_text(stdout, record->site, err));
    printf(", \"time\": ");
    json_write_number(stdout, record->time_s);
    if (!isnan(record->simulated_s)) {
        printf(", \"simulated_time\": ");
        json_write_number(stdout, record->simulated_s);
    }
    printf("}");
    return STATUS_OK;
}

static enum status print_csv(const struct record *record, bool first, struct error *err)
{
    (void)first;
    (void)err;
    char value[DOUBLE_TEXT_SIZE];
    char time[DOUBLE_TEXT_SIZE];
    csv_write_text(stdout, record->name);
    printf(",%lld,%s,%s,%s", record->step, cell_number(record->value, value),
           record->site != NULL ? record->site : "", cell_number(record->time_s, time));
    if (!isnan(record->simulated_s)) {
        printf(",%s", cell_number(record->simulated_s, time));
    }
    printf("\n");
    return STATUS_OK;
}

static enum status print_text(const struct record *record, bool first, struct error *err)
{
    (void)err;
    char name[4 * FULL_NAME_SIZE];
    text_clean(name, sizeof name, record->name);
    if (first) {
        printf("%7s  %-16s  %12s  %s\n", "step", "site", "value", "name");
    }
    const char *nobody = record->by_round ? "(mean)" : "-";
    printf("%7lld  %-16s  %12.6g  %s\n", record->step, record->site != NULL ? record->site : nobody,
           record->value, name);
    return STATUS_OK;
}

static const struct format json_format = {"[", print_json, "]\n"};
static const struct format csv_format = {"name,step,value,site,time\n", print_csv, ""};
static const struct format simulated_csv_format = {"name,step,value,site,time,simulated_time\n",
                                                   print_csv, ""};
static const struct format text_format = {"", print_text, ""};

struct filter {
    const char *wanted; /* NULL lets everything through. */
    bool exists;
    struct choices seen;
};

struct listing {
    const char *dir;
    bool tracked;
    struct record logged; /* The series being printed. */
    const struct format *format;
    struct filter name;
    struct filter site;
    size_t printed;
};

static bool filter_passes(const struct filter *filter, const char *text)
{
    return filter->wanted == NULL || (text != NULL && strcmp(filter->wanted, text) == 0);
}

static void filter_meet(void *context, const char *text)
{
    struct filter *filter = context;
    if (!filter->exists) {
        filter->exists = filter_passes(filter, text);
        choices_add(&filter->seen, text);
    }
}

static struct record record_at(const struct past_result *result, size_t index)
{
    const struct metric *metric = &result->metrics->items[index];
    struct record record = {.step = result->round,
                            .value = metric->value,
                            .site = result->site,
                            .by_round = true,
                            .time_s = result->time_s,
                            .simulated_s = result->simulated_s};
    text_append(record.name, sizeof record.name, "%s%s",
                result->evaluation ? EVALUATION_PREFIX : "", metric->name);
    return record;
}

static enum status survey_result(void *context, const struct past_result *result, struct error *err)
{
    (void)err;
    struct listing *listing = context;
    if (result->site != NULL) {
        filter_meet(&listing->site, result->site);
    }
    for (size_t i = 0; result->excluded == NULL && i < result->metrics->count; i++) {
        struct record record = record_at(result, i);
        filter_meet(&listing->name, record.name);
    }
    return listing->name.exists && listing->site.exists ? STATUS_CANCELLED : STATUS_OK;
}

static enum status survey_series(void *context, const struct series_info *info, struct error *err)
{
    (void)err;
    struct listing *listing = context;
    if (info->key.site != NULL) {
        filter_meet(&listing->site, info->key.site);
    }
    if (info->key.kind == VALUE_SCALAR) {
        filter_meet(&listing->name, info->key.name);
    }
    return STATUS_OK;
}

/* Before anything is printed, so that a misspelling is an error rather than an empty list. */
static enum status check_filters(struct listing *listing, const char *dir, struct error *err)
{
    listing->name.exists = listing->name.wanted == NULL;
    listing->site.exists = listing->site.wanted == NULL;
    TRY(series_list(dir, SERIES_LOGGED, survey_series, listing, err));
    enum status status = listing->tracked
                             ? STATUS_OK
                             : history_results(dir, 1, UINT32_MAX, survey_result, listing, err);
    if (status != STATUS_OK) {
        return status == STATUS_CANCELLED ? STATUS_OK : status;
    }
    if (!listing->name.exists) {
        return choices_refuse(&listing->name.seen, dir, "metric", listing->name.wanted, err);
    }
    if (!listing->site.exists && !listing->tracked) {
        TRY(folder_list_invites(dir, filter_meet, &listing->site, err));
    }
    return listing->site.exists
               ? STATUS_OK
               : choices_refuse(&listing->site.seen, dir, "site", listing->site.wanted, err);
}

static enum status print_result(void *context, const struct past_result *result, struct error *err)
{
    struct listing *listing = context;
    if (result->excluded != NULL || !filter_passes(&listing->site, result->site)) {
        return STATUS_OK;
    }
    for (size_t i = 0; i < result->metrics->count; i++) {
        struct record record = record_at(result, i);
        if (filter_passes(&listing->name, record.name)) {
            TRY(listing->format->print(&record, listing->printed++ == 0, err));
        }
    }
    return output_check(err);
}

static enum status print_points(void *context, const struct point *points, size_t count,
                                struct error *err)
{
    struct listing *listing = context;
    struct record *record = &listing->logged;
    for (const struct point *point = points; point < points + count; point++) {
        record->step = point->step;
        record->value = point->value;
        record->time_s = point->time_s;
        record->simulated_s = point->simulated_s;
        TRY(listing->format->print(record, listing->printed++ == 0, err));
    }
    return output_check(err);
}

static enum status print_series(void *context, const struct series_info *info, struct error *err)
{
    struct listing *listing = context;
    const struct series_key *key = &info->key;
    if (key->kind != VALUE_SCALAR || !filter_passes(&listing->name, key->name) ||
        !filter_passes(&listing->site, key->site)) {
        return STATUS_OK;
    }
    listing->logged = (struct record){.site = key->site};
    text_copy(listing->logged.name, sizeof listing->logged.name, key->name);
    return series_points(listing->dir, key, 0, print_points, listing, err);
}

static enum status run_metrics(const struct args *args, struct error *err)
{
    const char *dir = args_operand(args, 0);
    bool json = args_option(args, "--json") != NULL;
    bool csv = args_option(args, "--csv") != NULL;
    if (json && csv) {
        return FAIL(err, STATUS_INVALID, "--json and --csv are both given; choose one");
    }
    const struct format *table = history_is_simulation(dir) ? &simulated_csv_format : &csv_format;
    struct listing listing = {.dir = dir,
                              .format = json ? &json_format : (csv ? table : &text_format),
                              .name.wanted = args_option(args, "--name"),
                              .site.wanted = args_option(args, "--site")};
    TRY(folder_check_any(dir, &listing.tracked, err));
    TRY(check_filters(&listing, dir, err));
    printf("%s", listing.format->opening);
    if (!listing.tracked) {
        TRY(history_results(dir, 1, UINT32_MAX, print_result, &listing, err));
    }
    TRY(series_list(dir, SERIES_LOGGED, print_series, &listing, err));
    printf("%s", listing.format->closing);
    if (listing.printed == 0 && listing.format == &text_format) {
        (void)fputs("No metrics so far.\n", stderr);
    }
    return STATUS_OK;
}

const struct command command_metrics = {
    .name = "metrics",
    .summary = "Print a run's metrics",
    .operands = {"DIR"},
    .options = {{.name = "--name", .value = "N", .help = "Only this metric, such as eval/loss."},
                {.name = "--site", .value = "NAME", .help = "Only this site's values."},
                {.name = "--json", .help = "Print one JSON array, with exact values."},
                {.name = "--csv", .help = "Print the same records as CSV."}},
    .description = "Prints the metrics of each committed round of the run in DIR: those of every "
                   "included site, and their means weighted by examples, which have no site. The "
                   "step is the round. Results of evaluations are named eval/NAME. Then come the "
                   "scalars that a script or its sites have logged, one name after another.",
    .example = "roundel metrics runs/fashion-mnist --name eval/accuracy --csv",
    .run = run_metrics,
};
