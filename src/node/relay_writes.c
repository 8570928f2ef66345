/* A relay's private state, in the sense of store/site_folder.h, is the record of a round: who went
 * into its sum, and the receipt that each of its sites has if that sum counts. So the coordinator's
 * receipt for the relay says what the relay's receipts for its sites are, at any depth, and
 * whatever has crashed or been repaired in between. */
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/record_json.h"
#include "node/bundle.h"
#include "node/relay_state.h"

void arrival_clear(struct arrival *arrival)
{
    for (enum model_part part = 0; part < PART_COUNT; part++) {
        blob_release(arrival->parts[part]);
    }
    *arrival = (struct arrival){0};
}

void outcome_clear(struct relay_outcome *outcome)
{
    blob_release(outcome->blob);
    metrics_clear(&outcome->metrics);
    *outcome = (struct relay_outcome){0};
}

static int compare_members(const void *a, const void *b)
{
    return strcmp(((const struct member_record *)a)->name, ((const struct member_record *)b)->name);
}

/* NULL if memory is short. */
static json_t *members_to_json(const struct member_changes *members)
{
    struct member_record *items = calloc(members->count + 1, sizeof *items);
    if (items == NULL) {
        return NULL;
    }
    memcpy(items, members->items, members->count * sizeof *items);
    qsort(items, members->count, sizeof *items, compare_members);
    json_t *json = checkpoint_to_json(&(struct checkpoint){.members = {items, members->count}});
    free(items);
    return json;
}

static enum status pack_record(const struct round_record *round, struct bundle *out,
                               struct error *err)
{
    json_t *json = json_pack("{so so sI}", "run", members_to_json(&round->members), "updates",
                             tally_to_json(&round->updates), "took_ms", (json_int_t)round->took_ms);
    char *text = json_print(json, JSON_COMPACT);
    json_decref(json);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    uint64_t size = strlen(text);
    enum status status =
        bundle_fill(out, &(struct named_array){"record", DTYPE_U8, &size, 1, text}, 1, "", err);
    free(text);
    return status;
}

/* Such a record, read back. All zero is that of a relay whose sums have never counted. */
struct record {
    json_t *json;
    struct checkpoint run;
    struct tally updates;
};

static void record_clear(struct record *record)
{
    free((void *)record->run.members.items);
    tally_free(&record->updates);
    json_decref(record->json);
}

static enum status load_record(struct relay *relay, const struct arrival *arrival,
                               struct record *out, struct error *err)
{
    struct blob *blob;
    struct bundle bundle = {0};
    TRY(site_folder_tidy_states(&relay->folder, &arrival->receipt, arrival->round, err));
    TRY(site_folder_load_state(&relay->folder, &arrival->receipt, &blob, err));
    if (blob == NULL) {
        if (arrival->receipt.round > 0) {
            log_write(&(struct logger){hub_log, relay->hub}, LOG_WARNING, NULL,
                      "%s lacks the record of round %u, so the sites' private state starts anew",
                      relay->dir, arrival->receipt.round);
        }
        return STATUS_OK;
    }
    enum status status = bundle_open(&bundle, blob, "", err);
    blob_release(blob);
    TRY(status);
    if (bundle.count == 1 && bundle.arrays[0].rank == 1) {
        out->json = json_parse(bundle.arrays[0].data, bundle.arrays[0].shape[0], 0, NULL);
    }
    bundle_clear(&bundle);
    TRY(checkpoint_from_json(json_object_get(out->json, "run"), &out->run, err));
    return tally_from_json(json_object_get(out->json, "updates"), &out->updates, err);
}

/* The core's members with the record's receipts, and any of the record's that a crash has cost the
 * core. The caller frees the items. */
static enum status merge_members(const struct member_changes *known,
                                 const struct member_changes *recorded, struct member_changes *out,
                                 struct error *err)
{
    struct member_record *items = calloc(known->count + recorded->count + 1, sizeof *items);
    if (items == NULL) {
        return FAIL_MEMORY(err);
    }
    size_t count = known->count;
    for (size_t i = 0; i < count; i++) {
        items[i] = known->items[i];
        items[i].receipt = (struct receipt){0};
    }
    qsort(items, count, sizeof *items, compare_members);
    for (size_t i = 0; i < recorded->count; i++) {
        const struct member_record *member = &recorded->items[i];
        struct member_record *found =
            bsearch(member, items, known->count, sizeof *items, compare_members);
        if (found != NULL) {
            found->receipt = member->receipt;
        } else {
            items[count++] = *member;
        }
    }
    *out = (struct member_changes){items, count};
    return STATUS_OK;
}

static enum status write_whole(void *context, const struct blob *weights, const struct sink *sink,
                               struct error *err)
{
    const struct global_model *model = context;
    return layout_assemble(model->layout, model->frozen, weights, sink, err);
}

