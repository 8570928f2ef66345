/* "It never hangs in silence", and nothing piles up meanwhile. */
#include <string.h>

#include "federation.h"

enum {
    DEAD_WITHIN_MS = 15000,
    SLACK_MS = 2 * TICK_MS,
    MOST_REPORTS_A_SECOND = 100, /* That bring no new order. */
};

static bool is_member(const struct hub *hub, uint32_t place)
{
    return hub->federation->synced.members[place].name[0] != '\0';
}

static void note_actions(struct hub *hub, const struct coordinator_actions *actions)
{
    int64_t now_ms = hub->actor.world->now_ms;
    for (size_t i = 0; i < actions->count; i++) {
        const struct coordinator_action *action = &actions->items[i];
        if (action->kind != ACTION_LOG) {
            continue;
        }
        if (action->site != NO_SITE) {
            hub->slots[hub->places[action->site]].named_dead |=
                strstr(action->text, "dead") != NULL;
        } else if (strstr(action->text, "trying it again") != NULL ||
                   strstr(action->text, "a site is back") != NULL) {
            hub->asked_ms = now_ms;
        } else {
            hub->spoke_ms = now_ms;
        }
    }
}

static void check_slots(const struct hub *hub)
{
    const struct actor *actor = &hub->actor;
    for (uint32_t place = 0; place < hub->federation->plan.places; place++) {
        const struct slot *slot = &hub->slots[place];
        int64_t silent_ms = actor->world->now_ms - slot->heard_ms;
        bool accounted_for =
            slot->instance == 0 || slot->said_farewell || slot->revoked || slot->exited;
        CHECK(actor, accounted_for || slot->named_dead || silent_ms <= DEAD_WITHIN_MS,
              "has not named %c, which is dead", 'a' + place);
        CHECK(actor, slot->caller == NULL || silent_ms <= HOLD_MS + SLACK_MS, "has not answered %c",
              'a' + place);
        CHECK(actor,
              !slot->receiving ||
                  slot->round + hub->rules.async.staleness >= hub->federation->synced.round,
              "still holds a blob that %c sent for an earlier round", 'a' + place);
    }
}

static void check_view(const struct hub *hub, const struct coordinator_view *view)
{
    const struct actor *actor = &hub->actor;
    const struct rules *rules = &hub->rules;
    int64_t now_ms = actor->world->now_ms;
    CHECK(actor,
          view->why[0] != '\0' &&
              now_ms - hub->spoke_ms <= REMINDER_EVERY_MS + FIRST_REMINDER_MS + SLACK_MS,
          "waits in silence");
    if (hub->writing || hub->repeating) {
        return;
    }
    bool names = view->waiting_count > 0 && strstr(view->why, " (") != NULL;
    CHECK(actor, names || strstr(view->why, "to be invited") != NULL, "does not say for whom: %s",
          view->why);
    CHECK(actor, strstr(view->why, " in ") != NULL, "does not say how long: %s", view->why);
    int64_t limit_ms = rules->give_up_ms > rules->linger_ms ? rules->give_up_ms : rules->linger_ms;
    CHECK(actor,
          now_ms - hub->progress_ms <= (hub->ending ? limit_ms : rules->give_up_ms) + SLACK_MS,
          "waits beyond give_up: %s", view->why);
    CHECK(actor,
          rules->deadline_ms == 0 || !hub->federation->synced.started ||
              view->answered == view->asked ||
              now_ms - hub->asked_ms <= rules->deadline_ms + SLACK_MS,
          "waits beyond the deadline: %s", view->why);
}

/* With nobody left to wait for, a quorum makes a round at once. */
static void check_eagerness(const struct hub *hub, const struct coordinator_view *view)
{
    const struct rules *rules = &hub->rules;
    uint32_t asked = rules->per_round > 0 ? rules->per_round : rules->sites;
    uint32_t held = 0;
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        held += hub->slots[place].checked;
    }
    /* A full buffer waits for nothing but an evaluation. */
    bool waits =
        view->answered < view->asked && (rules->async.buffer == 0 || rules->evaluate_every > 0);
    CHECK(&hub->actor,
          !hub->federation->plan.calm || view->open_round == 0 || rules->async.concurrency == 0 ||
              view->asked - view->answered <= rules->async.concurrency || hub->writing,
          "keeps %u sites busy", view->asked - view->answered);
    CHECK(&hub->actor,
          hub->writing || hub->repeating || view->open_round == 0 || waits ||
              held < (rules->quorum > 0 ? rules->quorum : asked / 2 + 1),
          "holds %u good updates and does not commit: %s", held, view->why);
}

