#include "sim/player.h"

#include "node/trainer_site.h"

enum { LOOK_EVERY_MS = 60000 };

/* Stands between a feed and the built-in trainer, and gives that each client's examples. */
struct player {
    const struct site_pool *pool;
    const struct site_feed *feed;
    struct site_data shown; /* To the trainer; borrowed from those below. */
    struct site_data own;
    struct dataset slice;
    bool busy;
    bool client_failed;
};

static void player_hand_in(void *context, const struct client_result *result)
{
    struct player *player = context;
    player->busy = false;
    player->client_failed = result->answer == ANSWER_FAILED;
    player->feed->hand_in(player->feed->context, result);
}

static enum status show_examples(struct player *player, const struct client_task *task,
                                 struct error *err)
{
    site_data_clear(&player->own);
    if (task->client == NO_CLIENT) {
        player->slice = dataset_slice(site_pool_whole(player->pool)->test,
                                      (size_t)task->slice * CENTRAL_SLICE, CENTRAL_SLICE);
        player->shown.test = &player->slice;
        return STATUS_OK;
    }
    TRY(site_pool_load(player->pool, task->client, &player->own, err));
    player->shown = player->own;
    return STATUS_OK;
}

static enum status player_next(void *context, const struct client_task **out, struct error *err)
{
    struct player *player = context;
    for (;;) {
        TRY(player->feed->next(player->feed->context, out, err));
        enum client_duty duty = (*out)->duty;
        player->busy = duty != CLIENT_END;
        if (duty != CLIENT_TRAIN && duty != CLIENT_EVALUATE) {
            return STATUS_OK;
        }
        TRY(show_examples(player, *out, err));
        const struct dataset *data =
            duty == CLIENT_TRAIN ? player->shown.train : player->shown.test;
        if (data != NULL && data->count > 0) {
            return STATUS_OK;
        }
        player_hand_in(player, &(struct client_result){.answer = ANSWER_SKIPPED});
    }
}

static bool player_is_wanted(void *context)
{
    const struct player *player = context;
    return player->feed->is_wanted(player->feed->context);
}

/* A site that has failed is of no more use, so the next client gets a new one. */
enum status player_run(const struct job *job, const struct site_pool *pool,
                       const struct site_feed *feed, struct error *err)
{
    struct player player = {.pool = pool, .feed = feed};
    struct site_feed own = {player_next, player_hand_in, player_is_wanted, &player, feed->arena};
    enum status status;
    do {
        struct site *site = NULL;
        player.client_failed = false;
        player.shown = *site_pool_whole(pool);
        if (job->data.holdout > 0) {
            player.shown.test = player.shown.train; /* So that it offers to evaluate. */
        }
        status = site_create_fed(job, NULL, &own, &site, err);
        if (status == STATUS_OK) {
            status = trainer_site_run(site, &player.shown, err);
        }
        site_destroy(site);
    } while (status != STATUS_OK && player.client_failed && !player.busy);
    site_data_clear(&player.own);
    return status;
}

struct worker {
    struct desk *desk;
    const struct client_task *task; /* While it owes a result. */
};

static enum status worker_next(void *context, const struct client_task **out, struct error *err)
{
    (void)err;
    struct worker *worker = context;
    do {
        *out = desk_take(worker->desk, LOOK_EVERY_MS);
    } while (*out == NULL);
    worker->task = (*out)->duty != CLIENT_END ? *out : NULL;
    return STATUS_OK;
}

static void worker_hand_in(void *context, const struct client_result *result)
{
    struct worker *worker = context;
    desk_hand_in(worker->desk, worker->task, result);
    worker->task = NULL;
}

static bool worker_is_wanted(void *context)
{
    const struct worker *worker = context;
    return desk_wants(worker->task);
}

void player_run_at_desk(const struct job *job, const struct site_pool *pool, struct desk *desk)
{
    struct worker worker = {.desk = desk};
    struct site_feed feed = {worker_next, worker_hand_in, worker_is_wanted, &worker,
                             desk_arena(desk)};
    struct error err;
    enum status status = player_run(job, pool, &feed, &err);
    if (status != STATUS_OK) {
        desk_abort(desk, status, err.message);
    }
    if (worker.task != NULL) {
        worker_hand_in(&worker,
                       &(struct client_result){.answer = ANSWER_FAILED, .reason = err.message});
    }
}
