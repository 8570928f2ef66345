#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/status_tracked.h"
#include "store/folder.h"
#include "store/names.h"
#include "store/traffic.h"
#include "track/status_report.h"

enum {
    JSON_ROUNDS = 100,
    TABLE_ROUNDS = 10,
    COLUMNS_PER_KIND = 3,
    COLUMN_WIDTH = 10,
    NAMES_SHOWN = 8,
    EXCLUSIONS_SHOWN = 3,
};

struct table {
    const struct status_report *report;
    size_t printed;
    struct metrics columns[2]; /* Of updates and of evaluations. Only the names count. */
    bool columns_left_out;
};

static enum status gather_columns(void *context, const struct past_result *result,
                                  struct error *err)
{
    struct table *table = context;
    struct metrics *columns = &table->columns[result->evaluation];
    for (size_t i = 0; result->site == NULL && i < result->metrics->count; i++) {
        const char *name = result->metrics->items[i].name;
        if (columns->count < COLUMNS_PER_KIND) {
            TRY(metrics_set(columns, name, 0, err));
        } else if (metrics_find(columns, name) == NULL) {
            table->columns_left_out = true;
        }
    }
    return STATUS_OK;
}

/* Prints the headings if `round` is NULL. */
static void print_cells(const struct table *table, const struct round_view *round)
{
    for (size_t kind = 0; kind < 2; kind++) {
        for (size_t i = 0; i < table->columns[kind].count; i++) {
            const char *name = table->columns[kind].items[i].name;
            char cell[32];
            char heading[40];
            text_clean(cell, sizeof cell, name);
            int width = snprintf(heading, sizeof heading, "%s%s", kind == 1 ? "eval/" : "", cell);
            const struct metric *mean =
                round != NULL ? metrics_find(&round->means[kind], name) : NULL;
            (void)snprintf(cell, sizeof cell, "%.4g", mean != NULL ? mean->value : 0);
            printf("  %*s", width > COLUMN_WIDTH ? width : COLUMN_WIDTH,
                   round == NULL ? heading : (mean != NULL ? cell : "-"));
        }
    }
    printf("\n");
}

static void print_exclusions(json_t *reasons, const char *whose)
{
    size_t shown = 0;
    const char *site;
    json_t *why;
    json_object_foreach (reasons, site, why) {
        if (shown == EXCLUSIONS_SHOWN) {
            printf("         and %zu more; see --json\n", json_object_size(reasons) - shown);
            break;
        }
        printf("         without %s%s: %s\n", whose, site, json_string_value(why));
        shown++;
    }
}

static enum status print_table_round(void *context, const struct round_view *round,
                                     struct error *err)
{
    struct table *table = context;
    bool simulated = !isnan(round->simulated_s);
    if (table->printed++ == 0) {
        printf("\n%7s  %7s  %7s%s", "round", "time", "sites", simulated ? "  simulated" : "");
        print_cells(table, NULL);
    }
    char took[DURATION_TEXT_SIZE];
    char sites[48];
    size_t included = json_array_size(round->included);
    (void)snprintf(sites, sizeof sites, "%zu/%zu", included,
                   included + json_object_size(round->excluded[0]));
    printf("%7u  %7s  %7s", round->number, duration_format(round->took_ms, took), sites);
    if (simulated) {
        printf("  %9s", duration_format(llround(round->simulated_s * 1000), took));
    }
    print_cells(table, round);
    print_exclusions(round->excluded[0], "");
    print_exclusions(round->excluded[1], "the evaluation of ");
    return output_check(err);
}

