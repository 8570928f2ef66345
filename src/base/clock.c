#include "base/clock.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/text.h"

int64_t clock_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

double clock_wall_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void clock_sleep_ms(int64_t duration_ms)
{
    struct timespec left = {.tv_sec = duration_ms / 1000, .tv_nsec = duration_ms % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

int64_t awake_clock_read(struct awake_clock *clock)
{
    enum { LONGEST_STEP_MS = 2000 };
    int64_t now_ms = clock_now_ms();
    int64_t step_ms = clock->read_at_ms == 0 ? 0 : now_ms - clock->read_at_ms;
    clock->read_at_ms = now_ms;
    clock->now_ms += step_ms < LONGEST_STEP_MS ? step_ms : LONGEST_STEP_MS;
    return clock->now_ms;
}

bool duration_parse(const char *text, int64_t *out_ms)
{
    static const struct {
        const char *suffix;
        double ms;
    } units[] = {{"ms", 1}, {"s", 1e3}, {"min", 6e4}, {"m", 6e4}, {"h", 36e5}, {"d", 864e5}};
    double total_ms = 0;
    do {
        char digits[24] = {0};
        size_t length = strspn(text, "0123456789.");
        double value;
        if (length >= sizeof digits) {
            return false;
        }
        memcpy(digits, text, length);
        text += length + strspn(text + length, " ");
        size_t unit = 0;
        while (unit < COUNT_OF(units) && !text_starts_with(text, units[unit].suffix)) {
            unit++;
        }
        if (unit == COUNT_OF(units) || !text_to_double(digits, &value)) {
            return false;
        }
        total_ms += value * units[unit].ms;
        text += strlen(units[unit].suffix);
        text += strspn(text, " ");
    } while (*text != '\0');
    if (total_ms > (double)LIMIT_DURATION_MS) {
        return false;
    }
    *out_ms = llround(total_ms);
    return true;
}

const char *duration_format(int64_t duration_ms, char out[DURATION_TEXT_SIZE])
{
    long long ms = duration_ms > 0 ? duration_ms : 0;
    long long seconds = ms / 1000;
    out[0] = '\0';
    if (ms < 1000) {
        text_append(out, DURATION_TEXT_SIZE, "%lldms", ms);
    } else if (ms < 10000 && ms % 1000 >= 100) {
        text_append(out, DURATION_TEXT_SIZE, "%lld.%llds", seconds, ms % 1000 / 100);
    } else if (seconds < 60) {
        text_append(out, DURATION_TEXT_SIZE, "%llds", seconds);
    } else {
        bool hours = seconds >= 3600;
        long long small = hours ? seconds / 60 : seconds;
        text_append(out, DURATION_TEXT_SIZE, "%lld%c", small / 60, hours ? 'h' : 'm');
        if (small % 60 != 0) {
            text_append(out, DURATION_TEXT_SIZE, "%lld%c", small % 60, hours ? 'm' : 's');
        }
    }
    return out;
}
