#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "base/text.h"
#include "exchange/clearml.h"
#include "exchange/incoming.h"
#include "store/names.h"
#include "track/places.h"
#include "track/scrub.h"

#define MISSING "not in the session"

struct reading {
    struct incoming *run;
    struct clearml_files *files;
    json_t *task;
    json_t *images;    /* From a file's name to the last event that names it. */
    json_t *artifacts; /* The names that are taken. */
};

/* Holds what fits the limit, and notes whether there was more. */
struct bounded {
    struct buffer buffer;
    bool overflowed;
};

static enum status bounded_write(void *context, const void *bytes, size_t size, struct error *err)
{
    struct bounded *bounded = context;
    struct sink sink = buffer_sink(&bounded->buffer);
    bounded->overflowed |= bounded->buffer.size + size > LIMIT_IMPORT_JSON_BYTES;
    return bounded->overflowed ? STATUS_OK : sink.write(sink.context, bytes, size, err);
}

static struct mark mark_of(const json_t *event, char name[NAME_ROOM])
{
    const char *title = json_text_of(event, "metric");
    const char *variant = json_text_of(event, "variant");
    double step = json_number_value(json_object_get(event, "iter"));
    bool single = step == INT32_MIN; /* From report_single_value. */
    if (text_starts_with(title, ":monitor:")) {
        (void)snprintf(name, NAME_ROOM, USAGE_PREFIX "%s", variant);
    } else if (single || title[0] == '\0' || strcmp(title, variant) == 0) {
        text_copy(name, NAME_ROOM, variant);
    } else {
        (void)snprintf(name, NAME_ROOM, "%s%s%s", title, variant[0] != '\0' ? "/" : "", variant);
    }
    return (struct mark){.name = name,
                         .step = !single && fabs(step) < 9e18 ? (int64_t)step : 0,
                         .time_s = json_number_value(json_object_get(event, "timestamp")) / 1000};
}

/* ClearML uses a few names in turn for a series' images, so only the last event that names a file
 * still has its own picture. */
static enum status note_image(struct reading *reading, json_t *event, struct error *err)
{
    const char *key = json_text_of(event, "key");
    char name[NAME_ROOM];
    if (json_object_del(reading->images, key) == 0) {
        omissions_add(&reading->run->omissions, "image", mark_of(event, name).name,
                      "ClearML wrote a later one over it");
    }
    json_t *kept =
        json_pack("{sO* sO* sO* sO*}", "metric", json_object_get(event, "metric"), "variant",
                  json_object_get(event, "variant"), "iter", json_object_get(event, "iter"),
                  "timestamp", json_object_get(event, "timestamp"));
    if (json_object_size(reading->images) == LIMIT_IMPORT_IMAGES) {
        json_decref(kept);
        omissions_add(&reading->run->omissions, "image", key, "there are too many");
        return STATUS_OK;
    }
    return json_object_set_new(reading->images, key, kept) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status read_images(struct reading *reading, struct error *err)
{
    const char *key;
    json_t *event;
    json_object_foreach (reading->images, key, event) {
        char name[NAME_ROOM];
        char member[PATH_MAX];
        struct bounded file = {0};
        struct mark mark = mark_of(event, name);
        (void)snprintf(member, sizeof member, "data/%s", key);
        enum status status =
            clearml_read(reading->files, member, (struct sink){bounded_write, &file}, err);
        if (status == STATUS_OK && !file.overflowed) {
            incoming_item(reading->run, mark, VALUE_IMAGE,
                          (struct piece){file.buffer.bytes, file.buffer.size});
        } else {
            omissions_add(&reading->run->omissions, "image", name, MISSING ", or too large");
        }
        free(file.buffer.bytes);
        TRY(status == STATUS_NOT_FOUND ? STATUS_OK : status);
    }
    return STATUS_OK;
}

/* Bars are bins if their places are numbers that rise. The edges lie halfway between. */
static json_t *edges_between(const json_t *places)
{
    size_t count = json_array_size(places);
    json_t *edges = count > 0 ? json_array() : NULL;
    for (size_t i = 0; edges != NULL && i <= count; i++) {
        size_t left = i == 0 || count == 1 ? 0 : (i < count ? i : count - 1) - 1;
        const json_t *low = json_array_get(places, left);
        const json_t *high = json_array_get(places, count > 1 ? left + 1 : 0);
        double width = json_number_value(high) - json_number_value(low);
        double edge = json_number_value(low) + width * ((double)(i - left) - 0.5);
        if (!json_is_number(low) || !json_is_number(high) || width < 0 ||
            json_array_append_new(edges, json_real(edge)) != 0) {
            json_decref(edges);
            edges = NULL;
        }
    }
    return edges;
}

/* A header's name may be a list of one. */
static json_t *table_of(const json_t *trace)
{
    const json_t *names = json_object_get(json_object_get(trace, "header"), "values");
    const json_t *cells = json_object_get(json_object_get(trace, "cells"), "values");
    size_t height = json_array_size(json_array_get(cells, 0));
    if (height * json_array_size(cells) > LIMIT_IMPORT_CELLS) {
        return NULL;
    }
    json_t *columns = json_array();
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_t *name = json_array_get(names, i);
        name = json_is_array(name) ? json_array_get(name, 0) : name;
        char *text = json_is_string(name) ? NULL : json_print_short(name, JSON_ENCODE_ANY);
        json_array_append_new(columns, text != NULL ? json_string(text) : json_incref(name));
        free(text);
    }
    return json_pack("{so so}", "columns", columns, "rows", clearml_transpose(cells, height));
}

