#include "core/peer_wire.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/record_json.h"
#include "core/peer_fields.h"
#include "core/wire.h"

#define LARGEST (UINT64_C(1) << 62) /* Leaves room to count on. */
#define WORDS(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

static const struct plain_field peer_fields[] = {
    {PLAIN("name", PLAIN_NAME, decree_peer, name)},
    {PLAIN("address", PLAIN_TEXT, decree_peer, address)},
    {PLAIN("folder", PLAIN_NUMBER, decree_peer, process.folder), .most = LARGEST},
    {PLAIN("turn", PLAIN_NUMBER, decree_peer, process.turn), .most = UINT32_MAX},
    {PLAIN("voter", PLAIN_FLAG, decree_peer, voter)},
    {0},
};

static const struct plain_field decree_fields[] = {
    {PLAIN("slot", PLAIN_NUMBER, decree, slot), .most = LARGEST},
    {PLAIN("id", PLAIN_BYTES, decree, id)},
    {PLAIN("origin", PLAIN_BYTES, decree, origin)},
    {PLAIN("job", PLAIN_BYTES, decree, job)},
    {PLAIN("rounds", PLAIN_NUMBER, decree, rounds), .most = LIMIT_ROUNDS},
    {PLAIN("plan", PLAIN_BYTES, decree, plan)},
    {PLAIN("best", PLAIN_BLOB, decree, best)},
    {PLAIN("kind", PLAIN_CHOICE, decree, kind), WORDS("peers", "round", "evaluation", "ending")},
    {PLAIN("took_ms", PLAIN_NUMBER, decree, took_ms), .most = LARGEST},
    {PLAIN("evaluation_follows", PLAIN_FLAG, decree, evaluation_follows)},
    {PLAIN("ending", PLAIN_CHOICE, decree, ending),
     WORDS("waiting", "running", "finished", "stopped", "failed")},
    {0},
};

static const struct plain_field votes_fields[] = {
    {PLAIN("promised", PLAIN_NUMBER, votes, promised), .most = LARGEST},
    {PLAIN("accepted", PLAIN_NUMBER, votes, accepted), .most = LARGEST},
    {PLAIN("concluded", PLAIN_FLAG, votes, concluded)},
    {0},
};

static const struct plain_field contributor_fields[] = {
    {PLAIN("name", PLAIN_NAME, plan_contributor, name)},
    {PLAIN("examples", PLAIN_NUMBER, plan_contributor, examples), .most = LIMIT_EXAMPLES},
    {PLAIN("update", PLAIN_BYTES, plan_contributor, update)},
    {0},
};

static const struct plain_field reducer_fields[] = {
    {PLAIN("name", PLAIN_NAME, plan_reducer, name)},
    {PLAIN("begin", PLAIN_NUMBER, plan_reducer, begin), .most = SHARE_WHOLE},
    {PLAIN("end", PLAIN_NUMBER, plan_reducer, end), .most = SHARE_WHOLE},
    {0},
};

static const struct plain_field plan_fields[] = {
    {PLAIN("id", PLAIN_BYTES, plan, id)},
    {PLAIN("round", PLAIN_NUMBER, plan, round), .most = LIMIT_ROUNDS},
    {0},
};

static const struct plain_field outlook_fields[] = {
    {PLAIN("open_round", PLAIN_NUMBER, outlook, open_round), .most = LIMIT_ROUNDS},
    {PLAIN("asked", PLAIN_NUMBER, outlook, asked), .most = LIMIT_SITES},
    {PLAIN("answered", PLAIN_NUMBER, outlook, answered), .most = LIMIT_SITES},
    {0},
};

