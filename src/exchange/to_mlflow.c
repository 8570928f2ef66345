/* A tag finds the run again on the server, and a ledger among its artifacts says how far earlier
 * exports got. Unless the last one came to its end, the server may have more than that, and is
 * asked for its points. A file that is sent again only replaces itself. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "base/text.h"
#include "exchange/mlflow_points.h"
#include "exchange/outgoing.h"
#include "net/dial.h"
#include "track/journal.h"
#include "track/series.h"

#define ID_TAG "roundel.id"
#define PROGRESS_TAG "roundel.export"
#define COMPLETE "complete"
#define LEDGER "roundel-export.json"
#define SERVED "mlflow-artifacts:/"

/* MLflow's limits. So few params that a batch stays under its megabyte whatever they hold. */
enum { BATCH_METRICS = 1000, BATCH_PARAMS = 25, VALUE_BYTES = 6000 };
enum { SAVE_EVERY_MS = 10000 };

struct delivery {
    struct outgoing *run;
    struct mlflow *server;
    json_t *remote;            /* The run as the server gave it. */
    const char *id;            /* These two point into it. */
    const char *root;          /* NULL if the server takes no files. */
    json_t *earlier;           /* The series of the ledger as it was found. */
    json_t *series;            /* As outgoing_note has them, including `batch`. */
    json_t *files;             /* From a name to a text that changes with the file. */
    struct mlflow_points held; /* Empty if the ledger says all. */
    json_t *batch;
    int64_t saved_at_ms;
    FILE *console;
    struct hasher *console_hasher;
};

static const char *text_at(const json_t *json, const char *outer, const char *inner)
{
    return json_string_value(json_object_get(json_object_get(json, outer), inner));
}

static enum status fail_strange(const struct delivery *delivery, struct error *err)
{
    return FAIL(err, STATUS_FAILED, "%s does not answer as MLflow does; check the address",
                mlflow_url(delivery->server));
}

/* `*out` has "experiment_id". */
static enum status find_experiment(struct delivery *delivery, json_t **out, struct error *err)
{
    const char *name = dial_variable("MLFLOW_EXPERIMENT_NAME");
    const char *project = delivery->run->card.project;
    name = name != NULL ? name : project[0] != '\0' ? project : "Default";
    if (!text_is_utf8(name, strlen(name))) {
        return FAIL(err, STATUS_INVALID, "MLFLOW_EXPERIMENT_NAME is not UTF-8; set it again");
    }
    for (bool raced = false;; raced = true) {
        json_t *answer;
        const struct mlflow_parameter query[] = {{"experiment_name", name}, {NULL, NULL}};
        enum status status =
            mlflow_get(delivery->server, "experiments/get-by-name", query, &answer, err);
        if (status == STATUS_OK) {
            *out = json_incref(json_object_get(answer, "experiment"));
            json_decref(answer);
        }
        if (status != STATUS_NOT_FOUND || raced) {
            return status;
        }
        status = mlflow_post(delivery->server, "experiments/create",
                             json_pack("{ss}", "name", name), MLFLOW_REPEATABLE, out, err);
        if (status != STATUS_BUSY) {
            return status;
        }
    }
}

static enum status find_run(struct delivery *delivery, const char *experiment, struct error *err)
{
    const struct outgoing *run = delivery->run;
    json_t *answer;
    TRY(mlflow_post(delivery->server, "runs/search",
                    json_pack("{s[s] ss++ si}", "experiment_ids", experiment, "filter",
                              "tags.`" ID_TAG "` = '", run->id, "'", "max_results", 1),
                    MLFLOW_REPEATABLE, &answer, err));
    delivery->remote = json_incref(json_array_get(json_object_get(answer, "runs"), 0));
    json_decref(answer);
    if (delivery->remote == NULL) {
        /* If the answer is lost, the next export finds the run by its tag. */
        TRY(mlflow_post(delivery->server, "runs/create",
                        json_pack("{ss ss sI s[{ss ss}]}", "experiment_id", experiment, "run_name",
                                  run->card.name, "start_time",
                                  (json_int_t)outgoing_milliseconds(run->card.started_s), "tags",
                                  "key", ID_TAG, "value", run->id),
                        MLFLOW_ONCE, &answer, err));
        delivery->remote = json_incref(json_object_get(answer, "run"));
        json_decref(answer);
    }
    const char *uri = text_at(delivery->remote, "info", "artifact_uri");
    if (uri != NULL && text_starts_with(uri, SERVED) && uri[strlen(SERVED)] != '/') {
        delivery->root = uri + strlen(SERVED);
    }
    delivery->id = text_at(delivery->remote, "info", "run_id");
    if (delivery->id == NULL) {
        return fail_strange(delivery, err);
    }
    struct error place;
    error_format(&place, "%s/#/experiments/%s/runs/%s", mlflow_url(delivery->server), experiment,
                 delivery->id);
    text_copy(run->outcome->place, sizeof run->outcome->place, place.message);
    return STATUS_OK;
}

