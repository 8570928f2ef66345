#include "exchange/mlflow_points.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

/* As the SQL store keeps it, which has no infinities and no negative zero. */
static double stored_value(const json_t *value)
{
    const char *text = json_string_value(value);
    if (text == NULL) {
        return json_number_value(value) + 0.0;
    }
    return strcmp(text, "Infinity") == 0    ? DBL_MAX
           : strcmp(text, "-Infinity") == 0 ? -DBL_MAX
                                            : (double)NAN;
}

static struct digest digest_metric(const json_t *metric)
{
    const json_t *key = json_object_get(metric, "key");
    struct {
        struct digest key;
        int64_t step;
        int64_t time_ms;
        double value;
    } facts = {digest_of(json_string_value(key), json_string_length(key)),
               json_integer_value(json_object_get(metric, "step")),
               json_integer_value(json_object_get(metric, "timestamp")),
               stored_value(json_object_get(metric, "value"))};
    return digest_of(&facts, sizeof facts);
}

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct digest));
}

static enum status keep_page(struct mlflow_points *points, const json_t *metrics, struct error *err)
{
    for (size_t i = 0; i < json_array_size(metrics); i++) {
        if (!array_reserve(&points->digests, &points->capacity, points->count + 1,
                           sizeof(struct digest))) {
            return FAIL_MEMORY(err);
        }
        points->digests[points->count++] = digest_metric(json_array_get(metrics, i));
    }
    return STATUS_OK;
}

static enum status fetch_history(struct mlflow_points *points, struct mlflow *server,
                                 const char *run_id, const char *key, struct error *err)
{
    const char *token = NULL;
    json_t *page = NULL;
    enum status status;
    do {
        json_t *next = NULL;
        const struct mlflow_parameter query[] = {{"run_id", run_id},
                                                 {"metric_key", key},
                                                 {"max_results", "25000"},
                                                 {"page_token", token},
                                                 {NULL, NULL}};
        status = mlflow_get(server, "metrics/get-history", query, &next, err);
        const json_t *metrics = json_object_get(next, "metrics");
        const char *further = json_string_value(json_object_get(next, "next_page_token"));
        bool moves = json_array_size(metrics) > 0 && further != NULL && further[0] != '\0' &&
                     (token == NULL || strcmp(token, further) != 0);
        token = moves ? further : NULL;
        json_decref(page);
        page = next;
        status = status == STATUS_OK ? keep_page(points, metrics, err) : status;
    } while (status == STATUS_OK && token != NULL);
    json_decref(page);
    return status;
}

void mlflow_points_clear(struct mlflow_points *points)
{
    free(points->digests);
    json_decref(points->counts);
    *points = (struct mlflow_points){0};
}

enum status mlflow_points_fetch(struct mlflow_points *points, struct mlflow *server,
                                const char *run_id, struct error *err)
{
    json_t *answer;
    const struct mlflow_parameter query[] = {{"run_id", run_id}, {NULL, NULL}};
    TRY(mlflow_get(server, "runs/get", query, &answer, err));
    const json_t *latest =
        json_object_get(json_object_get(json_object_get(answer, "run"), "data"), "metrics");
    enum status status = STATUS_OK;
    mlflow_points_clear(points);
    points->counts = json_object();
    for (size_t i = 0; status == STATUS_OK && i < json_array_size(latest); i++) {
        const char *key = json_string_value(json_object_get(json_array_get(latest, i), "key"));
        size_t before = points->count;
        status = fetch_history(points, server, run_id, key, err);
        json_int_t count = (json_int_t)(points->count - before);
        if (status == STATUS_OK && count > 0 && key != NULL &&
            json_object_set_new(points->counts, key, json_integer(count)) != 0) {
            status = FAIL_MEMORY(err);
        }
    }
    json_decref(answer);
    if (points->count > 0) {
        qsort(points->digests, points->count, sizeof(struct digest), compare);
    }
    return status;
}

bool mlflow_points_have(const struct mlflow_points *points, const json_t *metric)
{
    struct digest digest = digest_metric(metric);
    return points->count > 0 &&
           bsearch(&digest, points->digests, points->count, sizeof digest, compare) != NULL;
}
