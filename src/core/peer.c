#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "core/peer_state.h"

/* A ticket ends in its task's kind, so that the result of a forgotten task can be dealt with. */
enum { TICKET_KINDS = 16 };
static_assert((int)PEER_TASK_COUNT <= (int)TICKET_KINDS, "a ticket must have room for the kind");

static void set_up(struct peer *core, const struct peer_setup *setup)
{
    core->self = contact_find_or_add(core, setup->name);
    core->voters = (struct contact **)peer_allocate(core, setup->founder_count + LIMIT_VOTERS,
                                                    sizeof(struct contact *));
    if (core->self == NULL || core->voters == NULL) {
        return;
    }
    struct bulletin *me = &core->self->said;
    core->self->alive = core->self->dialled = true;
    core->self->generation = 1;
    me->from = me->to = setup->process;
    me->job = setup->job;
    text_copy(me->address, sizeof me->address, setup->address);
    text_copy(core->self->address, sizeof core->self->address, setup->address);
    for (size_t i = 0; i < setup->founder_count; i++) {
        struct contact *founder = contact_find_or_add(core, setup->founders[i].name);
        if (founder != NULL) {
            founder->founder = core->founder_count++;
        }
    }
    holdings_restore(core, &setup->votes);
    /* The invite is likely to be newer than the folder. */
    for (size_t i = 0; !core->out_of_memory && i < setup->founder_count; i++) {
        contact_set_address(core, contact_find_or_add(core, setup->founders[i].name),
                            setup->founders[i].address);
    }
}

enum status peer_create(const struct peer_setup *setup, struct peer **out, struct error *err)
{
    assert(setup->founder_count > 0 && setup->founder_count <= LIMIT_PEERS);
    struct peer *core = calloc(1, sizeof *core);
    if (core == NULL) {
        return FAIL_MEMORY(err);
    }
    core->rules = setup->rules;
    core->supervised = setup->supervised;
    core->vacant_ms = core->stop_ms = TIME_NEVER;
    core->save = STEP_DONE;
    set_up(core, setup);
    if (core->out_of_memory) {
        peer_destroy(core);
        return FAIL_MEMORY(err);
    }
    *out = core;
    return STATUS_OK;
}

static void forget_actions(struct peer *core)
{
    while (core->borrowed_count > 0) {
        counted_release(core->borrowed[--core->borrowed_count]);
    }
    core->action_count = 0;
}

void peer_destroy(struct peer *core)
{
    if (core == NULL) {
        return;
    }
    if (core->self != NULL) {
        chair_dissolve(core);
        work_drop(core);
    }
    forget_actions(core);
    for (uint32_t i = 0; i < core->contact_count; i++) {
        contact_destroy(core->contacts[i]);
    }
    votes_release(&core->wanted);
    votes_release(&core->saving);
    votes_release(&core->saved);
    decree_release(core->known);
    decree_release(core->target);
    decree_release(core->proposal);
    free(core->stored);
    free((void *)core->voters);
    free((void *)core->contacts);
    free((void *)core->borrowed);
    free(core->actions);
    free(core);
}

void *peer_allocate(struct peer *core, size_t count, size_t item_bytes)
{
    void *memory = calloc(count + 1, item_bytes);
    core->out_of_memory |= memory == NULL;
    return memory;
}

const void *peer_check(struct peer *core, const void *created)
{
    core->out_of_memory |= created == NULL;
    return created;
}

/* Takes over the reference, and keeps it until the next step. */
static const void *lend(struct peer *core, const void *counted)
{
    if (counted == NULL) {
        return NULL;
    }
    if (!array_reserve((void *)&core->borrowed, &core->borrowed_capacity, core->borrowed_count + 1,
                       sizeof *core->borrowed)) {
        core->out_of_memory = true;
        counted_release(counted);
        return NULL;
    }
    core->borrowed[core->borrowed_count++] = counted;
    return counted;
}

static const void *lend_copy(struct peer *core, const void *bytes, size_t size)
{
    return bytes != NULL ? lend(core, peer_check(core, counted_create(bytes, size))) : NULL;
}

static const char *lend_text(struct peer *core, const char *text)
{
    return text != NULL && text[0] != '\0' ? lend_copy(core, text, strlen(text) + 1) : "";
}

void peer_act(struct peer *core, const struct peer_action *action)
{
    if (!array_reserve(&core->actions, &core->action_capacity, core->action_count + 1,
                       sizeof *core->actions)) {
        core->out_of_memory = true;
        return;
    }
    struct peer_action *copy = &core->actions[core->action_count++];
    *copy = *action;
    copy->text = lend_text(core, action->text);
    copy->site = lend_text(core, action->site);
    lend(core, counted_retain(action->order));
}

