/* To the site's core above, this thread is the program: it asks for tasks and answers them. To the
 * coordinator's core below it is the lead. It passes on how things stand rather than what has
 * changed, so it may look as often or as seldom as it likes. */
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/thread.h"
#include "node/relay_state.h"
#include "store/routes.h"

enum { LOOK_EVERY_MS = 50 };

struct bridge {
    struct relay *relay;
    struct site_network *network;
    uint64_t changes; /* The network's, when it was last looked at. */

    /* From above. */
    struct lead lead;
    char why[sizeof(struct error)];
    struct arrival arrival;
    json_t *invites;
    struct site_notice notices[SITE_NOTICES_MAX];
    size_t notice_count;
    bool ordered;
    bool superseded;
    uint64_t welcome_version;
    char *welcome;
    bool had_finished; /* Says the folder, with the model `final`. */
    struct model_refs final;

    /* From below. */
    struct delegation delegation;
    struct relay_outcome outcome;
};

static void step(struct bridge *bridge, struct site_event event)
{
    site_network_step(bridge->network, &event);
}

static void close_task(struct bridge *bridge, struct site_event event)
{
    step(bridge, event);
    bridge->lead.task = RELAY_REST;
    bridge->lead.ticket++;
}

static void hand_in_evaluation(struct bridge *bridge, struct relay_outcome *kept)
{
    const struct handover *handover = &kept->handover;
    close_task(bridge, (struct site_event){
                           .kind = SITE_EVENT_EVALUATED,
                           .evaluation = {.examples = kept->examples,
                                          .metrics = kept->metrics,
                                          .failure = handover->failed ? handover->reason : NULL}});
}

static void hand_in_result(struct bridge *bridge, struct relay_outcome *kept)
{
    const struct handover *handover = &kept->handover;
    struct result result = {.kind = handover->failed ? RESULT_FAILURE : RESULT_SKIP,
                            .blob = *blob_ref(kept->blob),
                            .examples = kept->examples,
                            .metrics = kept->metrics,
                            .reason = handover->reason[0] != '\0' ? handover->reason : NULL};
    if (kept->blob != NULL) {
        result.kind = handover->task == RELAY_FOUND ? RESULT_FOUNDING : RESULT_UPDATE;
    }
    blob_release(bridge->network->result);
    bridge->network->result = kept->blob;
    kept->blob = NULL;
    close_task(bridge, (struct site_event){.kind = SITE_EVENT_RESULT, .result = result});
}

static void hand_in(struct bridge *bridge)
{
    struct relay_outcome *outcome = &bridge->outcome;
    enum relay_task task = outcome->handover.task;
    if (task == RELAY_REST || outcome->handover.ticket != bridge->lead.ticket) {
        outcome_clear(outcome);
        return;
    }
    struct relay_outcome *kept =
        task == RELAY_EVALUATE ? &bridge->relay->evaluation : &bridge->relay->result;
    outcome_clear(kept);
    *kept = *outcome;
    *outcome = (struct relay_outcome){0};
    (task == RELAY_EVALUATE ? hand_in_evaluation : hand_in_result)(bridge, kept);
}

/* A round that has closed above is still finished below, as a slow site would finish it: the late
 * sum tells the coordinator how long to wait next time. */
static bool is_of_use(const struct bridge *bridge)
{
    const struct site_core *core = &bridge->network->core;
    if (bridge->lead.task == RELAY_FOUND) {
        return core->order.kind == (core->task == TASK_FOUND ? ORDER_FOUND : ORDER_DESCRIBE);
    }
    if (bridge->lead.task == RELAY_EVALUATE) {
        return site_core_is_wanted(core) && core->order.evaluate && core->setup.evaluates;
    }
    return !site_core_has_ended(core);
}

