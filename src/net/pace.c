#include "net/pace.h"

#include "base/bounds.h"
#include "base/limits.h"

#define FIRST_RANGE_BYTES (256 * KIB)
#define SMALLEST_RANGE_BYTES (8 * KIB)
#define SHORTEST_TARGET_MS 2000
/* Buffers can swallow a whole range, and then its sender hears nothing until it has arrived. */
#define LONGEST_TARGET_MS (LIMIT_STALL_MS / 3)
#define GROWTH 8
#define STREAK_TO_FORGIVE 16

static void pace_set(struct pace *pace, uint64_t bytes)
{
    bytes = min_u64(bytes, min_u64(pace->allowed_bytes, pace->wary_bytes));
    bytes -= bytes % (4 * KIB); /* Whole pages keep the receiver's writes aligned. */
    pace->range_bytes = bytes > SMALLEST_RANGE_BYTES ? bytes : SMALLEST_RANGE_BYTES;
}

struct pace pace_start(void)
{
    return (struct pace){FIRST_RANGE_BYTES, LIMIT_RANGE_BYTES, LIMIT_RANGE_BYTES, 0, 0};
}

/* A link rests for a round trip after each range, so ranges grow to last as long as the link has
 * gone without a failure. */
static int64_t target_ms(const struct pace *pace)
{
    return pace->unbroken_ms > SHORTEST_TARGET_MS ? pace->unbroken_ms : SHORTEST_TARGET_MS;
}

void pace_arrived(struct pace *pace, uint64_t bytes, int64_t took_ms)
{
    bool full = bytes >= pace->range_bytes;
    if (!full && took_ms <= SHORTEST_TARGET_MS) {
        return; /* A short range measures the delay, not the speed. */
    }
    if (full && ++pace->streak >= STREAK_TO_FORGIVE) {
        pace->wary_bytes = min_u64(2 * pace->wary_bytes, LIMIT_RANGE_BYTES);
        pace->streak = 0;
    }
    pace->unbroken_ms = (int64_t)min_u64(pace->unbroken_ms + took_ms, LONGEST_TARGET_MS);
    uint64_t fitting = bytes * (uint64_t)target_ms(pace) / (uint64_t)(took_ms > 0 ? took_ms : 1);
    /* Not below half, so that one pause, or a long round trip, does not make ranges tiny. */
    pace_set(pace, fitting < pace->range_bytes / 2 ? pace->range_bytes / 2
                                                   : min_u64(fitting, GROWTH * bytes));
}

void pace_stalled(struct pace *pace, uint64_t bytes)
{
    pace->unbroken_ms = 0;
    pace_set(pace, bytes / GROWTH);
}

bool pace_refused(struct pace *pace, uint64_t bytes)
{
    if (bytes <= SMALLEST_RANGE_BYTES) {
        return false;
    }
    pace->allowed_bytes = bytes / 2;
    pace_set(pace, bytes);
    return true;
}

bool pace_cut(struct pace *pace, uint64_t bytes)
{
    pace->unbroken_ms = 0;
    if (bytes <= SMALLEST_RANGE_BYTES) {
        return false;
    }
    pace->wary_bytes = bytes / 2;
    pace->streak = 0;
    pace_set(pace, bytes);
    return true;
}
