#include "core/peer_fields.h"

#include <assert.h>
#include <string.h>

enum { MOST_BYTES = 64 };

static uint64_t load_number(const void *at, size_t size)
{
    uint32_t narrow = 0;
    uint64_t wide = 0;
    memcpy(size == sizeof wide ? (void *)&wide : (void *)&narrow, at, size);
    return size == sizeof wide ? wide : narrow;
}

static void store_number(void *at, size_t size, uint64_t wide)
{
    uint32_t narrow = (uint32_t)wide;
    memcpy(at, size == sizeof wide ? (void *)&wide : (void *)&narrow, size);
}

static bool is_zero(const struct plain_field *field, const char *at)
{
    size_t size = field->type == PLAIN_TEXT || field->type == PLAIN_NAME ? 1 : field->size;
    while (size > 0 && at[size - 1] == 0) {
        size--;
    }
    return size == 0;
}

static json_t *value_to_json(const struct plain_field *field, const void *at)
{
    char hex[2 * MOST_BYTES + 1];
    switch (field->type) {
    case PLAIN_FLAG:
        return json_true();
    case PLAIN_NUMBER:
        return json_integer((json_int_t)load_number(at, field->size));
    case PLAIN_CHOICE:
        return json_string(field->choices[load_number(at, field->size)]);
    case PLAIN_BYTES:
        assert(field->size <= MOST_BYTES);
        hex_format(at, field->size, hex);
        return json_string(hex);
    case PLAIN_BLOB:
        return blob_ref_to_json(at);
    default:
        return json_string(at);
    }
}

json_t *plain_to_json(const struct plain_field *fields, const void *from)
{
    json_t *json = json_object();
    for (const struct plain_field *field = fields; json != NULL && field->key != NULL; field++) {
        const char *at = (const char *)from + field->offset;
        if (!is_zero(field, at) &&
            json_object_set_new_nocheck(json, field->key, value_to_json(field, at)) != 0) {
            json_decref(json);
            json = NULL;
        }
    }
    return json;
}

json_t *plain_list_to_json(const struct plain_field *fields, const void *items, size_t count,
                           size_t item_bytes)
{
    json_t *list = json_array();
    for (size_t i = 0; list != NULL && i < count; i++) {
        if (json_array_append_new(
                list, plain_to_json(fields, (const char *)items + i * item_bytes)) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    return list;
}

static bool value_from_json(const struct plain_field *field, const json_t *json, void *at)
{
    const char *text = json_string_value(json);
    uint64_t number = (uint64_t)json_integer_value(json);
    switch (field->type) {
    case PLAIN_FLAG:
        *(bool *)at = json_is_true(json);
        return json_is_boolean(json);
    case PLAIN_NUMBER:
        store_number(at, field->size, number);
        return json_is_integer(json) && number <= field->most;
    case PLAIN_CHOICE:
        for (number = 0; text != NULL && field->choices[number] != NULL; number++) {
            if (strcmp(text, field->choices[number]) == 0) {
                store_number(at, field->size, number);
                return true;
            }
        }
        return false;
    case PLAIN_BYTES:
        return text != NULL && hex_parse(text, at, field->size);
    case PLAIN_BLOB:
        return blob_ref_from_json(json, at);
    default:
        if (text == NULL || json_string_length(json) >= field->size) {
            return false;
        }
        text_copy(at, field->size, text);
        return field->type == PLAIN_TEXT || name_is_valid(text);
    }
}

const char *plain_from_json(const struct plain_field *fields, const json_t *json, void *to)
{
    if (!json_is_object(json)) {
        return "body";
    }
    for (const struct plain_field *field = fields; field->key != NULL; field++) {
        const json_t *value = json_object_get(json, field->key);
        if (value != NULL && !json_is_null(value) &&
            !value_from_json(field, value, (char *)to + field->offset)) {
            return field->key;
        }
    }
    return NULL;
}
