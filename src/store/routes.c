/* A route lies beside its invite's file, so that whatever watches the invites sees it change. */
#include "store/routes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "store/folder.h"
#include "store/invite_files.h"
#include "store/listing.h"
#include "store/names.h"

#define SUFFIX ".route"

enum { FILE_BYTES_MAX = 1024 };

/* Takes over `json`. */
static enum status write_json(const char *path, json_t *json, struct error *err)
{
    char *text = json_print(json, JSON_COMPACT);
    json_decref(json);
    enum status status = text != NULL
                             ? file_replace(path, text, strlen(text), 0600, FILE_DURABLE, err)
                             : FAIL_MEMORY(err);
    free(text);
    return status;
}

/* Text that is not JSON gives NULL. */
static enum status read_json(const char *path, json_t **out, struct error *err)
{
    char *text;
    size_t size;
    TRY(file_read(path, FILE_BYTES_MAX, &text, &size, err));
    *out = json_parse(text, size, 0, NULL);
    free(text);
    return STATUS_OK;
}

static json_t *route_to_json(const struct route *route)
{
    return json_pack("{sb ss sI}", "relay", route->relay, "via", route->via, "serial",
                     (json_int_t)route->serial);
}

static bool route_from_json(json_t *json, struct route *out)
{
    int relay;
    const char *via;
    json_int_t serial;
    if (json_unpack(json, "{sb ss sI}", "relay", &relay, "via", &via, "serial", &serial) != 0 ||
        serial < 0 || (via[0] != '\0' && !name_is_valid(via))) {
        return false;
    }
    *out = (struct route){.relay = relay, .serial = (uint64_t)serial};
    text_copy(out->via, sizeof out->via, via);
    return true;
}

static enum status route_write(const char *dir, const char *name, const struct route *route,
                               struct error *err)
{
    char path[PATH_MAX];
    TRY(invite_file_path(path, dir, name, SUFFIX, err));
    if (route->relay || route->via[0] != '\0') {
        folder_restore_subfolders(dir);
        return write_json(path, route_to_json(route), err);
    }
    return unlink(path) == 0 || errno == ENOENT ? STATUS_OK
                                                : FAIL_ERRNO(err, "cannot remove %s", path);
}

/* The serial comes last, here and at a relay: whoever sees it finds the id that goes with it. */
enum status route_invite(const char *dir, const char *name, const char *id,
                         const struct route *route, struct error *err)
{
    struct route before = *route;
    before.serial = 0;
    TRY(folder_check(dir, err));
    TRY(route_write(dir, name, &before, err));
    TRY(folder_invite(dir, name, id, err));
    return route->serial > 0 ? route_write(dir, name, route, err) : STATUS_OK;
}

enum status route_read(const char *dir, const char *name, struct route *out, struct error *err)
{
    char path[PATH_MAX];
    json_t *json;
    *out = (struct route){0};
    TRY(invite_file_path(path, dir, name, SUFFIX, err));
    enum status status = read_json(path, &json, err);
    if (status != STATUS_OK) {
        return status == STATUS_NOT_FOUND ? STATUS_OK : status;
    }
    bool sound = route_from_json(json, out);
    json_decref(json);
    return sound ? STATUS_OK
                 : FAIL(err, STATUS_DAMAGED, "%s is damaged; remove it, and invite %s again", path,
                        name);
}

struct walk {
    const char *dir;
    json_t *routes;
};

static enum status read_entry(void *context, const char *entry, struct error *err)
{
    const struct walk *walk = context;
    char name[NAME_SIZE];
    const char *suffix = invite_file_owner(entry, name);
    if (suffix == NULL || strcmp(suffix, SUFFIX) != 0) {
        return STATUS_OK;
    }
    struct route route;
    char path[PATH_MAX];
    char *id;
    size_t size;
    TRY(route_read(walk->dir, name, &route, err));
    TRY(invite_file_path(path, walk->dir, name, "", err));
    enum status status = file_read(path, LIMIT_INVITE_ID_BYTES, &id, &size, err);
    if (status != STATUS_OK) {
        return status == STATUS_NOT_FOUND ? STATUS_OK : status; /* It is being invited. */
    }
    json_t *json = route_to_json(&route);
    bool whole = json_object_set_new(walk->routes, name, json) == 0 &&
                 json_object_set_new(json, "invite", json_string(id)) == 0;
    free(id);
    return whole ? STATUS_OK : FAIL_MEMORY(err);
}

