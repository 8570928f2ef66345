/* Each site's state, and what it did during some rounds, from the run's timeline. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/clock.h"
#include "store/folder.h"
#include "store/history.h"
#include "store/names.h"
#include "track/timeline.h"
#include "ui/request.h"

enum { USUAL_ROUNDS = 5, STATE_UNSEEN = SITE_STATE_COUNT, STATE_CUT_OFF };

struct span {
    enum site_state state;
    int64_t from_ms;
    int64_t to_ms;
};

struct row {
    char name[NAME_SIZE];
    unsigned state; /* An enum site_state, or one of the two above. */
    int64_t since_ms;
    bool awaited;
    struct span *spans;
    size_t count;
    size_t capacity;
};

struct commit {
    uint32_t round; /* 0 for the start of a process. */
    int64_t at_ms;
};

struct picture {
    bool simulated;
    bool open; /* The last process has not said that it ends. */
    int64_t first_ms;
    int64_t latest_ms;
    struct commit *commits;
    size_t commit_count;
    size_t commit_capacity;
    size_t first_commit; /* Those from here to `end_commit` lie in the window. */
    size_t end_commit;
    int64_t from_ms;
    int64_t to_ms;
    json_t *numbers; /* Of the rows, by name. */
    struct row *rows;
    size_t count;
    size_t capacity;
};

/* One pass over one folder's timeline. */
struct pass {
    struct picture *picture;
    struct row *only; /* Or NULL for all. */
    int64_t latest_ms;
};

static enum status find_commits(void *context, const struct moment *moment, struct error *err)
{
    struct picture *picture = context;
    bool starts = moment->kind == MOMENT_START || moment->kind == MOMENT_SIMULATED_START;
    picture->simulated = starts ? moment->kind == MOMENT_SIMULATED_START : picture->simulated;
    picture->open = moment->kind != MOMENT_END;
    picture->first_ms = picture->first_ms < 0 ? moment->at_ms : picture->first_ms;
    picture->latest_ms =
        starts || moment->at_ms > picture->latest_ms ? moment->at_ms : picture->latest_ms;
    if (!starts && moment->kind != MOMENT_ROUND) {
        return STATUS_OK;
    }
    if (!array_reserve(&picture->commits, &picture->commit_capacity, picture->commit_count + 1,
                       sizeof *picture->commits)) {
        return FAIL_MEMORY(err);
    }
    picture->commits[picture->commit_count++] =
        (struct commit){starts ? 0 : moment->round, moment->at_ms};
    return STATUS_OK;
}

/* The window ends with round `last`, or else at `end_ms`. It reaches back over `rounds` commits,
 * but not across a restart, which may have come days later. */
static void choose_window(struct picture *picture, uint64_t last, uint64_t rounds, int64_t end_ms)
{
    const struct commit *commits = picture->commits;
    size_t end = picture->commit_count;
    while (last != UINT32_MAX && end > 0 &&
           (commits[end - 1].round == 0 || commits[end - 1].round > last)) {
        end--;
    }
    size_t first = end;
    while (first > 0 && end - first < rounds && commits[first - 1].round != 0) {
        first--;
    }
    picture->first_commit = first;
    picture->end_commit = end;
    picture->from_ms = first > 0 ? commits[first - 1].at_ms : picture->first_ms;
    picture->to_ms =
        last == UINT32_MAX ? end_ms : (end > 0 ? commits[end - 1].at_ms : picture->from_ms);
}

static enum status find_or_add(struct picture *picture, const char *name, struct row **out,
                               struct error *err)
{
    const json_t *number = json_object_get(picture->numbers, name);
    if (number != NULL) {
        *out = &picture->rows[json_integer_value(number)];
        return STATUS_OK;
    }
    if (!array_reserve(&picture->rows, &picture->capacity, picture->count + 1,
                       sizeof *picture->rows) ||
        json_object_set_new(picture->numbers, name, json_integer((json_int_t)picture->count)) !=
            0) {
        return FAIL_MEMORY(err);
    }
    struct row *row = &picture->rows[picture->count++];
    *row = (struct row){.state = STATE_UNSEEN};
    text_copy(row->name, sizeof row->name, name);
    *out = row;
    return STATUS_OK;
}

/* Adds what the window shows of the row's present state, if that lasts until `until_ms`. */
static enum status add_span(const struct picture *picture, struct row *row, int64_t until_ms,
                            struct error *err)
{
    struct span span = {row->state,
                        row->since_ms > picture->from_ms ? row->since_ms : picture->from_ms,
                        until_ms < picture->to_ms ? until_ms : picture->to_ms};
    if (row->state == SITE_IDLE || row->state == SITE_ALIVE || row->state >= SITE_DONE ||
        span.from_ms >= span.to_ms || row->count == LIMIT_UI_SPANS) {
        return STATUS_OK;
    }
    if (!array_reserve(&row->spans, &row->capacity, row->count + 1, sizeof span)) {
        return FAIL_MEMORY(err);
    }
    row->spans[row->count++] = span;
    return STATUS_OK;
}

