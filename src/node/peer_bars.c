/* Bars count from the moment that they are heard of. The folder follows, so that a full disk lets
 * nobody back in. */
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "node/peer_state.h"
#include "node/run_setup.h"
#include "store/bars.h"
#include "store/peer_files.h"

static uint64_t bar_of(const json_t *bars, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(bars, name));
}

static enum status fail_barred(const char *name, uint64_t bar, struct error *err)
{
    return FAIL(err, STATUS_REFUSED,
                "the invite of %s has been %s; ask the run's operator for a new one", name,
                serial_is_revocation(bar) ? "revoked" : "replaced by a newer one");
}

enum status node_check_own_invite(const struct peer_node *node, struct error *err)
{
    uint64_t bar;
    bool is_own =
        peer_files_check(node->dir, invite_run_id(node->invite), node->name, err) == STATUS_OK;
    return is_own && bars_find(node->dir, node->name, &bar, err) == STATUS_OK &&
                   bar > invite_terms(node->invite)->serial
               ? fail_barred(node->name, bar, err)
               : STATUS_OK;
}

static void enforce(struct peer_node *node, struct contact *contact)
{
    uint64_t bar = bar_of(node->bars, contact->name);
    bool barred = contact->serial < bar && (contact->serial > 0 || serial_is_revocation(bar));
    if (barred && !contact->barred) {
        node->review_sessions = true;
        if (contact->moving != NULL) {
            link_cancel(contact->link, LANE_BLOBS);
        }
    }
    contact->barred = barred;
    bool revoked = barred && serial_is_revocation(bar);
    bool is_news = revoked && !contact->revoked;
    contact->revoked = revoked;
    if (is_news) {
        node_step(node, (struct peer_event){.kind = PEER_REVOKED, .contact = contact->number});
    }
}

void node_enforce_bars(struct peer_node *node)
{
    struct error err;
    if (node->closing) {
        return;
    }
    uint64_t own = bar_of(node->bars, node->name);
    if (own > invite_terms(node->invite)->serial) {
        enum status status = fail_barred(node->name, own, &err);
        node_fail(node, status, err.message);
    }
    for (uint32_t number = 1; !node->broken && number < peer_contact_count(node->core); number++) {
        struct contact *contact;
        if (node_contact(node, number, &contact, &err) == STATUS_OK) {
            enforce(node, contact);
        }
    }
}

/* Gives a new reference to `own` with the bars of `more`, or NULL if none of those is higher. */
static json_t *raised(json_t *own, json_t *more)
{
    json_t *merged = NULL;
    const char *name;
    json_t *bar;
    json_object_foreach (more, name, bar) {
        json_int_t serial = json_integer_value(bar);
        if (serial <= 0 || (uint64_t)serial <= bar_of(own, name) || !name_is_valid(name)) {
            continue;
        }
        merged = merged != NULL ? merged : json_copy(own);
        if (json_object_size(merged) < LIMIT_BARS || json_object_get(merged, name) != NULL) {
            /* What is lost for want of memory will be heard again. */
            (void)json_object_set_new(merged, name, json_integer(serial));
        }
    }
    return merged;
}

void node_merge_bars(struct peer_node *node, json_t *bars)
{
    json_t *merged = raised(node->bars, bars);
    char *text = json_print(merged, JSON_COMPACT | JSON_SORT_KEYS);
    if (text == NULL) {
        json_decref(merged);
        return;
    }
    json_decref(node->bars);
    node->bars = merged;
    node->bars_id = digest_of(text, strlen(text));
    node->bars_unsaved = node->review_sessions = true;
    free(text);
    if (node->started) {
        node_enforce_bars(node);
    }
}

void node_raise_bar(struct peer_node *node, const char *name, uint64_t serial)
{
    if (serial > bar_of(node->bars, name)) {
        json_t *bars = json_pack("{s:I}", name, (json_int_t)serial);
        node_merge_bars(node, bars);
        json_decref(bars);
    }
}

enum status node_check_bar(struct peer_node *node, const struct caller *caller, struct error *err)
{
    uint64_t bar = bar_of(node->bars, caller->name);
    return caller->serial < bar ? fail_barred(caller->name, bar, err) : STATUS_OK;
}

void contact_note_serial(struct contact *contact, uint64_t serial)
{
    if (serial > contact->serial) {
        contact->serial = serial;
        node_raise_bar(contact->node, contact->name, serial);
        enforce(contact->node, contact);
    }
}

enum status node_admit(void *context, const struct caller *caller, struct error *err)
{
    struct peer_node *node = context;
    pthread_mutex_lock(&node->lock);
    enum status status = node_check_bar(node, caller, err);
    pthread_mutex_unlock(&node->lock);
    return status;
}

void node_tend_bars(struct peer_node *node, bool reread)
{
    struct error err;
    json_t *stored = NULL;
    if (reread && bars_read(node->dir, &stored, &err) != STATUS_OK) {
        node_log(node, LOG_ERROR, NULL, err.message);
    }
    pthread_mutex_lock(&node->lock);
    node_merge_bars(node, stored);
    node_enforce_bars(node); /* The core may have learnt of more peers. */
    json_t *unsaved = node->bars_unsaved ? json_deep_copy(node->bars) : NULL;
    bool review = node->review_sessions && node->server != NULL;
    node->bars_unsaved = node->review_sessions = false;
    pthread_mutex_unlock(&node->lock);
    if (review) {
        server_review(node->server);
    }
    if (unsaved != NULL && bars_merge(node->dir, unsaved, &err) != STATUS_OK) {
        log_write(&(struct logger){node_log, node}, LOG_WARNING, NULL,
                  "cannot record which invites are good: %s", err.message);
    }
    json_decref(unsaved);
    json_decref(stored);
}
