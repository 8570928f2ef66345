/* Takes what a run logs. A call only appends to a bounded queue, which a thread of the tracker's
 * own empties into metrics.db. No call waits for the disk or fails: what cannot be logged is warned
 * of once, and what does not fit is dropped and counted. Any thread; a forked child's calls do
 * nothing. */
#ifndef ROUNDEL_TRACK_TRACKER_H
#define ROUNDEL_TRACK_TRACKER_H

#include "base/log.h"
#include "base/record.h"
#include "track/values.h"

struct tracker;

/* What a tracked run is called. When one is continued, `config` is merged into what it had, and a
 * `project` or `tags` that is NULL stays. */
struct run_label {
    const char *name;
    const char *project;
    json_t *tags;     /* An array of strings. */
    json_t *config;   /* An object, or NULL. */
    double started_s; /* 0 for now. */
};

enum tracker_home {
    HOME_OWNED,   /* `dir` is a federation's folder, which the caller owns until it has closed. */
    HOME_TRACKED, /* `dir` is a tracked run, made or continued at once. NULL is a new one in runs/.
                   */
    HOME_SITE,    /* Likewise, but not until something is logged, and without a log. */
    HOME_NONE,    /* Nothing is stored; for a relay. */
};

struct entry;

/* Takes each value in the place of the queue, on the thread that logs it, and returns false if it
 * cannot. An artifact's body is its path, with a NUL. */
struct diversion {
    bool (*take)(void *context, const struct entry *entry, struct error *err);
    void *context;
};

struct tracker_options {
    enum tracker_home home;
    const char *dir;
    struct run_label label;     /* For HOME_TRACKED and HOME_SITE. */
    bool feeds;                 /* Scalars also wait to be passed on; see feed.h. */
    bool patient;               /* For imports: calls wait for room, as long as the disk works. */
    struct diversion diversion; /* With HOME_NONE, for a worker of a simulation. */
    /* Called only from within the calls below, on their thread and with no lock held. */
    struct logger complaints;
};

/* Starts no thread until something is logged. A tracked run is refused if its label or folder is
 * wrong or it is live; a disk that is full or failing is only warned of, and tried again. */
enum status tracker_open(const struct tracker_options *options, struct tracker **out,
                         struct error *err);

const char *tracker_dir(const struct tracker *tracker);

/* How a tracked run has ended. */
struct tracker_ending {
    enum run_state state; /* RUN_FINISHED, RUN_STOPPED or RUN_FAILED. */
    const char *reason;   /* May be NULL. */
    double time_s;        /* 0 for now. */
};

/* Saves what is queued, but gives up after LIMIT_TRACK_FLUSH_MS without progress. Returns whether
 * all that was ever accepted or dropped has been saved. Either argument may be NULL. No other call
 * may be running. */
bool tracker_close(struct tracker *tracker, const struct tracker_ending *ending);

/* For a thread that may outlive tracker_close. It may then still append, to no effect. */
void tracker_retain(struct tracker *tracker);
void tracker_release(struct tracker *tracker);

/* Which series a value joins, and where. */
struct mark {
    const char *name;
    const char *site;   /* Or NULL. */
    int64_t step;       /* Or STEP_NEXT. */
    double time_s;      /* 0 for now. */
    double simulated_s; /* Counts only if `simulated`. */
    bool simulated;
};

void tracker_scalar(struct tracker *tracker, const struct mark *mark, double value);

/* Text, an image file, a histogram or a table, in the form that values.h gives. */
void tracker_item(struct tracker *tracker, const struct mark *mark, enum value_kind kind,
                  const void *bytes, size_t size);

/* Rows of 8-bit grey, grey and alpha, RGB or RGBA, which the tracker's thread makes a PNG of. */
void tracker_pixels(struct tracker *tracker, const struct mark *mark, const uint8_t *pixels,
                    uint32_t height, uint32_t width, uint32_t channels);

/* Values of which the tracker's thread makes a histogram. */
void tracker_samples(struct tracker *tracker, const struct mark *mark, const double *values,
                     size_t count);

/* Reads a small file and opens a large one, so it may be removed at once. `mark->name` is a
 * file's name without a folder, or NULL for that of `path`. */
void tracker_save(struct tracker *tracker, const struct mark *mark, const char *path);

/* Adds to the log of a HOME_TRACKED run. */
void tracker_line(struct tracker *tracker, enum log_level level, const char *line);

/* Warns, once for each name, that a value of it cannot be logged. */
void tracker_refuse(struct tracker *tracker, const char *name, const char *why);

#endif
