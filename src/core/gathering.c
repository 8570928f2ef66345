/* Before round 1 the first site by name holds the only seat, and is asked for the founding blob.
 * Its layout is shown to the others, but nothing is committed until `sites` of them match it: a
 * founder with the wrong model can be replaced without a trace. */
#include "base/clock.h"
#include "core/coordinator_state.h"

uint32_t gathering_count_present(const struct coordinator *core)
{
    uint32_t present = 0;
    for (uint32_t site = 0; site < core->member_count; site++) {
        present += core->members[site].presence == PRESENCE_ALIVE;
    }
    return present;
}

void gathering_on_report(struct coordinator *core, uint32_t site, const struct report *report)
{
    struct seat *seat = seat_of(core, site);
    bool fresh =
        report->result.kind == RESULT_FOUNDING && report->result.serial > core->members[site].spent;
    if (seat != NULL && seat->update.duty == DUTY_ASKED && fresh) {
        seat_receive(core, seat, &report->result);
    }
}

static uint32_t first_present(const struct coordinator *core)
{
    for (uint32_t i = 0; i < core->member_count; i++) {
        if (core->members[core->by_name[i]].presence == PRESENCE_ALIVE) {
            return core->by_name[i];
        }
    }
    return NO_SITE;
}

/* A crowd's clients are all alike, so its founder is enough. */
static uint32_t sites_needed(const struct coordinator *core)
{
    return crowd_is_on(core) ? 1 : core->rules.sites;
}

static bool matches_founder(const struct coordinator *core, const struct member *member)
{
    return member->presence == PRESENCE_ALIVE &&
           digest_equal(&member->layout, &core->model.layout.digest);
}

static void commit_if_matched(struct coordinator *core)
{
    uint32_t matching = 0;
    for (uint32_t site = 0; site < core->member_count; site++) {
        matching += matches_founder(core, &core->members[site]);
    }
    if (matching < sites_needed(core)) {
        return;
    }
    for (uint32_t site = 0; site < core->member_count; site++) {
        struct member *member = &core->members[site];
        member->admitted = member->dirty = matches_founder(core, member);
    }
    struct ledger *ledger = &core->ledger;
    ledger_clear(ledger);
    ledger->round = (struct round_record){.updates.means = &ledger->means,
                                          .members = ledger_take_members(core)};
    core_write(core, &(struct coordinator_action){.kind = ACTION_COMMIT,
                                                  .round = &ledger->round,
                                                  .sites = &core->seats[0].site,
                                                  .site_count = 1});
}

static void fail_if_hopeless(struct coordinator *core)
{
    const struct member *exited = roster_first_exited(core);
    if (exited != NULL) {
        ending_request(core, RUN_FAILED, "the run cannot start without %s: %s", exited->record.name,
                       member_exit_reason(exited));
    } else if (core->now_ms - core->progress_ms >= core->rules.give_up_ms) {
        ending_give_up(core);
    }
}

void gathering_seat_founder(struct coordinator *core)
{
    uint32_t first = first_present(core);
    if (core->seat_count > 0 && core->seats[0].site != first) {
        seats_clear(core);
        core->model.layout = core->file_layout;
    }
    if (core->seat_count == 0 && gathering_count_present(core) >= sites_needed(core)) {
        struct seat *seat = seat_add(core, first);
        if (seat != NULL) {
            seat_settle(core, seat, DUTY_ASKED, NULL);
            core->orders_changed = true;
        }
    }
}

void gathering_advance(struct coordinator *core)
{
    gathering_seat_founder(core);
    if (core->seat_count > 0 && core->seats[0].update.duty == DUTY_DONE) {
        commit_if_matched(core);
    }
    if (!core->writing) {
        fail_if_hopeless(core);
    }
}
