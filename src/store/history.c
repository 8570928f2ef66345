#include "store/history.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json_text.h"
#include "store/account.h"
#include "store/damage.h"
#include "store/folder.h"
#include "store/names.h"
#include "store/schema.h"
#include "store/shelf.h"

const char *run_state_name(enum run_state state)
{
    static const char *const names[] = {"waiting", "running", "finished",
                                        "stopped", "failed",  "interrupted"};
    assert(state < COUNT_OF(names));
    return names[state];
}

/* A file that is missing, unreadable or not JSON gives NULL. Only want of memory fails. */
static enum status read_live_json(const char *dir, json_t **out, struct error *err)
{
    char path[PATH_MAX];
    char *text;
    size_t size;
    *out = NULL;
    TRY(path_join(path, dir, RUN_LIVE, err));
    enum status status = file_read(path, LIMIT_LIVE_STATUS_BYTES, &text, &size, err);
    if (status == STATUS_OK) {
        *out = json_parse(text, size, 0, NULL);
        free(text);
    }
    return status == STATUS_NO_MEMORY ? status : STATUS_OK;
}

static enum status add_live_status(const char *dir, struct run_summary *summary, struct error *err)
{
    json_t *live;
    TRY(read_live_json(dir, &live, err));
    json_int_t ticket;
    const char *why;
    json_t *names;
    /* The file may be what a killed owner left. */
    if (json_unpack(live, "{sI ss so}", "ticket", &ticket, "why", &why, "waiting_for", &names) ==
            0 &&
        ticket == summary->owner.ticket && json_is_array(names)) {
        text_clean(summary->reason, sizeof summary->reason, why);
        summary->waiting_for = json_incref(names);
    }
    json_decref(live);
    return STATUS_OK;
}

struct run_row {
    struct run_summary *summary;
    bool sound;
    int64_t turn;
    int64_t ticket; /* Of the last owner that began its turn. */
};

static enum status read_run(void *context, const struct db_value *row, struct error *err)
{
    (void)err;
    struct run_row *run = context;
    struct run_summary *summary = run->summary;
    for (enum run_state state = RUN_WAITING; state < RUN_INTERRUPTED; state++) {
        if (strcmp(row[0].text, run_state_name(state)) == 0) {
            summary->state = state;
            run->sound = row[7].integer != 0 && text_to_double(row[6].text, &summary->best_value);
        }
    }
    text_clean(summary->reason, sizeof summary->reason, row[1].text);
    run->turn = row[2].integer;
    run->ticket = row[3].integer;
    summary->started = row[4].kind == DB_INTEGER;
    summary->round = (uint32_t)row[4].integer;
    summary->best_round = (uint32_t)row[5].integer;
    return STATUS_OK;
}

/* The record and the lock must be seen together, or a run that has just finished and exited would
 * look interrupted. */
static enum status read_run_and_owner(const char *dir, struct run_row *run, struct error *err)
{
    char path[PATH_MAX];
    struct owner before;
    struct owner *after = &run->summary->owner;
    TRY(path_join(path, dir, RUN_DATABASE, err));
    TRY(lock_probe(dir, after, err));
    do {
        before = *after;
        TRY(db_scan(path,
                    "SELECT state, reason, turn, ticket, round, best_round, best_value,"
                    " seal IS " RUN_SEAL " FROM run",
                    DB_NO_ARGS, 0, read_run, run, err));
        TRY(lock_probe(dir, after, err));
    } while (before.ticket != after->ticket);
    return run->sound ? STATUS_OK : schema_fail_damaged(path, err);
}

static enum status parse_job(const char *dir, size_t flags, json_t **out, struct error *err)
{
    char *text;
    TRY(folder_read_job(dir, &text, err));
    json_error_t problem;
    *out = json_parse(text, strlen(text), JSON_ALLOW_NUL | flags, &problem);
    free(text);
    return *out == NULL && json_ran_out_of_memory(&problem) ? FAIL_MEMORY(err) : STATUS_OK;
}

enum status history_read_job(const char *dir, json_t **out, struct error *err)
{
    return parse_job(dir, 0, out, err);
}

/* Read after the round, so that it never tells less than that round has spent. */
static enum status read_privacy(const char *dir, struct privacy_summary *out, struct error *err)
{
    char path[PATH_MAX];
    json_t *job;
    enum status status = parse_job(dir, JSON_DECODE_INT_AS_REAL, &job, err);
    if (status != STATUS_OK) {
        return status == STATUS_NO_MEMORY ? status : STATUS_OK; /* As in history_folder_kind. */
    }
    const json_t *rule = json_object_get(job, "privacy");
    double first_clip = json_number_value(json_object_get(rule, "clip"));
    out->delta = json_number_value(json_object_get(rule, "delta"));
    out->budget = json_number_value(json_object_get(rule, "budget"));
    json_decref(job);
    if (first_clip == 0) {
        return STATUS_OK;
    }
    TRY(path_join(path, dir, RUN_DATABASE, err));
    TRY(account_scan(path, &out->spent, err));
    out->spent.clip = out->spent.releases > 0 ? out->spent.clip : first_clip;
    return STATUS_OK;
}

