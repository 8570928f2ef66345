#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "node/peer_state.h"
#include "node/run_setup.h"
#include "store/bars.h"
#include "store/folder.h"
#include "store/history.h"

enum { POLL_MS = 100, LONGEST_TICK_MS = 1000, WORKERS = 2 };

static bool is_founder(const struct peer_node *node)
{
    return node_address_in_job(node) != NULL;
}

static enum status check_model_file(const struct peer_node *node, struct error *err)
{
    struct blob *file = NULL;
    TRY(is_founder(node) ? swarm_terms_open_model(&node->terms, &file, err) : STATUS_OK);
    blob_release(file);
    return STATUS_OK;
}

/* The core dials the founders by itself. */
static enum status open_scout(struct peer_node *node, struct error *err)
{
    const char *address = invite_terms(node->invite)->address;
    char url[ADDRESS_SIZE];
    char text[ENDPOINT_TEXT_SIZE];
    struct endpoint endpoint;
    TRY(address_parse(address, url, &endpoint, err));
    endpoint_format(&endpoint, text);
    for (size_t i = 0; i < node->terms.founder_count; i++) {
        if (strcmp(node->terms.founders[i].address, text) == 0) {
            return STATUS_OK;
        }
    }
    struct link_target target = {.address = address, .admit = node_admit, .context = node};
    return link_create_to(node->invite, &target, &node->scout, err);
}

static enum status open_bars(struct peer_node *node, struct error *err)
{
    json_t *stored;
    node->bars = json_object();
    if (node->bars == NULL) {
        return FAIL_MEMORY(err);
    }
    TRY(bars_read(node->dir, &stored, err));
    node_merge_bars(node, stored);
    json_decref(stored);
    node_raise_bar(node, node->name, invite_terms(node->invite)->serial);
    return STATUS_OK;
}

static enum status open_core(struct peer_node *node, struct error *err)
{
    const struct decree *decided = node->votes.decided;
    if (decided != NULL) {
        node->announced_round = decided->run.round;
        node->announced_evaluation = decided->run.standing.evaluated_round;
    }
    struct peer_setup setup = {.name = node->name,
                               .address = node->address,
                               .process = swarm_folder_process(node->folder),
                               .rules = node->terms.job->rules,
                               .job = node->terms.digest,
                               .founders = node->terms.founders,
                               .founder_count = node->terms.founder_count,
                               .supervised = node->observed || node->observer,
                               .votes = node->votes};
    TRY(peer_create(&setup, &node->core, err));
    /* A short run could otherwise be over before `roundel run` has dialled anybody. */
    uint32_t contact;
    return node->observed ? peer_enrol(node->core, OBSERVER_NAME, &contact, err) : STATUS_OK;
}

/* The newest process that uses an invite replaces the older, which may have the port as well as the
 * folder. One that is about to be refused must leave it alone. */
static enum status take_place(struct peer_node *node, const struct peer_node_options *options,
                              struct error *err)
{
    enum status bound = node_take_address(node, options, err);
    TRY(bound == STATUS_BUSY ? STATUS_OK : bound);
    TRY(node_check_own_invite(node, err));
    TRY(swarm_folder_vacate(node->dir, node->invite, &node->terms, err));
    return bound == STATUS_OK ? bound : node_take_address(node, options, err);
}

static enum status open_all(struct peer_node *node, const struct peer_node_options *options,
                            struct error *err)
{
    struct votes votes;
    TRY(swarm_terms_read(node->invite, options->invite_path, &node->terms, err));
    bool is_new = folder_check(node->dir, err) == STATUS_NOT_FOUND;
    TRY(is_new ? check_model_file(node, err) : STATUS_OK);
    TRY(take_place(node, options, err));
    TRY(open_scout(node, err));
    TRY(swarm_folder_open(node->dir, node->invite, &node->terms, &node->folder, &votes, err));
    node->store = swarm_folder_store(node->folder);
    enum status status = node_take_votes(node, &votes, err);
    votes_release(&votes);
    TRY(status);
    TRY(!is_new && node->model.layout == NULL ? check_model_file(node, err) : STATUS_OK);
    TRY(open_bars(node, err));
    return open_core(node, err);
}

