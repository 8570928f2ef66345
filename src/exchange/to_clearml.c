/* The zip that ClearML's offline mode would have written. It is made anew each time, and takes the
 * place of the old one only when it is whole. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "base/file.h"
#include "base/json_text.h"
#include "exchange/clearml.h"
#include "exchange/outgoing.h"
#include "track/journal.h"
#include "track/series.h"

/* ClearML takes it off the front of each artifact's address. */
#define OFFLINE_FOLDER "/roundel"

/* A line is one request to ClearML's server. */
enum { LINE_EVENTS = 500, LINE_BYTES = 1 << 20, COPY_BYTES = 1 << 16 };

/* libzip reads its members only at the end, so they wait in files without names. */
enum { SPOOL_METRICS, SPOOL_LOG, SPOOL_REST, SPOOLS };

struct spool {
    FILE *file;
    size_t line_events;
    size_t line_bytes;
};

struct session {
    struct outgoing *run;
    const char *path;
    char id[DIGEST_TEXT_SIZE + 16];
    zip_t *zip;
    struct spool spools[SPOOLS];
    json_t *artifacts;
    uint64_t file_count;
};

static enum status fail_zip(const struct session *session, struct error *err)
{
    return FAIL(err, STATUS_FAILED, "cannot write %s: %s; check the folder and its free space",
                session->path, zip_strerror(session->zip));
}

/* The member is what `spool` has gained since `start`. */
static enum status add_member(struct session *session, const char *name, FILE *spool, off_t start,
                              bool packs, struct error *err)
{
    if (fflush(spool) != 0 || ferror(spool)) {
        return FAIL_ERRNO(err, "cannot write %s", session->path);
    }
    char path[32];
    off_t size = ftello(spool) - start;
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(spool));
    zip_source_t *source = size > 0 ? zip_source_file(session->zip, path, (uint64_t)start, size)
                                    : zip_source_buffer(session->zip, NULL, 0, 0);
    zip_int64_t index =
        source != NULL ? zip_file_add(session->zip, name, source, ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0) {
        zip_source_free(source);
        return fail_zip(session, err);
    }
    return zip_set_file_compression(session->zip, (uint64_t)index,
                                    packs ? ZIP_CM_DEFLATE : ZIP_CM_STORE, packs ? 1 : 0) == 0
               ? STATUS_OK
               : fail_zip(session, err);
}

static enum status add_bytes(struct session *session, const char *name, struct piece bytes,
                             struct error *err)
{
    FILE *spool = session->spools[SPOOL_REST].file;
    off_t start = ftello(spool);
    (void)fwrite(bytes.bytes, 1, bytes.size, spool);
    return add_member(session, name, spool, start, false, err);
}

static void end_line(struct spool *spool)
{
    if (spool->line_events > 0) {
        (void)fputs("]\n", spool->file);
    }
    spool->line_events = spool->line_bytes = 0;
}

/* Releases `event`, to which it adds what all events have. ASCII reads the same in any locale. */
static enum status add_event(struct session *session, struct spool *spool, const char *type,
                             double time_s, json_t *event, struct error *err)
{
    json_t *common = json_pack("{ss ss sI}", "type", type, "task", session->id, "timestamp",
                               (json_int_t)outgoing_milliseconds(time_s));
    char *text = json_object_update_new(event, common) == 0
                     ? json_print(event, JSON_COMPACT | JSON_ENSURE_ASCII)
                     : NULL;
    json_decref(event);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    (void)fprintf(spool->file, "%c%s", spool->line_events++ == 0 ? '[' : ',', text);
    spool->line_bytes += strlen(text);
    free(text);
    if (spool->line_events == LINE_EVENTS || spool->line_bytes >= LINE_BYTES) {
        end_line(spool);
    }
    session->run->outcome->written++;
    return ferror(spool->file) ? FAIL_ERRNO(err, "cannot write %s", session->path) : STATUS_OK;
}

