/* Time and durations. Any thread. Cores use only the conversions: they are told the time. */
#ifndef ROUNDEL_BASE_CLOCK_H
#define ROUNDEL_BASE_CLOCK_H

#include <stdbool.h>
#include <stdint.h>

#define TIME_NEVER INT64_MAX

/* Monotonic, for every timer. */
int64_t clock_now_ms(void);

/* Unix seconds, only to label records. */
double clock_wall_s(void);

void clock_sleep_ms(int64_t duration_ms);

/* A clock that stands still while its process does. After SIGSTOP or a long swap, everybody else
 * would otherwise look silent. Zero it to start; read it at least once a second. */
struct awake_clock {
    int64_t read_at_ms;
    int64_t now_ms;
};

int64_t awake_clock_read(struct awake_clock *clock);

/* Reads "500ms", "1.5s", "10m", "2h", "1d" and sums like "1h30m", up to LIMIT_DURATION_MS. */
bool duration_parse(const char *text, int64_t *out_ms);

/* Such as "800ms", "4.2s", "21s", "4m10s" and "2h5m". */
#define DURATION_TEXT_SIZE 24
const char *duration_format(int64_t duration_ms, char out[DURATION_TEXT_SIZE]);

#endif