enum status routes_read(const char *dir, json_t **out, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_INVITES, err));
    struct walk walk = {dir, json_object()};
    enum status status =
        walk.routes != NULL ? listing_each(path, read_entry, &walk, err) : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        json_decref(walk.routes);
        return status;
    }
    *out = walk.routes;
    return STATUS_OK;
}

static bool is_below(json_t *routes, const json_t *route, const char *relay)
{
    /* Bounded, in case the files have been edited into a ring. */
    for (size_t depth = 0; route != NULL && depth <= json_object_size(routes); depth++) {
        const char *via = json_string_value(json_object_get(route, "via"));
        if (strcmp(via, relay) == 0) {
            return true;
        }
        route = json_object_get(routes, via);
    }
    return false;
}

json_t *routes_below(json_t *routes, const char *relay)
{
    json_t *below = json_object();
    const char *name;
    json_t *route;
    json_object_foreach (routes, name, route) {
        if (is_below(routes, route, relay) && json_object_set(below, name, route) != 0) {
            json_decref(below);
            return NULL;
        }
    }
    return below;
}

static bool is_revoked(const json_t *route)
{
    return json_string_length(json_object_get(route, "invite")) == 0;
}

static enum status follow_one(const char *dir, const char *name, json_t *theirs, json_t *ours,
                              struct error *err)
{
    struct route route;
    struct route had = {0};
    char path[PATH_MAX];
    const char *id = json_string_value(json_object_get(theirs, "invite"));
    if (!route_from_json(theirs, &route) || id == NULL || strlen(id) > LIMIT_INVITE_ID_BYTES) {
        return FAIL(err, STATUS_INVALID,
                    "cannot read the list of invites; run the same Roundel at both ends");
    }
    bool revoked_here =
        route_from_json(ours, &had) && had.serial == route.serial && is_revoked(ours);
    if (revoked_here || json_equal(theirs, ours)) {
        return STATUS_OK;
    }
    TRY(invite_file_path(path, dir, name, "", err));
    TRY(file_replace(path, id, strlen(id), 0600, FILE_DURABLE, err));
    return route_write(dir, name, &route, err);
}

static enum status follow_all(const char *dir, json_t *theirs, json_t *ours, struct error *err)
{
    const char *name;
    json_t *route;
    json_object_foreach (theirs, name, route) {
        TRY(follow_one(dir, name, route, json_object_get(ours, name), err));
    }
    json_object_foreach (ours, name, route) {
        if (json_object_get(theirs, name) == NULL && !is_revoked(route)) {
            TRY(folder_revoke(dir, name, err)); /* It has been invited to another place. */
        }
    }
    return STATUS_OK;
}

enum status routes_follow(const char *dir, json_t *routes, struct error *err)
{
    json_t *ours;
    TRY(routes_read(dir, &ours, err));
    enum status status = follow_all(dir, routes, ours, err);
    json_decref(ours);
    return status;
}

bool folder_is_relays(const char *dir)
{
    return dir_has(dir, RUN_RELAY);
}

enum status relay_folder_claim(const char *dir, const char *run_id, const char *name,
                               struct error *err)
{
    char path[PATH_MAX];
    json_t *found = NULL;
    TRY(path_join(path, dir, RUN_RELAY, err));
    enum status status = read_json(path, &found, err);
    if (status != STATUS_NOT_FOUND) {
        TRY(status);
    }
    json_t *mine = json_pack("{ss ss}", "run", run_id, "name", name);
    if (status == STATUS_NOT_FOUND && !folder_has_key(dir)) {
        return write_json(path, mine, err);
    }
    bool same = json_equal(found, mine);
    json_decref(found);
    json_decref(mine);
    return same ? STATUS_OK
                : FAIL(err, STATUS_INVALID,
                       "%s belongs to another run, or to its coordinator or another relay; give "
                       "the relay %s a folder of its own with --dir",
                       dir, name);
}
