#include "base/thread.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/job_args.h"
#include "cli/progress.h"
#include "sim/simulation.h"
#include "sim/threads.h"
#include "store/folder.h"

enum { UPDATE_EVERY_MS = 100 };

static enum status count_workers(const struct args *args, uint32_t *out, struct error *err)
{
    const char *text = args_option(args, "--workers");
    uint64_t count = thread_processors() < LIMIT_WORKERS ? thread_processors() : LIMIT_WORKERS;
    if (text != NULL && (!text_to_u64(text, &count) || count < 1 || count > LIMIT_WORKERS)) {
        return FAIL(err, STATUS_INVALID, "--workers cannot be \"%.80s\"; use a number from 1 to %d",
                    text, LIMIT_WORKERS);
    }
    *out = (uint32_t)count;
    return STATUS_OK;
}

static enum status hire(const struct args *args, const struct job *job, struct workforce *out,
                        struct error *err)
{
    uint32_t count;
    TRY(count_workers(args, &count, err));
    TRY(simulation_check(job, false, err));
    return threads_create(job, count, out, err);
}

static enum status watch(struct simulation *simulation, const struct host *host,
                         struct progress *progress, struct error *err)
{
    progress_introduce(progress, host, host->where);
    TRY(simulation_start(simulation, err));
    do {
        if (interrupt_pending()) {
            host->calls->suspend(host->self);
        }
        progress_update(progress, UPDATE_EVERY_MS);
    } while (!progress->status.ended);
    return STATUS_OK;
}

static enum status simulate(const struct args *args, struct job *job, const char *dir,
                            struct error *err)
{
    struct progress progress;
    struct simulation_options options = {job, dir, .logger = {progress_log, NULL}};
    struct simulation *simulation;
    prepare_to_coordinate();
    progress_init(&progress, job, dir);
    TRY(hire(args, job, &options.workforce, err));
    TRY(simulation_open(&options, &simulation, err));
    interrupt_watch();
    struct host host = simulation_host(simulation);
    enum status status = watch(simulation, &host, &progress, err);
    if (status == STATUS_OK && simulation_had_bad_input(simulation)) {
        status = FAIL(err, STATUS_INVALID, "%s", progress.status.why);
    }
    simulation_close(simulation);
    if (status == STATUS_OK) {
        status = progress_conclude(&progress, err);
    } else if (host.made_folder) {
        struct error ignored;
        (void)folder_remove(dir, &ignored);
    }
    interrupt_deliver();
    return status;
}

static enum status execute(const struct args *args, struct error *err)
{
    return with_job(args, simulate, err);
}

const struct command command_simulate = {
    .name = "simulate",
    .summary = "Simulate a federation of many clients",
    .operands = {"JOB"},
    .options = {DIR_OPTION,
                SET_OPTION,
                {.name = "--workers",
                 .value = "N",
                 .help = "How many clients train at once. The default is one for each processor."}},
    .description =
        "Plays the job's sites as clients named site-1, site-2 and so on, on a simulated clock. "
        "The "
        "result does not depend on the number of workers. After Ctrl-C or a crash the same command "
        "carries on.",
    .example = "roundel simulate job.yaml --workers 8",
    .run = execute,
};