/* A chart has a title, and a variant for each line: a site, or what follows the last slash. */
static enum status add_charted(struct session *session, const struct outgoing_value *value,
                               const char *type, json_t *event, struct error *err)
{
    const struct series_key *key = value->key;
    char title[OUTGOING_NAME_SIZE];
    char variant[OUTGOING_NAME_SIZE] = "";
    text_copy(title, sizeof title, key->name);
    char *slash = strrchr(title, '/');
    if (key->site != NULL) {
        text_append(variant, sizeof variant, "%s/%s", key->by_round ? "rounds" : "sites",
                    key->site);
    } else if (slash != NULL && slash > title && slash[1] != '\0') {
        *slash = '\0';
        text_copy(variant, sizeof variant, slash + 1);
    }
    if (variant[0] == '\0' || strcmp(title, variant) == 0) {
        text_copy(title, sizeof title, key->name);
        text_copy(variant, sizeof variant, key->name);
    }
    if (json_object_update_new(event, json_pack("{ss ss sI}", "metric", title, "variant", variant,
                                                "iter", (json_int_t)value->point.step)) != 0) {
        json_decref(event);
        return FAIL_MEMORY(err);
    }
    return add_event(session, &session->spools[SPOOL_METRICS], type, value->point.time_s, event,
                     err);
}

/* Files are numbered, so no name of a user's becomes a folder where the zip is unpacked. */
static void name_member(struct session *session, const char *name, char out[PATH_MAX])
{
    const char *slash = strrchr(name, '/');
    (void)snprintf(out, PATH_MAX, OFFLINE_FOLDER "/data/roundel/run.%s/%" PRIu64 "/%s", session->id,
                   session->file_count++, slash != NULL ? slash + 1 : name);
    for (char *at = out; (at = strchr(at, '\\')) != NULL;) {
        *at = '_';
    }
}

static enum status add_image(struct session *session, const struct outgoing_value *value,
                             struct error *err)
{
    const char *type = image_type(value->item.bytes, value->item.size);
    char name[16] = "";
    char url[PATH_MAX];
    text_append(name, sizeof name, "image.%s", type != NULL ? strchr(type, '/') + 1 : "png");
    name_member(session, name, url);
    TRY(add_bytes(session, url + sizeof OFFLINE_FOLDER, value->item, err));
    return add_charted(session, value, CLEARML_IMAGE,
                       json_pack("{ss ss}", "url", url, "key", url + sizeof OFFLINE_FOLDER "/data"),
                       err);
}

static json_t *plot_histogram(const json_t *histogram)
{
    const json_t *edges = json_object_get(histogram, "edges");
    json_t *middles = json_array();
    for (size_t i = 1; i < json_array_size(edges); i++) {
        double middle = json_number_value(json_array_get(edges, i - 1)) / 2 +
                        json_number_value(json_array_get(edges, i)) / 2;
        json_array_append_new(middles, json_real(middle));
    }
    return json_pack("{ss so sO}", "type", "bar", "x", middles, "y",
                     json_object_get(histogram, "counts"));
}

/* Plotly has a table by columns. */
static json_t *plot_table(const json_t *table)
{
    json_t *names = json_object_get(table, "columns");
    return json_pack("{ss s{sO} s{so}}", "type", "table", "header", "values", names, "cells",
                     "values",
                     clearml_transpose(json_object_get(table, "rows"), json_array_size(names)));
}

static enum status add_plot(struct session *session, const struct outgoing_value *value,
                            struct error *err)
{
    json_t *item = json_parse_lenient(value->item.bytes, value->item.size);
    json_t *trace = (value->key->kind == VALUE_TABLE ? plot_table : plot_histogram)(item);
    json_t *plot = json_pack("{s[o] s{ss}}", "data", trace, "layout", "title", value->name);
    char *text = json_print(plot, JSON_COMPACT);
    json_t *event = json_pack("{ss}", "plot_str", text);
    json_decref(item);
    json_decref(plot);
    free(text);
    return add_charted(session, value, CLEARML_PLOT, event, err);
}

/* Releases `message`. */
static enum status add_message(struct session *session, const struct journal_line *line,
                               json_t *message, struct error *err)
{
    static const char *const levels[] = {
        [LOG_INFO] = "info", [LOG_WARNING] = "warning", [LOG_ERROR] = "error"};
    return add_event(session, &session->spools[SPOOL_LOG], CLEARML_LOG, line->time_s,
                     json_pack("{ss ss so}", "level", levels[line->level], "worker",
                               line->site != NULL ? line->site : "roundel", "msg", message),
                     err);
}

static enum status add_line(void *session, const struct journal_line *line, struct error *err)
{
    char text[LIMIT_LOG_LINE_BYTES];
    text_clean(text, sizeof text, line->text);
    return add_message(session, line, json_string(text), err);
}