/* `field` is "metrics", "params" or "tags". */
static enum status send_batch(struct delivery *delivery, const char *field, struct error *err)
{
    if (json_array_size(delivery->batch) > 0) {
        TRY(mlflow_post(delivery->server, "runs/log-batch",
                        json_pack("{ss sO}", "run_id", delivery->id, field, delivery->batch),
                        strcmp(field, "metrics") == 0 ? MLFLOW_ONCE : MLFLOW_REPEATABLE, NULL,
                        err));
    }
    json_array_clear(delivery->batch);
    return STATUS_OK;
}

static enum status add_pair(struct delivery *delivery, const char *field, const char *key,
                            const char *value, struct error *err)
{
    if (json_array_append_new(delivery->batch, json_pack("{ss ss}", "key", key, "value", value))) {
        return FAIL_MEMORY(err);
    }
    return json_array_size(delivery->batch) < BATCH_PARAMS ? STATUS_OK
                                                           : send_batch(delivery, field, err);
}

/* Of the run as it was found. `field` is "params" or "tags". NULL if it had none. */
static const char *remote_value(const struct delivery *delivery, const char *field, const char *key)
{
    const json_t *pairs = json_object_get(json_object_get(delivery->remote, "data"), field);
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const char *its_key = "";
        const char *value = "";
        (void)json_unpack(json_array_get(pairs, i), "{ss s?s}", "key", &its_key, "value", &value);
        if (strcmp(its_key, key) == 0) {
            return value;
        }
    }
    return NULL;
}

static enum status send_param(struct delivery *delivery, const char *key, const json_t *setting,
                              struct error *err)
{
    char value[VALUE_BYTES + 1];
    char *text = outgoing_text(setting);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    if (strlen(text) > VALUE_BYTES) {
        omissions_add(&delivery->run->omissions, "ending", key,
                      "MLflow keeps only 6,000 bytes of a parameter");
    }
    text_copy(value, sizeof value, text);
    free(text);
    const char *had = remote_value(delivery, "params", key);
    if (had != NULL && strcmp(had, value) != 0) {
        omissions_add(&delivery->run->omissions, "changed setting", key,
                      "MLflow keeps a parameter's first value");
    }
    return had == NULL ? add_pair(delivery, "params", key, value, err) : STATUS_OK;
}

static enum status send_params(struct delivery *delivery, struct error *err)
{
    json_t *settings;
    TRY(outgoing_settings(delivery->run, '.', &settings, err));
    json_t *taken = json_object();
    enum status status = STATUS_OK;
    const char *name;
    json_t *value;
    json_object_foreach (settings, name, value) {
        char key[OUTGOING_NAME_SIZE];
        text_copy(key, sizeof key, name);
        status =
            status == STATUS_OK ? outgoing_claim(taken, mlflow_mend_key, name, key, err) : status;
        status = status == STATUS_OK ? send_param(delivery, key, value, err) : status;
    }
    json_decref(taken);
    json_decref(settings);
    return status == STATUS_OK ? send_batch(delivery, "params", err) : status;
}

static enum status send_tags(struct delivery *delivery, struct error *err)
{
    const struct outgoing *run = delivery->run;
    json_t *taken = json_object();
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < json_array_size(run->card.tags); i++) {
        const char *tag = json_string_value(json_array_get(run->card.tags, i));
        char key[OUTGOING_NAME_SIZE] = "";
        text_append(key, sizeof key, "tag.%s", tag);
        status = outgoing_claim(taken, mlflow_mend_key, tag, key, err);
        status = status == STATUS_OK ? add_pair(delivery, "tags", key, tag, err) : status;
    }
    json_decref(taken);
    TRY(status);
    const char *commit = text_at(run->record, "git", "commit");
    if (commit != NULL) {
        TRY(add_pair(delivery, "tags", "mlflow.source.git.commit", commit, err));
    }
    TRY(add_pair(delivery, "tags", PROGRESS_TAG, "unfinished", err));
    return send_batch(delivery, "tags", err);
}