enum status history_summary(const char *dir, struct run_summary *out, struct error *err)
{
    *out = (struct run_summary){0};
    struct run_row run = {.summary = out};
    TRY(folder_check(dir, err));
    TRY(read_run_and_owner(dir, &run, err));
    TRY(history_folder_kind(dir, &out->kind, err));
    TRY(read_privacy(dir, &out->privacy, err));
    bool open = !run_state_is_over(out->state);
    const char *reason = NULL;
    if (out->owner.ticket != 0 && out->owner.ticket != run.ticket) {
        out->state = RUN_WAITING; /* However the last turn ended, another is about to begin. */
        reason = out->kind == FOLDER_COORDINATOR ? "the coordinator is starting"
                                                 : "the peer is starting";
    } else if (open && out->owner.ticket != 0) {
        return add_live_status(dir, out, err);
    } else if (open && run.turn == 0) {
        static const char *const reasons[] = {
            [FOLDER_COORDINATOR] = "no coordinator has started yet; start one with `roundel serve`",
            [FOLDER_PEER] = "its peer has not started yet",
            [FOLDER_INVITER] = INVITER_ADVICE};
        reason = reasons[out->kind];
    } else if (open) {
        out->state = RUN_INTERRUPTED;
        reason = "its process ended without closing the run; the same command resumes it";
    }
    if (reason != NULL) {
        text_copy(out->reason, sizeof out->reason, reason);
    }
    return STATUS_OK;
}

void run_summary_clear(struct run_summary *summary)
{
    json_decref(summary->waiting_for);
    summary->waiting_for = NULL;
}

/* A damaged job is for those to name who need more of it. */
enum status history_folder_kind(const char *dir, enum folder_kind *out, struct error *err)
{
    char path[PATH_MAX];
    json_t *job;
    TRY(path_join(path, dir, RUN_PEER, err));
    *out = access(path, F_OK) == 0 ? FOLDER_PEER : FOLDER_COORDINATOR;
    if (*out == FOLDER_PEER) {
        return STATUS_OK;
    }
    enum status status = parse_job(dir, JSON_DECODE_INT_AS_REAL, &job, err);
    if (status != STATUS_OK) {
        return status == STATUS_NO_MEMORY ? status : STATUS_OK;
    }
    const char *mode = json_string_value(json_object_get(job, "mode"));
    if (mode != NULL && strcmp(mode, "swarm") == 0) {
        *out = folder_has_key(dir) ? FOLDER_INVITER : FOLDER_PEER;
    }
    json_decref(job);
    return STATUS_OK;
}

bool history_is_simulation(const char *dir)
{
    return dir_has(dir, RUN_SIMULATION);
}

enum status history_job(const char *dir, char out_name[NAME_SIZE], uint32_t *out_rounds,
                        struct error *err)
{
    char path[PATH_MAX];
    json_t *job;
    TRY(path_join(path, dir, RUN_JOB, err));
    TRY(parse_job(dir, JSON_DECODE_INT_AS_REAL, &job, err));
    const char *name = json_string_value(json_object_get(job, "name"));
    double rounds = json_number_value(json_object_get(job, "rounds"));
    bool sound = name != NULL && name_is_valid(name) && rounds >= 1 && rounds <= LIMIT_ROUNDS;
    if (sound) {
        text_copy(out_name, NAME_SIZE, name);
        *out_rounds = (uint32_t)rounds;
    }
    json_decref(job);
    return sound ? STATUS_OK
                 : FAIL(err, STATUS_DAMAGED, "%s is damaged; restore it from a copy", path);
}

static enum status note_found(void *found, const struct db_value *row, struct error *err)
{
    (void)row;
    (void)err;
    *(bool *)found = true;
    return STATUS_OK;
}

/* A blob's name is enough, whatever has become of its bytes, or of the record. */
static enum status is_committed(const char *dir, const struct digest *digest, bool *out,
                                struct error *err)
{
    char path[PATH_MAX];
    char text[DIGEST_TEXT_SIZE];
    TRY(shelf_path(path, dir, digest, err));
    *out = access(path, F_OK) == 0;
    TRY(path_join(path, dir, RUN_DATABASE, err));
    return *out ? STATUS_OK
                : db_scan(path, "SELECT 1 FROM blob WHERE digest = ?",
                          DB_ARGS(db_text(digest_format(digest, text))), 0, note_found, out, err);
}

