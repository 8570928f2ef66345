#include "node/crew_plan.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/site_name.h"
#include "base/thread.h"
#include "node/site_survey.h"

static const char invite_prefix[] = "ROUNDEL_INVITE=";
static const char worker_prefix[] = "ROUNDEL_WORKER=";
static const char no_proxy_prefix[] = "no_proxy=";

static bool is_program(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) && access(path, X_OK) == 0;
}

enum status crew_check_command(const char *name, struct error *err)
{
    bool found = strchr(name, '/') != NULL && is_program(name);
    const char *rest = getenv("PATH") != NULL ? getenv("PATH") : "/bin:/usr/bin";
    while (!found && strchr(name, '/') == NULL && rest != NULL) {
        char path[PATH_MAX] = "";
        size_t length = strcspn(rest, ":");
        text_append(path, sizeof path, "%.*s%s%s", (int)length, rest, length > 0 ? "/" : "", name);
        found = is_program(path);
        rest = rest[length] == ':' ? rest + length + 1 : NULL;
    }
    if (!found && access(name, F_OK) == 0) {
        return FAIL(err, STATUS_INVALID,
                    "cannot start \"%.200s\": it is not executable, or not on PATH; name its "
                    "interpreter, as in `-- python train.py`",
                    name);
    }
    return found
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID,
                      "cannot start \"%.200s\": no such program; give one word for each argument, "
                      "as in `-- python train.py`",
                      name);
}

enum status crew_check(const struct crew_options *options, const struct logger *logger,
                       struct error *err)
{
    const struct job *job = options->job;
    if (job->rules.sites > LIMIT_LOCAL_SITES) {
        return FAIL(err, STATUS_INVALID,
                    "`roundel run` starts at most %d sites, and the job has %u; lower \"sites\"",
                    LIMIT_LOCAL_SITES, job->rules.sites);
    }
    if (job->rules.selector.tags.count > 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job selects by tag, and the sites of `roundel run` have none; remove "
                    "\"selector\", or use `roundel invite --tag` and `roundel serve`");
    }
    if (options->command != NULL) {
        TRY(crew_check_command(options->command[0], err));
    } else if (job->network.layer_count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job has no \"model: {layers: [...]}\" for the built-in trainer; add some, "
                    "or name a program, as in `roundel run JOB -- python train.py`");
    } else if (job->data_path_count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job does not say where the sites' data is; add \"data: {path: ...}\"");
    }
    return site_survey_run(job, options->dir, logger, err);
}

/* A worker is no rank. If it thought so, a library such as Lightning would look for the others. */
static bool is_for_ranks(const char *variable)
{
    static const char *const prefixes[] = {
        worker_prefix,         "OMPI_", "PMIX_", "PMI_", "SLURM_NTASKS", "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (text_starts_with(variable, prefixes[i])) {
            return true;
        }
    }
    return false;
}

/* A proxy that the user needs for the internet cannot reach this machine's loopback. libcurl
 * prefers the lower-case name, and takes "*" only alone. */
static enum status plan_no_proxy(struct crew_plan *plan, struct error *err)
{
    const char *hosts = getenv("no_proxy");
    hosts = hosts != NULL && hosts[0] != '\0' ? hosts : getenv("NO_PROXY");
    hosts = hosts != NULL ? hosts : "";
    const char *ours = hosts[0] == '\0' ? "127.0.0.1" : "127.0.0.1,";
    if (asprintf(&plan->no_proxy_variable, "%s%s%s", no_proxy_prefix,
                 strcmp(hosts, "*") == 0 ? "" : ours, hosts) < 0) {
        plan->no_proxy_variable = NULL;
        return FAIL_MEMORY(err);
    }
    return STATUS_OK;
}

/* Each numerical library starts a thread for every core unless told otherwise, and with several
 * sites on one machine those fight. What the user has set stands. */