static enum status store_parts(struct hub *hub, const struct arrival *arrival, struct error *err)
{
    const struct blob *stored[PART_COUNT] = {hub->model.layout_blob, hub->model.frozen,
                                             hub->model.weights};
    for (enum model_part part = 0; part < PART_COUNT; part++) {
        struct blob *blob = arrival->parts[part];
        struct stored_blob ignored;
        if (blob != NULL && !blob_ref_equal(blob_ref(blob), blob_ref(stored[part]))) {
            struct blob_source source = blob_as_source(blob);
            TRY(store_write(hub->store, &source, &ignored, err));
        }
    }
    return STATUS_OK;
}

/* What following leaves for the core to hear of. */
struct following {
    struct arrival arrival;
    struct record record;
    struct checkpoint run;
    struct global_model model;
};

static enum status follow(struct relay *relay, const struct round_record *round,
                          struct following *next, struct error *err)
{
    struct hub *hub = relay->hub;
    const struct arrival *arrival = &next->arrival;
    struct checkpoint before;
    TRY(store_checkpoint(hub->store, &before, err));
    next->run =
        (struct checkpoint){.started = true, .round = arrival->round, .model = arrival->refs};
    if (before.standing.evaluated_round < arrival->round) {
        next->run.standing = before.standing;
    }
    TRY(load_record(relay, arrival, &next->record, err));
    TRY(merge_members(&round->members, &next->record.run.members, &next->run.members, err));
    TRY(store_parts(hub, arrival, err));
    TRY(global_model_open_written(hub->store, &arrival->refs, &next->model, err));
    bool included = next->record.json != NULL && arrival->receipt.round == arrival->round;
    struct adoption adoption = {
        .run = &next->run,
        .updates = included ? &next->record.updates : NULL,
        .took_ms = json_integer_value(json_object_get(next->record.json, "took_ms")),
        .write_whole = layout_weights_are_whole(next->model.layout) ? NULL : write_whole,
        .context = &next->model};
    return store_adopt(hub->store, &adoption, err);
}

/* With the lock. Checks that are under way still read the old layout, which cannot differ. */
static enum status install(struct hub *hub, struct following *next, struct error *err)
{
    for (size_t i = 0; i < next->run.members.count; i++) {
        uint32_t site;
        TRY(hub_enrol(hub, next->run.members.items[i].name, &site, err));
    }
    struct global_model old = hub->model;
    if (old.layout == NULL) {
        hub->model = next->model;
        next->model = old;
    } else {
        hub->model.weights = next->model.weights;
        next->model.weights = old.weights;
    }
    if (next->record.json != NULL && next->arrival.receipt.round == next->run.round) {
        struct round_record round = {
            .number = next->run.round,
            .took_ms = json_integer_value(json_object_get(next->record.json, "took_ms")),
            .updates = next->record.updates};
        struct coordinator_action commit = {.kind = ACTION_COMMIT, .round = &round};
        for (size_t i = 0; i < round.updates.count; i++) {
            commit.site_count += round.updates.items[i].excluded == NULL;
        }
        hub_announce(hub, &commit);
    }
    return STATUS_OK;
}

/* With the lock. */
static void conclude(struct relay *relay, struct coordinator_event event)
{
    event.kind = COORDINATOR_WRITTEN;
    hub_step(relay->hub, event);
    if (relay->network != NULL) {
        pthread_mutex_lock(&relay->network->lock);
        site_network_stir(relay->network);
        pthread_mutex_unlock(&relay->network->lock);
    }
}

static void write_following(struct relay *relay, const struct round_record *round)
{
    struct hub *hub = relay->hub;
    struct following next = {0};
    struct error err = {0};
    pthread_mutex_lock(&hub->lock);
    next.arrival = relay->arrival;
    for (enum model_part part = 0; part < PART_COUNT; part++) {
        blob_retain(next.arrival.parts[part]);
    }
    pthread_mutex_unlock(&hub->lock);
    /* The run may have moved on since the core asked, and then there is nothing to store yet. */
    bool has_model = next.arrival.refs.weights.size > 0;
    enum status status = has_model ? follow(relay, round, &next, &err) : STATUS_OK;
    pthread_mutex_lock(&hub->lock);
    if (has_model && status == STATUS_OK) {
        status = install(hub, &next, &err);
    }
    arrival_clear(&next.arrival);
    conclude(relay, (struct coordinator_event){.status = status,
                                               .text = err.message,
                                               .followed = has_model ? &next.run : NULL});
    pthread_mutex_unlock(&hub->lock);
    global_model_clear(&next.model);
    free((void *)next.run.members.items);
    record_clear(&next.record);
}

struct summing {
    const struct aggregation *round;
    const struct manifest *manifest;
};

