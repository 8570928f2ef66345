#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json_text.h"
#include "base/thread.h"
#include "node/site_data.h"
#include "node/site_state.h"
#include "store/names.h"

enum { ASK_EVERY_MS = 100, LOOK_EVERY_MS = 2000 };

static json_t *detail(const struct site *site, const char *key)
{
    return site_is_fed(site) ? NULL : json_object_get(invite_terms(site->invite)->details, key);
}

static enum status set_up(struct site *site, const char *invite_path, const char *dir,
                          struct error *err)
{
    TRY(invite_read(invite_path, &site->invite, err));
    if (detail(site, "relay") != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s is the invite of a relay; start that with `roundel relay`", invite_path);
    }
    TRY(job_from_site_view(detail(site, "job"), invite_path, &site->job, err));
    const char *clients = json_string_value(detail(site, "clients"));
    if (clients != NULL && site->job->data.partition.from_file) {
        site->job->data.partition.path = strdup(clients);
        if (site->job->data.partition.path == NULL) {
            return FAIL_MEMORY(err);
        }
    }
    if (dir == NULL) {
        dir = json_string_value(detail(site, "dir"));
    }
    char usual[16 + 2 * NAME_SIZE] = "";
    text_append(usual, sizeof usual, "runs/%s-%s", site->job->name, site_name(site));
    /* The program may change its working folder later. */
    char here[PATH_MAX];
    const char *base = getcwd(here, sizeof here) != NULL ? here : "";
    TRY(path_join(site->invite_path, base, invite_path, err));
    TRY(path_join(site->dir, base, dir != NULL ? dir : usual, err));
    text_copy(site->own_dir, sizeof site->own_dir, site->dir);
    if (site->job->mode == MODE_SWARM) {
        TRY(path_join(site->own_dir, site->dir, "site", err));
    }
    site->folder = (struct site_folder){site->own_dir, invite_run_id(site->invite), site_name(site),
                                        detail(site, "job"), site->job->keep};
    return site_model_init(&site->model, &site->hooks, err);
}

enum status site_create(const char *invite_path, const char *dir, struct site **out,
                        struct error *err)
{
    if (site_worker_is_address(invite_path)) {
        return site_worker_create_site(invite_path, out, err);
    }
    struct site *site = calloc(1, sizeof *site);
    if (site == NULL) {
        return FAIL_MEMORY(err);
    }
    site->owner = getpid();
    enum status status = set_up(site, invite_path, dir, err);
    if (status != STATUS_OK) {
        site_destroy(site);
        return status;
    }
    *out = site;
    return STATUS_OK;
}

static enum status open_tracker(struct site *site, struct error *err)
{
    char dir[PATH_MAX];
    bool peer = site->job->mode == MODE_SWARM;
    TRY(path_join(dir, site->dir, SITE_TRACKED, err));
    struct tracker_options options = {
        .home = peer ? HOME_OWNED : HOME_SITE,
        .dir = peer ? site->dir : dir,
        .label = {.name = site_name(site), .project = site->job->name},
        .feeds = !peer && !site_privacy_is_local(site),
        .complaints = site->hooks.tracker_logger};
    return tracker_open(&options, &site->tracker, err);
}

static void close_tracker(struct site *site)
{
    enum run_state state = site->failed ? RUN_FAILED : RUN_FINISHED;
    (void)tracker_close(site->tracker, &(struct tracker_ending){.state = state});
    site->tracker = NULL;
}

struct tracker *site_tracker(const struct site *site)
{
    return site->network != NULL || site_is_fed(site) ? site->tracker : NULL;
}

