/* JSON to and from text, and the members of objects. Use these in place of json_loads and
 * json_dumps: when the buffer of either cannot grow, Jansson 2.14 drops characters unnoticed, and
 * its parser may then crash. Any thread. */
#ifndef ROUNDEL_BASE_JSON_TEXT_H
#define ROUNDEL_BASE_JSON_TEXT_H

#include <jansson.h>
#include <stdbool.h>

/* Like json_loadb. `problem` may be NULL. */
json_t *json_parse(const char *text, size_t size, size_t flags, json_error_t *problem);

/* For arrays and objects that others wrote. Strings may hold a NUL; Python's bare NaN, Infinity and
 * -Infinity become strings; and if an integer is too large for Jansson, all become reals. */
json_t *json_parse_lenient(const char *text, size_t size);

/* After json_parse has returned NULL: whether the text may be sound, and only memory was short. */
bool json_ran_out_of_memory(const json_error_t *problem);

/* Like json_dumps, and NULL for a NULL `json`. The caller frees the text with free. */
char *json_print(const json_t *json, size_t flags);

/* Likewise, with as few digits as read back exactly, so that 0.05 is not 0.050000000000000003. */
char *json_print_short(const json_t *json, size_t flags);

/* Adds a member to `object`, and returns that. Takes over both values, and gives NULL if either is
 * NULL or memory is short, so that calls can be chained. */
json_t *json_with(json_t *object, const char *key, json_t *value);

/* The string at `key`, or else `fallback`. `object` may be any value, or NULL. */
const char *json_text_or(const json_t *object, const char *key, const char *fallback);

/* Likewise, or else "". */
const char *json_text_of(const json_t *object, const char *key);

/* The first key of `a` whose value in `b` is another or missing, or else the first that only `b`
 * has. NULL if the two objects are equal. */
const char *json_differing_key(json_t *a, json_t *b);

#endif
