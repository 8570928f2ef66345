/* Makes tracked runs for the dashboard's tests and benchmark. Each line of standard input is a JSON
 * object, and one run is open at a time:
 *
 *   {"open": DIR, "name", "project", "tags", "config", "time"}
 *   {"name", "site", "step", "time"} with one of
 *       "value": a number, "NaN" or "Infinity"      "text": TEXT      "table": OBJECT
 *       "image": PATH      "save": PATH      "samples": [NUMBER...]
 *       "wave": N, for the steps 0 to N - 1 with the values sin(step / 100,000) + step % 7 / 100
 *   {"line": TEXT, "level": 0 to 2}
 *   {"close": "finished", "stopped" or "failed", "reason", "time"}
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json_text.h"
#include "store/history.h"
#include "track/tracker.h"

static struct tracker *tracker;

static const char *text_of(const json_t *order, const char *key)
{
    return json_string_value(json_object_get(order, key));
}

static double number_of(const json_t *order, const char *key)
{
    return json_number_value(json_object_get(order, key));
}

static enum status open_run(const json_t *order, struct error *err)
{
    struct tracker_options options = {
        .home = HOME_TRACKED,
        .dir = text_of(order, "open"),
        .label = {text_of(order, "name"), text_of(order, "project"), json_object_get(order, "tags"),
                  json_object_get(order, "config"), number_of(order, "time")},
        .patient = true};
    return tracker_open(&options, &tracker, err);
}

static enum status close_run(const json_t *order, struct error *err)
{
    struct tracker_ending ending = {RUN_FINISHED, text_of(order, "reason"),
                                    number_of(order, "time")};
    while (ending.state < RUN_FAILED &&
           strcmp(run_state_name(ending.state), text_of(order, "close")) != 0) {
        ending.state++;
    }
    bool saved = tracker_close(tracker, &ending);
    tracker = NULL;
    return saved ? STATUS_OK : FAIL(err, STATUS_FAILED, "not everything was saved");
}

static enum status log_samples(const struct mark *mark, const json_t *samples, struct error *err)
{
    size_t count = json_array_size(samples);
    double *values = calloc(count + 1, sizeof *values);
    if (values == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        (void)json_to_double(json_array_get(samples, i), &values[i]);
    }
    tracker_samples(tracker, mark, values, count);
    free(values);
    return STATUS_OK;
}

static enum status log_value(const json_t *order, struct error *err)
{
    struct mark mark = {text_of(order, "name"), text_of(order, "site"),
                        (int64_t)number_of(order, "step"), .time_s = number_of(order, "time")};
    const char *text = text_of(order, "text");
    char *bytes = json_print(json_object_get(order, "table"), 0);
    size_t size;
    double value;
    if (bytes != NULL) {
        tracker_item(tracker, &mark, VALUE_TABLE, bytes, strlen(bytes));
    } else if (text != NULL) {
        tracker_item(tracker, &mark, VALUE_TEXT, text, strlen(text));
    } else if (text_of(order, "image") != NULL) {
        TRY(file_read(text_of(order, "image"), UINT32_MAX, &bytes, &size, err));
        tracker_item(tracker, &mark, VALUE_IMAGE, bytes, size);
    } else if (text_of(order, "save") != NULL) {
        tracker_save(tracker, &mark, text_of(order, "save"));
    } else if (json_object_get(order, "samples") != NULL) {
        return log_samples(&mark, json_object_get(order, "samples"), err);
    } else if (json_to_double(json_object_get(order, "value"), &value)) {
        tracker_scalar(tracker, &mark, value);
    }
    int64_t wave = (int64_t)number_of(order, "wave");
    for (mark.step = 0; mark.step < wave; mark.step++) {
        tracker_scalar(tracker, &mark,
                       sin((double)mark.step / 1e5) + (double)(mark.step % 7) / 100);
    }
    free(bytes);
    return STATUS_OK;
}

static enum status obey(const json_t *order, struct error *err)
{
    if (text_of(order, "open") != NULL) {
        return open_run(order, err);
    }
    if (tracker == NULL || !json_is_object(order)) {
        return FAIL(err, STATUS_INVALID, "a line is no JSON object, or no run is open");
    }
    if (text_of(order, "line") != NULL) {
        tracker_line(tracker, LOG_INFO + (int)number_of(order, "level"), text_of(order, "line"));
        return STATUS_OK;
    }
    return text_of(order, "close") != NULL ? close_run(order, err) : log_value(order, err);
}

int main(void)
{
    struct error err;
    char *line = NULL;
    size_t capacity = 0;
    enum status status = STATUS_OK;
    for (ssize_t size; status == STATUS_OK && (size = getline(&line, &capacity, stdin)) > 0;) {
        json_t *order = json_parse(line, (size_t)size, 0, NULL);
        status = obey(order, &err);
        json_decref(order);
    }
    free(line);
    if (status != STATUS_OK) {
        (void)fprintf(stderr, "scribe: %s\n", err.message);
    }
    return status != STATUS_OK;
}
