#include "track/places.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "store/listing.h"
#include "store/names.h"
#include "track/chunk.h"

/* Adds `name` to `path`. False unless that is of the given type, and no link. */
static bool descend(char path[PATH_MAX], const char *name, mode_t type)
{
    struct error ignored;
    struct stat info;
    return path_join(path, path, name, &ignored) == STATUS_OK && lstat(path, &info) == 0 &&
           (info.st_mode & S_IFMT) == type;
}

static bool has_metrics(const char *place)
{
    char path[PATH_MAX];
    text_copy(path, sizeof path, place);
    return descend(path, RUN_METRICS_DATABASE, S_IFREG);
}

/* A peer keeps all that it logs. The scalars of a coordinator's site count where they arrived. */
static bool find_site(const char *dir, const char *site, bool scalar, char out[PATH_MAX])
{
    text_copy(out, PATH_MAX, dir);
    return name_is_valid(site) && descend(out, RUN_SITES, S_IFDIR) && descend(out, site, S_IFDIR) &&
           (has_metrics(out) ||
            (!scalar && descend(out, SITE_TRACKED, S_IFDIR) && has_metrics(out)));
}

void place_find(const char *dir, const struct series_key *key, char out[PATH_MAX])
{
    if (key->site == NULL || !find_site(dir, key->site, key->kind == VALUE_SCALAR, out)) {
        text_copy(out, PATH_MAX, dir);
    }
}

struct tour {
    const char *dir;
    enum status (*visit)(void *context, const char *place, const char *site, struct error *err);
    void *context;
};

static enum status visit_site(void *context, const char *name, struct error *err)
{
    const struct tour *tour = context;
    char place[PATH_MAX];
    return find_site(tour->dir, name, false, place) ? tour->visit(tour->context, place, name, err)
                                                    : STATUS_OK;
}

enum status place_each(const char *dir,
                       enum status (*visit)(void *context, const char *place, const char *site,
                                            struct error *err),
                       void *context, struct error *err)
{
    char sites[PATH_MAX];
    TRY(visit(context, dir, NULL, err));
    text_copy(sites, sizeof sites, dir);
    return descend(sites, RUN_SITES, S_IFDIR)
               ? listing_each(sites, visit_site, &(struct tour){dir, visit, context}, err)
               : STATUS_OK;
}

enum status place_read(const char *place,
                       enum status (*work)(void *context, struct db *db, struct error *err),
                       void *context, struct error *err)
{
    char path[PATH_MAX];
    struct stat info;
    TRY(path_join(path, place, RUN_METRICS_DATABASE, err));
    if (lstat(path, &info) != 0) {
        return errno == ENOENT ? STATUS_OK : FAIL_ERRNO(err, "cannot read %s", path);
    }
    return chunk_explain(
        path, S_ISREG(info.st_mode) ? db_read(path, work, context, err) : STATUS_DAMAGED, err);
}

bool place_is_file_name(const char *name)
{
    return name[0] != '\0' && strchr(name, '/') == NULL && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0;
}
