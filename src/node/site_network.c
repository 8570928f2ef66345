#include "node/site_network.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "core/wire.h"

static void queue_notice(struct site_network *network, enum log_level level, const char *text)
{
    if (network->notice_count == SITE_NOTICES_MAX) {
        network->notice_count--;
        memmove(network->notices, network->notices + 1,
                network->notice_count * sizeof *network->notices);
    }
    struct site_notice *notice = &network->notices[network->notice_count++];
    notice->level = level;
    text_clean(notice->text, sizeof notice->text, text);
}

static void set_blob(struct blob **slot, struct blob *blob)
{
    blob_release(*slot);
    *slot = blob;
}

static void post_report(struct site_network *network, const struct report *report)
{
    struct error ignored;
    free(network->outbox);
    /* A report that cannot be encoded is as good as lost; the messenger says so. */
    if (report_encode(report, &network->outbox, &ignored) != STATUS_OK) {
        network->outbox = NULL;
    }
    if (network->in_call) {
        uplink_cancel(&network->uplink, LANE_MESSAGES);
    }
}

/* Only after the farewell, which the peer has to pass on. */
static void dismiss_peer(struct site_network *network)
{
    const struct site_core *core = &network->core;
    if (network->uplink.peer != NULL) {
        bool stopped = core->outcome == STATUS_CANCELLED || core->outcome == STATUS_OK;
        peer_node_leave(network->uplink.peer, stopped ? RUN_STOPPED : RUN_FAILED,
                        stopped ? "this peer was shut down" : core->failure);
    }
}

void site_network_stir(struct site_network *network)
{
    network->changes++;
    pthread_cond_signal(&network->changed);
}

enum duty_task site_network_step(struct site_network *network, struct site_event *event)
{
    struct site_actions actions;
    event->now_ms = awake_clock_read(&network->clock);
    site_core_step(&network->core, event, &actions);
    if (actions.notice[0] != '\0') {
        queue_notice(network, actions.level, actions.notice);
    }
    if (actions.drop_result) {
        set_blob(&network->result, NULL);
    }
    if (actions.cancel_transfer) {
        uplink_cancel(&network->uplink, LANE_BLOBS);
    }
    if (actions.transfer != TRANSFER_NONE) {
        uplink_resume(&network->uplink, LANE_BLOBS);
        network->errand = (struct errand){actions.transfer, actions.part, actions.blob};
        pthread_cond_signal(&network->lanes[LANE_BLOBS].work);
    }
    if (actions.send) {
        post_report(network, &actions.report);
    }
    if (actions.send || actions.wake_ms < network->wake_ms) {
        pthread_cond_signal(&network->lanes[LANE_MESSAGES].work);
    }
    network->wake_ms = actions.wake_ms;
    if (network->core.over && network->core.farewell == FAREWELL_GONE) {
        dismiss_peer(network);
    }
    bool uneventful = event->kind == SITE_EVENT_TICK && actions.notice[0] == '\0' &&
                      network->core.farewell == FAREWELL_NONE;
    if (event->kind != SITE_EVENT_READY && !uneventful) {
        site_network_stir(network);
    }
    return actions.task;
}

/* Ends the site if trying again cannot help. */
static void abort_if_final(struct site_network *network, enum status status,
                           const struct error *why)
{
    if (uplink_is_lost(&network->uplink, status) && network->core.farewell == FAREWELL_NONE) {
        site_network_step(
            network,
            &(struct site_event){.kind = SITE_EVENT_ABORT, .status = status, .text = why->message});
    }
}

static enum status take_welcome(struct site_network *network, struct error *err)
{
    struct welcome welcome;
    TRY(uplink_welcome(&network->uplink, &welcome, err));
    if (welcome.config != NULL) {
        json_decref(network->config);
        network->config = welcome.config;
        network->core.setup.give_up_ms = welcome.give_up_ms;
    }
    return STATUS_OK;
}

/* Lets go of the lock during the call. */
static enum status exchange(struct site_network *network, struct decoded_order *out,
                            struct error *err)
{
    char *report = network->outbox;
    if (report == NULL) {
        return FAIL_MEMORY(err);
    }
    char *answer;
    size_t size;
    network->outbox = NULL;
    network->in_call = true;
    uplink_resume(&network->uplink, LANE_MESSAGES);
    pthread_mutex_unlock(&network->lock);
    enum status status = uplink_message(&network->uplink, report, &answer, &size, err);
    free(report);
    if (status == STATUS_OK) {
        /* An order that cannot be read is treated as lost, which ends in `give_up` at worst. */
        status = order_decode(answer, size, out, err) == STATUS_OK ? STATUS_OK : STATUS_FAILED;
        free(answer);
    }
    pthread_mutex_lock(&network->lock);
    network->in_call = false;
    json_t *invites = json_object_get(out->json, "invites");
    if (status == STATUS_OK && invites != NULL) {
        json_decref(network->invites);
        network->invites = json_incref(invites);
    }
    if (status == STATUS_OK) {
        patch_list_from_json(json_object_get(out->json, "patches"), &network->offered);
    }
    return status == STATUS_OK ? take_welcome(network, err) : status;
}

