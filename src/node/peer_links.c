#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "node/peer_state.h"

enum { RECAP_TIMEOUT_MS = 4000, RECAP_PAUSE_MS = 1000, SCOUT_PAUSE_MS = 500 };

enum status contact_prepare(struct contact *contact, enum lane lane, struct error *err)
{
    struct peer_node *node = contact->node;
    const char *address = peer_contact_address(node->core, contact->number);
    if (contact->link == NULL) {
        struct link_target target = {
            .address = address, .name = contact->name, .admit = node_admit, .context = node};
        TRY(link_create_to(node->invite, &target, &contact->link, err));
    } else if (address[0] != '\0' && strcmp(address, contact->address) != 0) {
        TRY(link_move(contact->link, address, err));
    }
    text_copy(contact->address, sizeof contact->address, address);
    return contact->lanes[lane] == NULL ? pool_create(1, &contact->lanes[lane], err) : STATUS_OK;
}

/* Clears `letter`, and leaves the answer in its place. Lets go of the lock meanwhile. */
static enum status exchange(struct contact *contact, struct letter *letter, int64_t timeout_ms,
                            struct error *err)
{
    struct peer_node *node = contact->node;
    char *text = NULL;
    char *answer = NULL;
    size_t size;
    struct caller reached;
    pthread_mutex_unlock(&node->lock);
    enum status status = letter_encode(letter, &text, err);
    letter_clear(letter);
    if (status == STATUS_OK) {
        status = link_message(contact->link, text, strlen(text), timeout_ms, &answer, &size, err);
    }
    if (status == STATUS_OK) {
        status = letter_decode(answer, size, letter, err);
        free(answer);
    }
    free(text);
    bool known = status == STATUS_OK && link_reached(contact->link, &reached);
    pthread_mutex_lock(&node->lock);
    if (status == STATUS_REFUSED || status == STATUS_SUPERSEDED) {
        node_fail(node, status, err->message);
    }
    if (known) {
        TRY(node_check_bar(node, &reached, err)); /* The bar may have risen during the call. */
        contact_note_serial(contact, reached.serial);
    }
    return status;
}

void contact_call(void *context)
{
    struct contact *contact = context;
    struct peer_node *node = contact->node;
    struct error err;
    pthread_mutex_lock(&node->lock);
    if (node->closing || node->broken) {
        pthread_mutex_unlock(&node->lock);
        return;
    }
    struct letter letter = contact_letter(contact);
    enum status status = exchange(contact, &letter, ANSWER_TIMEOUT_MS, &err);
    if (status == STATUS_OK && !letter.has_bulletin) {
        status = FAIL(&err, STATUS_FAILED, "%s answered without a bulletin", contact->name);
    }
    contact->answers = status == STATUS_OK;
    if (status == STATUS_OK) {
        contact_hear(contact, PEER_ANSWERED, &letter);
    } else {
        node_step(node, (struct peer_event){
                            .kind = PEER_MISSED, .contact = contact->number, .text = err.message});
    }
    pthread_mutex_unlock(&node->lock);
    letter_clear(&letter);
}

static void ask_for_recap(void *context)
{
    struct contact *contact = context;
    struct peer_node *node = contact->node;
    struct recap *recap = &node->recap;
    struct error ignored;
    pthread_mutex_lock(&node->lock);
    struct letter letter = {.recap = json_deep_copy(recap->request)};
    bool answered = letter.recap != NULL && !node->closing &&
                    exchange(contact, &letter, RECAP_TIMEOUT_MS, &ignored) == STATUS_OK;
    recap->due_ms = awake_clock_read(&node->clock) + RECAP_PAUSE_MS;
    if (answered && letter.recap != NULL && !node->closing) {
        json_decref(recap->piece);
        recap->piece = letter.recap;
        letter.recap = NULL;
        recap->chore = (struct chore){.run = node_import_recap, .context = node};
        pool_add(node->saver, &recap->chore);
    } else {
        recap->busy = false;
        node_pursue_recap(node);
    }
    pthread_mutex_unlock(&node->lock);
    letter_clear(&letter);
}

/* It goes round the contacts that answer, and pauses only between one round and the next. */
void node_pursue_recap(struct peer_node *node)
{
    struct recap *recap = &node->recap;
    if (recap->request == NULL || recap->busy || node->closing ||
        (recap->next == 0 && awake_clock_read(&node->clock) < recap->due_ms)) {
        return;
    }
    while (recap->next < LIMIT_PEERS) {
        struct contact *contact = node->contacts[recap->next++];
        if (contact != NULL && contact->answers && !contact->other_job) {
            recap->busy = true;
            recap->chore = (struct chore){.run = ask_for_recap, .context = contact};
            pool_add(contact->lanes[LANE_MESSAGES], &recap->chore);
            return;
        }
    }
    recap->next = 0;
}

static bool is_lost(const struct peer_node *node)
{
    return !node->has_met && !node->closing && !node->ending;
}

static void introduce(struct peer_node *node, const struct caller *found)
{
    struct error ignored;
    struct contact *contact;
    const char *url = invite_terms(node->invite)->address;
    char normal[ADDRESS_SIZE];
    char text[ENDPOINT_TEXT_SIZE];
    struct endpoint endpoint;
    if (strcmp(found->name, node->name) != 0 &&
        address_parse(url, normal, &endpoint, &ignored) == STATUS_OK &&
        node_enrol(node, found->name, &contact, &ignored) == STATUS_OK) {
        node_step(node, (struct peer_event){.kind = PEER_INTRODUCED,
                                            .contact = contact->number,
                                            .text = endpoint_format(&endpoint, text)});
    }
}

void *node_scout_main(void *context)
{
    struct peer_node *node = context;
    int64_t remind_ms = clock_now_ms() + FIRST_REMINDER_MS;
    pthread_mutex_lock(&node->lock);
    while (is_lost(node)) {
        struct caller found;
        struct error err;
        pthread_mutex_unlock(&node->lock);
        enum status status = link_identify(node->scout, ANSWER_TIMEOUT_MS, &found, &err);
        pthread_mutex_lock(&node->lock);
        if (status == STATUS_OK) {
            introduce(node, &found);
            break;
        }
        if (is_lost(node) && clock_now_ms() >= remind_ms) {
            remind_ms = clock_now_ms() + REMINDER_EVERY_MS;
            log_write(&(struct logger){node_log, node}, LOG_WARNING, NULL,
                      "no peer answers at the invite's address: %s", err.message);
        }
        for (int64_t until_ms = clock_now_ms() + SCOUT_PAUSE_MS;
             is_lost(node) && clock_now_ms() < until_ms;) {
            thread_wait_ms(&node->changed, &node->lock, until_ms - clock_now_ms());
        }
    }
    pthread_mutex_unlock(&node->lock);
    return NULL;
}