static void take_task(struct bridge *bridge)
{
    static const enum relay_task tasks[TASK_GIVE_UP + 1] = {[TASK_DESCRIBE] = RELAY_FOUND,
                                                            [TASK_FOUND] = RELAY_FOUND,
                                                            [TASK_EVALUATE] = RELAY_EVALUATE,
                                                            [TASK_TRAIN] = RELAY_TRAIN};
    const struct site_core *core = &bridge->network->core;
    if (core->task != TASK_NONE && !is_of_use(bridge)) {
        close_task(bridge, (struct site_event){.kind = SITE_EVENT_RETURN});
    }
    if (core->task != TASK_NONE || !site_core_has_followed(core)) {
        return;
    }
    site_network_step(bridge->network, &(struct site_event){.kind = SITE_EVENT_READY});
    if (core->task != TASK_NONE) {
        bridge->lead.task = tasks[core->task];
        bridge->lead.ticket++;
        bridge->lead.schedule = core->order.schedule;
    }
}

static void note_model(struct bridge *bridge)
{
    const struct site_core *core = &bridge->network->core;
    const struct model_refs *model = &core->order.model;
    struct arrival *arrival = &bridge->arrival;
    bridge->lead.model = (struct model_refs){0};
    if (!blob_ref_equal(&core->parts[PART_LAYOUT], &model->layout)) {
        return;
    }
    bridge->lead.model.layout = model->layout;
    arrival->parts[PART_LAYOUT] = blob_retain(bridge->network->parts[PART_LAYOUT]);
    if (site_core_has_followed(core) && model->frozen.size > 0) {
        blob_release(bridge->network->parts[PART_FROZEN]); /* They are on the disk for good. */
        bridge->network->parts[PART_FROZEN] = NULL;
    }
    if (site_core_has_followed(core) ||
        !blob_ref_equal(&core->parts[PART_WEIGHTS], &model->weights) ||
        (model->frozen.size > 0 && !blob_ref_equal(&core->parts[PART_FROZEN], &model->frozen))) {
        return;
    }
    arrival->round = bridge->lead.committed = core->order.committed;
    arrival->refs = bridge->lead.model = (struct model_refs){
        .layout = model->layout, .frozen = model->frozen, .weights = model->weights};
    arrival->receipt = core->order.receipt;
    arrival->parts[PART_FROZEN] = blob_retain(bridge->network->parts[PART_FROZEN]);
    arrival->parts[PART_WEIGHTS] = blob_retain(bridge->network->parts[PART_WEIGHTS]);
}

static void end_with(struct bridge *bridge, enum run_state state, const char *why)
{
    bridge->lead.state = state;
    text_copy(bridge->why, sizeof bridge->why, why);
}

static void note_state(struct bridge *bridge)
{
    const struct site_core *core = &bridge->network->core;
    if (bridge->lead.state != RUN_RUNNING) {
        return;
    }
    bool in_contact = core->has_order && core->retry_pause_ms == 0;
    bridge->why[0] = '\0';
    if (core->farewell != FAREWELL_NONE && core->outcome != STATUS_OK) {
        bridge->superseded = core->outcome == STATUS_SUPERSEDED;
        end_with(bridge, RUN_FAILED,
                 core->order.kind == ORDER_FAILED && in_contact ? core->why : core->failure);
    } else if (site_core_has_ended(core) && site_core_has_followed(core)) {
        end_with(bridge, core->order.kind == ORDER_FINISHED ? RUN_FINISHED : RUN_STOPPED,
                 in_contact ? core->why : "");
    } else if (bridge->had_finished && site_core_may_finish_alone(core, bridge->lead.linger_ms) &&
               digest_equal(&bridge->final.weights.digest, &bridge->delegation.weights)) {
        bridge->lead.heard = true;
        end_with(bridge, RUN_FINISHED, "its coordinator has gone");
        step(bridge, (struct site_event){.kind = SITE_EVENT_ABORT, .text = ""});
    } else if (in_contact) {
        text_append(bridge->why, sizeof bridge->why, "above %s: %s", bridge->relay->folder.name,
                    core->why);
    } else {
        text_append(bridge->why, sizeof bridge->why, "%s is waiting for its coordinator%s%s",
                    bridge->relay->folder.name, core->retry_pause_ms > 0 ? ": " : "", core->why);
    }
}