static enum status add_value(void *context, const struct outgoing_value *value, struct error *err)
{
    struct session *session = context;
    const struct point *point = &value->point;
    switch (value->key->kind) {
    case VALUE_SCALAR:
        if (!isfinite(point->value)) {
            omissions_add(&session->run->omissions, "non-finite value", value->name,
                          "ClearML would show 0");
            return STATUS_OK;
        }
        return add_charted(session, value, CLEARML_SCALAR, json_pack("{sf}", "value", point->value),
                           err);
    case VALUE_TEXT:
        return add_message(session,
                           &(struct journal_line){.time_s = point->time_s, .level = LOG_INFO},
                           json_sprintf("%s, step %" PRId64 ": %s", value->name, point->step,
                                        (const char *)value->item.bytes),
                           err);
    case VALUE_IMAGE:
        return add_image(session, value, err);
    default:
        return add_plot(session, value, err);
    }
}

static enum status copy_file(const struct outgoing_file *file, FILE *out, char out_hash[65],
                             struct error *err)
{
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    enum status status = hasher != NULL && EVP_DigestInit_ex(hasher, EVP_sha256(), NULL) == 1
                             ? STATUS_OK
                             : FAIL_MEMORY(err);
    uint8_t bytes[COPY_BYTES];
    for (uint64_t at = 0; status == STATUS_OK && at < file->size && !ferror(out);
         at += COPY_BYTES) {
        size_t size = file->size - at < COPY_BYTES ? (size_t)(file->size - at) : COPY_BYTES;
        status = file_read_at(file->fd, file->name, at, bytes, size, err);
        if (status == STATUS_OK) {
            EVP_DigestUpdate(hasher, bytes, size);
            (void)fwrite(bytes, 1, size, out);
        }
    }
    if (status == STATUS_OK) {
        EVP_DigestFinal_ex(hasher, bytes, NULL);
        hex_format(bytes, 32, out_hash);
    }
    EVP_MD_CTX_free(hasher);
    return status;
}

