/* libyaml's events become a tree. Its own loader has no limits, and allows a key twice. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/json_text.h"
#include "job/source.h"
#include "job/tree.h"

/* What a value amounts to once its aliases are written out. */
struct extent {
    uint64_t values;
    uint64_t bytes;
};

struct loader {
    struct tree *tree;
    struct error *err;
    const char *text;
    yaml_parser_t parser;
    yaml_event_t event;
    json_t *anchors; /* Name: [index of the node, values, bytes, levels below it]. */
    struct extent total;
    unsigned deepest; /* Within the value being loaded. */
};

#define REFUSE(loader, line, ...) FAIL_AT((loader)->tree, (line), (loader)->err, __VA_ARGS__)

static uint32_t line_of(yaml_mark_t mark)
{
    return (uint32_t)mark.line + 1;
}

static enum status explain_syntax(struct loader *loader)
{
    const yaml_parser_t *parser = &loader->parser;
    if (parser->error == YAML_MEMORY_ERROR || parser->problem == NULL) {
        return FAIL_MEMORY(loader->err);
    }
    if (parser->error == YAML_READER_ERROR) {
        return REFUSE(loader, source_line_at(loader->text, parser->problem_offset),
                      "this line holds a control character; delete it");
    }
    uint32_t line = line_of(parser->problem_mark);
    const char *context = parser->context != NULL ? parser->context : "";
    uint32_t start = context[0] != '\0' ? line_of(parser->context_mark) : line;

    /* A line that lacks its colon is only noticed on the next. */
    const uint32_t suspects[] = {line, line - (line > 1),
                                 strncmp(loader->text, "//", 2) == 0 ? 1 : start};
    for (size_t i = 0; i < COUNT_OF(suspects); i++) {
        const char *slip = source_line_slip(loader->text, suspects[i]);
        if (slip != NULL) {
            return REFUSE(loader, suspects[i], "%s", slip);
        }
    }
    const char *remedy = "check the indentation, and put quotes around text that holds \": \" or "
                         "starts with a sign";
    if (strstr(context, "quoted") != NULL) {
        bool open = strstr(parser->problem, "found unexpected") != NULL;
        remedy = open ? "close the quotes" : "put text with backslashes in single quotes";
        line = open ? start : line;
    } else if (strstr(context, "flow") != NULL) {
        remedy = "check the commas and brackets from this line on";
        line = start;
    } else if (strstr(context, "simple key") != NULL) {
        remedy = "write \"key: value\"";
        line = start;
    }
    return REFUSE(loader, line, "this is not valid YAML (%s); %s", parser->problem, remedy);
}

static enum status advance(struct loader *loader)
{
    yaml_event_delete(&loader->event);
    return yaml_parser_parse(&loader->parser, &loader->event) ? STATUS_OK : explain_syntax(loader);
}

static enum status grow(struct loader *loader, struct extent extent, unsigned depth)
{
    uint32_t line = line_of(loader->event.start_mark);
    loader->total.values += extent.values;
    loader->total.bytes += extent.bytes;
    loader->deepest = depth > loader->deepest ? depth : loader->deepest;
    if (depth > LIMIT_JOB_DEPTH) {
        return REFUSE(loader, line, "values are nested more than %d deep; flatten them",
                      LIMIT_JOB_DEPTH);
    }
    if (loader->total.values > LIMIT_JOB_VALUES || loader->total.bytes > LIMIT_JOB_BYTES) {
        return REFUSE(loader, line,
                      "with its aliases written out, the job has more than %d values or %" PRIu64
                      " KiB of text; keep large data in files",
                      LIMIT_JOB_VALUES, LIMIT_JOB_BYTES / KIB);
    }
    return STATUS_OK;
}

static enum status load_alias(struct loader *loader, unsigned depth, const struct node **out)
{
    const char *name = (const char *)loader->event.data.alias.anchor;
    json_t *anchor = json_object_get(loader->anchors, name);
    json_int_t index, values, bytes, levels;
    if (anchor == NULL || json_unpack(anchor, "[IIII]", &index, &values, &bytes, &levels) != 0) {
        return REFUSE(loader, line_of(loader->event.start_mark),
                      "\"*%.60s\" refers to no value that ends above it; mark one with \"&%.60s\", "
                      "or put the text in quotes",
                      name, name);
    }
    *out = loader->tree->nodes[index];
    return grow(loader, (struct extent){(uint64_t)values, (uint64_t)bytes},
                depth + (unsigned)levels);
}

static enum status check_tag(struct loader *loader, struct node *node, const char *tag)
{
    static const char *const tags[] = {
        [NODE_NULL] = YAML_NULL_TAG,  [NODE_BOOL] = YAML_BOOL_TAG,    [NODE_INTEGER] = YAML_INT_TAG,
        [NODE_REAL] = YAML_FLOAT_TAG, [NODE_OVERFLOW] = YAML_INT_TAG, [NODE_STRING] = YAML_STR_TAG,
        [NODE_LIST] = YAML_SEQ_TAG,   [NODE_MAP] = YAML_MAP_TAG,
    };
    if (tag == NULL) {
        return STATUS_OK;
    }
    if (node->kind == NODE_INTEGER && strcmp(tag, YAML_FLOAT_TAG) == 0) {
        node->kind = NODE_REAL;
    }
    if (strcmp(tag, tags[node->kind]) == 0) {
        return STATUS_OK;
    }
    return REFUSE(loader, node->line,
                  "the tag \"%.80s\" is unknown or does not fit its value; remove it, or put the "
                  "text in quotes",
                  tag);
}

