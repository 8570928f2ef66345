/* What there is to say of whole runs: the table, and one run's series, record, status and log. */
#include <inttypes.h>
#include <math.h>

#include "base/cells.h"
#include "track/journal.h"
#include "track/runs.h"
#include "track/series.h"
#include "track/status_report.h"
#include "ui/card.h"
#include "ui/request.h"

enum status answer_runs(struct request *request, struct error *err)
{
    size_t count;
    TRY(catalog_refresh(request->catalog, &count, err));
    return catalog_write(request->catalog, request->out, err);
}

struct listing {
    FILE *out;
    size_t count;
    bool sites_only;
};

static enum status write_series(void *context, const struct series_info *info, struct error *err)
{
    struct listing *listing = context;
    FILE *out = listing->out;
    if ((listing->sites_only && info->key.site == NULL) || listing->count++ >= LIMIT_UI_SERIES) {
        return STATUS_OK;
    }
    (void)fprintf(out, "%s{\"name\":", listing->count > 1 ? ",\n" : "");
    TRY(json_write_text(out, info->key.name, err));
    (void)fputs(",\"site\":", out);
    TRY(json_write_text(out, info->key.site, err));
    (void)fprintf(out,
                  ",\"kind\":\"%s\",\"by_round\":%d,\"count\":%" PRIu64 ",\"step\":%" PRId64
                  ",\"simulated\":%s,\"value\":",
                  value_kind_name(info->key.kind), info->key.by_round, info->count, info->last.step,
                  isnan(info->last.simulated_s) ? "false" : "true");
    json_write_number(out, info->last.value);
    (void)fputs(",\"time\":", out);
    json_write_number(out, info->last.time_s);
    (void)fputc('}', out);
    return STATUS_OK;
}

/* The run's own come first, so that a crowd of sites cannot push them past the limit. */
enum status answer_run(struct request *request, struct error *err)
{
    struct listing listing = {.out = request->out};
    uint64_t by_site = 0;
    TRY(request_count(request, "by_site", 1, &by_site, err));
    (void)fputs("{\"series\":[", request->out);
    TRY(series_list(request->dir, SERIES_OWN, write_series, &listing, err));
    listing.sites_only = true;
    TRY(series_list(request->dir, by_site ? SERIES_ALL : SERIES_LOGGED, write_series, &listing,
                    err));
    (void)fprintf(request->out, "],\"series_count\":%zu,\"models\":", listing.count);
    write_models(request->out, request->dir);
    (void)fputc('}', request->out);
    return STATUS_OK;
}

enum status answer_record(struct request *request, struct error *err)
{
    struct run_card card;
    json_t *job = NULL;
    json_t *script = NULL;
    enum status status = run_card_read_state(request->dir, &card, err);
    if (status == STATUS_OK) {
        status = card.tracked ? run_record_read(request->dir, &script, err)
                              : card_read_job(request->dir, &job, err);
    }
    json_t *all =
        json_pack("{s:O?, s:o?, s:o?}", "config", card.config, "job", job, "script", script);
    if (status == STATUS_OK) {
        status = all != NULL ? write_json(request->out, all, err) : FAIL_MEMORY(err);
    }
    json_decref(all);
    run_card_clear(&card);
    return status;
}

enum status answer_status(struct request *request, struct error *err)
{
    struct status_report report;
    uint64_t last = UINT32_MAX;
    TRY(request_count(request, "last", UINT32_MAX, &last, err));
    enum status status =
        status_report_read(request->dir, 1, (uint32_t)last, LIMIT_UI_ROUNDS, &report, err);
    if (status == STATUS_OK) {
        status = status_report_write(&report, request->out, err);
    }
    status_report_clear(&report);
    return status;
}

static enum status write_line(void *context, const struct journal_line *line, struct error *err)
{
    struct listing *listing = context;
    FILE *out = listing->out;
    char text[4 * LIMIT_LOG_LINE_BYTES];
    text_clean(text, sizeof text, line->text); /* The folder may come from anywhere. */
    (void)fprintf(out, "%s[%" PRId64 ",", listing->count++ > 0 ? ",\n" : "", line->id);
    json_write_number(out, line->time_s);
    (void)fprintf(out, ",%d,", (int)line->level - LOG_INFO);
    TRY(json_write_text(out, line->site, err));
    (void)fputc(',', out);
    TRY(json_write_text(out, text, err));
    (void)fputc(']', out);
    return STATUS_OK;
}

enum status answer_log(struct request *request, struct error *err)
{
    const char *site = request_text(request, "site");
    struct listing listing = {.out = request->out};
    uint64_t after = 0;
    uint64_t before = INT64_MAX;
    uint64_t level = 0;
    TRY(request_count(request, "after", INT64_MAX, &after, err));
    TRY(request_count(request, "before", INT64_MAX, &before, err));
    TRY(request_count(request, "level", LOG_ERROR - LOG_INFO, &level, err));
    struct journal_filter filter = {.after = (int64_t)after,
                                    .before = (int64_t)before,
                                    .level = LOG_INFO + level,
                                    .site = site[0] != '\0' ? site : NULL,
                                    .text = request_text(request, "text"),
                                    .most = LIMIT_UI_LOG_LINES};
    (void)fputs("{\"lines\":[", request->out);
    TRY(journal_search(request->dir, &filter, write_line, &listing, err));
    (void)fprintf(request->out, "],\"more\":%s}", listing.count == filter.most ? "true" : "false");
    return STATUS_OK;
}
