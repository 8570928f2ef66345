#include "sim/counter.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "track/entry.h"
#include "track/media.h"

static const struct client_task *take(void *self, int64_t timeout_ms)
{
    struct local_counter *local = self;
    const struct client_task *task = desk_take(local->office->desk, timeout_ms);
    if (task != NULL && task->duty != CLIENT_END) {
        local->task = task;
        local->latest = (struct client_task){
            .duty = task->duty, .client = task->client, .index_count = task->index_count};
        local->taken_ms = clock_now_ms();
    }
    return task;
}

static void hand_in(void *self, const struct client_result *result)
{
    struct local_counter *local = self;
    struct client_result unsound = {.answer = ANSWER_FAILED, .reason = "its worker sent no update"};
    if (result->answer == ANSWER_GIVEN && local->task->duty != CLIENT_EVALUATE &&
        result->blob == NULL) {
        result = &unsound;
    }
    watchdog_note(&local->office->watchdog, local->task, result->answer,
                  clock_now_ms() - local->taken_ms);
    desk_hand_in(local->office->desk, local->task, result);
    local->task = NULL;
}

static struct terms terms(void *self)
{
    const struct local_counter *local = self;
    struct office *office = local->office;
    struct terms now = {watchdog_allows(&office->watchdog, &local->latest),
                        local->task != NULL && desk_wants(local->task), PHASE_RUNNING};
    const struct client_task *ending = desk_ending(office->desk);
    if (ending != NULL) {
        now.phase = ending->weights != NULL && !office->terminal.is_interrupted()
                        ? PHASE_OVER
                        : PHASE_CALLED_OFF;
    }
    return now;
}

static void say(void *self, enum line_kind kind, const char *name, const char *line)
{
    const struct office *office = ((const struct local_counter *)self)->office;
    struct logger logger = desk_logger(office->desk, kind == LINE_WARNING);
    *office->terminal.last_failures += kind == LINE_LAST_FAILURE;
    if (kind != LINE_WARNING && kind != LINE_UNSHOWN) {
        office->terminal.print(office->terminal.context, name, kind != LINE_OUTPUT, line);
    }
    if (line[0] != '\0') {
        log_write(&logger, kind == LINE_WARNING ? LOG_WARNING : LOG_INFO, name, "%s", line);
    }
}

static void record_pixels(struct tracker *tracker, const struct mark *mark, struct piece body)
{
    struct picture picture;
    if (body.size < sizeof picture) {
        return;
    }
    memcpy(&picture, body.bytes, sizeof picture);
    if ((double)picture.height * picture.width * picture.channels ==
        (double)(body.size - sizeof picture)) {
        tracker_pixels(tracker, mark, (const uint8_t *)body.bytes + sizeof picture, picture.height,
                       picture.width, picture.channels);
    }
}

static void record_samples(struct tracker *tracker, const struct mark *mark, struct piece body)
{
    double *aligned = malloc(body.size + 1);
    if (aligned != NULL) {
        memcpy(aligned, body.bytes, body.size);
        tracker_samples(tracker, mark, aligned, body.size / sizeof *aligned);
    }
    free(aligned);
}

static void record_artifact(struct tracker *tracker, const struct mark *mark, struct piece body)
{
    struct error ignored;
    char path[32] = "";
    int fd = memfd_create("roundel-artifact", MFD_CLOEXEC);
    if (fd >= 0 && file_write_at(fd, mark->name, 0, body.bytes, body.size, &ignored) == STATUS_OK) {
        text_append(path, sizeof path, "/proc/self/fd/%d", fd);
        tracker_save(tracker, mark, path);
    } else {
        tracker_refuse(tracker, mark->name, "there is no memory for it");
    }
    if (fd >= 0) {
        close(fd);
    }
}

/* Through the calls that any program would make, so that each value is checked again. */
static void record(void *self, const void *entries, size_t size)
{
    struct tracker *tracker = desk_tracker(((const struct local_counter *)self)->office->desk);
    struct piece rest = {entries, size};
    for (struct entry entry; entry_take(&rest, &entry);) {
        struct mark mark = {entry.name,
                            entry.site,
                            entry.point.step,
                            entry.point.time_s,
                            entry.point.simulated_s,
                            .simulated = true};
        if (entry.kind == VALUE_SCALAR) {
            tracker_scalar(tracker, &mark, entry.point.value);
        } else if (entry.kind == ENTRY_PIXELS) {
            record_pixels(tracker, &mark, entry.body);
        } else if (entry.kind == ENTRY_SAMPLES) {
            record_samples(tracker, &mark, entry.body);
        } else if (entry.kind == VALUE_ARTIFACT) {
            record_artifact(tracker, &mark, entry.body);
        } else if (entry.kind < VALUE_ARTIFACT) {
            tracker_item(tracker, &mark, (enum value_kind)entry.kind, entry.body.bytes,
                         entry.body.size);
        }
    }
}

static void abort_run(void *self, enum status status, const char *reason)
{
    desk_abort(((const struct local_counter *)self)->office->desk, status, reason);
}

struct counter counter_at_desk(struct local_counter *local)
{
    static const struct counter_calls calls = {take, hand_in, terms, say, record, abort_run};
    return (struct counter){&calls, local, desk_arena(local->office->desk)};
}
