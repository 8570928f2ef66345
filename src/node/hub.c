#include <stdlib.h>

#include "base/json_text.h"
#include "base/thread.h"
#include "net/crypto.h"
#include "node/hub_state.h"
#include "node/run_setup.h"
#include "store/folder.h"
#include "store/history.h"
#include "store/routes.h"

enum { TICK_MS = 100, CHECKERS_AT_MOST = 4 };

static enum status open_model_file(struct hub *hub, struct error *err)
{
    TRY(run_open_model_file(hub->job, &hub->file, err));
    if (hub->file == NULL) {
        return STATUS_OK;
    }
    struct layout *layout;
    TRY(layout_from_file(hub->file, &layout, err));
    enum status status = layout_encode(layout, &hub->file_layout, err);
    layout_destroy(layout);
    return status;
}

static enum status take_identity(struct hub *hub, struct error *err)
{
    if (hub->invite != NULL) {
        return relay_folder_claim(hub->dir, invite_run_id(hub->invite),
                                  invite_terms(hub->invite)->name, err);
    }
    return folder_is_relays(hub->dir) ? run_check_inviter(hub->dir, err)
                                      : run_read_key(hub->dir, &hub->key, err);
}

/* A relay's folder has no key. */
static enum status make_folder(struct hub *hub, struct error *err)
{
    if (hub->invite == NULL) {
        return run_create(hub->job, hub->dir, &hub->made_folder, err);
    }
    char *text;
    TRY(job_to_text(hub->job, &text, err));
    enum status status = folder_create(hub->dir, text, NULL, &hub->made_folder, err);
    free(text);
    return status;
}

static enum status make_secrets(const struct hub *hub, struct privacy_secrets *out,
                                struct error *err)
{
    struct secret key;
    TRY(key_seed(hub->key, key.bytes, err));
    if (!crypto_random(&out->noise, sizeof out->noise)) {
        return FAIL(err, STATUS_FAILED, "this machine gives no random numbers for privacy noise");
    }
    return secret_derive(&key, "privacy draws", 0, &out->draws) ? STATUS_OK : FAIL_MEMORY(err);
}

/* Each keeps what its sites have been through in a place that the other does not read. */
static enum status check_kind_of_run(const struct hub *hub, bool started, struct error *err)
{
    bool simulated = history_is_simulation(hub->dir);
    if (hub->driver != NULL ? simulated || !started : !simulated) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "%s holds %s; carry on with `roundel %s`, or use another --dir", hub->dir,
                simulated ? "a simulation" : "a run with real sites",
                simulated ? "simulate" : "run` or `roundel serve");
}

static enum status take_run(struct hub *hub, struct job *job, struct error *err)
{
    struct coordinator_setup setup = {.relay = hub->relay != NULL};
    uint32_t rounds_before = job->rules.rounds;
    TRY(store_open(hub->dir, job->keep, &hub->store, err));
    patches_init(&hub->patches, job->method.codec, store_space(hub->store));
    TRY(take_identity(hub, err));
    if (!setup.relay) {
        TRY(run_adopt_job(job, hub->dir, &rounds_before, err));
    }
    TRY(store_checkpoint(hub->store, &setup.checkpoint, err));
    TRY(check_kind_of_run(hub, setup.checkpoint.started, err));
    if (setup.checkpoint.started) {
        TRY(global_model_open(hub->store, &setup.checkpoint.model, &hub->model, err));
    } else if (hub->file == NULL) {
        TRY(open_model_file(hub, err));
    }
    if (setup.checkpoint.round > job->rules.rounds && !setup.relay) {
        return FAIL(err, STATUS_INVALID,
                    "%s has already committed %u rounds; set \"rounds\" to at least that, or use "
                    "another --dir",
                    hub->dir, setup.checkpoint.round);
    }
    setup.rules = job->rules;
    setup.file_layout = *blob_ref(hub->file_layout);
    setup.extended = hub->extended = job->rules.rounds > rounds_before;
    hub->standing = setup.checkpoint.standing;
    hub->slot_count = hub->slot_capacity = setup.checkpoint.members.count + 1;
    hub->slots = calloc(hub->slot_count, sizeof *hub->slots);
    if (hub->slots == NULL) {
        hub->slot_count = 0;
        return FAIL_MEMORY(err);
    }
    struct privacy_secrets secrets;
    if (job->rules.privacy.clip > 0) {
        TRY(make_secrets(hub, &secrets, err));
        setup.secrets = &secrets;
    }
    struct blob_ref earlier[LIMIT_STALENESS];
    TRY(hub_open_earlier(hub, &setup, earlier, err));
    if (hub->driver != NULL) {
        TRY(hub->driver->prepare(hub->driver->context, hub, &setup, err));
    }
    return coordinator_create(&setup, &hub->core, err);
}

