#include <assert.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "core/coordinator_state.h"

enum status coordinator_enrol(struct coordinator *core, const char *name, uint32_t *out_site,
                              struct error *err)
{
    assert(name_is_valid(name));
    uint32_t low = 0;
    for (uint32_t high = core->member_count; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        int order = strcmp(core->members[core->by_name[middle]].record.name, name);
        if (order == 0) {
            *out_site = core->by_name[middle];
            return STATUS_OK;
        }
        low = order < 0 ? middle + 1 : low;
        high = order < 0 ? high : middle;
    }
    uint32_t site = core->member_count;
    if (site == LIMIT_SITES) {
        return FAIL(err, STATUS_INVALID, "a run takes at most %d sites", LIMIT_SITES);
    }
    if (!array_reserve(&core->members, &core->member_capacity, site + 1, sizeof *core->members) ||
        !array_reserve(&core->by_name, &core->by_name_capacity, site + 1, sizeof *core->by_name)) {
        return FAIL_MEMORY(err);
    }
    core->waiting_count = 0; /* Those names may have moved. */
    core->members[site] = (struct member){.seat = NO_SEAT};
    text_copy(core->members[site].record.name, NAME_SIZE, name);
    memmove(core->by_name + low + 1, core->by_name + low, (site - low) * sizeof *core->by_name);
    core->by_name[low] = site;
    core->member_count++;
    *out_site = site;
    return STATUS_OK;
}

uint32_t coordinator_site_count(const struct coordinator *core)
{
    return core->member_count;
}

const char *coordinator_site_name(const struct coordinator *core, uint32_t site)
{
    return core->members[site].record.name;
}

bool coordinator_site_is_released(const struct coordinator *core, uint32_t site)
{
    return core->members[site].record.dismissed && core->members[site].working_on == 0;
}

bool member_is_reachable(const struct member *member)
{
    return member->presence == PRESENCE_ALIVE || member->presence == PRESENCE_EXPECTED;
}

/* More sites make a round longer, and each reports all the while. At a fixed pace, the cost of a
 * round would grow with the square of their number. */
int64_t roster_pause_ms(const struct coordinator *core)
{
    enum { CROWD = 200, MS_EACH = 5 };
    int64_t pause_ms = ((int64_t)core->member_count - CROWD) * MS_EACH;
    return pause_ms < 0 ? 0 : (pause_ms < LONGEST_PAUSE_MS ? pause_ms : LONGEST_PAUSE_MS);
}

const struct member *roster_first_exited(const struct coordinator *core)
{
    for (uint32_t site = 0; site < core->member_count; site++) {
        if (core->members[site].exited) {
            return &core->members[site];
        }
    }
    return NULL;
}

const char *member_exit_reason(const struct member *member)
{
    return member->absence != NULL ? member->absence : "its process has ended";
}

/* After a restart the sites come back one by one. Counting on all of them until they are overdue
 * makes the round ask the same sites as it would have without the restart. */
enum status roster_restore(struct coordinator *core, const struct coordinator_setup *setup,
                           struct error *err)
{
    for (size_t i = 0; i < setup->checkpoint.members.count; i++) {
        const struct member_record *record = &setup->checkpoint.members.items[i];
        uint32_t site;
        TRY(coordinator_enrol(core, record->name, &site, err));
        struct member *member = &core->members[site];
        member->record = *record;
        member->record.left &= !setup->extended;
        member->dirty = setup->extended;
        member->admitted = true;
        member->evaluates = true;
        member->presence = PRESENCE_EXPECTED;
    }
    return STATUS_OK;
}

static void set_flag(struct member *member, bool *flag, bool value)
{
    member->dirty |= *flag != value;
    *flag = value;
}

void coordinator_expect(struct coordinator *core, uint32_t site)
{
    struct member *member = &core->members[site];
    member->supervised = true;
    member->presence = PRESENCE_EXPECTED;
    set_flag(member, &member->record.dismissed, false);
}

static void mark_gone(struct coordinator *core, uint32_t site, const char *reason)
{
    struct member *member = &core->members[site];
    member->presence = PRESENCE_GONE;
    member->timed_round = 0;
    core_set_text(core, &member->absence, reason);
}

static void on_new_process(struct coordinator *core, uint32_t site, uint64_t instance)
{
    struct member *member = &core->members[site];
    core_log(core, LOG_INFO, site, member->instance == 0 ? "joined" : "joined with a new process");
    if (member->instance != 0) {
        member->timed_round = 0; /* The time since it was asked says nothing about its pace. */
    }
    member->instance = instance;
    member->sequence = 0;
    member->spent = 0;
    member->told_ending = false;
    core_set_text(core, &member->rejection, NULL);
    set_flag(member, &member->record.dismissed, false);
    seat_on_restart(core, site);
}

