/* The coordinator's state in Prometheus's text format. docs/deployment.md lists the names. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "node/hub_state.h"

void hub_note_outcome(struct hub *hub, const struct notice *notice)
{
    struct gauges *gauges = &hub->gauges;
    struct error ignored;
    if (notice->kind == NOTICE_EVALUATION) {
        (void)metrics_copy(&gauges->evaluation, &notice->means, &ignored);
        return;
    }
    (void)metrics_copy(&gauges->training, &notice->means, &ignored);
    gauges->committed_ms = awake_clock_read(&hub->clock);
    gauges->took_ms = notice->took_ms;
    gauges->included += notice->included;
    gauges->excluded += notice->asked - notice->included;
}

static void put_family(FILE *out, const char *name, const char *type, const char *help)
{
    (void)fprintf(out, "# HELP roundel_%s %s\n# TYPE roundel_%s %s\n", name, help, name, type);
}

/* `text` is the label's value, and may be a site's own words. */
static void put_sample(FILE *out, const char *name, const char *label, const char *text,
                       double value)
{
    char number[DOUBLE_TEXT_SIZE];
    (void)fprintf(out, "roundel_%s", name);
    if (label != NULL) {
        (void)fprintf(out, "{%s=\"", label);
        for (const unsigned char *c = (const unsigned char *)text; *c != '\0'; c++) {
            /* The format has no escape for other controls. Doubling the backslash of the usual
             * spelling keeps them off a terminal. */
            if (*c < ' ' && *c != '\n') {
                (void)fprintf(out, "\\\\x%02x", *c);
            } else {
                bool special = *c == '\n' || *c == '"' || *c == '\\';
                (void)fprintf(out, special ? "\\%c" : "%c", *c == '\n' ? 'n' : *c);
            }
        }
        (void)fputs("\"}", out);
    }
    (void)fprintf(out, " %s\n",
                  isinf(value) ? (value > 0 ? "+Inf" : "-Inf") : text_from_double(value, number));
}

static void put_gauge(FILE *out, const char *name, const char *help, double value)
{
    put_family(out, name, "gauge", help);
    put_sample(out, name, NULL, NULL, value);
}

static void put_means(FILE *out, const char *name, const char *help, const struct metrics *means)
{
    put_family(out, name, "gauge", help);
    for (size_t i = 0; i < means->count; i++) {
        put_sample(out, name, "name", means->items[i].name, means->items[i].value);
    }
}

static void put_run(FILE *out, struct hub *hub, int64_t now_ms)
{
    const struct gauges *gauges = &hub->gauges;
    put_family(out, "run_info", "gauge", "Always 1; the label names the job.");
    put_sample(out, "run_info", "name", hub->job->name, 1);
    put_gauge(out, "rounds_committed", "The last committed round.",
              coordinator_view(hub->core).committed);
    put_gauge(out, "rounds_planned", "The job's rounds.", hub->job->rules.rounds);
    put_gauge(out, "commit_age_seconds", "Since the last commit, or since this process started.",
              (double)(now_ms - gauges->committed_ms) / 1000);
    if (gauges->included > 0) {
        put_gauge(out, "round_duration_seconds", "What the last round took.",
                  (double)gauges->took_ms / 1000);
    }
    put_family(out, "updates_total", "counter", "Sites asked in committed rounds, by outcome.");
    put_sample(out, "updates_total", "outcome", "included", (double)gauges->included);
    put_sample(out, "updates_total", "outcome", "excluded", (double)gauges->excluded);
    put_means(out, "training", "The last round's metrics, weighted by examples.",
              &gauges->training);
    put_means(out, "evaluation", "The last evaluation's metrics, weighted by examples.",
              &gauges->evaluation);
}

static void put_sites(FILE *out, const struct hub *hub, int64_t now_ms)
{
    put_family(out, "site_up", "gauge", "Whether an invited site is connected and alive.");
    for (uint32_t site = 0; site < coordinator_site_count(hub->core); site++) {
        const struct slot *slot = &hub->slots[site];
        put_sample(out, "site_up", "site", coordinator_site_name(hub->core, site),
                   !slot->shut_out && now_ms < slot->alive_until_ms);
    }
    struct coordinator_view view = coordinator_view(hub->core);
    put_family(out, "site_awaited", "gauge", "1 for each site that the run is waiting for.");
    for (size_t i = 0; !hub->ended && i < view.waiting_count; i++) {
        put_sample(out, "site_awaited", "site", view.waiting_for[i], 1);
    }
}

char *hub_render_gauges(void *context)
{
    struct hub *hub = context;
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out == NULL) {
        return NULL;
    }
    pthread_mutex_lock(&hub->lock);
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_TICK}); /* For a valid view. */
    int64_t now_ms = awake_clock_read(&hub->clock);
    put_run(out, hub, now_ms);
    put_sites(out, hub, now_ms);
    pthread_mutex_unlock(&hub->lock);
    bool whole = !ferror(out);
    if (fclose(out) != 0 || !whole) {
        free(text);
        return NULL;
    }
    return text;
}
