#include "job/tree.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/metrics.h"

void tree_complain(const struct tree *tree, uint32_t line, struct error *err, const char *format,
                   ...)
{
    char message[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (line == 0) {
        error_format(err, "%s: %s", tree->source, message);
    } else if (line == LINE_OF_CHANGE) {
        error_format(err, "%s with --set: %s", tree->source, message);
    } else {
        error_format(err, "%s:%" PRIu32 ": %s", tree->source, line, message);
    }
}

struct node *tree_add(struct tree *tree, enum node_kind kind, uint32_t line, const char *text)
{
    if (!array_reserve(&tree->nodes, &tree->capacity, tree->count + 1, sizeof(struct node *))) {
        return NULL;
    }
    size_t size = strlen(text) + 1;
    struct node *node = malloc(sizeof *node + size);
    if (node != NULL) {
        *node = (struct node){.kind = kind, .line = line, .text = memcpy(node + 1, text, size)};
        tree->nodes[tree->count++] = node;
    }
    return node;
}

void tree_clear(struct tree *tree)
{
    for (size_t i = 0; i < tree->count; i++) {
        free(tree->nodes[i]->entries);
        free(tree->nodes[i]);
    }
    free(tree->nodes);
    *tree = (struct tree){.source = tree->source};
}

enum status node_append(struct node *parent, struct node_entry entry, struct error *err)
{
    if (!array_reserve(&parent->entries, &parent->capacity, parent->count + 1, sizeof entry)) {
        return FAIL_MEMORY(err);
    }
    parent->entries[parent->count++] = entry;
    return STATUS_OK;
}

bool node_is_scalar(const struct node *node)
{
    return node->kind != NODE_LIST && node->kind != NODE_MAP;
}

const struct node_entry *node_find(const struct node *map, const char *key)
{
    for (size_t i = 0; map != NULL && map->kind == NODE_MAP && i < map->count; i++) {
        if (strcmp(map->entries[i].key, key) == 0) {
            return &map->entries[i];
        }
    }
    return NULL;
}

static struct node *add_like(struct tree *tree, const json_t *json)
{
    char digits[DOUBLE_TEXT_SIZE];
    const char *text = json_is_true(json) ? "true" : (json_is_false(json) ? "false" : "null");
    if (json_is_object(json) || json_is_array(json)) {
        return tree_add(tree, json_is_object(json) ? NODE_MAP : NODE_LIST, 0, "");
    }
    if (json_is_string(json)) {
        return tree_add(tree, NODE_STRING, 0, json_string_value(json));
    }
    if (json_is_integer(json)) {
        (void)snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(json));
        text = digits;
    } else if (json_is_real(json)) {
        text = text_from_double(json_real_value(json), digits);
    }
    struct node *node = tree_add(tree, NODE_NULL, 0, text);
    if (node != NULL && json_is_real(json)) {
        node->kind = NODE_REAL; /* Its text can look like an integer's. */
        node->real = json_real_value(json);
    } else if (node != NULL) {
        node_resolve(node);
    }
    return node;
}

static enum status add_json(struct tree *tree, json_t *json, unsigned depth,
                            const struct node **out, struct error *err)
{
    if (depth > LIMIT_JOB_DEPTH) {
        return FAIL_AT(tree, 0, err, "values are nested more than %d deep; flatten them",
                       LIMIT_JOB_DEPTH);
    }
    struct node *node = add_like(tree, json);
    if (node == NULL) {
        return FAIL_MEMORY(err);
    }
    *out = node;
    for (size_t i = 0; i < json_array_size(json); i++) {
        struct node_entry entry = {0};
        TRY(add_json(tree, json_array_get(json, i), depth + 1, &entry.value, err));
        TRY(node_append(node, entry, err));
    }
    const char *key;
    json_t *item;
    json_object_foreach (json, key, item) {
        const struct node *name = tree_add(tree, NODE_STRING, 0, key);
        if (name == NULL) {
            return FAIL_MEMORY(err);
        }
        struct node_entry entry = {.key = name->text};
        TRY(add_json(tree, item, depth + 1, &entry.value, err));
        TRY(node_append(node, entry, err));
    }
    return STATUS_OK;
}

enum status tree_from_json(struct tree *tree, json_t *json, struct error *err)
{
    return add_json(tree, json, 0, &tree->root, err);
}

static json_t *json_like(const struct node *node)
{
    switch (node->kind) {
    case NODE_BOOL:
        return json_boolean(node->integer);
    case NODE_INTEGER:
        return json_integer(node->integer);
    case NODE_REAL:
        return json_from_double(node->real);
    case NODE_STRING:
        return json_string(node->text);
    case NODE_LIST:
        return json_array();
    case NODE_MAP:
        return json_object();
    default:
        return json_null();
    }
}

enum status node_to_json(const struct tree *tree, const struct node *node, json_t **out,
                         struct error *err)
{
    if (node->kind == NODE_OVERFLOW) {
        return FAIL_AT(tree, node->line, err,
                       "the number %.60s does not fit in 64 bits; put it in quotes to pass it on "
                       "as text",
                       node->text);
    }
    json_t *json = json_like(node);
    enum status status = json == NULL ? FAIL_MEMORY(err) : STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < node->count; i++) {
        const char *key = node->entries[i].key;
        json_t *item;
        status = node_to_json(tree, node->entries[i].value, &item, err);
        if (status == STATUS_OK && (key != NULL ? json_object_set_new(json, key, item)
                                                : json_array_append_new(json, item)) != 0) {
            status = FAIL_MEMORY(err);
        }
    }
    if (status != STATUS_OK) {
        json_decref(json);
        return status;
    }
    *out = json;
    return STATUS_OK;
}
