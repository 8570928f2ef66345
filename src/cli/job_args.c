#include "cli/job_args.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "cli/progress.h"

static void show_caution(const struct job *job)
{
    if (job->caution.message[0] != '\0') {
        progress_log(NULL, LOG_WARNING, NULL, job->caution.message);
    }
}

/* For a file that is no job: its name may say more than the line at which the YAML broke. */
static void explain_mix_up(const char *path, struct error *err)
{
    const char *ending = strrchr(path, '.');
    if (ending != NULL && strcmp(ending, ".py") == 0) {
        error_format(err,
                     "%s is a script, not a job; name the job first, as in `roundel run job.yaml "
                     "-- python %s`",
                     path, path);
    } else if (ending != NULL && strcmp(ending, ".invite") == 0) {
        error_format(err,
                     "%s is an invite, not a job; give it to your script in ROUNDEL_INVITE, or to "
                     "`roundel site`",
                     path);
    }
}

enum status job_from_args(const struct args *args, struct job **out, struct error *err)
{
    size_t count = 0;
    while (args_option_at(args, "--set", count) != NULL) {
        count++;
    }
    const char **changes = (const char **)calloc(count + 1, sizeof *changes);
    if (changes == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        changes[i] = args_option_at(args, "--set", i);
    }
    enum status status = job_read(args_operand(args, 0), changes, out, err);
    free((void *)changes);
    if (status == STATUS_INVALID) {
        explain_mix_up(args_operand(args, 0), err);
    }
    TRY(status);
    show_caution(*out);
    return STATUS_OK;
}

enum status with_job(const struct args *args,
                     enum status (*body)(const struct args *args, struct job *job, const char *dir,
                                         struct error *err),
                     struct error *err)
{
    struct job *job;
    TRY(job_from_args(args, &job, err));
    char usual[8 + NAME_SIZE] = "runs/";
    text_append(usual, sizeof usual, "%s", job->name);
    const char *dir = args_option(args, "--dir");
    enum status status = body(args, job, dir != NULL ? dir : usual, err);
    job_destroy(job);
    return status;
}

void prepare_to_coordinate(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    (void)signal(SIGPIPE, SIG_IGN);
}
