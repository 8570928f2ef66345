#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "store/history.h"
#include "store/names.h"

enum {
    JSON_ROUNDS = 100,
    TABLE_ROUNDS = 10,
    COLUMNS_PER_KIND = 3,
    COLUMN_WIDTH = 10,
    NAMES_SHOWN = 8,
    EXCLUSIONS_SHOWN = 3,
};

/* Index 0 is about updates, and index 1 about evaluations. */
struct round_view {
    uint32_t number;
    int64_t took_ms;
    char sha256[65];
    json_t *included;
    json_t *excluded[2];
    struct metrics means[2];
};

struct report {
    const char *dir;
    char name[NAME_SIZE];
    uint32_t total_rounds;
    struct run_summary summary;
    uint32_t first;
    uint32_t last;

    enum status (*print_round)(const struct report *report, struct error *err);
    struct round_view round; /* Number 0 while there is none. */
    size_t printed;
    struct metrics columns[2]; /* Only the names count. */
    bool columns_left_out;
};

static void round_view_clear(struct round_view *round)
{
    json_decref(round->included);
    for (size_t kind = 0; kind < 2; kind++) {
        json_decref(round->excluded[kind]);
        metrics_clear(&round->means[kind]);
    }
    *round = (struct round_view){0};
}

static enum status flush_round(struct report *report, struct error *err)
{
    if (report->round.number == 0) {
        return STATUS_OK;
    }
    TRY(report->print_round(report, err));
    report->printed++;
    TRY(output_check(err));
    round_view_clear(&report->round);
    return STATUS_OK;
}

static enum status gather_result(void *context, const struct past_result *result, struct error *err)
{
    struct report *report = context;
    struct round_view *round = &report->round;
    if (result->round != round->number) {
        TRY(flush_round(report, err));
        *round = (struct round_view){.number = result->round,
                                     .took_ms = result->round_took_ms,
                                     .included = json_array(),
                                     .excluded = {json_object(), json_object()}};
        text_clean(round->sha256, sizeof round->sha256, result->sha256);
    }
    int failed = 0;
    if (result->site == NULL) {
        return metrics_copy(&round->means[result->evaluation], result->metrics, err);
    }
    if (result->excluded != NULL) {
        char why[LIMIT_LOG_LINE_BYTES];
        text_clean(why, sizeof why, result->excluded);
        failed = json_object_set_new(round->excluded[result->evaluation], result->site,
                                     json_string(why));
    } else if (!result->evaluation) {
        failed = json_array_append_new(round->included, json_string(result->site));
    }
    return failed != 0 ? FAIL_MEMORY(err) : STATUS_OK;
}

static enum status print_rounds(struct report *report, struct error *err)
{
    TRY(history_results(report->dir, report->first, report->last, gather_result, report, err));
    return flush_round(report, err);
}

static enum status print_json_names(const json_t *names, struct error *err)
{
    printf("[");
    for (size_t i = 0; i < json_array_size(names); i++) {
        printf("%s", i > 0 ? ", " : "");
        TRY(output_json_text(json_string_value(json_array_get(names, i)), err));
    }
    printf("]");
    return STATUS_OK;
}

static enum status print_json_reasons(json_t *reasons, struct error *err)
{
    const char *separator = "";
    const char *site;
    json_t *why;
    printf("{");
    json_object_foreach (reasons, site, why) {
        printf("%s\"%s\": ", separator, site);
        TRY(output_json_text(json_string_value(why), err));
        separator = ", ";
    }
    printf("}");
    return STATUS_OK;
}

static enum status print_json_round(const struct report *report, struct error *err)
{
    const struct round_view *round = &report->round;
    printf("%s\n  {\"number\": %u, \"seconds\": ", report->printed > 0 ? "," : "", round->number);
    output_json_number((double)round->took_ms / 1000);
    printf(", \"sha256\": ");
    TRY(output_json_text(round->sha256, err));
    printf(", \"included\": ");
    TRY(print_json_names(round->included, err));
    printf(", \"excluded\": ");
    TRY(print_json_reasons(round->excluded[0], err));
    printf(", \"metrics\": ");
    TRY(output_json_metrics(&round->means[0], err));
    printf(", \"evaluation\": ");
    TRY(output_json_metrics(&round->means[1], err));
    printf(", \"evaluation_excluded\": ");
    TRY(print_json_reasons(round->excluded[1], err));
    printf("}");
    return STATUS_OK;
}

