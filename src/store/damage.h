/* The one wording for damage that `roundel repair` can deal with. Both return STATUS_DAMAGED. */
#ifndef ROUNDEL_STORE_DAMAGE_H
#define ROUNDEL_STORE_DAMAGE_H

#include "base/file.h"

static inline enum status fail_damaged_in(const char *dir, const char *path, const char *how,
                                          struct error *err)
{
    return FAIL(err, STATUS_DAMAGED, "%s is damaged (%s); run `roundel repair %s`", path, how, dir);
}

/* For a file that lies directly in the run folder. */
static inline enum status fail_damaged_file(const char *path, const char *how, struct error *err)
{
    char dir[PATH_MAX];
    path_parent(dir, path);
    return fail_damaged_in(dir, path, how, err);
}

#endif