static enum status upload_json(struct delivery *delivery, const char *name, const json_t *json,
                               struct error *err)
{
    char *text = json_print(json, JSON_COMPACT);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    struct mlflow_artifact artifact = {delivery->root, name};
    enum status status = mlflow_upload(delivery->server, artifact, text, -1, strlen(text), err);
    free(text);
    return status;
}

/* It must not get ahead of the server. */
static enum status save_ledger(struct delivery *delivery, struct error *err)
{
    TRY(send_batch(delivery, "metrics", err));
    json_t *ledger = json_pack("{sO sO}", "series", delivery->series, "files", delivery->files);
    enum status status =
        delivery->root != NULL ? upload_json(delivery, LEDGER, ledger, err) : STATUS_OK;
    json_decref(ledger);
    delivery->saved_at_ms = clock_now_ms();
    return status;
}

static enum status fetch_points(struct delivery *delivery, struct error *err)
{
    log_write(delivery->run->notes, LOG_INFO, NULL, "asking the server which points it has");
    return mlflow_points_fetch(&delivery->held, delivery->server, delivery->id, err);
}

/* Some servers answer HTTP 500 for a missing file, so the ledger is made before the tag that tells
 * of it. */
static enum status read_ledger(struct delivery *delivery, struct error *err)
{
    const char *progress = remote_value(delivery, "tags", PROGRESS_TAG);
    if (progress == NULL) {
        return save_ledger(delivery, err);
    }
    json_t *ledger = NULL;
    if (delivery->root != NULL) {
        enum status status = mlflow_download(
            delivery->server, (struct mlflow_artifact){delivery->root, LEDGER}, &ledger, err);
        if (status != STATUS_OK && status != STATUS_NOT_FOUND && status != STATUS_FAILED) {
            return status;
        }
    }
    bool sound = json_object_update(delivery->earlier, json_object_get(ledger, "series")) == 0;
    json_object_update(delivery->files, json_object_get(ledger, "files"));
    json_decref(ledger);
    if (json_object_update(delivery->series, delivery->earlier) != 0) {
        return FAIL_MEMORY(err);
    }
    return sound && strcmp(progress, COMPLETE) == 0 ? STATUS_OK : fetch_points(delivery, err);
}

static enum status count_sent(struct delivery *delivery, struct error *err)
{
    delivery->run->outcome->written++;
    if (clock_now_ms() < delivery->saved_at_ms + SAVE_EVERY_MS) {
        return STATUS_OK;
    }
    TRY(save_ledger(delivery, err));
    log_write(delivery->run->notes, LOG_INFO, NULL, "%" PRIu64 " sent so far",
              delivery->run->outcome->written);
    return STATUS_OK;
}

static bool takes_files(struct delivery *delivery, const char *name)
{
    if (delivery->root == NULL) {
        omissions_add(&delivery->run->omissions, "file", name,
                      "the server does not keep this experiment's artifacts itself; see its "
                      "--serve-artifacts");
    }
    return delivery->root != NULL;
}

static enum status send_item(struct delivery *delivery, const struct outgoing_value *value,
                             struct error *err)
{
    enum value_kind kind = value->key->kind;
    const char *image =
        kind == VALUE_IMAGE ? image_type(value->item.bytes, value->item.size) : NULL;
    const char *ending = image != NULL ? strchr(image, '/') + 1 : "json";
    char name[OUTGOING_NAME_SIZE + 80];
    (void)snprintf(name, sizeof name, "%ss/%s/%06" PRIu64 "-step-%" PRId64 ".%s",
                   value_kind_name(kind), value->name, value->index, value->point.step,
                   kind == VALUE_TEXT ? "txt" : ending);
    return mlflow_upload(delivery->server, (struct mlflow_artifact){delivery->root, name},
                         value->item.bytes, -1, value->item.size, err);
}