static enum status print_json(struct report *report, struct error *err)
{
    const struct run_summary *summary = &report->summary;
    printf("{\"name\": \"%s\", \"state\": \"%s\", \"reason\": ", report->name,
           run_state_name(summary->state));
    TRY(output_json_text(summary->reason, err));
    printf(",\n \"round\": %u, \"total_rounds\": %u, \"waiting_for\": ", summary->round,
           report->total_rounds);
    TRY(print_json_names(summary->waiting_for, err));
    if (summary->best_round > 0) {
        printf(", \"best\": {\"round\": %u, \"value\": ", summary->best_round);
        output_json_number(summary->best_value);
        printf("}");
    } else {
        printf(", \"best\": null");
    }
    printf(",\n \"rounds\": [");
    report->print_round = print_json_round;
    TRY(print_rounds(report, err));
    printf("]}\n");
    return STATUS_OK;
}

static enum status gather_columns(void *context, const struct past_result *result,
                                  struct error *err)
{
    struct report *report = context;
    struct metrics *columns = &report->columns[result->evaluation];
    for (size_t i = 0; result->site == NULL && i < result->metrics->count; i++) {
        const char *name = result->metrics->items[i].name;
        if (columns->count < COLUMNS_PER_KIND) {
            TRY(metrics_set(columns, name, 0, err));
        } else if (metrics_find(columns, name) == NULL) {
            report->columns_left_out = true;
        }
    }
    return STATUS_OK;
}

/* Prints the headings if `round` is NULL. */
static void print_cells(const struct report *report, const struct round_view *round)
{
    for (size_t kind = 0; kind < 2; kind++) {
        for (size_t i = 0; i < report->columns[kind].count; i++) {
            const char *name = report->columns[kind].items[i].name;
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

static enum status print_table_round(const struct report *report, struct error *err)
{
    (void)err;
    const struct round_view *round = &report->round;
    if (report->printed == 0) {
        printf("\n%7s  %7s  %7s", "round", "time", "sites");
        print_cells(report, NULL);
    }
    char took[DURATION_TEXT_SIZE];
    char sites[48];
    size_t included = json_array_size(round->included);
    (void)snprintf(sites, sizeof sites, "%zu/%zu", included,
                   included + json_object_size(round->excluded[0]));
    printf("%7u  %7s  %7s", round->number, duration_format(round->took_ms, took), sites);
    print_cells(report, round);
    print_exclusions(round->excluded[0], "");
    print_exclusions(round->excluded[1], "the evaluation of ");
    return STATUS_OK;
}

static enum status print_summary(const struct report *report, struct error *err)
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

static enum status print_text(struct report *report, bool range_given, struct error *err)
{
    TRY(history_results(report->dir, report->first, report->last, gather_columns, report, err));
    TRY(print_summary(report, err));
    report->print_round = print_table_round;
    TRY(print_rounds(report, err));
    if (!range_given && report->first > 1) {
        printf("Earlier rounds: add --rounds all\n");
    }
    if (report->columns_left_out) {
        printf("More metrics: see `roundel metrics`\n");
    }
    return STATUS_OK;
}

static enum status parse_range(const char *text, struct report *report, struct error *err)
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
    report->first = first < UINT32_MAX ? (uint32_t)first : UINT32_MAX;
    report->last = last < UINT32_MAX ? (uint32_t)last : UINT32_MAX;
    return STATUS_OK;
}

static enum status print_report(struct report *report, const struct args *args, struct error *err)
{
    const char *range = args_option(args, "--rounds");
    bool json = args_option(args, "--json") != NULL;
    TRY(parse_range(range != NULL ? range : "all", report, err));
    TRY(history_summary(report->dir, &report->summary, err));
    TRY(history_job(report->dir, report->name, &report->total_rounds, err));
    /* Rounds committed while we print are left out, so that the list agrees with the summary. */
    uint32_t round = report->summary.round;
    uint32_t usual = json ? JSON_ROUNDS : TABLE_ROUNDS;
    report->last = report->last < round ? report->last : round;
    if (range == NULL && round > usual) {
        report->first = round - usual + 1;
    }
    return json ? print_json(report, err) : print_text(report, range != NULL, err);
}

static enum status run_status(const struct args *args, struct error *err)
{
    struct report report = {.dir = args_operand(args, 0)};
    enum status status = print_report(&report, args, err);
    round_view_clear(&report.round);
    metrics_clear(&report.columns[0]);
    metrics_clear(&report.columns[1]);
    run_summary_clear(&report.summary);
    return status;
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
                   "each round with what result. It works while the run is live and afterwards.",
    .example = "roundel status runs/fashion-mnist --json --rounds 1:5",
    .run = run_status,
};
