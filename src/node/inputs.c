#include "node/inputs.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/text.h"

#define NOTE_COLUMNS "columns"
#define NOTE_INPUT "input"

enum { DESCRIPTION_SIZE = 64 };

static const char *describe(const struct dataset *data, char out[DESCRIPTION_SIZE])
{
    if (data->rank == 3) {
        (void)snprintf(out, DESCRIPTION_SIZE, "images of %" PRIu32 "x%" PRIu32 "x%" PRIu32,
                       data->shape[0], data->shape[1], data->shape[2]);
    } else {
        (void)snprintf(out, DESCRIPTION_SIZE, "rows of %zu %s", data->width,
                       data->columns.count > 0 ? "named columns" : "unnamed values");
    }
    return out;
}

/* A name of `these` that `those` lack, or NULL. Both are sorted unless they are equal. */
static const char *name_missing(const struct name_list *these, const struct name_list *those)
{
    for (size_t i = 0, next = 0; i < these->count; i++, next++) {
        while (next < those->count && strcmp(those->names[next], these->names[i]) < 0) {
            next++;
        }
        if (next == those->count || strcmp(those->names[next], these->names[i]) != 0) {
            return these->names[i];
        }
    }
    return NULL;
}

static enum status match_columns(const struct name_list *like, const char *like_name,
                                 const struct name_list *columns, const char *name,
                                 struct error *err)
{
    const char *lacking = name_missing(like, columns);
    const char *extra = name_missing(columns, like);
    if (lacking != NULL && extra != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "only %s has the column \"%.80s\", and only %s has \"%.80s\"; rename one, or "
                    "list both in data.ignore",
                    like_name, lacking, name, extra);
    }
    if (lacking != NULL || extra != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s lacks the column \"%.80s\" of %s; add it, or list it in data.ignore",
                    lacking != NULL ? name : like_name, lacking != NULL ? lacking : extra,
                    lacking != NULL ? like_name : name);
    }
    return STATUS_OK;
}

enum status inputs_match(const struct dataset *like, const char *like_name,
                         const struct dataset *data, const char *data_name, struct error *err)
{
    if (like->columns.count > 0 && data->columns.count > 0) {
        return match_columns(&like->columns, like_name, &data->columns, data_name, err);
    }
    char wanted[DESCRIPTION_SIZE];
    char found[DESCRIPTION_SIZE];
    if (strcmp(describe(like, wanted), describe(data, found)) != 0) {
        return FAIL(err, STATUS_INVALID, "%s has %s, but %s has %s; use data of the same form",
                    data_name, found, like_name, wanted);
    }
    return STATUS_OK;
}

enum status inputs_to_note(const struct dataset *data, const char **out_key, char **out_value,
                           struct error *err)
{
    bool named = data->columns.count > 0;
    json_t *list = json_array();
    bool good = list != NULL;
    for (size_t i = 0; good && i < (named ? data->columns.count : data->rank); i++) {
        json_t *item = named ? json_string(data->columns.names[i]) : json_integer(data->shape[i]);
        good = json_array_append_new(list, item) == 0;
    }
    *out_key = named ? NOTE_COLUMNS : NOTE_INPUT;
    *out_value = good ? json_print(list, JSON_COMPACT) : NULL;
    json_decref(list);
    return *out_value != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status read_columns(const json_t *list, struct dataset *like)
{
    size_t count = json_array_size(list);
    if (count == 0 || count > LIMIT_COLUMNS) {
        return STATUS_INVALID;
    }
    like->rank = 1;
    like->width = count;
    like->shape[0] = (uint32_t)count;
    like->columns.names = calloc(count, sizeof *like->columns.names);
    if (like->columns.names == NULL) {
        return STATUS_NO_MEMORY;
    }
    like->columns.count = count;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(list, i));
        if (name == NULL) {
            return STATUS_INVALID;
        }
        like->columns.names[i] = strdup(name);
        if (like->columns.names[i] == NULL) {
            return STATUS_NO_MEMORY;
        }
    }
    return STATUS_OK;
}

static enum status read_shape(const json_t *list, struct dataset *like)
{
    like->rank = json_array_size(list);
    like->width = 1;
    if (like->rank != 1 && like->rank != 3) {
        return STATUS_INVALID;
    }
    for (size_t i = 0; i < like->rank; i++) {
        json_int_t size = json_integer_value(json_array_get(list, i));
        if (size < 1 || (uint64_t)size > UINT32_MAX / like->width) {
            return STATUS_INVALID;
        }
        like->shape[i] = (uint32_t)size;
        like->width *= like->shape[i];
    }
    return STATUS_OK;
}

enum status inputs_from_note(const struct manifest *model, const char *name, struct dataset **out,
                             struct error *err)
{
    const char *columns = manifest_note(model, NOTE_COLUMNS);
    const char *note = columns != NULL ? columns : manifest_note(model, NOTE_INPUT);
    struct dataset *like = calloc(1, sizeof *like);
    if (like == NULL) {
        return FAIL_MEMORY(err);
    }
    json_t *list = note != NULL ? json_parse(note, strlen(note), 0, NULL) : NULL;
    enum status status = columns != NULL ? read_columns(list, like) : read_shape(list, like);
    json_decref(list);
    if (status == STATUS_OK) {
        *out = like;
        return STATUS_OK;
    }
    dataset_destroy(like);
    if (status == STATUS_NO_MEMORY) {
        return FAIL_MEMORY(err);
    }
    return FAIL(err, STATUS_INVALID,
                "%s does not say what its inputs are, so the built-in trainer did not write it; "
                "load it in the program that did",
                name);
}