static enum status send_value(void *context, const struct outgoing_value *value, struct error *err)
{
    struct delivery *delivery = context;
    const struct point *point = &value->point;
    if (value->key->kind == VALUE_SCALAR) {
        char text[DOUBLE_TEXT_SIZE];
        json_t *number = isfinite(point->value) ? json_real(point->value)
                                                : json_string(text_from_double(point->value, text));
        json_t *metric = json_pack("{ss so sI sI}", "key", value->name, "value", number,
                                   "timestamp", (json_int_t)outgoing_milliseconds(point->time_s),
                                   "step", (json_int_t)point->step);
        if (metric != NULL && mlflow_points_have(&delivery->held, metric)) {
            json_decref(metric);
            delivery->run->outcome->present++;
            return outgoing_note(delivery->series, value->name, point, err);
        }
        if (json_array_append_new(delivery->batch, metric) != 0) {
            return FAIL_MEMORY(err);
        }
    } else if (takes_files(delivery, value->name)) {
        TRY(send_item(delivery, value, err));
    } else {
        return STATUS_OK;
    }
    if (json_array_size(delivery->batch) == BATCH_METRICS) {
        TRY(send_batch(delivery, "metrics", err));
    }
    TRY(outgoing_note(delivery->series, value->name, point, err));
    return count_sent(delivery, err);
}

static enum status send_values(struct delivery *delivery, struct error *err)
{
    struct outgoing *run = delivery->run;
    struct outgoing_visitor visitor = {mlflow_mend_key, send_value, delivery, delivery->earlier,
                                       NULL};
    enum status status = outgoing_values(run, &visitor, err);
    if (status != STATUS_MISMATCH) {
        return status;
    }
    log_write(run->notes, LOG_WARNING, NULL,
              "%s, and MLflow cannot take values back; to be rid of them, delete the run there and "
              "export again",
              err->message);
    json_object_clear(delivery->earlier);
    json_object_clear(delivery->series);
    json_array_clear(delivery->batch);
    run->outcome->written = run->outcome->present = 0;
    TRY(fetch_points(delivery, err));
    return outgoing_values(run, &visitor, err);
}

/* Sends `bytes`, or else the file, unless the server has the version `mark`. */
static enum status send_version(struct delivery *delivery, const struct outgoing_file *file,
                                const void *bytes, const char *mark, struct error *err)
{
    const char *had = json_string_value(json_object_get(delivery->files, file->name));
    if (had != NULL && strcmp(had, mark) == 0) {
        delivery->run->outcome->present++;
    } else if (takes_files(delivery, file->name)) {
        TRY(mlflow_upload(delivery->server, (struct mlflow_artifact){delivery->root, file->name},
                          bytes, file->fd, file->size, err));
        if (json_object_set_new(delivery->files, file->name, json_string(mark)) != 0) {
            return FAIL_MEMORY(err);
        }
        return count_sent(delivery, err);
    }
    return STATUS_OK;
}

static enum status send_file(void *delivery, const struct outgoing_file *file, struct error *err)
{
    char name[OUTGOING_NAME_SIZE + 16];
    char mark[64];
    struct outgoing_file placed = *file;
    placed.name = name;
    (void)snprintf(name, sizeof name, "artifacts/%s", file->name);
    (void)snprintf(mark, sizeof mark, "%" PRIu64 " %.6f", file->size, file->changed_s);
    return send_version(delivery, &placed, NULL, mark, err);
}

static enum status send_record(struct delivery *delivery, struct error *err)
{
    char *text = json_print(delivery->run->record, JSON_INDENT(1));
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    char mark[DIGEST_TEXT_SIZE];
    struct outgoing_file file = {.name = "record.json", .size = strlen(text)};
    struct digest digest = digest_of(text, file.size);
    enum status status = send_version(delivery, &file, text, digest_format(&digest, mark), err);
    free(text);
    return status;
}

static enum status keep_line(void *context, const struct journal_line *line, struct error *err)
{
    (void)err;
    struct delivery *delivery = context;
    hasher_add(delivery->console_hasher, line->text, strlen(line->text) + 1);
    if (line->site != NULL) {
        (void)fprintf(delivery->console, "%s: ", line->site);
    }
    (void)fprintf(delivery->console, "%s\n", line->text);
    return STATUS_OK;
}

