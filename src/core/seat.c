#include <stdlib.h>

#include "base/array.h"
#include "core/coordinator_state.h"

enum {
    RECEIVE_AGAIN_MS = 2000,
    SUM_GROWTH_MAX = 16, /* In a relay's sum, a value of one byte takes this many. */
};

struct seat *seat_of(const struct coordinator *core, uint32_t site)
{
    uint32_t seat = core->members[site].seat;
    return seat == NO_SEAT ? NULL : &core->seats[seat];
}

/* Moves every other seat in memory. NULL for want of it. */
struct seat *seat_add(struct coordinator *core, uint32_t site)
{
    if (!array_reserve(&core->seats, &core->seat_capacity, core->seat_count + 1,
                       sizeof *core->seats)) {
        core->out_of_memory = true;
        return NULL;
    }
    core->members[site].seat = core->seat_count;
    struct seat *seat = &core->seats[core->seat_count++];
    *seat = (struct seat){
        .site = site, .asked_ms = core->now_ms, .clock_ms = core->now_ms, .base = core->committed};
    return seat;
}

/* The round whose model the seat works from. */
uint32_t seat_base(const struct coordinator *core, const struct seat *seat)
{
    bool own = seat != NULL && buffering_is_on(core) && core->phase == PHASE_ROUND;
    return own ? seat->base : core->committed;
}

/* From the start of a commit nothing changes for those who have a part in it, or no seat. */
bool seat_is_frozen(const struct coordinator *core, const struct seat *seat)
{
    return core_is_committing(core) && (seat == NULL || !seat->stays);
}

void seat_ask(struct coordinator *core, struct seat *seat)
{
    struct member *member = &core->members[seat->site];
    seat_settle(core, seat, DUTY_ASKED, NULL);
    seat->base = core->committed;
    if (!seat_is_behind(core, seat)) {
        member->timed_round = core->committed + 1;
        member->timed_since_ms = core->now_ms;
    }
}

static bool holds_blob(const struct seat *seat)
{
    return seat->update.duty == DUTY_RECEIVING || seat->update.duty == DUTY_DONE;
}

/* Changes what the seat owes, and lets go of any blob that it has brought. */
void seat_settle(struct coordinator *core, struct seat *seat, enum duty duty, const char *reason)
{
    if (holds_blob(seat)) {
        core_act(core, &(struct coordinator_action){.kind = ACTION_DISCARD, .site = seat->site});
    }
    seat->update.duty = duty;
    core_set_text(core, &seat->update.reason, reason);
}

void seat_reject(struct coordinator *core, struct seat *seat, const char *reason)
{
    struct member *member = &core->members[seat->site];
    member->spent = seat->serial;
    core_set_text(core, &member->rejection, reason);
    if (core->started) {
        core_log(core, LOG_WARNING, seat->site, "left out of round %u: %s", core->committed + 1,
                 reason);
    }
    seat_settle(core, seat, DUTY_EXCLUDED, reason);
}

void seat_receive(struct coordinator *core, struct seat *seat, const struct result *result)
{
    if (core->now_ms < seat->receive_after_ms) {
        return;
    }
    struct error ignored;
    seat->serial = result->serial;
    seat->blob = result->blob;
    seat->update.examples = result->examples;
    core->out_of_memory |=
        metrics_copy(&seat->update.metrics, &result->metrics, &ignored) != STATUS_OK;
    bool is_sum = core->members[seat->site].relay && core->started;
    uint64_t most_bytes =
        (is_sum ? SUM_GROWTH_MAX : 3) * core->model.weights.size + LIMIT_EXTRA_BYTES;
    core_set_text(core, &seat->update.reason, is_sum ? result->reason : NULL);
    bool sets_size = !core->started && (core->file_layout.size == 0 || core->rules.has_slots);
    if (!sets_size && result->blob.size > most_bytes) {
        char reason[REASON_SIZE] = "";
        char size[BYTES_TEXT_SIZE];
        char most[BYTES_TEXT_SIZE];
        text_append(reason, sizeof reason, "its %s of %s is above this run's limit of %s",
                    core->started ? "update" : "description",
                    text_from_bytes(result->blob.size, size), text_from_bytes(most_bytes, most));
        seat_reject(core, seat, reason);
        return;
    }
    seat->update.duty = DUTY_RECEIVING;
    seat->ticket = ++core->tickets;
    core->members[seat->site].seen = 0; /* An earlier coordinator may have said the very same. */
    core_act(core, &(struct coordinator_action){.kind = ACTION_RECEIVE,
                                                .site = seat->site,
                                                .blob = result->blob,
                                                .ticket = seat->ticket,
                                                .founding = !core->started,
                                                .base = seat_base(core, seat),
                                                .base_weights = result->base});
}

