/* Only the saver's thread changes `node->votes` and `node->model`, so it reads them without the
 * lock. */
#include <string.h>

#include "node/peer_state.h"
#include "store/history.h"
#include "store/recap.h"

/* How long the log, and an ending, wait for more of the results that the record lacks. */
enum { RECAP_PATIENCE_MS = 5000 };

static enum status open_part(struct peer_node *node, const struct blob_ref *ref, struct blob *old,
                             struct blob **out, struct error *err)
{
    if (ref->size == 0) {
        return STATUS_OK;
    }
    if (blob_ref_equal(blob_ref(old), ref)) {
        *out = blob_retain(old);
        return STATUS_OK;
    }
    return store_blob(node->store, ref, false, out, err);
}

static enum status open_model(struct peer_node *node, const struct model_refs *refs,
                              struct global_model *out, struct error *err)
{
    const struct global_model *old = &node->model;
    TRY(open_part(node, &refs->layout, old->layout_blob, &out->layout_blob, err));
    TRY(open_part(node, &refs->frozen, old->frozen, &out->frozen, err));
    TRY(open_part(node, &refs->weights, old->weights, &out->weights, err));
    TRY(open_part(node, &refs->state, old->state, &out->state, err));
    return old->layout == NULL && out->layout_blob != NULL
               ? layout_decode(out->layout_blob, &out->layout, err)
               : STATUS_OK;
}

enum status node_take_votes(struct peer_node *node, const struct votes *votes, struct error *err)
{
    struct global_model model = {0};
    const struct decree *decided = votes->decided;
    enum status status = decided != NULL && decided->run.started
                             ? open_model(node, &decided->run.model, &model, err)
                             : STATUS_OK;
    if (status == STATUS_OK) {
        pthread_mutex_lock(&node->lock);
        struct global_model old = node->model;
        node->model = model;
        node->model.layout = old.layout != NULL ? old.layout : model.layout;
        model = old;
        model.layout = NULL;
        votes_release(&node->votes);
        node->votes = votes_retain(votes);
        pthread_cond_broadcast(&node->changed);
        pthread_mutex_unlock(&node->lock);
    }
    global_model_clear(&model);
    return status;
}

struct announcing {
    struct peer_node *node;
    const struct decree *decided;
    bool has_heard; /* This peer proposes, so its log has the exclusions already. */
    struct notice *notice;
};

static void flush(struct announcing *announcing)
{
    struct peer_node *node = announcing->node;
    struct notice *notice = announcing->notice;
    announcing->notice = NULL;
    if (notice != NULL && notice->kind == NOTICE_ROUND) {
        watch_commit(node->watch, notice->round);
        log_write(&(struct logger){node_log_quietly, node}, LOG_INFO, NULL,
                  "round %u committed, with %u of %u updates", notice->round, notice->included,
                  notice->asked);
    }
    if (node->observer) {
        notices_add(&node->notices, notice);
    } else {
        notice_destroy(notice);
    }
}

static void begin_notice(struct announcing *announcing, const struct past_result *means)
{
    struct peer_node *node = announcing->node;
    const struct decree *decided = announcing->decided;
    uint32_t *announced = means->evaluation ? &node->announced_evaluation : &node->announced_round;
    struct error ignored;
    flush(announcing);
    if (means->round <= *announced) {
        return;
    }
    *announced = means->round;
    struct notice *notice = notice_create(means->evaluation ? NOTICE_EVALUATION : NOTICE_ROUND, "");
    if (notice != NULL) {
        notice->round = means->round;
        notice->took_ms = means->round_took_ms;
        notice->is_best = decided->run.standing.best_round == means->round;
        notice->evaluation_follows = means->round < decided->run.round ||
                                     decided->kind != DECREE_ROUND || decided->evaluation_follows;
        (void)metrics_copy(&notice->means, means->metrics, &ignored);
    }
    announcing->notice = notice;
}

/* A peer that is gone is left out of every round for the same reason, which people need only once.
 */
static bool is_news(struct announcing *announcing, const struct past_result *result)
{
    const struct decree_peer *peer = decree_find(announcing->decided, result->site);
    if (peer == NULL) {
        return true;
    }
    struct exclusion *last = &announcing->node->exclusions[peer - announcing->decided->peers];
    struct exclusion now = {result->round, digest_of(result->excluded, strlen(result->excluded))};
    bool same = last->round + 1 >= now.round && digest_equal(&last->why, &now.why);
    *last = now;
    return !same;
}

static void announce_exclusion(struct announcing *announcing, const struct past_result *result)
{
    struct peer_node *node = announcing->node;
    if (announcing->has_heard || text_starts_with(result->excluded, "skipped")) {
        return;
    }
    bool shown = node->observer && is_news(announcing, result);
    log_write(&(struct logger){shown ? node_log : node_log_quietly, node}, LOG_WARNING,
              result->site, "%s round %u: %s",
              result->evaluation ? "could not evaluate" : "left out of", result->round,
              result->excluded);
}

static enum status announce_result(void *context, const struct past_result *result,
                                   struct error *err)
{
    struct announcing *announcing = context;
    (void)err;
    if (result->site == NULL) {
        begin_notice(announcing, result);
    } else if (announcing->notice != NULL) {
        announcing->notice->asked++;
        announcing->notice->included += result->excluded == NULL;
        if (result->excluded != NULL) {
            announce_exclusion(announcing, result);
        }
    }
    return STATUS_OK;
}

