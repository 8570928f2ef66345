#include "track/runs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json_text.h"
#include "store/folder.h"
#include "store/history.h"
#include "store/listing.h"
#include "store/names.h"
#include "track/chunk.h"
#include "track/label.h"
#include "track/places.h"
#include "track/scrub.h"

struct search {
    const char *dir;
    unsigned depth;
    enum status (*visit)(void *context, const char *run_dir, struct error *err);
    void *context;
    enum status *verdict; /* The visitor's, which unlike a listing's ends the search. */
};

static enum status search_entry(void *context, const char *name, struct error *err)
{
    const struct search *outer = context;
    char path[PATH_MAX];
    struct stat info;
    if (name[0] == '.' || path_join(path, outer->dir, name, err) != STATUS_OK ||
        lstat(path, &info) != 0 || !S_ISDIR(info.st_mode)) {
        return STATUS_OK;
    }
    struct search inner = *outer;
    inner.dir = path;
    if (folder_is_marked(path)) {
        *outer->verdict = outer->visit(outer->context, path, err);
    } else if (++inner.depth < LIMIT_SEARCH_DEPTH) {
        (void)listing_each(path, search_entry, &inner, err);
    }
    return *outer->verdict;
}

enum status runs_find(const char *dir,
                      enum status (*visit)(void *context, const char *run_dir, struct error *err),
                      void *context, struct error *err)
{
    if (folder_is_marked(dir)) {
        return visit(context, dir, err);
    }
    char trimmed[PATH_MAX];
    path_trim(trimmed, dir);
    enum status verdict = STATUS_OK;
    return listing_each(trimmed, search_entry,
                        &(struct search){trimmed, 0, visit, context, &verdict}, err);
}

static bool stat_entry(const char *dir, const char *name, struct stat *out)
{
    char path[PATH_MAX];
    struct error ignored;
    return path_join(path, dir, name, &ignored) == STATUS_OK && stat(path, out) == 0;
}

/* The label and the lock must be seen together, or a run that has just finished and exited would
 * look interrupted. */
static enum status read_label_and_owner(const char *dir, json_t **out, struct owner *owner,
                                        struct error *err)
{
    TRY(lock_probe(dir, owner, err));
    for (;;) {
        struct owner before = *owner;
        TRY(label_read(dir, out, err));
        enum status status = lock_probe(dir, owner, err);
        if (status == STATUS_OK && before.ticket == owner->ticket) {
            return STATUS_OK;
        }
        json_decref(*out);
        TRY(status);
    }
}

static enum status read_tracked(const char *dir, struct run_card *card, struct error *err)
{
    json_t *label;
    TRY(read_label_and_owner(dir, &label, &card->owner, err));
    text_copy(card->name, sizeof card->name, json_text_of(label, "name"));
    text_copy(card->project, sizeof card->project, json_text_of(label, "project"));
    const json_t *tags = json_object_get(label, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        if (json_is_string(json_array_get(tags, i))) {
            json_array_append(card->tags, json_array_get(tags, i));
        }
    }
    json_object_update(card->config, json_object_get(label, "config"));
    card->started_s = json_number_value(json_object_get(label, "started"));
    card->updated_s = json_number_value(json_object_get(label, "ended"));
    card->state = card->owner.ticket != 0 ? RUN_RUNNING : RUN_INTERRUPTED;
    for (enum run_state state = RUN_FINISHED; state < RUN_INTERRUPTED; state++) {
        if (card->owner.ticket == 0 &&
            strcmp(json_text_of(label, "state"), run_state_name(state)) == 0) {
            card->state = state;
        }
    }
    text_clean(card->reason, sizeof card->reason,
               card->state == RUN_INTERRUPTED ? "its process ended without closing the run"
                                              : json_text_of(label, "reason"));
    json_decref(label);
    return STATUS_OK;
}

static enum status read_config(const char *dir, struct run_card *card, struct error *err)
{
    json_t *job;
    TRY(history_read_job(dir, &job, err));
    json_t *config = scrub_json(json_object_get(job, "config"));
    json_object_update(card->config, config);
    json_decref(config);
    json_decref(job);
    return STATUS_OK;
}

static enum status read_federated(const char *dir, struct run_card *card, struct error *err)
{
    struct run_summary summary;
    struct stat info;
    TRY(history_summary(dir, &summary, err));
    run_summary_clear(&summary);
    card->state = summary.state;
    card->owner = summary.owner;
    card->step = summary.round;
    text_copy(card->reason, sizeof card->reason, summary.reason);
    if (stat_entry(dir, RUN_MARKER, &info)) {
        card->started_s = (double)info.st_mtim.tv_sec + (double)info.st_mtim.tv_nsec / 1e9;
    }
    TRY(history_job(dir, card->name, &card->total_rounds, err));
    return read_config(dir, card, err);
}

enum status run_card_read_state(const char *dir, struct run_card *out, struct error *err)
{
    const char *slash = strrchr(dir, '/');
    *out = (struct run_card){.tags = json_array(), .config = json_object(), .step = -1};
    text_clean(out->name, sizeof out->name, slash != NULL && slash[1] != '\0' ? slash + 1 : dir);
    if (out->tags == NULL || out->config == NULL) {
        return FAIL_MEMORY(err);
    }
    TRY(folder_check_any(dir, &out->tracked, err));
    return out->tracked ? read_tracked(dir, out, err) : read_federated(dir, out, err);
}

