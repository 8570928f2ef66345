#include <math.h>
#include <string.h>

#include "base/random.h"
#include "node/site_state.h"
#include "policy/privacy.h"

static void step(struct site *site, enum site_event_kind kind)
{
    pthread_mutex_lock(&site->network->lock);
    site_network_step(site->network, &(struct site_event){.kind = kind});
    pthread_mutex_unlock(&site->network->lock);
}

static void drop_weights(struct site *site)
{
    bundle_clear(&site->shelves[SHELF_EXTRA]);
    blob_release(site->weights);
    site->weights = NULL;
}

static void close_task(struct site *site)
{
    site->task = TASK_NONE;
    site_strategy_end(site);
    site_privacy_end(site);
    site_codec_end(site);
    drop_weights(site);
    bundle_clear(&site->written[SHELF_STATE]);
    bundle_clear(&site->written[SHELF_EXTRA]);
}

/* Takes over `blob` and `metrics`. */
static void hand_in(struct site *site, struct result result, struct blob *blob, const char *reason)
{
    if (site_is_fed(site)) {
        site_feed_hand_in(
            site, (struct client_result){.answer = blob != NULL ? ANSWER_GIVEN : ANSWER_SKIPPED,
                                         .blob = blob,
                                         .examples = result.examples,
                                         .metrics = result.metrics,
                                         .reason = reason});
        blob_release(blob);
        metrics_clear(&result.metrics);
        close_task(site);
        return;
    }
    struct site_network *network = site->network;
    pthread_mutex_lock(&network->lock);
    blob_release(network->result);
    network->result = blob;
    metrics_clear(&site->result_metrics);
    site->result_metrics = result.metrics;
    result.blob = *blob_ref(blob);
    if (reason != NULL) {
        text_clean(site->skip_reason, sizeof site->skip_reason, reason);
        result.reason = site->skip_reason;
    }
    site_network_step(network, &(struct site_event){.kind = SITE_EVENT_RESULT, .result = result});
    pthread_mutex_unlock(&network->lock);
    close_task(site);
}

static enum status found(struct site *site, bool with_values, struct error *err)
{
    struct blob *blob;
    TRY(site_privacy_check_founding(site, err));
    TRY(site_model_pack_founding(&site->model, with_values, site_arena(site), &blob, err));
    hand_in(site, (struct result){.kind = RESULT_FOUNDING}, blob, NULL);
    return STATUS_OK;
}

static enum status load_model(struct site *site, struct error *err)
{
    struct site_network *network = site->network;
    const struct layout *layout = site->model.layout;
    if (site_is_fed(site)) {
        TRY(site_feed_load_frozen(site, err));
    } else if (network->parts[PART_FROZEN] != NULL && layout_frozen(layout) != NULL) {
        /* Nothing fetches frozen tensors a second time, so they are ours alone by now. */
        TRY(site_model_load(&site->model, layout_frozen(layout), network->parts[PART_FROZEN], err));
        blob_release(network->parts[PART_FROZEN]);
        network->parts[PART_FROZEN] = NULL;
    }
    return site_model_load(&site->model, layout_weights(layout), site->weights, err);
}

static enum status load_state(struct site *site, const struct order *order, struct error *err)
{
    if (site_is_fed(site)) {
        return site_feed_load_state(site, err);
    }
    TRY(site_folder_tidy_states(&site->folder, &order->receipt, order->committed, err));
    if (order->receipt.round == site->receipt.round &&
        digest_equal(&order->receipt.update, &site->receipt.update)) {
        return STATUS_OK;
    }
    struct blob *state;
    TRY(site_folder_load_state(&site->folder, &order->receipt, &state, err));
    bundle_clear(&site->shelves[SHELF_STATE]);
    enum status status =
        state != NULL ? bundle_open(&site->shelves[SHELF_STATE], state, "", err) : STATUS_OK;
    blob_release(state);
    if (status == STATUS_OK) {
        site->receipt = order->receipt;
    }
    return status;
}