static int64_t time_left_ms(const struct bridge *bridge)
{
    const struct site_core *core = &bridge->network->core;
    if (core->retry_pause_ms > 0) {
        return bridge->lead.give_up_ms; /* A coordinator that comes back starts its clocks anew. */
    }
    if (core->order.due_ms == 0 || !site_core_is_wanted(core)) {
        return 0;
    }
    int64_t left_ms = core->order.due_ms - (core->now_ms - core->contact_ms);
    return left_ms > 0 ? left_ms : 1;
}

static void visit_above(struct bridge *bridge, bool wait)
{
    struct site_network *network = bridge->network;
    pthread_mutex_lock(&network->lock);
    if (wait && network->changes == bridge->changes) {
        thread_wait_ms(&network->changed, &network->lock, LOOK_EVERY_MS);
    }
    step(bridge,
         (struct site_event){.kind = SITE_EVENT_DELEGATE, .delegation = &bridge->delegation});
    if (!bridge->delegation.evaluates && bridge->lead.task == RELAY_EVALUATE) {
        outcome_clear(&bridge->outcome); /* Asked after a restart, when nobody knew. */
    }
    hand_in(bridge);
    take_task(bridge);
    note_model(bridge);
    note_state(bridge);
    bridge->lead.due_ms = time_left_ms(bridge);
    bridge->ordered = network->core.has_order;
    bridge->had_finished &= !bridge->ordered;
    bridge->invites = network->invites;
    network->invites = NULL;
    bridge->notice_count = network->notice_count;
    memcpy(bridge->notices, network->notices, network->notice_count * sizeof *network->notices);
    network->notice_count = 0;
    bridge->changes = network->changes;
    pthread_mutex_unlock(&network->lock);
}

static void read_number(const json_t *welcome, const char *key, int64_t most, int64_t *out)
{
    const json_t *value = json_object_get(welcome, key);
    if (json_is_integer(value) && json_integer_value(value) >= 0 &&
        json_integer_value(value) <= most) {
        *out = json_integer_value(value);
    }
}

/* The sites get it word for word. They join again for it before they hear of another round. */
static enum status pass_on_welcome(struct bridge *bridge, struct error *err)
{
    struct hub *hub = bridge->relay->hub;
    char *text;
    TRY(link_welcome(bridge->network->uplink.link, &bridge->welcome_version, &text, err));
    if (text == NULL || (bridge->welcome != NULL && strcmp(text, bridge->welcome) == 0)) {
        free(text);
        return STATUS_OK;
    }
    free(bridge->welcome);
    bridge->welcome = text;
    json_t *welcome = json_parse(text, strlen(text), 0, NULL);
    int64_t rounds = bridge->relay->rounds;
    read_number(welcome, "rounds", LIMIT_ROUNDS, &rounds);
    read_number(welcome, "deadline_ms", LIMIT_DURATION_MS, &bridge->lead.deadline_ms);
    read_number(welcome, "give_up_ms", LIMIT_DURATION_MS, &bridge->lead.give_up_ms);
    read_number(welcome, "linger_ms", LIMIT_DURATION_MS, &bridge->lead.linger_ms);
    json_decref(welcome);
    bridge->relay->rounds = (uint32_t)rounds;
    TRY(server_rewelcome(hub->server, text, err));
    pthread_mutex_lock(&hub->lock);
    for (uint32_t site = 0; site < hub->slot_count; site++) {
        hub_turn_away(hub, site, STATUS_UNREACHABLE, "the job has changed");
    }
    pthread_mutex_unlock(&hub->lock);
    return STATUS_OK;
}