uint64_t peer_start(struct peer *core, const struct peer_task *task)
{
    struct peer_action action = {.kind = PEER_ACTION_START, .task = *task};
    action.task.ticket = ++core->serials * TICKET_KINDS + task->kind;
    action.task.blobs = lend_copy(core, task->blobs, task->blob_count * sizeof *task->blobs);
    action.task.sources =
        lend_copy(core, task->sources, task->source_count * sizeof *task->sources);
    lend(core, plan_retain(task->plan));
    lend(core, decree_retain(task->votes.decided));
    lend(core, decree_retain(task->votes.value));
    peer_act(core, &action);
    return action.task.ticket;
}

void peer_log(struct peer *core, enum log_level level, const char *site, const char *format, ...)
{
    char line[2 * PEER_WHY_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    peer_act(core, &(struct peer_action){
                       .kind = PEER_ACTION_LOG, .level = level, .site = site, .text = line});
}

bool peer_is_due(struct peer *core, int64_t at_ms)
{
    if (at_ms > core->now_ms && at_ms < core->wake_ms) {
        core->wake_ms = at_ms;
    }
    return at_ms <= core->now_ms;
}

struct digest peer_new_id(struct peer *core)
{
    const struct process *process = &core->self->said.from;
    const uint64_t unique[] = {process->folder, process->turn, ++core->serials};
    return digest_of(unique, sizeof unique);
}

bool digest_is_zero(const struct digest *digest)
{
    static const struct digest zero;
    return memcmp(digest, &zero, sizeof zero) == 0;
}

void decree_replace(const struct decree **slot, const struct decree *decree)
{
    decree_retain(decree);
    decree_release(*slot);
    *slot = decree;
}

static void on_first_tick(struct peer *core)
{
    core->ticked = true;
    core->started_ms = core->progress_ms = core->now_ms;
    core->remind_ms = core->now_ms + FIRST_REMINDER_MS;
    for (uint32_t i = 0; i < core->contact_count; i++) {
        core->contacts[i]->heard_ms = core->now_ms;
    }
    farewell_on_saved(core);
    core->started_ended = core->self->said.ended;
}

static void on_done(struct peer *core, const struct peer_event *event)
{
    enum peer_task_kind kind = event->ticket % TICKET_KINDS;
    if (kind == PEER_TASK_SAVE) {
        holdings_on_saved(core, event);
    } else if (kind == PEER_TASK_FETCH) {
        holdings_on_fetched(core, event);
    } else {
        work_on_done(core, kind, event);
    }
}

static void on_event(struct peer *core, const struct peer_event *event)
{
    switch (event->kind) {
    case PEER_TICK:
        if (!core->ticked) {
            on_first_tick(core);
        }
        break;
    case PEER_REPORT:
    case PEER_OFFERED:
        own_site_on_event(core, event);
        break;
    case PEER_DONE:
        on_done(core, event);
        break;
    case PEER_STOP:
    case PEER_LEAVE:
        farewell_on_event(core, event);
        break;
    default:
        contacts_on_event(core, event);
        break;
    }
}

static void advance(struct peer *core)
{
    do {
        core->moved = false;
        if (!core->self->said.ended) {
            election_advance(core);
            work_advance(core);
            paxos_advance(core);
            chair_advance(core);
        }
        holdings_advance(core);
        farewell_advance(core);
    } while (core->moved && !core->out_of_memory);
}

enum status peer_step(struct peer *core, const struct peer_event *event, struct peer_actions *out,
                      struct error *err)
{
    assert(event->now_ms >= core->now_ms && (core->ticked || event->kind == PEER_TICK));
    forget_actions(core);
    core->now_ms = event->now_ms;
    core->wake_ms = core->now_ms + HEARTBEAT_MS;
    on_event(core, event);
    contacts_review(core);
    if (!core->out_of_memory) {
        advance(core);
        own_site_advance(core);
        work_tidy(core);
        holdings_sweep(core);
        outlook_remind(core);
        contacts_call(core, event->kind == PEER_CALLED ? event->contact : NO_CONTACT);
    }
    *out = (struct peer_actions){core->actions, core->action_count, core->wake_ms};
    return core->out_of_memory ? FAIL_MEMORY(err) : STATUS_OK;
}

uint32_t peer_proposer(const struct peer *core)
{
    return election_has_leader(core) ? core->leader->number : NO_CONTACT;
}
