#include "base/clock.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/job_args.h"
#include "cli/progress.h"
#include "core/message.h"
#include "node/crew.h"
#include "node/local_swarm.h"
#include "store/folder.h"

enum { PUMP_MS = 20, LAST_WORDS_MS = 3000 };

static void supervise(const struct host *host, struct crew *crew, struct progress *progress)
{
    do {
        if (interrupt_pending()) {
            host->calls->suspend(host->self);
        }
        crew_pump(crew, PUMP_MS);
        progress_update(progress, 0);
    } while (!progress->status.ended);
}

/* A script may have much to do after its last round, so one that has taken the final model gets
 * `give_up`. One that was still training gets `linger` if the run finished, and after a failure
 * nobody is kept. */
static void await_exits(struct crew *crew, struct progress *progress)
{
    const struct rules *rules = &progress->job->rules;
    struct logger logger = {progress_log, progress};
    int64_t began_ms = clock_now_ms();
    int64_t remind_ms = began_ms + FIRST_REMINDER_MS;
    for (struct crew_status status = crew_status(crew); status.running > 0 && !interrupt_pending();
         status = crew_status(crew)) {
        char time[DURATION_TEXT_SIZE];
        int64_t allowed_ms = status.any_released ? rules->give_up_ms : rules->linger_ms;
        bool dropped = progress->status.state == RUN_STOPPED && !status.any_released;
        if (progress->status.state == RUN_FAILED || dropped || allowed_ms < LAST_WORDS_MS) {
            allowed_ms = LAST_WORDS_MS;
        }
        int64_t left_ms = began_ms + allowed_ms - clock_now_ms();
        if (left_ms <= 0) {
            log_write(&logger, LOG_WARNING, status.first_running, "still running%s; ending it",
                      status.running > 1 ? ", as are others" : "");
            return;
        }
        if (clock_now_ms() >= remind_ms) {
            remind_ms += REMINDER_EVERY_MS;
            log_write(&logger, LOG_INFO, NULL,
                      "the run is over; waiting for %s%s to exit, for another %s at most",
                      status.first_running, status.running > 1 ? " and others" : "",
                      duration_format(left_ms, time));
        }
        crew_pump(crew, PUMP_MS);
    }
}

static enum status federate(const struct host *host, const struct crew_options *options,
                            struct progress *progress, struct crew_status *out_last,
                            struct error *err)
{
    struct crew *crew;
    TRY(crew_start(options, host, &crew, err));
    enum status status = host->calls->start(host->self, err);
    if (status == STATUS_OK) {
        progress_introduce(progress, host, host->where);
        supervise(host, crew, progress);
        await_exits(crew, progress);
        crew_dismiss(crew);
        struct crew_status last = crew_status(crew);
        *out_last = (struct crew_status){.failed = last.failed, .bad_input = last.bad_input};
        if (last.failed > 0 && progress->status.state == RUN_FINISHED) {
            log_write(&(struct logger){progress_log, progress}, LOG_WARNING, NULL,
                      "the run finished, but the process of %s%s failed; see `roundel logs %s`",
                      last.first_failed, last.failed > 1 ? " and others" : "", options->dir);
        }
    }
    crew_destroy(crew);
    return status;
}

static enum status open_host(struct job *job, const char *dir, struct host *out, struct error *err)
{
    struct hub *hub;
    if (job->mode == MODE_SWARM) {
        return local_swarm_open(job, dir, out, err);
    }
    struct hub_options options = {
        .job = job, .dir = dir, .listen = {"127.0.0.1", 0}, .logger = {progress_log, NULL}};
    TRY(hub_open(&options, &hub, err));
    *out = host_from_hub(hub);
    return STATUS_OK;
}

static enum status run(const struct args *args, struct job *job, const char *dir, struct error *err)
{
    struct progress progress;
    struct crew_options crew = {job, dir, args_command(args), progress_print_output, &progress};
    struct host host;
    struct crew_status last = {0};
    prepare_to_coordinate();
    progress_init(&progress, job, dir);
    TRY(crew_check(&crew, &(struct logger){0}, err));
    TRY(open_host(job, dir, &host, err));
    interrupt_watch();
    enum status status = federate(&host, &crew, &progress, &last, err);
    bool bad_input = last.bad_input && !progress.status.has_model;
    bool half_made = host.made_folder && (bad_input || status != STATUS_OK);
    host.calls->close(host.self);
    if (bad_input) {
        status = FAIL(err, STATUS_INVALID, "%s", progress.status.why);
    } else if (status == STATUS_OK) {
        status = progress_conclude(&progress, err);
    }
    if (status == STATUS_OK && last.failed == job->rules.sites &&
        progress.status.state == RUN_FINISHED) {
        status = FAIL(err, STATUS_FAILED,
                      "the model is kept, but every site's process failed; see their output above");
    }
    if (half_made) {
        struct error ignored;
        (void)folder_remove(dir, &ignored);
    }
    interrupt_deliver();
    return status;
}

static enum status execute(const struct args *args, struct error *err)
{
    return with_job(args, run, err);
}

const struct command command_run = {
    .name = "run",
    .summary = "Run a whole federation on this machine",
    .operands = {"JOB"},
    .options = {DIR_OPTION, SET_OPTION},
    .takes_command = true,
    .description =
        "Starts a coordinator on a free loopback port, or none for a swarm, and the job's sites, "
        "named site-1, site-2 "
        "and so on. Each is COMMAND with ROUNDEL_INVITE set, or else the built-in trainer. After "
        "Ctrl-C or a crash the same command carries on.",
    .example = "roundel run job.yaml -- python train.py",
    .run = execute,
};