static const struct plain_field bulletin_fields[] = {
    {PLAIN("folder", PLAIN_NUMBER, bulletin, from.folder), .most = LARGEST},
    {PLAIN("turn", PLAIN_NUMBER, bulletin, from.turn), .most = UINT32_MAX},
    {PLAIN("your_folder", PLAIN_NUMBER, bulletin, to.folder), .most = LARGEST},
    {PLAIN("your_turn", PLAIN_NUMBER, bulletin, to.turn), .most = UINT32_MAX},
    {PLAIN("sequence", PLAIN_NUMBER, bulletin, sequence), .most = LARGEST},
    {PLAIN("job", PLAIN_BYTES, bulletin, job)},
    {PLAIN("origin", PLAIN_BYTES, bulletin, origin)},
    {PLAIN("address", PLAIN_TEXT, bulletin, address)},
    {PLAIN("dials_you", PLAIN_FLAG, bulletin, dials_you)},
    {PLAIN("in_step", PLAIN_FLAG, bulletin, in_step)},
    {PLAIN("stop", PLAIN_FLAG, bulletin, stop)},
    {PLAIN("ended", PLAIN_FLAG, bulletin, ended)},
    {PLAIN("leaving", PLAIN_FLAG, bulletin, leaving)},
    {PLAIN("slot", PLAIN_NUMBER, bulletin, slot), .most = LARGEST},
    {PLAIN("next_round", PLAIN_NUMBER, bulletin, next_round), .most = LIMIT_ROUNDS + 1},
    {PLAIN("known", PLAIN_NUMBER, bulletin, known), .most = LARGEST},
    {PLAIN("your_slot", PLAIN_NUMBER, bulletin, your_slot), .most = LARGEST},
    {PLAIN("leads", PLAIN_FLAG, bulletin, leads)},
    {PLAIN("follows", PLAIN_CHOICE, bulletin, follows), WORDS("nobody", "you", "another")},
    {PLAIN("ballot", PLAIN_NUMBER, bulletin, ballot), .most = LARGEST},
    {PLAIN("prepares", PLAIN_FLAG, bulletin, prepares)},
    {PLAIN("promised", PLAIN_NUMBER, bulletin, promised), .most = LARGEST},
    {PLAIN("accepted", PLAIN_NUMBER, bulletin, accepted), .most = LARGEST},
    {PLAIN("value_id", PLAIN_BYTES, bulletin, value_id)},
    {PLAIN("proposal_id", PLAIN_BYTES, bulletin, proposal_id)},
    {PLAIN("plan_id", PLAIN_BYTES, bulletin, plan_id)},
    {PLAIN("slice", PLAIN_BLOB, bulletin, slice)},
    {PLAIN("wants_slice", PLAIN_NUMBER, bulletin, wants_slice), .most = LARGEST},
    {PLAIN("shard", PLAIN_BLOB, bulletin, shard)},
    {PLAIN("blame", PLAIN_NAME, bulletin, blame)},
    {PLAIN("bytes_per_s", PLAIN_NUMBER, bulletin, bytes_per_s), .most = LARGEST},
    {PLAIN("reaches", PLAIN_BYTES, bulletin, reaches)},
    {PLAIN("offer_round", PLAIN_NUMBER, bulletin, offer.round), .most = LIMIT_ROUNDS},
    {PLAIN("offer", PLAIN_BYTES, bulletin, offer.blob)},
    {PLAIN("offer_unfit", PLAIN_FLAG, bulletin, offer.unfit)},
    {PLAIN("offer_reason", PLAIN_TEXT, bulletin, offer.reason)},
    {0},
};

#define WITH_ANY(object, key, pointer, to_json)                                                    \
    ((pointer) != NULL ? json_with((object), (key), to_json(pointer)) : (object))

static json_t *decree_to_json(const struct decree *decree)
{
    json_t *json = plain_to_json(decree_fields, decree);
    json = json_with(json, "run", checkpoint_to_json(&decree->run));
    json = json_with(json, "tally", tally_to_json(&decree->tally));
    json = json_with(json, "reason", json_string(decree->reason));
    return json_with(
        json, "peers",
        plain_list_to_json(peer_fields, decree->peers, decree->peer_count, sizeof *decree->peers));
}

static json_t *plan_to_json(const struct plan *plan)
{
    json_t *json =
        json_with(plain_to_json(plan_fields, plan), "contributors",
                  plain_list_to_json(contributor_fields, plan->contributors,
                                     plan->contributor_count, sizeof *plan->contributors));
    return json_with(json, "reducers",
                     plain_list_to_json(reducer_fields, plan->reducers, plan->reducer_count,
                                        sizeof *plan->reducers));
}

static json_t *outlook_to_json(const struct outlook *outlook)
{
    json_t *names = json_array();
    for (size_t i = 0; names != NULL && i < outlook->waiting_count; i++) {
        if (json_array_append_new(names, json_string(outlook->waiting_for[i])) != 0) {
            json_decref(names);
            names = NULL;
        }
    }
    json_t *json = json_with(plain_to_json(outlook_fields, outlook), "waiting_for", names);
    return json_with(json, "why", json_string(outlook->why));
}

json_t *bulletin_to_json(const struct bulletin *bulletin)
{
    json_t *json = plain_to_json(bulletin_fields, bulletin);
    json = WITH_ANY(json, "decided", bulletin->decided, decree_to_json);
    json = WITH_ANY(json, "outlook", bulletin->outlook, outlook_to_json);
    json = WITH_ANY(json, "value", bulletin->value, decree_to_json);
    json = WITH_ANY(json, "plan", bulletin->plan, plan_to_json);
    json = WITH_ANY(json, "report", bulletin->report, report_to_json);
    return WITH_ANY(json, "order", bulletin->order, order_to_json);
}