void site_destroy(struct site *site)
{
    /* A forked child has none of the threads, and its sockets are the parent's. */
    if (site == NULL || site->owner != getpid()) {
        return;
    }
    for (enum shelf_kind shelf = 0; shelf < SHELF_COUNT; shelf++) {
        bundle_clear(&site->shelves[shelf]);
        bundle_clear(&site->written[shelf]);
    }
    site_strategy_end(site);
    site_privacy_end(site);
    site_codec_end(site);
    blob_release(site->weights);
    /* A peer's tracker needs the peer's folder, and any other is needed by the network. */
    if (site->job != NULL && site->job->mode == MODE_SWARM) {
        close_tracker(site);
    }
    if (site->network != NULL) {
        pthread_mutex_lock(&site->network->lock);
        site_network_step(site->network, &(struct site_event){.kind = SITE_EVENT_ABORT,
                                                              .status = STATUS_CANCELLED,
                                                              .text = "was shut down"});
        pthread_mutex_unlock(&site->network->lock);
        site_network_stop(site->network);
    }
    close_tracker(site);
    metrics_clear(&site->result_metrics);
    metrics_clear(&site->evaluation_metrics);
    site_model_clear(&site->model);
    site_feed_clear(site);
    job_destroy(site_is_fed(site) ? NULL : site->job);
    invite_destroy(site->invite);
    free(site->indices);
    free(site->config);
    free(site->listen);
    free(site->advertise);
    free(site);
}

enum status site_check_usable(const struct site *site, struct error *err)
{
    if (site->owner != getpid()) {
        return FAIL(err, STATUS_INVALID,
                    "this site belongs to the process that made it; do not use it after a fork");
    }
    if (site->failed) {
        return FAIL(err, STATUS_INVALID, "this site has reported a failure; join with a new one");
    }
    return STATUS_OK;
}

static enum status check_unsealed(const struct site *site, struct error *err)
{
    TRY(site_check_usable(site, err));
    return site->sealed ? FAIL(err, STATUS_INVALID,
                               "the model cannot change after joining; add every tensor first")
                        : STATUS_OK;
}

struct site_hooks *site_hooks(struct site *site)
{
    return &site->hooks;
}

enum status site_add_tensor(struct site *site, const char *name, enum dtype dtype,
                            const uint64_t *shape, size_t rank, enum role role, void *data,
                            struct error *err)
{
    TRY(check_unsealed(site, err));
    return site_model_add(&site->model, &(struct named_array){name, dtype, shape, rank, data}, role,
                          err);
}

enum status site_add_tie(struct site *site, const char *name, const char *original,
                         struct error *err)
{
    TRY(check_unsealed(site, err));
    return site_model_tie(&site->model, name, original, err);
}

enum status site_add_note(struct site *site, const char *key, const char *value, struct error *err)
{
    TRY(check_unsealed(site, err));
    return layout_add_note(site->model.layout, key, value, err);
}

enum status site_use_optimizer(struct site *site, const char *name, struct error *err)
{
    TRY(check_unsealed(site, err));
    return site_descent_choose(&site->model.descent, name, err);
}

void site_offer_evaluation(struct site *site)
{
    site->evaluates = true;
}

void site_offer_chore(struct site *site)
{
    site->strategy.offered = true;
}

static enum status keep_address(char **slot, const char *what, const char *text, struct error *err)
{
    struct endpoint endpoint;
    if (text == NULL) {
        return STATUS_OK;
    }
    enum status status = endpoint_parse(text, &endpoint, err);
    if (status != STATUS_OK) {
        return FAIL(err, status, "%s: %s", what, err->message);
    }
    free(*slot);
    *slot = strdup(text);
    return *slot != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

enum status site_set_addresses(struct site *site, const char *listen, const char *advertise,
                               struct error *err)
{
    TRY(site_check_usable(site, err));
    if (site->network != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "the addresses cannot change after joining; set them first");
    }
    TRY(keep_address(&site->listen, "listen", listen, err));
    return keep_address(&site->advertise, "advertise", advertise, err);
}

/* Under `roundel run`, that command tells what the peers do, and a peer only its own troubles. */
static void deliver_peer_notices(struct site *site)
{
    struct peer_node *peer = site->network->uplink.peer;
    for (struct notice *notice; (notice = peer_node_next_notice(peer, 0)) != NULL;) {
        if (site_index(site) < 0 || (notice->level > LOG_INFO && notice->site[0] == '\0')) {
            log_write(&site->hooks.logger, notice->level, NULL, "%s%s%s", notice->site,
                      notice->site[0] != '\0' ? ": " : "", notice->text);
        }
        notice_destroy(notice);
    }
}