enum status peer_node_open(const struct peer_node_options *options, struct peer_node **out,
                           struct error *err)
{
    struct peer_node *node = calloc(1, sizeof *node);
    if (node == NULL) {
        return FAIL_MEMORY(err);
    }
    node->invite = options->invite;
    node->dir = options->dir;
    node->name = invite_terms(options->invite)->name;
    node->observer = options->observer;
    node->observed = !options->observer &&
                     json_object_get(invite_terms(options->invite)->details, "index") != NULL;
    pthread_mutex_init(&node->lock, NULL);
    pthread_cond_init(&node->wake_timer, NULL);
    pthread_cond_init(&node->wake_steward, NULL);
    pthread_cond_init(&node->changed, NULL);
    notices_init(&node->notices);
    arena_init(&node->arena, LIMIT_SCRATCH_MEMORY_BYTES);
    enum status status = open_all(node, options, err);
    if (status != STATUS_OK) {
        peer_node_close(node);
        return status;
    }
    *out = node;
    return STATUS_OK;
}

static void *timer_main(void *context)
{
    struct peer_node *node = context;
    pthread_mutex_lock(&node->lock);
    while (!node->closing && !node->broken) {
        int64_t left_ms = node->wake_ms - awake_clock_read(&node->clock);
        if (left_ms > 0) {
            thread_wait_ms(&node->wake_timer, &node->lock,
                           left_ms < LONGEST_TICK_MS ? left_ms : LONGEST_TICK_MS);
        } else {
            node_step(node, (struct peer_event){.kind = PEER_TICK});
            thread_wait_ms(&node->wake_timer, &node->lock, 1); /* Never keep the lock to itself. */
        }
    }
    pthread_mutex_unlock(&node->lock);
    return NULL;
}

/* Lets go of the lock for the disk. */
static void publish(struct peer_node *node)
{
    struct bulletin holder = {.outlook = outlook_create(peer_outlook(node->core))};
    const struct outlook *outlook = holder.outlook;
    pthread_mutex_unlock(&node->lock);
    if (outlook != NULL) {
        store_publish(node->store, &(struct live_status){outlook->open_round, outlook->waiting_for,
                                                         outlook->waiting_count, outlook->why});
    }
    bulletin_release(&holder);
    watch_tick(node->watch);
    pthread_mutex_lock(&node->lock);
}

/* With the lock. From here on no thread is started, and each chore only winds down. */
static void cut_off(struct peer_node *node)
{
    node->closing = true;
    if (node->started) {
        node->stepping = true;
        node_clear_plan(node);
        for (struct node_task *task = node->open; task != NULL; task = task->next) {
            if (task->spec.kind == PEER_TASK_FETCH) {
                task_cancel(task);
            }
        }
        node->stepping = false;
        node_report_finished(node);
    }
    for (size_t i = 0; i < LIMIT_PEERS; i++) {
        if (node->contacts[i] != NULL && node->contacts[i]->link != NULL) {
            link_cancel(node->contacts[i]->link, LANE_MESSAGES);
        }
    }
    if (node->scout != NULL) {
        link_cancel(node->scout, LANE_MESSAGES);
    }
    pthread_cond_signal(&node->wake_timer);
    pthread_cond_signal(&node->wake_steward);
    pthread_cond_broadcast(&node->changed);
}