static enum status load_scalar(struct loader *loader, struct node *node)
{
    const char *tag = (const char *)loader->event.data.scalar.tag;
    bool plain = loader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (strlen(node->text) != loader->event.data.scalar.length) {
        return REFUSE(loader, node->line,
                      "text cannot hold a NUL; put text with backslashes in single quotes");
    }
    const char *slip = plain ? source_scalar_slip(node->text) : NULL;
    if (slip != NULL) {
        return REFUSE(loader, node->line, "%s", slip);
    }
    if (tag == NULL ? plain : strcmp(tag, YAML_STR_TAG) != 0) {
        node_resolve(node);
    }
    node->bare = plain && tag == NULL;
    return check_tag(loader, node, tag);
}

static enum status load_value(struct loader *loader, unsigned depth, const struct node **out);

static enum status load_list(struct loader *loader, unsigned depth, struct node *list)
{
    TRY(check_tag(loader, list, (const char *)loader->event.data.sequence_start.tag));
    TRY(advance(loader));
    while (loader->event.type != YAML_SEQUENCE_END_EVENT) {
        struct node_entry entry = {.line = line_of(loader->event.start_mark)};
        TRY(load_value(loader, depth + 1, &entry.value));
        TRY(node_append(list, entry, loader->err));
        TRY(advance(loader));
    }
    return STATUS_OK;
}

static enum status load_entry(struct loader *loader, unsigned depth, bool in_braces,
                              struct node_entry *entry)
{
    const struct node *key = NULL;
    entry->line = line_of(loader->event.start_mark);
    if (loader->event.type == YAML_SCALAR_EVENT || loader->event.type == YAML_ALIAS_EVENT) {
        TRY(load_value(loader, depth + 1, &key));
    }
    if (key == NULL || !node_is_scalar(key)) {
        return REFUSE(loader, entry->line,
                      "a key cannot be a list or a map; fill in any {{placeholder}}, or put the "
                      "text in quotes");
    }
    entry->key = key->text;
    TRY(advance(loader));
    TRY(load_value(loader, depth + 1, &entry->value));
    /* YAML reads {lr:0.1} and {lr: 0,1} as maps with a key that has no value. */
    if (in_braces && entry->value->kind == NODE_NULL && entry->value->text[0] == '\0') {
        return REFUSE(loader, entry->line,
                      "\"%.60s\" has no value; write \"key: value\" with a space after the colon, "
                      "and decimals with a point",
                      entry->key);
    }
    return STATUS_OK;
}

/* `seen` holds the line of each key that `map` has. */
static enum status add_entry(struct loader *loader, struct node *map, json_t *seen,
                             struct node_entry entry)
{
    if (json_object_set_new(seen, entry.key, json_integer(entry.line)) != 0) {
        return FAIL_MEMORY(loader->err);
    }
    return node_append(map, entry, loader->err);
}

/* The map's own keys win over merged ones, and earlier maps over later ones. */
static enum status merge(struct loader *loader, struct node *map, json_t *seen,
                         struct node_entry from)
{
    bool several = from.value->kind == NODE_LIST;
    for (size_t i = 0; i < (several ? from.value->count : 1); i++) {
        const struct node *other = several ? from.value->entries[i].value : from.value;
        if (other->kind != NODE_MAP) {
            return REFUSE(loader, from.line, "\"<<\" merges maps; give it a map or a list of maps");
        }
        for (size_t j = 0; j < other->count; j++) {
            if (json_object_get(seen, other->entries[j].key) == NULL) {
                TRY(add_entry(loader, map, seen, other->entries[j]));
            }
        }
    }
    return STATUS_OK;
}

static enum status load_entries(struct loader *loader, unsigned depth, struct node *map,
                                json_t *seen)
{
    bool in_braces = loader->event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE;
    struct node_entry merged = {0};
    TRY(advance(loader));
    while (loader->event.type != YAML_MAPPING_END_EVENT) {
        bool plain = loader->event.type == YAML_SCALAR_EVENT &&
                     loader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
        struct node_entry entry;
        TRY(load_entry(loader, depth, in_braces, &entry));
        bool merges = plain && strcmp(entry.key, "<<") == 0;
        json_int_t first =
            merges ? merged.line : json_integer_value(json_object_get(seen, entry.key));
        if (first != 0) {
            return REFUSE(loader, entry.line,
                          "key \"%.60s\" is already on line %" JSON_INTEGER_FORMAT
                          "; keep one of them",
                          entry.key, first);
        }
        if (merges) {
            merged = entry;
        } else {
            TRY(add_entry(loader, map, seen, entry));
        }
        TRY(advance(loader));
    }
    return merged.value != NULL ? merge(loader, map, seen, merged) : STATUS_OK;
}

