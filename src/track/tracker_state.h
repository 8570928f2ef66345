/* The inside of a tracker. tracker.c has its life and its writing thread, tracker_calls.c what
 * appends, tracker_files.c the thread that copies artifacts, and feed.c what is passed on. */
#ifndef ROUNDEL_TRACK_TRACKER_STATE_H
#define ROUNDEL_TRACK_TRACKER_STATE_H

#include "base/file.h"
#include "track/journal.h"
#include "track/queue.h"
#include "track/tracker.h"

enum { WARNINGS_MAX = 8, REFUSALS_MAX = 100 };

struct worker {
    pthread_t thread;
    _Atomic bool started;
    bool done;
};

/* How far the queue `outbound` has got; see feed.c. */
struct feed_state {
    uint64_t sent;
    uint64_t receiver;
    struct feed_claim {
        uint64_t position; /* Ours, which is safe */
        uint64_t ticket;   /* once the receiver has saved up to this one of its own. */
    } oldest, newest;
};

struct tracker {
    enum tracker_home home;
    bool feeds;
    bool patient;
    char dir[PATH_MAX];
    struct logger complaints;
    struct diversion diversion;
    unsigned generation; /* Of the process; a fork makes another. */
    uint64_t id;         /* Random, and never 0. */
    _Atomic unsigned references;

    struct queue queue;    /* For the disk. */
    struct queue outbound; /* For the coordinator. */
    struct feed_state feed;

    /* The writing thread's, once it runs. */
    json_t *label;
    int lock_fd;
    _Atomic bool settled; /* The folder is there, and ours. */
    struct journal *_Atomic journal;
    _Atomic int64_t busy_since_ms; /* 0 while it is not using the disk. */
    _Atomic bool failing;
    _Atomic uint64_t progress; /* Rises whenever either thread gets something saved. */

    _Atomic bool troubled; /* The one warning that values are held up or lost has been made. */
    _Atomic bool has_warnings;
    _Atomic bool lost; /* An artifact could not be copied. */

    pthread_mutex_t mutex; /* For the rest. Never held while touching the disk or complaining. */
    pthread_cond_t changed;
    struct worker writer;
    struct worker copier;
    struct file_job *files; /* The first is being copied. */
    struct file_job *last_file;
    size_t file_count;
    size_t open_file_count;
    uint64_t file_bytes; /* Of those that wait in memory. */
    bool hurried;
    bool draining; /* No more artifacts will come. */
    bool closing;  /* Nor anything else. */
    _Atomic bool abandoned;
    struct tracker_ending ending;
    char reason[LIMIT_REASON_BYTES + 1];
    struct error warnings[WARNINGS_MAX];
    size_t warning_count;
    struct digest refused[REFUSALS_MAX];
    size_t refused_count;
};

/* False in a forked child, where the mutexes may be locked for ever. */
bool tracker_is_ours(struct tracker *tracker);

/* Starts the thread unless it runs. Its `main` ends with tracker_retire. */
bool tracker_start(struct tracker *tracker, struct worker *worker, void *(*main)(void *));
void tracker_retire(struct tracker *tracker, struct worker *worker);

/* Starts the writing thread if need be. With `hurry`, it does not wait for more to gather. */
void tracker_wake(struct tracker *tracker, bool hurry);

/* These keep a warning for tracker_deliver. Of all troubles, only the first is told. */
void tracker_warn(struct tracker *tracker, const char *format, ...) PRINTF_LIKE(2, 3);
void tracker_trouble(struct tracker *tracker, const char *what, const char *why);
void tracker_note_refusal(struct tracker *tracker, const char *name, const char *why);

/* Ends each call: notices a stalled disk, and passes warnings on. Only on callers' threads. */
void tracker_deliver(struct tracker *tracker);

/* False, after a warning, if `mark` is unusable. */
bool tracker_stamp(struct tracker *tracker, const struct mark *mark, struct entry *out);

/* False, after a warning, if there is nowhere to keep anything but scalars. */
bool tracker_has_folder(struct tracker *tracker, const char *name);

/* Appends, or counts as dropped. */
void tracker_append(struct tracker *tracker, const struct entry *entry);

void tracker_drop_files(struct tracker *tracker);

#endif
