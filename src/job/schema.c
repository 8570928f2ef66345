/* Walking sections: keys, defaults and the shape of messages. */
#include "job/schema.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { SECTION_KEYS_MAX = 64, LIST_TEXT_SIZE = 512 };

uint32_t key_line(const struct node *map, const char *key)
{
    const struct node_entry *entry = node_find(map, key);
    return entry != NULL ? entry->line : (map != NULL ? map->line : 0);
}

const struct node *key_value(const struct node *map, const char *key)
{
    const struct node_entry *entry = node_find(map, key);
    return entry != NULL ? entry->value : NULL;
}

/* "a, b or c", without the empty names. */
static const char *list_names(const char *const *names, size_t count, char out[LIST_TEXT_SIZE])
{
    out[0] = '\0';
    for (size_t i = 0; i < count; i++) {
        const char *joint = out[0] == '\0' ? "" : (i + 1 == count ? " or " : ", ");
        text_append(out, LIST_TEXT_SIZE, "%s%s", joint, names[i]);
    }
    return out;
}

void slot_complain(struct reader *reader, const struct slot *slot, const char *allowed, ...)
{
    char remedy[sizeof reader->err->message];
    va_list arguments;
    va_start(arguments, allowed);
    (void)vsnprintf(remedy, sizeof remedy, allowed, arguments);
    va_end(arguments);

    const struct node *node = slot->node;
    char value[96] = "";
    if (!node_is_scalar(node)) {
        text_append(value, sizeof value, "%s %s", node->count == 0 ? "an empty" : "a",
                    node->kind == NODE_MAP ? "map" : "list");
    } else if (node->text[0] == '\0') {
        text_copy(value, sizeof value, "empty");
    } else {
        char start[72];
        text_copy(start, sizeof start, node->text);
        const char *quote = node->kind == NODE_STRING ? "\"" : "";
        text_append(value, sizeof value, "%s%s%s%s", quote, start,
                    strcmp(start, node->text) != 0 ? "..." : "", quote);
    }
    if (reader->key[0] == '\0') {
        tree_complain(reader->tree, slot->line, reader->err, "a job cannot be %s; use %s", value,
                      remedy);
    } else {
        tree_complain(reader->tree, slot->line, reader->err, "\"%s\" cannot be %s; use %s",
                      reader->key, value, remedy);
    }
}

enum status slot_choose(struct reader *reader, const struct slot *slot, const char *const *names,
                        size_t count, size_t *out)
{
    const char *text = slot->node->text;
    for (size_t i = 0; text[0] != '\0' && i < count; i++) {
        if (strcmp(text, names[i]) == 0) {
            *out = i;
            return STATUS_OK;
        }
    }
    char list[LIST_TEXT_SIZE];
    return REFUSE_VALUE(reader, slot, "%s", list_names(names, count, list));
}

enum status slot_keep(struct reader *reader, struct slot *slot, json_t *json)
{
    slot->canonical = json;
    return json != NULL ? STATUS_OK : FAIL_MEMORY(reader->err);
}

enum status slot_put(struct reader *reader, struct slot *slot, const char *key, json_t *json)
{
    int failed = key != NULL ? json_object_set_new(slot->canonical, key, json)
                             : json_array_append_new(slot->canonical, json);
    return failed ? FAIL_MEMORY(reader->err) : STATUS_OK;
}

enum status slot_read_entry(struct reader *reader, struct slot *slot, const struct field *field,
                            const struct node_entry *entry, void *to)
{
    size_t length = strlen(reader->key);
    /* Who wrote `strategy: x` has never seen "strategy.name". */
    if (entry->key != NULL && entry->value != slot->node) {
        text_append(reader->key, sizeof reader->key, "%s%s", length > 0 ? "." : "", entry->key);
    }
    struct slot child = {.field = field, .node = entry->value, .line = entry->line, .to = to};
    const char *obstacle = field->obstacle != NULL ? field->obstacle(reader->job) : NULL;
    enum status status = obstacle != NULL
                             ? REFUSE(reader, entry->line, "\"%s\" %s", reader->key, obstacle)
                             : field->read(reader, &child);
    reader->key[length] = '\0';
    if (status != STATUS_OK || child.canonical == NULL) {
        json_decref(child.canonical);
        return status;
    }
    return slot_put(reader, slot, entry->key, child.canonical);
}

const struct field *field_find(const struct section *section, const char *key)
{
    for (size_t i = 0; section != NULL && i < section->count; i++) {
        if (strcmp(section->fields[i].key, key) == 0) {
            return &section->fields[i];
        }
    }
    return NULL;
}

