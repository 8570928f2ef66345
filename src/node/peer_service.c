#include <stdlib.h>
#include <string.h>

#include "node/peer_state.h"
#include "node/run_setup.h"
#include "store/recap.h"

/* With the lock. A session may outlive its invite by a moment. */
static enum status identify(struct peer_node *node, const struct caller *caller,
                            struct contact **out, struct error *err)
{
    TRY(node_check_bar(node, caller, err));
    if (strcmp(caller->name, node->name) == 0) {
        return FAIL(err, STATUS_UNREACHABLE, "%s has dialled a peer of its own name", node->name);
    }
    TRY(node_enrol(node, caller->name, out, err));
    contact_note_serial(*out, caller->serial);
    return STATUS_OK;
}

/* With the lock. A letter without a bulletin need not come from a peer: `roundel revoke` sends
 * bars that way. */
static enum status take_letter(struct peer_node *node, const struct caller *caller,
                               const struct letter *letter, struct letter *answer,
                               struct error *err)
{
    struct contact *contact;
    if (!letter->has_bulletin) {
        TRY(node_check_bar(node, caller, err));
        node_merge_bars(node, letter->bars);
        answer->bars_id = node->bars_id;
        return STATUS_OK;
    }
    TRY(identify(node, caller, &contact, err));
    contact_hear(contact, PEER_CALLED, letter);
    TRY(identify(node, caller, &contact, err)); /* Its own bars may shut it out. */
    *answer = contact_letter(contact);
    return STATUS_OK;
}

static void on_message(void *context, const struct caller *caller, const char *body, size_t size,
                       struct reply *reply)
{
    struct peer_node *node = context;
    struct letter letter;
    struct letter answer = {0};
    struct error err;
    char *text = NULL;
    enum status status = letter_decode(body, size, &letter, &err);
    if (status == STATUS_OK) {
        pthread_mutex_lock(&node->lock);
        status = take_letter(node, caller, &letter, &answer, &err);
        pthread_mutex_unlock(&node->lock);
    }
    if (status == STATUS_OK && letter.recap != NULL) {
        status = recap_answer(node->dir, letter.recap, &answer.recap, &err);
    }
    if (status == STATUS_OK) {
        status = letter_encode(&answer, &text, &err);
    }
    if (status == STATUS_OK) {
        reply_send(reply, text, strlen(text));
    } else {
        reply_fail(reply, status, &err);
    }
    free(text);
    letter_clear(&answer);
    letter_clear(&letter);
}

static void expire(struct peer_node *node, struct lease *lease, int64_t now_ms)
{
    if (now_ms >= lease->until_ms) {
        node_discard_all(node, &lease->blobs);
    }
}

void node_expire_leases(struct peer_node *node, int64_t now_ms)
{
    expire(node, &node->shard, now_ms);
    for (size_t i = 0; i < LIMIT_PEERS; i++) {
        for (size_t kind = 0; node->contacts[i] != NULL && kind < LEASE_COUNT; kind++) {
            expire(node, &node->contacts[i]->leases[kind], now_ms);
        }
    }
}

/* With the lock. A new reference, or NULL. */
static struct blob *find_leased(struct contact *contact, const struct digest *digest)
{
    struct peer_node *node = contact->node;
    struct error ignored;
    struct blob *shard = blobs_find(&node->shard.blobs, digest);
    struct blobs *shards = &contact->leases[LEASE_SHARD].blobs;
    if (shard != NULL && blobs_find(shards, digest) == NULL) {
        node_discard_all(node, shards);
        (void)blobs_add(shards, blob_retain(shard), &ignored);
    }
    for (struct lease *lease = contact->leases; lease < contact->leases + LEASE_COUNT; lease++) {
        struct blob *blob = blobs_find(&lease->blobs, digest);
        if (blob != NULL) {
            lease->until_ms = awake_clock_read(&node->clock) + LIMIT_LEASE_MS;
            return blob_retain(blob);
        }
    }
    return NULL;
}