static enum status bind_ports(struct hub *hub, const struct hub_options *options, struct error *err)
{
    if (hub->driver != NULL) {
        return STATUS_OK;
    }
    TRY(server_open(options->no_port ? NULL : &options->listen, &hub->server, err));
    return options->prometheus != NULL
               ? page_open(options->prometheus, "--prometheus", &hub->prometheus, err)
               : STATUS_OK;
}

static enum status open_all(struct hub *hub, const struct hub_options *options, struct error *err)
{
    TRY(own_code_open(hub->job, &options->logger, &hub->own_code, err));
    enum status status = folder_check(hub->dir, err);
    if (status == STATUS_OK) {
        status = take_run(hub, options->job, err);
        if (status == STATUS_BUSY && options->listen.port != 0) {
            struct error port;
            if (server_open(&options->listen, &hub->server, &port) == STATUS_BUSY) {
                error_format(err, "%s. Also, %s", err->message, port.message);
            }
        }
        return status == STATUS_OK ? bind_ports(hub, options, err) : status;
    }
    if (status != STATUS_NOT_FOUND) {
        return status;
    }
    TRY(open_model_file(hub, err));
    TRY(bind_ports(hub, options, err));
    TRY(make_folder(hub, err));
    return take_run(hub, options->job, err);
}

enum status hub_open(const struct hub_options *options, struct hub **out, struct error *err)
{
    struct hub *hub = calloc(1, sizeof *hub);
    if (hub == NULL) {
        return FAIL_MEMORY(err);
    }
    hub->job = options->job;
    hub->dir = options->dir;
    hub->plain = options->plain;
    hub->relay = options->relay;
    hub->invite = options->invite;
    hub->driver = options->driver;
    pthread_mutex_init(&hub->review_lock, NULL);
    hub->broker = options->broker;
    pthread_mutex_init(&hub->lock, NULL);
    pthread_cond_init(&hub->wake_timer, NULL);
    notices_init(&hub->notices);
    enum status status = open_all(hub, options, err);
    if (status != STATUS_OK) {
        hub_close(hub);
        return status;
    }
    *out = hub;
    return STATUS_OK;
}

/* The view points into the core, so it is copied before the lock is let go for the disk. */
static void publish(struct hub *hub)
{
    struct coordinator_view view = hub_view(hub);
    char why[sizeof(struct error)];
    char(*names)[NAME_SIZE] = calloc(view.waiting_count + 1, sizeof *names);
    const char **list = (const char **)calloc(view.waiting_count + 1, sizeof *list);
    if (names != NULL && list != NULL) {
        for (size_t i = 0; i < view.waiting_count; i++) {
            text_copy(names[i], NAME_SIZE, view.waiting_for[i]);
            list[i] = names[i];
        }
        text_clean(why, sizeof why, view.why);
        pthread_mutex_unlock(&hub->lock);
        store_publish(hub->store,
                      &(struct live_status){view.open_round, list, view.waiting_count, why});
        watch_tick(hub->watch);
        pthread_mutex_lock(&hub->lock);
    }
    free((void *)list);
    free((void *)names);
}

static void *timer_main(void *context)
{
    struct hub *hub = context;
    bool stopping = false;
    pthread_mutex_lock(&hub->lock);
    while (!hub->ended) {
        pthread_mutex_unlock(&hub->lock);
        struct folder_news news = store_poll(hub->store);
        pthread_mutex_lock(&hub->lock);
        if (news.lost) {
            struct error why;
            error_format(&why,
                         "%s, or its lock, was removed or moved while the run was live; put it "
                         "back or name its new place with --dir, if it still exists",
                         hub->dir);
            hub->folder_lost = true;
            hub_end(hub, RUN_FAILED, why.message);
        } else if (hub->driver == NULL && (news.invites || hub->recheck_invites)) {
            hub_check_invites(hub);
        }
        if (news.stop && !stopping) {
            stopping = true;
            hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_STOP});
        }
        if (hub->driver == NULL) {
            hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_TICK});
        }
        if (!hub->ended) {
            publish(hub);
        }
        thread_wait_ms(&hub->wake_timer, &hub->lock, hub->ended ? 0 : TICK_MS);
    }
    pthread_mutex_unlock(&hub->lock);
    return NULL;
}

