/* A simulation's timeline, in simulated time; see track/timeline.h. NULL is fine throughout. */
#ifndef ROUNDEL_SIM_TRACING_H
#define ROUNDEL_SIM_TRACING_H

#include "sim/population.h"

struct timeline;

struct timeline *tracing_open(const char *dir, int64_t now_ms);

/* Any thread. An engagement is added once it is over. */
void tracing_add_engagement(struct timeline *timeline, const struct engagement *engagement,
                            struct workday day, bool offline, int64_t now_ms);
void tracing_add_round(struct timeline *timeline, uint32_t round, int64_t now_ms);

/* One thread at a time. */
void tracing_flush(struct timeline *timeline, int64_t now_ms);
void tracing_close(struct timeline *timeline, bool flush, int64_t now_ms);

#endif