json_t *votes_to_json(const struct votes *votes)
{
    json_t *json = plain_to_json(votes_fields, votes);
    json = WITH_ANY(json, "decided", votes->decided, decree_to_json);
    return WITH_ANY(json, "value", votes->value, decree_to_json);
}

/* Remembers the first failure, after which nothing more is made. */
struct reader {
    enum status status;
    struct error *err;
};

static bool expect(struct reader *reader, bool good, const char *key)
{
    if (!good && reader->status == STATUS_OK) {
        reader->status =
            FAIL(reader->err, STATUS_INVALID,
                 "a peer's message has an unusable \"%s\"; run the same Roundel everywhere", key);
    }
    return reader->status == STATUS_OK;
}

static const void *expect_memory(struct reader *reader, const void *made)
{
    if (made == NULL) {
        reader->status = FAIL_MEMORY(reader->err);
    }
    return made;
}

/* False for a member that is missing or null, too. */
static bool is_there(const struct reader *reader, const json_t *json)
{
    return reader->status == STATUS_OK && json != NULL && !json_is_null(json);
}

static bool read_plain(struct reader *reader, const struct plain_field *fields, const json_t *json,
                       void *to)
{
    const char *wrong = plain_from_json(fields, json, to);
    return expect(reader, wrong == NULL, wrong);
}

/* Of structs that start with a name, which each must have and no two may share. The caller frees
 * the result, which holds `*out_count` whole items. */
static void *read_list(struct reader *reader, const struct plain_field *fields,
                       const json_t *object, const char *key, size_t item_bytes, size_t *out_count)
{
    const json_t *list = json_object_get(object, key);
    size_t count = json_array_size(list);
    *out_count = 0;
    if (!expect(reader, count > 0 && count <= LIMIT_PEERS, key)) {
        return NULL;
    }
    char *items = calloc(count, item_bytes);
    for (size_t i = 0; expect_memory(reader, items) != NULL && i < count; i++) {
        char *item = items + i * item_bytes;
        bool distinct = read_plain(reader, fields, json_array_get(list, i), item) && *item != '\0';
        for (size_t k = 0; distinct && k < i; k++) {
            distinct = strcmp(item, items + k * item_bytes) != 0;
        }
        if (!expect(reader, distinct, key)) {
            break;
        }
        ++*out_count;
    }
    return items;
}

static const char *read_line(struct reader *reader, const json_t *object, const char *key)
{
    const json_t *text = json_object_get(object, key);
    expect(reader, json_is_string(text) && json_string_length(text) < LIMIT_LOG_LINE_BYTES, key);
    return json_string_value(text);
}

static void check_decree(struct reader *reader, const struct decree *decree)
{
    size_t voters = 0;
    for (size_t i = 0; i < decree->peer_count; i++) {
        voters += decree->peers[i].voter;
    }
    expect(reader, voters > 0 && voters <= LIMIT_VOTERS, "peers");
    for (size_t i = 0; reader->status == STATUS_OK && i < decree->run.members.count; i++) {
        expect(reader, decree_find(decree, decree->run.members.items[i].name) != NULL, "members");
    }
    expect(reader, decree->slot > 0, "slot");
    expect(reader, decree->tally.count <= decree->peer_count, "tally");
    expect(reader, (decree->kind == DECREE_ENDING) == (decree->ending >= RUN_FINISHED), "ending");
    expect(reader,
           decree->run.started || decree->kind == DECREE_PEERS || decree->kind == DECREE_ENDING,
           "kind");
    expect(reader, (decree->run.standing.best_round > 0) == (decree->best.size > 0), "best");
}

static const struct decree *read_decree(struct reader *reader, json_t *json)
{
    struct decree draft = {0};
    if (!is_there(reader, json) || !read_plain(reader, decree_fields, json, &draft)) {
        return NULL;
    }
    draft.reason = read_line(reader, json, "reason");
    struct decree_peer *peers =
        read_list(reader, peer_fields, json, "peers", sizeof *peers, &draft.peer_count);
    draft.peers = peers;
    if (reader->status == STATUS_OK) {
        reader->status =
            checkpoint_from_json(json_object_get(json, "run"), &draft.run, reader->err);
    }
    if (reader->status != STATUS_OK) {
        free(peers);
        return NULL;
    }
    reader->status = tally_from_json(json_object_get(json, "tally"), &draft.tally, reader->err);
    if (reader->status == STATUS_OK) {
        check_decree(reader, &draft);
    }
    const struct decree *decree =
        reader->status == STATUS_OK ? expect_memory(reader, decree_create(&draft)) : NULL;
    tally_free(&draft.tally);
    free((void *)draft.run.members.items);
    free(peers);
    return decree;
}