enum status slot_default(struct reader *reader, struct slot *slot, const char *key,
                         const char *text)
{
    const struct field *field = field_find(slot->field->section, key);
    assert(field != NULL);
    if (json_object_get(slot->canonical, key) != NULL) {
        return STATUS_OK;
    }
    struct node node = {.line = slot->line, .text = text};
    node_resolve(&node);
    struct node_entry entry = {key, slot->line, &node};
    return slot_read_entry(reader, slot, field, &entry, (char *)slot->to + field->offset);
}

static enum status read_field(struct reader *reader, struct slot *slot, const struct node *map,
                              const struct field *field)
{
    const struct node_entry *entry = node_find(map, field->key);
    if (entry != NULL) {
        return slot_read_entry(reader, slot, field, entry, (char *)slot->to + field->offset);
    }
    if (field->obstacle != NULL && field->obstacle(reader->job) != NULL) {
        return STATUS_OK;
    }
    if (field->example != NULL) {
        return REFUSE(reader, slot->line, "\"%s%s%s\" is missing; add it, as in \"%s: %s\"",
                      reader->key, reader->key[0] != '\0' ? "." : "", field->key, field->key,
                      field->example);
    }
    return field->fallback != NULL ? slot_default(reader, slot, field->key, field->fallback)
                                   : STATUS_OK;
}

static void section_keys(const struct section *section, const char **out)
{
    assert(section->count <= SECTION_KEYS_MAX);
    for (size_t i = 0; i < section->count; i++) {
        out[i] = section->fields[i].key;
    }
}

static const char *list_keys(const struct section *section, char out[LIST_TEXT_SIZE])
{
    const char *keys[SECTION_KEYS_MAX];
    section_keys(section, keys);
    return list_names(keys, section->count, out);
}

static enum status refuse_unknown_keys(struct reader *reader, const struct section *section,
                                       const struct node *map)
{
    for (size_t i = 0; i < map->count; i++) {
        const struct node_entry *entry = &map->entries[i];
        if (field_find(section, entry->key) != NULL) {
            continue;
        }
        const char *keys[SECTION_KEYS_MAX] = {0};
        section_keys(section, keys);
        const char *nearest = text_nearest(entry->key, keys, section->count);
        if (nearest != NULL) {
            return REFUSE(reader, entry->line, "unknown key \"%.60s\"; did you mean \"%s\"?",
                          entry->key, nearest);
        }
        char list[LIST_TEXT_SIZE];
        return REFUSE(reader, entry->line, "unknown key \"%.60s\"; %s%s", entry->key,
                      section->count > 0 ? "use " : "remove it", list_keys(section, list));
    }
    return STATUS_OK;
}

enum status read_section(struct reader *reader, struct slot *slot)
{
    const struct section *section = slot->field->section;
    const struct node *map = slot->node;
    struct node_entry lone = {section->shorthand, slot->line, slot->node};
    struct node spelled_out = {.kind = NODE_MAP, .text = "", .entries = &lone, .count = 1};
    if (map->kind != NODE_MAP && map->kind != NODE_NULL) {
        char list[LIST_TEXT_SIZE];
        if (section->count == 0) {
            return REFUSE_VALUE(reader, slot, "the name alone");
        }
        if (map->kind == NODE_LIST || section->shorthand == NULL) {
            return REFUSE_VALUE(reader, slot, "a map (\"key: value\") with keys such as %s",
                                list_keys(section, list));
        }
        map = &spelled_out;
    }
    TRY(slot_keep(reader, slot, json_object()));
    for (size_t i = 0; i < section->count; i++) {
        if (section->fields[i].first && node_find(map, section->fields[i].key) != NULL) {
            TRY(read_field(reader, slot, map, &section->fields[i]));
        }
    }
    TRY(refuse_unknown_keys(reader, section, map));
    for (size_t i = 0; i < section->count; i++) {
        if (json_object_get(slot->canonical, section->fields[i].key) == NULL) {
            TRY(read_field(reader, slot, map, &section->fields[i]));
        }
    }
    return section->finish != NULL ? section->finish(reader, slot) : STATUS_OK;
}

enum status read_switch(struct reader *reader, struct slot *slot)
{
    if (slot->node->kind != NODE_BOOL) {
        return read_section(reader, slot);
    }
    struct slot defaults = *slot;
    defaults.node = &(struct node){.kind = NODE_NULL, .line = slot->line, .text = ""};
    enum status status = slot->node->integer != 0 ? read_section(reader, &defaults) : STATUS_OK;
    slot->canonical = defaults.canonical;
    return status;
}
