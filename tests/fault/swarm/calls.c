/* Stands in for the transport's message lanes. A call gets one outcome, but its request may be
 * served late, twice or never. Every exchange also spreads what is known of revoked invites. */
#include <stdlib.h>
#include <string.h>

#include "core/peer_wire.h"
#include "swarm.h"

enum { BUSY_LINE_MS = 50 };

struct letter {
    struct letter *next;
    struct letter *next_spare;
    int copies; /* In transit. */
    struct node *caller;
    struct node *callee;
    uint64_t call;
    uint32_t serial; /* Of the sender's invite. */
    uint32_t bars[MOST_PLACES];
    enum status status;
    struct bulletin bulletin;
};

static struct letter *letter_create(struct node *caller, struct node *callee, uint64_t call)
{
    struct swarm *swarm = caller->swarm;
    struct letter *letter = swarm->spare_letters;
    if (letter != NULL) {
        swarm->spare_letters = letter->next_spare;
    } else {
        letter = calloc(1, sizeof *letter);
        CHECK(&caller->actor, letter != NULL, "out of memory");
        letter->next = swarm->letters;
        swarm->letters = letter;
    }
    letter->caller = caller;
    letter->callee = callee;
    letter->call = call;
    letter->status = STATUS_OK;
    return letter;
}

static void letter_release(struct letter *letter)
{
    struct swarm *swarm = letter->caller->swarm;
    if (--letter->copies <= 0) {
        bulletin_release(&letter->bulletin);
        letter->next_spare = swarm->spare_letters;
        swarm->spare_letters = letter;
    }
}

void calls_clear(struct swarm *swarm)
{
    while (swarm->letters != NULL) {
        struct letter *letter = swarm->letters;
        swarm->letters = letter->next;
        bulletin_release(&letter->bulletin);
        free(letter);
    }
}

/* Takes `json`, and gives what its text reads as. */
static json_t *through_text(const struct node *node, json_t *json)
{
    char *text = json != NULL ? json_dumps(json, JSON_COMPACT) : NULL;
    json_t *read = text != NULL ? json_loads(text, 0, NULL) : NULL;
    CHECK(&node->actor, read != NULL, "cannot write JSON");
    json_decref(json);
    free(text);
    return read;
}

struct votes votes_through_wire(const struct node *node, const struct votes *votes)
{
    struct votes read;
    struct error err;
    json_t *json = through_text(node, votes_to_json(votes));
    CHECK(&node->actor, votes_from_json(json, &read, &err) == STATUS_OK,
          "cannot read its votes: %s", err.message);
    json_decref(json);
    return read;
}

static void trace_bulletin(const struct node *node, uint32_t to, const struct bulletin *said)
{
    TRACE(&node->actor,
          "> %c: slot %u/%u%s%s%s%s%s%s ballot %u promised %u accepted %u value %02x%s plan "
          "%02x%s%s%s"
          "%s blame '%s' offer %u report %d order %d%s%s",
          'a' + to, (unsigned)said->slot, (unsigned)said->known, said->decided ? "+" : "",
          said->in_step ? "" : " behind", said->leads ? " LEADS" : "",
          said->follows == FOLLOWS_YOU ? " follows" : "", said->stop ? " stop" : "",
          said->dials_you ? "" : " undialled", (unsigned)said->ballot, (unsigned)said->promised,
          (unsigned)said->accepted, said->value_id.bytes[0], said->value ? "+" : "",
          said->plan_id.bytes[0], said->plan ? "+" : "", said->slice.size ? " slice" : "",
          said->wants_slice ? " wants" : "", said->shard.size ? " shard" : "", said->blame,
          said->offer.round, said->report ? (int)said->report->sequence : -1,
          said->order ? (int)said->order->kind : -1, said->ended ? " ended" : "",
          said->leaving ? " leaving" : "");
}

static void write_bulletin(struct letter *letter, struct node *from, const struct node *to)
{
    struct bulletin *bulletin = &letter->bulletin;
    *bulletin = peer_bulletin(from->life.core, node_contact(from, to->place));
    trace_bulletin(from, to->place, bulletin);
    check_bulletin(from, to->place, bulletin);
    letter->serial = from->life.serial;
    memcpy(letter->bars, from->folder.bars, sizeof letter->bars);
    if (from->swarm->scenario.wired) {
        struct error err;
        json_t *json = through_text(from, bulletin_to_json(bulletin));
        bulletin_release(bulletin);
        CHECK(&from->actor, bulletin_from_json(json, bulletin, &err) == STATUS_OK,
              "its bulletin cannot be read: %s", err.message);
        json_decref(json);
    }
}

static bool is_cut(const struct node *from, const struct node *to)
{
    int64_t now_ms = from->actor.world->now_ms;
    return to->dark || now_ms < from->cut_until_ms[to->place] ||
           now_ms < from->host.mute_until_ms || now_ms < to->host.deaf_until_ms;
}

static void post(struct letter *letter, const struct node *from, struct node *to, handler *handle)
{
    letter->copies = is_cut(from, to) ? 0
                                      : network_send(&from->host, &to->kernel, 0, handle, &letter,
                                                     sizeof(struct letter *));
    if (letter->copies == 0) {
        letter_release(letter);
    }
}

enum status link_probe(const struct node *from, const struct node *to, const char *address)
{
    if (to->role->walled || is_cut(from, to) || is_cut(to, from)) {
        return STATUS_TIMEOUT;
    }
    if (!to->actor.alive || strcmp(address, to->address) != 0) {
        return STATUS_UNREACHABLE;
    }
    bool barred = from->life.serial < to->folder.bars[from->place] ||
                  to->life.serial < from->folder.bars[to->place];
    return barred ? STATUS_REFUSED : STATUS_OK;
}

