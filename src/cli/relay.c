#include "node/relay.h"

#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/job_args.h"
#include "cli/progress.h"

static enum status read_options(const struct args *args, struct relay_options *options,
                                struct endpoint *listen, struct error *err)
{
    uint64_t sites;
    *options = (struct relay_options){.invite_path = args_operand(args, 0),
                                      .dir = args_option(args, "--dir")};
    if (!text_to_u64(args_option(args, "--sites"), &sites) || sites == 0 ||
        sites > LIMIT_BELOW_RELAY) {
        return FAIL(err, STATUS_INVALID, "--sites takes a number from 1 to %d, not \"%.80s\"",
                    LIMIT_BELOW_RELAY, args_option(args, "--sites"));
    }
    options->sites = (uint32_t)sites;
    if (args_option(args, "--listen") == NULL) {
        return STATUS_OK;
    }
    options->listen = listen;
    return endpoint_parse_for("--listen", args_option(args, "--listen"), listen, err);
}

static enum status attend(struct relay *relay, struct progress *progress, struct error *err)
{
    struct endpoint bound = relay_endpoint(relay);
    char text[ENDPOINT_TEXT_SIZE];
    char where[64 + ENDPOINT_TEXT_SIZE] = "relaying on ";
    text_append(where, sizeof where, "%s", endpoint_describe(&bound, text));
    TRY(relay_start(relay, err));
    struct host host = host_from_hub(relay_hub(relay));
    progress_introduce(progress, &host, where);
    do {
        if (interrupt_pending()) {
            hub_suspend(relay_hub(relay));
        }
        progress->job = relay_job(relay);
        progress_update(progress, 100);
    } while (!progress->status.ended);
    return progress_conclude(progress, err);
}

static enum status execute(const struct args *args, struct error *err)
{
    struct relay_options options;
    struct endpoint listen;
    struct relay *relay;
    struct progress progress;
    TRY(read_options(args, &options, &listen, err));
    prepare_to_coordinate();
    TRY(relay_open(&options, &relay, err));
    progress_init(&progress, relay_job(relay), relay_dir(relay));
    progress.relays = true;
    interrupt_watch();
    enum status status = attend(relay, &progress, err);
    relay_close(relay);
    interrupt_deliver();
    return status;
}

const struct command command_relay = {
    .name = "relay",
    .summary = "Stand between a coordinator and some of its sites",
    .operands = {"INVITE"},
    .options = {{.name = "--sites",
                 .value = "N",
                 .help = "How many sites must be present below before it takes part.",
                 .required = true},
                {.name = "--dir",
                 .value = "DIR",
                 .help = "The relay's own folder. The default is runs/JOB-RELAY."},
                {.name = "--listen",
                 .value = "HOST:PORT",
                 .help = "Where its sites reach it. The default is port 7444."}},
    .description =
        "Is a coordinator to the sites that were invited with --via, and one site to the "
        "coordinator above, to which it sends the sum of their updates. INVITE comes from `roundel "
        "invite --relay`. After Ctrl-C, SIGTERM or a crash its sites wait, and the same command "
        "carries on.",
    .example = "roundel relay north.invite --sites 3 --listen 0.0.0.0:7444",
    .run = execute,
};
