/* Reading another framework's file, and writing the draft as YAML. */
#include "job/import.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/blob.h"
#include "base/file.h"
#include "base/json_text.h"
#include "job/combinations.h"
#include "job/draft.h"
#include "job/source.h"

enum { FLOW_ITEMS_MAX = 4 }; /* A map or list with more takes a line for each. */

static enum status parse_json(struct tree *tree, const char *text, json_t **out, struct error *err)
{
    json_error_t problem;
    *out = json_parse(text, strlen(text), 0, &problem);
    if (*out != NULL) {
        return tree_from_json(tree, *out, err); /* Only to limit the depth. */
    }
    if (json_ran_out_of_memory(&problem)) {
        return FAIL_MEMORY(err);
    }
    return FAIL_AT(
        tree, problem.line > 0 ? (uint32_t)problem.line : 1, err,
        "this is not valid JSON (%s); check the brackets, commas and quotes on this line "
        "and the one above",
        problem.text);
}

static enum status load(const char *path, bool or_yaml, json_t **out, struct error *err)
{
    char *bytes;
    size_t size;
    char *text = NULL;
    TRY(file_read(path, LIMIT_JOB_BYTES, &bytes, &size, err));
    struct tree tree = {.source = path};
    enum status status = source_decode(&tree, bytes, size, &text, err);
    if (status == STATUS_OK) {
        char first = text[strspn(text, " \t\n")];
        if (first == '\0') {
            status =
                FAIL(err, STATUS_INVALID, "%s is empty; check that it is the right file", path);
        } else if (!or_yaml || first == '{' || first == '[' || first == '/') {
            status = parse_json(&tree, text, out, err);
        } else {
            status = tree_from_yaml(&tree, bytes, size, err);
            status = status == STATUS_OK ? node_to_json(&tree, tree.root, out, err) : status;
        }
    }
    tree_clear(&tree);
    free(text);
    free(bytes);
    return status;
}

json_t *draft_load(struct draft *draft, const char *path, bool or_yaml)
{
    json_t *document = NULL;
    if (draft->status == STATUS_OK) {
        draft->status = load(path, or_yaml, &document, draft->err);
    }
    if (draft->status != STATUS_OK) {
        json_decref(document);
        return NULL;
    }
    return draft_keep(draft, document);
}

/* Whether the text reads back as the same text without quotes, and without a caution. */
static bool may_be_bare(const char *text)
{
    struct node node = {.text = text, .bare = true};
    node_resolve(&node);
    return node.kind == NODE_STRING && node_doubt(&node) == NULL &&
           source_scalar_slip(text) == NULL && strcmp(text, "<<") != 0;
}

static bool emit_scalar(yaml_emitter_t *emitter, const char *text, bool bare)
{
    yaml_event_t event;
    return yaml_scalar_event_initialize(
               &event, NULL, NULL, (const yaml_char_t *)text, (int)strlen(text), 1, 1,
               bare ? YAML_ANY_SCALAR_STYLE : YAML_DOUBLE_QUOTED_SCALAR_STYLE) &&
           yaml_emitter_emit(emitter, &event);
}

/* With a point, as in 1.0e-08, since YAML 1.1 takes 1e-08 for text. */
static const char *spell_real(double value, char out[DOUBLE_TEXT_SIZE + 2])
{
    char text[DOUBLE_TEXT_SIZE];
    size_t digits = strcspn(text_from_double(value, text), "e");
    text_append(out, DOUBLE_TEXT_SIZE + 2, "%.*s%s%s", (int)digits, text,
                strchr(text, '.') == NULL ? ".0" : "", text + digits);
    return out;
}

static bool emit_value(yaml_emitter_t *emitter, json_t *value, bool top);

static bool emit_map(yaml_emitter_t *emitter, json_t *map, bool top)
{
    yaml_event_t event;
    bool flow = !top && json_object_size(map) <= FLOW_ITEMS_MAX;
    const char *key;
    json_t *item;
    json_object_foreach (map, key, item) {
        flow = flow && !(json_is_string(item) && strchr(json_string_value(item), '/') != NULL) &&
               !json_is_object(item);
    }
    bool good =
        yaml_mapping_start_event_initialize(
            &event, NULL, NULL, 1, flow ? YAML_FLOW_MAPPING_STYLE : YAML_BLOCK_MAPPING_STYLE) &&
        yaml_emitter_emit(emitter, &event);
    json_object_foreach (map, key, item) {
        good =
            good && emit_scalar(emitter, key, may_be_bare(key)) && emit_value(emitter, item, false);
    }
    return good && yaml_mapping_end_event_initialize(&event) && yaml_emitter_emit(emitter, &event);
}

