#include "node/courier.h"

#include <stdlib.h>

#include "base/clock.h"

enum {
    PAUSE_MS = 500,
    RETRY_MS = 2000,
    BRISK_MS = 250,
    TIMEOUT_MS = 3000, /* With a heartbeat's interval, well below the silence that means death. */
    CONFIRM_MS = 20,
    SMALLEST_BYTES = 4096,
    FIRST_BYTES = 32768,
};

static bool is_on_duty(const struct courier *courier)
{
    return courier->link != NULL && courier->tracker != NULL && !courier->shut_out;
}

int64_t courier_wait_ms(const struct courier *courier)
{
    if (!is_on_duty(courier)) {
        return TIME_NEVER;
    }
    if (feed_need(courier->tracker) == FEED_NOTHING) {
        return courier->used ? PAUSE_MS : TIME_NEVER;
    }
    int64_t left_ms = courier->next_ms - clock_now_ms();
    return left_ms > 0 ? left_ms : 0;
}

bool courier_precedes_farewell(struct courier *courier)
{
    bool first = !courier->parted;
    courier->parted = true;
    return first && is_on_duty(courier) &&
           (courier->used || feed_need(courier->tracker) != FEED_NOTHING);
}

static enum status exchange(struct courier *courier, enum feed_mood mood, size_t *out_sent_bytes)
{
    struct error err;
    struct feed_message message;
    char *answer;
    size_t size;
    size_t budget_bytes = courier->used ? courier->budget_bytes : FIRST_BYTES;
    TRY(feed_compose(courier->tracker, courier->name, budget_bytes, mood, &message, &err));
    int64_t began_ms = clock_now_ms();
    enum status status =
        link_message(courier->link, message.bytes, message.size, TIMEOUT_MS, &answer, &size, &err);
    bool brisk = status == STATUS_OK && clock_now_ms() - began_ms < BRISK_MS;
    if (status == STATUS_OK) {
        status = feed_hear(courier->tracker, &message, answer, size, &err);
        free(answer);
    }
    free(message.bytes);
    if (brisk && message.size > budget_bytes / 2 && budget_bytes < LIMIT_FEED_BYTES) {
        budget_bytes *= 2;
    } else if (!brisk && budget_bytes > SMALLEST_BYTES &&
               (status != STATUS_OK || clock_now_ms() - began_ms > TIMEOUT_MS / 3)) {
        budget_bytes /= 2;
    }
    *out_sent_bytes = message.size;
    courier->budget_bytes = budget_bytes;
    courier->used = true;
    courier->shut_out =
        status == STATUS_INVALID || status == STATUS_REFUSED || status == STATUS_SUPERSEDED;
    return status;
}

void courier_go(struct courier *courier)
{
    size_t sent_bytes = 0;
    enum status status = exchange(courier, FEED_STEADY, &sent_bytes);
    bool behind =
        sent_bytes > courier->budget_bytes / 4 && feed_need(courier->tracker) == FEED_SENDING;
    int64_t pause_ms = behind ? 0 : PAUSE_MS;
    courier->next_ms = clock_now_ms() + (status == STATUS_OK ? pause_ms : RETRY_MS);
}

void courier_finish(struct courier *courier)
{
    size_t sent_bytes;
    int64_t stirred_ms = clock_now_ms();
    int64_t until_ms = stirred_ms + LIMIT_TRACK_CLOSE_MS;
    while (is_on_duty(courier) && feed_need(courier->tracker) != FEED_NOTHING &&
           clock_now_ms() < stirred_ms + LIMIT_TRACK_FLUSH_MS && clock_now_ms() < until_ms) {
        bool sending = feed_need(courier->tracker) == FEED_SENDING;
        enum status status = exchange(courier, FEED_URGENT, &sent_bytes);
        if (status != STATUS_OK && status != STATUS_BUSY) {
            return;
        }
        if (sending && status == STATUS_OK) {
            stirred_ms = clock_now_ms();
        } else if (feed_need(courier->tracker) != FEED_NOTHING) {
            clock_sleep_ms(CONFIRM_MS);
        }
    }
    if (is_on_duty(courier) && courier->used) {
        (void)exchange(courier, FEED_LAST, &sent_bytes);
    }
}
