#include "node/site_uplink.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"

static void drop_partial(struct uplink *uplink)
{
    intake_release(uplink->partial);
    uplink->partial = NULL;
}

/* So that inviting a relay again, and then its sites, shuts out whoever has its old invite. */
static enum status admit_relay(void *via, const struct caller *relay, struct error *err)
{
    return relay->serial >= (uint64_t)json_integer_value(json_object_get(via, "serial"))
               ? STATUS_OK
               : FAIL(err, STATUS_REFUSED, "%s runs with an invite that has been replaced",
                      relay->name);
}

enum status uplink_dial(struct uplink *uplink, const struct invite *invite, struct error *err)
{
    json_t *via = json_object_get(invite_terms(invite)->details, "via");
    struct link_target relay = {.address = invite_terms(invite)->address,
                                .name = json_string_value(json_object_get(via, "name")),
                                .admit = admit_relay,
                                .context = via,
                                .is_relay = true};
    return relay.name != NULL ? link_create_to(invite, &relay, &uplink->link, err)
                              : link_create(invite, &uplink->link, err);
}

void uplink_close(struct uplink *uplink)
{
    drop_partial(uplink);
    link_destroy(uplink->link);
    peer_node_close(uplink->peer);
    *uplink = (struct uplink){0};
}

enum status uplink_message(struct uplink *uplink, const char *body, char **out_answer,
                           size_t *out_size, struct error *err)
{
    if (uplink->peer == NULL) {
        return link_message(uplink->link, body, strlen(body), ANSWER_TIMEOUT_MS, out_answer,
                            out_size, err);
    }
    TRY(peer_site_message(uplink->peer, body, out_answer, err));
    *out_size = strlen(*out_answer);
    return STATUS_OK;
}

enum status uplink_welcome(struct uplink *uplink, struct welcome *out, struct error *err)
{
    char *text = NULL;
    uint64_t version = uplink->welcome_version;
    *out = (struct welcome){0};
    if (uplink->peer == NULL) {
        TRY(link_welcome(uplink->link, &version, &text, err));
    }
    if (text == NULL) {
        return STATUS_OK;
    }
    json_t *welcome = json_parse(text, strlen(text), 0, NULL);
    free(text);
    json_t *config = json_object_get(welcome, "config");
    json_int_t give_up_ms = json_integer_value(json_object_get(welcome, "give_up_ms"));
    bool good = json_is_object(config) && give_up_ms > 0 && give_up_ms <= LIMIT_DURATION_MS;
    if (good) {
        *out = (struct welcome){json_incref(config), give_up_ms};
        uplink->welcome_version = version;
    }
    json_decref(welcome);
    return good ? STATUS_OK : FAIL(err, STATUS_FAILED, "cannot read the coordinator's welcome");
}

enum status uplink_get(struct uplink *uplink, const struct blob_ref *ref, struct arena *arena,
                       bool reuse, struct blob **out, struct error *err)
{
    if (uplink->peer != NULL) {
        return peer_site_get(uplink->peer, ref, out, err);
    }
    if (uplink->partial == NULL || !blob_ref_equal(intake_ref(uplink->partial), ref)) {
        drop_partial(uplink);
        struct intake_options options = {.place = {.ref = *ref, .name = "the run's model"}};
        TRY(arena_take(arena, reuse, &options.place, err));
        TRY(intake_create(&options, &uplink->partial, err));
    }
    enum status status = link_get(uplink->link, uplink->partial, err);
    if (status == STATUS_OK) {
        *out = intake_blob(uplink->partial);
    }
    if (status != STATUS_UNREACHABLE) {
        drop_partial(uplink);
    }
    return status;
}

enum status uplink_put(struct uplink *uplink, const struct result *result, struct blob *blob,
                       struct error *err)
{
    return uplink->peer != NULL ? peer_site_put(uplink->peer, result, blob, err)
                                : link_put(uplink->link, blob, err);
}

void uplink_cancel(struct uplink *uplink, enum lane lane)
{
    if (uplink->peer != NULL) {
        peer_site_cancel(uplink->peer, lane, true);
    } else {
        link_cancel(uplink->link, lane);
    }
}

void uplink_resume(struct uplink *uplink, enum lane lane)
{
    if (uplink->peer != NULL) {
        peer_site_cancel(uplink->peer, lane, false);
    } else {
        link_resume(uplink->link, lane);
    }
}

bool uplink_is_lost(struct uplink *uplink, enum status status)
{
    struct error ignored;
    if (status == STATUS_REFUSED || status == STATUS_SUPERSEDED || status == STATUS_MISMATCH ||
        status == STATUS_INVALID) {
        return true;
    }
    return status != STATUS_OK && uplink->peer != NULL &&
           peer_site_check(uplink->peer, &ignored) == status;
}