static const struct plan *read_plan(struct reader *reader, const json_t *json)
{
    struct plan draft = {0};
    if (!is_there(reader, json) || !read_plain(reader, plan_fields, json, &draft)) {
        return NULL;
    }
    struct plan_contributor *contributors =
        read_list(reader, contributor_fields, json, "contributors", sizeof *contributors,
                  &draft.contributor_count);
    struct plan_reducer *reducers =
        read_list(reader, reducer_fields, json, "reducers", sizeof *reducers, &draft.reducer_count);
    for (size_t i = 0; i < draft.contributor_count; i++) {
        expect(reader,
               contributors[i].examples > 0 &&
                   (i == 0 || strcmp(contributors[i - 1].name, contributors[i].name) < 0),
               "contributors");
    }
    uint32_t end = 0;
    for (size_t i = 0; i < draft.reducer_count; end = reducers[i++].end) {
        expect(reader, reducers[i].begin == end && reducers[i].end >= end, "reducers");
    }
    expect(reader, end == SHARE_WHOLE, "reducers");
    expect(reader, draft.round > 0 || draft.contributor_count + draft.reducer_count == 2, "round");
    draft.contributors = contributors;
    draft.reducers = reducers;
    const struct plan *plan =
        reader->status == STATUS_OK ? expect_memory(reader, plan_create(&draft)) : NULL;
    free(reducers);
    free(contributors);
    return plan;
}

static const struct outlook *read_outlook(struct reader *reader, const json_t *json)
{
    const char *names[LIMIT_PEERS];
    const json_t *list = json_object_get(json, "waiting_for");
    struct outlook draft = {.waiting_for = names, .waiting_count = json_array_size(list)};
    if (!is_there(reader, json) || !read_plain(reader, outlook_fields, json, &draft)) {
        return NULL;
    }
    draft.why = read_line(reader, json, "why");
    bool good = draft.waiting_count <= LIMIT_PEERS;
    for (size_t i = 0; good && i < draft.waiting_count; i++) {
        names[i] = json_string_value(json_array_get(list, i));
        good = names[i] != NULL && name_is_valid(names[i]);
    }
    return expect(reader, good, "waiting_for") ? expect_memory(reader, outlook_create(&draft))
                                               : NULL;
}

static void read_relayed(struct reader *reader, json_t *json, struct bulletin *out)
{
    if (is_there(reader, json_object_get(json, "report"))) {
        struct decoded_report decoded;
        reader->status = report_from_json(json_object_get(json, "report"), &decoded, reader->err);
        if (reader->status == STATUS_OK) {
            out->report = expect_memory(reader, report_create(&decoded.report));
        }
        decoded_report_clear(&decoded);
    }
    if (is_there(reader, json_object_get(json, "order"))) {
        struct decoded_order decoded;
        reader->status = order_from_json(json_object_get(json, "order"), &decoded, reader->err);
        if (reader->status == STATUS_OK) {
            out->order = expect_memory(reader, order_create(&decoded.order));
        }
        decoded_order_clear(&decoded);
    }
}

enum status bulletin_from_json(json_t *json, struct bulletin *out, struct error *err)
{
    struct reader reader = {STATUS_OK, err};
    *out = (struct bulletin){0};
    read_plain(&reader, bulletin_fields, json, out);
    out->decided = read_decree(&reader, json_object_get(json, "decided"));
    out->outlook = read_outlook(&reader, json_object_get(json, "outlook"));
    out->value = read_decree(&reader, json_object_get(json, "value"));
    out->plan = read_plan(&reader, json_object_get(json, "plan"));
    read_relayed(&reader, json, out);
    expect(&reader, out->from.folder > 0 && out->from.turn > 0 && out->sequence > 0, "sequence");
    expect(&reader, out->decided == NULL || out->decided->slot == out->known, "decided");
    expect(&reader,
           out->value == NULL ||
               (out->value->slot == out->slot + 1 && digest_equal(&out->value->id, &out->value_id)),
           "value");
    expect(&reader, out->plan == NULL || digest_equal(&out->plan->id, &out->plan_id), "plan");
    if (reader.status != STATUS_OK) {
        bulletin_release(out);
    }
    return reader.status;
}

enum status votes_from_json(json_t *json, struct votes *out, struct error *err)
{
    struct reader reader = {STATUS_OK, err};
    *out = (struct votes){0};
    read_plain(&reader, votes_fields, json, out);
    out->decided = read_decree(&reader, json_object_get(json, "decided"));
    out->value = read_decree(&reader, json_object_get(json, "value"));
    uint64_t slot = out->decided != NULL ? out->decided->slot : 0;
    expect(&reader, (out->value != NULL) == (out->accepted > 0) && out->accepted <= out->promised,
           "accepted");
    expect(&reader, out->value == NULL || out->value->slot == slot + 1, "value");
    if (reader.status != STATUS_OK) {
        votes_release(out);
    }
    return reader.status;
}
