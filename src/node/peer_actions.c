#include <assert.h>
#include <stdlib.h>

#include "core/wire.h"
#include "node/peer_state.h"

void node_log_quietly(void *context, enum log_level level, const char *site, const char *line)
{
    const struct peer_node *node = context;
    if (node->journal != NULL) {
        journal_write(node->journal, level, site, line);
    }
}

void node_log(void *context, enum log_level level, const char *site, const char *line)
{
    struct peer_node *node = context;
    node_log_quietly(node, level, site, line);
    notices_log(&node->notices, level, site, line);
}

enum status node_contact(struct peer_node *node, uint32_t number, struct contact **out,
                         struct error *err)
{
    if (node->contacts[number] == NULL) {
        struct contact *contact = calloc(1, sizeof *contact);
        if (contact == NULL) {
            return FAIL_MEMORY(err);
        }
        contact->node = node;
        contact->number = number;
        contact->call = (struct chore){.run = contact_call, .context = contact};
        text_copy(contact->name, sizeof contact->name, peer_contact_name(node->core, number));
        node->contacts[number] = contact;
    }
    *out = node->contacts[number];
    return STATUS_OK;
}

enum status node_enrol(struct peer_node *node, const char *name, struct contact **out,
                       struct error *err)
{
    uint32_t number;
    if (node->closing || node->broken) {
        return FAIL(err, STATUS_UNREACHABLE, "%s is shutting down", node->name);
    }
    TRY(peer_enrol(node->core, name, &number, err));
    return node_contact(node, number, out, err);
}

void node_set_ended(struct peer_node *node)
{
    node->ended = true;
    notices_close(&node->notices);
    pthread_cond_broadcast(&node->changed);
}

void node_check_over(struct peer_node *node)
{
    node->over = node->exited && node->end_recorded;
    if (node->over && node->observer) {
        node_set_ended(node); /* `roundel run` keeps its folder until its sites have exited. */
    }
    pthread_cond_signal(&node->wake_steward);
}

static void node_end(struct peer_node *node, enum run_state state, const char *reason)
{
    if (node->ending) {
        return;
    }
    node->ending = true;
    if (!node->leaving) {
        node->end_state = state;
        error_format(&node->end_reason, "%s", reason);
    }
    node->end_chore = (struct chore){.run = node_record_end, .context = node};
    pool_add(node->saver, &node->end_chore);
}

void node_leave(struct peer_node *node, enum run_state state, const char *reason)
{
    if (node->leaving) {
        return;
    }
    if (!node->ending) {
        node->left_early = true;
        node->end_state = state;
        error_format(&node->end_reason, "%s", reason);
    }
    node->leaving = true;
    node_step(node,
              (struct peer_event){.kind = PEER_LEAVE,
                                  .status = state == RUN_FAILED ? STATUS_FAILED : STATUS_CANCELLED,
                                  .text = reason});
}

static void note_failure(struct peer_node *node, enum status status, const char *why)
{
    if (node->failure == STATUS_OK) {
        node->failure = FAIL(&node->why_failed, status, "%s", why);
        pthread_cond_broadcast(&node->changed);
    }
}

void node_fail(struct peer_node *node, enum status status, const char *why)
{
    note_failure(node, status, why);
    node_leave(node, RUN_FAILED, why);
}

/* The core cannot be stepped again, or one of its actions has been lost. */
static void break_down(struct peer_node *node, enum status status, const struct error *why)
{
    note_failure(node, status, why->message);
    node_end(node, RUN_FAILED, why->message);
    node->broken = node->exited = true;
    node_check_over(node);
}

static void answer(struct peer_node *node, const struct peer_action *action)
{
    free(node->answer);
    node->answer = NULL;
    node->answered = true;
    if (action->order == NULL) {
        error_format(&node->no_answer, "%s", action->text);
    } else if (order_encode(action->order, &node->answer, &node->no_answer) != STATUS_OK) {
        node->answer = NULL;
    }
    pthread_cond_broadcast(&node->changed);
}

static enum status call(struct peer_node *node, uint32_t number, struct error *err)
{
    struct contact *contact = NULL;
    TRY(node_contact(node, number, &contact, err));
    assert(contact != NULL);
    TRY(contact_prepare(contact, LANE_MESSAGES, err));
    pool_add(contact->lanes[LANE_MESSAGES], &contact->call);
    return STATUS_OK;
}

static enum status act(struct peer_node *node, const struct peer_action *action, struct error *err)
{
    switch (action->kind) {
    case PEER_ACTION_CALL:
        return call(node, action->contact, err);
    case PEER_ACTION_ANSWER:
        answer(node, action);
        break;
    case PEER_ACTION_START:
        return task_start(node, &action->task, err);
    case PEER_ACTION_CANCEL:
        for (struct node_task *task = node->open; task != NULL; task = task->next) {
            if (task->spec.ticket == action->task.ticket) {
                task_cancel(task);
                break;
            }
        }
        break;
    case PEER_ACTION_CLEAR:
        node_clear_plan(node);
        break;
    case PEER_ACTION_DROP_OFFER:
        node_replace_offer(node, NULL);
        break;
    case PEER_ACTION_LET_GO:
        store_let_go(node->store, &action->task.blob);
        break;
    case PEER_ACTION_LOG:
        log_write(&(struct logger){node_log, node}, action->level,
                  action->site != NULL && action->site[0] != '\0' ? action->site : NULL, "%s",
                  action->text);
        break;
    case PEER_ACTION_END:
        node_end(node, action->state, action->text != NULL ? action->text : "");
        break;
    case PEER_ACTION_EXIT:
        node->exited = true;
        node_check_over(node);
        break;
    }
    return STATUS_OK;
}

static void step_once(struct peer_node *node, struct peer_event *event)
{
    struct peer_actions actions;
    struct error err;
    if (node->broken || (node->closing && event->kind != PEER_REPORT)) {
        return;
    }
    event->now_ms = awake_clock_read(&node->clock);
    enum status status = peer_step(node->core, event, &actions, &err);
    for (size_t i = 0; status == STATUS_OK && i < actions.count; i++) {
        if (!node->closing || actions.items[i].kind == PEER_ACTION_ANSWER) {
            status = act(node, &actions.items[i], &err);
        }
    }
    if (status != STATUS_OK) {
        break_down(node, status, &err);
        return;
    }
    if (actions.wake_ms < node->wake_ms) {
        pthread_cond_signal(&node->wake_timer);
    }
    node->wake_ms = actions.wake_ms;
}

void node_report_finished(struct peer_node *node)
{
    if (node->stepping) {
        return; /* The actions that are being done would not outlast another step. */
    }
    node->stepping = true;
    while (node->finished != NULL) {
        struct node_task *task = node->finished;
        struct peer_event event;
        node->finished = task->next;
        task_report(task, &event);
        step_once(node, &event);
        free((void *)event.blobs);
        task_retire(task);
    }
    node->stepping = false;
}

void node_step(struct peer_node *node, struct peer_event event)
{
    node->stepping = true;
    step_once(node, &event);
    node->stepping = false;
    node_report_finished(node);
}