/* The process that kept the timeline has gone, or with `lasts` the timeline merely ends here. */
static enum status end_spans(struct pass *pass, int64_t at_ms, bool lasts, struct error *err)
{
    struct picture *picture = pass->picture;
    size_t count = pass->only != NULL ? 1 : picture->count;
    for (size_t i = 0; i < count; i++) {
        struct row *row = pass->only != NULL ? pass->only : &picture->rows[i];
        TRY(add_span(picture, row, at_ms, err));
        if (!lasts && row->state < SITE_DONE) {
            row->state = STATE_CUT_OFF;
            row->since_ms = at_ms;
        }
    }
    return STATUS_OK;
}

static enum status follow(void *context, const struct moment *moment, struct error *err)
{
    struct pass *pass = context;
    if (moment->kind != MOMENT_SITE && moment->kind != MOMENT_ROUND) {
        TRY(end_spans(pass, moment->kind == MOMENT_END ? moment->at_ms : pass->latest_ms, false,
                      err));
        pass->latest_ms = moment->at_ms;
    }
    pass->latest_ms = moment->at_ms > pass->latest_ms ? moment->at_ms : pass->latest_ms;
    if (moment->kind != MOMENT_SITE ||
        (pass->only != NULL && strcmp(moment->site, pass->only->name) != 0)) {
        return STATUS_OK;
    }
    struct row *row = pass->only;
    TRY(row == NULL ? find_or_add(pass->picture, moment->site, &row, err) : STATUS_OK);
    if (row->state != moment->state) {
        TRY(add_span(pass->picture, row, moment->at_ms, err));
        row->state = moment->state;
        row->since_ms = moment->at_ms;
    }
    return STATUS_OK;
}

static enum status follow_folder(struct picture *picture, const char *dir, struct row *only,
                                 bool live, struct error *err)
{
    struct pass pass = {picture, only, 0};
    TRY(timeline_read(dir, follow, &pass, err));
    return end_spans(&pass, live ? INT64_MAX : pass.latest_ms, live, err);
}

