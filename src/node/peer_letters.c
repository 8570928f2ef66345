#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "core/peer_wire.h"
#include "node/peer_state.h"
#include "node/run_setup.h"

enum status letter_encode(const struct letter *letter, char **out, struct error *err)
{
    char id[DIGEST_TEXT_SIZE];
    json_t *json =
        json_pack("{s:s, s:O*, s:O*, s:O*}", "bars_id", digest_format(&letter->bars_id, id), "bars",
                  letter->bars, "job", letter->job, "recap", letter->recap);
    bool whole = json != NULL &&
                 (!letter->has_bulletin ||
                  json_object_set_new(json, "bulletin", bulletin_to_json(&letter->bulletin)) == 0);
    *out = whole ? json_print(json, JSON_COMPACT) : NULL;
    json_decref(json);
    return *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

enum status letter_decode(const char *text, size_t size, struct letter *out, struct error *err)
{
    json_error_t problem;
    json_t *json = json_parse(text, size, 0, &problem);
    *out = (struct letter){0};
    if (json == NULL && json_ran_out_of_memory(&problem)) {
        return FAIL_MEMORY(err);
    }
    if (!json_is_object(json)) {
        json_decref(json);
        return FAIL(err, STATUS_INVALID, "a peer's message is not a JSON object");
    }
    const char *id = json_string_value(json_object_get(json, "bars_id"));
    if (id == NULL || !digest_parse(id, &out->bars_id)) {
        out->bars_id = (struct digest){0};
    }
    out->bars = json_incref(json_object_get(json, "bars"));
    out->job = json_incref(json_object_get(json, "job"));
    out->recap = json_incref(json_object_get(json, "recap"));
    json_t *bulletin = json_object_get(json, "bulletin");
    enum status status =
        bulletin != NULL ? bulletin_from_json(bulletin, &out->bulletin, err) : STATUS_OK;
    out->has_bulletin = bulletin != NULL && status == STATUS_OK;
    json_decref(json);
    return status;
}

void letter_clear(struct letter *letter)
{
    if (letter->has_bulletin) {
        bulletin_release(&letter->bulletin);
    }
    json_decref(letter->bars);
    json_decref(letter->job);
    json_decref(letter->recap);
    *letter = (struct letter){0};
}

/* Copies, because Jansson does not order a release on one thread before the freeing on another. */
struct letter contact_letter(struct contact *contact)
{
    struct peer_node *node = contact->node;
    bool same_bars = digest_equal(&contact->bars_id, &node->bars_id);
    return (struct letter){.has_bulletin = true,
                           .bulletin = peer_bulletin(node->core, contact->number),
                           .bars_id = node->bars_id,
                           .bars = same_bars ? NULL : json_deep_copy(node->bars),
                           .job = contact->other_job ? json_deep_copy(node->terms.view) : NULL};
}

/* Who is right is open while neither has begun, and a peer that has a history stays with it. */
static void refuse_job(struct contact *contact, const struct letter *letter)
{
    struct peer_node *node = contact->node;
    struct error why;
    swarm_terms_difference(&node->terms, letter->job, &why);
    if (node->votes.decided == NULL && letter->bulletin.slot > 0 && !node->observer) {
        error_format(&why,
                     "the swarm runs another job, says %s: %s; ask for an invite made from the "
                     "swarm's job",
                     contact->name, why.message);
        node_fail(node, STATUS_MISMATCH, why.message);
    } else if (!process_equal(&contact->warned, &letter->bulletin.from)) {
        contact->warned = letter->bulletin.from;
        log_write(&(struct logger){node_log, node}, LOG_WARNING, contact->name,
                  "refused, as its job differs: %s; invite every peer from the same job",
                  why.message);
    }
}

static void watch_contact(const struct contact *contact, const struct bulletin *bulletin)
{
    if (strcmp(contact->name, OBSERVER_NAME) == 0) {
        return;
    }
    if (bulletin->leaving || bulletin->ended) {
        watch_lose(contact->node->watch, contact->name, bulletin->ended);
    } else {
        watch_hear(contact->node->watch, contact->name, bulletin->report);
    }
}

void contact_hear(struct contact *contact, enum peer_event_kind kind, const struct letter *letter)
{
    struct peer_node *node = contact->node;
    const struct bulletin *bulletin = &letter->bulletin;
    const struct report *report = bulletin->report;
    contact->bars_id = letter->bars_id;
    contact->other_job = !digest_equal(&bulletin->job, &node->terms.digest);
    node->has_met |= !contact->other_job;
    node_step(node,
              (struct peer_event){.kind = kind, .contact = contact->number, .bulletin = bulletin});
    watch_contact(contact, bulletin);
    if (contact->other_job && letter->job != NULL) {
        refuse_job(contact, letter);
    }
    if (report != NULL && report->trace != NULL &&
        (!process_equal(&contact->traced, &bulletin->from) ||
         report->sequence > contact->traced_sequence)) {
        contact->traced = bulletin->from;
        contact->traced_sequence = report->sequence;
        log_write_lines(&(struct logger){node_log_quietly, node}, LOG_ERROR, contact->name,
                        report->trace);
    }
    if (letter->bars != NULL) {
        node_merge_bars(node, letter->bars);
    }
}
