#include "base/metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"

/* Where `name` is, or would go. */
static size_t metrics_position(const struct metrics *metrics, const char *name)
{
    size_t low = 0;
    for (size_t high = metrics->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(metrics->items[middle].name, name) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

struct metric *metrics_find(const struct metrics *metrics, const char *name)
{
    size_t at = metrics_position(metrics, name);
    bool found = at < metrics->count && strcmp(metrics->items[at].name, name) == 0;
    return found ? &metrics->items[at] : NULL;
}

enum status metrics_set(struct metrics *metrics, const char *name, double value, struct error *err)
{
    struct metric *known = metrics_find(metrics, name);
    if (known != NULL) {
        known->value = value;
        return STATUS_OK;
    }
    size_t length = strlen(name);
    if (length == 0 || length > LIMIT_METRIC_NAME_BYTES || !text_is_utf8(name, length)) {
        return FAIL(err, STATUS_INVALID,
                    "metric \"%.60s\" has an unusable name; use 1 to %d bytes of UTF-8", name,
                    LIMIT_METRIC_NAME_BYTES);
    }
    size_t at = metrics_position(metrics, name);
    char *copy = strdup(name);
    if (copy == NULL || !array_reserve(&metrics->items, &metrics->capacity, metrics->count + 1,
                                       sizeof *metrics->items)) {
        free(copy);
        return FAIL_MEMORY(err);
    }
    memmove(metrics->items + at + 1, metrics->items + at,
            (metrics->count - at) * sizeof *metrics->items);
    metrics->items[at] = (struct metric){copy, value};
    metrics->count++;
    return STATUS_OK;
}

double metrics_take(struct metrics *metrics, const char *name)
{
    struct metric *metric = metrics_find(metrics, name);
    if (metric == NULL) {
        return NAN;
    }
    double value = metric->value;
    free(metric->name);
    metrics->count--;
    memmove(metric, metric + 1,
            (size_t)(metrics->items + metrics->count - metric) * sizeof *metric);
    return value;
}

enum status metrics_copy(struct metrics *to, const struct metrics *from, struct error *err)
{
    metrics_clear(to);
    for (size_t i = 0; i < from->count; i++) {
        TRY(metrics_set(to, from->items[i].name, from->items[i].value, err));
    }
    return STATUS_OK;
}

void metrics_clear(struct metrics *metrics)
{
    for (size_t i = 0; i < metrics->count; i++) {
        free(metrics->items[i].name);
    }
    free(metrics->items);
    *metrics = (struct metrics){0};
}

json_t *json_from_double(double value)
{
    char text[DOUBLE_TEXT_SIZE];
    return isfinite(value) ? json_real(value) : json_string(text_from_double(value, text));
}

bool json_to_double(const json_t *json, double *out)
{
    if (json_is_string(json)) {
        return text_to_double(json_string_value(json), out) && !isfinite(*out);
    }
    *out = json_number_value(json);
    return json_is_number(json);
}

json_t *metrics_to_json(const struct metrics *metrics)
{
    json_t *json = json_object();
    for (size_t i = 0; json != NULL && i < metrics->count; i++) {
        const struct metric *metric = &metrics->items[i];
        if (json_object_set_new(json, metric->name, json_from_double(metric->value)) != 0) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

enum status metrics_from_json(json_t *json, struct metrics *out, struct error *err)
{
    if (!json_is_object(json) || json_object_size(json) > LIMIT_METRICS) {
        return FAIL(err, STATUS_INVALID, "metrics must be a map of at most %d numbers",
                    LIMIT_METRICS);
    }
    return means_from_json(json, out, err);
}

enum status means_from_json(json_t *json, struct metrics *out, struct error *err)
{
    if (!json_is_object(json)) {
        return FAIL(err, STATUS_INVALID, "metrics must be a map of numbers");
    }
    const char *name;
    json_t *item;
    json_object_foreach (json, name, item) {
        double value;
        if (!json_to_double(item, &value)) {
            return FAIL(err, STATUS_INVALID, "metric \"%.60s\" is not a number", name);
        }
        TRY(metrics_set(out, name, value, err));
    }
    return STATUS_OK;
}