static enum status begin(struct site *site, enum duty_task task, const struct order *order,
                         struct error *err)
{
    if (task == TASK_DESCRIBE || task == TASK_FOUND) {
        return found(site, task == TASK_FOUND, err);
    }
    if (task == TASK_TRAIN && site->had_finished) {
        TRY(site_folder_forget_final(&site->folder, err));
        site->had_finished = false;
    }
    TRY(load_model(site, err));
    site->round = order->committed + (task == TASK_TRAIN);
    if (task == TASK_TAKE_FINAL) {
        drop_weights(site);
        return STATUS_OK;
    }
    TRY(load_state(site, order, err));
    site_codec_begin(site, task == TASK_TRAIN);
    TRY(site_strategy_begin(site, task == TASK_TRAIN, err));
    if (task == TASK_TRAIN) {
        site_privacy_begin(site);
        site->sync_steps = order->schedule.steps;
        site_descent_begin(&site->model.descent, site->round, layout_weights(site->model.layout),
                           &site->hooks.logger);
    }
    site->task = task;
    return STATUS_OK;
}

/* With the lock held. */
static enum status await_task(struct site *site, enum duty_task *out, struct error *err)
{
    struct site_network *network = site->network;
    for (int64_t asked_ms = 0;;) {
        TRY(site_take_config(site, err));
        *out = site_network_step(network, &(struct site_event){.kind = SITE_EVENT_READY});
        if (*out == TASK_GIVE_UP) {
            return FAIL(err, network->core.outcome, "%s", network->core.failure);
        }
        if (*out != TASK_NONE) {
            site->weights = blob_retain(network->parts[PART_WEIGHTS]);
            blob_release(site->codec.layout);
            site->codec.layout = blob_retain(network->parts[PART_LAYOUT]);
            return STATUS_OK;
        }
        TRY(site_wait(site, &asked_ms, err));
    }
}

static enum status check_joined(const struct site *site, struct error *err)
{
    TRY(site_check_usable(site, err));
    return site->joined ? STATUS_OK
                        : FAIL(err, STATUS_INVALID, "this site has not joined; join first");
}

/* A task that cannot begin stays unanswered: the fault is the program's, not the client's. */
static enum status next_from_feed(struct site *site, enum site_task *out, struct error *err)
{
    enum duty_task task;
    do {
        struct order order;
        TRY(site_feed_take(site, &task, &order, err));
        enum status status = task != TASK_NONE ? begin(site, task, &order, err) : STATUS_OK;
        if (status != STATUS_OK) {
            close_task(site);
            return status;
        }
    } while (task == TASK_DESCRIBE || task == TASK_FOUND);
    *out = task == TASK_TRAIN ? SITE_TRAIN : (task == TASK_EVALUATE ? SITE_EVALUATE : SITE_DONE);
    return STATUS_OK;
}

enum status site_next(struct site *site, enum site_task *out, struct error *err)
{
    TRY(check_joined(site, err));
    if (site->task != TASK_NONE) {
        return FAIL(err, STATUS_INVALID, "round %u has not been answered; submit or skip first",
                    site->round);
    }
    if (site_is_fed(site)) {
        return next_from_feed(site, out, err);
    }
    enum duty_task task = TASK_NONE;
    do {
        pthread_mutex_lock(&site->network->lock);
        enum status status = await_task(site, &task, err);
        struct order order = site->network->core.order;
        bool concluded = site->network->core.farewell == FAREWELL_DONE;
        site_deliver_notices(site);
        pthread_mutex_unlock(&site->network->lock);
        if (concluded && (status == STATUS_OK || task == TASK_GIVE_UP)) {
            TRY(site_await_peer(site, err));
        }
        TRY(status);
        status = begin(site, task, &order, err);
        if (status != STATUS_OK) {
            close_task(site);
            if (task != TASK_TAKE_FINAL) {
                step(site, SITE_EVENT_RETURN);
            }
            return status;
        }
    } while (task == TASK_DESCRIBE || task == TASK_FOUND);
    *out = task == TASK_TRAIN ? SITE_TRAIN : (task == TASK_EVALUATE ? SITE_EVALUATE : SITE_DONE);
    return STATUS_OK;
}