static enum status begin(struct hub *hub, uint32_t *out_turn, struct error *err)
{
    char *text;
    if (hub->extended) {
        TRY(store_reopen(hub->store, hub->job->rules.best.patience, err));
    }
    TRY(job_to_text(hub->job, &text, err));
    enum status status = store_begin(hub->store, text, out_turn, err);
    free(text);
    return status;
}

static enum status listen_now(struct hub *hub, uint32_t turn, struct error *err)
{
    const struct rules *rules = &hub->job->rules;
    json_t *welcome =
        json_pack("{s:O, s:I, s:I, s:I, s:I}", "config", hub->job->config, "give_up_ms",
                  (json_int_t)rules->give_up_ms, "rounds", (json_int_t)rules->rounds, "deadline_ms",
                  (json_int_t)rules->deadline_ms, "linger_ms", (json_int_t)rules->linger_ms);
    char *text = json_print(welcome, JSON_COMPACT);
    json_decref(welcome);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    struct server_options options = {.run_key = hub->key,
                                     .invite = hub->invite,
                                     .plain = hub->plain,
                                     .first_instance =
                                         hub->invite == NULL ? (uint64_t)turn << 32 | 1 : 0,
                                     .broker = hub->broker,
                                     .welcome = text,
                                     .service = hub_service(hub),
                                     .logger = {hub_log, hub}};
    enum status status = server_start(hub->server, &options, err);
    free(text);
    return status;
}

enum status hub_start(struct hub *hub, struct error *err)
{
    uint32_t turn;
    unsigned processors = thread_processors();
    TRY(begin(hub, &turn, err));
    TRY(journal_open(hub->dir, &(struct logger){notices_log, &hub->notices}, &hub->journal, err));
    TRY(hub_open_tracker(hub, err));
    hub->watch = hub->driver == NULL ? watch_open(hub->dir) : NULL;
    own_code_set_logger(hub->own_code, &(struct logger){hub_log, hub});
    TRY(pool_create(processors < CHECKERS_AT_MOST ? processors : CHECKERS_AT_MOST, &hub->checkers,
                    err));
    TRY(pool_create(1, &hub->writer, err));

    pthread_mutex_lock(&hub->lock);
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_TICK});
    if (hub->driver == NULL) {
        hub_review_relays(hub);
    }
    pthread_mutex_unlock(&hub->lock);

    TRY(hub->driver == NULL ? listen_now(hub, turn, err) : STATUS_OK);
    if (hub->driver == NULL && hub->job->simulation.given) {
        log_write(
            &(struct logger){hub_log, hub}, LOG_INFO, NULL,
            "the job's \"simulation\" is for `roundel simulate`, and has no part in this run");
    }
    if (hub->prometheus != NULL) {
        struct page_content gauges = {"/metrics", "text/plain; version=0.0.4; charset=utf-8",
                                      hub_render_gauges, hub};
        TRY(page_start(hub->prometheus, &gauges, err));
    }
    TRY(thread_start(&hub->timer, timer_main, hub, err));
    hub->timer_running = true;
    return STATUS_OK;
}

void hub_finish_writes(struct hub *hub)
{
    pool_destroy(hub->writer);
    hub->writer = NULL;
}