/* Sends what the program has logged, letting go of the lock meanwhile, and returns how long that
 * can now rest. A report waits for one message only, or for a few if it has no news. */
static int64_t run_courier(struct site_network *network)
{
    const struct site_core *core = &network->core;
    int64_t until_ms = clock_now_ms() + HEARTBEAT_MS;
    for (bool go_on = true; !network->closing && core->has_order && core->retry_pause_ms == 0;) {
        int64_t wait_ms = courier_wait_ms(&network->courier);
        bool due = core->farewell == FAREWELL_DONE && courier_precedes_farewell(&network->courier);
        if (!due && (wait_ms > 0 || !go_on)) {
            return wait_ms;
        }
        uplink_resume(&network->uplink, LANE_MESSAGES);
        pthread_mutex_unlock(&network->lock);
        courier_go(&network->courier);
        pthread_mutex_lock(&network->lock);
        go_on = core->unanswered && core->held && clock_now_ms() < until_ms;
    }
    return TIME_NEVER;
}

static void *messenger_main(void *context)
{
    struct site_network *network = context;
    pthread_mutex_lock(&network->lock);
    while (!network->closing) {
        int64_t rest_ms = run_courier(network);
        if (network->closing) {
            break;
        }
        if (!network->core.unanswered || network->core.over) {
            int64_t wait_ms = network->wake_ms - awake_clock_read(&network->clock);
            thread_wait_ms(&network->lanes[LANE_MESSAGES].work, &network->lock,
                           wait_ms < rest_ms ? wait_ms : rest_ms);
            site_network_step(network, &(struct site_event){.kind = SITE_EVENT_TICK});
            continue;
        }
        struct error err;
        struct decoded_order decoded = {0};
        uint64_t sequence = network->core.sequence;
        enum status status = exchange(network, &decoded, &err);
        if (status == STATUS_OK && decoded.order.answers != sequence) {
            status = FAIL(&err, STATUS_FAILED, "it answered another message");
        }
        struct site_event event = {.kind = SITE_EVENT_ORDER, .order = &decoded.order};
        if (status != STATUS_OK) {
            abort_if_final(network, status, &err);
            event = (struct site_event){
                .kind = SITE_EVENT_NO_ANSWER, .sequence = sequence, .text = err.message};
        }
        site_network_step(network, &event);
        decoded_order_clear(&decoded);
    }
    pthread_mutex_unlock(&network->lock);
    return NULL;
}

static enum status check_layout(const struct site_network *network, const struct blob *blob,
                                struct error *err)
{
    struct layout *run;
    TRY(layout_decode(blob, &run, err));
    enum status status =
        network->layout != NULL ? layout_check(run, network->layout, err) : STATUS_OK;
    layout_destroy(run);
    return status;
}

static enum status fetch(struct site_network *network, const struct errand *errand,
                         struct blob **out, struct error *err)
{
    if (errand->part == PART_WEIGHTS) {
        return site_patching_get(&network->patching, &network->uplink, &errand->blob,
                                 &network->arena, out, err);
    }
    TRY(uplink_get(&network->uplink, &errand->blob, &network->arena, false, out, err));
    return errand->part == PART_LAYOUT ? check_layout(network, *out, err) : STATUS_OK;
}

/* They are only the base for patches now. */
static void give_up_weights(struct site_network *network)
{
    struct site_patching *patching = &network->patching;
    if (network->parts[PART_WEIGHTS] != NULL) {
        set_blob(&patching->base, network->parts[PART_WEIGHTS]);
        network->parts[PART_WEIGHTS] = NULL;
    }
    set_blob(&patching->layout, blob_retain(network->parts[PART_LAYOUT]));
    patching->offered = network->offered;
    patching->relayed = network->relayed;
}

