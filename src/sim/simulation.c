#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "job/combinations.h"
#include "node/site_survey.h"
#include "sim/simulation_state.h"
#include "store/history.h"
#include "tensor/codec_size.h"

enum status simulation_check(const struct job *job, bool scripted, struct error *err)
{
    const struct rules *rules = &job->rules;
    TRY(job_check_simulation(job, err));
    if (population_places(rules) > LIMIT_CLIENTS_AT_ONCE) {
        return FAIL(
            err, STATUS_INVALID, "a simulation asks at most %d clients at once; lower \"%s\"",
            LIMIT_CLIENTS_AT_ONCE,
            rules->async.buffer > 0 ? "async.concurrency"
                                    : (rules->privacy.clip > 0 ? "privacy.sampling" : "per_round"));
    }
    if (!scripted && job->network.layer_count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job has no \"model: {layers: [...]}\" for the built-in trainer; add some, "
                    "or name a program, as in `roundel simulate JOB -- python train.py`");
    }
    if (!scripted && job->data_path_count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job does not say where the clients' data is; add \"data: {path: ...}\"");
    }
    return STATUS_OK;
}

static enum status choose_evaluation(struct simulation *sim, struct error *err)
{
    const struct job *job = sim->job;
    enum evaluation_place place = job->simulation.evaluate;
    bool asks_central = place == EVALUATE_CENTRALLY || place == EVALUATE_BOTH;
    if (sim->workforce.scripted) {
        sim->crowd.central = asks_central;
        sim->crowd.at_clients = place != EVALUATE_CENTRALLY;
        return STATUS_OK;
    }
    bool has_test = site_pool_whole(sim->population.pool)->test != NULL;
    bool has_one = has_test && job->test_path_count <= 1 &&
                   (job->data_path_count == 1 || job->test_path_count == 1);
    if (asks_central && !has_one) {
        return FAIL(err, STATUS_INVALID,
                    "\"simulation.evaluate\" is %s, but there is no single test set; give "
                    "\"data.test\" one path, or use `evaluate: clients`",
                    place == EVALUATE_BOTH ? "both" : "central");
    }
    sim->crowd.central = has_one && place != EVALUATE_AT_CLIENTS;
    sim->crowd.at_clients = !sim->crowd.central || place == EVALUATE_BOTH;
    sim->nobody_evaluates = !has_test && job->data.holdout == 0;
    if (sim->nobody_evaluates && (place != EVALUATE_DEFAULT || job->rules.best.metric[0] != '\0')) {
        return FAIL(err, STATUS_INVALID,
                    "\"%s\" needs evaluations, but there is no data to evaluate on; set "
                    "data.holdout or data.test, or remove it",
                    place != EVALUATE_DEFAULT ? "simulation.evaluate" : "best");
    }
    return STATUS_OK;
}

static enum status replay_page(void *context, const struct logbook_page *page, struct error *err)
{
    struct simulation *sim = context;
    size_t bytes = page->engagement_count * sizeof *page->engagements;
    TRY(population_learn(&sim->population, page, err));
    free(sim->restored);
    sim->restored = malloc(bytes + 1);
    if (sim->restored == NULL) {
        return FAIL_MEMORY(err);
    }
    sim->crowd.engagements = memcpy(sim->restored, page->engagements, bytes);
    sim->crowd.engagement_count = page->engagement_count;
    sim->driver.now_ms = page->clock_ms;
    return STATUS_OK;
}

static enum status prepare(void *context, struct hub *hub, struct coordinator_setup *setup,
                           struct error *err)
{
    struct simulation *sim = context;
    uint32_t committed = setup->checkpoint.round;
    TRY(host_check_quorum(sim->job, err));
    TRY(logbook_open(hub->dir, committed, replay_page, sim, &sim->logbook, err));
    setup->crowd = &sim->crowd;
    setup->rules.sites = sim->population.eligible_count; /* The default quorum goes by them. */
    sim->secrets = privacy_secrets_of_seed(sim->job->rules.seed);
    setup->secrets = &sim->secrets;
    if (sim->nobody_evaluates) {
        setup->rules.evaluate_every = 0;
    }
    return population_tidy(&sim->population, sim->logbook, committed, true, err);
}