static enum status read_plot(struct incoming *run, struct mark mark, const char *text,
                             struct error *err)
{
    json_t *plot = json_parse_lenient(text, strlen(text));
    const json_t *traces = json_object_get(plot, "data");
    const json_t *trace = json_array_size(traces) == 1 ? json_array_get(traces, 0) : NULL;
    bool is_table = strcmp(json_text_of(trace, "type"), "table") == 0;
    json_t *item = is_table ? table_of(trace) : NULL;
    if (strcmp(json_text_of(trace, "type"), "bar") == 0) {
        item = json_pack("{so sO si}", "edges", edges_between(json_object_get(trace, "x")),
                         "counts", json_object_get(trace, "y"), "non_finite", 0);
    }
    json_decref(plot);
    if (item == NULL) {
        omissions_add(&run->omissions, "plot", mark.name, "neither a table nor one histogram");
        return STATUS_OK;
    }
    return incoming_json(run, mark, is_table ? VALUE_TABLE : VALUE_HISTOGRAM, item, err);
}

static enum status read_event(struct reading *reading, json_t *event, struct error *err)
{
    struct incoming *run = reading->run;
    char name[NAME_ROOM];
    struct mark mark = mark_of(event, name);
    const char *type = json_text_of(event, "type");
    const json_t *value = json_object_get(event, "value");
    if (strcmp(type, CLEARML_LOG) == 0) {
        const char *level = json_text_of(event, "level");
        bool error = strcmp(level, "error") == 0 || strcmp(level, "critical") == 0;
        const char *text = json_text_of(event, "msg");
        return incoming_output(run, mark.time_s,
                               error                            ? LOG_ERROR
                               : strncmp(level, "warn", 4) == 0 ? LOG_WARNING
                                                                : LOG_INFO,
                               (struct piece){text, strlen(text)}, err);
    }
    if (strcmp(json_text_of(event, "task"), json_text_of(reading->task, "id")) != 0) {
        omissions_add(&run->omissions, "event", name, "of a model or another task");
    } else if (strcmp(type, CLEARML_SCALAR) == 0 && json_is_number(value)) {
        incoming_scalar(run, mark, json_number_value(value));
    } else if (strcmp(type, CLEARML_SCALAR) == 0) {
        omissions_add(&run->omissions, "scalar", name, "its value is not a number");
    } else if (strcmp(type, CLEARML_IMAGE) == 0) {
        return note_image(reading, event, err);
    } else if (strcmp(type, CLEARML_PLOT) == 0) {
        return read_plot(run, mark, json_text_of(event, "plot_str"), err);
    } else {
        omissions_add(&run->omissions, "event", name, NO_COUNTERPART);
    }
    return STATUS_OK;
}

struct lines {
    struct reading *reading;
    const char *name;
    uint64_t number;
    struct bounded line;
};

