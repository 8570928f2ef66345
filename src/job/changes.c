/* Aliases share nodes, so every map or list on the way to a change is copied. */
#include "job/changes.h"

#include <string.h>

#include "job/schema.h"

struct change {
    struct tree *tree;
    const char *text;
    const struct node *value; /* NULL to remove the key. */
    struct error *err;
};

#define REFUSE_CHANGE(change, format, ...)                                                         \
    FAIL((change)->err, STATUS_INVALID, "--set %.200s: " format, (change)->text, __VA_ARGS__)

static unsigned depth_of(const struct node *node)
{
    unsigned deepest = 0;
    for (size_t i = 0; node != NULL && i < node->count; i++) {
        unsigned depth = 1 + depth_of(node->entries[i].value);
        deepest = depth > deepest ? depth : deepest;
    }
    return deepest;
}

static enum status read_value(struct change *change, const char *text)
{
    struct tree *tree = change->tree;
    struct tree before = *tree;
    tree->root = NULL;
    tree->source = "";
    enum status status = tree_from_yaml(tree, text, strlen(text), change->err);
    change->value = tree->root;
    tree->root = before.root;
    tree->source = before.source;
    for (size_t i = before.count; i < tree->count; i++) {
        struct node *node = tree->nodes[i];
        node->line = LINE_OF_CHANGE;
        for (size_t j = 0; j < node->count; j++) {
            node->entries[j].line = LINE_OF_CHANGE;
        }
    }
    if (status != STATUS_INVALID) {
        return status;
    }
    return REFUSE_CHANGE(change, "%s",
                         "the value is not YAML; write it as in a job, such as 0.1, median, [1, 2] "
                         "or '{name: fedprox, mu: 0.1}', and put odd text in double quotes");
}

/* A map or list like `node`, which may be absent, or stand for a map as `strategy: median` does. */
static enum status open_copy(struct change *change, const struct node *node,
                             const struct section *section, struct node **out)
{
    bool absent = node == NULL || node->kind == NODE_NULL || node->kind == NODE_BOOL;
    bool list = !absent && node->kind == NODE_LIST;
    *out = tree_add(change->tree, list ? NODE_LIST : NODE_MAP, absent ? LINE_OF_CHANGE : node->line,
                    "");
    if (*out == NULL) {
        return FAIL_MEMORY(change->err);
    }
    if (!absent && node_is_scalar(node)) {
        if (section == NULL || section->shorthand == NULL) {
            return REFUSE_CHANGE(change,
                                 "the job has \"%.60s\" on the way there, which holds no "
                                 "keys; set that as a whole",
                                 node->text);
        }
        return node_append(*out, (struct node_entry){section->shorthand, node->line, node},
                           change->err);
    }
    for (size_t i = 0; !absent && i < node->count; i++) {
        TRY(node_append(*out, node->entries[i], change->err));
    }
    return STATUS_OK;
}

/* Adds an entry without a value if a map lacks the key. */
static enum status find_entry(struct change *change, struct node *parent, const char *key,
                              size_t *out)
{
    if (parent->kind == NODE_LIST) {
        uint64_t index;
        if (!text_to_u64(key, &index) || index >= parent->count) {
            return REFUSE_CHANGE(change, "\"%.60s\" is no item of a list of %zu; count from 0", key,
                                 parent->count);
        }
        *out = index;
        return STATUS_OK;
    }
    const struct node_entry *entry = node_find(parent, key);
    *out = entry != NULL ? (size_t)(entry - parent->entries) : parent->count;
    return entry != NULL
               ? STATUS_OK
               : node_append(parent, (struct node_entry){key, LINE_OF_CHANGE, NULL}, change->err);
}

/* `path` runs up to the "=". */
static enum status descend(struct change *change, const char *path, unsigned depth,
                           const struct section *section, const struct node **node)
{
    size_t length = strcspn(path, ".=");
    char part[256] = "";
    if (length == 0 || length >= sizeof part || depth + depth_of(change->value) > LIMIT_JOB_DEPTH) {
        return REFUSE_CHANGE(change, "%s",
                             "the key has an empty or overlong part, or is nested too deeply; "
                             "write it like train.lr");
    }
    memcpy(part, path, length);
    const struct node *key = tree_add(change->tree, NODE_STRING, LINE_OF_CHANGE, part);
    if (key == NULL) {
        return FAIL_MEMORY(change->err);
    }
    struct node *copy;
    size_t index = 0;
    TRY(open_copy(change, *node, section, &copy));
    TRY(find_entry(change, copy, key->text, &index));
    struct node_entry *entry = &copy->entries[index];
    if (change->value == NULL && entry->value == NULL) {
        return REFUSE_CHANGE(change, "the job has no \"%.60s\" to remove; give a value", part);
    }
    *node = copy;
    if (path[length] == '.') {
        const struct field *field = field_find(section, part);
        const struct section *below =
            copy->kind == NODE_LIST ? section : (field != NULL ? field->section : NULL);
        return descend(change, path + length + 1, depth + 1, below, &entry->value);
    }
    *entry = (struct node_entry){entry->key, LINE_OF_CHANGE, change->value};
    if (change->value == NULL) {
        memmove(entry, entry + 1, (--copy->count - index) * sizeof *entry);
    }
    return STATUS_OK;
}

enum status tree_change(struct tree *tree, const char *text, struct error *err)
{
    struct change change = {.tree = tree, .text = text, .err = err};
    const char *equals = strchr(text, '=');
    if (equals == NULL || !text_is_utf8(text, strlen(text))) {
        return REFUSE_CHANGE(&change, "%s", "write KEY=VALUE in UTF-8, as in --set train.lr=0.1");
    }
    if (equals[1] != '\0') {
        TRY(read_value(&change, equals + 1));
    }
    return descend(&change, text, 1, &job_section, &tree->root);
}
