#include "track/status_report.h"

#include <math.h>

#include "base/cells.h"
#include "store/traffic.h"

enum status status_report_read(const char *dir, uint32_t first, uint32_t last, uint32_t most,
                               struct status_report *out, struct error *err)
{
    *out = (struct status_report){.dir = dir};
    TRY(history_summary(dir, &out->summary, err));
    TRY(history_job(dir, out->name, &out->total_rounds, err));
    /* Rounds committed from now on are left out, so that the list agrees with the summary. */
    out->last = last < out->summary.round ? last : out->summary.round;
    out->first = out->last >= first && out->last - first >= most ? out->last - most + 1 : first;
    return STATUS_OK;
}

void status_report_clear(struct status_report *report)
{
    run_summary_clear(&report->summary);
}

struct walk {
    round_visit *visit;
    void *context;
    struct round_view round; /* Number 0 while there is none. */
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

static enum status flush_round(struct walk *walk, struct error *err)
{
    TRY(walk->round.number != 0 ? walk->visit(walk->context, &walk->round, err) : STATUS_OK);
    round_view_clear(&walk->round);
    return STATUS_OK;
}

static enum status gather_result(void *context, const struct past_result *result, struct error *err)
{
    struct walk *walk = context;
    struct round_view *round = &walk->round;
    if (result->round != round->number) {
        TRY(flush_round(walk, err));
        *round = (struct round_view){.number = result->round,
                                     .took_ms = result->round_took_ms,
                                     .simulated_s = result->simulated_s,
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

enum status status_report_rounds(const struct status_report *report, round_visit *visit,
                                 void *context, struct error *err)
{
    struct walk walk = {.visit = visit, .context = context};
    enum status status =
        history_results(report->dir, report->first, report->last, gather_result, &walk, err);
    status = status == STATUS_OK ? flush_round(&walk, err) : status;
    round_view_clear(&walk.round);
    return status;
}

static enum status write_names(FILE *out, const json_t *names, struct error *err)
{
    (void)fprintf(out, "[");
    for (size_t i = 0; i < json_array_size(names); i++) {
        (void)fprintf(out, "%s", i > 0 ? ", " : "");
        TRY(json_write_text(out, json_string_value(json_array_get(names, i)), err));
    }
    (void)fprintf(out, "]");
    return STATUS_OK;
}

static enum status write_reasons(FILE *out, json_t *reasons, struct error *err)
{
    const char *separator = "";
    const char *site;
    json_t *why;
    (void)fprintf(out, "{");
    json_object_foreach (reasons, site, why) {
        (void)fprintf(out, "%s\"%s\": ", separator, site);
        TRY(json_write_text(out, json_string_value(why), err));
        separator = ", ";
    }
    (void)fprintf(out, "}");
    return STATUS_OK;
}

static void write_traffic(FILE *out, const char *dir, uint32_t round)
{
    struct traffic traffic;
    if (traffic_read(dir, round, &traffic)) {
        (void)fprintf(out, ", \"bytes\": {\"up\": %llu, \"down\": %llu}",
                      (unsigned long long)traffic.up_bytes, (unsigned long long)traffic.down_bytes);
    } else {
        (void)fprintf(out, ", \"bytes\": null");
    }
}

struct listing {
    const char *dir;
    FILE *out;
    size_t written;
};

static enum status write_round(void *context, const struct round_view *round, struct error *err)
{
    struct listing *listing = context;
    FILE *out = listing->out;
    (void)fprintf(out, "%s\n  {\"number\": %u, \"seconds\": ", listing->written++ > 0 ? "," : "",
                  round->number);
    json_write_number(out, (double)round->took_ms / 1000);
    if (!isnan(round->simulated_s)) {
        (void)fprintf(out, ", \"simulated_time\": ");
        json_write_number(out, round->simulated_s);
    }
    (void)fprintf(out, ", \"sha256\": ");
    TRY(json_write_text(out, round->sha256, err));
    (void)fprintf(out, ", \"included\": ");
    TRY(write_names(out, round->included, err));
    (void)fprintf(out, ", \"excluded\": ");
    TRY(write_reasons(out, round->excluded[0], err));
    (void)fprintf(out, ", \"metrics\": ");
    TRY(json_write_metrics(out, &round->means[0], err));
    (void)fprintf(out, ", \"evaluation\": ");
    TRY(json_write_metrics(out, &round->means[1], err));
    (void)fprintf(out, ", \"evaluation_excluded\": ");
    TRY(write_reasons(out, round->excluded[1], err));
    write_traffic(out, listing->dir, round->number);
    (void)fprintf(out, "}");
    return ferror(out) ? FAIL(err, STATUS_CANCELLED, "nobody reads") : STATUS_OK;
}

static void write_privacy(FILE *out, const struct privacy_summary *privacy)
{
    (void)fprintf(out, ",\n \"epsilon\": ");
    if (privacy->delta == 0) {
        (void)fprintf(out, "null, \"privacy\": null");
        return;
    }
    json_write_number(out, privacy->spent.epsilon);
    (void)fprintf(out, ", \"privacy\": {\"rounds\": %u, \"delta\": ", privacy->spent.releases);
    json_write_number(out, privacy->delta);
    (void)fprintf(out, ", \"clip\": ");
    json_write_number(out, privacy->spent.clip);
    (void)fprintf(out, ", \"budget\": ");
    if (privacy->budget > 0) {
        json_write_number(out, privacy->budget);
    }
    (void)fprintf(out, "%s}", privacy->budget > 0 ? "" : "null");
}

enum status status_report_write(const struct status_report *report, FILE *out, struct error *err)
{
    const struct run_summary *summary = &report->summary;
    (void)fprintf(out, "{\"name\": \"%s\", \"state\": \"%s\", \"reason\": ", report->name,
                  run_state_name(summary->state));
    TRY(json_write_text(out, summary->reason, err));
    (void)fprintf(out, ",\n \"round\": %u, \"total_rounds\": %u, \"waiting_for\": ", summary->round,
                  report->total_rounds);
    TRY(write_names(out, summary->waiting_for, err));
    if (summary->best_round > 0) {
        (void)fprintf(out, ", \"best\": {\"round\": %u, \"value\": ", summary->best_round);
        json_write_number(out, summary->best_value);
        (void)fprintf(out, "}");
    } else {
        (void)fprintf(out, ", \"best\": null");
    }
    write_privacy(out, &summary->privacy);
    write_traffic(out, report->dir, TRAFFIC_WHOLE_RUN);
    (void)fprintf(out, ",\n \"rounds\": [");
    enum status status =
        status_report_rounds(report, write_round, &(struct listing){report->dir, out, 0}, err);
    TRY(ferror(out) ? STATUS_OK : status);
    (void)fprintf(out, "]}\n");
    return STATUS_OK;
}
