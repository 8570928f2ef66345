#include "job/draft.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

void draft_refuse(struct draft *draft, const char *format, ...)
{
    char message[sizeof draft->err->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (draft->status == STATUS_OK) {
        draft->status = FAIL(draft->err, STATUS_INVALID, "%s: %s", draft->path, message);
    }
}

static void check_memory(struct draft *draft, bool enough)
{
    if (!enough && draft->status == STATUS_OK) {
        draft->status = FAIL_MEMORY(draft->err);
    }
}

PRINTF_LIKE(3, 0)
static void add_line(struct draft *draft, json_t *lines, const char *format, va_list arguments)
{
    char line[PATH_MAX + 512];
    char clean[sizeof line];
    (void)vsnprintf(line, sizeof line, format, arguments);
    text_clean(clean, sizeof clean, line);
    check_memory(draft, json_array_append_new(lines, json_string(clean)) == 0);
}

void draft_note(struct draft *draft, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_line(draft, draft->notes, format, arguments);
    va_end(arguments);
}

void draft_comment(struct draft *draft, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_line(draft, draft->comments, format, arguments);
    va_end(arguments);
}

json_t *draft_keep(struct draft *draft, json_t *value)
{
    bool kept = json_array_append_new(draft->taken, value) == 0;
    check_memory(draft, kept);
    return kept ? value : NULL;
}

void draft_put(struct draft *draft, json_t *map, const char *key, json_t *value)
{
    check_memory(draft, json_object_set_new(map, key, value) == 0);
}

void draft_set(struct draft *draft, const char *key, json_t *value)
{
    json_t *map = draft->job;
    for (const char *dot; (dot = strchr(key, '.')) != NULL; key = dot + 1) {
        char section[NAME_SIZE] = "";
        text_append(section, sizeof section, "%.*s", (int)(dot - key), key);
        if (json_object_get(map, section) == NULL) {
            draft_put(draft, map, section, json_object());
        }
        map = json_object_get(map, section);
    }
    draft_put(draft, map, key, value);
}

void draft_name(struct draft *draft, const char *name)
{
    char valid[NAME_SIZE] = "";
    size_t length = 0;
    for (const char *at = name; *at != '\0' && length < LIMIT_NAME_BYTES; at++) {
        valid[length] = *at;
        if (name_is_valid(valid)) {
            length++;
        } else if (length > 0 && valid[length - 1] != '-') {
            valid[length++] = '-';
        }
        valid[length] = '\0';
    }
    if (!name_is_valid(name) && length > 0 && valid[length - 1] == '-') {
        valid[length - 1] = '\0';
    }
    const char *chosen = length > 0 ? valid : "imported";
    if (strcmp(chosen, name) != 0) {
        draft_note(draft, "differs: the name \"%.80s\" becomes %s", name, chosen);
    }
    draft_set(draft, "name", json_string(chosen));
}

json_t *take_value(struct draft *draft, json_t *map, const char *key)
{
    json_t *value = json_incref(json_object_get(map, key));
    if (value == NULL) {
        return NULL;
    }
    json_object_del(map, key);
    return json_is_null(value) ? NULL : draft_keep(draft, value);
}

static void refuse_value(struct draft *draft, const char *key, const json_t *value,
                         const char *wanted)
{
    char text[64] = "";
    size_t size =
        json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    draft_refuse(draft, "\"%s\" cannot be %s; use %s", key,
                 size > 0 && size < sizeof text ? text : "what it is", wanted);
}

static json_t *take_typed(struct draft *draft, json_t *map, const char *key, json_type type,
                          const char *wanted)
{
    json_t *value = take_value(draft, map, key);
    if (value != NULL && json_typeof(value) != type) {
        refuse_value(draft, key, value, wanted);
        return NULL;
    }
    return value;
}

json_t *take_map(struct draft *draft, json_t *map, const char *key)
{
    json_t *value = take_typed(draft, map, key, JSON_OBJECT, "a map");
    json_object_del(value, "//"); /* Flame's comments. */
    return value;
}

json_t *take_list(struct draft *draft, json_t *map, const char *key)
{
    return take_typed(draft, map, key, JSON_ARRAY, "a list");
}

const char *take_text(struct draft *draft, json_t *map, const char *key, const char *fallback)
{
    if (json_is_integer(json_object_get(map, key))) { /* As in `job_name: 2024`. */
        draft_put(
            draft, map, key,
            json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(json_object_get(map, key))));
    }
    json_t *value = take_typed(draft, map, key, JSON_STRING, "text");
    return value != NULL ? json_string_value(value) : fallback;
}

double take_number(struct draft *draft, json_t *map, const char *key, double fallback)
{
    json_t *value = take_value(draft, map, key);
    double number = json_number_value(value);
    if (json_is_number(value) ||
        (json_is_string(value) && text_to_double(json_string_value(value), &number) &&
         isfinite(number))) {
        return number;
    }
    if (value != NULL) {
        refuse_value(draft, key, value, "a number");
    }
    return fallback;
}

json_int_t take_count(struct draft *draft, json_t *map, const char *key, json_int_t fallback)
{
    const json_t *value = json_object_get(map, key);
    double number = take_number(draft, map, key, (double)fallback);
    if (draft->status == STATUS_OK && value != NULL && !json_is_null(value) &&
        (number < 1 || number > LIMIT_STEPS || number != floor(number))) {
        refuse_value(draft, key, value, "a whole number from 1 to 1,000,000,000");
    }
    return draft->status == STATUS_OK ? (json_int_t)number : fallback;
}

void take_renamed(struct draft *draft, json_t *map, const struct renaming *table)
{
    for (; table->theirs != NULL; table++) {
        double number = take_number(draft, map, table->theirs, table->fallback);
        if (!isnan(number)) {
            bool whole = number == floor(number) && fabs(number) <= LIMIT_STEPS;
            draft_set(draft, table->ours,
                      whole ? json_integer((json_int_t)number) : json_real(number));
        }
    }
}

void leave_out(struct draft *draft, json_t *map, const char *const *keys, const char *reason)
{
    char found[512] = "";
    for (; *keys != NULL; keys++) {
        if (take_value(draft, map, *keys) != NULL) {
            text_append(found, sizeof found, "%s%s", found[0] != '\0' ? ", " : "", *keys);
        }
    }
    if (found[0] != '\0') {
        draft_note(draft, "left out: %s: %s", found, reason);
    }
}

void leave_rest(struct draft *draft, json_t *map, const char *prefix)
{
    const char *key;
    json_t *value;
    json_object_foreach (map, key, value) {
        if (strcmp(key, "//") != 0) {
            draft_note(draft, "left out: %s%.80s: it has no counterpart", prefix, key);
        }
    }
}