void check_hub_event(struct hub *hub, const struct coordinator_event *event)
{
    uint32_t left = 0;
    uint32_t staying = 0;
    for (uint32_t place = 0; place < hub->federation->plan.places; place++) {
        struct slot *slot = &hub->slots[place];
        left += slot->retired;
        staying += is_member(hub, place) && !slot->retired && !slot->revoked;
        slot->excused |= slot->said_farewell || slot->revoked || slot->exited;
    }
    hub->was_deserted |= left > 0 && staying < (hub->rules.quorum > 0 ? hub->rules.quorum : 1);
    hub->interrupted |= event->kind == COORDINATOR_STOP || event->kind == COORDINATOR_SUSPEND;
}

void check_hub_step(struct hub *hub, const struct coordinator_event *event,
                    const struct coordinator_actions *actions)
{
    int64_t now_ms = hub->actor.world->now_ms;
    struct coordinator_view view = coordinator_view(hub->core);
    uint32_t places = hub->federation->plan.places;
    CHECK(&hub->actor, view.asked <= places && actions->count <= 4 * places + 4,
          "has %u seats and %zu actions for %u sites", view.asked, actions->count, places);
    note_actions(hub, actions);
    bool moved_on = view.open_round != hub->open_round;
    if (moved_on || hub->progressed) {
        hub->progress_ms = hub->spoke_ms = now_ms;
    }
    if (moved_on || view.asked != hub->asked) {
        hub->asked_ms = now_ms;
    }
    hub->open_round = view.open_round;
    hub->asked = view.asked;
    hub->progressed = false;
    if (event->kind == COORDINATOR_TICK) {
        check_slots(hub);
        check_view(hub, &view);
        check_eagerness(hub, &view);
    }
}

/* A finished run stays up for `linger` unless every site has the last model or has said goodbye. */
void check_hub_exit(const struct hub *hub)
{
    const struct federation *federation = hub->federation;
    const struct actor *actor = &hub->actor;
    CHECK(actor, !hub->writing, "exits during a write");
    CHECK(actor, hub->exit_state == RUN_FAILED || federation->synced.state == hub->exit_state,
          "exits with an ending that is not on disk");
    if (hub->exit_state != RUN_FINISHED || hub->interrupted ||
        actor->world->now_ms - hub->progress_ms >= hub->rules.linger_ms) {
        return;
    }
    for (uint32_t place = 0; place < MOST_PLACES; place++) {
        const struct slot *slot = &hub->slots[place];
        CHECK(actor,
              !is_member(hub, place) || slot->excused || place_has_last_model(federation, place),
              "does not linger for %c, which lacks the final model", 'a' + place);
    }
}

void check_site_step(struct process *process, const struct site_event *event,
                     const struct site_actions *actions, uint64_t fingerprint_before)
{
    const struct actor *actor = &process->actor;
    const struct site_core *core = &process->core;
    int64_t now_ms = actor->world->now_ms;
    bool new_order = core->order.fingerprint != fingerprint_before;
    CHECK(actor, actions->wake_ms <= event->now_ms + HEARTBEAT_MS, "sleeps without a timer");
    if (event->kind == SITE_EVENT_ORDER) {
        process->contact_ms = now_ms;
    }
    if (actions->notice[0] != '\0' || new_order || process->program != PROGRAM_WAITING) {
        process->spoke_ms = now_ms;
    }
    CHECK(actor, now_ms - process->spoke_ms <= REMINDER_EVERY_MS + 2 * ANSWER_TIMEOUT_MS,
          "waits in silence");
    if (core->over) {
        return;
    }
    CHECK(actor, now_ms - process->contact_ms <= core->setup.give_up_ms + 2 * ANSWER_TIMEOUT_MS,
          "waits beyond give_up");
    CHECK(actor,
          actions->send || core->unanswered ||
              now_ms - process->reported_ms <= ANSWER_TIMEOUT_MS + 2 * HEARTBEAT_MS,
          "has stopped reporting");
    if (new_order || now_ms - process->burst_ms >= 1000) {
        process->burst_ms = now_ms;
        process->burst = 0;
    }
    process->burst += actions->send;
    CHECK(actor, process->burst <= MOST_REPORTS_A_SECOND, "floods the coordinator with reports");
}