static void on_farewell(struct coordinator *core, uint32_t site, const struct report *report)
{
    struct member *member = &core->members[site];
    if (report->farewell == FAREWELL_DONE && core->phase >= PHASE_LINGERING) {
        /* Unless it was told here, it may be answering an earlier process's ending. */
        set_flag(member, &member->record.dismissed,
                 member->told_ending || member->record.dismissed);
        mark_gone(core, site, "has taken the last model and gone");
        return;
    }
    const char *reason = report->reason != NULL ? report->reason : "was shut down";
    core_log(core, LOG_WARNING, site, "%s", reason);
    mark_gone(core, site, reason);
}

bool roster_hear(struct coordinator *core, const struct coordinator_event *event)
{
    struct member *member = &core->members[event->site];
    const struct report *report = event->report;
    bool same = event->instance == member->instance;
    if (event->instance < member->instance || (same && report->sequence < member->sequence) ||
        (same && member->presence == PRESENCE_REVOKED)) {
        return false;
    }
    if (!same) {
        on_new_process(core, event->site, event->instance);
    } else if (member->presence == PRESENCE_SILENT) {
        core_log(core, LOG_INFO, event->site, "is back");
    }
    member->sequence = report->sequence;
    member->owed_answer = true;
    if (same && member->presence == PRESENCE_GONE) {
        return false; /* Its farewell again. */
    }
    member->presence = PRESENCE_ALIVE;
    member->heard_ms = core->now_ms;
    member->seen = report->seen;
    member->activity = report->activity;
    member->working_on = report->working_on;
    member->progress = report->progress;
    member->layout = report->layout;
    member->evaluates = report->evaluates;
    core_set_text(core, &member->note, member->relay ? report->reason : NULL);
    if (report->retired && !member->record.left) {
        core_log(core, LOG_INFO, event->site, "has left in good order");
    }
    /* Once the rounds are over nobody comes back into them. Otherwise a run that finished for want
     * of sites would go on at its next start, past the model that the others took for the last. */
    bool open = core->phase <= PHASE_ROUND;
    set_flag(member, &member->record.left, report->retired || (member->record.left && !open));
    bool admits = core->started && open && (!core->relay.on || core->relay.gathered);
    if (admits && digest_equal(&report->layout, &core->model.layout.digest)) {
        set_flag(member, &member->admitted, true);
    }
    if (report->farewell != FAREWELL_NONE) {
        on_farewell(core, event->site, report);
    }
    return true;
}

void roster_on_event(struct coordinator *core, const struct coordinator_event *event)
{
    struct member *member = &core->members[event->site];
    if (event->kind == COORDINATOR_SITE_EXITED) {
        member->exited = true;
        if (member->presence != PRESENCE_GONE && member->presence != PRESENCE_REVOKED) {
            char reason[REASON_SIZE] = "";
            text_append(reason, sizeof reason, "%s%s", event->text,
                        member->instance == 0 ? " before joining" : "");
            core_log(core, LOG_WARNING, event->site, "%s", reason);
            mark_gone(core, event->site, reason);
        }
    } else if (event->kind == COORDINATOR_IS_RELAY || event->kind == COORDINATOR_IS_SITE) {
        member->relay = event->kind == COORDINATOR_IS_RELAY;
        member->seen = 0; /* Its report is held no longer. */
        core->orders_changed = true;
    } else if (event->kind == COORDINATOR_SITE_SILENT) {
        if (member_is_reachable(member)) {
            member->presence = PRESENCE_SILENT;
            member->heard_ms = event->since_ms;
        }
    } else if (member->presence != PRESENCE_REVOKED) {
        assert(event->kind == COORDINATOR_REVOKED);
        member->presence = PRESENCE_REVOKED;
        member->owed_answer = false;
        core_log(core, LOG_INFO, event->site, "its invite was revoked");
        struct seat *seat = seat_of(core, event->site);
        if (seat != NULL && seat->update.duty != DUTY_NONE && !seat_is_frozen(core, seat)) {
            seat_settle(core, seat, DUTY_EXCLUDED, "its invite was revoked");
        }
    }
}

void roster_tick(struct coordinator *core)
{
    if (crowd_is_on(core) || (core->relay.on && !core->relay.lead.heard)) {
        return; /* Nobody sends heartbeats, or nobody is let in yet. */
    }
    for (uint32_t site = 0; site < core->member_count; site++) {
        struct member *member = &core->members[site];
        bool starting = member->presence == PRESENCE_EXPECTED && member->supervised;
        if (!member_is_reachable(member) || starting ||
            core->now_ms - member->heard_ms < SILENCE_MS) {
            continue;
        }
        member->presence = PRESENCE_SILENT;
        if (!member->record.dismissed) {
            char silence[DURATION_TEXT_SIZE];
            core_log(core, LOG_WARNING, site, "silent for %s; taken for dead until it is back",
                     duration_format(core->now_ms - member->heard_ms, silence));
        }
    }
}