static enum status end_line(struct lines *lines, struct error *err)
{
    struct buffer *line = &lines->line.buffer;
    bool blank =
        !lines->line.overflowed && (line->size == 0 || (line->size == 1 && line->bytes[0] == '\r'));
    json_t *events = lines->line.overflowed ? NULL : json_parse_lenient(line->bytes, line->size);
    lines->number++;
    if (!blank && !json_is_array(events)) {
        char where[64];
        (void)snprintf(where, sizeof where, "%s:%llu", lines->name,
                       (unsigned long long)lines->number);
        omissions_add(&lines->reading->run->omissions, "line", where,
                      "cut off, damaged or past the limit");
    }
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < json_array_size(events); i++) {
        status = read_event(lines->reading, json_array_get(events, i), err);
    }
    json_decref(events);
    line->size = 0;
    lines->line.overflowed = false;
    return status;
}

static enum status split_lines(void *context, const void *bytes, size_t size, struct error *err)
{
    struct lines *lines = context;
    const char *at = bytes;
    const char *end = at + size;
    for (const char *stop; (stop = memchr(at, '\n', (size_t)(end - at))) != NULL; at = stop + 1) {
        TRY(bounded_write(&lines->line, at, (size_t)(stop - at), err));
        TRY(end_line(lines, err));
    }
    return bounded_write(&lines->line, at, (size_t)(end - at), err);
}

static enum status read_events(struct reading *reading, const char *name, struct error *err)
{
    struct lines lines = {.reading = reading, .name = name};
    enum status status =
        clearml_read(reading->files, name, (struct sink){split_lines, &lines}, err);
    status = status == STATUS_OK ? end_line(&lines, err) : status;
    free(lines.line.buffer.bytes);
    return status == STATUS_NOT_FOUND ? STATUS_OK : status;
}

static bool is_shallow(json_t *value, unsigned room)
{
    const char *key;
    json_t *inner;
    bool shallow = room > 0;
    for (size_t i = 0; shallow && i < json_array_size(value); i++) {
        shallow = is_shallow(json_array_get(value, i), room - 1);
    }
    json_object_foreach (value, key, inner) {
        shallow = shallow && is_shallow(inner, room - 1);
    }
    return shallow;
}

/* Each value is Python's text for it. What does not read as its type stays text. */
static json_t *read_setting(const json_t *setting)
{
    json_t *given = json_object_get(setting, "value");
    const char *text = json_text_of(setting, "value");
    const char *type = json_text_of(setting, "type");
    if (given != NULL && !json_is_string(given) && is_shallow(given, LIMIT_JOB_DEPTH)) {
        return json_incref(given);
    }
    if (strcmp(type, "bool") == 0 && (strcmp(text, "True") == 0 || strcmp(text, "False") == 0)) {
        return json_boolean(text[0] == 'T');
    }
    if (type[0] == '\0' && text[0] == '\0') {
        return json_null();
    }
    bool typed =
        strcmp(type, "int") == 0 || strcmp(type, "float") == 0 || strncmp(type, "list", 4) == 0;
    json_t *value = typed && strlen(text) <= LIMIT_CONFIG_BYTES
                        ? json_parse(text, strlen(text), JSON_DECODE_ANY, NULL)
                        : NULL;
    if (value != NULL && is_shallow(value, LIMIT_JOB_DEPTH)) {
        return value;
    }
    json_decref(value);
    return json_string(text);
}

/* Settings from connect() and argparse go by their own names, and others by their section's. */
static enum status read_config(struct reading *reading, struct error *err)
{
    struct incoming *run = reading->run;
    const char *section;
    const char *key;
    json_t *settings;
    json_t *setting;
    json_object_foreach (json_object_get(reading->task, "hyperparams"), section, settings) {
        json_object_foreach (settings, key, setting) {
            bool plain = (strcmp(section, CLEARML_SECTION) == 0 || strcmp(section, "Args") == 0) &&
                         json_object_get(run->config, key) == NULL;
            char name[NAME_ROOM] = "";
            text_append(name, sizeof name, "%s%s%s", plain ? "" : section, plain ? "" : "/", key);
            TRY(incoming_setting(run, name, read_setting(setting), err));
        }
    }
    json_object_foreach (json_object_get(reading->task, "configuration"), key, setting) {
        char name[NAME_ROOM] = "";
        text_append(name, sizeof name, "configuration/%s", key);
        TRY(incoming_setting(run, name, json_string(json_text_of(setting, "value")), err));
    }
    return STATUS_OK;
}

