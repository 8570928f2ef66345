/* Keeps credentials out of what is recorded. Any thread. */
#ifndef ROUNDEL_TRACK_SCRUB_H
#define ROUNDEL_TRACK_SCRUB_H

#include <jansson.h>
#include <stddef.h>

/* In each URL of the text, takes out the user and password, and the value of each parameter whose
 * name suggests a secret. Returns the new size, which is never larger. */
size_t scrub_text(char *text, size_t size);

/* Likewise for a line of output, which also loses the value in `password=x`, `'api_key': 'x'` and
 * the like. */
size_t scrub_line(char *line, size_t size);

/* Likewise for a diff, but only for quoted values in added lines, so that it stays code. */
size_t scrub_diff(char *diff, size_t size);

/* An array of the words, each of which ends in a NUL, without URLs' credentials and without the
 * value in `--password x`, `--password=x` and the like. NULL if memory is short. */
json_t *scrub_command(const char *words, size_t size);

/* A string of the scrubbed text, with "?" for each byte above 127 unless it is UTF-8. NULL if
 * memory is short. */
json_t *scrub_string(const char *text, size_t size);

/* A copy in which each string and key is scrubbed, and a string under a key such as "password" is
 * left out. NULL if memory is short. */
json_t *scrub_json(json_t *json);

#endif