void node_bar(struct node *node, uint32_t place, uint32_t serial)
{
    struct folder *folder = &node->folder;
    if (serial <= folder->bars[place]) {
        return;
    }
    folder->bars[place] = serial;
    if (node->actor.alive && place != node->place && serial > folder->serials[place]) {
        TRACE(&node->actor, "hears that %c is revoked", 'a' + place);
        node_step(node,
                  (struct peer_event){.kind = PEER_REVOKED, .contact = node_contact(node, place)});
    }
}

static void hear(struct node *node, const struct node *from, const struct letter *letter,
                 enum peer_event_kind kind)
{
    uint32_t *serial = &node->folder.serials[from->place];
    *serial = letter->serial > *serial ? letter->serial : *serial;
    node->life.heard_ms[from->place] = node->actor.world->now_ms;
    for (uint32_t place = 0; place < node->swarm->scenario.places; place++) {
        node_bar(node, place, letter->bars[place]);
    }
    check_heard(node, &letter->bulletin);
    node_step(node, (struct peer_event){.kind = kind,
                                        .contact = node_contact(node, from->place),
                                        .bulletin = &letter->bulletin});
}

static void miss(struct node *node, uint32_t place, const char *text)
{
    TRACE(&node->actor, "misses %c: %s", 'a' + place, text);
    node->life.calls[place].number = 0;
    node_step(node, (struct peer_event){
                        .kind = PEER_MISSED, .contact = node_contact(node, place), .text = text});
}

static void on_answer(struct actor *kernel, void *parcel)
{
    struct letter *letter = *(struct letter **)parcel;
    struct node *node = letter->caller;
    uint32_t place = letter->callee->place;
    (void)kernel;
    if (node->actor.alive && node->life.calls[place].number == letter->call) {
        if (letter->status == STATUS_UNREACHABLE) {
            miss(node, place, "connection refused");
        } else if (letter->serial < node->folder.bars[place]) {
            miss(node, place, "its invite was revoked");
        } else if (letter->status == STATUS_REFUSED) {
            swarm_meet(node->swarm, TRAP_REVOKED);
            miss(node, place, "this invite was revoked");
            trainer_fail(node, STATUS_REFUSED, "this invite was revoked");
        } else {
            node->life.calls[place].number = 0;
            hear(node, letter->callee, letter, PEER_ANSWERED);
        }
        node_settle(node);
    }
    letter_release(letter);
}

static void on_request(struct actor *kernel, void *parcel)
{
    struct letter *request = *(struct letter **)parcel;
    struct node *caller = request->caller;
    struct node *node = request->callee;
    struct letter *answer = letter_create(caller, node, request->call);
    (void)kernel;
    answer->status = request->status;
    answer->serial = node->life.serial;
    if (answer->status == STATUS_OK && request->serial < node->folder.bars[caller->place]) {
        answer->status = STATUS_REFUSED;
    }
    if (answer->status == STATUS_OK && node->actor.alive) {
        hear(node, caller, request, PEER_CALLED);
    }
    if (!node->actor.alive) {
        answer->status = STATUS_UNREACHABLE;
    } else if (answer->status == STATUS_OK) {
        write_bulletin(answer, node, caller);
    }
    if (node->dark) {
        letter_release(answer);
    } else {
        post(answer, node, caller, on_answer);
    }
    letter_release(request);
    node_settle(node);
}

static void dial(struct node *node, uint32_t place)
{
    struct node *callee = &node->swarm->nodes[place];
    const char *address = peer_contact_address(node->life.core, node_contact(node, place));
    if (callee->role->walled) {
        return;
    }
    struct letter *letter = letter_create(node, callee, node->life.calls[place].number);
    if (strcmp(address, callee->address) != 0 || !callee->actor.alive ||
        callee->life.serial < node->folder.bars[place]) {
        letter->status = STATUS_UNREACHABLE;
    } else {
        write_bulletin(letter, node, callee);
    }
    post(letter, node, callee, on_request);
}

static void on_line_free(struct actor *actor, void *parcel)
{
    dial((struct node *)actor, *(const uint32_t *)parcel);
}

void call_start(struct node *node, uint32_t contact)
{
    struct world *world = node->actor.world;
    struct life *life = &node->life;
    uint32_t place = node_place(node, contact);
    struct call *call = &life->calls[place];
    CHECK(&node->actor, call->number == 0 && place != node->place, "dials %c out of turn",
          'a' + place);
    CHECK(&node->actor, peer_contact_address(life->core, contact)[0] != '\0',
          "dials %c, which has no address", 'a' + place);
    *call = (struct call){++node->swarm->call_count, world->now_ms + ANSWER_TIMEOUT_MS};
    life->overdue_ms = call->overdue_ms < life->overdue_ms ? call->overdue_ms : life->overdue_ms;
    if (world_chance(world, 100)) {
        actor_after(&node->actor, world_between(world, 0, BUSY_LINE_MS), on_line_free, &place,
                    sizeof place);
    } else {
        dial(node, place);
    }
}

void calls_expire(struct node *node)
{
    struct life *life = &node->life;
    life->overdue_ms = TIME_NEVER;
    for (uint32_t place = 0; place < node->swarm->scenario.places && node->actor.alive; place++) {
        const struct call *call = &life->calls[place];
        if (call->number != 0 && call->overdue_ms <= node->actor.world->now_ms) {
            miss(node, place, "no answer");
        } else if (call->number != 0 && call->overdue_ms < life->overdue_ms) {
            life->overdue_ms = call->overdue_ms;
        }
    }
}