static enum status plan_environment(struct crew_plan *plan, uint32_t sites, struct error *err)
{
    static const char *const names[THREAD_VARIABLES] = {
        "OMP_NUM_THREADS",     "MKL_NUM_THREADS",   "OPENBLAS_NUM_THREADS",  "BLIS_NUM_THREADS",
        "NUMEXPR_NUM_THREADS", "RAYON_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"};
    size_t inherited = 0;
    while (environ[inherited] != NULL) {
        inherited++;
    }
    plan->environment = (char **)calloc(inherited + THREAD_VARIABLES + 5, sizeof(char *));
    if (plan->environment == NULL) {
        return FAIL_MEMORY(err);
    }
    char **next = plan->environment;
    bool is_worker = plan->worker_variable[0] != '\0';
    for (size_t i = 0; i < inherited; i++) {
        if (!text_starts_with(environ[i], invite_prefix) &&
            !text_starts_with(environ[i], no_proxy_prefix) &&
            !(is_worker && is_for_ranks(environ[i]))) {
            *next++ = environ[i];
        }
    }
    *next++ = plan->invite_variable;
    *next++ = plan->no_proxy_variable;
    if (is_worker) {
        *next++ = plan->worker_variable;
    }
    if (getenv("PYTHONUNBUFFERED") == NULL) {
        *next++ = "PYTHONUNBUFFERED=1";
    }
    unsigned share = thread_processors() > sites ? thread_processors() / sites : 1;
    for (size_t i = 0; getenv(names[0]) == NULL && i < THREAD_VARIABLES; i++) {
        if (getenv(names[i]) == NULL) {
            text_append(plan->thread_variables[i], sizeof plan->thread_variables[i], "%s=%u",
                        names[i], share);
            *next++ = plan->thread_variables[i];
        }
    }
    return STATUS_OK;
}

static enum status plan_trainer(struct crew_plan *plan, const struct job *job, uint32_t index,
                                struct error *err)
{
    if (readlink("/proc/self/exe", plan->program, sizeof plan->program - 1) < 0) {
        return FAIL_ERRNO(err, "cannot find the roundel command through /proc/self/exe");
    }
    char **next = plan->trainer_argv;
    *next++ = plan->program;
    *next++ = "site";
    *next++ = plan->invite_variable + strlen(invite_prefix);
    *next++ = "--data";
    *next++ = job->data_paths[job->data_path_count > 1 ? index : 0];
    /* Beside a holdout, the test set is only for a simulation's central evaluator. */
    if (job->test_path_count > 0 && job->data.holdout == 0) {
        *next++ = "--test";
        *next = job->test_paths[job->test_path_count > 1 ? index : 0];
    }
    plan->argv = plan->trainer_argv;
    return STATUS_OK;
}

enum status crew_plan_init(struct crew_plan *plan, const struct crew_options *options,
                           const struct host *host, uint32_t index, struct error *err)
{
    char invite[PATH_MAX];
    *plan = (struct crew_plan){.argv = options->command};
    site_name_of(index, plan->name);
    TRY(host->calls->invite(host->self, plan->name, index, invite, err));
    (void)snprintf(plan->invite_variable, sizeof plan->invite_variable, "%s%s", invite_prefix,
                   invite);
    TRY(plan_no_proxy(plan, err));
    TRY(plan_environment(plan, options->job->rules.sites, err));
    return options->command != NULL ? STATUS_OK : plan_trainer(plan, options->job, index, err);
}

/* One thread each, however few the workers: sums in several threads would give other bytes. */
enum status crew_plan_worker(struct crew_plan *plan, const char *address, uint32_t number,
                             struct error *err)
{
    *plan = (struct crew_plan){0};
    text_append(plan->invite_variable, sizeof plan->invite_variable, "%s%s", invite_prefix,
                address);
    text_append(plan->worker_variable, sizeof plan->worker_variable, "%s%u", worker_prefix, number);
    TRY(plan_no_proxy(plan, err));
    return plan_environment(plan, UINT32_MAX, err);
}

void crew_plan_clear(struct crew_plan *plan)
{
    free((void *)plan->environment);
    free(plan->no_proxy_variable);
}
