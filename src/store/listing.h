/* The names in a folder. Any thread. */
#ifndef ROUNDEL_STORE_LISTING_H
#define ROUNDEL_STORE_LISTING_H

#include "base/error.h"

/* Calls `visit` for each name but "." and "..", in bytewise order, until it fails. The names are
 * read first, so `visit` may change the folder. */
enum status listing_each(const char *dir,
                         enum status (*visit)(void *context, const char *name, struct error *err),
                         void *context, struct error *err);

#endif
