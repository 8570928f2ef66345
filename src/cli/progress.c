#include "cli/progress.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/interrupt.h"
#include "store/names.h"

enum { METRICS_SHOWN = 4, BAR_CELLS = 24, BAR_EVERY_MS = 100 };
enum { READER_POLL_MS = 100, PATIENCE_MS = 1000 };

void progress_init(struct progress *progress, const struct job *job, const char *dir)
{
    const char *term = getenv("TERM");
    *progress = (struct progress){
        .job = job, .dir = dir, .began_ms = clock_now_ms(), .patience_ms = PATIENCE_MS};
    progress->terminal = isatty(STDOUT_FILENO) && (term == NULL || strcmp(term, "dumb") != 0);
}

static bool must_hurry(struct progress *progress)
{
    struct hub_status status = progress->status;
    if (!status.ended && progress->host != NULL) {
        progress->host->calls->status(progress->host->self, &status);
    }
    return interrupt_pending() || (status.ended && status.state == RUN_STOPPED);
}

/* A reader that stands still, such as a pager, is waited for, but must not hold up a stop. */
static bool await_reader(struct progress *progress, FILE *stream)
{
    struct pollfd output = {.fd = fileno(stream), .events = POLLOUT};
    int64_t timeout_ms = 0;
    while (progress != NULL && poll(&output, 1, (int)timeout_ms) <= 0) {
        if (progress->patience_ms <= 0) {
            return false;
        }
        progress->patience_ms -= must_hurry(progress) ? timeout_ms : 0;
        timeout_ms = READER_POLL_MS;
    }
    return true;
}

static void hide_bar(struct progress *progress)
{
    if (progress != NULL && progress->bar_shown && await_reader(progress, stdout)) {
        (void)fputs("\r\033[K", stdout);
        (void)fflush(stdout);
        progress->bar_shown = false;
    }
}

static void print_line(struct progress *progress, FILE *stream, const char *line)
{
    char clean[LIMIT_LOG_LINE_BYTES + 256];
    text_clean(clean, sizeof clean, line);
    hide_bar(progress);
    if (await_reader(progress, stream)) {
        (void)fprintf(stream, "%s\n", clean);
        (void)fflush(stream);
    }
}

void progress_print_output(void *context, const char *site, bool is_error, const char *line)
{
    char text[LIMIT_LOG_LINE_BYTES + 128] = "";
    text_append(text, sizeof text, "%s | %s", site, line);
    print_line(context, is_error ? stderr : stdout, text);
}

void progress_log(void *context, enum log_level level, const char *site, const char *line)
{
    char text[LIMIT_LOG_LINE_BYTES + 128] = "";
    bool named = site != NULL && site[0] != '\0';
    text_append(text, sizeof text, "%s%s%s%s",
                level == LOG_INFO ? "" : (level == LOG_WARNING ? "warning: " : "error: "),
                named ? site : "", named ? ": " : "", line);
    print_line(context, stderr, text);
}

void progress_introduce(struct progress *progress, const struct host *host, const char *where)
{
    const struct rules *rules = &progress->job->rules;
    char text[PATH_MAX + 512] = "";
    host->calls->status(host->self, &progress->status);
    progress->host = host;
    progress->resumed_after = progress->status.committed;
    text_append(text, sizeof text, "%s: %u round%s with %u site%s, kept in %s; %s",
                progress->job->name, rules->rounds, rules->rounds == 1 ? "" : "s", rules->sites,
                rules->sites == 1 ? "" : "s", progress->dir, where);
    if (progress->status.committed > 0) {
        text_append(text, sizeof text, "; resuming after round %u", progress->status.committed);
    }
    print_line(progress, stderr, text);
}

static void append_metrics(char *out, size_t size, const struct metrics *metrics)
{
    for (size_t i = 0; i < metrics->count && i < METRICS_SHOWN; i++) {
        text_append(out, size, "  %.40s %#.4g", metrics->items[i].name, metrics->items[i].value);
    }
    if (metrics->count > METRICS_SHOWN) {
        text_append(out, size, "  and %zu more", metrics->count - METRICS_SHOWN);
    }
}