static void stepped(void *context)
{
    struct simulation *sim = context;
    pthread_cond_signal(&sim->desk.news);
}

struct commit {
    const struct round_record *round;
    const uint32_t *sites;
    size_t site_count;
};

/* The core has called off every flight that the round ends, so those that are open go on. */
static void fill_page(struct simulation *sim, const struct commit *commit,
                      struct client_note *notes, struct engagement *engagements,
                      struct logbook_page *page)
{
    const struct member_changes *members = &commit->round->members;
    for (size_t i = 0; i < commit->site_count; i++) {
        struct flight *flight = &sim->flights[commit->sites[i]];
        notes[page->note_count++] = (struct client_note){.client = flight->engagement.client,
                                                         .included = true,
                                                         .state_round = flight->saved_round};
        flight->saved_round = 0;
    }
    for (size_t i = 0; sim->population.known != NULL && i < members->count; i++) {
        const struct member_record *member = &members->items[i];
        if (member->experience.last_round == page->round) {
            notes[page->note_count++] = (struct client_note){.client = client_of_name(member->name),
                                                             .learnt = true,
                                                             .experience = member->experience};
        }
    }
    for (size_t site = 0; site < sim->flight_count; site++) {
        if (sim->flights[site].open) {
            engagements[page->engagement_count++] = sim->flights[site].engagement;
        }
    }
}

/* A commit either succeeds or ends the process, so the population may learn of it beforehand. */
static enum status write_page(struct simulation *sim, const struct commit *commit,
                              struct error *err)
{
    pthread_mutex_lock(&sim->hub->lock);
    struct client_note *notes =
        calloc(commit->site_count + commit->round->members.count + 1, sizeof *notes);
    struct engagement *engagements = calloc(sim->flight_count + 1, sizeof *engagements);
    struct logbook_page page = {.round = commit->round->number,
                                .clock_ms = sim->driver.now_ms,
                                .notes = notes,
                                .engagements = engagements};
    enum status status = notes != NULL && engagements != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK && commit->site_count == 0) {
        status = troubles_check_empty_round(sim, err);
    }
    if (status == STATUS_OK) {
        fill_page(sim, commit, notes, engagements, &page);
        status = population_learn(&sim->population, &page, err);
    }
    sim->delivered = 0;
    store_count_traffic(sim->hub->store, sim->sent_bytes, sim->fetched_bytes);
    sim->sent_bytes = sim->fetched_bytes = 0;
    pthread_mutex_unlock(&sim->hub->lock);
    if (status == STATUS_OK) {
        status = logbook_append(sim->logbook, &page, err);
    }
    free(engagements);
    free(notes);
    return status;
}

/* The run's record keeps no members: it would copy all of them at every commit. */
static enum status before_commit(void *context, struct round_record *round, const uint32_t *sites,
                                 size_t site_count, struct error *err)
{
    struct simulation *sim = context;
    if (round->number > 0) {
        TRY(write_page(sim, &(struct commit){round, sites, site_count}, err));
        TRY(metrics_copy(&sim->means, round->updates.means, err));
        TRY(metrics_set(&sim->means, SIMULATED_TIME_METRIC, (double)sim->driver.now_ms / 1000,
                        err));
        round->updates.means = &sim->means;
        round->took_ms = clock_now_ms() - sim->round_began_ms;
    }
    round->members = (struct member_changes){0};
    return STATUS_OK;
}

static void begin_round(struct simulation *sim)
{
    sim->round_began_ms = clock_now_ms();
    sim->remind_ms = sim->round_began_ms + REMINDER_EVERY_MS / 2;
    /* A client seldom holds the last model, and so fetches a whole one rather than a patch. */
    const struct global_model *model = &sim->hub->model;
    if (model->weights != NULL) {
        sim->population.fetch_bytes = blob_ref(model->weights)->size;
        sim->population.send_bytes = codec_usual_bytes(sim->job->method.codec, model->layout);
    }
}

static void after_commit(void *context, uint32_t round)
{
    struct simulation *sim = context;
    struct error ignored;
    begin_round(sim);
    if (round > 0) {
        tracing_add_round(sim->timeline, round, sim->driver.now_ms);
    }
    (void)population_tidy(&sim->population, sim->logbook, round, false, &ignored);
}

