#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "track/media.h"
#include "track/tracker_state.h"

void tracker_warn(struct tracker *tracker, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&tracker->mutex);
    if (tracker->warning_count < WARNINGS_MAX) {
        struct error *warning = &tracker->warnings[tracker->warning_count++];
        (void)vsnprintf(warning->message, sizeof warning->message, format, arguments);
        tracker->has_warnings = true;
    }
    pthread_mutex_unlock(&tracker->mutex);
    va_end(arguments);
}

void tracker_trouble(struct tracker *tracker, const char *what, const char *why)
{
    if (!atomic_exchange(&tracker->troubled, true)) {
        tracker_warn(tracker, "what is logged %s, but the run goes on: %s", what, why);
    }
}

static bool is_stalled(struct tracker *tracker)
{
    int64_t since_ms = tracker->busy_since_ms;
    return since_ms != 0 && clock_now_ms() - since_ms >= LIMIT_TRACK_FLUSH_MS;
}

void tracker_deliver(struct tracker *tracker)
{
    if (!tracker->troubled && is_stalled(tracker)) {
        struct error why;
        error_format(&why, "the disk of %s does not answer", tracker->dir);
        tracker_trouble(tracker, "waits in memory", why.message);
    }
    while (tracker->has_warnings) {
        struct error warning = {{0}};
        pthread_mutex_lock(&tracker->mutex);
        if (tracker->warning_count > 0) {
            warning = tracker->warnings[0];
            memmove(tracker->warnings, tracker->warnings + 1,
                    --tracker->warning_count * sizeof warning);
        }
        tracker->has_warnings = tracker->warning_count > 0;
        pthread_mutex_unlock(&tracker->mutex);
        if (warning.message[0] != '\0') {
            log_write(&tracker->complaints, LOG_WARNING, NULL, "%s", warning.message);
        }
    }
}

void tracker_note_refusal(struct tracker *tracker, const char *name, const char *why)
{
    struct digest digest = digest_of(name, strlen(name));
    pthread_mutex_lock(&tracker->mutex);
    bool fresh = tracker->refused_count < REFUSALS_MAX;
    for (size_t i = 0; fresh && i < tracker->refused_count; i++) {
        fresh = !digest_equal(&tracker->refused[i], &digest);
    }
    if (fresh) {
        tracker->refused[tracker->refused_count++] = digest;
    }
    pthread_mutex_unlock(&tracker->mutex);
    if (fresh) {
        tracker_warn(tracker, "\"%.80s\" is not logged: %s", name, why);
    }
}

void tracker_refuse(struct tracker *tracker, const char *name, const char *why)
{
    if (tracker_is_ours(tracker)) {
        tracker_note_refusal(tracker, name, why);
        tracker_deliver(tracker);
    }
}

bool tracker_stamp(struct tracker *tracker, const struct mark *mark, struct entry *out)
{
    if (!tracker_is_ours(tracker)) {
        return false;
    }
    if (mark->name == NULL || !entry_name_is_valid(mark->name) ||
        (mark->site != NULL && !name_is_valid(mark->site))) {
        char why[64] = "";
        text_append(why, sizeof why, "a name takes 1 to %d bytes of UTF-8",
                    LIMIT_METRIC_NAME_BYTES);
        tracker_refuse(tracker, mark->name != NULL ? mark->name : "", why);
        return false;
    }
    bool timed = mark->time_s > 0 && isfinite(mark->time_s);
    bool simulated = mark->simulated && isfinite(mark->simulated_s);
    *out = (struct entry){.name = mark->name,
                          .site = mark->site != NULL ? mark->site : "",
                          .point = {.step = mark->step,
                                    .time_s = timed ? mark->time_s : clock_wall_s(),
                                    .simulated_s = simulated ? mark->simulated_s : NAN}};
    return true;
}

static void drop(struct tracker *tracker, struct queue *queue, const char *holdup)
{
    queue->dropped++;
    if (!tracker->troubled) {
        char limit[BYTES_TEXT_SIZE];
        struct error why;
        error_format(&why, "%s already wait for %s, and what does not fit is only counted",
                     text_from_bytes(LIMIT_TRACK_QUEUE_BYTES, limit), holdup);
        tracker_trouble(tracker, "is partly dropped", why.message);
    }
}

