/* Bringing a damaged run back to the last round that is whole. Any thread, but not in the run's
 * owner. */
#ifndef ROUNDEL_STORE_REPAIR_H
#define ROUNDEL_STORE_REPAIR_H

#include <stdbool.h>
#include <stdint.h>

#include "base/log.h"

struct repair_outcome {
    bool changed;
    uint32_t round; /* Where the run now stands. */
};

/* Tells `logger` each thing that it finds and does. STATUS_BUSY for a live run. STATUS_DAMAGED if
 * no kept round is whole, when nothing has been removed. A peer's folder instead gives up what is
 * damaged, votes included. If it is cut short, call it again. */
enum status repair_run(const char *dir, const struct logger *logger, struct repair_outcome *out,
                       struct error *err);

#endif