static void note_time(struct run_card *card, double time_s)
{
    card->updated_s = time_s > card->updated_s ? time_s : card->updated_s;
}

static enum status read_last(void *context, const struct db_value *row, struct error *err)
{
    struct run_card *card = context;
    struct point last;
    size_t count;
    TRY(blob_unseal(&row[1], &last, sizeof last, 1, &count, err));
    card->step = card->tracked && last.step > card->step ? last.step : card->step;
    enum status status = metrics_set(&card->last, row[0].text, last.value, err);
    return status == STATUS_INVALID ? STATUS_DAMAGED : status;
}

static enum status read_tally(void *context, const struct db_value *row, struct error *err)
{
    (void)err;
    struct run_card *card = context;
    card->dropped = (uint64_t)row[0].integer;
    note_time(card, row[1].real);
    return STATUS_OK;
}

static enum status read_logged(void *card, struct db *db, struct error *err)
{
    TRY(db_query(db,
                 "SELECT name, last FROM series WHERE site = '' AND kind = ?"
                 " AND name NOT GLOB '" USAGE_PREFIX "*' ORDER BY id LIMIT ?",
                 DB_ARGS(db_integer(VALUE_SCALAR), db_integer(LIMIT_METRICS)), read_last, card,
                 err));
    return db_query(db, "SELECT dropped, time FROM tally", DB_NO_ARGS, read_tally, card, err);
}

static enum status read_means(void *context, const struct past_result *result, struct error *err)
{
    struct run_card *card = context;
    note_time(card, result->time_s);
    for (size_t i = 0; i < result->metrics->count && card->last.count < LIMIT_METRICS; i++) {
        char name[LIMIT_METRIC_NAME_BYTES + 1] = "";
        text_append(name, sizeof name, "%s%s", result->evaluation ? EVALUATION_PREFIX : "",
                    result->metrics->items[i].name);
        TRY(metrics_set(&card->last, name, result->metrics->items[i].value, err));
    }
    return STATUS_OK;
}

/* In a copy of a folder, the marker may have the time of copying. */
static enum status read_start(void *context, const struct past_result *result, struct error *err)
{
    struct run_card *card = context;
    double start_s = result->time_s - (double)result->round_took_ms / 1000;
    card->started_s = start_s < card->started_s ? start_s : card->started_s;
    return FAIL(err, STATUS_CANCELLED, "one is enough");
}

enum status run_card_read(const char *dir, struct run_card *out, struct error *err)
{
    TRY(run_card_read_state(dir, out, err));
    enum status status =
        out->tracked ? STATUS_OK : history_results(dir, 1, 1, read_start, out, err);
    TRY(status == STATUS_CANCELLED ? STATUS_OK : status);
    note_time(out, out->started_s);
    if (!out->tracked) {
        TRY(history_last_means(dir, (uint32_t)out->step, read_means, out, err));
    }
    return place_read(dir, read_logged, out, err);
}

void run_card_clear(struct run_card *card)
{
    json_decref(card->tags);
    json_decref(card->config);
    metrics_clear(&card->last);
    card->tags = card->config = NULL;
}

uint64_t run_stamp(const char *dir)
{
    static const char *const names[] = {".", RUN_DATABASE, RUN_DATABASE "-wal",
                                        RUN_METRICS_DATABASE, RUN_METRICS_DATABASE "-wal"};
    int64_t facts[COUNT_OF(names) + 1][3] = {{0}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct stat info;
        if (stat_entry(dir, names[i], &info)) {
            memcpy(facts[i], (int64_t[]){info.st_size, info.st_ctim.tv_sec, info.st_ctim.tv_nsec},
                   sizeof facts[i]);
        }
    }
    struct owner owner;
    struct error ignored;
    facts[COUNT_OF(names)][0] = lock_probe(dir, &owner, &ignored) == STATUS_OK ? owner.ticket : 0;
    uint64_t stamp;
    struct digest digest = digest_of(facts, sizeof facts);
    memcpy(&stamp, digest.bytes, sizeof stamp);
    return stamp;
}

/* `*out` is NULL unless it is a plain file. */
static enum status read_optional(const char *dir, const char *name, char **out, size_t *out_size,
                                 struct error *err)
{
    char path[PATH_MAX];
    struct stat info;
    *out = NULL;
    TRY(path_join(path, dir, name, err));
    return lstat(path, &info) == 0 && S_ISREG(info.st_mode)
               ? file_read(path, 2 * LIMIT_RECORD_BYTES, out, out_size, err)
               : STATUS_OK;
}

enum status run_record_read(const char *dir, json_t **out, struct error *err)
{
    char *text;
    size_t size;
    TRY(read_optional(dir, RUN_RECORD, &text, &size, err));
    json_t *record = text != NULL ? json_parse(text, size, 0, NULL) : json_object();
    free(text);
    enum status status = json_is_object(record)
                             ? read_optional(dir, RUN_DIFF, &text, &size, err)
                             : FAIL(err, STATUS_DAMAGED,
                                    "%s/" RUN_RECORD " is damaged; restore it from a copy", dir);
    if (status != STATUS_OK) {
        json_decref(record);
        return status;
    }
    if (text != NULL) {
        json_object_set_new(json_object_get(record, "git"), "diff", scrub_string(text, size));
        free(text);
    }
    *out = record;
    return STATUS_OK;
}