void tracker_append(struct tracker *tracker, const struct entry *entry)
{
    struct error why;
    if (tracker->diversion.take != NULL) {
        if (!tracker->diversion.take(tracker->diversion.context, entry, &why)) {
            tracker_note_refusal(tracker, entry->name, why.message);
        }
        return;
    }
    tracker_wake(tracker, false);
    while (!queue_append(&tracker->queue, entry, LIMIT_TRACK_QUEUE_BYTES)) {
        if (!tracker->patient || tracker->failing || is_stalled(tracker) ||
            queue_is_empty(&tracker->queue)) {
            drop(tracker, &tracker->queue, "the disk");
            return;
        }
        tracker_wake(tracker, true);
        clock_sleep_ms(10);
    }
}

static bool keeps_values(const struct tracker *tracker)
{
    return tracker->home != HOME_NONE || tracker->diversion.take != NULL;
}

void tracker_scalar(struct tracker *tracker, const struct mark *mark, double value)
{
    struct entry entry;
    if (!tracker_stamp(tracker, mark, &entry)) {
        return;
    }
    entry.kind = VALUE_SCALAR;
    entry.point.value = value;
    if (keeps_values(tracker)) {
        tracker_append(tracker, &entry);
    }
    entry.site = ""; /* Its batch will name it. */
    if (tracker->feeds && !queue_append(&tracker->outbound, &entry, LIMIT_TRACK_QUEUE_BYTES)) {
        drop(tracker, &tracker->outbound, "the coordinator");
    }
    tracker_deliver(tracker);
}

bool tracker_has_folder(struct tracker *tracker, const char *name)
{
    if (!keeps_values(tracker)) {
        tracker_refuse(tracker, name, "only numbers can be logged from here");
    }
    return keeps_values(tracker);
}

/* False, after a warning, if `mark` is unusable or the body too large. */
static bool stamp_item(struct tracker *tracker, const struct mark *mark, unsigned kind,
                       struct piece body, struct entry *out)
{
    if (!tracker_stamp(tracker, mark, out) || !tracker_has_folder(tracker, mark->name)) {
        return false;
    }
    if (body.size > LIMIT_TRACK_ITEM_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        struct error why;
        error_format(&why, "it is larger than %s; make it smaller, or save it as an artifact",
                     text_from_bytes(LIMIT_TRACK_ITEM_BYTES, limit));
        tracker_refuse(tracker, mark->name, why.message);
        return false;
    }
    out->kind = kind;
    out->body = body;
    return true;
}

void tracker_item(struct tracker *tracker, const struct mark *mark, enum value_kind kind,
                  const void *bytes, size_t size)
{
    struct entry entry;
    if (!stamp_item(tracker, mark, kind, (struct piece){bytes, size}, &entry)) {
        return;
    }
    const char *fault = media_fault(kind, bytes, size);
    if (fault != NULL) {
        tracker_note_refusal(tracker, mark->name, fault);
    } else {
        tracker_append(tracker, &entry);
    }
    tracker_deliver(tracker);
}

void tracker_pixels(struct tracker *tracker, const struct mark *mark, const uint8_t *pixels,
                    uint32_t height, uint32_t width, uint32_t channels)
{
    struct picture picture = {height, width, channels};
    uint64_t area = (uint64_t)height * width;
    struct piece body = {pixels, area <= LIMIT_TRACK_ITEM_BYTES ? area * channels : area};
    struct entry entry;
    if (area == 0 || channels < 1 || channels > 4) {
        tracker_refuse(tracker, mark->name != NULL ? mark->name : "",
                       "an image needs a height, a width and 1 to 4 channels");
    } else if (stamp_item(tracker, mark, ENTRY_PIXELS, body, &entry)) {
        entry.lead = (struct piece){&picture, sizeof picture};
        tracker_append(tracker, &entry);
        tracker_deliver(tracker);
    }
}

void tracker_samples(struct tracker *tracker, const struct mark *mark, const double *values,
                     size_t count)
{
    struct piece body = {values, count <= LIMIT_TRACK_ITEM_BYTES ? count * sizeof *values : count};
    struct entry entry;
    if (stamp_item(tracker, mark, ENTRY_SAMPLES, body, &entry)) {
        tracker_append(tracker, &entry);
        tracker_deliver(tracker);
    }
}

void tracker_line(struct tracker *tracker, enum log_level level, const char *line)
{
    struct journal *journal = tracker->journal;
    if (journal != NULL && tracker_is_ours(tracker)) {
        char text[LIMIT_LOG_LINE_BYTES];
        text_clean(text, sizeof text, line);
        journal_write(journal, level, NULL, text);
    }
}