static enum status add_file(void *context, const struct outgoing_file *file, struct error *err)
{
    struct session *session = context;
    FILE *spool = session->spools[SPOOL_REST].file;
    off_t start = ftello(spool);
    char hash[65];
    char uri[PATH_MAX];
    name_member(session, file->name, uri);
    TRY(copy_file(file, spool, hash, err));
    TRY(add_member(session, uri + sizeof OFFLINE_FOLDER, spool, start, false, err));
    json_t *artifact =
        json_pack("{ss ss ss ss ss sI sI}", "key", file->name, "type", "custom", "mode", "output",
                  "uri", uri, "hash", hash, "content_size", (json_int_t)file->size, "timestamp",
                  (json_int_t)outgoing_milliseconds(file->changed_s) / 1000);
    session->run->outcome->written++;
    return json_array_append_new(session->artifacts, artifact) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

static json_t *describe_setting(const char *name, const json_t *value)
{
    static const char *const types[JSON_NULL + 1] = {
        [JSON_STRING] = "str", [JSON_INTEGER] = "int", [JSON_REAL] = "float",
        [JSON_TRUE] = "bool",  [JSON_FALSE] = "bool",  [JSON_ARRAY] = "list"};
    char *text = json_is_null(value) ? strdup("") : outgoing_text(value);
    const char *spelling = json_is_true(value) ? "True" : json_is_false(value) ? "False" : text;
    json_t *setting = json_pack("{ss ss ss ss*}", "section", CLEARML_SECTION, "name", name, "value",
                                spelling, "type", types[json_typeof(value)]);
    free(text);
    return setting;
}

/* NULL if memory is short. */
static json_t *describe_script(const json_t *record)
{
    char *pip = NULL;
    size_t size;
    FILE *out = open_memstream(&pip, &size);
    if (out == NULL) {
        return NULL;
    }
    const char *name;
    json_t *version;
    json_object_foreach (json_object_get(record, "packages"), name, version) {
        if (json_is_string(version)) {
            (void)fprintf(out, "%s == %s\n", name, json_string_value(version));
        }
    }
    const json_t *git = json_object_get(record, "git");
    json_t *script =
        fclose(out) != 0
            ? NULL
            : json_pack("{sO* sO* sO* sO* s{ss}}", "repository", json_object_get(git, "remote"),
                        "branch", json_object_get(git, "branch"), "version_num",
                        json_object_get(git, "commit"), "diff", json_object_get(git, "diff"),
                        "requirements", "pip", pip);
    free(pip);
    return script;
}

static enum status add_task(struct session *session, struct error *err)
{
    struct outgoing *run = session->run;
    json_t *settings;
    TRY(outgoing_settings(run, '/', &settings, err));
    bool whole = true;
    const char *name;
    json_t *value;
    json_object_foreach (settings, name, value) {
        json_t *setting = describe_setting(name, value);
        whole = json_object_iter_set_new(settings, json_object_key_to_iter(name), setting) == 0 &&
                whole;
    }
    if (json_object_get(run->record, "command") != NULL) {
        omissions_add(&run->omissions, "record", "the command line", "ClearML has no place for it");
    }
    json_t *task =
        json_pack("{ss ss ss ss sO s{so} so s{sO} ss}", "id", session->id, "name", run->card.name,
                  "project_name", run->card.project[0] != '\0' ? run->card.project : "roundel",
                  "type", "training", "tags", run->card.tags, "hyperparams", CLEARML_SECTION,
                  settings, "script", describe_script(run->record), "execution", "artifacts",
                  session->artifacts, "offline_folder", OFFLINE_FOLDER);
    char *text = whole ? json_print(task, JSON_ENSURE_ASCII) : NULL;
    enum status status = text != NULL ? add_bytes(session, CLEARML_TASK_FILE,
                                                  (struct piece){text, strlen(text)}, err)
                                      : FAIL_MEMORY(err);
    json_decref(task);
    free(text);
    return status;
}

/* The zip's comment says whose it is. */
static enum status check_replaceable(const struct session *session, struct error *err)
{
    if (access(session->path, F_OK) != 0) {
        return STATUS_OK;
    }
    zip_t *zip = zip_open(session->path, ZIP_RDONLY, NULL);
    const char *comment = zip != NULL ? zip_get_archive_comment(zip, NULL, 0) : NULL;
    bool ours = comment != NULL && strcmp(comment, session->id) == 0;
    zip_discard(zip);
    return ours ? STATUS_OK
                : FAIL(err, STATUS_INVALID,
                       "%s exists, and is no export of this run; remove it, or name another file",
                       session->path);
}

static enum status write_session(struct session *session, struct error *err)
{
    struct outgoing *run = session->run;
    char folder[PATH_MAX];
    TRY(check_replaceable(session, err));
    path_parent(folder, session->path);
    TRY(dir_create(folder, err));
    for (size_t i = 0; i < SPOOLS; i++) {
        TRY(outgoing_scratch(folder, &session->spools[i].file, err));
    }
    session->zip = zip_open(session->path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    if (session->zip == NULL) {
        return FAIL(err, STATUS_FAILED, "cannot write %s; name another file", session->path);
    }
    TRY(journal_read(run->dir, add_line, session, err));
    TRY(outgoing_values(run, &(struct outgoing_visitor){.value = add_value, .context = session},
                        err));
    TRY(outgoing_files(run, NULL, add_file, session, err));
    TRY(add_task(session, err));
    for (size_t i = 0; i < SPOOL_REST; i++) {
        end_line(&session->spools[i]);
        TRY(add_member(session, i == SPOOL_LOG ? CLEARML_LOG_FILE : CLEARML_METRICS_FILE,
                       session->spools[i].file, 0, true, err));
    }
    if (zip_set_archive_comment(session->zip, session->id, (uint16_t)strlen(session->id)) != 0 ||
        zip_close(session->zip) != 0) {
        return fail_zip(session, err);
    }
    session->zip = NULL;
    return STATUS_OK;
}

enum status export_clearml(struct outgoing *run, const char *path, struct error *err)
{
    if (path[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "the target lacks a file; give clearml:FILE.zip");
    }
    struct session session = {.run = run, .path = path, .artifacts = json_array()};
    (void)snprintf(session.id, sizeof session.id, "offline-%s", run->id);
    enum status status = write_session(&session, err);
    zip_discard(session.zip);
    for (size_t i = 0; i < SPOOLS; i++) {
        if (session.spools[i].file != NULL) {
            (void)fclose(session.spools[i].file);
        }
    }
    json_decref(session.artifacts);
    text_clean(run->outcome->place, sizeof run->outcome->place, path);
    return status;
}
