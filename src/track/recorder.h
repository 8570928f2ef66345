/* Records what repeats a tracked script, on threads of its own. One thread at a time. */
#ifndef ROUNDEL_TRACK_RECORDER_H
#define ROUNDEL_TRACK_RECORDER_H

#include "track/tracker.h"

enum recorded {
    RECORD_COMMAND = 1,
    RECORD_GIT = 2,
    RECORD_PACKAGES = 4,
    RECORD_CONSOLE = 8,
    RECORD_USAGE = 16,
    RECORD_ALL = 31,
};

/* From an array of "command", "git", "packages", "console" and "usage". */
enum status recorded_parse(const json_t *names, unsigned *out, struct error *err);

struct recorder;

/* `python` is NULL, or an object with the interpreter's "version", the folders of its "path", and
 * the folder of its "script" if there is one. Never fails: NULL records nothing, and what cannot be
 * had is left out. */
struct recorder *recorder_start(struct tracker *tracker, unsigned parts, const json_t *python);

/* Before tracker_close. Waits a few seconds at most. NULL is fine. */
void recorder_stop(struct recorder *recorder);

#endif