/* All but the steward, which may be the caller. */
static void end_threads(struct peer_node *node)
{
    for (size_t i = 0; i < THREAD_STEWARD; i++) {
        if (node->threads[i].running) {
            pthread_join(node->threads[i].thread, NULL);
        }
    }
    server_drain(node->server);
    server_close(node->server);
    node->server = NULL;
    for (size_t i = 0; i < LIMIT_PEERS; i++) {
        for (enum lane lane = 0; node->contacts[i] != NULL && lane < LANE_COUNT; lane++) {
            pool_destroy(node->contacts[i]->lanes[lane]);
        }
    }
    pool_destroy(node->fetcher);
    pool_destroy(node->workers);
    pool_destroy(node->saver);
    if (node->started) {
        pthread_mutex_lock(&node->lock);
        node_check_parked(node);
        node_expire_leases(node, TIME_NEVER);
        pthread_mutex_unlock(&node->lock);
    }
    pool_destroy(node->janitor);
}

/* After cut_off. Leaves what the site may still ask for: the core, and the last model. */
static void wind_down(struct peer_node *node)
{
    end_threads(node);
    if (node->started && !node->folder_lost) {
        node_tend_bars(node, false);
    }
    pthread_mutex_lock(&node->lock);
    if (node->ending) {
        const char *reason = node->end_reason.message;
        log_write(&(struct logger){node_log_quietly, node},
                  node->end_state == RUN_FAILED ? LOG_ERROR : LOG_INFO, NULL, "%s has %s%s%s",
                  node->left_early ? "this peer" : "the run", run_state_name(node->end_state),
                  reason[0] != '\0' ? ": " : "", reason);
    }
    struct journal *journal = node->journal;
    struct watch *watch = node->watch;
    node->journal = NULL;
    node->watch = NULL;
    pthread_mutex_unlock(&node->lock);
    journal_close(journal);
    watch_close(watch, node->folder_lost);
    harvest_destroy(node->harvest);
    for (size_t i = 0; i < LIMIT_PEERS; i++) {
        link_destroy(node->contacts[i] != NULL ? node->contacts[i]->link : NULL);
    }
    link_destroy(node->scout);
    swarm_folder_close(node->folder);
}

/* With the lock. A peer that only stays for the others has done nothing that could fail. */
static void give_way(struct peer_node *node)
{
    struct error why;
    error_format(&why,
                 "a newer process has joined as %s and replaced this one; give each site an invite "
                 "of its own",
                 node->name);
    if (node->ending) {
        node_leave(node, node->end_state, why.message);
    } else {
        node_fail(node, STATUS_SUPERSEDED, why.message);
    }
}

/* Apart from the timer, so that a slow disk delays no heartbeat. */
static void *steward_main(void *context)
{
    struct peer_node *node = context;
    bool stopping = false;
    pthread_mutex_lock(&node->lock);
    while (!node->closing && !node->over) {
        pthread_mutex_unlock(&node->lock);
        struct folder_news news = store_poll(node->store);
        node_tend_bars(node, news.invites && !news.lost);
        pthread_mutex_lock(&node->lock);
        if (news.lost && !node->folder_lost) {
            struct error why;
            error_format(&why,
                         "%s, or its lock, was removed or moved while the peer was live; put it "
                         "back, or start again with an empty folder",
                         node->dir);
            node->folder_lost = true;
            node_fail(node, STATUS_FAILED, why.message);
        }
        if (news.yield) {
            give_way(node);
        }
        if (news.stop && !stopping) {
            stopping = true;
            node_step(node, (struct peer_event){.kind = PEER_STOP});
        }
        node_expire_leases(node, awake_clock_read(&node->clock));
        node_pursue_recap(node);
        node_check_parked(node);
        if (!node->broken && !node->folder_lost) {
            publish(node);
        }
        thread_wait_ms(&node->wake_steward, &node->lock, node->closing || node->over ? 0 : POLL_MS);
    }
    /* `roundel stop` and `wait` go by the folder's lock, however long the program takes. */
    if (!node->closing && !node->observer) {
        cut_off(node);
        pthread_mutex_unlock(&node->lock);
        wind_down(node);
        pthread_mutex_lock(&node->lock);
        node_set_ended(node);
    }
    pthread_mutex_unlock(&node->lock);
    return NULL;
}

static void review_record(void *node)
{
    node_review_record(node);
}

