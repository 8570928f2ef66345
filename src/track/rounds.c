#include "track/rounds.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "store/history.h"

static struct point point_of(const struct past_result *result, double value)
{
    return (struct point){result->round, value, result->time_s, result->simulated_s};
}

struct census {
    json_t *places; /* From "SITE NAME" to an index of `tallies`, in the order of arrival. */
    struct series_info *tallies;
    size_t count;
    size_t capacity;
};

static enum status count_result(void *context, const struct past_result *result, struct error *err)
{
    struct census *census = context;
    for (size_t i = 0; result->excluded == NULL && i < result->metrics->count; i++) {
        const struct metric *metric = &result->metrics->items[i];
        char key[NAME_SIZE + sizeof EVALUATION_PREFIX + LIMIT_METRIC_NAME_BYTES] = "";
        text_append(key, sizeof key, "%s %s%s", result->site != NULL ? result->site : "",
                    result->evaluation ? EVALUATION_PREFIX : "", metric->name);
        const json_t *place = json_object_get(census->places, key);
        size_t index = place != NULL ? (size_t)json_integer_value(place) : census->count;
        if (place == NULL && result->site != NULL && census->count >= LIMIT_SERIES) {
            continue;
        }
        if (place == NULL) {
            if (!array_reserve(&census->tallies, &census->capacity, index + 1,
                               sizeof *census->tallies) ||
                json_object_set_new(census->places, key, json_integer((json_int_t)index)) != 0) {
                return FAIL_MEMORY(err);
            }
            census->tallies[census->count++] = (struct series_info){.key.by_round = true};
        }
        census->tallies[index].count++;
        census->tallies[index].last = point_of(result, metric->value);
    }
    return STATUS_OK;
}

static enum status tell_census(struct census *census, series_visit *visit, void *context,
                               struct error *err)
{
    const char *key;
    json_t *place;
    json_object_foreach (census->places, key, place) {
        struct series_info info = census->tallies[json_integer_value(place)];
        char site[NAME_SIZE];
        size_t length = strcspn(key, " ");
        text_copy(site, length + 1, key);
        info.key.site = length > 0 ? site : NULL;
        info.key.name = key + length + 1;
        TRY(visit(context, &info, err));
    }
    return STATUS_OK;
}

enum status rounds_list(const char *dir, bool with_sites, series_visit *visit, void *context,
                        struct error *err)
{
    struct census census = {.places = json_object()};
    enum status status = with_sites
                             ? history_results(dir, 1, UINT32_MAX, count_result, &census, err)
                             : history_results_of(dir, NULL, count_result, &census, err);
    if (status == STATUS_OK) {
        status = tell_census(&census, visit, context, err);
    }
    json_decref(census.places);
    free(census.tallies);
    return status;
}

struct walk {
    const struct series_key *key;
    uint64_t skip;
    points_visit *visit;
    void *context;
};

static enum status pass_result(void *context, const struct past_result *result, struct error *err)
{
    struct walk *walk = context;
    size_t prefix = result->evaluation ? strlen(EVALUATION_PREFIX) : 0;
    if (result->excluded != NULL || (result->site == NULL) != (walk->key->site == NULL) ||
        strncmp(walk->key->name, EVALUATION_PREFIX, prefix) != 0) {
        return STATUS_OK;
    }
    const struct metric *metric = metrics_find(result->metrics, walk->key->name + prefix);
    if (metric == NULL) {
        return STATUS_OK;
    }
    if (walk->skip > 0) {
        walk->skip--;
        return STATUS_OK;
    }
    struct point point = point_of(result, metric->value);
    return walk->visit(walk->context, &point, 1, err);
}

enum status rounds_points(const char *dir, const struct series_key *key, uint64_t skip,
                          points_visit *visit, void *context, struct error *err)
{
    return history_results_of(dir, key->site, pass_result,
                              &(struct walk){key, skip, visit, context}, err);
}