void seat_on_checked(struct coordinator *core, const struct coordinator_event *event)
{
    struct seat *seat = seat_of(core, event->site);
    if (seat == NULL || seat->update.duty != DUTY_RECEIVING || seat->ticket != event->ticket) {
        return; /* Discarded while it was being checked. */
    }
    if (event->status == STATUS_MISMATCH || event->status == STATUS_DAMAGED) {
        seat_reject(core, seat, event->text);
        return;
    }
    if (event->status != STATUS_OK) {
        /* Our fault, not the site's, which keeps its result and offers it again. */
        if (core->trouble[0] == '\0') {
            core_log(core, LOG_ERROR, event->site, "%s", event->text);
        }
        text_copy(core->trouble, sizeof core->trouble, event->text);
        seat_settle(core, seat, DUTY_ASKED, NULL);
        seat->receive_after_ms = core->now_ms + RECEIVE_AGAIN_MS;
        return;
    }
    seat->update.duty = DUTY_DONE;
    seat->update.took_ms = core->now_ms - seat->asked_ms;
    if (seat->update.reason != NULL) {
        core_log(core, LOG_WARNING, seat->site, "its sum for round %u lacks %s",
                 core->committed + 1, seat->update.reason);
    }
    if (!core->started) {
        core->model.layout = event->layout;
        core->orders_changed = true;
    }
}

/* A new process knows nothing of the old one's result. One that has arrived stays good; otherwise
 * the site may try again, but on the old clock, so that a crash loop cannot hold the round. */
void seat_on_restart(struct coordinator *core, uint32_t site)
{
    struct seat *seat = seat_of(core, site);
    if (seat == NULL || seat_is_frozen(core, seat)) {
        return;
    }
    bool keeps =
        seat->update.duty == DUTY_NONE || (core->started && seat->update.duty == DUTY_DONE);
    if (!keeps) {
        seat_settle(core, seat, DUTY_ASKED, NULL);
        seat->base = core->committed;
    }
    if (!core->started) {
        core->model.layout = core->file_layout;
    }
}

/* Still at work on an earlier round. */
bool seat_is_behind(const struct coordinator *core, const struct seat *seat)
{
    uint32_t working_on = core->members[seat->site].working_on;
    /* At its end an asynchronous run has most sites at work, and wants their evaluations. */
    uint32_t grace = core->phase == PHASE_LAST_EVALUATION ? core->rules.async.staleness : 0;
    return working_on != 0 && working_on + grace <= seat_base(core, seat);
}

/* Whether the round waits for it. A site that is not waited for may still deliver in time. */
bool seat_is_pending(const struct coordinator *core, const struct seat *seat)
{
    bool owes = seat->update.duty == DUTY_ASKED || seat->update.duty == DUTY_RECEIVING ||
                (core->evaluating && seat->evaluation.duty == DUTY_ASKED);
    return owes && !seat->overdue && member_is_reachable(&core->members[seat->site]) &&
           !seat_is_behind(core, seat);
}

/* Asked after every event, so it starts where it last found one. */
bool seats_any_pending(struct coordinator *core)
{
    for (uint32_t tried = 0; tried < core->seat_count; tried++, core->seat_cursor++) {
        core->seat_cursor %= core->seat_count;
        if (seat_is_pending(core, &core->seats[core->seat_cursor])) {
            return true;
        }
    }
    return false;
}

void seats_clear(struct coordinator *core)
{
    for (uint32_t i = 0; i < core->seat_count; i++) {
        core->seats[i].stays = false;
    }
    seats_end_round(core);
}

void seats_end_round(struct coordinator *core)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < core->seat_count; i++) {
        struct seat *seat = &core->seats[i];
        metrics_clear(&seat->evaluation.metrics);
        free(seat->evaluation.reason);
        seat->evaluation = (struct share){0};
        core->members[seat->site].seat = seat->stays ? kept : NO_SEAT;
        if (seat->stays) {
            seat->stays = false;
            core->seats[kept++] = *seat;
        } else {
            seat_settle(core, seat, DUTY_NONE, NULL);
            metrics_clear(&seat->update.metrics);
        }
    }
    core->seat_count = kept;
    core->answered = 0;
    core->forecast_until_ms = 0;
    core->evaluating = false;
    core->orders_changed = true;
    crowd_release(core);
}