enum status peer_node_start(struct peer_node *node, struct error *err)
{
    static void *(*const mains[THREAD_COUNT])(void *) = {node_scout_main, timer_main, steward_main};
    TRY(journal_open(node->dir, &(struct logger){notices_log, &node->notices}, &node->journal,
                     err));
    node->watch = watch_open(node->dir);
    TRY(pool_create(1, &node->janitor, err));
    TRY(pool_create(1, &node->saver, err));
    TRY(pool_create(1, &node->fetcher, err));
    TRY(pool_create(WORKERS, &node->workers, err));
    node->first_chore = (struct chore){.run = review_record, .context = node};
    pool_add(node->saver, &node->first_chore);

    pthread_mutex_lock(&node->lock);
    node->started = true;
    node_step(node, (struct peer_event){.kind = PEER_TICK});
    node_enforce_bars(node);
    pthread_mutex_unlock(&node->lock);

    if (node->server != NULL) {
        struct server_options options = {.invite = node->invite,
                                         .welcome = "{}",
                                         .service = node_service(node),
                                         .logger = {node_log, node}};
        TRY(server_start(node->server, &options, err));
    }
    for (size_t i = node->scout != NULL ? THREAD_SCOUT : THREAD_TIMER; i < THREAD_COUNT; i++) {
        TRY(thread_start(&node->threads[i].thread, mains[i], node, err));
        node->threads[i].running = true;
    }
    return STATUS_OK;
}

void node_release_program(const struct peer_node *node)
{
    if (node->observed && node->started) {
        folder_set_released(node->dir, true);
    }
}

void peer_node_close(struct peer_node *node)
{
    if (node == NULL) {
        return;
    }
    pthread_mutex_lock(&node->lock);
    bool was_closing = node->closing;
    if (!was_closing) {
        cut_off(node);
    }
    pthread_mutex_unlock(&node->lock);
    if (node->threads[THREAD_STEWARD].running) {
        pthread_join(node->threads[THREAD_STEWARD].thread, NULL);
    }
    if (!was_closing) {
        wind_down(node);
    }
    node_release_program(node);
    for (size_t i = 0; i < LIMIT_PEERS; i++) {
        free(node->contacts[i]);
    }
    peer_destroy(node->core);
    offered_release(node->offer);
    global_model_clear(&node->model);
    votes_release(&node->votes);
    swarm_terms_clear(&node->terms);
    arena_clear(&node->arena);
    notices_clear(&node->notices);
    json_decref(node->recap.request);
    json_decref(node->recap.piece);
    json_decref(node->bars);
    free(node->answer);
    free(node);
}

void peer_node_record_output(struct peer_node *node, const char *name, const char *line)
{
    node_log_quietly(node, LOG_INFO, name, line);
}

void peer_node_leave(struct peer_node *node, enum run_state state, const char *reason)
{
    pthread_mutex_lock(&node->lock);
    node_leave(node, state, reason);
    pthread_mutex_unlock(&node->lock);
}

struct notice *peer_node_next_notice(struct peer_node *node, int64_t timeout_ms)
{
    return notices_take(&node->notices, timeout_ms);
}

void peer_node_status(struct peer_node *node, struct hub_status *out)
{
    pthread_mutex_lock(&node->lock);
    *out = (struct hub_status){.ended = node->ended, .state = node->end_state};
    if (node->votes.decided != NULL) {
        const struct checkpoint *run = &node->votes.decided->run;
        out->has_model = run->started;
        out->committed = run->round;
        out->standing = run->standing;
    }
    const char *why = node->end_reason.message;
    if (!node->ended && !node->broken) {
        const struct outlook *outlook = peer_outlook(node->core);
        out->open_round = outlook->open_round;
        out->asked = outlook->asked;
        out->answered = outlook->answered;
        why = outlook->why != NULL ? outlook->why : "";
    }
    text_clean(out->why, sizeof out->why, why);
    pthread_mutex_unlock(&node->lock);
}