static enum status read_label(struct reading *reading, struct error *err)
{
    struct incoming *run = reading->run;
    const json_t *tags = json_object_get(reading->task, "tags");
    text_copy(run->name, sizeof run->name, json_text_of(reading->task, "name"));
    text_copy(run->project, sizeof run->project, json_text_of(reading->task, "project_name"));
    run->tags = json_array();
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i));
        if (tag == NULL || !entry_name_is_valid(tag) || json_array_size(run->tags) == LIMIT_TAGS) {
            omissions_add(&run->omissions, "tag", tag != NULL ? tag : "", "past a run's limits");
        } else if (json_array_append_new(run->tags, json_string(tag)) != 0) {
            return FAIL_MEMORY(err);
        }
    }
    return read_config(reading, err);
}

/* Lines such as "numpy == 2.4.6". */
static json_t *read_packages(const char *pip)
{
    json_t *packages = json_object();
    for (const char *at = pip; *at != '\0'; at += strcspn(at, "\n"), at += *at != '\0') {
        char line[256];
        char name[100];
        char version[100];
        (void)snprintf(line, sizeof line, "%.*s", (int)strcspn(at, "\n"), at);
        if (sscanf(line, "%99[A-Za-z0-9_.-] == %99[A-Za-z0-9_.+!-]", name, version) == 2) {
            json_object_set_new(packages, name, json_string(version));
        }
    }
    return packages;
}

/* Releases `content`, a string. */
static enum status write_entry(const struct incoming *run, const char *name, json_t *content,
                               struct error *err)
{
    char path[PATH_MAX];
    enum status status = content != NULL ? path_join(path, run->dir, name, err) : FAIL_MEMORY(err);
    if (status == STATUS_OK && json_string_length(content) > LIMIT_RECORD_BYTES) {
        status = STATUS_CANCELLED;
    } else if (status == STATUS_OK) {
        status = file_replace(path, json_string_value(content), json_string_length(content), 0600,
                              FILE_ATOMIC, err);
    }
    json_decref(content);
    return status;
}

/* Outside a repository ClearML has the whole script for a diff, which is no patch. */
static enum status read_script(struct reading *reading, struct error *err)
{
    static const char *const fields[][2] = {
        {"version_num", "commit"}, {"branch", "branch"}, {"repository", "remote"}};
    const json_t *script = json_object_get(reading->task, "script");
    const char *diff = json_text_of(script, "diff");
    const char *entry = json_text_of(script, "entry_point");
    json_t *git = json_text_of(script, "version_num")[0] != '\0' ? json_object() : NULL;
    bool has_patch = git != NULL && diff[0] != '\0';
    for (size_t i = 0; git != NULL && i < COUNT_OF(fields); i++) {
        if (json_text_of(script, fields[i][0])[0] != '\0') {
            json_object_set(git, fields[i][1], json_object_get(script, fields[i][0]));
        }
    }
    if (diff[0] != '\0' && !has_patch) {
        omissions_add(&reading->run->omissions, "script", entry, "a run keeps only a git diff");
    }
    json_t *record = json_pack(
        "{so* so* so}", "command", entry[0] != '\0' ? json_pack("[s]", entry) : NULL, "git", git,
        "packages", read_packages(json_text_of(json_object_get(script, "requirements"), "pip")));
    json_t *scrubbed = scrub_json(record);
    char *text = json_print(scrubbed, JSON_INDENT(1));
    enum status status = write_entry(reading->run, RUN_RECORD, json_string(text), err);
    json_decref(record);
    json_decref(scrubbed);
    free(text);
    if (status == STATUS_OK && has_patch) {
        char *copy = strdup(diff);
        json_t *patch = copy != NULL ? scrub_string(copy, scrub_diff(copy, strlen(copy))) : NULL;
        status = write_entry(reading->run, RUN_DIFF, patch, err);
        free(copy);
    }
    if (status == STATUS_CANCELLED) {
        omissions_add(&reading->run->omissions, "record", "git or packages", "past a run's limits");
    }
    return status == STATUS_CANCELLED ? STATUS_OK : status;
}

struct copy {
    char path[PATH_MAX];
    int fd;
    uint64_t size;
};

static enum status copy_write(void *context, const void *bytes, size_t size, struct error *err)
{
    struct copy *copy = context;
    copy->size += size;
    return file_write_at(copy->fd, copy->path, copy->size - size, bytes, size, err);
}

