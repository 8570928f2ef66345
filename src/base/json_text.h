/* JSON to and from text. Use these in place of json_loads and json_dumps: when the buffer of either
 * cannot grow, Jansson 2.14 drops characters unnoticed, and its parser may then crash. Any thread.
 */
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

#endif
