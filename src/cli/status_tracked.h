/* `roundel status` for a tracked script's run. */
#ifndef ROUNDEL_CLI_STATUS_TRACKED_H
#define ROUNDEL_CLI_STATUS_TRACKED_H

#include <stdbool.h>

#include "base/error.h"

enum status status_print_tracked(const char *dir, bool json, struct error *err);

#endif
