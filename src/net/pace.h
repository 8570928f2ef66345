/* How large the next range in one direction should be. Large ranges save round trips; small ones
 * lose less when they are cut, and pass proxies that limit a body. Pure bookkeeping. */
#ifndef ROUNDEL_NET_PACE_H
#define ROUNDEL_NET_PACE_H

#include <stdbool.h>
#include <stdint.h>

struct pace {
    uint64_t range_bytes;   /* The next range. */
    uint64_t allowed_bytes; /* Lowered for good by a refusal. */
    uint64_t wary_bytes;    /* Lowered by a cut, which may have been chance. */
    unsigned streak;        /* Full ranges since `wary_bytes` changed. */
    int64_t unbroken_ms;    /* How long ranges have been arriving since one failed. */
};

struct pace pace_start(void);

void pace_arrived(struct pace *pace, uint64_t bytes, int64_t took_ms);
void pace_stalled(struct pace *pace, uint64_t bytes);

/* Each halves the range, and returns false if it is already as small as it gets. */
bool pace_refused(struct pace *pace, uint64_t bytes);
bool pace_cut(struct pace *pace, uint64_t bytes);

#endif
