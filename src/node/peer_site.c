#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "core/wire.h"
#include "node/peer_codec.h"

/* These two need the lock. */

static enum status check_sound(const struct peer_node *node, struct error *err)
{
    if (node->failure != STATUS_OK) {
        *err = node->why_failed;
    }
    return node->failure;
}

static enum status check_lane(const struct peer_node *node, enum lane lane, struct error *err)
{
    TRY(check_sound(node, err));
    return node->site_cancelled[lane] ? FAIL(err, STATUS_CANCELLED, "cancelled") : STATUS_OK;
}

static enum status converse(struct peer_node *node, const struct report *report, char **out_answer,
                            struct error *err)
{
    TRY(check_lane(node, LANE_MESSAGES, err));
    node->answered = false;
    watch_hear(node->watch, node->name, report);
    node_step(node, (struct peer_event){.kind = PEER_REPORT, .report = report});
    log_write_lines(&(struct logger){node_log_quietly, node}, LOG_ERROR, node->name, report->trace);
    int64_t until_ms = awake_clock_read(&node->clock) + ANSWER_TIMEOUT_MS;
    while (!node->answered) {
        int64_t left_ms = until_ms - awake_clock_read(&node->clock);
        TRY(check_lane(node, LANE_MESSAGES, err));
        if (left_ms <= 0) {
            const char *why = peer_outlook(node->core)->why;
            return FAIL(err, STATUS_UNREACHABLE, "%s", why != NULL ? why : "it does not answer");
        }
        thread_wait_ms(&node->changed, &node->lock, left_ms);
    }
    TRY(check_sound(node, err));
    if (node->answer == NULL) {
        return FAIL(err, STATUS_UNREACHABLE, "%s", node->no_answer.message);
    }
    *out_answer = node->answer;
    node->answer = NULL;
    return STATUS_OK;
}

enum status peer_site_message(struct peer_node *node, const char *body, char **out_answer,
                              struct error *err)
{
    struct decoded_report decoded;
    enum status status = report_decode(body, strlen(body), &decoded, err);
    if (status == STATUS_OK) {
        pthread_mutex_lock(&node->lock);
        status = converse(node, &decoded.report, out_answer, err);
        pthread_mutex_unlock(&node->lock);
    }
    decoded_report_clear(&decoded);
    return status;
}

static struct blob *find_part(const struct peer_node *node, const struct blob_ref *ref)
{
    struct blob *const parts[] = {node->model.weights, node->model.layout_blob, node->model.frozen};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i] != NULL && blob_ref_equal(blob_ref(parts[i]), ref)) {
            return parts[i];
        }
    }
    return node->model.weights == NULL ? blobs_find(&node->scratch, &ref->digest) : NULL;
}

enum status peer_site_get(struct peer_node *node, const struct blob_ref *ref, struct blob **out,
                          struct error *err)
{
    enum status status;
    *out = NULL;
    pthread_mutex_lock(&node->lock);
    while ((status = check_lane(node, LANE_BLOBS, err)) == STATUS_OK &&
           (*out = blob_retain(find_part(node, ref))) == NULL) {
        pthread_cond_wait(&node->changed, &node->lock);
    }
    pthread_mutex_unlock(&node->lock);
    return status;
}

/* An unfit update is an answer too, so only this machine's own trouble is a failure. */
static enum status examine(struct peer_node *node, const struct result *result,
                           struct offered *offered, struct offer *offer, struct error *err)
{
    pthread_mutex_lock(&node->lock);
    const struct layout *layout = node->model.layout;
    struct blob *weights = blob_retain(node->model.weights);
    pthread_mutex_unlock(&node->lock);
    enum status status = weights != NULL && digest_equal(&blob_ref(weights)->digest, &result->base)
                             ? offered_open(node, offered, layout, weights, err)
                             : FAIL(err, STATUS_NOT_FOUND, "the run has moved on");
    blob_release(weights);
    if (status != STATUS_MISMATCH) {
        return status;
    }
    offer->unfit = true;
    text_copy(offer->reason, sizeof offer->reason, err->message);
    return STATUS_OK;
}

enum status peer_site_put(struct peer_node *node, const struct result *result, struct blob *blob,
                          struct error *err)
{
    struct offer offer = {.round = result->round, .blob = blob_ref(blob)->digest};
    struct offered *offered = calloc(1, sizeof *offered);
    if (offered == NULL) {
        return FAIL_MEMORY(err);
    }
    atomic_init(&offered->references, 1);
    offered->blob = blob_retain(blob);
    enum status status =
        result->kind == RESULT_UPDATE ? examine(node, result, offered, &offer, err) : STATUS_OK;
    pthread_mutex_lock(&node->lock);
    status = status == STATUS_OK ? check_lane(node, LANE_BLOBS, err) : status;
    if (status == STATUS_OK && node->closing) {
        status = FAIL(err, STATUS_NOT_FOUND, "the run has ended");
    }
    if (status == STATUS_OK) {
        node_replace_offer(node, offered);
        offered = NULL;
        node_step(node, (struct peer_event){.kind = PEER_OFFERED, .offer = &offer});
    }
    pthread_mutex_unlock(&node->lock);
    offered_release(offered);
    return status;
}

void peer_site_cancel(struct peer_node *node, enum lane lane, bool cancelled)
{
    pthread_mutex_lock(&node->lock);
    node->site_cancelled[lane] = cancelled;
    if (cancelled) {
        pthread_cond_broadcast(&node->changed);
    }
    pthread_mutex_unlock(&node->lock);
}

enum status peer_site_check(struct peer_node *node, struct error *err)
{
    pthread_mutex_lock(&node->lock);
    enum status status = check_sound(node, err);
    pthread_mutex_unlock(&node->lock);
    return status;
}

bool peer_site_await_end(struct peer_node *node, int64_t timeout_ms)
{
    pthread_mutex_lock(&node->lock);
    bool ended = thread_await_flag(&node->changed, &node->lock, &node->ended, timeout_ms);
    pthread_mutex_unlock(&node->lock);
    if (ended) {
        node_release_program(node);
    }
    return ended;
}

json_t *peer_site_config(const struct peer_node *node)
{
    return node->terms.job->config;
}