static void flush_round(struct progress *progress)
{
    if (progress->line[0] != '\0') {
        print_line(progress, stdout, progress->line);
        progress->line[0] = '\0';
    }
}

static void begin_line(struct progress *progress, uint32_t round)
{
    uint32_t rounds = progress->job->rules.rounds;
    flush_round(progress);
    progress->line_round = round;
    text_append(progress->line, sizeof progress->line, "round %*u/%u",
                snprintf(NULL, 0, "%u", rounds), round, rounds);
}

static void show_round(struct progress *progress, const struct notice *notice)
{
    char took[DURATION_TEXT_SIZE];
    begin_line(progress, notice->round);
    text_append(progress->line, sizeof progress->line, "  %u/%u sites  %5s", notice->included,
                notice->asked, duration_format(notice->took_ms, took));
    if (notice->simulated_ms > 0) {
        text_append(progress->line, sizeof progress->line, "  clock %6s",
                    duration_format(notice->simulated_ms, took));
    }
    append_metrics(progress->line, sizeof progress->line, &notice->means);
    progress->rounds_seen++;
    progress->rounds_ms += notice->took_ms;
    if (!notice->evaluation_follows) {
        flush_round(progress);
    }
}

static void show_evaluation(struct progress *progress, const struct notice *notice)
{
    if (notice->means.count > 0) {
        progress->evaluation[0] = '\0';
        progress->evaluation_round = notice->round;
        append_metrics(progress->evaluation, sizeof progress->evaluation, &notice->means);
        if (progress->line[0] == '\0' || progress->line_round != notice->round) {
            begin_line(progress, notice->round); /* The round was committed before a restart. */
        }
        text_append(progress->line, sizeof progress->line, "  | test:%s%s",
                    progress->evaluation + 1, notice->is_best ? "  (best)" : "");
    }
    flush_round(progress);
}

/* Printable ASCII only, so that the width is the length. */
static void draw_bar(struct progress *progress)
{
    const struct hub_status *status = &progress->status;
    uint32_t rounds = progress->job->rules.rounds;
    double done = status->committed;
    if (status->open_round > 0 && status->asked > 0) {
        done += (double)status->answered / (status->asked + 1);
    }
    char bar[512] = "[";
    char time[DURATION_TEXT_SIZE];
    for (int cell = 0; cell < BAR_CELLS; cell++) {
        text_append(bar, sizeof bar, "%c", cell < (int)(done / rounds * BAR_CELLS) ? '#' : '.');
    }
    text_append(bar, sizeof bar, "] %u/%u", status->committed, rounds);
    if (progress->rounds_seen > 0 && status->open_round > 0) {
        int64_t left_ms =
            progress->rounds_ms / progress->rounds_seen * (rounds - status->committed);
        text_append(bar, sizeof bar, ", %s left",
                    duration_format(left_ms / 1000 * 1000 + 1000, time));
    }
    text_append(bar, sizeof bar, "  %s", status->why);
    for (char *c = bar; *c != '\0'; c++) {
        *c = (char)((unsigned char)*c < 0x7F ? *c : '?');
    }
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    printf("\r%.*s\033[K", (window.ws_col > 1 ? window.ws_col : 80) - 1, bar);
    (void)fflush(stdout);
    progress->bar_shown = true;
    progress->bar_ms = clock_now_ms();
}

void progress_update(struct progress *progress, int64_t timeout_ms)
{
    const struct host *host = progress->host;
    struct notice *notice = host->calls->next_notice(host->self, timeout_ms);
    host->calls->status(host->self, &progress->status);
    notice = notice != NULL ? notice : host->calls->next_notice(host->self, 0);
    for (; notice != NULL; notice = host->calls->next_notice(host->self, 0)) {
        if (notice->kind == NOTICE_LOG) {
            progress_log(progress, notice->level, notice->site, notice->text);
        } else if (notice->kind == NOTICE_ROUND) {
            show_round(progress, notice);
        } else {
            show_evaluation(progress, notice);
        }
        notice_destroy(notice);
    }
    if (progress->status.ended) {
        flush_round(progress);
        hide_bar(progress);
    } else if (progress->terminal &&
               (!progress->bar_shown || clock_now_ms() - progress->bar_ms >= BAR_EVERY_MS) &&
               await_reader(progress, stdout)) {
        draw_bar(progress);
    }
}