static bool emit_value(yaml_emitter_t *emitter, json_t *value, bool top)
{
    char text[DOUBLE_TEXT_SIZE + 2] = "";
    if (json_is_object(value)) {
        return emit_map(emitter, value, top);
    }
    if (json_is_string(value)) {
        return emit_scalar(emitter, json_string_value(value),
                           may_be_bare(json_string_value(value)));
    }
    if (json_is_real(value)) {
        return emit_scalar(emitter, spell_real(json_real_value(value), text), true);
    }
    if (!json_is_array(value)) {
        return json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY) > 0 &&
               emit_scalar(emitter, text, true);
    }
    yaml_event_t event;
    bool good =
        yaml_sequence_start_event_initialize(&event, NULL, NULL, 1, YAML_FLOW_SEQUENCE_STYLE) &&
        yaml_emitter_emit(emitter, &event);
    for (size_t i = 0; i < json_array_size(value); i++) {
        good = good && emit_value(emitter, json_array_get(value, i), false);
    }
    return good && yaml_sequence_end_event_initialize(&event) && yaml_emitter_emit(emitter, &event);
}

static int collect(void *buffer, unsigned char *bytes, size_t size)
{
    struct error ignored;
    return buffer_sink(buffer).write(buffer, bytes, size, &ignored) == STATUS_OK;
}

/* All in ASCII, so that nothing in the file acts on a terminal. Adds a NUL. */
static bool emit_draft(const struct draft *draft, struct buffer *out)
{
    yaml_emitter_t emitter;
    yaml_event_t event;
    if (!yaml_emitter_initialize(&emitter)) {
        return false;
    }
    yaml_emitter_set_output(&emitter, collect, out);
    yaml_emitter_set_width(&emitter, -1);
    bool good = yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING) &&
                yaml_emitter_emit(&emitter, &event) &&
                yaml_document_start_event_initialize(&event, NULL, NULL, NULL, 1) &&
                yaml_emitter_emit(&emitter, &event) && emit_value(&emitter, draft->job, true) &&
                yaml_document_end_event_initialize(&event, 1) &&
                yaml_emitter_emit(&emitter, &event) && yaml_emitter_flush(&emitter);
    yaml_emitter_delete(&emitter);
    for (size_t i = 0; i < json_array_size(draft->comments); i++) {
        good = good && collect(out, (unsigned char *)"# ", 2);
        for (const char *at = json_string_value(json_array_get(draft->comments, i)); *at != '\0';
             at++) {
            good = good && collect(out, (unsigned char *)(*at >= ' ' && *at <= '~' ? at : "?"), 1);
        }
        good = good && collect(out, (unsigned char *)"\n", 1);
    }
    return good && collect(out, (unsigned char *)"", 1);
}

static enum status check_draft(const struct draft *draft, size_t yaml_bytes, struct error *err)
{
    if (yaml_bytes > LIMIT_JOB_BYTES) {
        return FAIL(err, STATUS_INVALID, "%s makes too large a job; keep large data in files",
                    draft->path);
    }
    char *text = json_print(draft->job, JSON_COMPACT);
    struct job *job = NULL;
    enum status status =
        text != NULL ? job_from_text(text, "as a Roundel job", &job, err) : FAIL_MEMORY(err);
    if (status == STATUS_OK && draft->relays) {
        status = job_check_combinations(job, true, err);
    }
    job_destroy(job);
    free(text);
    if (status != STATUS_INVALID) {
        return status;
    }
    return FAIL(err, status, "%s: %s%s", draft->path,
                job != NULL ? "its hierarchical topology needs relays, and " : "", err->message);
}

static void convert(struct draft *draft)
{
    json_t *document = draft_load(draft, draft->path, true);
    if (json_object_get(document, "job_conf") != NULL) {
        draft_from_fedscale(draft, document);
    } else if (json_object_get(document, "rounds") != NULL) {
        draft_refuse(draft, "this looks like a Roundel job already; try `roundel check` on it");
    } else if (document != NULL) {
        draft_from_flame(draft, document);
    }
}

enum status job_import(const char *path, const struct logger *logger, char **out, struct error *err)
{
    struct draft draft = {.path = path, .taken = json_array(), .err = err};
    draft.job = draft_keep(&draft, json_object());
    draft.notes = draft_keep(&draft, json_array());
    draft.comments = draft_keep(&draft, json_array());
    convert(&draft);
    struct buffer yaml = {0};
    enum status status = draft.status;
    if (status == STATUS_OK) {
        status = emit_draft(&draft, &yaml) ? check_draft(&draft, yaml.size, err) : FAIL_MEMORY(err);
    }
    for (size_t i = 0; status == STATUS_OK && i < json_array_size(draft.notes); i++) {
        log_write(logger, LOG_INFO, NULL, "%s", json_string_value(json_array_get(draft.notes, i)));
    }
    json_decref(draft.taken);
    if (status != STATUS_OK) {
        free(yaml.bytes);
        return status;
    }
    *out = yaml.bytes;
    return STATUS_OK;
}