static enum status send_console(struct delivery *delivery, struct error *err)
{
    const char *scratch = dial_variable("TMPDIR") != NULL ? dial_variable("TMPDIR") : P_tmpdir;
    TRY(outgoing_scratch(scratch, &delivery->console, err));
    TRY(journal_read(delivery->run->dir, keep_line, delivery, err));
    if (fflush(delivery->console) != 0 || ferror(delivery->console)) {
        return FAIL_ERRNO(err, "cannot write in %s", scratch);
    }
    char mark[DIGEST_TEXT_SIZE];
    struct digest digest = hasher_digest(delivery->console_hasher);
    struct outgoing_file file = {"console.log", fileno(delivery->console),
                                 (uint64_t)ftello(delivery->console), 0};
    return file.size > 0 ? send_version(delivery, &file, NULL, digest_format(&digest, mark), err)
                         : STATUS_OK;
}

static enum status send_state(struct delivery *delivery, struct error *err)
{
    static const char *const states[] = {
        [RUN_WAITING] = "RUNNING", [RUN_RUNNING] = "RUNNING", [RUN_FINISHED] = "FINISHED",
        [RUN_STOPPED] = "KILLED",  [RUN_FAILED] = "FAILED",   [RUN_INTERRUPTED] = "KILLED"};
    const struct run_card *card = &delivery->run->card;
    json_t *end =
        card->state >= RUN_FINISHED ? json_integer(outgoing_milliseconds(card->updated_s)) : NULL;
    return mlflow_post(delivery->server, "runs/update",
                       json_pack("{ss ss so*}", "run_id", delivery->id, "status",
                                 states[card->state], "end_time", end),
                       MLFLOW_REPEATABLE, NULL, err);
}

/* As when an older copy of the run is exported. The newer must then not trust the ledger. */
static bool server_has_more(const struct delivery *delivery)
{
    const char *key;
    json_t *count;
    json_object_foreach (delivery->held.counts, key, count) {
        if ((uint64_t)json_integer_value(count) > outgoing_noted(delivery->series, key)) {
            return true;
        }
    }
    return false;
}

static enum status deliver(struct delivery *delivery, struct error *err)
{
    json_t *experiment = NULL;
    TRY(find_experiment(delivery, &experiment, err));
    const char *id = json_string_value(json_object_get(experiment, "experiment_id"));
    enum status status = id != NULL ? find_run(delivery, id, err) : fail_strange(delivery, err);
    json_decref(experiment);
    TRY(status);
    TRY(send_params(delivery, err));
    TRY(read_ledger(delivery, err));
    TRY(send_tags(delivery, err));
    TRY(send_values(delivery, err));
    TRY(send_batch(delivery, "metrics", err));
    TRY(outgoing_files(delivery->run, mlflow_mend_key, send_file, delivery, err));
    if (json_object_size(delivery->run->record) > 0) {
        TRY(send_record(delivery, err));
    }
    TRY(send_console(delivery, err));
    TRY(save_ledger(delivery, err));
    TRY(send_state(delivery, err));
    TRY(add_pair(delivery, "tags", PROGRESS_TAG, server_has_more(delivery) ? "ahead" : COMPLETE,
                 err));
    return send_batch(delivery, "tags", err);
}

/* Two at once would both send what the server lacks. The run's owner locks a file, not this. */
static enum status deliver_alone(struct delivery *delivery, struct error *err)
{
    const char *dir = delivery->run->dir;
    int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot read %s", dir);
    }
    enum status status =
        flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK
            ? deliver(delivery, err)
            : FAIL(err, STATUS_BUSY, "another export is sending %s to MLflow; let it end first",
                   dir);
    close(fd);
    return status;
}

enum status export_mlflow(struct outgoing *run, const char *url, struct error *err)
{
    struct delivery delivery = {.run = run,
                                .earlier = json_object(),
                                .series = json_object(),
                                .files = json_object(),
                                .batch = json_array(),
                                .saved_at_ms = clock_now_ms(),
                                .console_hasher = hasher_create()};
    enum status status = delivery.console_hasher != NULL
                             ? mlflow_open(url, run->notes, &delivery.server, err)
                             : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        status = deliver_alone(&delivery, err);
    }
    if (delivery.console != NULL) {
        (void)fclose(delivery.console);
    }
    hasher_destroy(delivery.console_hasher);
    mlflow_close(delivery.server);
    json_decref(delivery.remote);
    json_decref(delivery.earlier);
    json_decref(delivery.series);
    json_decref(delivery.files);
    json_decref(delivery.batch);
    mlflow_points_clear(&delivery.held);
    return status;
}
