/* Which invited names are relays, and which dial one. The folder that makes the invites has them
 * all, and a relay's folder a copy of those below it. Any thread. */
#ifndef ROUNDEL_STORE_ROUTES_H
#define ROUNDEL_STORE_ROUTES_H

#include <jansson.h>

#include "base/text.h"

/* All zero is that of a plain site of the coordinator, which has no file. */
struct route {
    bool relay;
    char via[NAME_SIZE]; /* The relay that it dials, or empty. */
    uint64_t serial;     /* Of its latest invite. */
};

/* Like folder_invite. */
enum status route_invite(const char *dir, const char *name, const char *id,
                         const struct route *route, struct error *err);
enum status route_read(const char *dir, const char *name, struct route *out, struct error *err);

/* A new object with a member for each name that has a route, and in it the state of its invite. */
enum status routes_read(const char *dir, json_t **out, struct error *err);

/* The members of `routes` that lie below `relay`, at any depth. NULL if memory is short. */
json_t *routes_below(json_t *routes, const char *relay);

/* Makes a relay's folder follow such a list. A name that has been revoked in that folder stays so
 * until it is invited again. STATUS_INVALID for what is no list. */
enum status routes_follow(const char *dir, json_t *routes, struct error *err);

/* Marks a run folder as this relay's. STATUS_INVALID if it is anybody else's. */
enum status relay_folder_claim(const char *dir, const char *run_id, const char *name,
                               struct error *err);
bool folder_is_relays(const char *dir);

#endif
