#include "base/clock.h"
#include "base/thread.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/job_args.h"
#include "cli/progress.h"
#include "sim/simulation.h"
#include "sim/staff.h"
#include "store/folder.h"

enum { UPDATE_EVERY_MS = 50 };

/* The terminal, which the threads that look after scripts share with this one. */
struct screen {
    pthread_mutex_t mutex;
    struct progress progress;
    atomic_uint last_failures;
};

static void print_output(void *context, const char *name, bool is_error, const char *line)
{
    struct screen *screen = context;
    pthread_mutex_lock(&screen->mutex);
    progress_print_output(&screen->progress, name, is_error, line);
    pthread_mutex_unlock(&screen->mutex);
}

static enum status read_workers(const struct args *args, uint32_t *out, struct error *err)
{
    const char *text = args_option(args, "--workers");
    uint64_t count = 0;
    if (text != NULL && (!text_to_u64(text, &count) || count < 1 || count > LIMIT_WORKERS)) {
        return FAIL(err, STATUS_INVALID, "--workers cannot be \"%.80s\"; use a number from 1 to %d",
                    text, LIMIT_WORKERS);
    }
    *out = (uint32_t)count;
    return STATUS_OK;
}

static uint32_t usual_workers(const struct staff_options *options)
{
    const struct job *job = options->job;
    uint32_t count = thread_processors() < LIMIT_WORKERS ? thread_processors() : LIMIT_WORKERS;
    if (options->ranks != NULL) {
        return 1;
    }
    /* Each process costs a model, and more could find no work. */
    return options->command != NULL && count > job->rules.sites ? job->rules.sites : count;
}

static enum status read_watchdog(const struct args *args, int64_t *out_ms, struct error *err)
{
    const char *text = args_option(args, "--watchdog");
    if (text != NULL && args_command(args) == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "--watchdog is for scripts, and the built-in trainer needs none; leave it out");
    }
    if (text != NULL && (!duration_parse(text, out_ms) || *out_ms == 0)) {
        return FAIL(err, STATUS_INVALID,
                    "--watchdog cannot be \"%.80s\"; use a duration, such as 30s or 10m", text);
    }
    return STATUS_OK;
}

static enum status watch(struct simulation *simulation, const struct host *host,
                         const struct ranks *ranks, struct screen *screen, struct error *err)
{
    struct progress *progress = &screen->progress;
    progress_introduce(progress, host, host->where);
    TRY(simulation_start(simulation, err));
    do {
        if (interrupt_pending() && ranks != NULL) {
            mpi_break_off(
                ranks_mpi(ranks),
                "the launcher has ended the ranks: one of them is lost, or the job was cancelled");
        } else if (interrupt_pending()) {
            host->calls->suspend(host->self);
        }
        clock_sleep_ms(UPDATE_EVERY_MS);
        pthread_mutex_lock(&screen->mutex);
        progress_update(progress, 0);
        pthread_mutex_unlock(&screen->mutex);
    } while (!progress->status.ended);
    return STATUS_OK;
}

static enum status lead(struct job *job, const char *dir, const struct staff_options *staff,
                        struct screen *screen, struct error *err)
{
    struct progress *progress = &screen->progress;
    struct simulation_options options = {job, dir, .logger = {progress_log, NULL}};
    struct simulation *simulation;
    progress_init(progress, job, dir);
    /* mpirun gives a rank a terminal even if its own output is a file. */
    progress->terminal = progress->terminal && staff->ranks == NULL;
    TRY(staff_create(staff, &options.workforce, err));
    TRY(simulation_open(&options, &simulation, err));
    interrupt_watch();
    struct host host = simulation_host(simulation);
    enum status status = watch(simulation, &host, staff->ranks, screen, err);
    if (status == STATUS_OK && simulation_had_bad_input(simulation)) {
        status = FAIL(err, STATUS_INVALID, "%s", progress->status.why);
    }
    simulation_close(simulation);
    if (status == STATUS_OK) {
        status = progress_conclude(progress, err);
    } else if (host.made_folder) {
        struct error ignored;
        (void)folder_remove(dir, &ignored);
    }
    if (status == STATUS_OK && progress->status.state == RUN_FINISHED &&
        screen->last_failures == staff_size(staff)) {
        return FAIL(err, STATUS_FAILED,
                    "the model is kept, but every worker's process failed; see their output above");
    }
    return status;
}

static enum status simulate(const struct args *args, struct job *job, const char *dir,
                            struct error *err)
{
    struct screen screen = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    struct staff_options staff = {
        job, args_command(args),
        .terminal = {print_output, interrupt_pending, &screen, &screen.last_failures}};
    prepare_to_coordinate();
    TRY(read_workers(args, &staff.count, err));
    TRY(read_watchdog(args, &staff.watchdog_ms, err));
    TRY(simulation_check(job, staff.command != NULL, err));
    TRY(ranks_open(job, staff.command != NULL, &staff.ranks, err));
    staff.count = staff.count > 0 ? staff.count : usual_workers(&staff);
    enum status status = staff.ranks != NULL && mpi_rank(ranks_mpi(staff.ranks)) > 0
                             ? staff_serve(&staff, err)
                             : lead(job, dir, &staff, &screen, err);
    ranks_close(staff.ranks);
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
                 .help = "How many clients train at once. The default is one for each processor. "
                         "Under mpirun it is for each rank, by default one."},
                {.name = "--watchdog",
                 .value = "DURATION",
                 .help = "How long COMMAND may take over one client, in real time. The default "
                         "follows the other clients' times."}},
    .takes_command = true,
    .description =
        "Plays the job's sites as clients named site-1, site-2 and so on, on a simulated clock. "
        "Each worker is COMMAND, which plays many clients in turn, or else the built-in trainer. "
        "The result does not depend on the number of workers. After Ctrl-C or a crash the same "
        "command "
        "carries on.",
    .example = "roundel simulate job.yaml --workers 8 -- python train.py",
    .run = execute,
};
