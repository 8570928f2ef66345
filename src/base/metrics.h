/* A few named numbers, such as those that come with an update. */
#ifndef ROUNDEL_BASE_METRICS_H
#define ROUNDEL_BASE_METRICS_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct metric {
    char *name;
    double value;
};

/* Sorted by name, and owns the names. All zero is the empty set. */
struct metrics {
    struct metric *items;
    size_t count;
    size_t capacity;
};

/* Adds or replaces one value. Refuses a name that is empty, too long or not UTF-8. */
enum status metrics_set(struct metrics *metrics, const char *name, double value, struct error *err);

struct metric *metrics_find(const struct metrics *metrics, const char *name);

/* Removes one, and gives its value; NAN if there is none. */
double metrics_take(struct metrics *metrics, const char *name);

/* Replaces what `to` holds. */
enum status metrics_copy(struct metrics *to, const struct metrics *from, struct error *err);

void metrics_clear(struct metrics *metrics);

/* A JSON number, or the string "NaN", "Infinity" or "-Infinity". NULL if memory is short. */
json_t *json_from_double(double value);
bool json_to_double(const json_t *json, double *out);

/* An object of such values. Reading refuses more than LIMIT_METRICS, and adds to `out`. */
json_t *metrics_to_json(const struct metrics *metrics);
enum status metrics_from_json(json_t *json, struct metrics *out, struct error *err);

/* Likewise, but takes any number: the means of a round hold every name that some site sent. */
enum status means_from_json(json_t *json, struct metrics *out, struct error *err);

#endif