/* Lets go of the lock meanwhile. */
static enum status run_errand(struct site_network *network, const struct errand *errand,
                              struct error *err)
{
    if (errand->transfer == TRANSFER_FETCH && errand->part == PART_WEIGHTS) {
        give_up_weights(network);
    }
    struct order order = network->core.order;
    struct result result = network->core.result;
    struct blob *blob = NULL;
    if (errand->transfer != TRANSFER_FETCH) {
        blob = blob_retain(errand->transfer == TRANSFER_SEND ? network->result
                                                             : network->parts[PART_WEIGHTS]);
    }
    pthread_mutex_unlock(&network->lock);
    enum status status;
    if (errand->transfer == TRANSFER_FETCH) {
        status = fetch(network, errand, &blob, err);
    } else if (blob == NULL) {
        status = FAIL(err, STATUS_CANCELLED, "the update is no longer needed");
    } else if (errand->transfer == TRANSFER_SEND) {
        status = uplink_put(&network->uplink, &result, blob, err);
    } else if (network->uplink.peer != NULL) {
        status = STATUS_OK; /* The peer's folder has the model. */
    } else {
        status = site_folder_save_final(&network->folder, &order.model, blob,
                                        order.kind == ORDER_FINISHED, err);
    }
    pthread_mutex_lock(&network->lock);
    if (status == STATUS_OK && errand->transfer == TRANSFER_FETCH) {
        set_blob(&network->parts[errand->part], blob);
    } else {
        blob_release(blob);
    }
    return status;
}

static void *porter_main(void *context)
{
    struct site_network *network = context;
    pthread_mutex_lock(&network->lock);
    while (!network->closing) {
        struct errand errand = network->errand;
        if (errand.transfer == TRANSFER_NONE) {
            pthread_cond_wait(&network->lanes[LANE_BLOBS].work, &network->lock);
            continue;
        }
        struct error err = {0};
        network->errand.transfer = TRANSFER_NONE;
        enum status status = run_errand(network, &errand, &err);
        if (errand.transfer != TRANSFER_KEEP) {
            abort_if_final(network, status, &err);
        }
        site_network_step(network, &(struct site_event){.kind = SITE_EVENT_TRANSFERRED,
                                                        .status = status,
                                                        .text = err.message});
    }
    pthread_mutex_unlock(&network->lock);
    return NULL;
}

static void destroy(struct site_network *network)
{
    pthread_mutex_lock(&network->lock);
    network->closing = true;
    pthread_mutex_unlock(&network->lock);
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        if (network->lanes[lane].running) {
            uplink_cancel(&network->uplink, lane);
            pthread_cond_signal(&network->lanes[lane].work);
        }
    }
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        if (network->lanes[lane].running) {
            pthread_join(network->lanes[lane].thread, NULL);
        }
    }
    if (network->courier.link != NULL && network->core.has_order) {
        uplink_resume(&network->uplink, LANE_MESSAGES);
        courier_finish(&network->courier);
    }
    for (enum model_part part = 0; part < PART_COUNT; part++) {
        blob_release(network->parts[part]);
    }
    blob_release(network->result);
    site_patching_clear(&network->patching);
    uplink_close(&network->uplink);
    arena_clear(&network->arena);
    json_decref(network->config);
    json_decref(network->invites);
    free(network->outbox);
    free(network);
}

enum status site_network_start(struct uplink *uplink, const struct layout *layout,
                               const struct site_folder *folder, const struct site_setup *setup,
                               struct site_network **out, struct error *err)
{
    static void *(*const mains[LANE_COUNT])(void *) = {messenger_main, porter_main};
    struct site_network *network = calloc(1, sizeof *network);
    if (network == NULL) {
        uplink_close(uplink);
        return FAIL_MEMORY(err);
    }
    pthread_mutex_init(&network->lock, NULL);
    pthread_cond_init(&network->changed, NULL);
    arena_init(&network->arena, 0);
    site_core_init(&network->core, setup);
    network->uplink = *uplink;
    network->courier =
        (struct courier){.link = uplink->link, .tracker = uplink->tracker, .name = folder->name};
    network->config = uplink->peer != NULL ? json_incref(peer_site_config(uplink->peer)) : NULL;
    network->layout = layout;
    network->folder = *folder;
    for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
        pthread_cond_init(&network->lanes[lane].work, NULL);
    }
    enum status status = STATUS_OK;
    for (enum lane lane = 0; status == STATUS_OK && lane < LANE_COUNT; lane++) {
        status = thread_start(&network->lanes[lane].thread, mains[lane], network, err);
        network->lanes[lane].running = status == STATUS_OK;
    }
    if (status != STATUS_OK) {
        destroy(network);
        return status;
    }
    *out = network;
    return STATUS_OK;
}

void site_network_stop(struct site_network *network)
{
    enum { LOOK_EVERY_MS = 50, LEAVING_MS = 3000 };
    if (network == NULL) {
        return;
    }
    pthread_mutex_lock(&network->lock);
    while (!network->core.over) {
        thread_wait_ms(&network->changed, &network->lock, LOOK_EVERY_MS);
        site_network_step(network, &(struct site_event){.kind = SITE_EVENT_TICK});
    }
    dismiss_peer(network);
    pthread_mutex_unlock(&network->lock);
    if (network->uplink.peer != NULL) {
        (void)peer_site_await_end(network->uplink.peer, LEAVING_MS);
    }
    destroy(network);
}
