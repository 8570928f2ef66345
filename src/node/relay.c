#include <stdlib.h>

#include "base/thread.h"
#include "job/combinations.h"
#include "node/relay_state.h"
#include "store/names.h"

static enum status read_invite(struct relay *relay, const struct relay_options *options,
                               struct error *err)
{
    const char *path = options->invite_path;
    TRY(invite_read(path, &relay->invite, err));
    const struct invite_terms *terms = invite_terms(relay->invite);
    json_t *view = json_object_get(terms->details, "job");
    if (!json_is_true(json_object_get(terms->details, "relay"))) {
        return FAIL(err, STATUS_INVALID,
                    "%s is the invite of a site; make a relay's with `roundel invite --relay`",
                    path);
    }
    TRY(job_from_site_view(view, path, &relay->job, err));
    TRY(job_check_combinations(relay->job, true, err));
    relay->job->rules.sites = options->sites;
    relay->rounds = relay->job->rules.rounds;

    char usual[16 + 2 * NAME_SIZE] = "";
    text_append(usual, sizeof usual, "runs/%s-%s", relay->job->name, terms->name);
    TRY(path_join(relay->dir, "", options->dir != NULL ? options->dir : usual, err));
    TRY(path_join(relay->site_dir, relay->dir, RUN_OWN_SITE, err));
    relay->folder = (struct site_folder){relay->site_dir, invite_run_id(relay->invite), terms->name,
                                         view, relay->job->keep};
    return STATUS_OK;
}

/* Like a coordinator, it stays on this machine if the job does. */
static struct endpoint usual_endpoint(const struct job *job)
{
    return endpoint_is_loopback(&job->endpoint) ? (struct endpoint){"127.0.0.1", RELAY_PORT}
                                                : (struct endpoint){.port = RELAY_PORT};
}

static enum status open_all(struct relay *relay, const struct relay_options *options,
                            struct error *err)
{
    TRY(read_invite(relay, options, err));
    relay->listen = options->listen != NULL ? *options->listen : usual_endpoint(relay->job);
    TRY(hub_open(&(struct hub_options){.job = relay->job,
                                       .dir = relay->dir,
                                       .listen = relay->listen,
                                       .relay = relay,
                                       .invite = relay->invite},
                 &relay->hub, err));
    relay->listen.port = hub_port(relay->hub);
    return site_folder_prepare(&relay->folder, err);
}

enum status relay_open(const struct relay_options *options, struct relay **out, struct error *err)
{
    struct relay *relay = calloc(1, sizeof *relay);
    if (relay == NULL) {
        return FAIL_MEMORY(err);
    }
    text_copy(relay->why, sizeof relay->why, "waiting for the coordinator");
    enum status status = open_all(relay, options, err);
    if (status != STATUS_OK) {
        relay_close(relay);
        return status;
    }
    *out = relay;
    return STATUS_OK;
}

enum status relay_start(struct relay *relay, struct error *err)
{
    struct hub *hub = relay->hub;
    struct site_network *network;
    struct site_setup setup = {.give_up_ms = relay->job->rules.give_up_ms,
                               .relay = true,
                               .frozen = *blob_ref(hub->model.frozen)};
    coordinator_delegation(hub->core, &setup.delegation);
    setup.evaluates = setup.delegation.evaluates;
    TRY(hub_start(hub, err));
    struct uplink uplink = {.tracker = hub->tracker};
    TRY(uplink_dial(&uplink, relay->invite, err));
    TRY(site_network_start(&uplink, NULL, &relay->folder, &setup, &network, err));
    pthread_mutex_lock(&network->lock);
    network->relayed = &hub->patches;
    pthread_mutex_unlock(&network->lock);
    pthread_mutex_lock(&hub->lock);
    relay->network = network;
    pthread_mutex_unlock(&hub->lock);
    TRY(thread_start(&relay->bridge, relay_bridge_main, relay, err));
    relay->bridge_running = true;
    return STATUS_OK;
}

/* Before the hub is closed, because the result that is being sent lies in its spool. */
static void take_leave(struct relay *relay)
{
    struct hub *hub = relay->hub;
    char reason[REASON_SIZE] = "";
    hub_await_feeds(hub);
    pthread_mutex_lock(&hub->lock);
    struct site_network *network = relay->network;
    relay->network = NULL;
    outcome_clear(&relay->outcome);
    arrival_clear(&relay->arrival);
    if (hub->ended && hub->end_state == RUN_STOPPED) {
        text_copy(reason, sizeof reason, "was shut down");
    } else {
        text_append(reason, sizeof reason, "has failed: %s", hub->end_reason.message);
    }
    hub_end(hub, RUN_FAILED, "the relay was cut off");
    pthread_mutex_unlock(&hub->lock);
    if (network != NULL) {
        pthread_mutex_lock(&network->lock);
        site_network_step(network, &(struct site_event){.kind = SITE_EVENT_ABORT,
                                                        .status = STATUS_CANCELLED,
                                                        .text = reason});
        pthread_mutex_unlock(&network->lock);
    }
    hub_finish_writes(hub); /* One may be reading a model in the network's memory. */
    site_network_stop(network);
}

void relay_close(struct relay *relay)
{
    if (relay == NULL) {
        return;
    }
    relay->closing = true;
    if (relay->bridge_running) {
        pthread_join(relay->bridge, NULL);
    }
    if (relay->hub != NULL) {
        take_leave(relay);
    }
    outcome_clear(&relay->result);
    outcome_clear(&relay->evaluation);
    hub_close(relay->hub);
    job_destroy(relay->job);
    invite_destroy(relay->invite);
    free(relay);
}

struct hub *relay_hub(const struct relay *relay)
{
    return relay->hub;
}

const char *relay_dir(const struct relay *relay)
{
    return relay->dir;
}

struct endpoint relay_endpoint(const struct relay *relay)
{
    return relay->listen;
}

const struct job *relay_job(struct relay *relay)
{
    relay->shown = *relay->job;
    relay->shown.rules.rounds = relay->rounds;
    return &relay->shown;
}
