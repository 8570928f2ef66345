/* Samples the use of processors, memory and NVIDIA GPUs. One thread at a time. */
#ifndef ROUNDEL_TRACK_USAGE_H
#define ROUNDEL_TRACK_USAGE_H

#include "track/tracker.h"

struct usage;

struct usage *usage_create(void);        /* NULL if memory is short. */
void usage_destroy(struct usage *usage); /* NULL is fine. */

/* Logs, under USAGE_PREFIX, whatever can be found out about the time since the last call. */
void usage_sample(struct usage *usage, struct tracker *tracker);

#endif