/* It is called by its key, which gains the file's ending and loses any slash. */
static enum status read_artifact(struct reading *reading, const json_t *artifact, struct error *err)
{
    struct incoming *run = reading->run;
    const char *uri = json_text_of(artifact, "uri");
    const char *folder = json_text_of(reading->task, "offline_folder");
    const char *ending = strrchr(uri, '.');
    char name[NAME_ROOM];
    text_copy(name, sizeof name, json_text_of(artifact, "key"));
    if (ending != NULL && strchr(ending, '/') == NULL && strstr(name, ending) == NULL) {
        text_append(name, sizeof name, "%s", ending);
    }
    for (char *at = name; (at = strchr(at, '/')) != NULL;) {
        *at = '_';
    }
    if (!text_starts_with(uri, folder) || uri[strlen(folder)] != '/' || !place_is_file_name(name)) {
        omissions_add(&run->omissions, "artifact", name, MISSING);
        return STATUS_OK;
    }
    if (json_object_get(reading->artifacts, name) != NULL) {
        omissions_add(&run->omissions, "artifact", name, "another has that name");
        return STATUS_OK;
    }
    if (json_object_set_new(reading->artifacts, name, json_true()) != 0) {
        return FAIL_MEMORY(err);
    }
    struct copy copy = {0};
    TRY(path_join(copy.path, run->dir, "artifact.unpacked", err));
    copy.fd = open(copy.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (copy.fd < 0) {
        return FAIL_ERRNO(err, "cannot write %s", copy.path);
    }
    enum status status = clearml_read(reading->files, uri + strlen(folder) + 1,
                                      (struct sink){copy_write, &copy}, err);
    close(copy.fd);
    if (status == STATUS_OK) {
        incoming_file(run, (struct mark){.name = name, .step = STEP_NEXT}, copy.path);
    } else if (status == STATUS_NOT_FOUND) {
        omissions_add(&run->omissions, "artifact", name, MISSING);
        status = STATUS_OK;
    }
    unlink(copy.path);
    return status;
}

static enum status read_task(struct reading *reading, const char *path, struct error *err)
{
    struct bounded file = {0};
    enum status status =
        clearml_read(reading->files, CLEARML_TASK_FILE, (struct sink){bounded_write, &file}, err);
    if (status == STATUS_OK && !file.overflowed) {
        reading->task = json_parse_lenient(file.buffer.bytes, file.buffer.size);
    }
    if (status == STATUS_OK && reading->task == NULL) {
        status =
            FAIL(err, STATUS_INVALID, "%s: its " CLEARML_TASK_FILE " %s; copy the session again",
                 path, file.overflowed ? "is too large" : "is not whole and valid JSON");
    }
    free(file.buffer.bytes);
    if (status == STATUS_NOT_FOUND) {
        return FAIL(err, STATUS_INVALID,
                    "%s has no " CLEARML_TASK_FILE ", so it is no ClearML session; if it holds "
                    "TensorBoard's files, unzip it and import the folder",
                    path);
    }
    TRY(status);
    return json_is_string(json_object_get(reading->task, "id"))
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID,
                      "%s: its " CLEARML_TASK_FILE
                      " has no \"id\"; name a session that ClearML wrote",
                      path);
}

static enum status read_session(struct reading *reading, const char *path, struct error *err)
{
    TRY(clearml_open(path, &reading->files, err));
    TRY(read_task(reading, path, err));
    TRY(read_label(reading, err));
    TRY(read_script(reading, err));
    TRY(read_events(reading, CLEARML_METRICS_FILE, err));
    TRY(read_events(reading, CLEARML_LOG_FILE, err));
    TRY(read_images(reading, err));
    const json_t *files = json_object_get(json_object_get(reading->task, "execution"), "artifacts");
    for (size_t i = 0; i < json_array_size(files); i++) {
        TRY(read_artifact(reading, json_array_get(files, i), err));
    }
    const json_t *models = json_object_get(reading->task, "offline_output_models");
    for (size_t i = 0; i < json_array_size(models); i++) {
        omissions_add(&reading->run->omissions, "model",
                      json_text_of(json_array_get(models, i), "id"), "only artifacts are read");
    }
    return STATUS_OK;
}

enum status import_clearml(struct incoming *run, const char *path, struct error *err)
{
    struct reading reading = {.run = run, .images = json_object(), .artifacts = json_object()};
    enum status status = read_session(&reading, path, err);
    clearml_close(reading.files);
    json_decref(reading.task);
    json_decref(reading.images);
    json_decref(reading.artifacts);
    return status;
}
