#include <string.h>

#include "core/wire.h"
#include "node/hub_state.h"
#include "store/folder.h"
#include "track/feed.h"

static enum status admit(void *context, const struct caller *caller, struct error *err)
{
    static const char *const fates[] = {[INVITE_REPLACED] = "has been replaced by a newer one",
                                        [INVITE_REVOKED] = "has been revoked",
                                        [INVITE_UNKNOWN] = "is not on the run's list"};
    struct hub *hub = context;
    enum invite_standing standing;
    TRY(hub_check_route(hub, caller, err));
    if (folder_check_invite(hub->dir, caller->name, caller->invite_id, &standing, err) !=
        STATUS_OK) {
        hub_log(hub, LOG_ERROR, caller->name, err->message);
        return FAIL(err, STATUS_UNREACHABLE, "the coordinator cannot read its list of invites");
    }
    if (standing != INVITE_GOOD) {
        return FAIL(err, STATUS_REFUSED,
                    "the invite of %s %s; ask the run's operator for a new one", caller->name,
                    fates[standing]);
    }
    return STATUS_OK;
}

/* On success the reply is the slot's to answer. */
static enum status take_report(struct hub *hub, const struct caller *caller,
                               const struct report *report, struct reply *reply, struct error *err)
{
    uint32_t site;
    TRY(hub_enrol(hub, caller->name, &site, err));
    struct slot *slot = &hub->slots[site];
    bool same = caller->instance == slot->instance;
    if (hub->ended) {
        return FAIL(err, STATUS_UNREACHABLE, "the coordinator is shutting down");
    }
    if (caller->instance < slot->instance ||
        (same && (report->sequence < slot->sequence || slot->shut_out))) {
        return FAIL(err, STATUS_UNREACHABLE, "the message is out of date");
    }
    hub_turn_away(hub, site, STATUS_UNREACHABLE, "a later message has replaced this one");
    /* The invite may have been cancelled between the join and this first message. */
    hub->recheck_invites |= !same;
    text_copy(slot->invite_id, sizeof slot->invite_id, caller->invite_id);
    slot->instance = caller->instance;
    slot->sequence = report->sequence;
    slot->invites_seen = report->invites;
    slot->shut_out = false;
    slot->alive_until_ms =
        report->farewell == FAREWELL_NONE ? awake_clock_read(&hub->clock) + SILENCE_MS : 0;
    slot->reply = reply;
    watch_hear(hub->watch, caller->name, report);
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_REPORT,
                                             .site = site,
                                             .instance = caller->instance,
                                             .report = report,
                                             .tags = &caller->tags});
    log_write_lines(&(struct logger){hub_log_quietly, hub}, LOG_ERROR, caller->name, report->trace);
    return STATUS_OK;
}

static void on_message(void *context, const struct caller *caller, const char *body, size_t size,
                       struct reply *reply)
{
    struct hub *hub = context;
    if (feed_is_message(body, size)) {
        hub_take_feed(hub, caller, body, size, reply);
        return;
    }
    struct decoded_report decoded;
    struct error err;
    enum status status = report_decode(body, size, &decoded, &err);
    if (status == STATUS_OK) {
        pthread_mutex_lock(&hub->lock);
        status = take_report(hub, caller, &decoded.report, reply, &err);
        pthread_mutex_unlock(&hub->lock);
    }
    if (status != STATUS_OK) {
        reply_fail(reply, status, &err);
    }
    decoded_report_clear(&decoded);
}

/* Only the run's own model: no site can read another's update. */
static enum status find_blob(void *context, const struct caller *caller,
                             const struct digest *digest, struct blob **out, struct error *err)
{
    struct hub *hub = context;
    (void)caller;
    pthread_mutex_lock(&hub->lock);
    *out = hub_find_weights(hub, digest);
    struct blob *const blobs[] = {hub->model.layout_blob, hub->model.frozen, hub->proposed_layout,
                                  hub->file_layout};
    for (size_t i = 0; *out == NULL && i < COUNT_OF(blobs); i++) {
        if (blobs[i] != NULL && digest_equal(&blob_ref(blobs[i])->digest, digest)) {
            *out = blob_retain(blobs[i]);
        }
    }
    pthread_mutex_unlock(&hub->lock);
    *out = *out != NULL ? *out : patches_find(&hub->patches, digest);
    return *out != NULL ? STATUS_OK : FAIL(err, STATUS_NOT_FOUND, "the run has moved on");
}

static enum status find_intake(void *context, const struct caller *caller,
                               const struct digest *digest, struct intake **out, struct error *err)
{
    struct hub *hub = context;
    uint32_t site;
    *out = NULL;
    pthread_mutex_lock(&hub->lock);
    if (hub_enrol(hub, caller->name, &site, err) == STATUS_OK) {
        const struct upload *upload = hub->slots[site].upload;
        if (upload != NULL && upload->intake != NULL && digest_equal(&upload->digest, digest) &&
            hub->slots[site].instance == caller->instance) {
            *out = intake_retain(upload->intake);
        }
    }
    pthread_mutex_unlock(&hub->lock);
    return *out != NULL ? STATUS_OK
                        : FAIL(err, STATUS_NOT_FOUND, "the coordinator has not asked for this");
}

static void count_range(void *context, const struct caller *caller, uint64_t in_bytes,
                        uint64_t out_bytes)
{
    const struct hub *hub = context;
    (void)caller;
    store_count_traffic(hub->store, in_bytes, out_bytes);
}

struct service hub_service(struct hub *hub)
{
    return (struct service){hub, admit, on_message, find_blob, find_intake, count_range};
}

static void enrol_invited(void *context, const char *name)
{
    struct hub *hub = context;
    struct error ignored;
    uint32_t site;
    if (!hub_is_dialled_by(hub, name)) {
        return;
    }
    pthread_mutex_lock(&hub->lock);
    (void)hub_enrol(hub, name, &site, &ignored); /* Only so that a wait can name it. */
    pthread_mutex_unlock(&hub->lock);
}

static void check_invite(struct hub *hub, uint32_t site)
{
    struct error ignored;
    struct slot seen = hub->slots[site];
    char name[NAME_SIZE];
    enum invite_standing standing;
    text_copy(name, sizeof name, coordinator_site_name(hub->core, site));
    pthread_mutex_unlock(&hub->lock);
    const char *id = seen.instance != 0 ? seen.invite_id : NULL;
    bool good = folder_check_invite(hub->dir, name, id, &standing, &ignored) != STATUS_OK ||
                standing == INVITE_GOOD;
    if (!hub_is_dialled_by(hub, name)) {
        good = false;
        standing = INVITE_REVOKED; /* As far as these rounds go. */
    }
    pthread_mutex_lock(&hub->lock);
    if (good || hub->slots[site].instance != seen.instance) {
        return;
    }
    /* The site joins again at once, and `admit` tells it why it may not. */
    hub->slots[site].shut_out = true;
    hub_turn_away(hub, site, STATUS_UNREACHABLE, "the session has ended");
    if (standing == INVITE_REVOKED) {
        hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_REVOKED, .site = site});
    }
}

void hub_check_invites(struct hub *hub)
{
    struct error ignored;
    hub->recheck_invites = false;
    hub_review_relays(hub);
    pthread_mutex_unlock(&hub->lock);
    server_review(hub->server); /* It also knows the sessions that have never sent a message. */
    (void)folder_list_invites(hub->dir, enrol_invited, hub, &ignored);
    pthread_mutex_lock(&hub->lock);
    for (uint32_t site = 0; site < coordinator_site_count(hub->core); site++) {
        check_invite(hub, site);
    }
}
