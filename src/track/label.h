/* A tracked run's folder, and its run.json: "name", "project", "tags", "config", "started" and
 * "state", and once it has ended "ended" and "reason". Any thread. */
#ifndef ROUNDEL_TRACK_LABEL_H
#define ROUNDEL_TRACK_LABEL_H

#include "base/file.h"
#include "track/tracker.h"

/* STATUS_INVALID says what is wrong with it. The caller releases `*out`. */
enum status label_create(const struct run_label *label, json_t **out, struct error *err);

/* A folder in runs/ that nobody else gets, named after the run and the time. */
void label_choose_dir(const char *name, char out[PATH_MAX]);

/* Makes or continues the run in `dir`, as its owner. `label` gains what the run already had. */
enum status label_settle(const char *dir, json_t *label, int *out_lock_fd, struct error *err);

enum status label_end(const char *dir, json_t *label, const struct tracker_ending *ending,
                      struct error *err);

/* STATUS_DAMAGED unless each member that is there has its type. The caller releases `*out`. */
enum status label_read(const char *dir, json_t **out, struct error *err);

#endif
