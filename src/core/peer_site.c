/* The peer as its own site's coordinator. */
#include "core/peer_state.h"

/* Longer than the proposer holds a report, and shorter than the site waits. */
enum { NO_ORDER_MS = ANSWER_TIMEOUT_MS - 2000 };

void own_site_on_event(struct peer *core, const struct peer_event *event)
{
    struct contact *self = core->self;
    if (event->kind == PEER_OFFERED) {
        self->said.offer = *event->offer;
    } else {
        counted_release(self->report);
        self->report = peer_check(core, report_create(event->report));
        core->unanswered = true;
        core->report_ms = core->now_ms;
    }
    contacts_tell_leader(core);
}

static void answer(struct peer *core, const struct order *order, const char *failure)
{
    core->unanswered = false;
    peer_act(core,
             &(struct peer_action){.kind = PEER_ACTION_ANSWER, .order = order, .text = failure});
}

static void answer_with_ending(struct peer *core)
{
    struct order draft = {.answers = core->self->report->sequence,
                          .fingerprint = 1,
                          .kind = core->end_state == RUN_FINISHED  ? ORDER_FINISHED
                                  : core->end_state == RUN_STOPPED ? ORDER_STOPPED
                                                                   : ORDER_FAILED,
                          .why = core->end_reason};
    const struct decree *last = core->saved.decided;
    if (last != NULL) {
        draft.committed = last->run.round;
        draft.model = last->run.model;
        const struct member_record *member = decree_member(last, core->self->name);
        if (member != NULL) {
            draft.receipt = member->receipt;
        }
    }
    const struct order *order = peer_check(core, order_create(&draft));
    answer(core, order, NULL);
    counted_release(order);
}

/* A proposer that has been cut off may still give orders for an old round. To the site that would
 * look like a repair, for which it drops its work. */
static const struct order *find_order(struct peer *core)
{
    const struct contact *leader = core->leader;
    if (leader == NULL || !process_equal(&leader->said.to, &core->self->said.from)) {
        return NULL;
    }
    const struct order *order =
        leader == core->self ? leader->attendance.order : leader->said.order;
    if (order == NULL || order->answers != core->self->report->sequence) {
        return NULL;
    }
    uint32_t next_round = order->model.weights.size > 0 ? order->committed + 1 : 0;
    if (next_round < core->least_round) {
        return NULL;
    }
    core->least_round = next_round;
    return order;
}

static void drop_offer_if_spent(struct peer *core)
{
    struct bulletin *me = &core->self->said;
    const struct report *report = core->self->report;
    if (digest_is_zero(&me->offer.blob)) {
        return;
    }
    if (me->ended || me->next_round > me->offer.round || report == NULL ||
        report->result.round != me->offer.round ||
        !digest_equal(&report->result.blob.digest, &me->offer.blob)) {
        me->offer = (struct offer){0};
        peer_act(core, &(struct peer_action){.kind = PEER_ACTION_DROP_OFFER});
    }
}

void own_site_advance(struct peer *core)
{
    drop_offer_if_spent(core);
    if (!core->unanswered) {
        return;
    }
    if (core->self->said.ended) {
        answer_with_ending(core);
        return;
    }
    const struct order *order = find_order(core);
    if (order != NULL) {
        answer(core, order, NULL);
    } else if (peer_is_due(core, core->report_ms + NO_ORDER_MS)) {
        answer(core, NULL, peer_outlook(core)->why);
    }
}