static enum status check_open(const struct site *site, bool training, struct error *err)
{
    TRY(check_joined(site, err));
    if (site->task == TASK_NONE || (training && site->task != TASK_TRAIN)) {
        return FAIL(err, STATUS_INVALID,
                    "no round is open; answer each round once, then ask for the next");
    }
    return STATUS_OK;
}

/* Keeps the end of the trace, where the cause is. With the lock held. */
static const char *keep_trace(struct site *site, const char *trace)
{
    if (trace == NULL) {
        return NULL;
    }
    size_t most = sizeof site->trace / 2; /* Cleaning makes some text longer. */
    size_t length = strlen(trace);
    trace += length > most ? length - most : 0;
    site->trace[0] = '\0';
    while (*trace != '\0') {
        char raw[1024] = {0};
        char line[sizeof raw];
        length = strcspn(trace, "\n");
        memcpy(raw, trace, length < sizeof raw ? length : sizeof raw - 1);
        text_clean(line, sizeof line, raw);
        text_append(site->trace, sizeof site->trace, "%s\n", line);
        trace += length + (trace[length] == '\n');
    }
    return site->trace;
}

/* Takes over the metrics. */
static void hand_in_evaluation(struct site *site, struct evaluation evaluation, const char *trace)
{
    if (site_is_fed(site)) {
        site_feed_hand_in(site, (struct client_result){.answer = evaluation.failure != NULL
                                                                     ? ANSWER_FAILED
                                                                     : ANSWER_GIVEN,
                                                       .examples = evaluation.examples,
                                                       .metrics = evaluation.metrics,
                                                       .reason = evaluation.failure,
                                                       .trace = keep_trace(site, trace)});
        metrics_clear(&evaluation.metrics);
        close_task(site);
        return;
    }
    pthread_mutex_lock(&site->network->lock);
    metrics_clear(&site->evaluation_metrics);
    site->evaluation_metrics = evaluation.metrics;
    if (evaluation.failure != NULL) {
        text_clean(site->evaluation_failure, sizeof site->evaluation_failure, evaluation.failure);
        evaluation.failure = site->evaluation_failure;
    }
    site_network_step(site->network, &(struct site_event){.kind = SITE_EVENT_EVALUATED,
                                                          .evaluation = evaluation,
                                                          .trace = keep_trace(site, trace)});
    pthread_mutex_unlock(&site->network->lock);
    close_task(site);
}

/* Frees the weights' memory for the update. False if the run has ended, when nobody wants an update
 * and the weights may be the final ones. */
static bool make_room(struct site *site)
{
    struct site_network *network = site->network;
    drop_weights(site);
    if (site_is_fed(site)) {
        return true;
    }
    pthread_mutex_lock(&network->lock);
    bool ended = site_core_has_ended(&network->core);
    if (!ended && !site_codec_keeps_weights(site)) {
        blob_release(network->parts[PART_WEIGHTS]);
        network->parts[PART_WEIGHTS] = NULL;
        site_network_step(network, &(struct site_event){.kind = SITE_EVENT_RELEASE});
    }
    pthread_mutex_unlock(&network->lock);
    return !ended;
}

/* The state is durable before the coordinator hears of the update that it belongs to. */
static enum status pack_update(struct site *site, struct blob **out, struct error *err)
{
    /* FedDyn's sites and coordinator must add up the same changes, so the noised ones. No strategy
     * that sends more than weights works with local privacy, so then its part can come last. */
    bool guarded = site_privacy_is_local(site);
    TRY(guarded ? STATUS_OK : site_strategy_finish(site, NULL, err));
    TRY(site_model_pack_update(&site->model, &site->written[SHELF_EXTRA], site_arena(site), out,
                               err));
    TRY(site_privacy_protect(site, out, err));
    enum status finished = guarded ? site_strategy_finish(site, *out, err) : STATUS_OK;
    if (finished != STATUS_OK) {
        blob_release(*out);
        return finished;
    }
    TRY(site_codec_pack(site, out, err));
    const struct bundle *state = site_latest_state(site);
    struct receipt receipt = {site->round, blob_ref(*out)->digest};
    enum status status = STATUS_OK;
    if (site_is_fed(site)) {
        status = site_feed_keep_locals(site, err);
    } else if (state->count > 0) {
        status = site_folder_save_state(&site->folder, &receipt, state->blob, err);
    }
    if (status != STATUS_OK) {
        blob_release(*out);
    }
    return status;
}