static enum status follow_invites(struct bridge *bridge, struct error *err)
{
    struct hub *hub = bridge->relay->hub;
    json_int_t fingerprint;
    json_t *routes;
    if (json_unpack(bridge->invites, "{sI so}", "fingerprint", &fingerprint, "names", &routes) !=
            0 ||
        (uint64_t)fingerprint == bridge->delegation.invites) {
        return STATUS_OK;
    }
    TRY(routes_follow(bridge->relay->dir, routes, err));
    bridge->delegation.invites = (uint64_t)fingerprint;
    pthread_mutex_lock(&hub->lock);
    hub_review_relays(hub); /* Before a relay below is let in, it must be known for one. */
    hub->recheck_invites = true;
    pthread_mutex_unlock(&hub->lock);
    bridge->lead.heard = true;
    return STATUS_OK;
}

static void take_news(struct bridge *bridge)
{
    struct error err;
    for (size_t i = 0; i < bridge->notice_count; i++) {
        /* What the coordinator waits for, the hub says too. */
        if (bridge->notices[i].level > LOG_INFO) {
            hub_log(bridge->relay->hub, bridge->notices[i].level, NULL, bridge->notices[i].text);
        }
    }
    enum status status = bridge->ordered ? pass_on_welcome(bridge, &err) : STATUS_OK;
    if (status == STATUS_OK) {
        status = follow_invites(bridge, &err);
    }
    json_decref(bridge->invites);
    if (status != STATUS_OK && bridge->lead.state == RUN_RUNNING) {
        end_with(bridge, RUN_FAILED, err.message);
    }
}

/* Says whether there is anything to tell the coordinator at once. */
static bool visit_below(struct bridge *bridge)
{
    struct relay *relay = bridge->relay;
    struct hub *hub = relay->hub;
    struct delegation before = bridge->delegation;
    pthread_mutex_lock(&hub->lock);
    arrival_clear(&relay->arrival);
    relay->arrival = bridge->arrival;
    bridge->arrival = (struct arrival){0};
    relay->admits = bridge->lead.heard;
    text_copy(relay->why, sizeof relay->why, bridge->why);
    blob_release(hub->file_layout);
    hub->file_layout = blob_retain(relay->arrival.parts[PART_LAYOUT]);
    if (bridge->superseded) {
        hub_end(hub, RUN_FAILED, bridge->why); /* The sites are the newer process's now. */
    }
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_LED, .lead = &bridge->lead});
    coordinator_delegation(hub->core, &bridge->delegation);
    bridge->delegation.invites = before.invites;
    bridge->outcome = relay->outcome;
    relay->outcome = (struct relay_outcome){0};
    pthread_mutex_unlock(&hub->lock);
    return bridge->outcome.handover.task != RELAY_REST ||
           !delegation_is_like(&before, &bridge->delegation);
}

void *relay_bridge_main(void *context)
{
    struct relay *relay = context;
    const struct rules *rules = &relay->job->rules;
    struct bridge bridge = {.relay = relay,
                            .network = relay->network,
                            .lead = {.deadline_ms = rules->deadline_ms,
                                     .give_up_ms = rules->give_up_ms,
                                     .linger_ms = rules->linger_ms,
                                     .state = RUN_RUNNING},
                            .why = ""};
    bridge.lead.why = bridge.why;
    bridge.had_finished = site_folder_has_final(&relay->folder, &bridge.final);
    bool marked_final = bridge.had_finished;
    while (!relay->closing) {
        visit_above(&bridge, !visit_below(&bridge));
        take_news(&bridge);
        if (marked_final && bridge.ordered && bridge.lead.task == RELAY_TRAIN) {
            marked_final =
                site_folder_forget_final(&relay->folder, &(struct error){0}) != STATUS_OK;
        }
    }
    arrival_clear(&bridge.arrival);
    free(bridge.welcome);
    return NULL;
}