static enum status write_sum(void *context, const struct sink *sink, struct error *err)
{
    const struct summing *summing = context;
    TRY(manifest_write_header(summing->manifest, sink, err));
    return method_sum(summing->round, sink, err);
}

static enum status spool_sum(struct hub *hub, const struct aggregation *round, const char *label,
                             struct blob **out, struct error *err)
{
    struct space spool = store_space(hub->store);
    struct manifest *manifest;
    TRY(sum_manifest(round->layout, method_total_weight(round), label, &manifest, err));
    enum status status =
        space_fill(&spool, manifest_blob_bytes(manifest), "the sum of the updates",
                   &(struct blob_source){write_sum, &(struct summing){round, manifest}}, out, err);
    manifest_destroy(manifest);
    return status;
}

/* A sum in float64 is twice the model. So a run that compresses passes on the mean instead. */
static enum status pack_mean(struct hub *hub, const struct aggregation *round, const char *label,
                             struct blob **out, struct error *err)
{
    struct coding coding = method_coding(round->method, round->layout, hub->model.weights);
    struct blob *mean;
    TRY(global_model_spool_reduced(hub->store, round, &mean, err));
    enum status status =
        codec_pack_mean(&coding, mean, method_total_weight(round), label, out, err);
    blob_release(mean);
    return status;
}

/* The record is durable before the coordinator hears of the sum that it belongs to. */
static enum status sum_and_record(struct relay *relay, const struct aggregation *updates,
                                  const struct round_record *round, struct blob **out,
                                  struct error *err)
{
    struct bundle record = {0};
    char label[DIGEST_TEXT_SIZE];
    TRY(pack_record(round, &record, err));
    enum status status = (updates->method->codec.kind != CODEC_NONE ? pack_mean : spool_sum)(
        relay->hub, updates, digest_format(&blob_ref(record.blob)->digest, label), out, err);
    if (status == STATUS_OK) {
        struct receipt receipt = {round->number, blob_ref(*out)->digest};
        status = site_folder_save_state(&relay->folder, &receipt, record.blob, err);
    }
    bundle_clear(&record);
    return status;
}

static enum status take_tally(const struct tally *tally, struct relay_outcome *outcome,
                              struct error *err)
{
    struct handover *handover = &outcome->handover;
    for (size_t i = 0; i < tally->count; i++) {
        outcome->examples += tally->items[i].examples;
    }
    if (outcome->examples > LIMIT_EXAMPLES) {
        outcome->examples = 0;
        handover->failed = true;
        text_copy(handover->reason, REASON_SIZE, "its sites claim more than 2^40 examples");
    } else if (handover->failed && handover->reason[0] == '\0') {
        text_copy(handover->reason, REASON_SIZE, "no site is left");
    }
    return handover->failed ? STATUS_OK : metrics_copy(&outcome->metrics, tally->means, err);
}

static enum status sum_up(struct relay *relay, const struct coordinator_action *action,
                          struct relay_outcome *outcome, struct error *err)
{
    struct hub *hub = relay->hub;
    struct weighted_update *updates;
    TRY(take_tally(&action->round->updates, outcome, err));
    if (outcome->examples == 0) {
        return STATUS_OK;
    }
    TRY(hub_list_updates(hub, action, &updates, err));
    struct aggregation round = {&hub->job->method, hub->model.layout, updates, action->site_count,
                                NULL};
    enum status status = sum_and_record(relay, &round, action->round, &outcome->blob, err);
    free(updates);
    return status;
}

void relay_write(struct relay *relay, const struct coordinator_action *action)
{
    struct hub *hub = relay->hub;
    struct relay_outcome outcome = {.handover = *action->handover};
    enum relay_task task = outcome.handover.task;
    struct error err = {0};
    enum status status = STATUS_OK;
    if (task == RELAY_FOLLOW) {
        write_following(relay, action->round);
        return;
    }
    bool evaluated = task == RELAY_EVALUATE && action->evaluation->evaluations.count > 0;
    if (task == RELAY_TRAIN) {
        status = sum_up(relay, action, &outcome, &err);
    } else if (evaluated) {
        status = take_tally(&action->evaluation->evaluations, &outcome, &err);
        status =
            status == STATUS_OK ? store_evaluate(hub->store, action->evaluation, &err) : status;
    }
    pthread_mutex_lock(&hub->lock);
    if (task == RELAY_FOUND) {
        outcome.blob = blob_retain(hub->slots[action->sites[0]].upload->blob);
    }
    if (status == STATUS_OK && evaluated) {
        hub_announce(hub, action);
    }
    if (status == STATUS_OK && relay->network != NULL) {
        outcome_clear(&relay->outcome);
        relay->outcome = outcome;
    } else {
        outcome_clear(&outcome);
    }
    conclude(relay, (struct coordinator_event){.status = status, .text = err.message});
    pthread_mutex_unlock(&hub->lock);
}