enum status site_submit(struct site *site, uint64_t examples, const struct metrics *metrics,
                        struct error *err)
{
    TRY(check_open(site, false, err));
    if (examples > LIMIT_EXAMPLES || metrics->count > LIMIT_METRICS) {
        return FAIL(err, STATUS_INVALID,
                    "%llu examples and %zu metrics are too many; the limits are %llu and %d",
                    (unsigned long long)examples, metrics->count,
                    (unsigned long long)LIMIT_EXAMPLES, LIMIT_METRICS);
    }
    if (site->task == TASK_TRAIN && examples > 0) {
        TRY(site_descent_check(&site->model.descent, err));
        const char *objection = site_strategy_objection(site);
        if (objection != NULL) {
            return site_skip(site, objection, err);
        }
    }
    if (site->task == TASK_TRAIN && (examples == 0 || !make_room(site))) {
        return site_skip(site, "no examples", err);
    }
    struct metrics copy = {0};
    struct blob *blob = NULL;
    bool guarded = site->task == TASK_TRAIN && site_privacy_is_local(site);
    enum status status = guarded ? STATUS_OK : metrics_copy(&copy, metrics, err);
    if (status == STATUS_OK && site->task == TASK_TRAIN) {
        status = pack_update(site, &blob, err);
    }
    if (guarded && status == STATUS_MISMATCH) {
        return site_skip(site, err->message, err);
    }
    examples = guarded ? privacy_blur_examples(examples) : examples;
    if (status != STATUS_OK) {
        metrics_clear(&copy);
    } else if (site->task == TASK_TRAIN) {
        hand_in(site, (struct result){.kind = RESULT_UPDATE, .examples = examples, .metrics = copy},
                blob, NULL);
    } else {
        hand_in_evaluation(site, (struct evaluation){.examples = examples, .metrics = copy}, NULL);
    }
    return status;
}

enum status site_set_gradient(struct site *site, size_t index, const void *data,
                              const struct metrics *settings, struct error *err)
{
    TRY(check_open(site, true, err));
    return site_model_give_gradient(&site->model, index, data, settings, err);
}

enum status site_set_effort(struct site *site, const struct step_tally *effort, struct error *err)
{
    TRY(check_open(site, true, err));
    if (!isfinite(effort->rate) || effort->rate < 0 || !isfinite(effort->momentum) ||
        effort->momentum < 0) {
        return FAIL(err, STATUS_INVALID,
                    "steps cannot have the learning rate %g and the momentum %g; use finite "
                    "numbers from 0",
                    effort->rate, effort->momentum);
    }
    site->strategy.effort = *effort;
    return STATUS_OK;
}

uint32_t site_steps_left(struct site *site, uint64_t steps, uint64_t examples)
{
    struct error ignored;
    if (check_open(site, true, &ignored) != STATUS_OK) {
        return 0;
    }
    if (site_is_fed(site) && site->fed.task != NULL && site->fed.task->sync_examples > 0) {
        return steps == 0 || examples < site->fed.task->sync_examples;
    }
    if (site_is_fed(site)) {
        return steps < site_sync_steps(site) ? site_sync_steps(site) - (uint32_t)steps : 0;
    }
    pthread_mutex_lock(&site->network->lock);
    site_network_step(
        site->network,
        &(struct site_event){.kind = SITE_EVENT_STEPPED, .steps = steps, .examples = examples});
    uint32_t left = site->network->core.pacing.steps_left;
    pthread_mutex_unlock(&site->network->lock);
    return left;
}

uint32_t site_sync_steps(const struct site *site)
{
    return site->sync_steps > 0 ? site->sync_steps : site->job->rules.sync.steps;
}

enum status site_skip(struct site *site, const char *reason, struct error *err)
{
    TRY(check_open(site, false, err));
    if (site->task == TASK_EVALUATE) {
        hand_in_evaluation(site, (struct evaluation){0}, NULL);
    } else {
        hand_in(site, (struct result){.kind = RESULT_SKIP}, NULL, reason);
    }
    return STATUS_OK;
}

