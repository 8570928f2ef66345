#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/site_name.h"
#include "base/sorting.h"
#include "core/coordinator_state.h"
#include "policy/selector.h"

enum { CENTRAL_SITE = 0 };

const char *client_name(uint32_t client, char out[NAME_SIZE])
{
    if (client != NO_CLIENT) {
        return site_name_of(client, out);
    }
    text_copy(out, NAME_SIZE, CENTRAL_NAME);
    return out;
}

uint32_t client_of_name(const char *name)
{
    uint32_t client;
    return site_name_parse(name, &client) ? client : NO_CLIENT;
}

bool crowd_is_on(const struct coordinator *core)
{
    return core->crowd.summon != NULL;
}

static void admit(struct coordinator *core, uint32_t site, const struct client *client)
{
    struct member *member = &core->members[site];
    *member = (struct member){.record.experience = client->experience,
                              .admitted = core->started,
                              .presence = PRESENCE_ALIVE,
                              .instance = 1,
                              .evaluates = client->number == NO_CLIENT ? core->crowd.central
                                                                       : core->crowd.at_clients,
                              .seat = NO_SEAT,
                              .client = client->number};
    client_name(client->number, member->record.name);
}

static int compare_ranks(const void *a, const void *b, void *context)
{
    const uint64_t *ranks = context;
    uint64_t left = ranks[*(const uint32_t *)a];
    uint64_t right = ranks[*(const uint32_t *)b];
    return (left > right) - (left < right);
}

/* The names of ten thousand candidates do not stay in the processor's cache, and their ranks do. */
static void sort_listed(struct coordinator *core, uint32_t sorted)
{
    uint64_t *ranks = core_allocate(core, core->member_count, sizeof *ranks);
    if (ranks == NULL) {
        return;
    }
    for (uint32_t site = 0; site < core->member_count; site++) {
        uint32_t client = core->members[site].client;
        ranks[site] = client != NO_CLIENT ? site_name_rank(client) : 0;
    }
    sort_in(core->by_name, sorted, core->listed_count, compare_ranks, ranks);
    free(ranks);
}

/* An asynchronous run comes here for every update, so those who stay keep their order. Vacant
 * sites, whose place means nothing, come last. */
static void sort_by_name(struct coordinator *core)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < core->listed_count; i++) {
        uint32_t site = core->by_name[i];
        if (site < core->member_count && core->members[site].listed) {
            core->by_name[kept++] = site;
        }
    }
    uint32_t vacant_from = core->member_count;
    core->listed_count = kept;
    for (uint32_t site = 0; site < core->member_count; site++) {
        struct member *member = &core->members[site];
        if (member->presence == PRESENCE_UNKNOWN) {
            core->by_name[--vacant_from] = site;
        } else if (!member->listed) {
            member->listed = true;
            core->by_name[core->listed_count++] = site;
        }
    }
    if (core->listed_count > kept) {
        sort_listed(core, kept);
    }
}

/* The first vacant site from `site` on, which may be a new one. NO_SITE for want of memory. */
static uint32_t find_vacancy(struct coordinator *core, uint32_t site)
{
    while (site < core->member_count && core->members[site].presence != PRESENCE_UNKNOWN) {
        site++;
    }
    if (site < core->member_count) {
        return site;
    }
    if (!array_reserve(&core->members, &core->member_capacity, site + 1, sizeof *core->members) ||
        !array_reserve(&core->by_name, &core->by_name_capacity, site + 1, sizeof *core->by_name)) {
        core->out_of_memory = true;
        return NO_SITE;
    }
    core->members[core->member_count++] = (struct member){.seat = NO_SEAT};
    return site;
}

