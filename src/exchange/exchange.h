/* Runs to and from other trackers; docs/exchange.md says what each takes. Any thread of any process
 * but the run's owner. `notes` hears, as warnings, what was left out. */
#ifndef ROUNDEL_EXCHANGE_EXCHANGE_H
#define ROUNDEL_EXCHANGE_EXCHANGE_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/log.h"

/* The member of an imported run's label that has the name under which it came. */
#define LABEL_ORIGIN "imported"

struct exchange_outcome {
    uint64_t written;     /* Values, lines and files. */
    uint64_t present;     /* Likewise, of those that an earlier export had delivered. */
    char place[PATH_MAX]; /* Where they are now. Clean. */
};

/* `target` is "tensorboard:FOLDER", "mlflow:URL" or "clearml:FILE". The run may be live, and is not
 * changed. Calling again, after whatever ending, adds only what the target lacks. */
enum status exchange_export(const char *dir, const char *target, const struct logger *notes,
                            struct exchange_outcome *out, struct error *err);

/* Makes a tracked run in `dir`, which must be missing or empty, all or nothing. `path` is ClearML's
 * offline zip or folder, or TensorBoard's event file or a folder with some. */
enum status exchange_import(const char *path, const char *dir, const struct logger *notes,
                            struct exchange_outcome *out, struct error *err);

/* Whether `path` is by its name or kind more likely meant for exchange_import than a job. */
bool exchange_recognises(const char *path);

#endif