static enum status open_all(struct simulation *sim, const struct simulation_options *options,
                            struct error *err)
{
    struct job *job = sim->job;
    TRY(simulation_check(job, sim->workforce.scripted, err));
    /* The pool reads only the first of several files, and knows nothing of a run's model. */
    if (!sim->workforce.scripted && (job->data_path_count > 1 || job->test_path_count > 1 ||
                                     history_is_simulation(options->dir))) {
        TRY(site_survey_run(job, options->dir, &(struct logger){0}, err));
    }
    TRY(population_open(&sim->population, job, &options->logger, err));
    TRY(choose_evaluation(sim, err));
    sim->crowd.overcommit = job->simulation.overcommit > 1 ? job->simulation.overcommit : 1;
    sim->crowd.summon = population_summon;
    sim->crowd.context = &sim->population;
    sim->driver = (struct hub_driver){.context = sim,
                                      .prepare = prepare,
                                      .act = flights_act,
                                      .stepped = stepped,
                                      .explain = troubles_explain,
                                      .before_commit = before_commit,
                                      .after_commit = after_commit};
    TRY(hub_open(
        &(struct hub_options){
            .job = job, .dir = options->dir, .logger = options->logger, .driver = &sim->driver},
        &sim->hub, err));
    sim->desk.hub = sim->hub;
    sim->desk.pool = sim->population.pool;
    sim->desk.logbook = sim->logbook;
    sim->desk.scripted = sim->workforce.scripted;
    return STATUS_OK;
}

enum status simulation_open(const struct simulation_options *options, struct simulation **out,
                            struct error *err)
{
    struct simulation *sim = calloc(1, sizeof *sim);
    if (sim == NULL) {
        options->workforce.close(options->workforce.self);
        return FAIL_MEMORY(err);
    }
    sim->job = options->job;
    sim->workforce = options->workforce;
    desk_init(&sim->desk);
    enum status status = open_all(sim, options, err);
    if (status != STATUS_OK) {
        simulation_close(sim);
        return status;
    }
    *out = sim;
    return STATUS_OK;
}

enum status simulation_start(struct simulation *sim, struct error *err)
{
    begin_round(sim);
    sim->timeline = tracing_open(sim->hub->dir, sim->driver.now_ms);
    TRY(hub_start(sim->hub, err));
    TRY(sim->workforce.start(sim->workforce.self, &sim->desk, sim->population.pool, err));
    TRY(thread_start(&sim->thread, playing_main, sim, err));
    sim->running = true;
    return STATUS_OK;
}

/* Afterwards nothing steps the core, and no commit is under way. */
static void halt(struct simulation *sim)
{
    struct hub *hub = sim->hub;
    pthread_mutex_lock(&hub->lock);
    hub_end(hub, RUN_FAILED, "the simulation was cut off");
    pthread_mutex_unlock(&hub->lock);
    if (sim->running) {
        pthread_join(sim->thread, NULL);
    }
    hub_finish_writes(hub);
    pthread_mutex_lock(&hub->lock);
    flights_close_all(sim);
    errands_close_all(sim);
    desk_close(&sim->desk);
    pthread_mutex_unlock(&hub->lock);
    tracing_close(sim->timeline, !hub->folder_lost, sim->driver.now_ms);
}

void simulation_close(struct simulation *sim)
{
    if (sim == NULL) {
        return;
    }
    if (sim->hub != NULL) {
        halt(sim);
    }
    sim->workforce.close(sim->workforce.self);
    hub_close(sim->hub);
    blob_release(sim->weights);
    desk_clear(&sim->desk);
    logbook_close(sim->logbook);
    population_close(&sim->population);
    troubles_forget(sim);
    metrics_clear(&sim->slices.metrics);
    metrics_clear(&sim->means);
    free(sim->restored);
    free(sim->flights);
    free(sim->agenda);
    free(sim->errands);
    free(sim);
}

struct host simulation_host(struct simulation *sim)
{
    struct host host = host_from_hub(sim->hub);
    text_copy(host.where, sizeof host.where, "simulated by ");
    text_append(host.where, sizeof host.where, "%s", sim->workforce.where);
    return host;
}

bool simulation_had_bad_input(const struct simulation *sim)
{
    return sim->bad_input;
}