static void vacate_unseated(struct coordinator *core)
{
    for (uint32_t site = 0; site < core->member_count; site++) {
        struct member *member = &core->members[site];
        member->summoned = false;
        if (member->seat == NO_SEAT && member->presence != PRESENCE_UNKNOWN) {
            free(member->rejection);
            *member = (struct member){.seat = NO_SEAT};
        }
    }
    while (core->member_count > CENTRAL_SITE + 1 &&
           core->members[core->member_count - 1].presence == PRESENCE_UNKNOWN) {
        core->member_count--;
    }
}

void crowd_release(struct coordinator *core)
{
    if (crowd_is_on(core) && core->member_count > 0) {
        vacate_unseated(core);
        sort_by_name(core);
        core->draws = 0; /* A checkpoint lacks it. */
    }
}

static void restore_seat(struct coordinator *core, const struct engagement *engagement)
{
    uint32_t site = find_vacancy(core, core->member_count);
    if (site == NO_SITE) {
        return;
    }
    admit(core, site, &(struct client){.number = engagement->client});
    struct seat *seat = seat_add(core, site);
    if (seat != NULL) {
        seat->base = engagement->base;
        seat->asked_ms = seat->clock_ms = engagement->asked_ms;
        seat->stays = true;
        seat_settle(core, seat, DUTY_ASKED, NULL);
    }
}

enum status crowd_begin(struct coordinator *core, const struct crowd *crowd, struct error *err)
{
    core->crowd = *crowd;
    core->rules.give_up_ms = INT64_MAX / 2; /* Simulated waits cost nothing. */
    if (find_vacancy(core, CENTRAL_SITE) == NO_SITE) {
        return FAIL_MEMORY(err);
    }
    admit(core, CENTRAL_SITE, &(struct client){.number = NO_CLIENT});
    for (size_t i = 0; i < crowd->engagement_count; i++) {
        restore_seat(core, &crowd->engagements[i]);
    }
    sort_by_name(core);
    return core->out_of_memory ? FAIL_MEMORY(err) : STATUS_OK;
}

struct engagement coordinator_engagement(const struct coordinator *core, uint32_t site)
{
    const struct seat *seat = seat_of(core, site);
    return (struct engagement){core->members[site].client, seat_base(core, seat),
                               seat != NULL ? seat->asked_ms : core->now_ms};
}

/* A client that has gone offline keeps its seat, for the record, but can be drawn again. */
struct absentee {
    uint32_t client;
    uint32_t site;
};

static int compare_absentees(const void *a, const void *b)
{
    uint32_t left = ((const struct absentee *)a)->client;
    uint32_t right = ((const struct absentee *)b)->client;
    return (left > right) - (left < right);
}

static void admit_all(struct coordinator *core, const struct client *clients, size_t count,
                      struct absentee *absentees, size_t absent_count)
{
    qsort(absentees, absent_count, sizeof *absentees, compare_absentees);
    uint32_t site = CENTRAL_SITE;
    for (const struct client *client = clients; client < clients + count; client++) {
        const struct absentee *back =
            bsearch(&(struct absentee){.client = client->number}, absentees, absent_count,
                    sizeof *back, compare_absentees);
        if (back != NULL) {
            core->members[back->site].summoned = true;
            continue;
        }
        site = find_vacancy(core, site + 1);
        if (site == NO_SITE) {
            return;
        }
        admit(core, site, client);
        core->members[site].summoned = true;
    }
}

static size_t summon(struct coordinator *core, enum summons_kind kind, uint32_t wanted)
{
    uint32_t *seated = core_allocate(core, core->seat_count, sizeof *seated);
    struct absentee *absentees = core_allocate(core, core->seat_count, sizeof *absentees);
    struct summons summons = {kind, core->committed + 1, core->now_ms, wanted, seated, 0};
    size_t absent_count = 0;
    size_t count = 0;
    vacate_unseated(core);
    for (uint32_t i = 0; !core->out_of_memory && i < core->seat_count; i++) {
        uint32_t site = core->seats[i].site;
        const struct member *member = &core->members[site];
        if (member->presence == PRESENCE_SILENT) {
            absentees[absent_count++] = (struct absentee){member->client, site};
        } else if (site != CENTRAL_SITE) {
            seated[summons.seated_count++] = member->client;
        }
    }
    if (!core->out_of_memory) {
        const struct client *clients;
        count = core->crowd.summon(core->crowd.context, &summons, &clients);
        admit_all(core, clients, count, absentees, absent_count);
    }
    sort_by_name(core);
    free(absentees);
    free(seated);
    return count;
}

