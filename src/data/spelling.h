/* The one spelling by which names of columns and classes are compared. Any thread.
 *
 * Sites must agree on it whatever their locale and C library, and it orders a model's inputs, so
 * stored models depend on it. */
#ifndef ROUNDEL_DATA_SPELLING_H
#define ROUNDEL_DATA_SPELLING_H

#include <stddef.h>

/* Lower case, accents composed, no padding, and "_" for each inner run of spaces, underscores and
 * hyphens. A hyphen at either end stays, for "HER2-" is not "HER2". The result is never longer than
 * `text`, is its own normal spelling, and may overwrite `text`. */
void spelling_write(char *out, const char *text);

/* The same in fresh memory; NULL if memory is short. */
char *spelling_create(const char *text);

/* The bytes of the blank or invisible character that `text` starts with, or else 0. */
size_t spelling_blank_bytes(const char *text, size_t size);

#endif
