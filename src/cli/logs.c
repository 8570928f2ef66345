#include <stdio.h>
#include <string.h>
#include <time.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "store/folder.h"
#include "track/journal.h"

struct log_listing {
    const char *site; /* NULL for all lines. */
    bool site_exists;
    struct choices sites;
};

static void meet_site(void *context, const char *site)
{
    struct log_listing *listing = context;
    listing->site_exists = listing->site_exists || strcmp(site, listing->site) == 0;
    choices_add(&listing->sites, site);
}

static const char *format_time(double time_s, char *out, size_t size)
{
    time_t seconds = time_s >= 0 && time_s < 1e11 ? (time_t)time_s : 0;
    struct tm local;
    bool known = localtime_r(&seconds, &local) != NULL &&
                 strftime(out, size, "%Y-%m-%d %H:%M:%S", &local) > 0;
    return known ? out : "-";
}

static enum status print_line(void *context, const struct journal_line *line, struct error *err)
{
    static const char *const levels[] = {
        [LOG_INFO] = "info", [LOG_WARNING] = "warning", [LOG_ERROR] = "error"};
    struct log_listing *listing = context;
    if (listing->site != NULL) {
        if (line->site != NULL) {
            meet_site(listing, line->site);
        }
        /* Lines that were dropped may have been this site's. */
        bool wanted = line->site != NULL ? strcmp(line->site, listing->site) == 0 : line->is_gap;
        if (!wanted) {
            return STATUS_OK;
        }
    }
    /* The folder may come from anywhere, so what it holds is cleaned again. */
    char time[32];
    char site[NAME_SIZE];
    char text[4 * LIMIT_LOG_LINE_BYTES];
    text_clean(site, sizeof site, line->site != NULL ? line->site : "-");
    text_clean(text, sizeof text, line->text);
    printf("%s  %-7s  %-10s  %s\n", format_time(line->time_s, time, sizeof time),
           levels[line->level], site, text);
    return output_check(err);
}

static enum status run_logs(const struct args *args, struct error *err)
{
    const char *dir = args_operand(args, 0);
    struct log_listing listing = {.site = args_option(args, "--site")};
    tzset();
    bool tracked;
    TRY(folder_check_any(dir, &tracked, err));
    TRY(journal_read(dir, print_line, &listing, err));
    if (listing.site == NULL || listing.site_exists) {
        return STATUS_OK;
    }
    if (!tracked) {
        TRY(folder_list_invites(dir, meet_site, &listing, err));
    }
    return listing.site_exists ? STATUS_OK
                               : choices_refuse(&listing.sites, dir, "site", listing.site, err);
}

const struct command command_logs = {
    .name = "logs",
    .summary = "Print a run's log",
    .operands = {"DIR"},
    .options = {{.name = "--site", .value = "NAME", .help = "Only lines from or about this site."}},
    .description = "Prints the log of the run in DIR, oldest line first: the local time, the "
                   "level, the site if there is one, and the message.",
    .example = "roundel logs runs/fashion-mnist --site site-2",
    .run = run_logs,
};