static bool is_own_folder(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

/* A peer knows only its own site's times, but `roundel run` keeps all peers' folders. */
static enum status follow_peers(struct picture *picture, const char *dir, struct error *err)
{
    char sites[PATH_MAX];
    char path[PATH_MAX];
    TRY(path_join(sites, dir, RUN_SITES, err));
    for (size_t i = 0; is_own_folder(sites) && i < picture->count && i < LIMIT_PEERS; i++) {
        struct row *row = &picture->rows[i];
        bool live;
        TRY(path_join(path, sites, row->name, err));
        if (is_own_folder(path) && folder_is_live(path, &live, err) == STATUS_OK) {
            struct row heard = *row;
            row->count = 0;
            row->state = STATE_UNSEEN;
            TRY(follow_folder(picture, path, row, live, err));
            if (row->state > SITE_STALLED || heard.state == SITE_SILENT) {
                row->state = heard.state;
                row->since_ms = heard.since_ms;
            }
        }
    }
    return STATUS_OK;
}

static void add_invited(void *picture, const char *name)
{
    struct row *row;
    (void)find_or_add(picture, name, &row, &(struct error){0});
}

/* Those first that people will look for, in case not all can be shown. */
static int compare_interest(const void *a, const void *b)
{
    const struct row *rows[] = {a, b};
    int interest[2];
    for (size_t i = 0; i < 2; i++) {
        interest[i] = 2 * rows[i]->awaited + (rows[i]->count > 0);
    }
    return interest[0] != interest[1] ? interest[1] - interest[0]
                                      : strverscmp(rows[0]->name, rows[1]->name);
}

static const char *state_name(unsigned state)
{
    return state < SITE_STATE_COUNT ? site_state_name(state)
                                    : (state == STATE_UNSEEN ? "invited" : "cut-off");
}

static void write_rows(const struct picture *picture, const char *wanted, FILE *out)
{
    size_t totals[STATE_CUT_OFF + 1] = {0};
    size_t matching = 0;
    (void)fputs(",\"sites\":[", out);
    for (size_t i = 0; i < picture->count; i++) {
        const struct row *row = &picture->rows[i];
        bool counts = !picture->simulated || row->count > 0;
        totals[row->state] += counts;
        if (!counts || strcasestr(row->name, wanted) == NULL || matching++ >= LIMIT_UI_SITES) {
            continue;
        }
        (void)fprintf(out, "%s{\"name\":\"%s\",\"state\":\"%s\",\"since\":%" PRId64 ",\"spans\":[",
                      matching > 1 ? ",\n" : "", row->name, state_name(row->state), row->since_ms);
        for (size_t k = 0; k < row->count; k++) {
            (void)fprintf(out, "%s[\"%s\",%" PRId64 ",%" PRId64 "]", k > 0 ? "," : "",
                          site_state_name(row->spans[k].state), row->spans[k].from_ms,
                          row->spans[k].to_ms);
        }
        (void)fputs("]}", out);
    }
    (void)fprintf(out, "],\"matching\":%zu,\"states\":{", matching);
    for (unsigned state = 0; state <= STATE_CUT_OFF; state++) {
        (void)fprintf(out, "%s\"%s\":%zu", state > 0 ? "," : "", state_name(state), totals[state]);
    }
    (void)fputs("}}", out);
}

static void write_window(const struct picture *picture, int64_t now_ms, FILE *out)
{
    bool earlier = false;
    for (size_t i = 0; i < picture->first_commit; i++) {
        earlier |= picture->commits[i].round != 0;
    }
    (void)fprintf(out,
                  "{\"simulated\":%s,\"earlier\":%s,\"now\":%" PRId64 ",\"from\":%" PRId64
                  ",\"to\":%" PRId64 ",\"commits\":[",
                  picture->simulated ? "true" : "false", earlier ? "true" : "false", now_ms,
                  picture->from_ms, picture->to_ms);
    for (size_t i = picture->first_commit; i < picture->end_commit; i++) {
        (void)fprintf(out, "%s[%u,%" PRId64 "]", i > picture->first_commit ? "," : "",
                      picture->commits[i].round, picture->commits[i].at_ms);
    }
    (void)fputc(']', out);
}

static enum status note_clock(void *simulated, const struct past_result *result, struct error *err)
{
    *(bool *)simulated = !isnan(result->simulated_s);
    return FAIL(err, STATUS_CANCELLED, "one is enough");
}

/* The timeline's own word for it may have gone with its oldest lines. */
static enum status is_simulated(const char *dir, const struct run_summary *run, bool *out,
                                struct error *err)
{
    enum status status = history_results(dir, run->round, run->round, note_clock, out, err);
    return status == STATUS_CANCELLED ? STATUS_OK : status;
}

static enum status draw(struct request *request, const struct run_summary *run,
                        struct picture *picture, struct error *err)
{
    uint64_t last = UINT32_MAX;
    uint64_t rounds = USUAL_ROUNDS;
    TRY(request_count(request, "last", UINT32_MAX, &last, err));
    TRY(request_count(request, "rounds", LIMIT_UI_ROUNDS, &rounds, err));
    TRY(timeline_read(request->dir, find_commits, picture, err));
    TRY(is_simulated(request->dir, run, &picture->simulated, err));
    bool live = run->owner.ticket != 0 && picture->open;
    int64_t now_ms =
        live && !picture->simulated ? (int64_t)(clock_wall_s() * 1000) : picture->latest_ms;
    now_ms = now_ms > picture->latest_ms ? now_ms : picture->latest_ms;
    bool ends_with_round = run->state == RUN_FINISHED && last == UINT32_MAX;
    choose_window(picture, ends_with_round ? run->round : last, rounds, now_ms);
    TRY(follow_folder(picture, request->dir, NULL, live, err));
    TRY(run->kind == FOLDER_PEER ? follow_peers(picture, request->dir, err) : STATUS_OK);
    (void)folder_list_invites(request->dir, add_invited, picture, err);
    for (size_t i = 0; i < json_array_size(run->waiting_for); i++) {
        const char *name = json_string_value(json_array_get(run->waiting_for, i));
        if (name != NULL && name_is_valid(name)) {
            struct row *row;
            TRY(find_or_add(picture, name, &row, err));
            row->awaited = true;
        }
    }
    if (picture->count > 0) {
        qsort(picture->rows, picture->count, sizeof *picture->rows, compare_interest);
    }
    write_window(picture, now_ms, request->out);
    write_rows(picture, request_text(request, "text"), request->out);
    return STATUS_OK;
}

enum status answer_sites(struct request *request, struct error *err)
{
    struct run_summary run;
    TRY(history_summary(request->dir, &run, err));
    struct picture picture = {.first_ms = -1, .numbers = json_object()};
    enum status status = draw(request, &run, &picture, err);
    for (size_t i = 0; i < picture.count; i++) {
        free(picture.rows[i].spans);
    }
    free(picture.rows);
    free(picture.commits);
    json_decref(picture.numbers);
    run_summary_clear(&run);
    return status;
}
