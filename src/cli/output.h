/* What the commands that print long listings have in common. */
#ifndef ROUNDEL_CLI_OUTPUT_H
#define ROUNDEL_CLI_OUTPUT_H

#include "base/cells.h"

/* STATUS_FAILED once a write has failed, so that a long listing can end early. */
enum status output_check(struct error *err);

/* The first few distinct names of many, for a message that says which there are. Starts as zero. */
struct choices {
    char names[12][LIMIT_METRIC_NAME_BYTES + 8];
    size_t count;
    bool more;
};

void choices_add(struct choices *choices, const char *name);

/* STATUS_INVALID: DIR has no WHAT "WANTED", and which it has. */
enum status choices_refuse(const struct choices *choices, const char *dir, const char *what,
                           const char *wanted, struct error *err);

#endif
