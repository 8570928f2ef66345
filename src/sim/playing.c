#include "base/thread.h"
#include "sim/simulation_state.h"

enum { LOOK_EVERY_MS = 200 };

/* Keeps the clients' results apart from the central one's, where a job has both. */
#define CLIENTS_PREFIX "clients/"

static void report(struct simulation *sim, uint32_t site, struct report report)
{
    if (sim->hub->model.layout_blob != NULL) {
        report.layout = blob_ref(sim->hub->model.layout_blob)->digest;
    }
    hub_step(sim->hub,
             (struct coordinator_event){
                 .kind = COORDINATOR_REPORT, .site = site, .instance = 1, .report = &report});
}

static bool evaluates(const struct simulation *sim, uint32_t client)
{
    return !sim->nobody_evaluates &&
           (client == NO_CLIENT ? sim->crowd.central : sim->crowd.at_clients);
}

/* Announces the blob, and if the core wants it, hands it over as checked. */
static void deliver(struct simulation *sim, uint32_t site, struct assignment *done,
                    struct result result)
{
    result.serial = ++sim->serial;
    result.blob = done->blob;
    result.examples = done->examples;
    result.metrics = done->metrics;
    sim->ticket = 0;
    report(sim, site,
           (struct report){.evaluates = evaluates(sim, done->task.client), .result = result});
    if (sim->ticket != 0) {
        struct upload *upload = done->upload;
        sim->flights[site].saved_round = done->saved_round;
        done->saved_round = 0;
        done->upload = NULL;
        hub_take_upload(sim->hub, site, sim->ticket, upload);
    }
}

/* The hub's own failure to check a blob is nothing that a client could mend. */
static enum status check_local(const struct assignment *done, struct error *err)
{
    enum status status = done->upload != NULL ? done->upload->status : STATUS_OK;
    return status == STATUS_OK || status == STATUS_MISMATCH || status == STATUS_DAMAGED
               ? STATUS_OK
               : FAIL(err, STATUS_FAILED, "%s", done->upload->why.message);
}

static enum status found(struct simulation *sim, uint32_t site, struct assignment *done,
                         struct error *err)
{
    TRY(check_local(done, err));
    if (done->answer != ANSWER_GIVEN || done->upload->status != STATUS_OK) {
        log_write_lines(&(struct logger){hub_log, sim->hub}, LOG_ERROR, NULL, done->trace);
        return FAIL(err, done->answer == ANSWER_GIVEN ? STATUS_INVALID : STATUS_FAILED,
                    "the first worker's model cannot start the run: %s",
                    done->answer == ANSWER_GIVEN ? done->upload->why.message : done->reason);
    }
    struct digest layout = blob_ref(done->upload->layout_blob)->digest;
    deliver(sim, site, done, (struct result){.kind = RESULT_FOUNDING});
    if (sim->ticket == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the first worker's model is far larger than the job's; use the same in both");
    }
    report(sim, site, (struct report){.layout = layout});
    return STATUS_OK;
}

/* A lone slice keeps its values exactly. */
static enum status add_slice(struct evaluation *means, const struct assignment *slice,
                             const char *prefix, struct error *err)
{
    means->examples += slice->examples;
    for (size_t i = 0; slice->examples > 0 && i < slice->metrics.count; i++) {
        const struct metric *metric = &slice->metrics.items[i];
        char name[sizeof CLIENTS_PREFIX + LIMIT_METRIC_NAME_BYTES] = "";
        text_append(name, sizeof name, "%s%s", prefix, metric->name);
        const struct metric *before = metrics_find(&means->metrics, name);
        double share = (double)slice->examples / (double)means->examples;
        TRY(metrics_set(&means->metrics, name,
                        share * metric->value + (before != NULL ? (1 - share) * before->value : 0),
                        err));
    }
    return STATUS_OK;
}

static enum status evaluate(struct simulation *sim, const struct errand *errand, struct error *err)
{
    const struct assignment *done = errand->assignment;
    struct evaluation *evaluation = &sim->slices;
    char name[NAME_SIZE];
    bool apart = sim->crowd.central && done->task.client != NO_CLIENT;
    TRY(add_slice(evaluation, done, apart ? CLIENTS_PREFIX : "", err));
    if (done->answer == ANSWER_UNABLE && !sim->nobody_evaluates &&
        sim->job->simulation.evaluate != EVALUATE_DEFAULT) {
        log_write(&(struct logger){hub_log, sim->hub}, LOG_WARNING, NULL,
                  "the job has \"simulation.evaluate\", but the script does not evaluate; give "
                  "`join` an `evaluate` function, or remove the key");
    }
    sim->nobody_evaluates |= done->answer == ANSWER_UNABLE;
    if (!errand->last && done->answer != ANSWER_FAILED) {
        return STATUS_OK;
    }
    evaluation->round = done->task.committed;
    evaluation->base = blob_ref(sim->hub->model.weights)->digest;
    evaluation->failure = done->answer == ANSWER_FAILED ? done->reason : NULL;
    log_write_lines(&(struct logger){hub_log_quietly, sim->hub}, LOG_ERROR,
                    client_name(done->task.client, name), done->trace);
    report(sim, errand->site,
           (struct report){.evaluates = !sim->nobody_evaluates, .evaluation = *evaluation});
    metrics_clear(&evaluation->metrics);
    *evaluation = (struct evaluation){0};
    return STATUS_OK;
}