static enum status print_summary(const struct status_report *report, struct error *err)
{
    const struct run_summary *summary = &report->summary;
    char text[PATH_MAX];
    char path[PATH_MAX];
    printf("%s: %s, %u of %u round%s done\n", report->name, run_state_name(summary->state),
           summary->round, report->total_rounds, report->total_rounds == 1 ? "" : "s");
    if (summary->reason[0] != '\0') {
        printf("  %s\n", summary->reason);
    }
    size_t count = json_array_size(summary->waiting_for);
    for (size_t i = 0; i < count && i < NAMES_SHOWN; i++) {
        const char *name = json_string_value(json_array_get(summary->waiting_for, i));
        text_clean(text, NAME_SIZE, name != NULL ? name : "");
        printf("%s%s", i == 0 ? "  waiting for: " : ", ", text);
    }
    if (count > NAMES_SHOWN) {
        printf(" and %zu more", count - NAMES_SHOWN);
    }
    printf("%s", count > 0 ? "\n" : "");
    if (summary->privacy.delta > 0) {
        printf("  privacy: epsilon %.4g", summary->privacy.spent.epsilon);
        if (summary->privacy.budget > 0) {
            printf(" of %g", summary->privacy.budget);
        }
        printf(" at delta %g\n", summary->privacy.delta);
    }
    struct traffic traffic;
    if (traffic_read(report->dir, TRAFFIC_WHOLE_RUN, &traffic)) {
        printf("  bytes: %s up, ", text_from_bytes(traffic.up_bytes, text));
        printf("%s down\n", text_from_bytes(traffic.down_bytes, text));
    }
    if (summary->started) {
        TRY(path_join(path, report->dir, RUN_MODEL, err));
        text_clean(text, sizeof text, path);
        printf("  model: %s\n", text);
    }
    if (summary->best_round > 0) {
        TRY(path_join(path, report->dir, RUN_BEST, err));
        text_clean(text, sizeof text, path);
        printf("  best:  %s (%.4g in round %u)\n", text, summary->best_value, summary->best_round);
    }
    return STATUS_OK;
}

static enum status print_text(struct table *table, bool range_given, struct error *err)
{
    const struct status_report *report = table->report;
    TRY(history_results(report->dir, report->first, report->last, gather_columns, table, err));
    TRY(print_summary(report, err));
    TRY(status_report_rounds(report, print_table_round, table, err));
    if (!range_given && report->first > 1) {
        printf("Earlier rounds: add --rounds all\n");
    }
    if (table->columns_left_out) {
        printf("More metrics: see `roundel metrics`\n");
    }
    return STATUS_OK;
}

static enum status parse_range(const char *text, uint32_t *out_first, uint32_t *out_last,
                               struct error *err)
{
    uint64_t first = 1;
    uint64_t last = UINT32_MAX;
    if (strcmp(text, "all") != 0) {
        char head[32];
        size_t length = strcspn(text, ":");
        text_copy(head, length < sizeof head ? length + 1 : 1, text);
        if (text[length] != ':' || !text_to_u64(head, &first) ||
            !text_to_u64(text + length + 1, &last) || first > last) {
            return FAIL(err, STATUS_INVALID,
                        "--rounds \"%.80s\" is not a range; write FIRST:LAST, such as 1:20, or all",
                        text);
        }
    }
    *out_first = first < UINT32_MAX ? (uint32_t)first : UINT32_MAX;
    *out_last = last < UINT32_MAX ? (uint32_t)last : UINT32_MAX;
    return STATUS_OK;
}

static enum status run_status(const struct args *args, struct error *err)
{
    const char *range = args_option(args, "--rounds");
    bool json = args_option(args, "--json") != NULL;
    uint32_t usual = json ? JSON_ROUNDS : TABLE_ROUNDS;
    uint32_t first;
    uint32_t last;
    TRY(parse_range(range != NULL ? range : "all", &first, &last, err));
    bool tracked;
    TRY(folder_check_any(args_operand(args, 0), &tracked, err));
    if (tracked) {
        return status_print_tracked(args_operand(args, 0), json, err);
    }
    struct status_report report;
    struct table table = {.report = &report};
    enum status status = status_report_read(args_operand(args, 0), first, last,
                                            range != NULL ? UINT32_MAX : usual, &report, err);
    if (status == STATUS_OK) {
        status = json ? status_report_write(&report, stdout, err)
                      : print_text(&table, range != NULL, err);
    }
    metrics_clear(&table.columns[0]);
    metrics_clear(&table.columns[1]);
    status_report_clear(&report);
    return status == STATUS_OK ? output_check(err) : status;
}

const struct command command_status = {
    .name = "status",
    .summary = "Show how a run stands",
    .operands = {"DIR"},
    .options = {{.name = "--json", .help = "Print one JSON object, with exact numbers."},
                {.name = "--rounds",
                 .value = "A:B|all",
                 .help = "List rounds A to B, both included. The default is the last 10, or the "
                         "last 100 with --json."}},
    .description = "Shows the state of the run in DIR, whom it waits for, and who took part in "
                   "each round with what result; for a tracked script, its config and last "
                   "metrics. It works while the run is live and afterwards.",
    .example = "roundel status runs/fashion-mnist --json --rounds 1:5",
    .run = run_status,
};
