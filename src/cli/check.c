#include <stdio.h>

#include "cli/commands.h"
#include "cli/job_args.h"
#include "cli/progress.h"
#include "job/combinations.h"
#include "node/own_code.h"
#include "node/run_setup.h"
#include "node/site_survey.h"
#include "policy/accountant.h"

static enum status check_files(const struct job *job, struct error *err)
{
    struct logger logger = {progress_log, NULL};
    struct own_code *code;
    struct blob *model;
    TRY(own_code_open(job, &logger, &code, err));
    own_code_close(code);
    TRY(run_open_model_file(job, &model, err));
    blob_release(model);
    struct devices *devices;
    TRY(devices_create(&job->simulation.devices, job->rules.seed, &logger, &devices, err));
    devices_destroy(devices);
    return site_survey_run(job, NULL, &logger, err);
}

static void describe_swarm(const struct job *job)
{
    if (job->founder_count == 0) {
        printf("it is a swarm without \"swarm.peers\", which only `roundel run` can start\n");
    } else {
        printf("it is a swarm, founded by");
        for (size_t i = 0; i < job->founder_count; i++) {
            char address[ENDPOINT_TEXT_SIZE];
            printf("%s %s at %s", i > 0 ? "," : "", job->founders[i].name,
                   endpoint_format(&job->founders[i].endpoint, address));
        }
        printf("\n");
    }
    uint32_t voters = job->rules.sites < LIMIT_VOTERS ? job->rules.sites : LIMIT_VOTERS;
    uint32_t spare = (voters - 1) / 2;
    if (spare == 0) {
        printf("with fewer than 3 voters, it waits for any one that dies\n");
    } else {
        printf("if %u peers can be dialled, they vote, and %u of them may die at once\n", voters,
               spare);
    }
}

static void describe_privacy(const struct rules *rules)
{
    const struct privacy_rule *rule = &rules->privacy;
    struct accountant accountant;
    if (rule->clip > 0) {
        accountant_init(&accountant, rule->sampling, rule->noise, rule->delta);
        uint32_t rounds = rule->budget > 0
                              ? accountant_rounds_within(&accountant, rule->budget, rules->rounds)
                              : rules->rounds;
        printf("central privacy: epsilon %.4g at delta %g after round %u%s\n",
               accountant_epsilon(&accountant, rounds), rule->delta, rounds,
               rounds < rules->rounds ? ", where the budget ends the run" : "");
    }
    if (rule->local.clip > 0) {
        /* The coordinator knows who sent what, so another update may lie two clips away. */
        accountant_init(&accountant, 1, rule->local.noise / 2, rule->clip > 0 ? rule->delta : 1e-5);
        printf("local privacy: epsilon %.4g at delta %g for a site that sends %u update%s\n",
               accountant_epsilon(&accountant, rules->rounds), accountant.delta, rules->rounds,
               rules->rounds == 1 ? "" : "s");
    }
}

static enum status execute(const struct args *args, struct error *err)
{
    struct job *job;
    TRY(job_from_args(args, &job, err));
    enum status status = check_files(job, err);
    if (status == STATUS_OK) {
        const struct rules *rules = &job->rules;
        struct error relays;
        const char *strategy =
            rules->own_strategy ? job->own_strategy.label : job->method.strategy->name;
        char shown[256];
        text_clean(shown, sizeof shown, rules->async.buffer > 0 ? "FedBuff" : strategy);
        printf("%s is valid: %u round%s of %s with %u site%s\n", job->name, rules->rounds,
               rules->rounds == 1 ? "" : "s", shown, rules->sites, rules->sites == 1 ? "" : "s");
        describe_privacy(rules);
        if (job->mode == MODE_SWARM) {
            describe_swarm(job);
        } else if (job_check_combinations(job, true, &relays) != STATUS_OK) {
            printf("it takes no relay: %s\n", relays.message);
        }
    }
    job_destroy(job);
    return status;
}

const struct command command_check = {
    .name = "check",
    .summary = "Validate a job and the files that it names",
    .operands = {"JOB"},
    .options = {SET_OPTION},
    .description = "Reads the job, its model file and its data, and changes nothing. Loads any "
                   "strategy or selector in Python, which runs that file.",
    .example = "roundel check job.yaml",
    .run = execute,
};
