/* The types of unquoted scalars, which libyaml leaves to its caller. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "job/tree.h"

#define DIGITS "0123456789"

enum { NUMBER_TEXT_SIZE = 400 }; /* Holds the largest double, written out. */

static bool is_any(const char *text, const char *lower, const char *title, const char *upper)
{
    return strcmp(text, lower) == 0 || strcmp(text, title) == 0 || strcmp(text, upper) == 0;
}

/* Drops underscores that group thousands, as in 1_000. Others, as in 2024_01, mark a name. */
static bool ungroup(const char *text, char out[NUMBER_TEXT_SIZE])
{
    size_t used = 0;
    for (; *text != '\0' && used + 1 < NUMBER_TEXT_SIZE; text++) {
        bool groups = *text == '_' && used > 0 && strchr(DIGITS, text[-1]) != NULL &&
                      strspn(text + 1, DIGITS) == 3;
        if (!groups) {
            out[used++] = *text;
        }
    }
    out[used] = '\0';
    return *text == '\0';
}

static void set_integer(struct node *node, const char *digits, int base)
{
    errno = 0;
    node->integer = strtoll(digits, NULL, base);
    node->kind = errno == 0 ? NODE_INTEGER : NODE_OVERFLOW;
    node->real = (double)node->integer;
}

static void resolve_number(struct node *node)
{
    char text[NUMBER_TEXT_SIZE] = {0};
    if (!ungroup(node->text, text)) {
        return;
    }
    const char *magnitude = text + (text[0] == '-' || text[0] == '+');
    if (text_consists_of(magnitude, DIGITS)) {
        set_integer(node, text, 10);
    } else if (strncmp(text, "0o", 2) == 0 && text_consists_of(text + 2, "01234567")) {
        set_integer(node, text + 2, 8);
    } else if (strncmp(text, "0x", 2) == 0 && text_consists_of(text + 2, DIGITS "abcdefABCDEF")) {
        set_integer(node, text + 2, 16);
    } else if (is_any(magnitude, ".inf", ".Inf", ".INF")) {
        node->kind = NODE_REAL;
        node->real = text[0] == '-' ? -INFINITY : INFINITY;
    } else if (is_any(text, ".nan", ".NaN", ".NAN")) {
        node->kind = NODE_REAL;
        node->real = NAN;
    } else if (text_consists_of(text, DIGITS "+-.eE") && text_to_double(text, &node->real)) {
        node->kind = isfinite(node->real) ? NODE_REAL : NODE_OVERFLOW;
    }
}

void node_resolve(struct node *node)
{
    const char *text = node->text;
    node->kind = NODE_STRING;
    if (text[0] == '\0' || strcmp(text, "~") == 0 || is_any(text, "null", "Null", "NULL")) {
        node->kind = NODE_NULL;
    } else if (is_any(text, "true", "True", "TRUE") || is_any(text, "false", "False", "FALSE")) {
        node->kind = NODE_BOOL;
        node->integer = text[0] == 't' || text[0] == 'T';
    } else {
        resolve_number(node);
    }
}

const char *node_doubt(const struct node *node)
{
    const char *text = node->text;
    if (node->kind != NODE_STRING || !node->bare) {
        return NULL;
    }
    if (is_any(text, "yes", "Yes", "YES") || is_any(text, "on", "On", "ON")) {
        return "true";
    }
    if (is_any(text, "no", "No", "NO") || is_any(text, "off", "Off", "OFF")) {
        return "false";
    }
    if (strcmp(text, "None") == 0) {
        return "null";
    }
    bool numeric =
        text_consists_of(text + (text[0] == '-'), DIGITS ",.") && strchr(text, ',') != NULL;
    return numeric ? "a number without commas, or a list in brackets" : NULL;
}
