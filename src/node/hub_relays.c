/* The folder at the top says who may enter the run, also below a relay. Each relay is sent its part
 * of that list with its orders, until its reports show that it goes by it. */
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "node/relay_state.h"
#include "store/routes.h"

static const char *own_name(const struct hub *hub)
{
    return hub->invite != NULL ? invite_terms(hub->invite)->name : "";
}

bool hub_is_dialled_by(const struct hub *hub, const char *name)
{
    struct route route;
    struct error ignored;
    return route_read(hub->dir, name, &route, &ignored) != STATUS_OK ||
           strcmp(route.via, own_name(hub)) == 0;
}

enum status hub_check_route(struct hub *hub, const struct caller *caller, struct error *err)
{
    struct route route;
    if (hub->relay != NULL) {
        pthread_mutex_lock(&hub->lock);
        enum status status =
            hub->relay->admits ? STATUS_OK : FAIL(err, STATUS_UNREACHABLE, "%s", hub->relay->why);
        pthread_mutex_unlock(&hub->lock);
        TRY(status);
    }
    if (route_read(hub->dir, caller->name, &route, err) != STATUS_OK) {
        hub_log(hub, LOG_ERROR, caller->name, err->message);
        return FAIL(err, STATUS_UNREACHABLE, "the coordinator cannot read its list of invites");
    }
    if (hub->relay != NULL && caller->serial > route.serial) {
        return FAIL(err, STATUS_UNREACHABLE, "%s has not heard of this invite of %s yet",
                    own_name(hub), caller->name);
    }
    if (strcmp(route.via, own_name(hub)) != 0) {
        return FAIL(err, STATUS_REFUSED,
                    "the latest invite of %s is for another relay or coordinator; ask the run's "
                    "operator for it",
                    caller->name);
    }
    return STATUS_OK;
}

/* NULL if memory is short. */
static json_t *list_for(json_t *routes, const char *relay)
{
    json_t *names = routes_below(routes, relay);
    char *text = json_print(names, JSON_COMPACT | JSON_SORT_KEYS);
    if (text == NULL) {
        json_decref(names);
        return NULL;
    }
    struct digest digest = digest_of(text, strlen(text));
    uint64_t fingerprint;
    free(text);
    memcpy(&fingerprint, digest.bytes, sizeof fingerprint);
    return json_pack("{sI so}", "fingerprint", (json_int_t)(fingerprint >> 12 | 1), "names", names);
}

/* Takes over `list`, which is NULL for a site. */
static void set_list(struct hub *hub, uint32_t site, json_t *list)
{
    struct slot *slot = &hub->slots[site];
    bool same = list == slot->invites || json_equal(list, slot->invites);
    json_decref(slot->invites);
    slot->invites = list;
    if (!same) {
        hub_step(hub, (struct coordinator_event){.kind = list != NULL ? COORDINATOR_IS_RELAY
                                                                      : COORDINATOR_IS_SITE,
                                                 .site = site});
    }
}

static bool is_own_relay(const struct hub *hub, const json_t *route)
{
    return json_is_true(json_object_get(route, "relay")) &&
           strcmp(json_string_value(json_object_get(route, "via")), own_name(hub)) == 0;
}

void hub_review_relays(struct hub *hub)
{
    struct error err;
    json_t *routes;
    pthread_mutex_unlock(&hub->lock);
    pthread_mutex_lock(&hub->review_lock); /* Or an older reading could replace a newer one. */
    enum status status = routes_read(hub->dir, &routes, &err);
    pthread_mutex_lock(&hub->lock);
    pthread_mutex_unlock(&hub->review_lock);
    if (status != STATUS_OK) {
        if (status != STATUS_NOT_FOUND) {
            hub_log(hub, LOG_ERROR, NULL, err.message);
        }
        return;
    }
    for (uint32_t site = 0; site < coordinator_site_count(hub->core); site++) {
        if (!is_own_relay(hub, json_object_get(routes, coordinator_site_name(hub->core, site)))) {
            set_list(hub, site, NULL);
        }
    }
    const char *name;
    json_t *route;
    json_object_foreach (routes, name, route) {
        uint32_t site;
        if (is_own_relay(hub, route) && hub_enrol(hub, name, &site, &err) == STATUS_OK) {
            json_t *list = list_for(routes, name);
            set_list(hub, site, list != NULL ? list : json_incref(hub->slots[site].invites));
        }
    }
    json_decref(routes);
}

bool hub_add_invites(const struct slot *slot, json_t *order)
{
    uint64_t latest = (uint64_t)json_integer_value(json_object_get(slot->invites, "fingerprint"));
    return slot->invites == NULL || slot->invites_seen == latest ||
           json_object_set(order, "invites", slot->invites) == 0;
}
