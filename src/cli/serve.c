#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/job_args.h"
#include "cli/progress.h"

/* The name that sites dial often belongs to a router, not to any interface of this machine. */
static enum status choose_endpoint(const struct args *args, const struct job *job,
                                   struct endpoint *out, struct error *err)
{
    if (args_option(args, "--listen") != NULL) {
        return endpoint_parse_for("--listen", args_option(args, "--listen"), out, err);
    }
    if (args_option(args, "--plain") != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "--plain has no encryption, so it needs --listen with an address that only the "
                    "proxy reaches, such as 127.0.0.1:8080");
    }
    *out = job->endpoint;
    if (!endpoint_is_loopback(out)) {
        out->host[0] = '\0';
    }
    return STATUS_OK;
}

static enum status choose_ways(const struct args *args, struct hub_options *options,
                               struct error *err)
{
    if (address_is_broker(options->job->address)) {
        if (options->plain) {
            return FAIL(err, STATUS_INVALID,
                        "--plain would show the run to the broker in the job's \"address\"; leave "
                        "it out");
        }
        options->broker = options->job->address;
        options->no_port = args_option(args, "--listen") == NULL;
    }
    return options->no_port ? STATUS_OK
                            : choose_endpoint(args, options->job, &options->listen, err);
}

static enum status coordinate(struct hub *hub, const struct hub_options *options,
                              struct progress *progress, struct error *err)
{
    struct endpoint bound = options->listen;
    char text[ENDPOINT_TEXT_SIZE];
    char where[128 + 2 * ENDPOINT_TEXT_SIZE + ADDRESS_SIZE] = "listening on ";
    bound.port = hub_port(hub);
    if (options->broker != NULL) {
        text_append(where, sizeof where, "the broker at %s%s", options->broker,
                    options->no_port ? "" : " and on ");
    }
    if (!options->no_port) {
        text_append(where, sizeof where, "%s", endpoint_describe(&bound, text));
    }
    if (options->prometheus != NULL) {
        bound = *options->prometheus;
        bound.port = hub_prometheus_port(hub);
        text_append(where, sizeof where, "; metrics at http://%s/metrics",
                    endpoint_format(&bound, text));
    }
    TRY(hub_start(hub, err));
    struct host host = host_from_hub(hub);
    progress_introduce(progress, &host, where);
    if (hub_made_folder(hub)) {
        progress_log(
            progress, LOG_INFO, NULL,
            "this run is new, and no earlier invite fits it; make some with `roundel invite`");
    }
    do {
        if (interrupt_pending()) {
            hub_suspend(hub);
        }
        progress_update(progress, 100);
    } while (!progress->status.ended);
    return STATUS_OK;
}

static enum status serve(const struct args *args, struct job *job, const char *dir,
                         struct error *err)
{
    struct hub_options options = {.job = job,
                                  .dir = dir,
                                  .plain = args_option(args, "--plain") != NULL,
                                  .logger = {progress_log, NULL}};
    struct progress progress;
    struct hub *hub;
    struct endpoint prometheus;
    if (job->mode == MODE_SWARM) {
        return FAIL(
            err, STATUS_INVALID,
            "a swarm has no coordinator to serve; make an invite for each peer with "
            "`roundel invite` and start the peers, or try it on this machine with `roundel run`");
    }
    TRY(choose_ways(args, &options, err));
    if (args_option(args, "--prometheus") != NULL) {
        TRY(endpoint_parse_for("--prometheus", args_option(args, "--prometheus"), &prometheus,
                               err));
        options.prometheus = &prometheus;
    }
    prepare_to_coordinate();
    progress_init(&progress, job, dir);
    TRY(hub_open(&options, &hub, err));
    interrupt_watch();
    enum status status = coordinate(hub, &options, &progress, err);
    hub_close(hub);
    if (status == STATUS_OK) {
        status = progress_conclude(&progress, err);
    }
    interrupt_deliver();
    return status;
}

static enum status execute(const struct args *args, struct error *err)
{
    return with_job(args, serve, err);
}

const struct command command_serve = {
    .name = "serve",
    .summary = "Coordinate a run; start it again to resume",
    .operands = {"JOB"},
    .options = {DIR_OPTION,
                SET_OPTION,
                {.name = "--listen",
                 .value = "HOST:PORT",
                 .help = "Where to listen. The default is the port of the job's address, or none "
                         "if that is a broker's."},
                {.name = "--plain", .help = "Speak plain HTTP, behind a proxy that ends TLS."},
                {.name = "--prometheus",
                 .value = "HOST:PORT",
                 .help = "Serve /metrics there, over plain HTTP and to anyone who can reach it."}},
    .description =
        "Waits for the job's sites, runs its rounds, and exits once they have the final model. "
        "Unless the job's address is a loopback one, it listens on every interface. After Ctrl-C, "
        "SIGTERM or a crash the sites wait, and the same command carries on.",
    .example = "roundel serve job.yaml --listen 0.0.0.0:7443",
    .run = execute,
};
