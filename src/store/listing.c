#include "store/listing.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int bytewise(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

enum status listing_each(const char *dir,
                         enum status (*visit)(void *context, const char *name, struct error *err),
                         void *context, struct error *err)
{
    struct dirent **entries;
    int count = scandir(dir, &entries, is_child, bytewise);
    if (count < 0) {
        return FAIL_ERRNO(err, "cannot read the folder %s", dir);
    }
    enum status status = STATUS_OK;
    for (int i = 0; i < count; i++) {
        if (status == STATUS_OK) {
            status = visit(context, entries[i]->d_name, err);
        }
        free(entries[i]);
    }
    free(entries);
    return status;
}
