/* The runs below some folders, each under an id. Requests name runs only by these ids, so no path
 * is ever made of what a browser sends. Any thread. */
#ifndef ROUNDEL_UI_CATALOG_H
#define ROUNDEL_UI_CATALOG_H

#include <stdio.h>

#include "base/file.h"

struct catalog;

/* Borrows `roots`. NULL if memory is short. */
struct catalog *catalog_create(const char *const *roots, size_t root_count);
void catalog_destroy(struct catalog *catalog); /* NULL is fine. */

/* Looks at the folders again, and reads the runs that may have changed. */
enum status catalog_refresh(struct catalog *catalog, size_t *out_count, struct error *err);

/* As of the last refresh: {"roots", "problem", "runs"}. */
enum status catalog_write(struct catalog *catalog, FILE *out, struct error *err);

/* STATUS_NOT_FOUND if there is no such run; it may also fail as card_check_files does. */
enum status catalog_find(struct catalog *catalog, const char *id, char out_dir[PATH_MAX],
                         struct error *err);

#endif