void hub_close(struct hub *hub)
{
    static const char *const endings[] = {
        [RUN_FINISHED] = "finished", [RUN_STOPPED] = "stopped", [RUN_FAILED] = "failed"};
    if (hub == NULL) {
        return;
    }
    pthread_mutex_lock(&hub->lock);
    hub_end(hub, RUN_FAILED, "the coordinator was cut off");
    pthread_cond_signal(&hub->wake_timer);
    pthread_mutex_unlock(&hub->lock);
    if (hub->timer_running) {
        pthread_join(hub->timer, NULL);
    }
    hub_await_feeds(hub);
    page_close(hub->prometheus);
    server_drain(hub->server);
    hub_finish_writes(hub);
    own_code_close(hub->own_code);
    pthread_mutex_lock(&hub->lock);
    for (uint32_t site = 0; site < hub->slot_count; site++) {
        hub_turn_away(hub, site, STATUS_UNREACHABLE, "the coordinator is shutting down");
        hub_discard(hub, site);
        json_decref(hub->slots[site].invites);
        hub->slots[site].invites = NULL;
    }
    pthread_mutex_unlock(&hub->lock);
    server_close(hub->server);
    pool_destroy(hub->checkers);
    (void)tracker_close(hub->tracker, NULL);
    if (hub->journal != NULL) {
        const char *reason = hub->end_reason.message;
        log_write(&(struct logger){hub_log_quietly, hub},
                  hub->end_state == RUN_FAILED ? LOG_ERROR : LOG_INFO, NULL, "the run has %s%s%s",
                  endings[hub->end_state], reason[0] != '\0' ? ": " : "", reason);
    }
    journal_close(hub->journal);
    watch_close(hub->watch, hub->folder_lost);
    coordinator_destroy(hub->core);
    global_model_clear(&hub->model);
    hub_close_earlier(hub);
    patches_clear(&hub->patches);
    blob_release(hub->proposed_layout);
    blob_release(hub->file_layout);
    blob_release(hub->file);
    store_close(hub->store);
    key_destroy(hub->key);
    notices_clear(&hub->notices);
    metrics_clear(&hub->gauges.training);
    metrics_clear(&hub->gauges.evaluation);
    free(hub->slots);
    free(hub);
}

uint16_t hub_port(const struct hub *hub)
{
    return server_port(hub->server);
}

uint16_t hub_prometheus_port(const struct hub *hub)
{
    return page_port(hub->prometheus);
}

bool hub_made_folder(const struct hub *hub)
{
    return hub->made_folder;
}

enum status hub_expect_site(struct hub *hub, const char *name, struct error *err)
{
    uint32_t site;
    TRY(hub_enrol(hub, name, &site, err));
    coordinator_expect(hub->core, site);
    return STATUS_OK;
}

void hub_site_exited(struct hub *hub, const char *name, const char *how)
{
    struct error ignored;
    uint32_t site;
    pthread_mutex_lock(&hub->lock);
    if (hub_enrol(hub, name, &site, &ignored) == STATUS_OK) {
        hub_step(hub, (struct coordinator_event){
                          .kind = COORDINATOR_SITE_EXITED, .site = site, .text = how});
        watch_lose(hub->watch, name, false);
        hub->slots[site].fed_ms = 0;
    }
    pthread_mutex_unlock(&hub->lock);
}

bool hub_site_is_released(struct hub *hub, const char *name)
{
    struct error ignored;
    uint32_t site;
    pthread_mutex_lock(&hub->lock);
    bool released = hub_enrol(hub, name, &site, &ignored) == STATUS_OK &&
                    coordinator_site_is_released(hub->core, site);
    pthread_mutex_unlock(&hub->lock);
    return released;
}

void hub_record_output(struct hub *hub, const char *name, const char *line)
{
    hub_log_quietly(hub, LOG_INFO, name, line);
}

void hub_suspend(struct hub *hub)
{
    pthread_mutex_lock(&hub->lock);
    hub_step(hub, (struct coordinator_event){.kind = COORDINATOR_SUSPEND});
    pthread_mutex_unlock(&hub->lock);
}

struct notice *hub_next_notice(struct hub *hub, int64_t timeout_ms)
{
    return notices_take(&hub->notices, timeout_ms);
}

void hub_status(struct hub *hub, struct hub_status *out)
{
    pthread_mutex_lock(&hub->lock);
    struct coordinator_view view = hub_view(hub);
    *out = (struct hub_status){.ended = hub->ended,
                               .state = hub->end_state,
                               .has_model = hub->model.weights != NULL,
                               .committed = view.committed,
                               .standing = hub->standing,
                               .open_round = view.open_round,
                               .asked = view.asked,
                               .answered = view.answered};
    text_clean(out->why, sizeof out->why, hub->ended ? hub->end_reason.message : view.why);
    pthread_mutex_unlock(&hub->lock);
}
