/* What each site of a federation was doing, and when. It is kept as lines of text in two files of
 * bounded size, never synced, so the oldest lines go first and a failure costs only the picture. */
#ifndef ROUNDEL_TRACK_TIMELINE_H
#define ROUNDEL_TRACK_TIMELINE_H

#include "base/text.h"

enum site_state {
    SITE_IDLE,
    SITE_FETCHING,
    SITE_ELSEWHERE, /* A task is ready, but the program has not come for it. */
    SITE_EVALUATING,
    SITE_TRAINING,
    SITE_SENDING,
    SITE_STALLED,
    SITE_ALIVE, /* Another peer, which does not say what it does. */
    SITE_SILENT,
    SITE_DONE,
    SITE_GONE,
    SITE_STATE_COUNT
};

const char *site_state_name(enum site_state state);

enum moment_kind {
    MOMENT_START,           /* A process takes up the run. Times are Unix milliseconds, */
    MOMENT_SIMULATED_START, /* or here those of the simulated clock. */
    MOMENT_SITE,            /* site, state: from now on */
    MOMENT_ROUND,           /* round: it is committed */
    MOMENT_END,             /* That process lets go. */
};

struct moment {
    enum moment_kind kind;
    int64_t at_ms; /* Those of one site must not go back. */
    const char *site;
    enum site_state state;
    uint32_t round;
};

struct timeline;

/* For the run's owner. NULL if memory is short, which the other calls accept. */
struct timeline *timeline_open(const char *dir);

/* Any thread; it only adds to a bounded buffer. */
void timeline_add(struct timeline *timeline, struct moment moment);

/* Writes the buffer out; one thread at a time. True if a new file has begun, in which the caller
 * should state again what still holds. */
bool timeline_flush(struct timeline *timeline);

/* Does not flush. */
void timeline_close(struct timeline *timeline);

typedef enum status moment_visit(void *context, const struct moment *moment, struct error *err);

/* Visits the moments in the order they were added, until `visit` fails; from any process. A folder
 * without a timeline has none, and lines that make no sense are passed over. */
enum status timeline_read(const char *dir, moment_visit *visit, void *context, struct error *err);

/* The same for one file's text, which it changes. */
enum status timeline_parse(char *text, size_t size, moment_visit *visit, void *context,
                           struct error *err);

#endif
