#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "store/history.h"
#include "track/runs.h"

enum { METRICS_SHOWN = 4, FOLDER_WIDTH_MAX = 60 };

struct listing {
    bool json;
    int folder_width;
    size_t count;
};

static enum status measure(void *context, const char *dir, struct error *err)
{
    (void)err;
    struct listing *listing = context;
    int width = (int)strnlen(dir, FOLDER_WIDTH_MAX);
    listing->folder_width = width > listing->folder_width ? width : listing->folder_width;
    return STATUS_OK;
}

static void print_progress(const struct run_card *card)
{
    char step[48] = "-";
    char age[DURATION_TEXT_SIZE];
    if (!card->tracked) {
        (void)snprintf(step, sizeof step, "%lld/%u", (long long)card->step, card->total_rounds);
    } else if (card->last.count > 0) {
        (void)snprintf(step, sizeof step, "%lld", (long long)card->step);
    }
    double age_s = fmin(fmax(clock_wall_s() - card->updated_s, 0), 1e10);
    if (age_s < 2 * 86400) {
        duration_format((int64_t)ceil(age_s) * 1000, age);
    } else {
        (void)snprintf(age, sizeof age, "%.0fd", age_s / 86400);
    }
    printf("%-11s  %9s  %7s ", run_state_name(card->state), step, age);
    for (size_t i = 0; i < card->last.count && i < METRICS_SHOWN; i++) {
        char name[4 * LIMIT_METRIC_NAME_BYTES + 1];
        text_clean(name, sizeof name, card->last.items[i].name);
        printf(" %s=%.4g", name, card->last.items[i].value);
    }
    if (card->last.count > METRICS_SHOWN) {
        printf(" and %zu more", card->last.count - METRICS_SHOWN);
    }
    printf("\n");
}

static enum status print_run(void *context, const char *dir, struct error *err)
{
    struct listing *listing = context;
    struct run_card card;
    struct error damage;
    enum status status = STATUS_OK;
    bool sound = run_card_read(dir, &card, &damage) == STATUS_OK;
    if (listing->json) {
        printf("%s", listing->count > 0 ? ",\n " : "[");
        status = run_card_write(stdout, dir, &card, sound ? NULL : &damage, err);
    } else {
        char shown[PATH_MAX];
        if (listing->count == 0) {
            printf("%-*s  %-11s  %9s  %7s  %s\n", listing->folder_width, "run", "state", "step",
                   "updated", "last metrics");
        }
        text_clean(shown, sizeof shown, dir);
        printf("%-*s  ", listing->folder_width, shown);
        if (sound) {
            print_progress(&card);
        } else {
            printf("%-11s  %s\n", "damaged", damage.message);
        }
    }
    listing->count++;
    run_card_clear(&card);
    return status == STATUS_OK ? output_check(err) : status;
}

static enum status run_ls(const struct args *args, struct error *err)
{
    struct listing listing = {.json = args_option(args, "--json") != NULL, .folder_width = 3};
    size_t count = args_operand_count(args);
    const char *usual = access("runs", F_OK) == 0 ? "runs" : ".";
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < count || i == 0; i++) {
            TRY(runs_find(count > 0 ? args_operand(args, i) : usual,
                          pass == 0 ? measure : print_run, &listing, err));
        }
    }
    if (listing.json) {
        printf("%s]\n", listing.count > 0 ? "" : "[");
    } else if (listing.count == 0) {
        (void)fputs("No runs here. `roundel run` and roundel.track() make them.\n", stderr);
    }
    return STATUS_OK;
}

const struct command command_ls = {
    .name = "ls",
    .summary = "List runs, with their state and last metrics",
    .further = "DIR",
    .options = {{.name = "--json",
                 .help = "Print one JSON array, with each run's config and all its last metrics."}},
    .description = "Lists the federations and tracked scripts in and below each DIR: by default "
                   "runs/, or if there is none the current folder. A damaged run is listed with "
                   "what is wrong.",
    .example = "roundel ls runs --json",
    .run = run_ls,
};
