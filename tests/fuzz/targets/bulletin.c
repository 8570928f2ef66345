/* What another peer can say, and what a folder's votes.json can hold. What is accepted must read
 * the same once it has been written again, and a peer that is given it must go on. An array is a
 * series of bulletins to one peer, which starts from the first element if that holds votes. */
#include "core/peer.h"
#include "core/peer_wire.h"
#include "fuzz.h"

enum { STEP_MS = 700, MOST_STEPS = 16 };

static void check_same(json_t *written, json_t *again)
{
    CHECK(written != NULL && json_equal(written, again));
    json_decref(written);
    json_decref(again);
}

static bool read_bulletin(json_t *json, struct bulletin *out)
{
    struct error err;
    struct bulletin second;
    if (!ACCEPTS(bulletin_from_json(json, out, &err), STATUS_INVALID)) {
        return false;
    }
    json_t *written = bulletin_to_json(out);
    MUST(bulletin_from_json(written, &second, &err));
    check_same(written, bulletin_to_json(&second));
    bulletin_release(&second);
    return true;
}

static bool read_votes(json_t *json, struct votes *out)
{
    struct error err;
    struct votes second;
    if (!ACCEPTS(votes_from_json(json, out, &err), STATUS_INVALID)) {
        return false;
    }
    json_t *written = votes_to_json(out);
    MUST(votes_from_json(written, &second, &err));
    check_same(written, votes_to_json(&second));
    votes_release(&second);
    return true;
}

/* Saves and fetches succeed at once, and other tasks never end. */
static void step(struct peer *core, struct peer_event event)
{
    uint64_t tickets[2];
    size_t count = 0;
    for (;;) {
        struct error err;
        struct peer_actions actions;
        MUST(peer_step(core, &event, &actions, &err));
        for (size_t i = 0; i < actions.count; i++) {
            const struct peer_task *task = &actions.items[i].task;
            if (actions.items[i].kind == PEER_ACTION_START &&
                (task->kind == PEER_TASK_SAVE || task->kind == PEER_TASK_FETCH)) {
                CHECK(count < COUNT_OF(tickets));
                tickets[count++] = task->ticket;
            }
        }
        if (count == 0) {
            return;
        }
        event = (struct peer_event){
            .kind = PEER_DONE, .now_ms = event.now_ms, .ticket = tickets[--count], .text = ""};
    }
}

/* "b" hears from "a", or from "c" if the folder is 3. Whatever it answers, they can read. */
static void hear(struct peer *core, const struct bulletin *bulletin, size_t turn)
{
    struct error err;
    struct peer_event event = {
        .kind = PEER_CALLED, .now_ms = (int64_t)turn * STEP_MS, .bulletin = bulletin};
    MUST(peer_enrol(core, bulletin->from.folder == 3 ? "c" : "a", &event.contact, &err));
    step(core, event);
    event.kind = PEER_ANSWERED; /* So that it takes the sender for one that it can dial. */
    step(core, event);
    step(core, (struct peer_event){.kind = PEER_TICK, .now_ms = event.now_ms + STEP_MS});
    struct bulletin answer = peer_bulletin(core, event.contact);
    struct bulletin read;
    json_t *json = bulletin_to_json(&answer);
    MUST(bulletin_from_json(json, &read, &err));
    json_decref(json);
    bulletin_release(&read);
    bulletin_release(&answer);
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    static const struct decree_peer founders[] = {{.name = "a", .address = "a:1"},
                                                  {.name = "b", .address = "b:1"},
                                                  {.name = "c", .address = "c:1"}};
    json_t *json = json_loadb((const char *)bytes, size, 0, NULL);
    if (json == NULL) {
        return false;
    }
    json_t *series = json_is_array(json) ? json : json_pack("[o]", json);
    struct peer_setup setup = {.name = "b",
                               .address = "b:1",
                               .process = {.folder = 2, .turn = 1},
                               .rules = {.rounds = 3, .sites = 3, .give_up_ms = 60000},
                               .job = {{1}},
                               .founders = founders,
                               .founder_count = COUNT_OF(founders)};
    size_t accepted = read_votes(json_array_get(series, 0), &setup.votes);
    struct peer *core;
    struct error err;
    MUST(peer_create(&setup, &core, &err));
    step(core, (struct peer_event){.kind = PEER_TICK});
    for (size_t i = accepted; i < json_array_size(series) && i < MOST_STEPS; i++) {
        struct bulletin bulletin;
        if (read_bulletin(json_array_get(series, i), &bulletin)) {
            hear(core, &bulletin, i);
            bulletin_release(&bulletin);
            accepted++;
        }
    }
    bool all = accepted > 0 && accepted == json_array_size(series);
    peer_destroy(core);
    votes_release(&setup.votes);
    json_decref(series);
    return all;
}