/* From the record rather than the decree, so that rounds which it has skipped come in order. */
static void announce(struct peer_node *node)
{
    struct error ignored;
    struct announcing announcing = {.node = node, .decided = node->votes.decided};
    const struct checkpoint *run = announcing.decided != NULL ? &announcing.decided->run : NULL;
    if (run == NULL || (run->round == node->announced_round &&
                        run->standing.evaluated_round == node->announced_evaluation)) {
        return;
    }
    pthread_mutex_lock(&node->lock);
    announcing.has_heard = !node->broken && peer_proposer(node->core) == 0;
    pthread_mutex_unlock(&node->lock);
    (void)history_results(node->dir, node->announced_round, run->round, announce_result,
                          &announcing, &ignored);
    flush(&announcing);
}

/* These two need the lock. */

static void renew_patience(struct peer_node *node)
{
    node->recap.patience_ms = awake_clock_read(&node->clock) + RECAP_PATIENCE_MS;
}

static bool is_settled(struct peer_node *node)
{
    return node->recap.request == NULL || awake_clock_read(&node->clock) >= node->recap.patience_ms;
}

void node_review_record(struct peer_node *node)
{
    struct error ignored;
    json_t *request;
    if (recap_request(node->store, &request, &ignored) != STATUS_OK) {
        request = NULL;
    }
    pthread_mutex_lock(&node->lock);
    if (node->recap.request == NULL) {
        renew_patience(node);
    }
    json_decref(node->recap.request);
    node->recap.request = request;
    node_pursue_recap(node);
    bool settled = is_settled(node);
    pthread_mutex_unlock(&node->lock);
    if (settled) {
        announce(node);
    }
}

void node_check_parked(struct peer_node *node)
{
    struct recap *recap = &node->recap;
    struct node_task *task = recap->parked;
    if (task != NULL && (is_settled(node) || node->leaving || node->closing)) {
        recap->parked = NULL;
        task_finish(task);
    }
}

void node_import_recap(void *context)
{
    struct peer_node *node = context;
    struct recap *recap = &node->recap;
    struct error err;
    bool gained = false;
    if (recap_import(node->store, recap->piece, &gained, &err) != STATUS_OK) {
        log_write(&(struct logger){node_log_quietly, node}, LOG_WARNING, NULL,
                  "cannot record the results of earlier rounds: %s", err.message);
    }
    pthread_mutex_lock(&node->lock);
    if (gained) {
        recap->next--; /* The same peer may have more. */
        recap->due_ms = 0;
        renew_patience(node);
    }
    pthread_mutex_unlock(&node->lock);
    node_review_record(node);
    pthread_mutex_lock(&node->lock);
    recap->busy = false;
    node_pursue_recap(node);
    node_check_parked(node);
    pthread_mutex_unlock(&node->lock);
}

/* A record that finds no room catches up with a later save, or at the end. */
static void follow(struct peer_node *node, bool may_wait)
{
    struct error err;
    enum status status = swarm_folder_follow(node->folder, node->votes.decided, &err);
    if (status == STATUS_OK) {
        node_review_record(node);
    } else if (status != STATUS_NO_SPACE || !may_wait) {
        pthread_mutex_lock(&node->lock);
        node_fail(node, status, err.message);
        pthread_mutex_unlock(&node->lock);
    } else if (!node->record_behind) {
        log_write(&(struct logger){node_log, node}, LOG_ERROR, NULL, "%s; trying again until then",
                  err.message);
    }
    node->record_behind = status != STATUS_OK;
}

/* The votes are the truth, so the swarm need not wait for the record, which may have to hash the
 * model. The core lets go of the decided blobs only after a later save, which comes after this one.
 * An ending is different: the others stay until this peer has it, and then nobody is left to ask
 * for the results that the record lacks. */
void task_save(void *context)
{
    struct node_task *task = context;
    struct peer_node *node = task->node;
    const struct decree *decided = task->spec.votes.decided;
    bool is_new = decided != NULL &&
                  (node->votes.decided == NULL || node->votes.decided->slot != decided->slot);
    task->status = swarm_folder_save(node->folder, &task->spec.votes, &task->why);
    if (task->status == STATUS_OK) {
        task->status = node_take_votes(node, &task->spec.votes, &task->why);
    }
    is_new &= task->status == STATUS_OK;
    bool ends = is_new && decided->kind == DECREE_ENDING;
    if (ends) {
        follow(node, true);
    }
    pthread_mutex_lock(&node->lock);
    if (ends) {
        node->recap.parked = task;
        renew_patience(node);
        node_check_parked(node);
    } else {
        task_finish(task);
    }
    pthread_mutex_unlock(&node->lock);
    if ((is_new || node->record_behind) && !ends) {
        follow(node, true);
    }
}

void node_record_end(void *context)
{
    struct peer_node *node = context;
    struct error err;
    if (node->record_behind) {
        follow(node, false);
    }
    announce(node);
    pthread_mutex_lock(&node->lock);
    if (node->failure != STATUS_OK && node->end_state == RUN_FINISHED) {
        node->end_state = RUN_FAILED; /* The folder may lack the last model. */
        node->end_reason = node->why_failed;
    }
    struct error reason = node->end_reason;
    struct ending_record ending = {.state = node->end_state, .reason = reason.message};
    bool lost = node->folder_lost;
    pthread_mutex_unlock(&node->lock);
    enum status status = lost ? STATUS_OK : store_end(node->store, &ending, &err);
    pthread_mutex_lock(&node->lock);
    if (status != STATUS_OK && node->end_state == RUN_FINISHED) {
        node->end_state = RUN_FAILED;
        node->end_reason = err;
        node_fail(node, status, err.message);
    }
    node->end_recorded = true;
    node_check_over(node);
    pthread_mutex_unlock(&node->lock);
}
