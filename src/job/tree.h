/* A document as typed values that know their line. Private to this folder. */
#ifndef ROUNDEL_JOB_TREE_H
#define ROUNDEL_JOB_TREE_H

#include <jansson.h>

#include "base/text.h"

enum node_kind {
    NODE_NULL,
    NODE_BOOL,
    NODE_INTEGER,
    NODE_REAL,
    NODE_OVERFLOW, /* A number beyond 64 bits. */
    NODE_STRING,
    NODE_LIST,
    NODE_MAP,
};

#define LINE_OF_CHANGE UINT32_MAX /* For what comes from the command line. */

struct node_entry {
    const char *key; /* NULL in a list. */
    uint32_t line;
    const struct node *value;
};

struct node {
    enum node_kind kind;
    uint32_t line;    /* From 1; 0 if unknown. */
    const char *text; /* A scalar as it was spelled; empty for lists and maps. */
    bool bare;        /* It had neither quotes nor a tag. */
    int64_t integer;  /* Also of a bool. */
    double real;      /* Also of an integer. */
    struct node_entry *entries;
    size_t count;
    size_t capacity;
};

/* Owns its nodes, which aliases share. All zero but `source` is empty. */
struct tree {
    const char *source; /* For messages; borrowed. */
    const struct node *root;
    struct node **nodes;
    size_t count;
    size_t capacity;
};

/* Clear the tree afterwards, also if these fail. */
enum status tree_from_yaml(struct tree *tree, const char *bytes, size_t size, struct error *err);
enum status tree_from_json(struct tree *tree, json_t *json, struct error *err);
void tree_clear(struct tree *tree);

/* Writes "SOURCE:LINE: MESSAGE". Arguments may point into `err`. */
void tree_complain(const struct tree *tree, uint32_t line, struct error *err, const char *format,
                   ...) PRINTF_LIKE(4, 5);
#define FAIL_AT(tree, line, err, ...)                                                              \
    (tree_complain((tree), (line), (err), __VA_ARGS__), STATUS_INVALID)

/* A new node with a copy of `text`; NULL if memory is short. */
struct node *tree_add(struct tree *tree, enum node_kind kind, uint32_t line, const char *text);
enum status node_append(struct node *parent, struct node_entry entry, struct error *err);

/* Gives a scalar the kind and value that YAML 1.2's core schema reads in its unquoted text. */
void node_resolve(struct node *node);

/* What to write instead, if the node is text that was probably meant as something else; or NULL. */
const char *node_doubt(const struct node *node);

bool node_is_scalar(const struct node *node);

/* NULL unless `map` is a map with that key. `map` may be NULL. */
const struct node_entry *node_find(const struct node *map, const char *key);

/* Non-finite numbers become strings. Returns a new reference. */
enum status node_to_json(const struct tree *tree, const struct node *node, json_t **out,
                         struct error *err);

#endif
