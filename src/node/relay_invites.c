#include "node/relay_invites.h"

#include <string.h>

#include "base/clock.h"
#include "job/combinations.h"
#include "store/folder.h"
#include "store/routes.h"

static enum status check_weights(const struct job *job, const char *name, struct error *err)
{
    for (size_t i = 0; i < job->method.weight_count; i++) {
        if (strcmp(job->method.weights[i].name, name) == 0) {
            return FAIL(err, STATUS_INVALID,
                        "\"sync.weights\" lists %s, but a relay weighs what its sites weigh "
                        "together; list those instead",
                        name);
        }
    }
    return STATUS_OK;
}

/* Walks up from the relay that is to be dialled. */
static enum status check_chain(const char *dir, const struct invitation *invitation,
                               char out_top[NAME_SIZE], struct error *err)
{
    struct route route = {0};
    text_copy(route.via, sizeof route.via, invitation->via);
    for (uint32_t depth = 0; route.via[0] != '\0'; depth++) {
        if (strcmp(route.via, invitation->name) == 0 || depth == LIMIT_BELOW_RELAY) {
            return FAIL(err, STATUS_INVALID, "--via %s would put %s below itself", invitation->via,
                        invitation->name);
        }
        text_copy(out_top, NAME_SIZE, route.via);
        TRY(route_read(dir, out_top, &route, err));
    }
    return STATUS_OK;
}

static enum status check_room(const char *dir, const char *top, const char *name, struct error *err)
{
    json_t *routes;
    TRY(routes_read(dir, &routes, err));
    json_t *below = routes_below(routes, top);
    json_t *brought = routes_below(routes, name);
    bool whole = below != NULL && json_object_update(below, brought) == 0 &&
                 json_object_set_new(below, name, json_null()) == 0;
    size_t count = json_object_size(below);
    json_decref(brought);
    json_decref(below);
    json_decref(routes);
    if (!whole) {
        return FAIL_MEMORY(err);
    }
    return count <= LIMIT_BELOW_RELAY
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID,
                      "at most %d names can be invited below %s; add another relay beside it",
                      LIMIT_BELOW_RELAY, top);
}

static enum status plan_via(const char *dir, struct invitation *invitation, struct error *err)
{
    const char *via = invitation->via;
    struct route route = {0};
    enum invite_standing standing;
    char top[NAME_SIZE];
    TRY(folder_check_invite(dir, via, NULL, &standing, err));
    if (standing == INVITE_GOOD) {
        TRY(route_read(dir, via, &route, err));
    }
    if (!route.relay) {
        return FAIL(err, STATUS_INVALID,
                    "--via: \"%.80s\" %s in %s; first run `roundel invite JOB %.80s --relay`", via,
                    standing == INVITE_REVOKED ? "has been revoked" : "is no relay", dir, via);
    }
    invitation->via_serial = route.serial;
    TRY(check_chain(dir, invitation, top, err));
    return check_room(dir, top, invitation->name, err);
}

enum status relay_plan_invite(const struct job *job, const char *dir, struct invitation *invitation,
                              struct error *err)
{
    struct route earlier;
    TRY(job_check_combinations(job, true, err));
    if (invitation->relay) {
        TRY(check_weights(job, invitation->name, err));
    }
    if (invitation->via != NULL) {
        TRY(plan_via(dir, invitation, err));
    }
    TRY(route_read(dir, invitation->name, &earlier, err));
    uint64_t now_ms = (uint64_t)(clock_wall_s() * 1000);
    invitation->serial = now_ms > earlier.serial ? now_ms : earlier.serial + 1;
    return STATUS_OK;
}