enum status site_await_peer(struct site *site, struct error *err)
{
    struct peer_node *peer = site->network->uplink.peer;
    if (peer == NULL) {
        return STATUS_OK;
    }
    struct hub_status status;
    int64_t remind_ms = clock_now_ms() + FIRST_REMINDER_MS;
    while (!peer_site_await_end(peer, ASK_EVERY_MS)) {
        deliver_peer_notices(site);
        if (clock_now_ms() >= remind_ms) {
            remind_ms = clock_now_ms() + REMINDER_EVERY_MS;
            peer_node_status(peer, &status);
            log_write(&site->hooks.logger, LOG_INFO, NULL, "%s", status.why);
        }
        if (site->hooks.keep_waiting != NULL &&
            !site->hooks.keep_waiting(site->hooks.wait_context)) {
            return FAIL(err, STATUS_CANCELLED, "interrupted");
        }
    }
    deliver_peer_notices(site);
    return peer_site_check(peer, err);
}

void site_deliver_notices(struct site *site)
{
    struct site_network *network = site->network;
    if (network->uplink.peer != NULL) {
        pthread_mutex_unlock(&network->lock);
        deliver_peer_notices(site);
        pthread_mutex_lock(&network->lock);
    }
    while (network->notice_count > 0) {
        struct site_notice notice = network->notices[0];
        memmove(network->notices, network->notices + 1, --network->notice_count * sizeof notice);
        /* Under `roundel run` the coordinator says the same on the same terminal. */
        if (notice.level > LOG_INFO || site_index(site) < 0) {
            pthread_mutex_unlock(&network->lock);
            log_write(&site->hooks.logger, notice.level, NULL, "%s", notice.text);
            pthread_mutex_lock(&network->lock);
        }
    }
}

enum status site_wait(struct site *site, int64_t *asked_ms, struct error *err)
{
    struct site_network *network = site->network;
    if (network->notice_count == 0) {
        thread_wait_ms(&network->changed, &network->lock,
                       site->hooks.keep_waiting != NULL ? ASK_EVERY_MS : LOOK_EVERY_MS);
    }
    site_deliver_notices(site);
    if (site->hooks.keep_waiting == NULL || clock_now_ms() - *asked_ms < ASK_EVERY_MS / 2) {
        return STATUS_OK;
    }
    *asked_ms = clock_now_ms();
    pthread_mutex_unlock(&network->lock);
    bool go_on = site->hooks.keep_waiting(site->hooks.wait_context);
    pthread_mutex_lock(&network->lock);
    return go_on ? STATUS_OK : FAIL(err, STATUS_CANCELLED, "interrupted");
}

enum status site_take_config(struct site *site, struct error *err)
{
    if (site->network->config == NULL) {
        return STATUS_OK;
    }
    char *text = json_print(site->network->config, JSON_COMPACT);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    free(site->config);
    site->config = text;
    json_decref(site->network->config);
    site->network->config = NULL;
    return STATUS_OK;
}

/* The caller closes `out`, whatever the status. */
static enum status open_uplink(struct site *site, struct uplink *out, struct error *err)
{
    if (site->job->mode != MODE_SWARM) {
        TRY(site_folder_prepare(&site->folder, err));
        site->had_finished = site_folder_has_final(&site->folder, &site->final);
        return uplink_dial(out, site->invite, err);
    }
    struct peer_node_options options = {.invite = site->invite,
                                        .invite_path = site->invite_path,
                                        .dir = site->dir,
                                        .listen = site->listen,
                                        .advertise = site->advertise};
    TRY(peer_node_open(&options, &out->peer, err));
    TRY(site_folder_prepare(&site->folder, err));
    return peer_node_start(out->peer, err);
}

static enum status start(struct site *site, struct error *err)
{
    if (!site->sealed) {
        TRY(site_privacy_check_job(site, err));
        TRY(site_strategy_prepare(site, err));
        TRY(site_model_seal(&site->model, site->job, err));
        site->sealed = true;
        site_privacy_explain(site);
    }
    TRY(site_model_hash_frozen(&site->model, &site->frozen, err));
    if (site_is_fed(site)) {
        return site_feed_join(site, err);
    }
    if (site->tracker == NULL) {
        TRY(open_tracker(site, err));
    }
    struct uplink uplink = {.tracker = site->tracker};
    enum status status = open_uplink(site, &uplink, err);
    if (status != STATUS_OK) {
        uplink_close(&uplink);
        return status;
    }
    struct site_setup setup = {.give_up_ms = site->job->rules.give_up_ms,
                               .evaluates = site->evaluates,
                               .swarm = site->job->mode == MODE_SWARM,
                               .frozen = site->frozen};
    return site_network_start(&uplink, site->model.layout, &site->folder, &setup, &site->network,
                              err);
}

