/* Strings: names, numbers, and making other people's text safe to show. Any thread. */
#ifndef ROUNDEL_BASE_TEXT_H
#define ROUNDEL_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/limits.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Room for the name of a job or a site. */
#define NAME_SIZE (LIMIT_NAME_BYTES + 1)
/* Completes "a name ..." in messages. */
#define NAME_RULE                                                                                  \
    "starts with a letter or digit and has at most 63 letters, digits, \"_\", \".\" and \"-\""

bool name_is_valid(const char *name);

bool text_starts_with(const char *text, const char *prefix);

/* False for the empty text. */
bool text_consists_of(const char *text, const char *characters);

/* Copies as much as fits, cutting between characters. */
void text_copy(char *out, size_t size, const char *text);

/* Appends to the string in `out` as much as fits, cutting between characters. */
void text_append(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

/* Like text_copy, but spells out control characters, direction controls and bytes that are not
 * UTF-8, so that the result is one inert line. Cleaning twice changes nothing. */
void text_clean(char *out, size_t size, const char *text);

bool text_is_utf8(const char *text, size_t size);

/* The one of `choices` that `word` most likely misspells, or NULL if none is close. */
const char *text_nearest(const char *word, const char *const *choices, size_t count);

/* These take the whole string or nothing, and ignore the process's locale. */
bool text_to_double(const char *text, double *out);
bool text_to_u64(const char *text, uint64_t *out);

/* The shortest spelling that reads back exactly; "NaN", "Infinity" or "-Infinity" if not finite. */
#define DOUBLE_TEXT_SIZE 32
const char *text_from_double(double value, char out[DOUBLE_TEXT_SIZE]);

/* Such as "512 B" and "102.4 MB". */
#define BYTES_TEXT_SIZE 16
const char *text_from_bytes(uint64_t bytes, char out[BYTES_TEXT_SIZE]);

#endif
