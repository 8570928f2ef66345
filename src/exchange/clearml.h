/* ClearML's offline session: its names, and reading the files of its zip or folder. One thread at a
 * time. */
#ifndef ROUNDEL_EXCHANGE_CLEARML_H
#define ROUNDEL_EXCHANGE_CLEARML_H

#include <jansson.h>

#include "base/blob.h"

#define CLEARML_TASK_FILE "task.json"
#define CLEARML_METRICS_FILE "metrics.jsonl"
#define CLEARML_LOG_FILE "log.jsonl"
#define CLEARML_SECTION "General"

/* Types of events. */
#define CLEARML_SCALAR "training_stats_scalar"
#define CLEARML_IMAGE "training_debug_image"
#define CLEARML_PLOT "plot"
#define CLEARML_LOG "log"

/* Rows to columns, or back: `count` arrays, with null where `lists` has nothing. NULL if memory is
 * short. */
json_t *clearml_transpose(const json_t *lists, size_t count);

struct clearml_files;

/* `path` is borrowed. */
enum status clearml_open(const char *path, struct clearml_files **out, struct error *err);
void clearml_close(struct clearml_files *files); /* NULL is fine. */

/* Writes the file `name` to `sink`. STATUS_NOT_FOUND unless it is a plain file within the session.
 * STATUS_INVALID for a damaged zip, or one that unpacks to too much. */
enum status clearml_read(struct clearml_files *files, const char *name, struct sink sink,
                         struct error *err);

#endif