static enum status settle_errand(struct simulation *sim, struct error *err)
{
    struct errand errand = sim->errands[sim->errand_first++];
    enum status status = errand.assignment->task.duty == CLIENT_EVALUATE
                             ? evaluate(sim, &errand, err)
                             : found(sim, errand.site, errand.assignment, err);
    desk_withdraw(&sim->desk, errand.assignment);
    return status;
}

static void lose(struct simulation *sim, uint32_t site, enum coordinator_event_kind kind,
                 const char *reason)
{
    hub_step(sim->hub, (struct coordinator_event){.kind = kind, .site = site, .text = reason});
}

static void arrive(struct simulation *sim, uint32_t site, struct assignment *done)
{
    const struct hub *hub = sim->hub;
    uint32_t age = coordinator_view(hub->core).committed - done->task.committed;
    struct result result = {
        .round = done->task.committed + 1,
        .base = blob_ref(age == 0 ? hub->model.weights : hub->earlier[age - 1])->digest};
    bool good = done->answer == ANSWER_GIVEN && done->upload->status == STATUS_OK;
    sim->sent_bytes += done->blob.size;
    sim->must_plan |= !good && sim->crowd.overcommit > 1; /* A slower one takes its place. */
    if (good) {
        sim->delivered++;
        troubles_forget(sim);
    } else if (done->answer == ANSWER_SKIPPED) {
        sim->drought.skipped++;
    } else {
        troubles_note_failure(sim, done);
    }
    if (done->answer == ANSWER_FAILED) {
        lose(sim, site, COORDINATOR_CLIENT_FAILED, done->reason);
        return;
    }
    result.kind = done->answer == ANSWER_GIVEN ? RESULT_UPDATE : RESULT_SKIP;
    result.reason = done->answer == ANSWER_GIVEN ? NULL : done->reason;
    deliver(sim, site, done, result);
    if (good && sim->ticket == 0) {
        sim->delivered--; /* The core has refused it for its size. */
        sim->must_plan = true;
    }
}

static void tick(struct simulation *sim, int64_t now_ms)
{
    sim->driver.now_ms = now_ms;
    hub_step(sim->hub, (struct coordinator_event){.kind = COORDINATOR_TICK});
}

static enum status land(struct simulation *sim, struct flight *flight, struct error *err)
{
    uint32_t site = (uint32_t)(flight - sim->flights);
    struct assignment *done = flight->assignment;
    if (flight->fate == FATE_LATE) {
        tick(sim, flight->end_ms); /* The core then calls it off. */
        return troubles_check_drought(sim, err);
    }
    if (flight->fate == FATE_DELIVERS) {
        TRY(check_local(done, err));
    }
    sim->driver.now_ms = flight->end_ms;
    (void)flight_end(sim, flight);
    if (flight->fate == FATE_OFFLINE) {
        sim->drought.offline++;
        lose(sim, site, COORDINATOR_CLIENT_OFFLINE, "went offline");
    } else {
        arrive(sim, site, done);
    }
    desk_withdraw(&sim->desk, done);
    return troubles_check_drought(sim, err);
}

static enum status await_news(struct simulation *sim, struct error *err)
{
    thread_wait_ms(&sim->desk.news, &sim->hub->lock, LOOK_EVERY_MS);
    return troubles_check_wait(sim, err);
}

/* Does the next thing in simulated time, or waits for the worker that has it. */
static enum status play(struct simulation *sim, struct error *err)
{
    if (sim->desk.trouble != STATUS_OK) {
        return FAIL(err, sim->desk.trouble, "%s", sim->desk.why.message);
    }
    if (sim->out_of_memory) {
        return FAIL_MEMORY(err);
    }
    TRY(flights_plan(sim, err));
    if (sim->errand_first < sim->errand_count) {
        return sim->errands[sim->errand_first].assignment->done ? settle_errand(sim, err)
                                                                : await_news(sim, err);
    }
    struct flight *flight = flights_next(sim);
    int64_t online_ms = sim->population.next_online_ms;
    bool fills_places = sim->job->rules.async.buffer > 0;
    if (flight != NULL && !(fills_places && online_ms < flight->end_ms)) {
        return flight->fate != FATE_DELIVERS || flight->assignment->done ? land(sim, flight, err)
                                                                         : await_news(sim, err);
    }
    if (online_ms == TIME_NEVER) {
        return troubles_fail_deserted(sim, err);
    }
    sim->population.next_online_ms = TIME_NEVER;
    tick(sim, online_ms > sim->driver.now_ms ? online_ms : sim->driver.now_ms);
    return troubles_check_wait(sim, err);
}

void *playing_main(void *simulation)
{
    struct simulation *sim = simulation;
    struct hub *hub = sim->hub;
    struct error err;
    pthread_mutex_lock(&hub->lock);
    while (!hub->ended) {
        enum status status =
            coordinator_is_writing(hub->core) ? await_news(sim, &err) : play(sim, &err);
        if (status != STATUS_OK) {
            sim->bad_input = status == STATUS_INVALID && hub->model.weights == NULL;
            hub_step(hub,
                     (struct coordinator_event){.kind = COORDINATOR_FAIL, .text = err.message});
        }
        pthread_mutex_unlock(&hub->lock);
        if (clock_now_ms() >= sim->flush_ms) {
            sim->flush_ms = clock_now_ms() + LOOK_EVERY_MS;
            tracing_flush(sim->timeline, sim->driver.now_ms);
        }
        pthread_mutex_lock(&hub->lock);
    }
    pthread_mutex_unlock(&hub->lock);
    return NULL;
}
