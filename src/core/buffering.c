/* Asynchronous training (FedBuff). A round is one buffer, and its quorum is the buffer's size.
 *
 * Seats outlive rounds. Each stays with the model that it was given, and its site's orders go on
 * naming that model as the last one. So to a site all is as in any other run: its round is open
 * until its update has been committed or dropped, and a slow download is never overtaken. */
#include <stdlib.h>

#include "core/coordinator_state.h"

bool buffering_is_on(const struct coordinator *core)
{
    return core->rules.async.buffer > 0;
}

static struct blob_ref *version_slot(const struct coordinator *core, uint32_t round)
{
    return &core->versions[round % (core->rules.async.staleness + 1)];
}

enum status buffering_restore(struct coordinator *core, const struct coordinator_setup *setup,
                              struct error *err)
{
    if (!buffering_is_on(core)) {
        return STATUS_OK;
    }
    core->rules.quorum = core->rules.async.buffer;
    core->versions = calloc(core->rules.async.staleness + 1, sizeof *core->versions);
    if (core->versions == NULL) {
        return FAIL_MEMORY(err);
    }
    for (uint32_t age = 1; age <= setup->earlier_count; age++) {
        *version_slot(core, core->committed - age) = setup->earlier[age - 1];
    }
    return STATUS_OK;
}

const struct blob_ref *buffering_weights(const struct coordinator *core, uint32_t round)
{
    return round == core->committed ? &core->model.weights : version_slot(core, round);
}

static bool is_too_stale(const struct coordinator *core, uint32_t base, uint32_t committed)
{
    return committed - base > core->rules.async.staleness;
}

/* This must come before the site's first order, which would otherwise make it drop that work. */
void buffering_adopt(struct coordinator *core, uint32_t site, const struct report *report)
{
    struct member *member = &core->members[site];
    const struct result *result = &report->result;
    uint32_t round = result->kind == RESULT_UPDATE ? result->round : report->working_on;
    struct seat *seat = seat_of(core, site);
    bool first = !member->has_reported;
    member->has_reported = true;
    if (!first || core->phase != PHASE_ROUND || seat != NULL || !member->admitted ||
        member->presence != PRESENCE_ALIVE || member->record.passed_over ||
        round <= member->record.receipt.round || round > core->committed + 1 ||
        is_too_stale(core, round - 1, core->committed + core_is_committing(core))) {
        return;
    }
    const struct blob_ref *weights = buffering_weights(core, round - 1);
    if (weights->size == 0 ||
        (result->kind == RESULT_UPDATE && !digest_equal(&result->base, &weights->digest))) {
        return; /* A repair has been at work. */
    }
    seat = seat_add(core, site);
    if (seat != NULL) {
        seat->base = round - 1;
        seat->stays = core_is_committing(core);
        seat_settle(core, seat, DUTY_ASKED, NULL);
    }
}

static uint32_t count_duty(const struct coordinator *core, enum duty duty)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < core->seat_count; i++) {
        count += core->seats[i].update.duty == duty;
    }
    return count;
}

void buffering_fill(struct coordinator *core)
{
    uint32_t busy = 0;
    for (uint32_t i = 0; i < core->seat_count; i++) {
        struct seat *seat = &core->seats[i];
        /* It was drawn just before it told of older work. Its place goes to another, for good. */
        if (seat->update.duty == DUTY_ASKED && seat_is_behind(core, seat)) {
            seat->update.duty = seat->evaluation.duty = DUTY_NONE;
        }
        busy += seat_is_pending(core, seat);
    }
    uint32_t most = core->rules.async.concurrency > 0 ? core->rules.async.concurrency : UINT32_MAX;
    bool too_late = core->now_ms - core->progress_ms >= core->rules.give_up_ms;
    uint32_t sites = crowd_is_on(core) ? UINT32_MAX : core->member_count;
    if (!too_late && busy < most && core->seat_count < sites &&
        selecting_draw(core, most - busy, core->draws) > 0) {
        core->draws++;
        core->orders_changed = true;
    }
}

/* Stale updates can fill a buffer before anybody has evaluated the last model. */
static bool awaits_evaluation(const struct coordinator *core)
{
    bool coming = false;
    for (uint32_t i = 0; core->evaluating && i < core->seat_count; i++) {
        const struct seat *seat = &core->seats[i];
        if (seat->evaluation.duty == DUTY_DONE) {
            return false;
        }
        coming |= seat->evaluation.duty == DUTY_ASKED && seat_is_pending(core, seat);
    }
    return coming;
}

static void close_evaluation(struct coordinator *core)
{
    for (uint32_t i = 0; i < core->seat_count; i++) {
        struct seat *seat = &core->seats[i];
        if (seat->evaluation.duty == DUTY_ASKED && seat_is_pending(core, seat)) {
            seat->evaluation.duty = DUTY_NONE; /* Being slower is no fault here. */
        }
    }
    evaluation_close(core);
}

static int compare_tickets(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* Updates go into buffers in the order in which they were announced. */
static uint64_t last_ticket_of_buffer(struct coordinator *core)
{
    uint64_t *tickets = core_allocate(core, core->seat_count, sizeof *tickets);
    if (tickets == NULL) {
        return UINT64_MAX;
    }
    size_t count = 0;
    for (uint32_t i = 0; i < core->seat_count; i++) {
        if (core->seats[i].update.duty == DUTY_DONE) {
            tickets[count++] = core->seats[i].ticket;
        }
    }
    qsort(tickets, count, sizeof *tickets, compare_tickets);
    uint64_t last = tickets[core->rules.async.buffer - 1];
    free(tickets);
    return last;
}

static void drop_as_stale(struct coordinator *core, struct seat *seat)
{
    char reason[REASON_SIZE] = "";
    text_append(reason, sizeof reason,
                "too stale: it began with model %u, and \"async.staleness\" is %u", seat->base,
                core->rules.async.staleness);
    core_log(core, LOG_WARNING, seat->site, "left out of round %u: %s", core->committed + 1,
             reason);
    seat_settle(core, seat, DUTY_EXCLUDED, reason);
}

/* The round takes its buffer, and names every seat that has no future. The rest stay. */
static void sort_seats(struct coordinator *core)
{
    struct error ignored;
    uint64_t last_ticket = last_ticket_of_buffer(core);
    for (struct seat *seat = core->seats; seat < core->seats + core->seat_count; seat++) {
        bool done = seat->update.duty == DUTY_DONE;
        if (done && seat->ticket <= last_ticket) {
            core->out_of_memory |= metrics_set(&seat->update.metrics, STALENESS_METRIC,
                                               core->committed - seat->base, &ignored) != STATUS_OK;
        } else if (done || seat_is_pending(core, seat)) {
            seat->stays = !is_too_stale(core, seat->base, core->committed + 1);
            if (!seat->stays) {
                drop_as_stale(core, seat);
            }
        }
    }
}

bool buffering_advance(struct coordinator *core)
{
    if (count_duty(core, DUTY_DONE) < core->rules.async.buffer) {
        buffering_fill(core);
        return seats_any_pending(core);
    }
    if (awaits_evaluation(core)) {
        return true;
    }
    if (core->evaluating) {
        close_evaluation(core);
    }
    if (!core->writing) {
        sort_seats(core);
        *version_slot(core, core->committed) = core->model.weights;
        round_commit(core);
    }
    return true;
}
