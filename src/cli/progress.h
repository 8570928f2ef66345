/* Showing a run at work: one line a round on standard output, the log on standard error,
 * and on a terminal a live bar below them. */
#ifndef ROUNDEL_CLI_PROGRESS_H
#define ROUNDEL_CLI_PROGRESS_H

#include "node/host.h"

struct progress {
    const struct job *job;
    const char *dir;
    bool relays;              /* The job is somebody else's to change. */
    struct hub_status status; /* As of the last progress_update. */

    const struct host *host; /* From progress_introduce until `status.ended`. */
    uint32_t resumed_after;
    int64_t patience_ms; /* Left for a reader, once the run is to stop. */
    bool terminal;
    bool bar_shown;
    int64_t bar_ms;
    int64_t began_ms;
    uint32_t rounds_seen;
    int64_t rounds_ms;
    char line[1024]; /* A round's, held back for its evaluation. */
    uint32_t line_round;
    char evaluation[512]; /* The latest, for the summary. */
    uint32_t evaluation_round;
};

void progress_init(struct progress *progress, const struct job *job, const char *dir);

/* Says which run this is, and where it starts from. `where` completes the sentence. */
void progress_introduce(struct progress *progress, const struct host *host, const char *where);

/* Shows the host's news, waiting up to `timeout_ms` for some. Once `status.ended` is set, all of it
 * has been shown. */
void progress_update(struct progress *progress, int64_t timeout_ms);

/* A line from a site's process. `context` is the progress. */
void progress_print_output(void *context, const char *site, bool is_error, const char *line);

/* A logger. `context` is the progress, or NULL. */
void progress_log(void *context, enum log_level level, const char *site, const char *line);

/* Prints the closing summary, and gives the run's outcome. */
enum status progress_conclude(struct progress *progress, struct error *err);

#endif