enum status history_open_model(const char *dir, const char *name, struct blob **out,
                               struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, name, err));
    /* A live run may drop the model while it is being read; then the file holds another. */
    for (struct digest before = {0};;) {
        struct blob *blob;
        bool committed;
        TRY(blob_open(path, &blob, err));
        struct digest digest = blob_ref(blob)->digest;
        enum status status = is_committed(dir, &digest, &committed, err);
        if (status == STATUS_OK && committed) {
            *out = blob;
            return STATUS_OK;
        }
        blob_release(blob);
        TRY(status);
        if (digest_equal(&digest, &before)) {
            return fail_damaged_file(path, "it is not a model that this run committed", err);
        }
        before = digest;
    }
}

struct result_walk {
    char path[PATH_MAX];
    history_visit *visit;
    void *context;
    double simulated_s; /* Of the round; its first row has it. */
};

static enum status parse_metrics(const char *path, const char *text, struct metrics *out,
                                 struct error *err)
{
    json_error_t problem;
    json_t *json = json_parse(text, strlen(text), 0, &problem);
    if (json == NULL && json_ran_out_of_memory(&problem)) {
        return FAIL_MEMORY(err);
    }
    enum status status = means_from_json(json, out, err);
    json_decref(json);
    return status == STATUS_INVALID ? schema_fail_damaged(path, err) : status;
}

static enum status read_result(void *context, const struct db_value *row, struct error *err)
{
    struct result_walk *walk = context;
    struct metrics metrics = {0};
    struct past_result result = {.round = (uint32_t)row[0].integer,
                                 .evaluation = row[1].integer == RESULT_EVALUATION,
                                 .site = row[2].text[0] != '\0' ? row[2].text : NULL,
                                 .excluded = row[3].kind == DB_TEXT ? row[3].text : NULL,
                                 .time_s = row[4].real,
                                 .metrics = &metrics,
                                 .round_took_ms = row[6].integer,
                                 .sha256 = row[7].text};
    if (row[8].integer == 0 || (result.site != NULL && !name_is_valid(result.site))) {
        return schema_fail_damaged(walk->path, err);
    }
    enum status status = parse_metrics(walk->path, row[5].text, &metrics, err);
    if (result.site == NULL && !result.evaluation) {
        walk->simulated_s = metrics_take(&metrics, SIMULATED_TIME_METRIC);
    }
    result.simulated_s = walk->simulated_s;
    if (status == STATUS_OK) {
        status = walk->visit(walk->context, &result, err);
    }
    metrics_clear(&metrics);
    return status;
}

#define SELECT_RESULTS                                                                             \
    "SELECT round, kind, site, excluded, time, metrics, round.took_ms, sha256,"                    \
    " result.seal IS " RESULT_SEAL " AND round.seal IS " ROUND_SEAL                                \
    " FROM result CROSS JOIN round ON number = round"

enum status history_results(const char *dir, uint32_t first, uint32_t last, history_visit *visit,
                            void *context, struct error *err)
{
    struct result_walk walk = {.visit = visit, .context = context, .simulated_s = NAN};
    TRY(path_join(walk.path, dir, RUN_DATABASE, err));
    return db_scan(walk.path,
                   SELECT_RESULTS " WHERE (round, kind, site) > (?, ?, ?) AND round <= ?"
                                  " AND kind IS NOT ? ORDER BY round, kind, site",
                   DB_ARGS(db_integer(first > 0 ? first : 1), db_integer(-1), db_text(""),
                           db_integer(last), db_integer(RESULT_DOUBT)),
                   3, read_result, &walk, err);
}

enum status history_results_of(const char *dir, const char *site, history_visit *visit,
                               void *context, struct error *err)
{
    struct result_walk walk = {.visit = visit, .context = context, .simulated_s = NAN};
    TRY(path_join(walk.path, dir, RUN_DATABASE, err));
    return db_scan(walk.path,
                   SELECT_RESULTS " WHERE (round, kind, site) > (?, ?, ?) AND +site IN ('', ?)"
                                  " AND kind IS NOT ? ORDER BY round, kind, site",
                   DB_ARGS(db_integer(1), db_integer(-1), db_text(""), db_text(site),
                           db_integer(RESULT_DOUBT)),
                   3, read_result, &walk, err);
}

enum status history_last_means(const char *dir, uint32_t round, history_visit *visit, void *context,
                               struct error *err)
{
    struct result_walk walk = {.visit = visit, .context = context, .simulated_s = NAN};
    TRY(path_join(walk.path, dir, RUN_DATABASE, err));
    return db_scan(
        walk.path,
        SELECT_RESULTS " WHERE round = ?1 AND kind = ?2 AND site = '' UNION ALL " SELECT_RESULTS
                       " WHERE round = (SELECT evaluated_round FROM run)"
                       " AND kind = ?3 AND site = ''",
        DB_ARGS(db_integer(round), db_integer(RESULT_UPDATE), db_integer(RESULT_EVALUATION)), 0,
        read_result, &walk, err);
}
