#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/job_args.h"
#include "node/trainer_site.h"

static void print_line(void *context, enum log_level level, const char *site, const char *line)
{
    (void)context;
    (void)site;
    if (level == LOG_INFO) {
        printf("%s\n", line);
        (void)fflush(stdout);
    } else {
        (void)fprintf(stderr, "%s: %s\n", level == LOG_WARNING ? "warning" : "error", line);
    }
}

static bool keep_waiting(void *context)
{
    (void)context;
    return !interrupt_pending();
}

static enum status insist_on_privacy(struct site *site, const char *text, struct error *err)
{
    char head[DOUBLE_TEXT_SIZE];
    double clip;
    double noise;
    size_t length = strcspn(text, ":");
    text_copy(head, length < sizeof head ? length + 1 : 1, text);
    if (text[length] != ':' || !text_to_double(head, &clip) ||
        !text_to_double(text + length + 1, &noise)) {
        return FAIL(err, STATUS_INVALID,
                    "--privacy \"%.80s\" is not two numbers; write CLIP:NOISE, such as 1.0:1.1",
                    text);
    }
    return site_insist_on_privacy(site, clip, noise, err);
}

static enum status train(struct site *site, const struct args *args, struct error *err)
{
    const struct job *job = site_job(site);
    if (job->network.layer_count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job \"%s\" has no model.layers for the built-in trainer; run its training "
                    "script instead, with ROUNDEL_INVITE=%s",
                    job->name, args_operand(args, 0));
    }
    TRY(site_set_addresses(site, args_option(args, "--listen"), args_option(args, "--advertise"),
                           err));
    const char *privacy = args_option(args, "--privacy");
    if (privacy != NULL) {
        TRY(insist_on_privacy(site, privacy, err));
    }
    struct site_hooks *hooks = site_hooks(site);
    hooks->logger = (struct logger){.write = print_line};
    hooks->keep_waiting = keep_waiting;
    struct site_data data;
    enum status status =
        site_data_load(job, args_option(args, "--data"), args_option(args, "--test"),
                       site_name(site), &hooks->logger, &data, err);
    if (status == STATUS_INVALID && site_index(site) < 0 &&
        strstr(err->message, " data.") != NULL) {
        return FAIL(err, status,
                    "%s. The job's data keys come with the invite and are fixed for the whole run, "
                    "so changing the file is the quicker way",
                    err->message);
    }
    TRY(status);
    interrupt_watch(); /* Until now there was nothing to tidy up, so a signal just ended us. */
    struct site_data offered = data;
    if (privacy != NULL && args_option(args, "--test") == NULL) {
        offered.test = NULL; /* Evaluations have no noise, so the job alone cannot ask for them. */
    }
    status = trainer_site_run(site, &offered, err);
    site_data_clear(&data);
    if (status == STATUS_OK && site_index(site) < 0) {
        log_write(&hooks->logger, LOG_INFO, NULL,
                  "done; use the final model with: roundel predict %s --data PATH", site_dir(site));
    }
    return status;
}

static enum status run_site(const struct args *args, struct error *err)
{
    struct site *site;
    TRY(site_create(args_operand(args, 0), args_option(args, "--dir"), &site, err));
    prepare_to_coordinate(); /* A peer may, and training does not depend on who is reading. */
    enum status status = train(site, args, err);
    clearerr(stdout);
    site_destroy(site);
    interrupt_deliver();
    return status;
}

const struct command command_site = {
    .name = "site",
    .summary = "Take part in a run with the built-in trainer",
    .operands = {"INVITE"},
    .options = {{.name = "--data",
                 .value = "PATH",
                 .help = "The examples to train on: CSV, npz, or IDX files or their folder.",
                 .required = true},
                {.name = "--test",
                 .value = "PATH",
                 .help = "The examples to evaluate on. The default is the job's data.holdout, or "
                         "else a test part stored with the training data."},
                {.name = "--dir",
                 .value = "DIR",
                 .help = "This site's own folder, which gets the final model. The default is "
                         "runs/JOB-SITE."},
                {.name = "--privacy",
                 .value = "CLIP:NOISE",
                 .help =
                     "Whatever the job says, clip each change to the norm CLIP and add noise of "
                     "deviation NOISE times CLIP. Only --test data is then evaluated."},
                {.name = "--listen",
                 .value = "HOST:PORT",
                 .help = "In a swarm, where to listen. The default is a founder's port in the "
                         "job; any other peer then only dials out."},
                {.name = "--advertise",
                 .value = "HOST:PORT",
                 .help = "In a swarm, what the other peers dial. The default is a founder's "
                         "address in the job, or else --listen."}},
    .description =
        "Trains the network of the invite's job on this machine's data until the run "
        "ends. The examples stay here. After Ctrl-C or a crash, the same command carries "
        "on.",
    .example = "roundel site clinic-a.invite --data patients.csv",
    .run = run_site,
};