void crowd_summon(struct coordinator *core, uint32_t wanted)
{
    summon(core, selector_compares(selector_of(&core->rules)) ? SUMMON_POOL : SUMMON_DRAW, wanted);
}

/* The draw is put off while nobody at all is online, or the budget would be spent on that gap. */
void crowd_draw_sample(struct coordinator *core)
{
    core->sampling.stalled = summon(core, SUMMON_DRAW, 1) == 0;
    if (!core->sampling.stalled && summon(core, SUMMON_SAMPLE, 0) > 0) {
        for (uint32_t site = 0; site < core->member_count; site++) {
            if (core->members[site].summoned) {
                round_invite(core, site);
            }
        }
    }
}

uint32_t crowd_asks(const struct coordinator *core, uint32_t places)
{
    /* So that 1.15 times 100 is 115, although the product is a little less. */
    return crowd_is_on(core) ? (uint32_t)floor(places * core->crowd.overcommit + 1e-6) : places;
}

void crowd_on_invited(struct coordinator *core, struct seat *seat)
{
    struct member *member = &core->members[seat->site];
    if (member->presence == PRESENCE_SILENT) {
        member->presence = PRESENCE_ALIVE;
        seat_ask(core, seat);
        seat->asked_ms = seat->clock_ms = core->now_ms;
    }
    core->orders_changed = true;
}

static void seat_evaluator(struct coordinator *core, uint32_t site)
{
    struct seat *seat = seat_add(core, site);
    if (seat != NULL) {
        evaluation_ask(core, seat);
    }
}

void crowd_seat_evaluators(struct coordinator *core)
{
    if (!crowd_is_on(core) || !core->evaluating) {
        return;
    }
    if (core->crowd.central) {
        admit(core, CENTRAL_SITE, &(struct client){.number = NO_CLIENT});
        sort_by_name(core);
        seat_evaluator(core, CENTRAL_SITE);
    }
    if (core->crowd.at_clients && core->phase == PHASE_LAST_EVALUATION) {
        summon(core, SUMMON_LAST, 0);
        for (uint32_t site = CENTRAL_SITE + 1; site < core->member_count; site++) {
            seat_evaluator(core, site);
        }
    }
}

void crowd_on_lost(struct coordinator *core, const struct coordinator_event *event)
{
    struct member *member = &core->members[event->site];
    struct seat *seat = seat_of(core, event->site);
    if (seat == NULL || seat->update.duty != DUTY_ASKED || seat_is_frozen(core, seat)) {
        return;
    }
    seat_settle(core, seat, DUTY_EXCLUDED, event->text);
    if (event->kind == COORDINATOR_CLIENT_OFFLINE) {
        member->presence = PRESENCE_SILENT;
        member->told = 0; /* Its next order may well equal its last. */
    }
}

void crowd_drop_stragglers(struct coordinator *core)
{
    uint32_t delivered = 0;
    if (core->crowd.overcommit <= 1) {
        return;
    }
    for (uint32_t i = 0; i < core->seat_count; i++) {
        delivered += core->seats[i].update.duty == DUTY_DONE;
    }
    for (uint32_t i = 0; delivered >= core->rules.per_round && i < core->seat_count; i++) {
        if (core->seats[i].update.duty == DUTY_ASKED) {
            seat_settle(core, &core->seats[i], DUTY_EXCLUDED,
                        "too slow: others had filled the round");
        }
    }
}