/* The site has seen this run finish, and the coordinator has rightly gone. With the lock held. */
static bool finish_alone(struct site *site)
{
    struct site_network *network = site->network;
    struct error ignored;
    struct blob *weights;
    if (!blob_ref_equal(&site->final.frozen, &site->frozen) ||
        site_folder_load_final(&site->folder, &site->final.weights, &weights, &ignored) !=
            STATUS_OK) {
        return false;
    }
    if (site_model_check(layout_weights(site->model.layout), weights, &ignored) != STATUS_OK) {
        blob_release(weights);
        return false;
    }
    network->parts[PART_WEIGHTS] = weights;
    site_network_step(network, &(struct site_event){.kind = SITE_EVENT_ABORT, .text = ""});
    return true;
}

static enum status await_admission(struct site *site, struct error *err)
{
    struct site_network *network = site->network;
    const struct site_core *core = &network->core;
    bool may_finish = site->had_finished;
    for (int64_t asked_ms = 0; !site_core_is_admitted(core);) {
        if (core->farewell != FAREWELL_NONE && core->over) {
            return FAIL(err, core->outcome, "%s", core->failure);
        }
        if (may_finish && site_core_may_finish_alone(core, site->job->rules.linger_ms)) {
            if (finish_alone(site)) {
                return STATUS_OK;
            }
            may_finish = false;
        }
        TRY(site_wait(site, &asked_ms, err));
        site_network_step(network, &(struct site_event){.kind = SITE_EVENT_TICK});
    }
    return site_take_config(site, err);
}

enum status site_join(struct site *site, struct error *err)
{
    TRY(site_check_usable(site, err));
    if (site->joined) {
        return STATUS_OK;
    }
    if (site_is_fed(site)) {
        return start(site, err);
    }
    if (site->network == NULL) {
        TRY(start(site, err));
        assert(site->network != NULL);
    }
    pthread_mutex_lock(&site->network->lock);
    enum status status = await_admission(site, err);
    bool alone = status == STATUS_OK && !site->network->core.has_order;
    site_deliver_notices(site);
    pthread_mutex_unlock(&site->network->lock);
    if (alone) {
        log_write(
            &site->hooks.logger, LOG_INFO, NULL,
            "the run has finished and its coordinator has gone; taking the final model from %s",
            site->dir);
    }
    site->joined = status == STATUS_OK;
    return status;
}

const struct job *site_job(const struct site *site)
{
    return site->job;
}

const char *site_name(const struct site *site)
{
    return site_is_fed(site) ? site->fed.name : invite_terms(site->invite)->name;
}

bool site_is_simulated(const struct site *site)
{
    return site_is_fed(site);
}

const char *site_dir(const struct site *site)
{
    return site->dir;
}

int64_t site_index(const struct site *site)
{
    if (site_is_fed(site)) {
        return site->fed.client != NO_CLIENT ? (int64_t)site->fed.client : -1;
    }
    const json_t *index = detail(site, "index");
    return json_is_integer(index) ? json_integer_value(index) : -1;
}

const char *site_config(const struct site *site)
{
    return site->config != NULL ? site->config : "{}";
}

enum status site_indices(struct site *site, const uint32_t **out, size_t *out_count,
                         struct error *err)
{
    if (site_is_fed(site)) {
        *out = site->fed.task != NULL ? site->fed.task->indices : NULL;
        *out_count = site->fed.task != NULL ? site->fed.task->index_count : 0;
        return STATUS_OK;
    }
    const char *path = json_string_value(detail(site, "data"));
    if (site->indices == NULL && site_index(site) >= 0) {
        TRY(site_data_indices(site->job, path, (uint32_t)site_index(site), &site->indices,
                              &site->index_count, err));
    }
    *out = site->indices;
    *out_count = site->index_count;
    return STATUS_OK;
}
