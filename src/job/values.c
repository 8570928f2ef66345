/* Readers for the kinds of value that many keys share. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "job/schema.h"

/* Where the text would be a number but for a slip, names the slip. */
static const char *number_slip(const struct node *node)
{
    if (node->kind != NODE_STRING) {
        return "";
    }
    struct node unquoted = {.text = node->text};
    node_resolve(&unquoted);
    if (unquoted.kind == NODE_INTEGER || unquoted.kind == NODE_REAL) {
        return ", without quotes";
    }
    bool digits = node->text[strspn(node->text, "0123456789,.eE+-")] == '\0';
    return digits && strchr(node->text, ',') != NULL ? ", without commas" : "";
}

/* Also takes 1e3 and 10.0, as far as doubles are exact. */
static bool whole_number(const struct node *node, int64_t *out)
{
    if (node->kind == NODE_REAL && fabs(node->real) < 0x1p53 && node->real == floor(node->real)) {
        *out = (int64_t)node->real;
        return true;
    }
    *out = node->integer;
    return node->kind == NODE_INTEGER;
}

static bool is_zero_word(const struct slot *slot)
{
    return slot->field->zero != NULL && strcmp(slot->node->text, slot->field->zero) == 0;
}

enum status read_count(struct reader *reader, struct slot *slot)
{
    const struct field *field = slot->field;
    if (is_zero_word(slot)) {
        return slot_keep(reader, slot, json_string(field->zero));
    }
    int64_t value;
    if (!whole_number(slot->node, &value) || (double)value < field->min ||
        (double)value > field->max) {
        return REFUSE_VALUE(reader, slot, "%s%sa whole number from %.0f to %.0f%s",
                            field->zero != NULL ? field->zero : "",
                            field->zero != NULL ? " or " : "", field->min, field->max,
                            number_slip(slot->node));
    }
    *(uint32_t *)slot->to = (uint32_t)value;
    return slot_keep(reader, slot, json_integer(value));
}

enum status read_seed(struct reader *reader, struct slot *slot)
{
    int64_t value;
    if (!whole_number(slot->node, &value) || value < 0) {
        return REFUSE_VALUE(reader, slot, "a whole number from 0 to %" PRId64 "%s", INT64_MAX,
                            number_slip(slot->node));
    }
    *(uint64_t *)slot->to = (uint64_t)value;
    return slot_keep(reader, slot, json_integer(value));
}

enum status read_number(struct reader *reader, struct slot *slot)
{
    const struct field *field = slot->field;
    double value = slot->node->real;
    bool number = slot->node->kind == NODE_INTEGER || slot->node->kind == NODE_REAL;
    if (!number || !(field->above_min ? value > field->min : value >= field->min) ||
        !(field->below_max ? value < field->max : value <= field->max)) {
        char min[DOUBLE_TEXT_SIZE];
        char max[DOUBLE_TEXT_SIZE];
        return REFUSE_VALUE(reader, slot, "a number that is %s %s and %s %s%s",
                            field->above_min ? "above" : "at least",
                            text_from_double(field->min, min),
                            field->below_max ? "below" : "at most",
                            text_from_double(field->max, max), number_slip(slot->node));
    }
    *(double *)slot->to = value;
    return slot_keep(reader, slot, json_real(value));
}

enum status read_duration(struct reader *reader, struct slot *slot)
{
    const struct field *field = slot->field;
    if (is_zero_word(slot)) {
        return slot_keep(reader, slot, json_string(field->zero));
    }
    int64_t value_ms;
    if (!duration_parse(slot->node->text, &value_ms) || (double)value_ms < field->min) {
        return REFUSE_VALUE(
            reader, slot, "%s%sa duration such as 500ms, 30s, 10m or 2h, from %s to %" PRId64 "d",
            field->zero != NULL ? field->zero : "", field->zero != NULL ? " or " : "",
            field->min > 0 ? "1ms" : "0s", LIMIT_DURATION_MS / (24 * 3600 * 1000));
    }
    *(int64_t *)slot->to = value_ms;

    char text[DURATION_TEXT_SIZE];
    int64_t rounded_ms;
    if (!duration_parse(duration_format(value_ms, text), &rounded_ms) || rounded_ms != value_ms) {
        (void)snprintf(text, sizeof text, "%" PRId64 "ms", value_ms);
    }
    return slot_keep(reader, slot, json_string(text));
}

enum status slot_find_choice(struct reader *reader, const struct slot *slot, size_t *out)
{
    const struct field *field = slot->field;
    size_t count = 0;
    while (field->choices[count] != NULL) {
        count++;
    }
    return slot_choose(reader, slot, field->choices, count, out);
}

static enum status choose(struct reader *reader, struct slot *slot, size_t *out)
{
    TRY(slot_find_choice(reader, slot, out));
    return slot_keep(reader, slot, json_string(slot->field->choices[*out]));
}

enum status read_word(struct reader *reader, struct slot *slot)
{
    size_t index;
    return choose(reader, slot, &index);
}

enum status read_choice(struct reader *reader, struct slot *slot)
{
    _Static_assert(sizeof(enum task) == sizeof(unsigned), "enums are written as unsigned");
    size_t index = 0;
    TRY(choose(reader, slot, &index));
    *(unsigned *)slot->to = (unsigned)index;
    return STATUS_OK;
}

enum status read_path(struct reader *reader, struct slot *slot)
{
    const char *text = slot->node->text;
    if (text[0] == '\0' || slot->node->kind == NODE_NULL) {
        return REFUSE_VALUE(reader, slot, "a path");
    }
    bool here = reader->folder == NULL || strcmp(reader->folder, ".") == 0;
    char path[PATH_MAX];
    if (path_join(path, here ? "" : reader->folder, text, reader->err) != STATUS_OK) {
        return REFUSE_VALUE(reader, slot, "a path of less than %d bytes", PATH_MAX);
    }
    char **to = slot->to;
    *to = strdup(path);
    return slot_keep(reader, slot, *to != NULL ? json_string(text) : NULL);
}
