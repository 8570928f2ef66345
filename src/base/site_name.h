/* The names that `roundel run` gives its sites, and a simulation its clients. */
#ifndef ROUNDEL_BASE_SITE_NAME_H
#define ROUNDEL_BASE_SITE_NAME_H

#include "base/text.h"

/* "site-1" for index 0. */
const char *site_name_of(uint32_t index, char out[NAME_SIZE]);

/* Above 0, and in the order that strcmp gives those names. */
uint64_t site_name_rank(uint32_t index);

/* False unless `name` is spelled just so. */
bool site_name_parse(const char *name, uint32_t *out_index);

#endif
