#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "exchange/outgoing.h"
#include "store/history.h"
#include "track/label.h"
#include "track/scrub.h"

static const struct {
    const char *prefix;
    enum status (*write)(struct outgoing *run, const char *where, struct error *err);
    bool takes_path;
} targets[] = {
    {"tensorboard:", export_tensorboard, true},
    {"mlflow:", export_mlflow, false},
    {"clearml:", export_clearml, true},
};

/* Those that people compare runs by. Addresses and the places of data stay at home. */
static enum status add_job_settings(struct outgoing *run, struct error *err)
{
    static const char *const keys[] = {"rounds",      "seed",     "mode",  "sites",
                                       "per_round",   "selector", "async", "strategy",
                                       "compression", "privacy",  "sync",  "train"};
    json_t *job;
    TRY(history_read_job(run->dir, &job, err));
    json_t *chosen = json_object();
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = json_object_get(job, keys[i]);
        if (value != NULL && !json_is_null(value)) {
            json_object_set_new(chosen, keys[i], scrub_json(value));
        }
    }
    json_decref(job);
    const char *name = json_object_get(run->config, "job") == NULL ? "job" : "roundel_job";
    return json_object_set_new(run->config, name, chosen) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status note_birth(void *context, const struct past_result *result, struct error *err)
{
    (void)err;
    double *born_s = context;
    *born_s = *born_s > 0 ? *born_s : result->time_s;
    return STATUS_OK;
}

/* A run may be continued under another name. But imports of overlapping files can share a start. */
static enum status identify(struct outgoing *run, struct error *err)
{
    json_t *label = NULL;
    if (run->card.tracked) {
        TRY(label_read(run->dir, &label, err));
    }
    const char *origin = json_string_value(json_object_get(label, LABEL_ORIGIN));
    char facts[sizeof run->card.name + DOUBLE_TEXT_SIZE] = "";
    char number[DOUBLE_TEXT_SIZE];
    text_append(facts, sizeof facts, "%s %s", text_from_double(run->born_s, number),
                origin != NULL ? origin : "");
    json_decref(label);
    struct digest digest = digest_of(facts, strlen(facts));
    digest_format(&digest, run->id);
    return STATUS_OK;
}

static enum status read_run(struct outgoing *run, struct error *err)
{
    TRY(run_card_read(run->dir, &run->card, err));
    TRY(run_record_read(run->dir, &run->record, err));
    run->config = json_incref(run->card.config);
    if (run->card.tracked) {
        run->born_s = run->card.started_s;
    } else {
        TRY(history_results(run->dir, 1, 1, note_birth, &run->born_s, err));
        if (run->born_s == 0) {
            return FAIL(err, STATUS_INVALID, "%s has no round yet; export it after its first",
                        run->dir);
        }
        TRY(add_job_settings(run, err));
    }
    return identify(run, err);
}

/* A path that is not there yet goes by the nearest folder above it that is. */
static enum status check_outside(const char *dir, const char *path, struct error *err)
{
    char root[PATH_MAX];
    char real[PATH_MAX];
    char nearest[PATH_MAX];
    if (path[0] == '\0' || realpath(dir, root) == NULL) {
        return STATUS_OK;
    }
    text_copy(nearest, sizeof nearest, path);
    while (realpath(nearest, real) == NULL) {
        char parent[PATH_MAX];
        path_parent(parent, nearest);
        if (strcmp(parent, nearest) == 0) {
            return STATUS_OK;
        }
        text_copy(nearest, sizeof nearest, parent);
    }
    text_append(root, sizeof root, "/");
    text_append(real, sizeof real, "/");
    return text_starts_with(real, root)
               ? FAIL(err, STATUS_INVALID,
                      "%s is in the run's own folder, which an export does not change; name a "
                      "place outside it",
                      path)
               : STATUS_OK;
}

enum status exchange_export(const char *dir, const char *target, const struct logger *notes,
                            struct exchange_outcome *out, struct error *err)
{
    size_t kind = 0;
    while (kind < COUNT_OF(targets) && !text_starts_with(target, targets[kind].prefix)) {
        kind++;
    }
    if (kind == COUNT_OF(targets)) {
        /* It is not quoted, since it may be a URL with a password. */
        return FAIL(err, STATUS_INVALID,
                    "unknown target; give tensorboard:FOLDER, mlflow:URL or clearml:FILE.zip");
    }
    *out = (struct exchange_outcome){0};
    struct outgoing run = {.dir = dir, .notes = notes, .outcome = out};
    const char *where = target + strlen(targets[kind].prefix);
    enum status status = read_run(&run, err);
    if (status == STATUS_OK && targets[kind].takes_path) {
        status = check_outside(dir, where, err);
    }
    if (status == STATUS_OK) {
        status = targets[kind].write(&run, where, err);
    }
    if (status == STATUS_OK) {
        omissions_tell(&run.omissions, notes);
    }
    json_decref(run.config);
    json_decref(run.record);
    run_card_clear(&run.card);
    return status;
}
