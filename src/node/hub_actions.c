#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/json_text.h"
#include "core/wire.h"
#include "node/hub_state.h"

void hub_log_quietly(void *context, enum log_level level, const char *site, const char *line)
{
    const struct hub *hub = context;
    journal_write(hub->journal, level, site, line);
}

void hub_log(void *context, enum log_level level, const char *site, const char *line)
{
    struct hub *hub = context;
    hub_log_quietly(hub, level, site, line);
    notices_log(&hub->notices, level, site, line);
}

enum status hub_reserve_slots(struct hub *hub, size_t count, struct error *err)
{
    if (!array_reserve(&hub->slots, &hub->slot_capacity, count, sizeof *hub->slots)) {
        return FAIL_MEMORY(err);
    }
    for (; hub->slot_count < count; hub->slot_count++) {
        hub->slots[hub->slot_count] = (struct slot){0};
    }
    return STATUS_OK;
}

enum status hub_enrol(struct hub *hub, const char *name, uint32_t *out_site, struct error *err)
{
    TRY(hub_reserve_slots(hub, (size_t)coordinator_site_count(hub->core) + 1, err));
    return coordinator_enrol(hub->core, name, out_site, err);
}

struct coordinator_view hub_view(const struct hub *hub)
{
    struct coordinator_view view = coordinator_view(hub->core);
    if (hub->driver != NULL) {
        hub->driver->explain(hub->driver->context, &view);
    }
    return view;
}

void hub_turn_away(struct hub *hub, uint32_t site, enum status status, const char *text)
{
    struct slot *slot = &hub->slots[site];
    if (slot->reply != NULL) {
        struct error why;
        error_format(&why, "%s", text);
        reply_fail(slot->reply, status, &why);
        slot->reply = NULL;
    }
}

static void answer(struct hub *hub, uint32_t site, const struct order *order)
{
    struct slot *slot = &hub->slots[site];
    struct error err;
    if (slot->reply == NULL) {
        return;
    }
    json_t *json = order_to_json(order);
    bool whole = hub_add_invites(slot, json) && patches_offer(&hub->patches, json);
    char *text = whole ? json_print(json, JSON_COMPACT) : NULL;
    json_decref(json);
    if (text == NULL) {
        (void)FAIL_MEMORY(&err);
        hub_turn_away(hub, site, STATUS_UNREACHABLE, err.message);
        return;
    }
    reply_send(slot->reply, text, strlen(text));
    slot->reply = NULL;
    free(text);
}

void hub_end(struct hub *hub, enum run_state state, const char *reason)
{
    if (!hub->ended) {
        hub->ended = true;
        hub->end_state = state;
        error_format(&hub->end_reason, "%s", reason);
        own_code_cancel(hub->own_code);
        notices_close(&hub->notices);
    }
    if (hub->driver != NULL) {
        hub->driver->stepped(hub->driver->context);
    }
}

static void act(struct hub *hub, const struct coordinator_action *action)
{
    switch (action->kind) {
    case ACTION_ANSWER:
        answer(hub, action->site, &action->order);
        break;
    case ACTION_RECEIVE:
        hub_receive(hub, action);
        break;
    case ACTION_DISCARD:
        hub_discard(hub, action->site);
        break;
    case ACTION_COMMIT:
    case ACTION_RECORD_EVALUATION:
    case ACTION_RECORD_ENDING:
    case ACTION_SELECT:
        hub_write(hub, action);
        break;
    case ACTION_LOG:
        log_write(&(struct logger){hub_log, hub}, action->level,
                  action->site == NO_SITE ? NULL : coordinator_site_name(hub->core, action->site),
                  "%s", action->text);
        break;
    case ACTION_EXIT:
        hub_end(hub, action->state, action->text);
        break;
    }
}

void hub_step(struct hub *hub, struct coordinator_event event)
{
    struct coordinator_actions actions;
    struct error err;
    if (hub->ended) {
        return;
    }
    const struct hub_driver *driver = hub->driver;
    event.now_ms = driver != NULL ? driver->now_ms : awake_clock_read(&hub->clock);
    if (coordinator_step(hub->core, &event, &actions, &err) != STATUS_OK) {
        hub_end(hub, RUN_FAILED, err.message);
        return;
    }
    if (event.kind == COORDINATOR_STOP || event.kind == COORDINATOR_SUSPEND) {
        own_code_cancel(hub->own_code);
    }
    for (size_t i = 0; i < actions.count; i++) {
        if (driver == NULL || !driver->act(driver->context, &actions.items[i])) {
            act(hub, &actions.items[i]);
        }
    }
    if (driver != NULL) {
        driver->stepped(driver->context);
    }
}
