#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "ui/dashboard.h"

#define USUAL_ADDRESS "127.0.0.1:7480"

enum { LOOK_MS = 100 };

static enum status check_root(const char *root, struct error *err)
{
    struct stat info;
    if (stat(root, &info) != 0) {
        return FAIL_ERRNO(err, "cannot look for runs in %s", root);
    }
    return S_ISDIR(info.st_mode)
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID, "%s is not a folder; name a run, or a folder of runs",
                      root);
}

static enum status show(const struct endpoint *listen, const char *const *roots, size_t count,
                        struct error *err)
{
    struct dashboard *dashboard;
    (void)signal(SIGPIPE, SIG_IGN);
    TRY(dashboard_open(listen, roots, count, &dashboard, err));
    interrupt_watch();
    printf("%s\n", dashboard_url(dashboard));
    (void)fflush(stdout);
    enum status status = output_check(err);
    if (status == STATUS_OK) {
        size_t runs = dashboard_survey(dashboard);
        (void)fprintf(stderr, "Showing %zu run%s so far. Press Ctrl-C to stop.\n", runs,
                      runs == 1 ? "" : "s");
        if (!endpoint_is_loopback(listen)) {
            (void)fprintf(stderr, "Whoever has that address can read them, and it is not "
                                  "encrypted. On an untrusted network use an SSH tunnel.\n");
        }
    }
    while (status == STATUS_OK && !interrupt_pending()) {
        clock_sleep_ms(LOOK_MS);
    }
    dashboard_close(dashboard);
    interrupt_deliver();
    return status;
}

static enum status run_ui(const struct args *args, struct error *err)
{
    const char *address = args_option(args, "--listen");
    size_t count = args_operand_count(args);
    struct endpoint listen;
    TRY(endpoint_parse_for("--listen", address != NULL ? address : USUAL_ADDRESS, &listen, err));
    enum status status = STATUS_OK;
    const char **roots = (const char **)calloc(count + 1, sizeof *roots);
    if (roots == NULL) {
        return FAIL_MEMORY(err);
    }
    roots[0] = access("runs", F_OK) == 0 ? "runs" : ".";
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        roots[i] = args_operand(args, i);
        status = check_root(roots[i], err);
    }
    if (status == STATUS_OK) {
        status = show(&listen, roots, count > 0 ? count : 1, err);
    }
    free((void *)roots);
    return status;
}

const struct command command_ui = {
    .name = "ui",
    .summary = "Show runs in a browser",
    .further = "DIR",
    .options = {{.name = "--listen",
                 .value = "HOST:PORT",
                 .help = "Where to listen. The default is " USUAL_ADDRESS "; port 0 takes a free "
                         "one. Off loopback, the page needs the token that is printed."}},
    .description = "Serves a dashboard of the runs in or below each DIR, and prints its address. "
                   "The default is runs, or else this folder. It follows live runs, finds new "
                   "ones, and changes none.",
    .example = "roundel ui runs /data/old-runs",
    .run = run_ui,
};
