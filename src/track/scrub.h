/* Keeps credentials in URLs out of what is recorded. Any thread. */
#ifndef ROUNDEL_TRACK_SCRUB_H
#define ROUNDEL_TRACK_SCRUB_H

#include <jansson.h>
#include <stddef.h>

/* In each URL of the text, takes out the user and password, and the value of each parameter whose
 * name suggests a secret. Returns the new size, which is never larger. */
size_t scrub_text(char *text, size_t size);

/* A string of the scrubbed text, with "?" for each byte above 127 unless it is UTF-8. NULL if
 * memory is short. */
json_t *scrub_string(const char *text, size_t size);

/* A copy in which each string and key is scrubbed. NULL if memory is short. */
json_t *scrub_json(json_t *json);

#endif
