#include "sim/staff.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "sim/player.h"
#include "sim/remote.h"
#include "sim/script.h"

enum { LOOK_EVERY_MS = 100 };

/* A thread that is a worker, looks after one, or stands in for one of another rank. */
struct member {
    struct staff *staff;
    uint32_t number; /* The worker's, in the whole run. */
    pthread_t thread;
    struct counter counter;
    bool busy;
    int64_t looked_ms;
};

struct staff {
    struct staff_options options;
    struct office office;
    struct script *script;
    const struct site_pool *pool;
    uint32_t rank;
    uint32_t running;
    struct member members[];
};

static enum status trainer_next(void *context, const struct client_task **out, struct error *err)
{
    (void)err;
    struct member *member = context;
    do {
        *out = member->counter.calls->take(member->counter.self, LOOK_EVERY_MS);
    } while (*out == NULL);
    member->busy = (*out)->duty != CLIENT_END;
    member->looked_ms = clock_now_ms();
    return STATUS_OK;
}

static void trainer_hand_in(void *context, const struct client_result *result)
{
    struct member *member = context;
    member->counter.calls->hand_in(member->counter.self, result);
    member->busy = false;
}

/* The trainer asks at every step. */
static bool trainer_is_wanted(void *context)
{
    struct member *member = context;
    if (clock_now_ms() - member->looked_ms < LOOK_EVERY_MS) {
        return true;
    }
    bool wanted = member->counter.calls->terms(member->counter.self).wanted != 0;
    member->looked_ms = wanted ? clock_now_ms() : member->looked_ms;
    return wanted;
}

static void work(struct member *member)
{
    const struct staff *staff = member->staff;
    const struct counter *counter = &member->counter;
    if (staff->script != NULL) {
        script_play(staff->script, member->number, counter);
        return;
    }
    struct site_feed feed = {trainer_next, trainer_hand_in, trainer_is_wanted, member,
                             counter->arena};
    struct error err;
    enum status status = player_run(staff->options.job, staff->pool, &feed, &err);
    if (status != STATUS_OK) {
        counter->calls->abort(counter->self, status, err.message);
    }
    if (member->busy) {
        trainer_hand_in(member,
                        &(struct client_result){.answer = ANSWER_FAILED, .reason = err.message});
    }
}

static void *member_main(void *context)
{
    struct member *member = context;
    struct staff *staff = member->staff;
    const struct ranks *ranks = staff->options.ranks;
    uint32_t rank = member->number / staff->options.count;
    uint32_t worker = member->number % staff->options.count;
    struct local_counter local = {.office = &staff->office};
    if (ranks == NULL && staff->script == NULL) {
        player_run_at_desk(staff->options.job, staff->pool, staff->office.desk);
    } else if (staff->rank > 0) {
        struct remote_counter remote = {.route = ranks_route(ranks, 0, worker)};
        member->counter = remote_open(&remote);
        work(member);
        remote_close(&remote);
    } else if (rank > 0) {
        struct route route = ranks_route(ranks, rank, worker);
        member->counter = counter_at_desk(&local);
        remote_stand_in(&route, &member->counter);
    } else {
        member->counter = counter_at_desk(&local);
        work(member);
    }
    member->counter = (struct counter){0};
    return NULL;
}

static uint32_t count_ranks(const struct staff_options *options)
{
    return options->ranks != NULL ? mpi_size(ranks_mpi(options->ranks)) : 1;
}

uint64_t staff_size(const struct staff_options *options)
{
    return (uint64_t)options->count * count_ranks(options);
}

static enum status start_members(struct staff *staff, uint32_t count, struct error *err)
{
    for (; staff->running < count; staff->running++) {
        struct member *member = &staff->members[staff->running];
        *member = (struct member){staff, .number = staff->rank * count + staff->running};
        enum status status = thread_start(&member->thread, member_main, member, err);
        if (status != STATUS_OK && staff->options.ranks != NULL) {
            mpi_break_off(ranks_mpi(staff->options.ranks), err->message);
        }
        TRY(status);
    }
    return STATUS_OK;
}

static enum status start(void *self, struct desk *desk, const struct site_pool *pool,
                         struct error *err)
{
    struct staff *staff = self;
    const struct staff_options *options = &staff->options;
    staff->office.desk = desk;
    staff->pool = pool;
    if (options->ranks != NULL) {
        TRY(ranks_muster(options->ranks, &(struct offer){options->count, pool}, err));
    }
    return start_members(staff, (uint32_t)staff_size(options), err);
}

static void close_staff(void *self)
{
    struct staff *staff = self;
    const struct staff_options *options = &staff->options;
    /* A launcher kills a moment after it has signalled, so nobody is waited for. */
    if (options->ranks != NULL && options->terminal.is_interrupted()) {
        mpi_break_off(ranks_mpi(options->ranks), "rank 0 was interrupted");
    }
    for (uint32_t i = 0; i < staff->running; i++) {
        pthread_join(staff->members[i].thread, NULL);
    }
    script_destroy(staff->script);
    free(staff);
}

static enum status open_staff(const struct staff_options *options, uint32_t count,
                              struct staff **out, struct error *err)
{
    struct staff *staff = calloc(1, sizeof *staff + count * sizeof *staff->members);
    enum status status = staff != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK && options->command != NULL) {
        status = script_create(options->job, options->command, &staff->script, err);
    }
    if (status != STATUS_OK) {
        free(staff);
        return status;
    }
    staff->options = *options;
    *out = staff;
    return STATUS_OK;
}

enum status staff_create(const struct staff_options *options, struct workforce *out,
                         struct error *err)
{
    bool scripted = options->command != NULL;
    uint64_t count = staff_size(options);
    struct staff *staff;
    if (count > LIMIT_WORKERS) {
        return FAIL(err, STATUS_INVALID,
                    "%u ranks have %llu workers, and the limit is %d; use fewer ranks or --workers",
                    count_ranks(options), (unsigned long long)count, LIMIT_WORKERS);
    }
    TRY(open_staff(options, (uint32_t)count, &staff, err));
    staff->office.terminal = options->terminal;
    watchdog_init(&staff->office.watchdog, options->job, options->watchdog_ms);
    *out = (struct workforce){start, close_staff, staff, .scripted = scripted};
    const char *plural = scripted ? "es" : "s";
    text_append(out->where, sizeof out->where, "%u %s%s", (unsigned)count,
                scripted ? "process" : "thread", count == 1 ? "" : plural);
    if (options->ranks != NULL) {
        text_append(out->where, sizeof out->where, " in %u ranks", count_ranks(options));
    }
    return STATUS_OK;
}

enum status staff_serve(const struct staff_options *options, struct error *err)
{
    struct mpi *mpi = ranks_mpi(options->ranks);
    struct staff *staff = NULL;
    struct site_pool *pool = NULL;
    bool begin = false;
    enum status status = open_staff(options, options->count, &staff, err);
    if (status == STATUS_OK && options->command == NULL) {
        status = site_pool_create(options->job, &(struct logger){0}, &pool, err);
    }
    status =
        ranks_report(options->ranks, &(struct offer){options->count, pool}, status, &begin, err);
    if (staff != NULL) {
        staff->pool = pool;
        staff->rank = mpi_rank(mpi);
        status = status == STATUS_OK && begin ? start_members(staff, options->count, err) : status;
        close_staff(staff);
    }
    site_pool_destroy(pool);
    return status == STATUS_OK ? mpi_check(mpi, err) : status;
}
