/* A swarm's bars: for each name, the lowest serial of an invite that is still good. They only rise.
 * As JSON they are {NAME: SERIAL}. Any thread of any process; a change shows in store_poll. */
#ifndef ROUNDEL_STORE_BARS_H
#define ROUNDEL_STORE_BARS_H

#include <jansson.h>

#include "base/text.h"

/* A new reference, with the names in order. */
enum status bars_read(const char *dir, json_t **out, struct error *err);

/* 0 if `name` has no bar. */
enum status bars_find(const char *dir, const char *name, uint64_t *out, struct error *err);

/* Both are durable, and leave a bar that is already as high. STATUS_INVALID for what is no name or
 * serial, and beyond LIMIT_BARS names. */
enum status bars_raise(const char *dir, const char *name, uint64_t serial, struct error *err);
enum status bars_merge(const char *dir, json_t *bars, struct error *err);

#endif