static enum status load_map(struct loader *loader, unsigned depth, struct node *map)
{
    TRY(check_tag(loader, map, (const char *)loader->event.data.mapping_start.tag));
    json_t *seen = json_object();
    enum status status =
        seen == NULL ? FAIL_MEMORY(loader->err) : load_entries(loader, depth, map, seen);
    json_decref(seen);
    return status;
}

static enum status load_new(struct loader *loader, unsigned depth, const struct node **out)
{
    const yaml_event_t *event = &loader->event;
    bool scalar = event->type == YAML_SCALAR_EVENT;
    enum node_kind kind = event->type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    TRY(grow(loader, (struct extent){1, scalar ? event->data.scalar.length : 0}, depth));
    struct node *node =
        tree_add(loader->tree, scalar ? NODE_STRING : kind, line_of(event->start_mark),
                 scalar ? (const char *)event->data.scalar.value : "");
    if (node == NULL) {
        return FAIL_MEMORY(loader->err);
    }
    *out = node;
    if (scalar) {
        return load_scalar(loader, node);
    }
    return kind == NODE_MAP ? load_map(loader, depth, node) : load_list(loader, depth, node);
}

static const char *anchor_of(const yaml_event_t *event)
{
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        return (const char *)event->data.scalar.anchor;
    case YAML_SEQUENCE_START_EVENT:
        return (const char *)event->data.sequence_start.anchor;
    default:
        return (const char *)event->data.mapping_start.anchor;
    }
}

/* Starts on the value's first event and ends on its last. */
static enum status load_value(struct loader *loader, unsigned depth, const struct node **out)
{
    if (loader->event.type == YAML_ALIAS_EVENT) {
        return load_alias(loader, depth, out);
    }
    if (anchor_of(&loader->event) == NULL) {
        return load_new(loader, depth, out);
    }
    char *name = strdup(anchor_of(&loader->event));
    struct extent before = loader->total;
    unsigned deepest = loader->deepest;
    size_t index = loader->tree->count;
    loader->deepest = depth;
    enum status status = name == NULL ? FAIL_MEMORY(loader->err) : load_new(loader, depth, out);
    /* An anchor is known only once its value is complete, so no value can hold itself. */
    if (status == STATUS_OK) {
        json_t *anchor = json_pack("[IIII]", (json_int_t)index,
                                   (json_int_t)(loader->total.values - before.values),
                                   (json_int_t)(loader->total.bytes - before.bytes),
                                   (json_int_t)(loader->deepest - depth));
        if (json_object_set_new(loader->anchors, name, anchor) != 0) {
            status = FAIL_MEMORY(loader->err);
        }
    }
    loader->deepest = deepest > loader->deepest ? deepest : loader->deepest;
    free(name);
    return status;
}

static enum status load_stream(struct loader *loader)
{
    uint32_t document_line = 1;
    do {
        TRY(advance(loader));
        const yaml_event_t *event = &loader->event;
        bool blank = event->type == YAML_SCALAR_EVENT && event->data.scalar.length == 0;
        if (event->type == YAML_DOCUMENT_START_EVENT) {
            document_line = line_of(event->start_mark);
        } else if (blank || event->type == YAML_STREAM_START_EVENT ||
                   event->type == YAML_DOCUMENT_END_EVENT || event->type == YAML_STREAM_END_EVENT) {
            continue;
        } else if (loader->tree->root != NULL) {
            return REFUSE(loader, document_line,
                          "a second document starts here; keep one job in a file");
        } else {
            TRY(load_value(loader, 0, &loader->tree->root));
        }
    } while (loader->event.type != YAML_STREAM_END_EVENT);
    if (loader->tree->root == NULL) {
        return REFUSE(loader, 1, "the job is empty; it needs at least \"name\" and \"rounds\"");
    }
    return STATUS_OK;
}

/* A little JSON is not YAML to libyaml, such as the surrogate pairs that Python writes. */
static enum status retry_as_json(struct tree *tree, const char *text, struct error *err)
{
    json_t *json = json_parse(text, strlen(text), JSON_REJECT_DUPLICATES, NULL);
    if (json == NULL) {
        return STATUS_INVALID;
    }
    enum status status = tree_from_json(tree, json, err);
    json_decref(json);
    return status;
}

enum status tree_from_yaml(struct tree *tree, const char *bytes, size_t size, struct error *err)
{
    char *text;
    TRY(source_decode(tree, bytes, size, &text, err));
    struct loader loader = {.tree = tree, .err = err, .text = text, .anchors = json_object()};
    enum status status;
    if (loader.anchors == NULL || !yaml_parser_initialize(&loader.parser)) {
        status = FAIL_MEMORY(err);
    } else {
        yaml_parser_set_input_string(&loader.parser, (const unsigned char *)text, strlen(text));
        status = load_stream(&loader);
        if (status == STATUS_INVALID && loader.parser.error != YAML_NO_ERROR) {
            status = retry_as_json(tree, text, err);
        }
        yaml_event_delete(&loader.event);
        yaml_parser_delete(&loader.parser);
    }
    json_decref(loader.anchors);
    free(text);
    return status;
}