/* Opens the blob, and with it those of the latest decrees: a newcomer asks for one after the other,
 * and by the time that it has the weights, the run may have dropped the state that goes with them.
 */
static enum status open_stored(struct peer_node *node, const struct votes *votes,
                               const struct digest *digest, struct blobs *out, struct error *err)
{
    struct blob *blob;
    if (store_find(node->store, digest, &blob, err) != STATUS_OK) {
        return FAIL(err, STATUS_NOT_FOUND, "%s has moved on", node->name);
    }
    TRY(blobs_add(out, blob, err));
    const struct decree *decrees[] = {votes->decided, votes->value};
    for (size_t d = 0; d < COUNT_OF(decrees); d++) {
        struct blob_ref refs[DECREE_BLOBS];
        size_t count = decrees[d] != NULL ? decree_blobs(decrees[d], refs) : 0;
        for (size_t i = 0; i < count; i++) {
            if (blobs_find(out, &refs[i].digest) == NULL &&
                store_find(node->store, &refs[i].digest, &blob, err) == STATUS_OK) {
                TRY(blobs_add(out, blob, err));
            }
        }
    }
    return STATUS_OK;
}

/* Only what is stored, and this peer's shard: nobody can read another's update. */
static enum status find_blob(void *context, const struct caller *caller,
                             const struct digest *digest, struct blob **out, struct error *err)
{
    struct peer_node *node = context;
    struct contact *contact;
    pthread_mutex_lock(&node->lock);
    enum status status = identify(node, caller, &contact, err);
    *out = status == STATUS_OK ? find_leased(contact, digest) : NULL;
    struct votes votes = votes_retain(&node->votes);
    pthread_mutex_unlock(&node->lock);

    struct blobs stored = {0};
    if (status == STATUS_OK && *out == NULL) {
        status = open_stored(node, &votes, digest, &stored, err);
    }
    if (status == STATUS_OK && *out == NULL) {
        *out = blob_retain(blobs_find(&stored, digest));
        pthread_mutex_lock(&node->lock);
        struct blobs old = contact->leases[LEASE_STORED].blobs;
        contact->leases[LEASE_STORED] =
            (struct lease){stored, awake_clock_read(&node->clock) + LIMIT_LEASE_MS};
        stored = (struct blobs){0};
        node_discard_all(node, &old);
        pthread_mutex_unlock(&node->lock);
    }
    blobs_clear(&stored);
    votes_release(&votes);
    return status;
}

static struct intake *find_in(const struct node_task *list, const struct contact *contact,
                              const struct digest *digest)
{
    for (const struct node_task *task = list; task != NULL; task = task->next) {
        if (task->spec.kind == PEER_TASK_RECEIVE && task->contact == contact &&
            digest_equal(&task->spec.blob.digest, digest)) {
            return intake_retain(task->intake);
        }
    }
    return NULL;
}

static enum status find_intake(void *context, const struct caller *caller,
                               const struct digest *digest, struct intake **out, struct error *err)
{
    struct peer_node *node = context;
    struct contact *contact;
    *out = NULL;
    pthread_mutex_lock(&node->lock);
    enum status status = identify(node, caller, &contact, err);
    if (status == STATUS_OK) {
        *out = find_in(node->open, contact, digest);
        *out = *out != NULL ? *out : find_in(node->received, contact, digest);
    }
    pthread_mutex_unlock(&node->lock);
    return status != STATUS_OK || *out != NULL
               ? status
               : FAIL(err, STATUS_NOT_FOUND, "%s has not asked for this", node->name);
}

/* What `roundel run` fetches for its own folder is no traffic between peers. */
static void count_range(void *context, const struct caller *caller, uint64_t in_bytes,
                        uint64_t out_bytes)
{
    const struct peer_node *node = context;
    if (!node->observed || strcmp(caller->name, OBSERVER_NAME) != 0) {
        store_count_traffic(node->store, out_bytes, in_bytes);
    }
}

struct service node_service(struct peer_node *node)
{
    return (struct service){node, node_admit, on_message, find_blob, find_intake, count_range};
}
