#include <stdlib.h>
#include <string.h>

#include "core/coordinator_state.h"

/* What one contribution points to. */
struct ledger_entry {
    char name[NAME_SIZE];
    char *reason;
    struct metrics metrics;
};

void ledger_clear(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++) {
        free(ledger->entries[i].reason);
        metrics_clear(&ledger->entries[i].metrics);
    }
    metrics_clear(&ledger->means);
    free(ledger->entries);
    free(ledger->items);
    free(ledger->included);
    free(ledger->members);
    *ledger = (struct ledger){0};
}

static bool accumulate(struct metrics *sums, const char *name, double value)
{
    struct error ignored;
    const struct metric *sum = metrics_find(sums, name);
    if (sum == NULL && sums->count == LIMIT_METRICS) {
        return true; /* Sites that each use other names get no mean for the rest. */
    }
    return metrics_set(sums, name, sum != NULL ? sum->value + value : value, &ignored) == STATUS_OK;
}

/* Each name's mean is over the sites that gave it, summed in name order. */
static void compute_means(struct coordinator *core)
{
    struct ledger *ledger = &core->ledger;
    struct metrics weights = {0};
    bool good = true;
    for (size_t i = 0; good && i < ledger->count; i++) {
        const struct contribution *item = &ledger->items[i];
        for (size_t m = 0; good && m < item->metrics->count; m++) {
            const struct metric *metric = &item->metrics->items[m];
            good =
                accumulate(&ledger->means, metric->name, (double)item->examples * metric->value) &&
                accumulate(&weights, metric->name, (double)item->examples);
        }
    }
    for (size_t m = 0; good && m < weights.count; m++) {
        ledger->means.items[m].value /= weights.items[m].value;
    }
    core->out_of_memory |= !good;
    metrics_clear(&weights);
}

static void add_entry(struct coordinator *core, const struct seat *seat, struct share *share)
{
    struct ledger *ledger = &core->ledger;
    struct ledger_entry *entry = &ledger->entries[ledger->count];
    struct contribution *item = &ledger->items[ledger->count++];
    text_copy(entry->name, NAME_SIZE, core->members[seat->site].record.name);
    *item = (struct contribution){.site = entry->name, .metrics = &entry->metrics};
    if (share->duty == DUTY_DONE) {
        entry->metrics = share->metrics;
        share->metrics = (struct metrics){0};
        item->examples = share->examples;
        item->took_ms = share->took_ms;
        ledger->included[ledger->included_count++] = seat->site;
        return;
    }
    char reason[REASON_SIZE];
    if (share->reason != NULL) {
        text_clean(reason, sizeof reason, share->reason);
    } else {
        waiting_explain_seat(core, seat, reason);
    }
    core_set_text(core, &entry->reason, reason);
    item->excluded = entry->reason;
}

/* Starts a new ledger with the seats' updates or evaluations. */
struct tally ledger_take_tally(struct coordinator *core, bool evaluations)
{
    struct ledger *ledger = &core->ledger;
    ledger_clear(ledger);
    ledger->entries = core_allocate(core, core->seat_count, sizeof *ledger->entries);
    ledger->items = core_allocate(core, core->seat_count, sizeof *ledger->items);
    ledger->included = core_allocate(core, core->seat_count, sizeof *ledger->included);
    if (ledger->entries == NULL || ledger->items == NULL || ledger->included == NULL) {
        return (struct tally){.means = &ledger->means};
    }
    for (uint32_t i = 0; i < core->member_count; i++) {
        struct seat *seat = seat_of(core, core->by_name[i]);
        if (seat == NULL || seat->stays) {
            continue;
        }
        struct share *share = evaluations ? &seat->evaluation : &seat->update;
        if (share->duty != DUTY_NONE) {
            add_entry(core, seat, share);
        }
    }
    compute_means(core);
    return (struct tally){ledger->items, ledger->count, &ledger->means};
}

/* Adds the members that have changed, and those whom the ledger's round gives a receipt. */
struct member_changes ledger_take_members(struct coordinator *core)
{
    struct ledger *ledger = &core->ledger;
    for (size_t i = 0; i < ledger->included_count; i++) {
        core->members[ledger->included[i]].dirty = true;
    }
    size_t count = 0;
    for (uint32_t site = 0; site < core->member_count; site++) {
        count += core->members[site].dirty;
    }
    ledger->members = core_allocate(core, count, sizeof *ledger->members);
    for (uint32_t site = 0; ledger->members != NULL && site < core->member_count; site++) {
        struct member *member = &core->members[site];
        const struct seat *seat = seat_of(core, site);
        if (!member->dirty || !member->admitted) {
            continue;
        }
        struct member_record *record = &ledger->members[ledger->member_count++];
        *record = member->record;
        /* After any other ending, the next process has an ending of its own to tell. */
        record->dismissed &= core->end_state == RUN_FINISHED;
        member->dirty = false;
        if (core->started && seat != NULL && seat->update.duty == DUTY_DONE && !seat->stays) {
            record->receipt = (struct receipt){seat_base(core, seat) + 1, seat->blob.digest};
        }
    }
    return (struct member_changes){ledger->members, ledger->member_count};
}