/* `word` as a shell reads it back. */
static const char *quoted(const char *word, char *out, size_t size)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./+-,:@%";
    if (word[strspn(word, plain)] == '\0') {
        return word;
    }
    text_copy(out, size, "'");
    for (; *word != '\0'; word++) {
        size_t used = strlen(out);
        (void)snprintf(out + used, size - used, *word == '\'' ? "'\\'%c" : "%c", *word);
    }
    text_append(out, size, "'");
    return out;
}

static void say(struct progress *progress, const char *label, const char *text)
{
    char line[LIMIT_LOG_LINE_BYTES] = "";
    text_append(line, sizeof line, "  %-7s%s", label, text);
    print_line(progress, stdout, line);
}

static void summarize_models(struct progress *progress)
{
    const struct standing *standing = &progress->status.standing;
    struct error ignored;
    char path[PATH_MAX];
    char text[PATH_MAX + 512] = "";
    if (progress->evaluation_round == progress->status.committed &&
        progress->evaluation[0] != '\0') {
        say(progress, "Test:", progress->evaluation + 2);
    }
    if (path_join(path, progress->dir, RUN_MODEL, &ignored) == STATUS_OK) {
        say(progress, "Model:", path);
    }
    if (standing->best_round > 0 &&
        path_join(path, progress->dir, RUN_BEST, &ignored) == STATUS_OK) {
        text_append(text, sizeof text, "%s (round %u, %s %#.4g)", path, standing->best_round,
                    progress->job->rules.best.metric, standing->best_value);
        say(progress, "Best:", text);
    }
}

static void suggest(struct progress *progress)
{
    const struct job *job = progress->job;
    char program[PATH_MAX];
    char dir[PATH_MAX];
    char data[PATH_MAX];
    char text[LIMIT_LOG_LINE_BYTES] = "";
    const char *roundel = quoted(program_invocation_name, program, sizeof program);
    const char *folder = quoted(progress->dir, dir, sizeof dir);
    text_append(text, sizeof text, "%s status %s", roundel, folder);
    say(progress, "Next:", text);
    (void)snprintf(text, sizeof text, "%s metrics %s --csv", roundel, folder);
    say(progress, "", text);
    if (job->network.layer_count > 0) {
        (void)snprintf(text, sizeof text, "%s predict %s --data %s", roundel, folder,
                       job->data_path_count > 0 ? quoted(job->data_paths[0], data, sizeof data)
                                                : "FILE");
        say(progress, "", text);
    }
    if (progress->status.state == RUN_STOPPED) {
        say(progress, "", "or run the same command again to carry on");
    } else if (progress->status.committed == job->rules.rounds && !progress->relays) {
        say(progress, "", "or raise \"rounds\" in the job and run the same command to train on");
    }
}

enum status progress_conclude(struct progress *progress, struct error *err)
{
    const struct hub_status *status = &progress->status;
    if (status->state == RUN_FAILED) {
        return FAIL(err, STATUS_FAILED, "%.800s. %s; run the same command to resume", status->why,
                    status->committed > 0 ? "Committed rounds stay in the folder"
                                          : "No round was committed");
    }
    char text[1280] = "";
    char took[DURATION_TEXT_SIZE];
    text_append(text, sizeof text, "%s %u of %u round%s after %s%s%s.",
                status->state == RUN_FINISHED ? "Finished" : "Stopped with", status->committed,
                progress->job->rules.rounds, progress->job->rules.rounds == 1 ? "" : "s",
                duration_format(clock_now_ms() - progress->began_ms, took),
                status->why[0] != '\0' ? ": " : "", status->why);
    if (status->state == RUN_FINISHED && status->committed == progress->resumed_after &&
        !progress->relays) {
        text_append(text, sizeof text, "%s",
                    status->committed > 0 ? " They were done before: nothing new was trained. For "
                                            "a new run, use another --dir."
                                          : "");
    }
    print_line(progress, stdout, text);
    if (status->has_model) {
        summarize_models(progress);
        suggest(progress);
    }
    clearerr(stdout); /* The run's outcome does not depend on who was reading. */
    return STATUS_OK;
}