void site_fail(struct site *site, const char *kind, const char *text, const char *trace)
{
    struct error ignored;
    if (site_check_usable(site, &ignored) != STATUS_OK ||
        (site->network == NULL && !site_is_fed(site))) {
        return;
    }
    char reason[REASON_SIZE] = "";
    bool has_text = text != NULL && text[0] != '\0';
    text_append(reason, sizeof reason, "failed with %s%s%s", kind, has_text ? ": " : "",
                has_text ? text : "");
    if (site->task == TASK_EVALUATE) {
        hand_in_evaluation(site, (struct evaluation){.failure = reason}, trace);
        return;
    }
    site->failed = true;
    if (site_is_fed(site)) {
        site_feed_hand_in(site, (struct client_result){.answer = ANSWER_FAILED,
                                                       .reason = reason,
                                                       .trace = keep_trace(site, trace)});
        return;
    }
    pthread_mutex_lock(&site->network->lock);
    site_network_step(site->network, &(struct site_event){.kind = SITE_EVENT_ABORT,
                                                          .status = STATUS_FAILED,
                                                          .text = reason,
                                                          .trace = keep_trace(site, trace)});
    pthread_mutex_unlock(&site->network->lock);
}

void site_retire(struct site *site)
{
    struct error ignored;
    if (check_joined(site, &ignored) != STATUS_OK) {
        return;
    }
    if (site_is_fed(site)) {
        site_feed_retire(site);
        close_task(site);
        return;
    }
    step(site, SITE_EVENT_RETIRE);
    if (site->task == TASK_TRAIN) {
        close_task(site);
        step(site, SITE_EVENT_RETURN);
    }
}

bool site_is_wanted(struct site *site)
{
    struct error ignored;
    if (check_open(site, false, &ignored) != STATUS_OK) {
        return false;
    }
    if (site_is_fed(site)) {
        return site->fed.feed.is_wanted(site->fed.feed.context);
    }
    pthread_mutex_lock(&site->network->lock);
    site_deliver_notices(site);
    bool wanted = site_core_is_wanted(&site->network->core);
    pthread_mutex_unlock(&site->network->lock);
    return wanted;
}

uint32_t site_round(const struct site *site)
{
    return site->round;
}

uint32_t site_seed(const struct site *site)
{
    char purpose[8 + NAME_SIZE] = "";
    text_append(purpose, sizeof purpose, "site %s", site_name(site));
    struct rng rng = rng_derive(site->job->rules.seed, purpose, site->round);
    return (uint32_t)(rng_next(&rng) >> 32);
}

enum status site_read(struct site *site, enum shelf_kind shelf, const struct named_array **out,
                      size_t *out_count, struct error *err)
{
    TRY(check_open(site, false, err));
    struct bundle *held = &site->shelves[shelf];
    bool has_extra =
        site->weights != NULL &&
        blob_ref(site->weights)->size > manifest_blob_bytes(layout_weights(site->model.layout));
    if (shelf == SHELF_EXTRA && held->blob == NULL && has_extra) {
        TRY(bundle_open(held, site->weights, EXTRA_PREFIX, err));
    }
    *out = held->arrays;
    *out_count = held->count;
    return STATUS_OK;
}

enum status site_write(struct site *site, enum shelf_kind shelf, const struct named_array *arrays,
                       size_t count, struct error *err)
{
    TRY(check_open(site, true, err));
    if (shelf == SHELF_CORRECTION) {
        return FAIL(err, STATUS_INVALID, "the corrections are the strategy's; only read them");
    }
    if (shelf == SHELF_EXTRA && count > 0 && site_privacy_is_local(site)) {
        return FAIL(err, STATUS_INVALID,
                    "extra tensors would leave this site without the noise of its local privacy; "
                    "leave them out");
    }
    return bundle_fill(&site->written[shelf], arrays, count,
                       shelf == SHELF_EXTRA ? EXTRA_PREFIX : "", err);
}
